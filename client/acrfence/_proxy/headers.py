"""The HTTP headers that repeat parts of a sessionless request, for gateways to route on."""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from acrfence._json import Json
from acrfence._proxy.messages import VERSION, Message, member

REVISION = "mcp-protocol-version"

_NAMES = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def routing(message: Message) -> dict[str, str]:
    if not message.sessionless:
        return {}
    found = {REVISION: message.meta[VERSION], "mcp-method": message.method}
    if (name := message.params.get(_NAMES.get(message.method or "", ""))) is not None:
        found["mcp-name"] = name
    return {header: _encoded(value) for header, value in found.items()}


def mismatch(message: Message, headers: Mapping[str, str]) -> str | None:
    """The first routing header that does not say what the body says."""
    for header, expected in routing(message).items():
        if _decoded(headers.get(header, "")) != _decoded(expected):
            return header
    return None


def parameters(schema: Json, arguments: Json) -> Iterator[tuple[str, str]]:
    """A header for each argument that the schema marks with `x-mcp-header`."""
    for name, field in member(schema, "properties").items():
        value = arguments.get(name) if isinstance(arguments, dict) else None
        token = field.get("x-mcp-header") if isinstance(field, dict) else None
        if isinstance(value, dict):
            yield from parameters(field, value)
        elif isinstance(token, str) and _TOKEN.fullmatch(token) and isinstance(value, str | int | float | Decimal):
            yield f"mcp-param-{token.lower()}", _encoded(value)


def _encoded(value: Json) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _decoded(text: str) -> bytes | None:
    try:
        return base64.b64decode(wrapped[1], validate=True) if (wrapped := _WRAPPED.fullmatch(text)) else text.encode()
    except ValueError:
        return None
