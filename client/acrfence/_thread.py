"""A thread as the SDK sees it: the receipts in hand, and which calls run beside or inside which."""

import functools
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, ParamSpec, Self, TypeVar

from acrfence._errors import AlreadyDone, NoThread, OnRepeat, ResultUnavailable
from acrfence._protocol import catching_up
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.catching_up import CaughtUp, MissedEffect
from acrfence._protocol.client import Client
from acrfence._protocol.declarations import check_on_repeat
from acrfence._protocol.receipts import UNSEEN, after_seeing
from acrfence._protocol.steps import Steps, follow, follow_async
from acrfence._protocol.undos import Tools
from acrfence._tool import Tool, check_name
from acrfence._values import decode, stored_results
from acrfence._values.exact_json import Json

P = ParamSpec("P")
R = TypeVar("R")
OnHold = Literal["raise", "wait"]
Path = tuple[tuple[str, str], ...]

# Calls that `Thread.calls` remembers.
_RECORDS = 1_000


@dataclass(frozen=True, slots=True)
class CallRecord:
    """A call that returned. `ignored` names the fields in which a replayed call differed from the recorded one."""

    tool: str
    replayed: bool
    effect: str | None
    receipt: str | None = field(repr=False)
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Missed:
    """An action that the agent took but does not remember. Show it to the model as a tool call and its result.

    `error` is None if the result can be shown as it is. Otherwise it is the text to show in the result's place: that
    the outcome is unknown (`state` is then "unknown", not "committed"), that an action which the agent remembers was
    undone ("undone"), or that the action was done, but its result was not kept or may be out of date.
    """

    tool: str
    arguments: Mapping[str, Any] = field(repr=False)
    result: Any = field(repr=False)
    error: str | None
    state: str
    effect: str
    request: str | None
    at: datetime


class Scope:
    """The position of one *block*: a `with` block, a run of a graph's node, or the inside of one running tool.

    Inside a block nothing shows whether a repeat is deliberate, so the fence is told which block each call is in.
    """

    def __init__(self, thread: "Thread", receipts: Iterable[str], prefix: Path) -> None:
        self.thread, self.receipts, self.prefix = thread, list(receipts), prefix
        self._ended, self._process = False, os.getpid()
        # The tool whose permit an adapter holds, if this is the inside of that call.
        self.admitted: str | None = None
        self._lock = threading.Lock()
        self._turn, self._active = "", 0
        self._block = ""

    @property
    def inherited(self) -> bool:
        """Whether this is a forked process's copy. A pool's worker would keep it, and its receipts, for ever."""
        return self._process != os.getpid()

    @property
    def ended(self) -> bool:
        return self._ended or self.inherited

    @ended.setter
    def ended(self, ended: bool) -> None:
        self._ended = ended

    def call(self, tool: str, arguments: Mapping[str, Any], **more: Any) -> Call:
        thread, fields = self.thread, {"path": self.prefix, **self.thread._position(), **more}
        return Call(thread.name, tool, arguments, tuple(self.receipts), thread._complete, **fields)

    def enter(self, tool: str, arguments: Mapping[str, Any], **more: Any) -> Call:
        """Start a call, in the turn of those that it overlaps. `leave` must follow."""
        position = self.thread._position()
        with self._lock:
            if not self._active:
                self._turn = secrets.token_hex(12)
            self._active += 1
            self._block = self._block or self._turn
            view = {**position.get("view", {}), "block": self._block}
            path = (*self.prefix, (self._turn, secrets.token_hex(6)))
            return self.call(tool, arguments, path=path, view=view, on_repeat=self.thread._on_repeat, **more)

    def leave(self, verdict: Verdict | None, inner: "Scope | None", returned: bool) -> None:
        """End a call, whose tool ran in `inner` if it ran. `returned` says that the caller is getting a result."""
        with self._lock:
            self._active -= 1
            if verdict is None or not (returned or verdict.kind == "execute"):
                return
            self.receipts = self._receipts_after(verdict, inner, returned)
        if returned:
            record = CallRecord(
                verdict.call.tool, verdict.kind == "replay", verdict.effect, verdict.receipt, verdict.ignored
            )
            self.thread._calls.append(record)

    def _receipts_after(self, verdict: Verdict, inner: "Scope | None", returned: bool) -> list[str]:
        # A call that outlasts its block was left by its caller, as under a timeout around a worker thread.
        received = returned and not self._ended
        if not self.thread._complete:
            # A blind thread keeps no receipt. It only notes which results this block lacks, so that a retry gets them.
            held = after_seeing(self.receipts, [verdict.effect])
            lacking = not received and verdict.effect and verdict.outcome != "failed" and not verdict.settles
            return [*held, f"{UNSEEN}{verdict.effect}"] if lacking else held
        if received:
            # Nested receipts come up only with a result: after an error, a retry must replay those effects.
            presented = set(verdict.call.receipts)
            nested = [each for each in (inner.receipts if inner else ()) if each not in presented]
            return list(dict.fromkeys([*verdict.receipts_after(self.receipts), *nested]))
        if verdict.outcome in ("failed", "unknown"):
            return verdict.receipts_after(self.receipts)
        return verdict.receipts_unseen(self.receipts)

    def take_permit(self, tool: str) -> bool:
        """Whether an adapter holds the permit for this call, so that the decorator must not open a second effect."""
        with self._lock:
            if self.admitted != tool:
                return False
            self.admitted = None
            return True

    def acknowledge(self, error: AlreadyDone | ResultUnavailable) -> None:
        if not isinstance(error, AlreadyDone | ResultUnavailable):
            raise TypeError(f"acknowledge() takes an AlreadyDone or a ResultUnavailable, not {type(error).__name__}.")
        effects = error.effects if isinstance(error, AlreadyDone) else [error.effect]
        with self._lock:
            if error.receipt and error.receipt not in self.receipts:
                self.receipts = [*after_seeing(self.receipts, effects), error.receipt]

    def take(self, caught: CaughtUp) -> None:
        with self._lock:
            for missed in caught.effects if self.thread._complete else ():
                self.receipts = missed.verdict.receipts_after(self.receipts)


