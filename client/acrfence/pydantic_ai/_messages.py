"""Pydantic AI's messages in the adapters' common terms."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import (
    CompactionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    ThinkingPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)

from acrfence import adapter
from acrfence._adapters import notes
from acrfence._values.stored_results import TOOL_RETURN
from acrfence.adapter import (
    KEY,
    NO_RESULT,
    Item,
    MissedCall,
    Note,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
    with_repeat,
)

M = TypeVar("M", bound=ModelMessage)


def describe(message: ModelMessage) -> Iterator[Item]:
    note = (message.metadata or {}).get(KEY)
    if isinstance(message, ModelResponse):
        thoughts = [part for part in message.parts if isinstance(part, ThinkingPart) and part.signature]
        if thoughts and "claude" in (message.model_name or ""):
            yield SignedThinking()
        compacts = any(isinstance(part, CompactionPart) for part in message.parts)
        if compacts or not (note or message.tool_calls):  # The application may have written one that has no note.
            yield Summary(compacts=compacts)
        yield adapter.ModelMessage([as_call(part) for part in message.tool_calls], note)
        return
    answers = bool(returns([message]))
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            # Metadata of another kind has no room for a note, but shows that the result is the tool's own.
            own = (part.metadata or {}).get(KEY) if isinstance(part.metadata, dict | None) else notes.note([])
            text = part.content if isinstance(part.content, str) else ""
            cut_short = part.outcome in ("interrupted", "skipped")
            yield ToolResult(part.tool_call_id, part.outcome == "success", NO_RESULT if cut_short else text, own)
        elif isinstance(part, UserPromptPart):
            yield UserMessage(_text(part))
        elif isinstance(part, SystemPromptPart | CompactionPart):
            yield Summary()
    if note:
        yield adapter.ModelMessage((), note) if answers else Summary(note)


def show(missed: MissedCall) -> list[ModelMessage]:
    call, result = missed.call, missed.result(TOOL_RETURN)
    value, own = (result.return_value, result.metadata) if isinstance(result, ToolReturn) else (result, None)
    metadata = {**(own or {}), KEY: missed.note} if isinstance(own, dict | None) else own
    part = ToolReturnPart(call.tool, value, call.id, metadata=metadata, outcome="success" if missed.ok else "failed")
    return [ModelResponse([ToolCallPart(call.tool, dict(call.arguments), call.id)]), ModelRequest([part])]


def offered(tool: ToolDefinition, noticed: Collection[str]) -> ToolDefinition:
    if tool.name not in noticed:
        return tool
    return replace(tool, parameters_json_schema=with_repeat(tool.parameters_json_schema, strict=bool(tool.strict)))


def as_call(part: ToolCallPart) -> ToolCall:
    return ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict())


def returns(messages: Sequence[ModelMessage]) -> list[ToolReturnPart]:
    return [part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]


def stamped(message: M, note: Note) -> M:
    return replace(message, metadata={**(message.metadata or {}), KEY: note})


def split(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The messages with each later user prompt in a request of its own, so that a missed call can go before it."""
    found: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest):
            places = [at for at, part in enumerate(message.parts) if isinstance(part, UserPromptPart | ToolReturnPart)]
            cuts = [at for at in places[1:] if isinstance(message.parts[at], UserPromptPart)]
            pieces = [message.parts[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
            found += [replace(message, parts=piece, metadata=None) for piece in pieces[:-1]]
            message = replace(message, parts=pieces[-1]) if cuts else message
        found.append(message)
    return found


def note_outputs(history: Sequence[ModelMessage], outputs: Mapping[str, Note]) -> None:
    for part in returns(history[-1:]):
        if part.tool_call_id in outputs:
            part.metadata = {KEY: outputs[part.tool_call_id]}


def note_hold(response: Any) -> None:
    if note := (response.metadata or {}).get(KEY):
        response.metadata = {**response.metadata, KEY: {**note, "held": True}}


def closing(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Results for the calls that a hold left open. Without them the framework refuses a new prompt."""
    for place in reversed(range(len(messages))):
        if isinstance(response := messages[place], ModelResponse):
            answered = {part.tool_call_id for part in returns(messages[place:])}
            left = [call for call in response.tool_calls if call.tool_call_id not in answered]
            parts = [ToolReturnPart(call.tool_name, NO_RESULT, call.tool_call_id, outcome="failed") for call in left]
            return [ModelRequest(parts)] if parts and (response.metadata or {}).get(KEY, {}).get("held") else []
    return []


def _text(part: UserPromptPart) -> str:
    contents = [part.content] if isinstance(part.content, str) else part.content
    texts = (each.content if isinstance(each, TextContent) else each for each in contents)
    return "".join(each if isinstance(each, str) else getattr(each, "identifier", "") for each in texts)
