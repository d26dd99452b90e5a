"""One trial of a drill: it watches every fenced call in this process, and causes one fault."""

import copy
import enum
import inspect
import shutil
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from acrfence import Stopped
from acrfence._protocol import admitting, catching_up, running
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import Steps


class Fault(enum.Enum):
    CRASH = "a crash after"
    LOST = "a lost response to"
    CRASH_WAITING = "a crash before the response to"


class Crash(BaseException):
    """The agent's process has ended. It is not an `Exception`, so that no framework's handler takes it for one."""


@dataclass(frozen=True, slots=True)
class Stop:
    call: Call
    error: Stopped


class Trial:
    """`fault` strikes at the effect numbered `at`, from 0. `lost` collects the receipts that a restore took back."""

    def __init__(self, checkpoint: Any, fault: Fault | None, at: int, lost: set[str], scratch: Path) -> None:
        self.checkpoint, self.fault, self._at, self._lost, self._scratch = checkpoint, fault, at, lost, scratch
        self.clients: dict[str, Client] = {}  # by thread
        self.permits: list[Verdict] = []
        self.done: list[Verdict] = []  # the permits whose tool returned
        self.raised: dict[str, str] = {}  # by effect, the class of the exception that its tool raised by itself
        self.replays: list[Verdict] = []
        self.notices: list[Verdict] = []
        self.stops: list[Stop] = []
        self.struck = self.crashed = self.kept_receipts = False
        self.renamed: str | None = None
        self._threads: set[str] = set()
        self._restored = False
        self._saved: Any = None
        self._issued: set[str] = set()
        self._issued_when_saved: set[str] = set()
        self._lock = threading.Lock()

    def restore(self) -> None:
        """Go back to the checkpoint as it was when the faulty effect began. What is outside it stays as it is."""
        self.checkpoint, self.crashed, self._restored = self._saved, False, True
        self._lost |= self._issued - self._issued_when_saved

    @contextmanager
    def watching(self, bring: Callable[[Client], None]) -> Iterator[None]:
        """Wrap the three functions through which the decorator and every adapter ask and act."""
        admit, perform, catch_up = admitting.admit, running.perform, catching_up.catch_up

        def admitted(client: Client, call: Call, **_: Any) -> Steps[Verdict]:
            bring(client)
            self.clients[call.thread] = client
            with self._asking(call):  # No hold is waited for, since nobody would answer it.
                return self._answered((yield from admit(client, call)))

        def performed(client: Client, verdict: Verdict, tool: Callable[[], Any], *more: Any, **options: Any) -> Any:
            return perform(client, verdict, partial(self._run, verdict, tool), *more, **options)

        def caught_up(client: Client, position: Call, *more: Any, **options: Any) -> Steps[Any]:
            bring(client)
            with self._asking(position):
                return (yield from catch_up(client, position, *more, **options))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(admitting, "admit", admitted)
            patch.setattr(running, "perform", performed)
            patch.setattr(catching_up, "catch_up", caught_up)
            yield
        self._lost |= self._issued  # They are of no use in the next trial's tenant either.

    @contextmanager
    def _asking(self, call: Call) -> Iterator[None]:
        if self.crashed:
            raise Crash
        with self._lock:
            self.kept_receipts |= not self._lost.isdisjoint(call.receipts)
            if self._restored and call.thread not in self._threads:
                self.renamed = f"from {' or '.join(map(repr, sorted(self._threads)))} to {call.thread!r}"
            self._restored = False  # Only the first call must be in an old thread. A later one may begin a new job.
            self._threads.add(call.thread)
        try:
            yield
        except Stopped as error:
            self.stops.append(Stop(call, error))
            raise

    def _answered(self, verdict: Verdict) -> Verdict:
        if verdict.kind == "replay":
            self.replays.append(verdict)
        elif verdict.kind == "confirm":
            self.notices.append(verdict)
        if verdict.receipt:
            with self._lock:
                self._issued.add(verdict.receipt)
        return verdict

    def _run(self, verdict: Verdict, tool: Callable[[], Any]) -> Any:
        """An async tool has acted only once it has been awaited, so its fault is put off until then."""

        async def finish(pending: Awaitable[Any], acting: ExitStack) -> Any:
            with acting:
                return await pending

        with ExitStack() as acting:
            acting.enter_context(self._acting(verdict))
            result = tool()
            return finish(result, acting.pop_all()) if inspect.isawaitable(result) else result

    @contextmanager
    def _acting(self, verdict: Verdict) -> Iterator[None]:
        if verdict.effect is None:  # Policy says that the tool only reads.
            yield
            return
        with self._lock:
            chosen = self.fault is not None and len(self.permits) == self._at
            self.permits.append(verdict)
            if chosen:
                self._issued_when_saved = self._issued - {verdict.receipt}
                self._saved = copy_of(self.checkpoint, self._scratch)
        try:
            yield
        except Exception as error:
            self.raised[verdict.effect] = type(error).__name__
            raise
        self.done.append(verdict)
        if chosen:
            self.struck = True
            if self.fault is Fault.LOST:
                raise TimeoutError("The drill lost this response.")
            # The agent goes on until its next call, so that it has the time to store the receipt wherever it does.
            self.crashed = True
            if self.fault is Fault.CRASH_WAITING:
                raise Crash


def copy_of(checkpoint: Any, scratch: Path) -> Any:
    if isinstance(checkpoint, Path):
        return Path(shutil.copytree(checkpoint, Path(tempfile.mkdtemp(dir=scratch)) / "checkpoint"))
    while True:
        try:
            return copy.deepcopy(checkpoint)
        except RuntimeError as error:  # LangGraph, for one, saves from another thread.
            if "during iteration" not in str(error):
                raise
