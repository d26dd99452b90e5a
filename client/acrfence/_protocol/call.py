"""A call that is put to the fence, and the fence's verdict on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal
from uuid import uuid4

from acrfence._errors import (
    Blocked,
    Denied,
    FenceUnavailable,
    Held,
    InFlight,
    InvalidArguments,
    OnRepeat,
    ResultUnavailable,
    Stopped,
)
from acrfence._protocol import privacy, receipts, stand_ins
from acrfence._protocol.declarations import NOTHING, Declaration
from acrfence._protocol.leases import Lease
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

Outcome = Literal["committed", "failed", "unknown"]

# Characters of an earlier effect's arguments that a model is shown.
_SHOWN_CHARACTERS = 300
# The parts of a reply in which a private argument is given its value back.
_RESTORED = ("result", "arguments", "attempt", "notice")


@dataclass(frozen=True, slots=True)
class Call:
    """`arguments` is JSON (see `encode.arguments`). `path` is (turn, call) pairs, outermost first.

    `schema` may be given already encoded, which saves the work on each call. `view` holds any further fields of a
    position in docs/reference/api.md. `declared` is laid over what `Fence.declare` says of the tool.
    """

    thread: str
    tool: str
    arguments: Mapping[str, Json] = field(repr=False)
    receipts: Sequence[str] = field(default=(), repr=False)
    complete: bool = False
    path: Sequence[tuple[str, str]] = ()
    schema: Mapping[str, Json] | bytes | None = field(default=None, repr=False)
    context: Mapping[str, Json] | None = field(default=None, repr=False)
    _: KW_ONLY
    request: str | None = None
    reader: Literal["code", "model"] = "code"
    # What a model wrote for `acrfence_repeat`, to get past a notice.
    repeat: Json = field(default=None, repr=False)
    on_repeat: OnRepeat | None = None
    view: Mapping[str, Json] = field(default_factory=dict)
    declared: Declaration | None = None
    # False once the tool's check has had its turn and found nothing.
    checks: bool = True


class Verdict:
    """`kind` is execute, replay, confirm, wait, hold or block. `outcome` is set once the call has been reported.

    `settles` marks a safe retry whose result is not this caller's. If its tool returns, keep nothing and ask again.
    """

    def __init__(
        self,
        call: Call,
        document: Mapping[str, Any],
        declared: Declaration = NOTHING,
        private: privacy.Private | None = None,
    ) -> None:
        if private:
            restored = {name: private.restore(document[name]) for name in _RESTORED if name in document}
            document = {**document, **restored}
        self.call, self.document, self.declared, self.private = call, document, declared, private
        self.kind: str = document.get("verdict", "")
        self.reason: str = document.get("reason", "")
        self.message: str = document.get("message", "")
        self.notice: str = document.get("notice") or self.message
        self.done: bool = document.get("done") is True
        self.settles: bool = document.get("settles") is True
        self.effect: str | None = document.get("effect")
        self.effects: list[str] = document.get("effects") or ([self.effect] if self.effect else [])
        self.receipt: str | None = document.get("receipt")
        self.result: Json = document.get("result")
        self.result_unavailable: str | None = document.get("result_unavailable")
        self.ignored: tuple[str, ...] = tuple(document.get("ignored") or ())
        self.recorded_arguments: Json = document.get("arguments") if self.reason == "safe_retry" else None
        self.review: str | None = document.get("review")
        self.review_url: str | None = document.get("review_url")
        self.may_fork: bool = document.get("may_fork") is True
        self.caller_may_fork: bool = document.get("caller_may_fork") is True
        self.for_user: str = document.get("for_user") or ""
        self.denial_message: str | None = document.get("denial_message")
        self.key: str | None = document.get("key")
        self.attempt: Mapping[str, Any] | None = document.get("attempt")
        self.permit_lapsed: bool = self.kind == "hold" and document.get("lapsed_permit") is True
        self.prior: list[dict[str, Any]] = document.get("prior") or []
        self.outcome: Outcome | None = None
        # Whether the caller left before the tool's result came, and whether the fence has yet to hear of a success.
        self.abandoned = self.success_unreported = False
        self.lease: Lease | None = None
        self.observed: Callable[[], Mapping[str, Json] | None] | None = None
        known = self.kind in ("execute", "replay", "confirm", "wait", "hold", "block")
        permit = self.kind == "execute" and self.reason not in ("read_only", "observed")
        if not known or (permit and not (self.effect and self.receipt)):
            raise FenceUnavailable("The fence gave an answer that this client does not understand.")

    @classmethod
    def unfenced(cls, call: Call, declared: Declaration) -> "Verdict":
        """For a call that runs without the fence, because that is disabled or is away during a trial."""
        return cls(call, {"verdict": "execute", "reason": "observed"}, declared)

    @property
    def arguments(self) -> dict[str, Json]:
        """What to run the tool with."""
        return {**self.call.arguments, **self.revised}

    @property
    def revised(self) -> dict[str, Json]:
        """The arguments that are not the call's own: the key, and on a safe retry the recorded ones.

        Recorded arguments have the call's credentials put back.
        """
        own, revised = self.call.arguments, {}
        if self.recorded_arguments is not None:
            filled = _fill(self.recorded_arguments, own)
            revised = {name: value for name, value in filled.items() if name not in own or own[name] != value}
            if stand_ins.has_digest(revised):
                raise InvalidArguments(f"{self.call.tool} was not retried: a private argument has changed.")
        name = self.declared.key
        if (self.recorded_arguments or {}).get(name):
            return revised  # The first attempt ran before the key was declared, with a value of the caller's own.
        if name and self.kind == "execute" and (self.key or not own.get(name)):
            revised[name] = self.key or self._spare_key
        return revised

    @cached_property
    def _spare_key(self) -> str:
        """For a call that the fence only observes, whose caller has left the key to the fence."""
        return str(uuid4())

    def receipts_after(self, held: Sequence[str]) -> list[str]:
        """The receipts to keep with the tool's result, its error or a notice: the new one replaces those presented."""
        if self.abandoned or self.receipt is None:
            return self.receipts_unseen(held)
        kept = [*receipts.not_replaced(held, self.call.receipts), self.receipt]
        in_doubt = self.document.get("state") == "unknown" or self.reason == "doubt"
        if self.outcome == "committed" or (self.kind != "execute" and not in_doubt):
            kept = receipts.after_seeing(kept, self.effects)
        return [*kept, f"{receipts.SUCCEEDED}{self.effect}"] if self.success_unreported else kept

    def receipts_unseen(self, held: Sequence[str]) -> list[str]:
        """The receipts to keep if the caller was cancelled, or timed out, and will never get the tool's result."""
        if self.receipt is None or self.effect is None or self.settles:
            return list(held)
        kept = receipts.not_replaced(held, self.call.receipts)
        return list(dict.fromkeys([*kept, self.receipt, receipts.UNSEEN + self.effect]))

    def stopped(self, sentence: str | None = None, kind: type[Stopped] | None = None) -> Stopped:
        """The exception for a `wait`, `hold` or `block`, with the earlier effects in its text."""
        if kind is None:
            kinds: dict[str, type[Stopped]] = {"wait": InFlight, "hold": Held}
            kind = Denied if self.reason == "denied" else kinds.get(self.kind, Blocked)
        lines = [sentence or self.message or f"This call was not run ({self.reason})."]
        if self.prior:
            lines += ["Earlier actions:", *map(prior_line, self.prior)]
        return kind(
            "\n".join(lines),
            "denied" if kind is Denied else self.reason,
            effect=self.effect,
            review=self.review,
            review_url=self.review_url,
            may_fork=self.may_fork and sentence is None,
            prior=self.prior,
            for_user=self.for_user,
            caller_may_fork=self.caller_may_fork and sentence is None,
            denial_message=self.denial_message,
            may_undo=self.document.get("may_undo") is True and sentence is None,
        )

    def no_result(self, reason: str) -> ResultUnavailable:
        why = {"omitted": "was not stored", "erased": "has been erased"}.get(reason, "does not fit the tool's type")
        return ResultUnavailable(
            f"{self.call.tool} was already carried out, and was not run again. Its result {why}. Do not repeat it.",
            reason,
            effect=self.effect,
            receipt=self.receipt or "",
            recorded=self.result,
        )

    def __repr__(self) -> str:
        return f"Verdict({self.kind} {self.reason}, effect={self.effect!r})"


def prior_line(effect: Mapping[str, Any]) -> str:
    shown = exact_json.dumps(effect.get("arguments")).decode()
    if len(shown) > _SHOWN_CHARACTERS:
        shown = shown[:_SHOWN_CHARACTERS] + "..."
    return f"- {effect.get('tool')} {shown} ({effect.get('state')}, {effect.get('at')})"


def _fill(recorded: Json, own: Json) -> Json:
    """Put the call's credentials back. The fence leaves one out of an object, and puts null for one in a list."""
    if isinstance(recorded, dict) and isinstance(own, Mapping):
        return {**own, **{name: _fill(value, own.get(name)) for name, value in recorded.items()}}
    if isinstance(recorded, list) and isinstance(own, list):
        return [
            item if place >= len(own) else own[place] if item is None else _fill(item, own[place])
            for place, item in enumerate(recorded)
        ]
    return recorded
