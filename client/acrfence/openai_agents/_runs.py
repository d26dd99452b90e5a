"""What is kept of a run between the SDK's hooks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import RunContextWrapper

from acrfence._adapters.frames import CallFrame
from acrfence.adapter import Adapter, Note, Turn

_NAME_IT = "Run the agent inside `with fence.thread(name):`, or pass thread= to fence_agent."


@dataclass(eq=False)
class Run:
    """`stored` is the history as no filter has changed it, and `calls` are those of the latest turn."""

    stored: list[Any]
    usage: object
    turn: Turn | None = None
    calls: list[Any] = field(default_factory=list)
    handed_off: bool = False
    ended: bool = False
    admitted: list[Callable[[], None]] = field(default_factory=list)

    def give_back(self) -> None:
        while self.admitted:
            self.admitted.pop()()


@dataclass
class Fencing:
    adapter: Adapter
    thread: str | Callable[[RunContextWrapper[Any]], str] | None

    def name(self, context: RunContextWrapper[Any]) -> str:
        return self.adapter.thread(self.thread(context) if callable(self.thread) else self.thread, _NAME_IT)

    def run_key(self, context: RunContextWrapper[Any]) -> object:
        """The hooks at a run's start and end get other context objects, which share only the run's usage."""
        frame = CallFrame.around(self.adapter.fence)
        return id(context.usage), frame and frame.scope.prefix

    def progress(self, context: RunContextWrapper[Any], note: Note) -> None:
        """Keep a subagent's note for `on_end`."""
        if frame := CallFrame.around(self.adapter.fence):
            frame.runs.setdefault(id(context.usage), (context.usage, []))[1].append(note)


runs: WeakKeyDictionary[RunContextWrapper[Any], Run] = WeakKeyDictionary()
runs_by_key: WeakValueDictionary[object, Run] = WeakValueDictionary()
