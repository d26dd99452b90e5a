"""Whether a call's arguments hold one value, such as the address of a person who asks to be forgotten."""

import re

from fence.core.arguments import fingerprints
from fence.core.arguments.walk import walk
from fence.core.jsontext import Json
from fence.core.secrets.escapes import Unescaped
from fence.core.secrets.masks import mask


class SoughtValue:
    """It may be a whole field or key, or stand in a text, but not inside a longer word, number or address.

    So `ann@x.io` is in "Write to ann@x.io.", and is not in `joann@x.io` or `ann@x.io.uk`. Letter case counts, except
    in an email address. A value that was masked is known by its mask.
    """

    def __init__(self, value: str, key: bytes) -> None:
        forms = "|".join(map(re.escape, {value, Unescaped(value).text}))
        whole = rf"(?<!\w)(?<!\w[.+@-])(?:{forms})(?![.+@-]?\w)"
        self._pattern = re.compile(whole, re.IGNORECASE if "@" in value else 0)
        prints = fingerprints.Fingerprints(key)
        self._masks = {mask(prints.anywhere(form)) for form in (value, re.sub(r"(?<=\d)[ -](?=\d)", "", value))}

    def is_in(self, arguments: Json) -> bool:
        return any(
            self._is_in_text(str(each))
            for node in walk(arguments)
            for each in (node.value if isinstance(node.value, dict) else [node.value])
            if not isinstance(each, dict | list | bool | None)
        )

    def _is_in_text(self, text: str) -> bool:
        if self._pattern.search(text) or any(each in text for each in self._masks):
            return True
        return any(sign in text for sign in "%\\&") and bool(self._pattern.search(Unescaped(text).text))
