"""JSON-RPC messages, kept with their bytes, and the checks that leave a client's message only one reading."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn, Self

from acrfence._values import exact_json
from acrfence._values.exact_json import Json

# Bytes in one message, either way. Results carry whole files in base64; memory must stay bounded.
MESSAGE_BYTES = 128 * 1024 * 1024

CALL = "tools/call"
CANCELLED, TOOLS_CHANGED = "notifications/cancelled", "notifications/tools/list_changed"
VERSION = "io.modelcontextprotocol/protocolVersion"

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
CONNECTION_CLOSED, REQUEST_TIMEOUT, REQUEST_CANCELLED = -32000, -32001, -32800
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION, URL_ELICITATION = -32020, -32021, -32022, -32042

_ENVELOPE = ("jsonrpc", "id", "method", "params")
_CALL_PARAMS = ("name", "arguments", "_meta", "task", "requestState", "inputResponses")
# Where some reader would end a line. In valid JSON the first two are whitespace, and the others are inside a string.
_BREAKS = {b"\r": b" ", b"\n": b" ", b"\xc2\x85": rb"\u0085", b"\xe2\x80\xa8": rb"\u2028", b"\xe2\x80\xa9": rb"\u2029"}


@dataclass(frozen=True, slots=True)
class Message:
    """`raw` is what is sent on, so a message that nothing rewrites keeps its bytes."""

    raw: bytes
    body: dict[str, Json]

    @classmethod
    def of(cls, body: dict[str, Json]) -> Self:
        return cls(exact_json.dumps(body), body)

    @property
    def method(self) -> str | None:
        method = self.body.get("method")
        return method if isinstance(method, str) else None

    @property
    def id(self) -> str | int | None:
        return identifier(self.body.get("id"))

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def params(self) -> dict[str, Json]:
        return member(self.body, "params")

    @property
    def meta(self) -> dict[str, Json]:
        return member(self.params, "_meta")

    @property
    def sessionless(self) -> bool:
        """From revision 2026-07-28, each request names its revision in place of a handshake."""
        return VERSION in self.meta and self.method != "initialize"

    @property
    def line(self) -> bytes:
        raw = self.raw
        for mark, stand_in in _BREAKS.items():
            raw = raw.replace(mark, stand_in)
        return raw

    def changed(self, **members: Json) -> "Message":
        return Message.of(self.body | members)

    def response(self, result: dict[str, Json]) -> "Message":
        complete = {"resultType": "complete"} if self.sessionless else {}
        return Message.of({"jsonrpc": "2.0", "id": self.id, "result": result | complete})


class Malformed(Exception):
    """A client's message that is not sent on."""

    def __init__(self, text: str, request_id: Json = None, code: int = INVALID_REQUEST) -> None:
        super().__init__(text)
        self.reply = error(identifier(request_id), code, text)


def error(request_id: str | int | None, code: int, text: str) -> Message:
    return Message.of({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": f"acrfence: {text}"}})


def identifier(value: Json) -> str | int | None:
    return value if isinstance(value, str | int) and not isinstance(value, bool) else None


def member(parent: Json, name: str) -> dict[str, Json]:
    """The object of that name, or an empty one."""
    value = parent.get(name) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def folded(name: str) -> str:
    """A name as the most forgiving server might read it: `Tools_Call` and `tools/call` fold alike."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name.partition("\0")[0]).casefold())


def from_server(raw: bytes) -> list[Message]:
    """The messages in one line or event, which is none if it is not JSON-RPC."""
    try:
        value = _LENIENT.decode(raw.decode(errors="replace"))
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) and item.keys() & {"method", "result", "error"} for item in items):
            return []
        return [Message.of(item) for item in items] if isinstance(value, list) else [Message(raw, value)]
    except (ValueError, ArithmeticError, RecursionError):
        return []


def from_client(raw: bytes) -> Message | list[Message]:
    """One message or a batch. What a server might read as a call, where we would not, raises Malformed."""
    repeated: list[dict[str, Json]] = []

    def collect(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        members = dict(pairs)
        if len(members) < len(pairs):
            repeated.append(members)
        return members

    try:
        value = json.loads(raw.decode(), object_pairs_hook=collect, **_NUMBERS, parse_constant=_no_constant)
        batch = [Message.of(_checked(item, repeated)) for item in value] if isinstance(value, list) else None
    except (ValueError, ArithmeticError, RecursionError):
        raise Malformed("The message is not JSON in UTF-8.", code=PARSE_ERROR) from None
    return batch or Message(raw, _checked(value, repeated))


def _checked(body: Json, repeated: list[dict[str, Json]]) -> dict[str, Json]:
    if not isinstance(body, dict):
        raise Malformed("A message must be a JSON object.")
    method, request_id = body.get("method"), body.get("id")
    if any(method == CALL or members is body for members in repeated):
        raise Malformed("The message has a duplicate key.", request_id)
    _check_spelling(body, _ENVELOPE, request_id)
    if "method" not in body:
        return body
    if not isinstance(method, str) or (method != CALL and folded(method) == folded(CALL)):
        raise Malformed("The method is not a string, or is a misspelling of tools/call.", request_id)
    if method == CALL:
        if identifier(request_id) is None:
            raise Malformed("tools/call needs an id that is a string or an integer. It was not run.")
        params = member(body, "params")
        _check_spelling(params, _CALL_PARAMS, request_id)
        objects = all(isinstance(params.get(name), dict | None) for name in ("arguments", "_meta"))
        responses = params.get("inputResponses") or {}
        if not (isinstance(responses, dict) and all(isinstance(item, dict) for item in responses.values())):
            raise Malformed("inputResponses must be an object of objects.", request_id, INVALID_PARAMS)
        if not (objects and isinstance(params.get("name"), str)):
            raise Malformed("tools/call needs a name, and arguments that are an object.", request_id, INVALID_PARAMS)
    return body


def _check_spelling(members: Mapping[str, Json], names: Iterable[str], request_id: Json) -> None:
    """Some JSON libraries match keys without regard to case."""
    proper = {folded(name): name for name in names}
    for key in members:
        if proper.get(folded(key), key) != key:
            raise Malformed(f"The key {key[:40]!r} could be taken for {proper[folded(key)]!r}.", request_id)


def _no_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not JSON")


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) < 4000 else Decimal(text)  # Python refuses to convert a longer one.


_NUMBERS: dict[str, Any] = {"parse_float": Decimal, "parse_int": _integer}
# A server that writes NaN has still acted, so its result is kept, with null in that place.
_LENIENT = json.JSONDecoder(**_NUMBERS, parse_constant=lambda _: None)
