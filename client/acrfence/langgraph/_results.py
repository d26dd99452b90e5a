"""A tool's output as a stored result, and a stored result as the output of another call."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send

from acrfence._adapters.history import ToolCall
from acrfence._adapters.notes import KEY
from acrfence._values import stored_results
from acrfence._values.exact_json import Json
from acrfence._values.stored_results import THIS_CALL, Custom

# A handoff passes the conversation on, or the whole state. A replay must pass on the present one, so the stored result
# has these kinds in their place.
MESSAGES, STATE, _SPAN = "langgraph.Messages", "langgraph.State", "langgraph.Span"


def messages(state: Any, key: str) -> Sequence[Any]:
    if isinstance(state, list):
        return state
    return (state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)) or ()


def replies(output: Any, key: str) -> Iterator[ToolMessage]:
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from replies(messages(output.update, key), key)
    elif isinstance(output, list | tuple):
        for item in output:
            yield from replies(item, key)


def returns_text(tool: BaseTool | None) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return getattr(function, "__annotations__", {}).get("return") in (str, "str")


def stored(output: Any, call: str, state: Any, key: str, *, whole: bool = False) -> Json:
    """Receipts are left out: a replay must not bring back those of the first run. `whole` keeps a plain message."""
    if type(output) is ToolMessage and isinstance(output.content, str) and not whole:
        extras = output.artifact is not None or output.additional_kwargs or output.response_metadata
        if not extras:
            return output.content
    history = messages(state, key)
    places = {each.id: place for place, each in enumerate(history) if isinstance(each, BaseMessage) and each.id}
    others = state.keys() - {KEY, key} if isinstance(state, Mapping) else set()

    def swap(part: Any) -> Any:
        if isinstance(part, Send):
            return Custom(stored_results.SEND, {"node": part.node, "arg": part.arg})
        if isinstance(part, ToolMessage) and part.tool_call_id == call:
            return part.model_copy(update={"tool_call_id": THIS_CALL, "id": None})
        if isinstance(part, list) and any(isinstance(each, BaseMessage) and each.id in places for each in part):
            return Custom(MESSAGES, {"parts": tuple(_spans(part, places, len(history)))})
        if not isinstance(part, dict):
            return part
        if isinstance(part.get(KEY), dict):
            part = {name: item for name, item in part.items() if name != KEY}
        if others and part.keys() >= {key, *others} and (same := [name for name in others if _same(part, state, name)]):
            return Custom(STATE, {"same": same, "changed": tuple(item for item in part.items() if item[0] not in same)})
        return part

    return stored_results.write(output, swap)


def builders(state: Any, key: str) -> stored_results.Builders:
    """What reads a stored result against the present state."""
    history = messages(state, key)
    removable = {REMOVE_ALL_MESSAGES, *(getattr(each, "id", None) for each in history)}

    def present_messages(parts: Sequence[Any]) -> list[Any]:
        found = (each for part in parts for each in (history[part] if isinstance(part, slice) else [part]))
        return [each for each in found if not isinstance(each, RemoveMessage) or each.id in removable]

    def present_state(same: Sequence[str], changed: Sequence[tuple[str, Any]]) -> dict[str, Any]:
        return {**{name: state[name] for name in same if name in state}, **dict(changed)}

    return {
        stored_results.SEND: Send,
        MESSAGES: present_messages,
        STATE: present_state,
        _SPAN: lambda start, stop: slice(start, stop),
    }


def readdress(output: Any, call: ToolCall, tool: BaseTool | None, key: str) -> Any:
    """A stored result as the output of this call. The decorator, or a person, may have stored any JSON."""
    artifact, parts = None, output if isinstance(output, list) and output else [output]
    if not all(isinstance(part, BaseMessage | Command) for part in parts):
        if tool and tool.response_format == "content_and_artifact" and len(parts) == 2:
            output, artifact = parts
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, default=str)
        return ToolMessage(text, artifact=artifact, name=call.tool, tool_call_id=call.id)
    for reply in replies(output, key):
        if reply.tool_call_id == THIS_CALL:
            reply.tool_call_id = call.id
    return output


def _spans(listed: Sequence[Any], places: Mapping[str, int], length: int) -> Iterator[Any]:
    """The list with each run of the history's messages as a span, counted from the end unless it starts the history."""
    run: list[int] = []
    for each in (*listed, None):
        known = isinstance(each, BaseMessage) and not isinstance(each, RemoveMessage)
        place = places.get(each.id or "") if known and each else None
        if run and place != run[-1] + 1:
            start = 0 if run[0] == 0 else run[0] - length
            stop = None if run[-1] == length - 1 else run[-1] + 1 - length
            yield Custom(_SPAN, {"start": start, "stop": stop})
            run = []
        if place is not None:
            run.append(place)
        elif each is not None:
            yield each


def _same(one: Mapping[str, Any], other: Mapping[str, Any], name: str) -> bool:
    return one[name] is other[name] or (one[name] == other[name]) is True
