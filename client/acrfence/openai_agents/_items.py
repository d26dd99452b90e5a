"""The OpenAI Agents SDK's items in the adapters' common terms."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agents import ItemHelpers
from openai.types.responses import ResponseFunctionToolCall

from acrfence._adapters.history import arguments_in
from acrfence._adapters.providers import UNSIGNED
from acrfence.adapter import (
    KEY,
    NO_RESULT,
    Item,
    MissedCall,
    ModelMessage,
    Note,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
    digest,
)

CALL, OUTPUT = "function_call", "function_call_output"


def get(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def note_of(item: Any) -> dict[str, Any] | None:
    return (get(item, "provider_data") or {}).get(KEY)


def stamp(item: Any, **fields: Any) -> None:
    item.provider_data = {**(get(item, "provider_data") or {}), KEY: {**(note_of(item) or {}), **fields}}


def output_key(call: Any, output: Any) -> str:
    return digest((note_of(call) or {}).get("turn"), get(call, "call_id"), output)


def describe(item: Any) -> Iterator[Item]:
    kind, role, note = get(item, "type"), get(item, "role"), note_of(item)
    if kind == CALL:
        yield ModelMessage([as_call(item)], note)
    elif kind == OUTPUT:
        yield _result(item)
    elif kind == "reasoning" and "thinking_blocks" in (get(item, "provider_data") or {}):
        yield SignedThinking()
    elif role == "assistant" and note and "turn" in note:
        yield ModelMessage((), note)
    elif role == "user":
        if note:
            yield Summary(note)
        yield UserMessage(_text(get(item, "content")), get(item, "id"))
    elif role or kind == "compaction":
        yield Summary(note, compacts=kind == "compaction")


def show(missed: MissedCall) -> list[Any]:
    namespace, _, name = missed.call.tool.rpartition(".")
    call = {"type": CALL, "call_id": missed.call.id, "name": name, "arguments": json.dumps(missed.call.arguments)}
    output = ItemHelpers.tool_call_output_item(ResponseFunctionToolCall.model_validate(call), missed.result())
    # The SDK passes a signature on to Gemini alone.
    more = {"provider_data": {"thought_signature": UNSIGNED}} | ({"namespace": namespace} if namespace else {})
    return [call | more, output]


def as_call(item: Any) -> ToolCall:
    return ToolCall(get(item, "call_id") or "", get(item, "name") or "", arguments_in(get(item, "arguments")))


def with_results(items: Sequence[Any], unstored: Callable[[str], Note | None]) -> list[Any]:
    """The items with each output as a result. A call's own note counts only beside the output that it came with."""
    calls, found = {}, []
    for item in items:
        if get(item, "type") == CALL:
            calls[get(item, "call_id")] = item
        elif get(item, "type") == OUTPUT and (note := note_of(call := calls.get(get(item, "call_id")))):
            key = output_key(call, get(item, "output"))
            own = note.get("result") if note.get("answer") == key else unstored(key)
            item = _result(item, own, ok=own is not None or "answer" not in note)
        found.append(item)
    return found


def results_of(calls: Sequence[Any], items: Sequence[Any]) -> Iterator[ToolResult]:
    """The results of the run's last calls. A filter may have kept them out of `items`, the model's next input."""
    outputs = {get(item, "call_id"): item for item in items if get(item, "type") == OUTPUT}
    for call in calls:
        if "answer" in (note := note_of(call) or {}):
            shown = _result(outputs[call.call_id]).text if call.call_id in outputs else ""
            yield ToolResult(call.call_id, "result" in note, shown, note.get("result"))
        elif call.call_id in outputs:
            yield _result(outputs[call.call_id])


def so_far(given: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    """What the run was given, and if it is being resumed, what it has added. Only the model's input has that."""

    def last_request(listed: Sequence[Any]) -> int:
        return max((at + 1 for at, item in enumerate(listed) if get(item, "role") == "user"), default=0)

    answer_starts = last_request(given)
    return [*given[:answer_starts], *max(given[answer_starts:], items[last_request(items) :], key=len)]


def is_a_delta(items: Sequence[Any]) -> bool:
    """Whether the provider keeps the history, so that the input has outputs without their calls."""
    calls = {get(item, "call_id") for item in items if get(item, "type") == CALL}
    return any(get(item, "type") == OUTPUT and get(item, "call_id") not in calls for item in items)


def answered(items: Sequence[Any]) -> list[Any]:
    """The items with an output for each call that was abandoned while held. The provider demands one."""
    outputs = {get(item, "call_id") for item in items if get(item, "type") == OUTPUT}
    found: list[Any] = []
    waiting: list[Any] = []
    for item in items:
        if get(item, "type") != CALL:
            found += waiting
            waiting = []
        elif "hold" in (note_of(item) or {}) and get(item, "call_id") not in outputs:
            waiting.append({"type": OUTPUT, "call_id": get(item, "call_id"), "output": NO_RESULT})
        found.append(item)
    return [*found, *waiting]


def _result(item: Any, note: Note | None = None, *, ok: bool = True) -> ToolResult:
    output = get(item, "output")
    return ToolResult(get(item, "call_id"), ok, output if isinstance(output, str) else "", note)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(text if isinstance(text := get(part, "text"), str) else digest(part) for part in content or ())
