"""Which tool a write belongs to, and what its answer says.

A write belongs to the tool in whose context it is sent, and to the tools around that one. A *stray* write is sent in
no tool's context, but may still be a tool's, made by a worker that was there before. A lost stray counts against
every tool that was running when it began. An accepted one counts only against those that put something on a queue:
in a busy process, most strays are other conversations' calls to a model.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import FrameType
from typing import Literal

Answer = Literal["refused", "accepted", "lost", "redirected"]

REFUSALS = frozenset({400, 401, 402, 403, 404, 405, 410, 413, 415, 422, 429})
# CONNECT only opens a proxy's tunnel. The request that then goes through it is counted.
_NOT_WRITES = frozenset({"GET", "HEAD", "OPTIONS", "CONNECT"})
# Modules that send telemetry, at times from inside a tool.
_EXPORTERS = (
    "agents.tracing.processors",
    "langsmith._internal._background_thread",
    "opentelemetry.exporter.",
    "opentelemetry.sdk._shared_internal",
    "opentelemetry.sdk.trace.export",
    "sentry_sdk.transport",
)


@dataclass(slots=True)
class Write:
    """One HTTP request that may change something. It counts as lost until an answer comes."""

    has_key: bool = False
    answer: Answer = "lost"
    is_over: bool = False

    def end(self, answer: Answer) -> None:
        self.answer, self.is_over = answer, True

    def answered(self, status: int) -> None:
        # A server answers 302 or 303 once it has acted, and 409 to a key whose first request is still under way.
        if status >= 500 or status in (302, 303, 408) or (status == 409 and self.has_key):
            self.end("lost")
        elif status in (301, 307, 308):
            self.end("redirected")
        else:
            self.end("refused" if status in REFUSALS else "accepted")


class Tally:
    """The writes of one run of a tool."""

    def __init__(self) -> None:
        self.used_queue = False
        self._writes: list[tuple[Write, bool]] = []  # each with whether it is a stray, in the order of sending
        self._outer: Tally | None = None
        self._token: Token[Tally | None] | None = None

    def open(self) -> None:
        self._outer = owner()
        self._token = current.set(self)
        running.add(self)

    def close(self) -> None:
        running.discard(self)
        if self._token:
            with suppress(ValueError):  # A framework's hook may end a tool in another context than it began in.
                current.reset(self._token)
        self._token = None

    def with_outer(self) -> Iterator["Tally"]:
        """This run and those around it, if they have not ended."""
        tally: Tally | None = self
        while tally:
            if tally in running:
                yield tally
            tally = tally._outer

    def correct_last(self, answer: Answer) -> None:
        """Put right what the last write's status seemed to say. A lost write stays lost."""
        own = [write for write, is_stray in self._writes if not is_stray]
        if own and own[-1].answer != "lost":
            own[-1].end(answer)

    def answers(self) -> list[Answer]:
        return [
            write.answer
            for write, is_stray in list(self._writes)
            if write.answer != "redirected" and (not is_stray or self._may_own(write))
        ]

    @property
    def ended_lost(self) -> bool:
        """Whether a write was lost and none was accepted after it. A retry that is refused settles nothing."""
        return [answer for answer in self.answers() if answer != "refused"][-1:] == ["lost"]

    def _may_own(self, stray: Write) -> bool:
        if self.used_queue:  # A worker may have sent it for this tool.
            return stray.answer != "refused"
        return stray.answer == "lost" and stray.is_over


running: set[Tally] = set()
current: ContextVar[Tally | None] = ContextVar("acrfence.writes", default=None)
_UNWATCHED = Tally()
# An attribute of a thread: the tool that started it. A new thread does not get its starter's context.
STARTED_BY = "_acrfence_started_by"

if hasattr(os, "register_at_fork"):
    # Of the parent's tools, only those around the fork go on in the child.
    os.register_at_fork(after_in_child=lambda: running.intersection_update(list(owners())))


@contextmanager
def unwatched() -> Iterator[None]:
    """For requests that are no tool's, such as the fence's own."""
    token = current.set(_UNWATCHED)
    try:
        yield
    finally:
        current.reset(token)


def owner() -> Tally | None:
    return current.get() or getattr(threading.current_thread(), STARTED_BY, None)


def owners() -> Iterator[Tally]:
    """The running tools that this code works for."""
    return tally.with_outer() if (tally := owner()) else iter(())


def begin(method: str) -> Write | None:
    """Count a request that is about to be sent. None if it is no write, or concerns no tool."""
    if not running or method.upper() in _NOT_WRITES or owner() is _UNWATCHED or _is_telemetry():
        return None
    write, own = Write(), set(owners())
    # A thread that one tool started may be a worker that serves other tools too.
    is_shared = not own or current.get() is None
    for tally in running.copy():
        if tally in own or (is_shared and (tally.used_queue or not own)):
            tally._writes.append((write, tally not in own))
    return write


def _is_telemetry() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_EXPORTERS):
            return True
        frame = frame.f_back
    return False
