"""One attempt of an agent at a task or a message: its model's turns, and its tool calls."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from crewai.hooks.dispatch import HookAborted
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason
from crewai.utilities.agent_utils import is_tool_call_list

from acrfence._adapters import notes
from acrfence._errors import FenceError
from acrfence._thread import CallRecord, Thread
from acrfence.adapter import (
    KEY,
    Adapter,
    ErrorResult,
    GuardedCall,
    ToolCall,
    Turn,
    takes_missed_calls,
    with_repeat,
    without_repeat,
)
from acrfence.crewai import _messages as messages
from acrfence.crewai._messages import Message

SAVED_VERSION = 1

# CrewAI's own tools that only read, keep its memory, or run a coworker, whose tools are fenced themselves.
_HARMLESS = ("crewai.tools.agent_tools.", "crewai.tools.memory_tools", "crewai.skills.")

# By request, the messages of the paused attempts that are being resumed.
resumed: ContextVar[dict[str, list[Message]] | None] = ContextVar("acrfence.crewai.resumed", default=None)


class Paused(HookAborted):  # type: ignore[misc,unused-ignore]
    """A call is held, so the job has stopped. CrewAI lets this kind of exception through, and does not try again.

    `holds` has a dict for each held call. `saved` is plain JSON, for `resuming`.
    """

    def __init__(self, holds: list[dict[str, Any]], runs: Mapping[str, list[Message]]) -> None:
        super().__init__(holds[0]["message"])
        self.holds, self.saved = holds, {"v": SAVED_VERSION, "runs": dict(runs)}


def acts(adapter: Adapter, name: str, tool: Any) -> bool:
    return not (adapter.only_reads(name) or type(tool).__module__.startswith(_HARMLESS))


class Run:
    """CrewAI stores nothing with its messages, and its hooks may cut them. So `stored` is kept here, with the notes."""

    def __init__(
        self,
        adapter: Adapter,
        executor: Any,
        thread: Thread,
        stored: list[Message],
        receipts: list[str],
        branch: tuple[str, str],
    ) -> None:
        self.adapter, self.executor, self.thread, self.stored = adapter, executor, thread, stored
        self.branch, self._beside = branch, [notes.note(receipts)]
        self.holds: list[dict[str, Any]] = []
        # By request, the messages of the coworkers in here that have paused.
        self.paused: dict[str, list[Message]] = {}
        self._started = False
        # CrewAI's own message for the task, as `as_asked` reads it.
        self._prompt: Message | None = None

    @property
    def receipts(self) -> list[str]:
        return self.turn(self.stored).receipts

    def turn(self, stored: Sequence[Message], shown: Sequence[Message] | None = None, **options: Any) -> Turn:
        # Each note of a model's message has all the receipts, so those that the run started with count only until then.
        noted = any(each.get(KEY) for each in stored if each["role"] == "assistant")
        beside = [] if noted or options.get("written") else self._beside
        return self.adapter.turn(
            self.thread.name, stored, shown, notes=beside, author=self.branch[1], starts_run=False, **options
        )

    def ask(self, tools: list[Any], model: Callable[[list[Any]], Any]) -> Any:
        """One turn of the model, which `model` takes with these tools and the executor's messages."""
        first, self._started, llm = not self._started, True, self.executor.llm
        if first:
            given = self.executor.messages
            self._prompt = messages.as_asked(given[_last(given, "user")], self.executor.prompt)
            if saved := (resumed.get() or {}).pop(self.branch[1], None):
                return self._resume(saved)
        shown = self._shown()
        turn = self.turn(self.stored, shown)
        catches_up = first and takes_missed_calls(llm.model, llm.provider)
        if catches_up and turn.catch_up([each["function"]["name"] for each in tools], [self.branch]):
            own = dict(zip(map(id, shown), self.executor.messages, strict=True))
            self.executor.messages[:] = [own.get(id(m)) or messages.for_model(m, llm) for m in turn.put_back(shown)]
            self.stored = turn.put_back(self.stored)
        noticed = turn.noticed
        answer = model([_with_repeat(each) if each["function"]["name"] in noticed else each for each in tools])
        turn.was_sent(self._shown())
        written = answer if isinstance(answer, list) and is_tool_call_list(answer) else ()
        calls = [call for each in written if (call := messages.as_call(each))]
        self.stored.append(messages.asking(calls, turn.note()))
        return answer

    def _shown(self) -> list[Message]:
        read = (messages.as_asked(each, self.executor.prompt) for each in self.executor.messages)
        request = self.stored[_last(self.stored, "user")]
        return [dict(request) if each == self._prompt else each for each in read]

    def _resume(self, saved: list[Message]) -> list[Any]:
        """Put back the paused attempt's messages, and answer for the model with the calls that have no result."""
        self.stored = list(saved)
        asked, last = _last(saved, "user"), _last(saved, "assistant")
        answered = {each["tool_call_id"] for each in saved[last + 1 :]}
        done = [each for each in saved[last]["tool_calls"] if each["id"] in answered]
        shown = [*saved[asked + 1 : last], *([saved[last] | {"tool_calls": done}] if done else ()), *saved[last + 1 :]]
        self.executor.messages += [messages.for_model(each, self.executor.llm) for each in shown]
        return [each for each in saved[last]["tool_calls"] if each not in done]


