"""The opt-in runtime monitor: what this process and its descendants ran, wrote and connected to during each call."""

import logging
import os
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from acrfence._context.tracer import Order, Tracer, Unavailable, shares_kernel_pids
from acrfence._errors import ConfigurationError
from acrfence._values.exact_json import Json

_log = logging.getLogger("acrfence")

_MOST_ITEMS = 50  # of each kind, in one report
_START_SECONDS = 60  # for bpftrace to compile and attach its program
_DRAIN_SECONDS = 5  # for a call's last events to come through
_KINDS = {"program": "programs", "file": "files", "socket": "connections", "address": "connections"}


# Called just before a tool runs. What it returns is called just after, and gives more context for the report.
Monitor = Callable[[], Callable[[], Mapping[str, Json] | None]]


class _Window:
    """One call. It takes the events of the epochs from `first` up to, but not including, `end`."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.end: int | None = None
        self.seen: dict[str, dict[str, None]] = {kind: {} for kind in _KINDS.values()}
        self.flags: set[str] = set()
        self.awaited: dict[int, int] = {}  # CPU: the number of its last event before the end
        self.counted = False

    def take(self, epoch: int, kind: str, item: str) -> None:
        if epoch < self.first or (self.end is not None and epoch >= self.end) or item in self.seen[kind]:
            return
        if len(self.seen[kind]) < _MOST_ITEMS:
            self.seen[kind][item] = None
        else:
            self.flags.add("truncated")


class _Watch:
    """One process's tracer, shared by all of its fences."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._windows: weakref.WeakSet[_Window] = weakref.WeakSet()  # A call that is never reported drops out.
        self._received: dict[int, int] = {}
        self._epoch = 0
        self._started = self._ready = self._partial = False
        self.tracer: Tracer | None = None
        self.problem: str | None = None

    def start(self) -> None:
        with self._changed:
            if not self._started:
                self._started = True
                threading.Thread(target=self._run, name="acrfence-monitor", daemon=True).start()
            deadline = time.monotonic() + _START_SECONDS
            while not (self._ready or self.problem):
                if self.tracer:
                    self.tracer.order(Order.CLAIM)
                self._changed.wait(0.05)
                if time.monotonic() > deadline and not self._ready:
                    self._give_up(f"bpftrace did not start within {_START_SECONDS} seconds")

    def begin(self) -> Callable[[], Mapping[str, Json] | None]:
        self.start()
        with self._changed:
            if self.problem or not (tracer := self.tracer):
                return lambda: None
            self._epoch += 1
            window = _Window(self._epoch)
            for other in self._open():
                other.flags.add("overlapped")
                window.flags.add("overlapped")
            self._windows.add(window)
            tracer.order(Order.EPOCH, self._epoch)
        return lambda: self._finish(tracer, window)

    def _open(self) -> list[_Window]:
        return [window for window in self._windows if window.end is None]

    def _finish(self, tracer: Tracer, window: _Window) -> Mapping[str, Json]:
        """Events travel through one buffer per CPU, so wait until each has given all that it had at the end."""

        def drained() -> bool:
            return window.counted and all(self._received.get(cpu, 0) >= n for cpu, n in window.awaited.items())

        with self._changed:
            window.end = self._epoch = self._epoch + 1
            tracer.order(Order.EPOCH, window.end if self._open() else 0)
            tracer.order(Order.COUNT, window.end)
            self._changed.wait_for(lambda: self.problem or drained(), _DRAIN_SECONDS)
            if self._partial or not drained():
                window.flags.add("lost")
            for cpu, number in window.awaited.items():  # The next call must not wait for what this one gave up on.
                self._received[cpu] = max(number, self._received.get(cpu, 0))
            self._windows.discard(window)
        lists: dict[str, Json] = {kind: list(items) for kind, items in window.seen.items()}
        return {"runtime": lists | dict.fromkeys(sorted(window.flags), True)}

    def _run(self) -> None:
        try:
            self.tracer = tracer = Tracer()
            try:
                for line in tracer.lines():
                    with self._changed:
                        self._hear(tracer, line)
                        self._changed.notify_all()
            finally:
                problem = tracer.stop()
        except (Unavailable, OSError, ValueError) as error:
            problem = str(error)
        with self._changed:
            self._give_up(problem)

    def _give_up(self, problem: str) -> None:
        if self.problem is None:
            self.problem = problem
            _log.warning("The eBPF monitor is off: %s. Calls are fenced without runtime context.", problem.rstrip("."))
        if self.tracer:
            self.tracer.kill()
        self._changed.notify_all()

    def _hear(self, tracer: Tracer, line: str) -> None:
        word, *rest = line.split(" ", 4)
        if word == "ready":
            if not self._ready:
                self._adopt(tracer)
                self._ready = True
        elif word in ("sent", "counted"):
            for window in self._windows:
                if window.end == int(rest[0]) and word == "sent":
                    window.awaited[int(rest[1])] = int(rest[2])
                elif window.end == int(rest[0]):
                    window.counted = True
        else:
            epoch, cpu, number = map(int, rest[:3])
            item = _address(rest[3]) if word == "address" else f"unix:{rest[3]}" if word == "socket" else rest[3]
            last = self._received.get(cpu, 0)
            self._received[cpu] = max(number, last)
            for window in self._windows:
                if number > last + 1:
                    window.flags.add("lost")
                if item != os.devnull:
                    window.take(epoch, _KINDS[word], item)

    def _adopt(self, tracer: Tracer) -> None:
        """Add the descendants that were there first, again and again, since they may fork meanwhile."""
        known: set[int] = set()
        while found := _descendants(os.getpid(), tracer.pid) - known:
            if not shares_kernel_pids():
                self._partial = True
                return
            for pid in found:
                tracer.order(Order.ADOPT, pid)
            known |= found


