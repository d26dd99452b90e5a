"""Reads the text of a tool's error, to tell a lost request or a crash from an error that the tool meant to give.

The SDK can watch what a tool sends. The proxy has only the server's words. Taking an error for lost when it is not
costs a hold, and the opposite mistake can cost a duplicate, so the patterns are generous.
"""

import re
from collections.abc import Iterator
from http import HTTPStatus

from acrfence._protocol import causes
from acrfence._proxy import messages
from acrfence._proxy.catalog import Tool
from acrfence._proxy.messages import member
from acrfence._proxy.outcomes import is_from_tool, texts_of
from acrfence._proxy.upstream import Reply
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

# The words of the usual HTTP clients in Python, Node and Go for a request that may have arrived.
_LOST = (
    r"time[d\s_-]*out|deadline|cancell?(ed|ation)|abort|interrupt|disconnect|terminated|hang ?up|broken ?pipe"
    r"|(connection|socket|stream|side)[\w\s]{0,30}(reset|closed|lost|broken|dropped|error)"
    r"|ECONNRESET|EPIPE|\bEOF|(read|write|protocol|network) ?error|incomplete ?read|fetch failed|no (response|answer)"
    r"|(lost|closed) (the )?connection|server ?error|bad ?gateway|unavailable"
    r"|(error|code|returned|responded|response|answered|got|with)\W{1,4}5[0-2]\d\b"
)
# The words of those languages for a bug, which can strike after the tool has acted. Servers often drop the class name.
_CRASH = (
    r"crash|traceback|panic|segmentation fault|out of memory|(internal|fatal|unexpected|unhandled)[ _](error|exception)"
    r"|\b(Key|Index|Type|Attribute|Reference|JSONDecode|Unicode\w*)Error|Null(Pointer|Reference)|nil pointer"
    r"|object (has no attribute|is not \w+able)|index out of (range|bounds)|unsupported operand|indices must be"
    r"|can only concatenate|codec can't|Expecting [^:\n]{1,50}: line \d|not JSON serializable"
    r"|Cannot (read|set|destructure) propert|is not (a function|iterable|valid JSON)|end of JSON|in JSON at"
    r"|invalid character '.' looking for|Output validation error|validating tool output"
)
_LOST_OR_CRASH = re.compile(f"{_LOST}|{_CRASH}", re.IGNORECASE)
# All that `str` shows of a Python KeyError is the key.
_BARE_KEY = re.compile(r"\s*('[^'\n]*'|\d+)\s*")
_LOST_CODES = (messages.CONNECTION_CLOSED, messages.REQUEST_TIMEOUT, messages.REQUEST_CANCELLED)
_REFUSED = re.compile(r"connection ?refused|ECONNREFUSED", re.IGNORECASE)
# A number counts as a status only where it is called one, so that "order 404" and "402 dollars" do not.
_STATUS = re.compile(
    r"(?:\b(?:HTTP(?:/[\d.]+)?(?: ?error)?|status(?:[ _]?code)?|error code)[\s:='\"(]{1,4}([1-5]\d\d)\b)|\b(?=(?:"
    + "|".join(f"{status.value}:? (?:{re.escape(status.phrase)}|Client Error)" for status in HTTPStatus)
    + r"))(\d{3})",
    re.IGNORECASE,
)


def cause_of(reply: Reply, tool: Tool, arguments: Json) -> dict[str, Json]:
    """The `cause` of a report on an error. It is `uncertain` unless the error is the tool's own."""
    result, error = member(reply.message.body, "result"), member(reply.message.body, "error")
    details = error.get("data") if error else result.get("structuredContent")
    message = str(error.get("message", "")) if error else "\n".join(texts_of(result))
    # The Python SDK gives only this prefix for an exception that the tool did not expect, which may be a timeout.
    hidden = re.search(r"Error executing tool [^\s:]+$", message) is not None
    message = _without_quotations(message.removeprefix(f"Error executing tool {tool.name}:").strip(), arguments)
    said = message if details is None else f"{message}\n{exact_json.dumps(details).decode()}"
    statuses = {int(named or phrased) for named, phrased in _STATUS.findall(said)}
    uncertain = (
        hidden
        or not said
        or not is_from_tool(reply)
        or error.get("code") in _LOST_CODES
        or any(status >= 500 or status in (408, 499) for status in statuses)
        or bool(_LOST_OR_CRASH.search(said) or _BARE_KEY.fullmatch(said))
        or causes.says_it_may_have_acted(said)
    )
    cause = causes.describe(Exception(message)) | {"type": "JsonRpcError" if error else "ToolError", "relayed": True}
    cause |= {"uncertain": uncertain, "refused": not statuses and bool(_REFUSED.search(said))}
    # Two statuses tell of two requests, and the refusal of one says nothing of the other.
    return cause | {"status": statuses.pop()} if len(statuses) == 1 else cause


def _without_quotations(message: str, arguments: Json) -> str:
    """Leave out what the error only quotes from the call: "No match for TIMEOUT = 30" tells of no timeout.

    An argument that is nothing but such a word is left out only where it stands in quotes, since the server may have
    chosen the same word by itself.
    """
    rest = message
    for text in sorted(filter(_LOST_OR_CRASH.search, _strings(arguments)), key=len, reverse=True):
        if text.strip().isalpha() or _LOST_OR_CRASH.fullmatch(text.strip()):
            rest = re.sub(rf"(['\"`]){re.escape(text)}\1", "...", rest)
        else:
            rest = rest.replace(text, "...")
    return rest if re.search(r"\w", rest) else message


def _strings(value: Json) -> Iterator[str]:
    todo = [value]
    while todo:
        if isinstance(each := todo.pop(), str):
            yield each
        elif isinstance(each, dict | list):
            todo += each.values() if isinstance(each, dict) else each