class Threads(Tools):
    """Which scope the running code is in, for one Fence."""

    def __init__(self, client: Client, default_name: str | None) -> None:
        self.client, self._default_name = client, default_name
        # The decorated tools by name, whose return types say how to read a missed result.
        self.tools: dict[str, Tool] = {}
        self.current: ContextVar[Scope | None] = ContextVar("acrfence.scope", default=None)
        self.open: set[Thread] = set()
        client.tools = self

    def returned(self, tool: str, stored: Json) -> Any:
        return self.tools[tool].returned(stored) if tool in self.tools else super().returned(tool, stored)

    def undoing(self, effect: str) -> AbstractContextManager[None]:
        """Fenced tools that an undo calls get a thread of their own. In the held call's, each would be a fork too."""
        name = f"undo:{effect}"
        return self.inside(Thread(self, name, [], request=name)._scope)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Around a tool's body. The scope ends with it, since a nested call's receipt could no longer be kept."""
        token = self.current.set(scope)
        try:
            yield
        finally:
            scope.ended = True
            self.current.reset(token)

    @property
    def live(self) -> Scope | None:
        """The running code's scope, unless it has none or that has ended."""
        scope = self.current.get()
        return scope if scope and not scope.ended else None

    def take_permit(self, tool: str) -> bool:
        return (scope := self.live) is not None and scope.take_permit(tool)

    def scope(self, tool: str) -> Scope:
        scope = self.current.get()
        if scope is not None and scope.inherited:
            raise NoThread(
                f"{tool} was not run: its fence.thread block belongs to the process that this one was forked from, "
                "which would never get the receipt. Open a fence.thread(...) in the worker, or call the tool in the "
                "parent and give the worker its inner work."
            )
        if scope is None and self.open:
            # Guessing would file the call under the wrong thread, where no restore could find it.
            raise NoThread(
                f"{tool} was not run: a fence thread is open in this process, but not where the tool was called. "
                "In a worker, call it through thread.bind(function), or open a fence.thread(...) there."
            )
        if scope is None and self._default_name:
            return Thread(self, self._default_name)._scope
        if scope is None:
            raise NoThread(
                f"{tool} was not run: no thread is open, so a retry could not be told from another job's call. "
                "Call it inside `with fence.thread(name, receipts=...):`, or set ACRFENCE_THREAD if this process "
                "does one job."
            )
        if scope.ended:
            raise NoThread(
                f"{tool} was not run: the fence.thread block or fenced call that started it has ended, "
                "so its receipt would be lost. Wait for the work inside the block, or open a new one."
            )
        return scope


