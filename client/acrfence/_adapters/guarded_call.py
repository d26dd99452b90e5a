"""One tool call that an adapter takes through the fence.

An adapter admits the call, then either gives back `recorded()` or runs the tool through `run`. If the fence refuses,
the result is `refusal(error)`. Last, the adapter saves `note` in the same write as the result.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

from acrfence._adapters import broken_off, history, notes, notices
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.history import ToolCall
from acrfence._adapters.notes import SHOWN, NotedCall, digest, presentable, short_digest
from acrfence._adapters.turn_state import TurnState
from acrfence._errors import FenceError, Held, NotPerformed
from acrfence._protocol import admitting, running
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.causes import StandIn
from acrfence._protocol.steps import Step, Steps, follow, follow_async
from acrfence._values import decode, encode, stored_results
from acrfence._values.exact_json import Json

T = TypeVar("T")

_log = logging.getLogger("acrfence")

HOLD = "acrfence.hold"
_MAY_FORK = "If this different action is still wanted in view of those, make the same call again."


class ErrorResult(StandIn):
    """Raise this inside `GuardedCall.run` for an error that the framework has already made into a result.

    `run` returns that result. Raise it from the tool's own exception where that is known, so that declarations apply.
    """

    def __init__(self, result: Any, *, performed: bool = True) -> None:
        super().__init__(getattr(result, "content", result))
        self.result, self.performed = result, performed


def not_performed(error: BaseException | None) -> bool:
    """Whether this is, or was raised from, a `NotPerformed`.

    True only the first time. The same exception may go on through an outer tool, which may have acted.
    """
    while error is not None and not isinstance(error, NotPerformed):
        error = error.__cause__
    if error is None or error._reported:
        return False
    error._reported = True
    return True


class _Paused(BaseException):
    """Not an Exception, so that `errors: failed` does not apply: the tool may have acted before it paused."""


class GuardedCall:
    """One tool call, from its verdict to the receipts that it leaves. Made by `Turn.call`."""

    def __init__(
        self,
        turn: TurnState,
        written: ToolCall | None,
        call: ToolCall,
        schema: Mapping[str, Json] | None,
        path: Sequence[tuple[str, str]],
        place: str,
        pauses: tuple[type[BaseException], ...],
        exempt: bool,
    ) -> None:
        self._turn, self._options, self._written = turn, turn._options, written
        fence = self._options.fence
        self._exempt = exempt or self._options.only_reads(call.tool)
        self._client, self._pauses = fence._client, pauses
        self.thread, self.tool, self._schema, self._place = turn.thread, call.tool, schema, place
        # A tool that the fence is not asked about may be behind the MCP proxy, which has notices of its own.
        self._given = dict(call.arguments) if self._exempt else notices.without_repeat(call.arguments)
        self._repeat = (written or call).arguments.get(notices.REPEAT)
        self._outer = outer = CallFrame.around(fence)
        inherited, prefix = (outer.scope.receipts, outer.scope.prefix) if outer else ((), ())
        self._held = self._after = list(dict.fromkeys([*inherited, *turn.receipts]))
        self._presented = presentable(self._held)
        # A provider's call id may be of any length, or empty.
        self._path = (*prefix, *((step, name if _is_name(name) else digest(name)) for step, name in path))
        self._view = outer.view if outer else turn._view
        if turn._hidden_inside:
            self._view = replace(self._view, hidden=(*self._view.hidden, *turn._hidden_inside), summarised=True)
        self._mark = inner = outer.mark if outer else None
        if written and not outer:
            self._mark = history.mark(self._view.text, written)
            inner = history.within(self._mark)
        # An exempt call has no effect for the fence to find by its mark, so the calls inside it are marked instead.
        self._inner_mark = inner if self._exempt else None
        self._on_repeat = self._options.on_repeat
        self._frame = self._open_frame()
        self._effects: list[str] = []
        self.verdict: Verdict | None = None
        # Whether the tool itself raised. A FenceError is then the tool's error, and no refusal of this call.
        self.raised = False

    @property
    def note(self) -> dict[str, Any] | None:
        """What to store with the call's result or error, if anything."""
        return notes.note(self.added, self.dropped) | self.memory() | self.label if self.added else None

    def memory(self, *, whole: bool = False) -> dict[str, Any]:
        """The fields of `note` that tell of the call. `whole` is as in `Turn.memory`."""
        return self._turn.memory([self._noted()] if self._effects else [], whole=whole)

    @property
    def added(self) -> list[str]:
        return notes.changes(self._held, self._after)[0]

    @property
    def dropped(self) -> list[str]:
        return notes.changes(self._held, self._after)[1]

    @property
    def held(self) -> list[str]:
        return list(self._after)

    @property
    def replayed(self) -> bool:
        return self.verdict is not None and self.verdict.kind == "replay"

    @property
    def label(self) -> dict[str, Any]:
        return {"effect": self.verdict and self.verdict.effect, "replayed": self.replayed}

    @property
    def done(self) -> bool:
        """Whether the refusal is a notice that this very action was done. Any other is to be marked as an error."""
        return self.verdict is not None and self.verdict.done

    @property
    def revised(self) -> dict[str, Json]:
        """The `arguments` that are not the model's: a declared key, or a safe retry's first ones."""
        return self.verdict.revised if self.verdict else {}

    @property
    def arguments(self) -> dict[str, Json]:
        """What to run the tool with. Read it inside the function that `run` is given, which may be called again."""
        return self._given | self.revised

    def admit(self) -> None:
        """Raises a FenceError unless the tool may run or is replayed."""
        follow(self._admit())

    async def admit_async(self) -> None:
        await follow_async(self._admit())

    def give_back(self) -> None:
        """Report a permit that will not be used as `failed`, so that the call may be made again."""
        if self.verdict and self.verdict.kind == "execute" and self.verdict.outcome is None:
            self._client.report_soon(self.verdict, "failed")

    def pause_for(self, error: FenceError) -> dict[str, Any] | None:
        """What to tell the application, if this refusal should pause the run."""
        if isinstance(error, Held) and self._options.on_hold == "pause" and not error.may_fork:
            return describe_hold(error) | {"tool": self.tool}
        return None

    def refusal(self, error: FenceError) -> str:
        """What to tell the model. Where it may fork, the same call in a later turn is its decision to do so."""
        if isinstance(error, notices.Notice) and self._written:
            self._settle(returned=True)
        if isinstance(error, Held) and error.may_fork:
            self._after = [*self._held, f"{SHOWN}{error.review}:{self._path[-1][0]}"]
            return f"{error}\n{_MAY_FORK}"
        return str(error)

    def recorded(self, wrapper: str = "", builders: stored_results.Builders | None = None) -> Any:
        """The replayed result. Raises ResultUnavailable, and then keeps no receipt, so that a repeat stays a replay."""
        verdict = self._admitted()
        if verdict.result_unavailable:
            raise verdict.no_result(verdict.result_unavailable)
        try:
            result = stored_results.read(verdict.result, wrapper=wrapper, builders=builders)
        except decode.Undecodable as error:
            raise verdict.no_result("undecodable") from error
        _log.info("%s was replayed from effect %s in thread %r.", self.tool, verdict.effect, self.thread)
        self._settle(returned=True)
        return result

    def run(self, tool: Callable[[], T], to_json: Callable[[T], Json] = stored_results.write) -> T:
        """Run the admitted tool, and report its outcome. Like `admit`, it may raise the fence's refusal."""

        def inside() -> T:
            with self._running():
                return tool()

        return cast(T, follow(self._run(inside, to_json, in_worker=False)))

    async def run_async(
        self,
        tool: Callable[[], Awaitable[T]],
        to_json: Callable[[T], Json] = stored_results.write,
        *,
        in_worker: bool = False,
    ) -> T:
        """`in_worker` says that the framework runs the tool in a thread, which goes on after a cancellation."""

        async def inside() -> T:
            with self._running():
                return await tool()

        return cast(T, await follow_async(self._run(inside, to_json, in_worker)))

    def _admit(self) -> Steps[None]:
        if self._exempt:
            return
        call, patience = self._call(), self._options.fence._patience()
        self.verdict = None  # If the fence now refuses, an earlier verdict must not be taken for this one.
        try:
            self.verdict = yield from admitting.admit(self._client, call, hold_timeout=patience)
        except Held as held:
            if not (held.review and self._model_insists(held)):
                raise
            yield from self._client.fork(held.review)
            self.verdict = yield from admitting.admit(self._client, call, hold_timeout=patience)
        if self.verdict.kind == "confirm":
            raise notices.Notice(self.verdict.notice)

    def _run(self, tool: Callable[[], Any], to_json: Callable[[Any], Json], in_worker: bool) -> Steps[Any]:
        while True:
            verdict = self.verdict
            try:
                with self._on_error():
                    if verdict is None:
                        result = yield Step(tool, tool)
                    else:
                        result = yield from running.perform(self._client, verdict, tool, to_json, in_worker=in_worker)
            except ErrorResult as errored:
                return errored.result
            if verdict and verdict.settles:
                # That run only settled an earlier attempt. Whether its result answers this call is the fence's to say.
                self._frame.close()
                self._frame = self._open_frame()
                yield from self._admit()
                if not self.replayed:
                    continue
                if self._admitted().effect != verdict.effect:
                    raise self._admitted().no_result("undecodable")
            self._settle(returned=True)
            return result

    def _open_frame(self) -> CallFrame:
        inside = self._presented, self._path, self._view, self._place, self._inner_mark, self._on_repeat
        return CallFrame.open(self._options.fence, self.thread, *inside)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._frame.scope.admitted = self.tool if self.verdict else None
        try:
            with self._frame.entered():
                yield
        except ErrorResult as errored:
            if errored.performed:
                raise
            raise NotPerformed from errored
        except self._pauses as pause:
            raise (NotPerformed if self._options.asks_first(self.tool) else _Paused)() from pause

    @contextmanager
    def _on_error(self) -> Iterator[None]:
        try:
            yield
        except (NotPerformed, _Paused) as error:
            self._settle(returned=False)
            if (cause := error.__cause__) is not None and isinstance(cause, (ErrorResult, *self._pauses)):
                raise cause from None
            raise
        except BaseException as error:
            self.raised = not isinstance(error, ErrorResult)
            self._settle(returned=False)
            raise

    def _settle(self, returned: bool) -> None:
        """Work out the receipts to keep. `returned` says that the model gets a result or a notice, and not an error.

        A call that was cancelled keeps none, since it may yet succeed unseen. Its mark speaks for it in later turns.
        Nested receipts come up only with a result: after an error, a new try must replay those effects.
        """
        inner = self._frame.close()
        after = inner if returned else self._presented
        verdict = self.verdict
        ended_in_error = verdict and verdict.outcome in ("failed", "unknown") and not verdict.abandoned
        if verdict and verdict.receipt and (returned or ended_in_error):
            after = verdict.receipts_after(after)
            self._effects = list(verdict.effects)
        if returned:
            self._effects += self._frame.effects
        if after != self._presented:
            self._after = after
        if self._outer:
            self._outer.covers.update(dict.fromkeys(self.added, self.dropped))
            self._outer.take_effects(self._effects if returned else ())
            if self._effects:
                self._outer.noted.append(self._noted())
        elif self._mark and ((verdict and verdict.effect) or self._frame.effects or self.raised):
            if returned:
                broken_off.forget(self._turn._key, self._view.unfinished)
            broken_off.record(self._turn._key, self._mark, self._view.request, raised=self.raised)

    def _noted(self) -> NotedCall:
        view, call = self._view, self._written
        noted = NotedCall(
            tuple(self._effects),
            number=view.number,
            request=view.request,
            message=view.message,
            author=self._turn._author,
        )
        if call is None:
            return noted
        return replace(
            noted, id=call.id and short_digest(call.id), arguments=short_digest(call.arguments), tool=call.tool
        )

    def _call(self) -> Call:
        """Defaults are filled in, so that leaving one out and spelling it out are the same call."""
        fields = (self._schema or {}).get("properties") or {}
        defaults = {name: each["default"] for name, each in fields.items() if _has_default(each)}
        return Call(
            self.thread,
            self.tool,
            encode.arguments({**defaults, **self._given}),
            self._presented,
            self._frame.scope.thread._complete,
            self._path,
            self._schema,
            request=self._view.request or None,
            view={**self._view.position(), "mark": self._mark},
            reader="model" if self._written else "code",
            repeat=self._repeat if self._written else None,
            on_repeat=self._on_repeat,
        )

    def _model_insists(self, held: Held) -> bool:
        """Whether the model was shown this hold in an earlier turn, and has made the call again."""
        shown, this_turn = f"{SHOWN}{held.review}:", self._path[-1][0]
        return held.may_fork and any(each.startswith(shown) and each != shown + this_turn for each in self._held)

    def _admitted(self) -> Verdict:
        if self.verdict is None:
            raise RuntimeError("The fence has not been asked about this call.")
        return self.verdict


def describe_hold(held: Held) -> dict[str, Any]:
    return {
        "type": HOLD,
        "message": str(held),
        "reason": held.reason,
        "review": held.review,
        "review_url": held.review_url,
        "for_user": held.for_user,
        "caller_may_fork": held.caller_may_fork,
        "may_undo": held.may_undo,
    }


def _has_default(field: Json) -> bool:
    return isinstance(field, Mapping) and "default" in field


def _is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= 128 and text.isprintable()
