"""What `FenceMiddleware` and a fenced model node do around each call of the model."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from acrfence._adapters import notes
from acrfence._adapters.notes import KEY
from acrfence._errors import NoThread
from acrfence._values import stored_results
from acrfence.adapter import NO_RESULT, Adapter, MissedCall, takes_missed_calls
from acrfence.langgraph import _results as results
from acrfence.langgraph import _state as state
from acrfence.langgraph._conversation import Conversation
from acrfence.langgraph._task import NAME_IT, Task

_MESSAGES = "messages"
# The attributes in which chat models keep their name or their provider's address.
_MODEL_NAMES = ("model", "model_name", "model_id", "openai_api_base")


def show(missed: MissedCall) -> list[Any]:
    """One id for each message, so that the model's input and the state get the same ones."""
    call = missed.call
    asked = AIMessage("", tool_calls=[{"name": call.tool, "args": call.arguments, "id": call.id}], id=f"{call.id}-call")
    reply = next(each for each in results.replies(_output(missed), _MESSAGES) if each.tool_call_id == call.id)
    return [asked, reply.model_copy(update={"id": call.id, "status": "success" if missed.ok else "error"})]


class ModelCall:
    """Reads what the model can see, catches it up, and stores the turn's note with its answer.

    `stored` are the state's messages, `shown` is what filters have made of them, and `tools` are the model's own.
    """

    def __init__(
        self,
        adapter: Adapter,
        task: Task,
        stored: Sequence[Any],
        shown: Sequence[Any],
        tools: Sequence[str],
        model: Any,
    ) -> None:
        thread = adapter.thread(task.thread, NAME_IT)
        self._task, self._old, self._tools, self._missed = task, stored, tools, list[MissedCall]()
        self._conversation = conversation = Conversation(adapter, task, thread, stored, _MESSAGES)
        self._stored, self._shown = list(_answered(conversation.messages)), list(_answered(shown))
        self._turn = conversation.turn(self._stored, self._shown)
        self._receipts = self._turn.receipts
        self._catches_up = not task.run.caught_up and takes_missed_calls(*_names_of(model, stored))

    @classmethod
    def of(
        cls, adapter: Adapter, stored: Sequence[Any], shown: Sequence[Any], tools: Sequence[str], model: Any = None
    ) -> "ModelCall | None":
        """None for a run with no thread, which is refused only if it calls a tool."""
        try:
            return cls(adapter, Task(get_config()), stored, shown, tools, model)
        except NoThread:
            return None

    @property
    def noticed(self) -> set[str]:
        return self._turn.noticed

    def input(self) -> list[Any]:
        """The messages to give the model."""
        if self._catches_up:
            self._missed = self._turn.catch_up(self._tools, self._path, _can_be_shown)
        return self._turn.put_back(self._shown)

    async def input_async(self) -> list[Any]:
        if self._catches_up:
            self._missed = await self._turn.catch_up_async(self._tools, self._path, _can_be_shown)
        return self._turn.put_back(self._shown)

    def finish(self, answer: Sequence[Any], *, may_insert: bool) -> tuple[list[Any], list[tuple[str, Any]]]:
        """The messages to add to the state, and the other writes. `may_insert` is for a reducer that can reorder."""
        self._task.run.caught_up = True
        added, dropped = notes.changes(self._receipts, self._turn.receipts)
        entries = self._task.new_entries(added, dropped, self._conversation.entries)
        old, new = self._old, [self._noted(each, entries) for each in self._turn.put_back(self._stored)]
        if [each.id for each in new[: len(old)]] == [each.id for each in old]:
            earlier = new[len(old) :]
        elif may_insert and not self._task.is_nested:  # A parent graph would merge the insertions in at the end.
            earlier = [RemoveMessage(REMOVE_ALL_MESSAGES), *new]
        else:
            earlier = []
        note = self._turn.note(with_missed=not earlier)
        # The channel and the results have the receipts and the calls.
        note = {name: part for name, part in note.items() if name != "calls"} | notes.note([])
        messages = [*earlier, *(_stamped(each, note) if isinstance(each, AIMessage) else each for each in answer)]
        if not entries:
            return messages, []
        return messages, [*self._updates(), (KEY, state.with_memory(entries, self._turn.memory(whole=True)))]

    @property
    def _path(self) -> list[tuple[str, str]]:
        return self._task.path_below("")[:-1]

    def _noted(self, message: Any, entries: state.Entries) -> Any:
        """The message with its label, if it is a missed call's result. The last such result has all the receipts."""
        missed = next((each for each in self._missed if each.call.id == message.id), None)
        if missed is None:
            return message
        label = {name: missed.note[name] for name in ("effect", "replayed", "caught_up")}
        memory = self._turn.memory(notes.calls_in(each.note for each in self._missed))
        receipts = state.with_memory(entries, memory) if missed is self._missed[-1] else {}
        return _stamped(message, {**label, "receipts": receipts})

    def _updates(self) -> list[tuple[str, Any]]:
        """What the missed tools wrote to the state, as a replay would bring it back."""
        commands = (each for missed in self._missed for each in _parts(_output(missed)) if isinstance(each, Command))
        writes = [write for command in commands for write in command._update_as_tuples() if write[0] != _MESSAGES]
        last = {key: place for place, (key, _) in enumerate(writes)}
        return [
            each for at, each in enumerate(writes) if at == last[each[0]] or not self._task.takes_one_write(each[0])
        ]


def _names_of(model: Any, messages: Sequence[Any]) -> list[Any]:
    """A graph's own node keeps its model to itself, so there only the model's earlier messages name it."""
    if model is None:
        return [each.response_metadata.get("model_name") for each in messages if isinstance(each, AIMessage)]
    return [type(model).__name__, *(getattr(model, name, None) for name in _MODEL_NAMES)]


def _output(missed: MissedCall) -> Any:
    recorded = missed.result(stored_results.TOOL_MESSAGE, results.builders([], _MESSAGES))
    return results.readdress(recorded, missed.call, None, _MESSAGES)


def _parts(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]


def _can_be_shown(missed: MissedCall) -> bool:
    """Only the tools' node can follow a `Command` that goes somewhere, so the model must make that call again."""
    output = _output(missed)
    steers = any(isinstance(each, Command) and (each.goto or each.graph) for each in _parts(output))
    return not steers and any(each.tool_call_id == missed.call.id for each in results.replies(output, _MESSAGES))


def _answered(messages: Sequence[Any]) -> Iterator[Any]:
    """The messages with a result for each call that was abandoned, as while held. Providers demand one."""
    waiting: dict[str, ToolMessage] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
        else:
            yield from waiting.values()
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            waiting = {call["id"]: _no_result(message, call["id"], call["name"]) for call in calls if call["id"]}
        yield message
    yield from waiting.values()


def _no_result(asked: AIMessage, call: str, tool: str) -> ToolMessage:
    return ToolMessage(NO_RESULT, id=notes.digest(asked.id, call), name=tool, tool_call_id=call, status="error")


def _stamped(message: Any, note: dict[str, Any]) -> Any:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, KEY: note}})
