"""`Fence`: the decorator and the threads that most users need, on top of `Client`."""

import functools
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from acrfence import _settings
from acrfence._errors import AlreadyDone, ConfigurationError, NoThread, OnRepeat, ResultUnavailable, Stopped
from acrfence._fenced_tool import FencedTool
from acrfence._protocol import admitting
from acrfence._protocol.client import Client
from acrfence._protocol.declarations import Declaration, Options, check_is_method
from acrfence._protocol.disabled import DisabledClient
from acrfence._protocol.keys import AgentKey
from acrfence._protocol.steps import Steps, follow, follow_async
from acrfence._thread import OnHold, Thread, Threads
from acrfence._tool import Tool, check_name

F = TypeVar("F", bound=Callable[..., Any])

# The attributes and keys that lead from a framework's own pause down to what an adapter said of the hold.
_HOLD_HOLDERS = ("value", "args", "toolConfirmation", "payload", "raw_item", "provider_data", "acrfence", "hold")


class Fence:
    """One agent's connection to the fence. Safe to share among threads and tasks, and across `os.fork`.

    Args:
        url: The fence's address. Defaults to ACRFENCE_URL.
        key: The agent's key. Defaults to ACRFENCE_KEY.
        on_hold: Whether a held call raises `Held` at once, or first waits for its review.
        hold_timeout: Seconds to wait for a review.
        wait_timeout: Seconds to wait for the same action to finish elsewhere.
        timeout: Seconds allowed for one request, or for one run of a check.
        retry_for: Seconds to keep trying a fence that is away.
        spool_dir: Where undelivered reports are kept. Defaults to ACRFENCE_SPOOL_DIR, else the user's state directory.
        report: With "background", a tool's result returns once its report is in the spool, not at the fence.
        trial: While the fence only observes this agent, run tools even if it is away.
        error_messages: Whether the text of a tool's exception is sent, for reviewers and `failed_when`.
        digest_key: The secret under which `private=` arguments are digested. Defaults to ACRFENCE_DIGEST_KEY.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        on_hold: OnHold = "raise",
        hold_timeout: float = 3600,
        wait_timeout: float = 300,
        timeout: float = 10,
        retry_for: float = 5,
        spool_dir: str | os.PathLike[str] | None = None,
        report: Literal["wait", "background"] = "wait",
        trial: bool = False,
        error_messages: bool = True,
        digest_key: str | None = None,
    ) -> None:
        _check_on_hold(on_hold)
        if report not in ("wait", "background"):
            raise ConfigurationError(f"report must be 'wait' or 'background', not {report!r}.")
        if not isinstance(trial, bool) or not isinstance(error_messages, bool):
            raise ConfigurationError("trial and error_messages must each be True or False.")
        _check_times(timeout=timeout, hold_timeout=hold_timeout, wait_timeout=wait_timeout, retry_for=retry_for)
        client = Client(
            _settings.fence_url(url),
            AgentKey.parse(_settings.required("ACRFENCE_KEY", key, "`acrfence enroll NAME` prints one.")),
            _settings.spool_directory(spool_dir),
            timeout=timeout,
            retry_for=retry_for,
            wait_timeout=wait_timeout,
            background=report == "background",
            trial=trial,
            error_messages=error_messages,
            digest_key=_settings.digest_key(digest_key),
        )
        self._use(client, on_hold, hold_timeout)

    @classmethod
    def disabled(cls) -> Self:
        """A fence that needs no server or settings, and lets every tool run as written. For unit tests."""
        fence = cls.__new__(cls)
        fence._use(DisabledClient(), "raise", 0)
        return fence

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        read_only: bool = False,
        on_hold: OnHold | None = None,
        exclude: Collection[str] = (),
        identity: Collection[str] | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        read_only: bool = False,
        on_hold: OnHold | None = None,
        exclude: Collection[str] = (),
        identity: Collection[str] | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        read_only: bool = False,
        on_hold: OnHold | None = None,
        exclude: Collection[str] = (),
        identity: Collection[str] | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Fence a function or method, sync or async. Its signature and docstring stay as they are.

        Args:
            name: The name in policy and in the ledger. Defaults to the function's, or `Class.method`.
            read_only: The tool changes nothing, so it runs without asking the fence.
            on_hold: Overrides the thread's and the fence's choice.
            exclude: Arguments that are no part of the action, such as a framework's context.
            identity: Attributes of `self` that are part of the action, such as the account that a method pays from.
                A method must give it, though it may be empty.
            timeout: Seconds after which the caller gets TimeoutError. A retry gets the first run's result.
            **options: What kind of tool it is; see `declare`. `@the_tool.check` and `@the_tool.undo` give those two.
        """
        _check_on_hold(on_hold)
        if timeout is not None:
            _check_times(timeout=timeout)
        declared = Declaration.checked(**options)
        if read_only and declared.undo:
            raise TypeError("A read_only tool changes nothing, so it cannot have an undo.")

        def decorate(target: Any) -> Any:
            if isinstance(target, staticmethod | classmethod):
                return type(target)(decorate(target.__func__))
            if not callable(target):
                raise TypeError(f"fence.tool takes a function, not {type(target).__name__}. To name one, use name=.")
            if read_only:
                self._read_only.add(name or getattr(target, "__qualname__", "").rpartition("<locals>.")[2])
                return target
            tool, patience = Tool(target, name, exclude, identity), functools.partial(self._patience, on_hold)
            self._read_only.discard(tool.name)
            return FencedTool(tool, declared, timeout, self._client, self._threads, patience).wrapper()

        return decorate if function is None else decorate(function)

    def declare(self, pattern: str, /, **options: Unpack[Options]) -> None:
        """Say what kind of tools these are, under the decorator and under every adapter. Policy wins where it speaks.

        Args:
            pattern: A tool's name, or a glob such as "stripe_*". A tool's own options win, then the latest match.
            idempotent: Running it again does no more than running it once.
            not_performed: Exceptions that are only ever raised before the action.
            errors: "refusals" if a refused connection or a plain 4xx means that nothing happened; "failed" if any error
                does, short of a timeout, a lost connection or a 5xx; "unknown" if no model may clear any error.
            key: The parameter that the provider deduplicates on. The fence fills it.
            key_lasts: Seconds for which the provider remembers a key, and so a retry is safe. Defaults to 300.
            check: Asks the provider about an `Attempt`, and returns `Happened(result)`, `NotHappened()` or None.
            settle: Seconds after an attempt in which its request may still land, so that `NotHappened` must wait.
            undo: Takes back a run of the tool, given as a `Done`, when a person approves a fork with undo.
            private: Parameters that are sent only as a digest under `digest_key`.
            on_repeat: Overrides the thread's choice.
        """
        declared = Declaration.checked(**options)
        if check_is_method(declared.check):
            raise TypeError("check= takes a bound method, such as client.look_up, not one that still needs its self.")
        self._client.declarations.declare(check_name("tool", pattern), declared)

    def thread(
        self,
        name: str,
        receipts: Iterable[str] | None = None,
        *,
        repeat_of: str | None = None,
        on_hold: OnHold | None = None,
        request: str | None = None,
        on_repeat: OnRepeat | None = None,
    ) -> Thread:
        """The conversation or job that the calls inside the `with` block belong to.

        Args:
            name: Unique for this agent, and the same after a restore.
            receipts: Those saved with the agent's state; `[]` at the start. Without them the thread is blind.
            repeat_of: For a blind thread, the receipt of an earlier call that is to be repeated on purpose.
            on_hold: Overrides the fence's choice.
            request: The name of the user message or event that is being answered: the same after a restore, and
                another after an edit.
            on_repeat: What a call gets if the same action is already done, and nothing proves that it is a retry.
                "confirm" raises `AlreadyDone`. "replay" returns the earlier result, for a job in which the same call
                is always the same action. "run" lets repeats inside this block run.
        """
        _check_on_hold(on_hold)
        return Thread(self._threads, name, receipts, repeat_of, on_hold, request, on_repeat)

    def acknowledge(self, error: AlreadyDone | ResultUnavailable) -> None:
        """`thread.acknowledge`, for code that has no `Thread` in hand: a graph's node, or the inside of a tool."""
        if (scope := self._threads.live) is None:
            raise NoThread("acknowledge() belongs inside the fence.thread block, node or tool that will call again.")
        scope.acknowledge(error)

    def restored(self, thread: str | Thread, since: datetime | None = None) -> None:
        """Say that a blind thread was rolled back, to the time `since` or else to its start."""
        if since is not None and (not isinstance(since, datetime) or since.utcoffset() is None):
            raise ValueError("since= must be a datetime with a time zone.")
        name = thread.name if isinstance(thread, Thread) else check_name("thread", thread)
        follow(self._client.restored(name, since))

    def fork(self, held: object, by: str | None = None, *, undo: bool = False) -> None:
        """Take a new course despite the forgotten effects, then make the call again or resume the run.

        Args:
            held: A `Held`, or an adapter's hold. Its `may_fork` or `caller_may_fork` must be true.
            by: The user who chose so, for the ledger. `forks: caller` needs it.
            undo: When the call is made again, first undo the forgotten effects that can be undone. It needs `by`.
        """
        if not isinstance(undo, bool):
            raise TypeError(f"undo= takes True or False here, not {undo!r}. The function is declared on its tool.")
        if undo and by is None:
            raise ValueError("undo=True needs by=, the user who chose it. An undo is never the model's choice.")
        follow(self._client.fork(_review_of(held, "fork"), None if by is None else check_name("user", by), undo=undo))

    def wait(self, held: object, timeout: float | None = None) -> str:
        """Wait until a hold's review has ended, and return its state. Then make the call again or resume the run.

        Args:
            held: A `Held`, or an adapter's hold.
            timeout: Seconds after which TimeoutError is raised. Defaults to `hold_timeout`.
        """
        return follow(self._waiting(held, timeout))

    async def wait_async(self, held: object, timeout: float | None = None) -> str:
        """`wait`, without blocking the event loop."""
        return await follow_async(self._waiting(held, timeout))

    def close(self) -> None:
        """Send any spooled reports and drop idle connections. Optional: the fence stays usable."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "Fence.disabled()" if isinstance(self._client, DisabledClient) else f"Fence({self._client.url!r})"

    def _use(self, client: Client, on_hold: OnHold, hold_timeout: float) -> None:
        self._client, self._on_hold, self._hold_timeout = client, on_hold, hold_timeout
        # The names that were decorated as read-only, for the adapters.
        self._read_only: set[str] = set()
        self._threads = Threads(client, os.environ.get("ACRFENCE_THREAD"))

    def _patience(self, *choices: OnHold | None) -> float:
        """Seconds to wait on a hold, by the first of `choices` that is set, or else the fence's own."""
        return self._hold_timeout if next(filter(None, choices), self._on_hold) == "wait" else 0

    def _waiting(self, held: object, timeout: float | None) -> Steps[str]:
        seconds = self._hold_timeout if timeout is None else timeout
        _check_times(seconds=seconds)
        review = yield from admitting.answer(self._client, _review_of(held, "wait for"), seconds)
        if review is None:
            raise TimeoutError(f"The review was not answered in {seconds} seconds.")
        return str(review["state"])


def _review_of(held: object, purpose: str) -> str:
    def part(whole: object, name: str) -> object:
        return whole.get(name) if isinstance(whole, Mapping) else getattr(whole, name, None)

    layers = [held]
    for name in _HOLD_HOLDERS:
        layers.append(part(layers[-1], name) or layers[-1])
    for layer in layers:
        if isinstance(review := part(layer, "review"), str) and review:
            return review
    if isinstance(held, Stopped):
        raise ValueError(f"This call has no review, so there is nothing to {purpose}.")
    raise TypeError(f"There is nothing to {purpose} in this {type(held).__name__}. Pass a Held, or an adapter's hold.")


def _check_times(**times: object) -> None:
    for name, seconds in times.items():
        if not isinstance(seconds, int | float) or not seconds >= 0:
            raise ConfigurationError(f"{name} must be a number of seconds that is not negative, not {seconds!r}.")
        if name == "timeout" and not 0 < seconds <= threading.TIMEOUT_MAX / 2:
            raise ConfigurationError(f"timeout must be positive and finite, not {seconds!r}.")


def _check_on_hold(choice: object) -> None:
    if choice not in (None, "raise", "wait"):
        raise ConfigurationError(f"on_hold must be 'raise' or 'wait', not {choice!r}.")
