"""How a text may look once a tool, or the service behind it, has quoted it."""

import html
import json
import re
from urllib.parse import quote, quote_plus

_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
# A longer text, such as a whole document, is looked for under one layer of escapes only.
_TWO_LAYERS_CHARACTERS = 1_000
_GO_JSON = {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}


def spellings(text: str) -> set[str]:
    """The text itself, and the text in up to two layers of escapes, such as JSON inside JSON."""
    if _NEVER_ESCAPED.fullmatch(text):
        return {text}
    once = _escaped(text)
    return {twice for each in once for twice in _escaped(each)} if len(text) <= _TWO_LAYERS_CHARACTERS else once


def _escaped(text: str) -> set[str]:
    in_ascii, in_utf8 = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    data = text.encode("utf-8", "surrogatepass")
    in_urls = {quote(data), quote(data, ""), quote(data, "!'()*"), quote(data, "!#$&'()*+,/:;=?@"), quote_plus(data)}
    return {
        text,
        in_ascii,
        in_utf8,
        in_ascii.replace("/", "\\/"),  # PHP
        in_utf8.translate(_GO_JSON),
        re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda code: code[0].upper(), in_ascii),  # Java and .NET
        # Python escapes an apostrophe only in a text that has both kinds of quote, as the tool's whole message may.
        repr(text)[1:-1],
        repr(text + '"')[1:-2],
        repr(data)[2:-1],
        *in_urls,
        *(re.sub("%..", lambda code: code[0].lower(), each) for each in in_urls),
        html.escape(text),
        html.escape(text, quote=False),
    }
