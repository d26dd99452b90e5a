"""How receipts pass between a running tool or node and the calls and subagents inside it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from acrfence._adapters.notes import NotedCall, View, presentable
from acrfence._errors import OnRepeat
from acrfence._fence import Fence
from acrfence._thread import Path, Scope, Thread


class _FrameThread(Thread):
    """The thread inside a tool or node. Calls in there stand where the outer model stands, and see what it sees."""

    def __init__(
        self, fence: Fence, name: str, complete: bool, view: View, mark: str | None, on_repeat: OnRepeat | None
    ) -> None:
        receipts = list[str]() if complete else None
        super().__init__(fence._threads, name, receipts, request=view.request or None, on_repeat=on_repeat)
        self._view = view
        # The mark of the calls in here, if the model's call around them has no effect of its own.
        self.mark = mark
        # The effects of the subagents in here, whose calls the decorator does not record.
        self.delegated: dict[str, None] = {}

    @property
    def effects(self) -> list[str]:
        return list(dict.fromkeys([*self.delegated, *(call.effect for call in self.calls if call.effect)]))

    @property
    def view(self) -> View:
        return self._view.without(self.effects)

    def _position(self) -> dict[str, Any]:
        return {"request": self.request, "view": {**self.view.position(), "mark": self.mark}}


class CallFrame:
    """The inside of a running tool or node. A subagent starts from its receipts, and hands its own up when done."""

    def __init__(self, fence: Fence, scope: Scope, place: str = "") -> None:
        self.fence, self.scope, self.place = fence, scope, place
        # For each receipt, those that it replaces.
        self.covers: dict[str, Sequence[str]] = {}
        # Receipts of inner graphs that give no sign of finishing. They are added when the frame closes.
        self.unfinished: dict[str, None] = {}
        # For an adapter's notes on the subagents that run in here.
        self.runs: dict[object, Any] = {}
        # The calls that those subagents' models have made.
        self.noted: list[NotedCall] = []

    @classmethod
    def open(
        cls,
        fence: Fence,
        thread: str,
        receipts: Sequence[str],
        path: Path,
        view: View,
        place: str,
        mark: str | None = None,
        on_repeat: OnRepeat | None = None,
    ) -> "CallFrame":
        outer = cls.around(fence)
        complete = not view.blind and (outer is None or outer.scope.thread._complete)
        return cls(fence, Scope(_FrameThread(fence, thread, complete, view, mark, on_repeat), receipts, path), place)

    @classmethod
    def around(cls, fence: Fence) -> "CallFrame | None":
        """The frame of the running code, be it an adapter's or a decorated tool's. Fences with one key share it."""
        frame, scope = _frame.get(), fence._threads.live
        if frame and (frame.scope.ended or _agent(frame.fence) != _agent(fence)):
            frame = None
        frame_depth = len(frame.scope.prefix) if frame else 0
        if scope and len(scope.prefix) > frame_depth:  # The innermost call is a decorated tool's.
            return cls(fence, scope, frame.place if frame else "")
        return frame

    @property
    def view(self) -> View:
        thread = self.scope.thread
        return thread.view if isinstance(thread, _FrameThread) else View(request=thread.request or "")

    @property
    def mark(self) -> str | None:
        return self.scope.thread.mark if isinstance(self.scope.thread, _FrameThread) else None

    @property
    def effects(self) -> list[str]:
        """Those of the calls in here that have returned."""
        return self.scope.thread.effects if isinstance(self.scope.thread, _FrameThread) else []

    def take_effects(self, effects: Iterable[str]) -> None:
        if isinstance(self.scope.thread, _FrameThread):
            self.scope.thread.delegated.update(dict.fromkeys(effects))

    @contextmanager
    def entered(self) -> Iterator[None]:
        mine, decorators = _frame.set(self), self.fence._threads.current.set(self.scope)
        try:
            yield
        finally:
            self.fence._threads.current.reset(decorators)
            _frame.reset(mine)

    def take_receipts(self, receipts: Iterable[str]) -> None:
        """Take the receipts of a subagent that finished. One that failed keeps its own, so a new try is replayed."""
        with self.scope._lock:
            self.scope.receipts = self._newest([*self.scope.receipts, *receipts])

    def close(self) -> list[str]:
        self.scope.ended = True
        return self._newest([*self.scope.receipts, *self.unfinished])

    def _newest(self, receipts: list[str]) -> list[str]:
        covered, todo = set[str](), list(receipts)
        while todo:
            fresh = set(self.covers.get(todo.pop(), ())) - covered
            covered |= fresh
            todo += fresh
        return presentable(each for each in dict.fromkeys(receipts) if each not in covered)


_frame: ContextVar[CallFrame | None] = ContextVar("acrfence.frame", default=None)


def _agent(fence: Fence) -> tuple[str, str]:
    return fence._client.url, fence._client.key_id
