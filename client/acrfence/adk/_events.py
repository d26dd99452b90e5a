"""ADK's events and contents in the adapters' common terms."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from google.adk.events import Event
from google.genai import types

from acrfence._adapters import notes
from acrfence._adapters.providers import UNSIGNED
from acrfence._values.stored_results import ADK_RESULT
from acrfence.adapter import (
    KEY,
    Item,
    MissedCall,
    ModelMessage,
    Note,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
)


class ResultWithActions(NamedTuple):
    result: Any
    state: dict[str, Any]
    steering: dict[str, Any]


def describe(message: Any) -> Iterator[Item]:
    """The session holds events, and the model's input holds contents."""
    event = message if isinstance(message, Event) else None
    content = event.content if event else message
    parts = (content and content.parts) or []
    found = {note.get("call"): notes.without_receipts(note) for note in notes_in(event)} if event else {}
    # ADK asks the application for confirmations and credentials by calls of its own, which no model sees.
    calls = [each for part in parts if (each := part.function_call) and not each.name.startswith("adk_")]
    responses = [each for part in parts if (each := part.function_response)]
    for response in responses:
        if not response.name.startswith("adk_"):
            result = response.response or {}
            text = next((each for each in result.values() if isinstance(each, str) and len(result) == 1), "")
            note = found.get(response.id) if response.id else None
            yield ToolResult(response.id or "", not is_error(result), text, note)
    if responses or not parts:
        return
    if content.role == "user" and (event is None or event.author == "user"):
        if not (event and is_node_input(event)):
            yield UserMessage(text_of(content), event and event.invocation_id)
    elif calls or not any(part.function_call for part in parts):
        # Gemini signs its calls and answers, and not its thoughts.
        if any(part.thought and part.thought_signature for part in parts):
            yield SignedThinking()
        if event is None and not calls:
            yield Summary()  # In the input, a compaction looks like any other text of the model's.
        yield ModelMessage([as_call(call) for call in calls], found.get(None))


def show(missed: MissedCall) -> list[Any]:
    call, result = missed.call, recorded(missed)
    result = result.result if isinstance(result, ResultWithActions) else result
    response = {"error": result} if not missed.ok else result if isinstance(result, dict) else {"result": result}
    asked = types.FunctionCall(id=call.id, name=call.tool, args=dict(call.arguments))
    answer = types.FunctionResponse(id=call.id, name=call.tool, response=response)
    return [
        types.Content(role="model", parts=[types.Part(function_call=asked, thought_signature=UNSIGNED.encode())]),
        types.Content(role="user", parts=[types.Part(function_response=answer)]),
    ]


def is_error(result: Any) -> bool:
    return isinstance(result, dict) and any(result.get(key) for key in ("error", "isError", "is_error"))


def recorded(missed: MissedCall) -> Any:
    return missed.result(ADK_RESULT, {ADK_RESULT: ResultWithActions})


def as_call(call: Any) -> ToolCall:
    return ToolCall(call.id or "", call.name, call.args or {})


def asking(events: Sequence[Any], call: str) -> tuple[Any, list[Any]]:
    """The model's event that made this call, if any, and all its calls."""
    for event in reversed(events):
        if call in [each.id for each in event.get_function_calls()]:
            return event, event.get_function_calls()
    return None, []


def notes_in(event: Any) -> list[Note]:
    return [note for key, note in event.actions.state_delta.items() if key.startswith(f"{KEY}:") and note]


def is_node_input(event: Any) -> bool:
    """A workflow gives a node its input as a message from the user."""
    return bool(event.author == "user" and event.content and event.node_info and event.node_info.path)


def text_of(content: Any) -> str:
    return "".join(part.text or notes.digest(part.inline_data, part.file_data) for part in content.parts or ())
