"""CrewAI's messages in the adapters' common terms."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from crewai.utilities.agent_utils import extract_tool_call_info
from crewai.utilities.i18n import I18N_DEFAULT

from acrfence._adapters.history import arguments_in
from acrfence._adapters.providers import UNSIGNED
from acrfence._values import exact_json
from acrfence.adapter import KEY, Item, MissedCall, ModelMessage, Note, Summary, ToolCall, ToolResult, UserMessage

Message = dict[str, Any]

# How CrewAI starts the result of a tool that raised.
_ERROR = "Error executing tool: "
# In the messages that the adapter keeps: the call failed, whatever its result says.
_FAILED = "acrfence_failed"


def describe(message: Message) -> Iterator[Item]:
    role, text, note = message["role"], _text(message), message.get(KEY)
    if role == "user":
        yield UserMessage(text)
    elif role == "tool":
        yield ToolResult(message.get("tool_call_id", ""), not message.get(_FAILED, text.startswith(_ERROR)), text, note)
    elif role == "assistant":
        yield ModelMessage([call for each in message.get("tool_calls") or () if (call := as_call(each))], note)
    else:
        yield Summary()


def show(missed: MissedCall) -> list[Message]:
    text = str(missed.result()) if missed.ok else _ERROR + missed.result()
    return [asking([missed.call]), answer(missed.call, text, missed.note, failed=not missed.ok)]


def as_call(written: Any) -> ToolCall | None:
    """A call in any provider's form."""
    if (found := extract_tool_call_info(written)) is None:
        return None
    call_id, tool, arguments = found
    return ToolCall(call_id, tool, arguments_in(arguments) if isinstance(arguments, str) else dict(arguments))


def request(text: str) -> Message:
    return {"role": "user", "content": text}


def asking(calls: list[ToolCall], note: Note | None = None) -> Message:
    return {"role": "assistant", "content": None, "tool_calls": [_written(call) for call in calls], KEY: note}


def _written(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.tool, "arguments": exact_json.dumps(dict(call.arguments)).decode()}
    return {"id": call.id, "type": "function", "function": function}


def answer(call: ToolCall, text: str, note: Note | None, *, failed: bool) -> Message:
    return {"role": "tool", "tool_call_id": call.id, "name": call.tool, "content": text, KEY: note, _FAILED: failed}


def as_asked(message: Message, prompt: Any) -> Message:
    """A user's message without what CrewAI puts around it, such as recalled memories, which differ from run to run."""
    if message["role"] != "user":
        return message
    before, _, after = (getattr(prompt, "user", "") or prompt.prompt).partition("{input}")
    memories = I18N_DEFAULT.slice("memory").partition("{")[0]
    return request(_text(message).removeprefix(before).removesuffix(after).partition("\n\n" + memories)[0])


def for_model(message: Message, llm: Any) -> Message:
    """One of the adapter's own messages, as the model's provider takes it."""
    plain = {name: part for name, part in message.items() if name not in (KEY, _FAILED)}
    if message.get("tool_calls") and type(llm).__name__ == "GeminiCompletion":
        from google.genai import types

        calls = (call for each in message["tool_calls"] if (call := as_call(each)))
        functions = (types.FunctionCall(name=call.tool, args=dict(call.arguments)) for call in calls)
        plain["raw_tool_call_parts"] = [
            types.Part(function_call=each, thought_signature=UNSIGNED.encode()) for each in functions
        ]
    return plain


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else json.dumps(content, default=str)