def _descendants(root: int, without: int) -> set[int]:
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    found, parents = set(), [root]
    while parents:
        born = [pid for pid in children.pop(parents.pop(), []) if pid != without]
        found.update(born)
        parents += born
    return found


def _address(words: str) -> str:
    """A sockaddr_in or sockaddr_in6, from its first three machine words."""
    raw = struct.pack("=3Q", *map(int, words.split()))
    port = int.from_bytes(raw[2:4], "big")
    if struct.unpack_from("=H", raw)[0] == socket.AF_INET:
        return f"{socket.inet_ntop(socket.AF_INET, raw[4:8])}:{port}"
    return f"[{socket.inet_ntop(socket.AF_INET6, raw[8:])}]:{port}"


def from_environment() -> Monitor | None:
    """The monitor that ACRFENCE_MONITOR asks for, already running."""
    choice = os.environ.get("ACRFENCE_MONITOR", "").strip().lower()
    if choice in ("", "off"):
        return None
    if choice != "ebpf":
        raise ConfigurationError(f"ACRFENCE_MONITOR must be 'ebpf' or 'off', not {choice!r}.")
    _watch.start()
    return _begin


def _begin() -> Callable[[], Mapping[str, Json] | None]:
    return _watch.begin()


@contextmanager
def unseen() -> Iterator[None]:
    """What this thread does inside is the client's own work, and no part of any tool's."""
    if tracer := _watch.tracer:
        tracer.order(Order.MUTE, 1)
    try:
        yield
    finally:
        if tracer:
            tracer.order(Order.MUTE, 0)


def _reset_after_fork() -> None:
    """A forked child cannot read its parent's tracer, so it starts its own with its first call."""
    global _watch
    _inherited.append(_watch)  # Collecting it would take locks that the parent's reader may have held.
    problem, _watch = _watch.problem, _Watch()
    if problem:
        _watch.problem, _watch._started = problem, True


_watch = _Watch()
_inherited: list[_Watch] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
