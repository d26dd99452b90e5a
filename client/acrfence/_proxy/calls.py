"""From a `tools/call` to the fence's `Call` and the server's request. A citation is one of the two extra
arguments, REPEAT and FORK, in which a model quotes a notice to say that it wants the action all the same.
"""

import hashlib
import secrets
from dataclasses import dataclass, replace
from typing import Literal

from acrfence._claude import hook_files
from acrfence._errors import InvalidArguments, Stopped
from acrfence._protocol.call import Call
from acrfence._protocol.declarations import Declaration
from acrfence._proxy import headers
from acrfence._proxy.catalog import Tool
from acrfence._proxy.messages import Message, member
from acrfence._proxy.upstream import Exchange
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

REPEAT, FORK = "acrfence_repeat", "acrfence_fork"
POSITION, THREAD, CALLERS_FORK = "acrfence/position", "acrfence/thread", "acrfence/fork"

_CITATIONS = {
    REPEAT: {"type": "string", "description": "Leave out, unless an ACRFence notice gave you a value to put here."},
    FORK: {"type": "string", "description": "Leave out, unless an ACRFence notice gave you a code to put here."},
}


@dataclass(frozen=True, slots=True)
class Options:
    """The flags of `acrfence proxy` that bear on a call."""

    thread: str | None
    default_thread: str
    trust_hints: bool
    restart_is_restore: bool
    claude_code: bool
    advertise: Literal["closed", "all", "none"]
    errors: Literal["failed", "refusals"] | None
    on_repeat: Literal["confirm", "replay"]
    hold_timeout: float
    call_timeout: float

    def reads(self, tool: Tool) -> bool:
        return self.trust_hints and tool.claims_read_only

    def declared(self, tool: Tool) -> Declaration:
        errors = self.errors or ("failed" if self.trust_hints and tool.claims_closed_world else None)
        return Declaration(idempotent=self.trust_hints and tool.claims_idempotent, errors=errors)


def for_fence(exchange: Exchange, tool: Tool, options: Options) -> Call:
    message = exchange.message
    if options.claude_code:
        position = hooks_position(left_by_hook(message, options), options)
    else:
        position = _clients_position(exchange, tool, options)
    return replace(
        position,
        tool=tool.name,
        arguments=arguments_of(message),
        schema=tool.schema or None,
        declared=options.declared(tool),
        repeat=citation(message, REPEAT),
        on_repeat=options.on_repeat,
    )


def left_by_hook(message: Message, options: Options) -> hook_files.LeftPosition:
    return hook_files.position(message.meta.get(hook_files.TOOL_USE), options.thread or "")


def hooks_position(left: hook_files.LeftPosition, options: Options) -> Call:
    """A call with no tool yet, at the position that the Claude Code hook found."""
    thread, request = _thread(left.conversation, options), left.requests[0]
    return Call(thread, "", {}, left.receipts, True, left.path, request=request, reader="model", view=left.view)


def _clients_position(exchange: Exchange, tool: Tool, options: Options) -> Call:
    meta = exchange.message.meta
    thread, position = meta.get(THREAD, exchange.headers.get("acrfence-thread")), meta.get(POSITION)
    if not isinstance(thread, str | None) or thread == "":
        raise InvalidArguments(f"{tool.name} was not run: {THREAD} must be a name.")
    receipts, complete, path = _position(position, tool)
    request = position.get("request") if position else None
    if not isinstance(request, str | None):
        raise InvalidArguments(f"{tool.name} was not run: the `request` of {POSITION} must be a string.")
    # A sessionless request is a connection of its own.
    view = {} if complete else {"block": exchange.connection or secrets.token_hex(16)}
    return Call(_thread(thread, options), "", {}, receipts, complete, path, request=request, reader="model", view=view)


def _thread(name: str | None, options: Options) -> str:
    return "/".join(filter(None, (options.thread, name))) or options.default_thread


def arguments_of(message: Message) -> dict[str, Json]:
    return {name: value for name, value in member(message.params, "arguments").items() if name not in _CITATIONS}


def citation(message: Message, name: str) -> str | None:
    """An empty string or null cites nothing: a model that must fill in every field writes those."""
    value = member(message.params, "arguments").get(name)
    if not isinstance(value, str | None):
        raise InvalidArguments(f"The call was not run: {name} must be a string from an ACRFence notice, or left out.")
    return (value or "").strip() or None


def callers_fork(message: Message) -> tuple[str, str] | None:
    """The review that the client itself forks, and in whose name. It is in `_meta`, where no model can write."""
    match message.meta.get(CALLERS_FORK):
        case None:
            return None
        case {"review": str(review), "by": str(by)}:
            return review, by
    raise InvalidArguments(f"The call was not run: {CALLERS_FORK} must have `review` and `by`, both strings.")


def fork_code(held: Stopped) -> str:
    """The code that confirms a fork. Only a model that was shown this hold, with these prior effects, knows it."""
    effects = [prior.get("effect") for prior in held.prior]
    return hashlib.sha256(exact_json.dumps([held.review, effects])).hexdigest()[:16]


def for_server(exchange: Exchange, tool: Tool, recorded: dict[str, Json] | None = None) -> Exchange:
    """The call as the server gets it: with nothing of ours, and on a safe retry with the recorded arguments."""
    message, params = exchange.message, dict(exchange.message.params)
    if recorded is not None or member(params, "arguments").keys() & _CITATIONS:
        params["arguments"] = arguments_of(message) if recorded is None else recorded
    if any(key.startswith("acrfence/") for key in message.meta):
        params["_meta"] = {key: value for key, value in message.meta.items() if not key.startswith("acrfence/")}
    sent = dict(exchange.headers)
    if message.sessionless and (recorded is not None or not sent):
        sent |= headers.parameters(tool.schema, params.get("arguments"))
    cleaned = message if params == message.params else message.changed(params=params)
    return replace(exchange, message=cleaned, headers=sent)


def advertised(listing: Message, options: Options) -> Message:
    """A `tools/list` reply in which the citations are valid arguments. Most schemas allow them as they stand."""
    result = member(listing.body, "result")
    if options.advertise == "none" or not isinstance(result.get("tools"), list):
        return listing
    tools = [_with_citations(tool, options) if isinstance(tool, dict) else tool for tool in result["tools"]]
    return listing if tools == result["tools"] else listing.changed(result=result | {"tools": tools})


def _with_citations(listing: dict[str, Json], options: Options) -> dict[str, Json]:
    tool = Tool("", listing)
    others = [tool.schema.get(keyword, True) for keyword in ("additionalProperties", "unevaluatedProperties")]
    closed = any(allowed not in (True, {}) for allowed in others)
    if options.reads(tool) or not (closed or options.advertise == "all"):
        return listing
    return listing | {"inputSchema": tool.schema | {"properties": member(tool.schema, "properties") | _CITATIONS}}


def _position(position: Json, tool: Tool) -> tuple[list[str], bool, list[tuple[str, str]]]:
    match position:
        case None:
            return [], False, []
        case {"receipts": list(receipts), "complete": bool(complete)} if isinstance(position.get("path") or [], list):
            steps = [step if isinstance(step, dict) else {} for step in position.get("path") or []]
            path: list[tuple[Json, Json]] = [(step.get("turn"), step.get("call")) for step in steps]
            if all(isinstance(text, str) for text in (*receipts, *(part for step in path for part in step))):
                return receipts, complete, path
    raise InvalidArguments(
        f"{tool.name} was not run: {POSITION} must have `receipts` (strings) and `complete` (true or false), "
        "and may have `path` (objects with `turn` and `call`)."
    )
