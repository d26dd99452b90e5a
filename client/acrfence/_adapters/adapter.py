"""What an adapter keeps from one call to the next, and how it starts each turn of the model."""

from collections.abc import Iterable, Sequence
from typing import Any

from acrfence._adapters.frames import CallFrame
from acrfence._adapters.history import UserMessage
from acrfence._adapters.notes import Note
from acrfence._adapters.options import Options
from acrfence._adapters.turn import RunStart, Turn
from acrfence._errors import NoThread
from acrfence._tool import check_name


class Adapter(Options):
    """One framework's way into the fence. `Options` lists its arguments."""

    def thread(self, name: object, advice: str = "") -> str:
        """The thread of a conversation with this name. A subagent works in its parent's, whatever it is called."""
        if frame := CallFrame.around(self.fence):
            return frame.scope.thread.name
        if name is not None:
            return check_name("thread", str(name))
        if scope := self.fence._threads.live:
            return scope.thread.name
        raise NoThread(f"The call was not run, because its conversation has no name. {advice}".strip())

    def turn(
        self,
        thread: str,
        stored: Sequence[Any],
        shown: Sequence[Any] | None = None,
        *,
        notes: Iterable[Note | None] = (),
        written: Note | None = None,
        author: str = "",
        redelivered: UserMessage | None = None,
        starts_run: bool = True,
        keeps_requests: bool = False,
    ) -> Turn:
        """The turn that the model takes next, after the `stored` messages.

        Args:
            shown: The model's input, if filters have made it differ from `stored`.
            notes: Those that are kept outside the messages.
            written: The turn's own note, if the model has answered and its calls are being resumed.
            author: The agent's name, where several share one history but not their view of it.
            redelivered: The message that started this run, if the framework files it under an id that it already has.
            starts_run: False for a run's later turns. What the run itself cuts from the history is no rewind.
            keeps_requests: A request stays in the history even if its run raises, so one that is gone was edited away.
        """
        start = RunStart(redelivered, starts_run, keeps_requests)
        return Turn(self, thread, stored, shown, list(notes), written, author, start)

    def finished(self, receipts: Iterable[str]) -> None:
        """Say that a run has ended with these receipts. If it was a subagent's, they go up to its parent."""
        if frame := CallFrame.around(self.fence):
            frame.take_receipts(receipts)
