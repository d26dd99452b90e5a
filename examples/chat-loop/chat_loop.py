"""An agent loop over Chat Completions messages, fenced through the public adapter interface alone."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from acrfence import Fence, FenceError
from acrfence.adapter import (
    KEY,
    NO_RESULT,
    Adapter,
    GuardedCall,
    Item,
    MissedCall,
    ModelMessage,
    Note,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
    with_repeat,
    without_repeat,
)

Message = dict[str, Any]
# A function and the JSON Schema of its arguments.
Tool = tuple[Callable[..., Any], Mapping[str, Any]]


def describe(message: Message) -> Iterator[Item]:
    note = message.get(KEY)
    if message["role"] == "user":
        yield UserMessage(message["content"])
    elif message["role"] == "assistant":
        yield ModelMessage(calls_in(message), note)
    elif message["role"] == "tool":
        text = message["content"]
        yield ToolResult(message["tool_call_id"], not text.startswith("Error: "), text, note)
    else:
        yield Summary(note)


def show(missed: MissedCall) -> list[Message]:
    function = {"name": missed.call.tool, "arguments": json.dumps(missed.call.arguments)}
    asked = {"role": "assistant", "tool_calls": [{"id": missed.call.id, "type": "function", "function": function}]}
    return [asked, answer(missed.call, missed.result() if missed.ok else f"Error: {missed.result()}", missed.note)]


def calls_in(message: Message) -> list[ToolCall]:
    calls = [(call["id"], call["function"]) for call in message.get("tool_calls") or ()]
    return [ToolCall(call, function["name"], json.loads(function["arguments"])) for call, function in calls]


def answer(call: ToolCall, result: Any, note: Note | None = None) -> Message:
    text = result if isinstance(result, str) else json.dumps(result, default=str)
    return {"role": "tool", "tool_call_id": call.id, "content": text, KEY: note}


class Loop:
    """`model` takes the messages and the tools' schemas, and returns the next message.

    `shown_errors` go to the model, and any other error ends the run.
    """

    shown_errors: tuple[type[Exception], ...] = (Exception,)

    def __init__(self, fence: Fence, model: Callable[..., Message], tools: Mapping[str, Tool], **options: Any) -> None:
        self.adapter, self.model, self.tools = Adapter(fence, describe, show, **options), model, tools

    def run(self, name: str | None, messages: list[Message], prompt: str | None = None) -> list[dict[str, Any]]:
        """Adds to `messages` until the model is done, or returns the holds. Run with no prompt to resume."""
        thread, first = self.adapter.thread(name, "Give the run a name."), True
        if prompt is not None:
            messages += [answer(call, NO_RESULT) for _, call in unanswered(messages)]
            messages.append({"role": "user", "content": prompt})
        while not (holds := self.call_tools(thread, messages)):
            shown = self.filtered(messages)
            turn = self.adapter.turn(thread, messages, shown, starts_run=first, keeps_requests=True)
            if first:
                turn.catch_up(self.tools)
            given = [{name: part for name, part in each.items() if name != KEY} for each in turn.put_back(shown)]
            schemas = {name: schema for name, (_, schema) in self.tools.items()}
            reply = self.model(given, schemas | {name: with_repeat(schemas.get(name)) for name in turn.noticed})
            messages[:], first = [*turn.put_back(messages), reply | {KEY: turn.note()}], False
            if not reply.get("tool_calls"):
                self.adapter.finished(turn.receipts)
                break
        return holds

    def filtered(self, messages: list[Message]) -> list[Message]:
        """Override this to trim the model's input."""
        return list(messages)

    def call_tools(self, thread: str, messages: list[Message]) -> list[dict[str, Any]]:
        holds = []
        for place, call in unanswered(messages):
            try:
                function, schema = self.tools[call.tool]
                inspect.signature(function).bind(**without_repeat(call.arguments))
            except (KeyError, TypeError) as error:
                messages.append(answer(call, f"Error: no such tool, or wrong arguments: {error}"))
                continue
            guarded = self.adapter.turn(thread, messages[:place], written=messages[place].get(KEY)).call(call, schema)
            try:
                result = self.through(guarded, function)
            except FenceError as error:
                if hold := guarded.pause_for(error):
                    holds.append(hold)
                    continue
                result = ("" if guarded.done else "Error: ") + guarded.refusal(error)
            except self.shown_errors as error:
                result = f"Error: {error!r}"
            messages.append(answer(call, result, guarded.note))
        return holds

    def through(self, guarded: GuardedCall, function: Callable[..., Any]) -> Any:
        guarded.admit()
        if guarded.replayed:
            return guarded.recorded()
        return guarded.run(lambda: function(**guarded.arguments))


def unanswered(messages: list[Message]) -> list[tuple[int, ToolCall]]:
    """The calls of the model's last message that have no result, each with that message's place."""
    place = max((at for at, each in enumerate(messages) if each["role"] == "assistant"), default=len(messages))
    answered = {each.get("tool_call_id") for each in messages[place:]}
    return [(place, call) for each in messages[place:][:1] for call in calls_in(each) if call.id not in answered]