class Call:
    """One of the calls of a run's latest turn."""

    def __init__(self, run: Run, written: ToolCall) -> None:
        self.run, self._written = run, written
        self._guarded: GuardedCall | None = None
        # Its own hold, or those of a coworker that it runs.
        self.holds: list[dict[str, Any]] = []

    def through(self, tool: Any, arguments: dict[str, Any]) -> Any:
        """Stands for `tool.run`, beneath CrewAI's hooks and its handling of errors."""
        run, written = self.run, self._written
        exempt = not acts(run.adapter, written.tool, tool)
        if not exempt:
            tool._validate_kwargs(without_repeat(arguments))
        place = _last(run.stored, "assistant")
        note = run.stored[place][KEY]
        guarded = self._guarded = run.turn(run.stored[:place], written=note).call(
            written,
            tool.args_schema.model_json_schema(),
            actual=ToolCall(written.id, written.tool, arguments),
            path=[run.branch, (note["turn"], written.id)],
            pauses=(Paused,),
            exempt=exempt,
        )
        try:
            guarded.admit()
            result = guarded.recorded() if guarded.replayed else guarded.run(lambda: self._run(tool, guarded))
        except FenceError as error:
            if guarded.raised:
                raise
            if hold := guarded.pause_for(error):
                self.holds.append(hold)
            if guarded.done:
                return guarded.refusal(error)
            raise FenceError(guarded.refusal(error)) from None
        if verdict := guarded.verdict:
            run.thread._calls.append(CallRecord(written.tool, guarded.replayed, verdict.effect, verdict.receipt))
        return result

    def _run(self, tool: Any, guarded: GuardedCall) -> Any:
        result = tool.run(**guarded.arguments)
        if self.holds:  # CrewAI's delegation makes a coworker's exception into text.
            raise Paused(self.holds, {})
        if isinstance(result, ToolFailure):
            raise ErrorResult(result, performed=result.reason != ToolFailureReason.USAGE_LIMIT)
        return result

    def finish(self, text: str, *, failed: bool) -> None:
        note = self._guarded.note if self._guarded else None
        self.run.stored.append(messages.answer(self._written, text, note, failed=failed))


def _last(listed: Sequence[Message], role: str) -> int:
    return max(at for at, each in enumerate(listed) if each["role"] == role)


def _with_repeat(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool["function"]
    parameters = with_repeat(function["parameters"], strict=bool(function.get("strict")))
    return tool | {"function": function | {"parameters": parameters}}