class Thread:
    """One stretch of work in a conversation or job. Made by `Fence.thread`, and entered once."""

    def __init__(
        self,
        threads: Threads,
        name: str,
        receipts: Iterable[str] | None = None,
        repeat_of: str | None = None,
        on_hold: OnHold | None = None,
        request: str | None = None,
        on_repeat: OnRepeat | None = None,
    ) -> None:
        self.name = check_name("thread", name)
        self.request = None if request is None else check_name("request", request)
        held = [*(receipts or ()), *([] if repeat_of is None else [repeat_of])]
        if isinstance(receipts, str | bytes) or not all(isinstance(receipt, str) for receipt in held):
            raise TypeError("receipts= takes a list of strings, as thread.receipts gave it, and repeat_of= one string.")
        self._threads, self._on_hold, self._complete = threads, on_hold, receipts is not None
        self._on_repeat = check_on_repeat(on_repeat)
        self._scope = Scope(self, dict.fromkeys(held), ())
        self._calls: deque[CallRecord] = deque(maxlen=_RECORDS)
        self._token: Token[Scope | None] | None = None

    @property
    def receipts(self) -> list[str]:
        """The receipts to save with this step's state. Always empty for a blind thread."""
        return list(self._scope.receipts) if self._complete else []

    @property
    def calls(self) -> list[CallRecord]:
        """The latest calls that returned, oldest first. `calls[-1].replayed` tells a replay from a real run."""
        return list(self._calls.copy())

    def missed(self, requests: Collection[str] | None = None) -> list[Missed]:
        """The actions that this thread has taken but does not remember, oldest first. It remembers them from now on.

        Call it before the model's first turn, and put every one of them into the conversation. If the fence is away,
        the list is empty.

        Args:
            requests: The requests that the model can see. Defaults to this thread's, and if it has none, to any.
        """
        return follow(self._missed(requests))

    async def missed_async(self, requests: Collection[str] | None = None) -> list[Missed]:
        """`missed`, without blocking the event loop."""
        return await follow_async(self._missed(requests))

    def bind(self, function: Callable[P, R]) -> Callable[P, R]:
        """Make a sync function run in this thread wherever it is called, as in a thread pool."""
        scope = self._here()

        @functools.wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> R:
            token = self._threads.current.set(scope)
            try:
                return function(*args, **kwargs)
            finally:
                self._threads.current.reset(token)

        return bound

    def acknowledge(self, error: AlreadyDone | ResultUnavailable) -> None:
        """Say that the caller knows of the action that `error` tells of. The same call after this runs, once."""
        self._here().acknowledge(error)

    def _position(self) -> dict[str, Any]:
        """Further fields of each Call in this thread. An adapter's thread adds what its model can see."""
        return {"request": self.request}

    def _missed(self, given: Collection[str] | None) -> Steps[list[Missed]]:
        if (scope := self._here()).ended:
            raise NoThread("missed() belongs inside the fence.thread block, whose receipts are then saved.")
        if given is None:
            requests = None if self.request is None else [self.request]
        else:
            requests = [check_name("request", name) for name in ([given] if isinstance(given, str) else given)]
        caught = yield from catching_up.catch_up(self._threads.client, scope.call("", {}), requests)
        missed = [_shown(each, self._threads.tools.get(each.tool)) for each in caught.effects]
        scope.take(caught)
        return missed

    def _here(self) -> Scope:
        scope = self._threads.current.get()
        return scope if scope and scope.thread is self else self._scope

    def __enter__(self) -> Self:
        if self._token is not None:
            raise RuntimeError("A thread is entered once. Call fence.thread(...) again, with the saved receipts.")
        if outer := self._threads.live:
            self._scope.prefix = outer.prefix
            if outer.prefix and self.request is None:  # A subagent answers its parent's request.
                self.request = outer.thread._position().get("request")
        self._scope._process = os.getpid()
        self._token = self._threads.current.set(self._scope)
        self._threads.open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.ended = True
        self._threads.open.discard(self)
        if self._token is not None:
            self._threads.current.reset(self._token)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"Thread({self.name!r})"


def _shown(missed: MissedEffect, tool: Tool | None) -> Missed:
    verdict, result, error = missed.verdict, None, missed.notice
    try:
        if "result" in verdict.document and missed.form in ("result", "notice"):
            result = tool.replayed(verdict) if tool else stored_results.read(verdict.result)
    except (ResultUnavailable, decode.Undecodable):
        error = error or str(verdict.no_result("undecodable"))
    return Missed(missed.tool, missed.arguments, result, error, missed.state, missed.effect, missed.request, missed.at)
