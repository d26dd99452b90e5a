"""The outcome in a server's reply: `committed`, `failed` if the tool certainly never ran, or `unknown`."""

import re

from acrfence._protocol.call import Outcome
from acrfence._proxy import messages
from acrfence._proxy.catalog import Tool
from acrfence._proxy.messages import member
from acrfence._proxy.upstream import Reply
from acrfence._values.exact_json import Json

# A tool can pass on the general codes from something that it called halfway, so they prove nothing.
_REFUSING_CODES = (messages.HEADER_MISMATCH, messages.UNSUPPORTED_VERSION, messages.URL_ELICITATION)
_REFUSING_STATUSES = (301, 307, 308, 400, 401, 403, 404, 405, 406, 413, 415, 429)
# The Go SDK picks one of these by the error's code, also for an error that the tool returned after it acted.
_HANDLERS_STATUSES = (400, 404)
# How the official SDKs begin the error for arguments that fail the schema, and for a tool that does not exist.
_INVALID = (
    r"(MCP error -32602: )*(Input validation error: |Invalid arguments for tool {0}: )"
    r"|Error executing tool {0}: \d+ validation errors? for \w+Arguments\n"
    r'|(invalid params: )?validating "arguments": '
)
_MISSING = r"(MCP error -32602: )*([Uu]nknown tool|Tool '?{0}'? not found)"


def outcome_of(reply: Reply, tool: Tool) -> Outcome | None:
    """None if the reply is neither a tool's result nor an error."""
    body = reply.message.body
    result, error = member(body, "result"), member(body, "error")
    if error and "result" not in body:
        turned_away = reply.status in _REFUSING_STATUSES and not is_from_tool(reply)
        refused = turned_away or error.get("code") in _REFUSING_CODES
        return "failed" if refused or _refused_before_running(error.get("message"), tool) else "unknown"
    if error or not is_result(result):
        return None
    if not result.get("isError"):
        return "committed"
    first: dict[str, Json] = next(iter(result.get("content") or []), {})
    return "failed" if _refused_before_running(first.get("text"), tool) else "unknown"


def is_from_tool(reply: Reply) -> bool:
    """Whether the tool itself may have written the reply, and not a gateway or the server's transport."""
    return reply.status < 300 or (reply.names_request and reply.status in _HANDLERS_STATUSES)


def is_result(value: Json) -> bool:
    if not isinstance(value, dict) or value.get("resultType", "complete") != "complete":
        return False
    content = value.get("content", [] if "structuredContent" in value else None)
    return isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content)


def texts_of(result: dict[str, Json]) -> list[str]:
    return [block["text"] for block in result.get("content") or [] if isinstance(block.get("text"), str)]


def _refused_before_running(text: Json, tool: Tool) -> bool:
    pattern = _INVALID if tool.listing else f"{_INVALID}|{_MISSING}"
    return isinstance(text, str) and re.match(pattern.format(re.escape(tool.name)), text) is not None
