"""The values that a decision is made from, and the decision itself. Times are Unix seconds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from fence.core.arguments.compare import Likeness
from fence.core.arguments.profile import Profile
from fence.core.policy import UNDECLARED, Declared, Limit
from fence.core.ranges import NONE, Ranges

# A slot is the integer that names an effect: its thread's id in the high bits, its number within the thread in
# the low ones. One set of ranges can then describe what a caller remembers of several joined threads.
NUMBER_BITS = 28


def slot_of(thread: int, number: int) -> int:
    return thread << NUMBER_BITS | number


def slots_of(thread: int, effects: int) -> Ranges:
    """The slots of a thread that has this many effects. Numbers start at 1."""
    return Ranges.span(slot_of(thread, 1), slot_of(thread, 1) + effects)


def undo_slot(slot: int) -> int:
    """The slot of an effect's undo, and back. No thread's range has it, and no effect can have two."""
    return -slot


# An undo's tool is this and the name of the tool whose effect it undoes.
UNDO_TOOL = "undo:"
# What a caller is told in place of the state of an effect that was undone.
UNDONE = "undone"


class State(StrEnum):
    RUNNING = "running"
    COMMITTED = "committed"
    FAILED = "failed"
    UNKNOWN = "unknown"

    def at(self, now: float, lease_until: float) -> "State":
        """A lapsed lease means unknown, swept or not. `fence.models.effects` says the same to the database."""
        return State.UNKNOWN if self is State.RUNNING and lease_until <= now else self


class Ending(StrEnum):
    """How an attempt ended that left its effect unknown. It says who may clear the doubt."""

    LOST = "lost"  # a request may have arrived, and its answer did not
    CRASH = "crash"  # the tool broke, perhaps after it had acted
    OWN = "own"  # the tool's own error, such as a declined card
    RETURNED = "returned"  # the tool returned, although its last write was lost


class Reader(StrEnum):
    """Who gets the answer to a call."""

    MODEL = "model"
    CODE = "code"


class OnRepeat(StrEnum):
    CONFIRM = "confirm"
    REPLAY = "replay"  # the thread is one job, in which the same call is always the same action
    RUN = "run"  # a repeat inside one block is meant


class Verdict(StrEnum):
    EXECUTE = "execute"
    REPLAY = "replay"
    WAIT = "wait"
    HOLD = "hold"
    BLOCK = "block"
    CONFIRM = "confirm"  # nothing ran; the caller is told what was done, and may insist


class Reason(StrEnum):
    NEW = "new"
    APPROVED = "approved"
    READ_ONLY = "read_only"
    SAFE_RETRY = "safe_retry"
    SETTLING = "settling"  # only stored, on the answer of a safe retry whose result is not its caller's
    OBSERVED = "observed"
    SAME_INTENT = "same_intent"
    CAUGHT_UP = "caught_up"
    REPEAT = "repeat"
    DOUBT = "doubt"
    IN_FLIGHT = "in_flight"
    COUNTING = "counting"
    OUTCOME_UNKNOWN = "outcome_unknown"
    LEDGER_ROLLBACK = "ledger_rollback"
    STALE_REQUEST = "stale_request"
    PLACEHOLDER = "placeholder"
    DENIED = "denied"
    CREDENTIAL_REUSE = "credential_reuse"
    FORK_DENIED = "fork_denied"
    ANALYSING = "analysing"
    SUPERSEDED = "superseded"  # a repeat whose caller cannot be told, or has ignored its notices
    UNSURE = "unsure"
    KEY_CONFLICT = "key_conflict"
    TWIN = "twin"
    FORK = "fork"
    UNDOING = "undoing"  # an undo must end first
    UNDO_FAILED = "undo_failed"  # or was lost
    APPROVAL_REQUIRED = "approval_required"
    PAUSED = "paused"
    POLICY_DENIED = "policy_denied"
    CONDITION_FAILED = "condition_failed"
    OVER_LIMIT = "over_limit"


class ReviewState(StrEnum):
    ANALYSING = "analysing"  # waiting for the analyzer; a person may still decide
    OPEN = "open"
    APPROVED = "approved"
    REPLAYED = "replayed"  # a person said that it is the same action as an earlier effect
    DENIED = "denied"
    USED = "used"  # approved, and the call ran
    CLOSED = "closed"  # its reasons went away
    EXPIRED = "expired"


UNDECIDED = (ReviewState.ANALYSING, ReviewState.OPEN)
DECISIONS = {"approve": ReviewState.APPROVED, "replay": ReviewState.REPLAYED, "deny": ReviewState.DENIED}


class PathStep(NamedTuple):
    turn: str
    call: str


Path = tuple[PathStep, ...]


class Notice(NamedTuple):
    """What one `confirm` told its caller. Receipts carry it for the rest of that request."""

    answer: str
    request: int | None
    about: int  # the effect whose result it showed
    slots: Ranges  # all the effects that it stands for
    runs: int  # how many of them are this very action, and done
    needs_value: bool  # whether only its `acrfence_repeat` gets past it, and not its receipt
    abandoned: Ranges = NONE  # effects of a request that was edited away, which the call only resembled


@dataclass(frozen=True, slots=True)
class Memory:
    """What a set of receipts stands for, in slots."""

    remembered: Ranges = NONE  # effects that the caller saw succeed
    held: Ranges = NONE  # effects whose receipt the caller has, though it saw no success
    forked: Ranges = NONE  # effects that the caller was allowed to leave behind
    pending: frozenset[str] = frozenset()  # answers whose first report had not arrived yet
    secondhand: Ranges = NONE  # effects whose end the caller did not see itself, and was at most told of
    notices: frozenset[Notice] = frozenset()

    @property
    def firsthand(self) -> Ranges:
        return (self.remembered | self.held) - self.secondhand

    def with_success(self, slot: int) -> "Memory":
        return replace(self, remembered=self.remembered | Ranges.of([slot]))


@dataclass(frozen=True, slots=True)
class View:
    """What a caller says that it has seen, where its receipts say something else. A mark names a visible call."""

    seen: tuple[int, ...] = ()  # marks of calls that a model sees succeed, though their receipts were lost
    failed: tuple[int, ...] = ()  # the same, of calls that it sees end in an error
    unfinished: tuple[int, ...] = ()  # the same, of calls that it sees with no result
    dropped: Ranges = NONE  # effects whose receipts are held, though the stored history was cut back to before them
    hidden: Ranges = NONE  # effects that a filter or a summary keeps from a model
    unreceived: Ranges = NONE  # effects whose result never reached the caller, as after a cancellation
    succeeded: Ranges = NONE  # effects that the caller saw succeed, whose reports have not arrived
    summarised: bool = False  # whether a summary is what hides `hidden`

    @property
    def marks(self) -> tuple[int, ...]:
        return self.seen + self.failed + self.unfinished


# The fields of a view that are sent, and recorded, as lists of marks and of effects' ids.
MARK_LISTS = ("seen", "failed", "unfinished")
EFFECT_LISTS = ("dropped", "hidden", "unreceived", "succeeded")
NO_VIEW = View()


def mark_of(digest: int, *, group: bool) -> int:
    """A group's mark is on every call inside one visible call that is no effect itself, such as a subagent's."""
    return digest & ~1 | group


def is_group(mark: int) -> bool:
    return bool(mark & 1)


@dataclass(frozen=True, slots=True)
class Answer:
    """An `execute`, a `replay` or a `confirm`: the thing that a receipt belongs to."""

    id: str
    slot: int | None  # None for a merged receipt, a withdrawn request, or a lost receipt that an owner cleared
    replayed: bool
    report: State | None  # the outcome first reported with its receipt; later reports leave it alone
    memory: Memory  # what was presented with its call
    mark: int | None = None

    @property
    def succeeded(self) -> bool:
        """Whether its holder was given a success. An effect in doubt is given back with an `unknown` report."""
        return self.report is State.COMMITTED or (self.replayed and self.report is None)

    @property
    def notice(self) -> Notice | None:
        """What it told its holder, if it is a `confirm`."""
        return next((notice for notice in self.memory.notices if notice.answer == self.id), None)


@dataclass(frozen=True, slots=True)
class Effect:
    id: str
    slot: int
    tool: str
    state: State
    profile: Profile | None  # may be left out when the tool is not the call's
    started: float
    lease_until: float
    key: str | None = None  # the call's business key, if this effect is indexed under it
    forked: Ranges = NONE  # the forks under which it ran
    ran_at: tuple[Path, ...] = ()
    replayed_at: tuple[Path, ...] = ()
    erased: bool = False
    request: int | None = None
    by_model: bool = False  # an adapter's model wrote the call, so it can be put back into that model's input
    retried: float | None = None  # when its newest safe retry began
    filled_key: str | None = None  # the idempotency key that the fence gave its tool
    may_land: bool = False  # it failed, but the same action must keep its key: that request could still arrive
    attempts: int = 1
    ending: Ending | None = None
    own_key: int | None = None  # a digest of what the caller wrote for the key that the fence fills
    repeat: str | None = None  # the notice whose value it ran on
    in_block: bool = False  # it ran, or was replayed, in the call's own block, and no error was reported there
    undo: State | None = None  # the present state of its undo, if one was begun

    @property
    def undone(self) -> bool:
        return self.undo is State.COMMITTED

    @property
    def may_be_undone(self) -> bool:
        """If so, nobody may be told that it is done."""
        return self.undo not in (None, State.FAILED)

    @property
    def places(self) -> tuple[Path, ...]:
        return self.ran_at + self.replayed_at

    def began_after(self, other: "Effect") -> bool:
        return (self.started, self.slot) > (other.started, other.slot)

    def state_at(self, now: float) -> State:
        return self.state.at(now, self.lease_until)


def slots_in(effects: Iterable[Effect]) -> Ranges:
    return Ranges.of(effect.slot for effect in effects)


class Use(NamedTuple):
    """An effect carried this credential."""

    fingerprint: str
    slot: int
    one_time: bool
    path: str


class Ground(NamedTuple):
    """One reason to stop a call, with the effect and the credential or receipt that it is about."""

    reason: Reason
    slot: int | None = None
    subject: str = ""

    @property
    def is_final(self) -> bool:
        """Whether it stops the call with no review."""
        final = (Reason.PLACEHOLDER, Reason.DENIED, Reason.FORK_DENIED, Reason.PAUSED, Reason.POLICY_DENIED)
        return self.reason in final or (self.reason is Reason.OVER_LIMIT and self.subject.startswith("block "))

    @property
    def blocks(self) -> bool:
        return self.is_final or self.reason in (Reason.LEDGER_ROLLBACK, Reason.CREDENTIAL_REUSE)


class Condition(NamedTuple):
    """A tool's `deny_when` or `approve_when`, worked out for one call."""

    setting: str
    text: str
    met: bool | None  # None if it could not be worked out
    problem: str = ""  # why not, with none of the call's values
    fields: tuple[str, ...] = ()  # the paths that it read
    digest: str = ""  # of their values


class Charge(NamedTuple):
    """What one call would add to one limit."""

    limit: Limit
    amount: Decimal
    value: str = ""  # a digest of the field's value, for a limit that is kept for each
    problem: str = ""  # why the amount or that value could not be read
    used: Decimal | None = None  # before this call; None until it has been looked up, and while `counting`
    unread: str = ""  # a digest of what was written for the amount, if that could not be read
    stated: bool = False  # `amount` is what a reviewer stated in its place
    fingerprint: str = ""  # the field's, in the call's profile; an erased effect is filed under that
    private: bool = False  # the field's value is private, so another spelling of it cannot be recognised
    others: Decimal = Decimal(0)  # with `private`, what all other values have used
    counting: bool = False  # the limit is new, and is still being given the earlier effects


@dataclass(frozen=True, slots=True)
class Review:
    id: str
    state: ReviewState
    profile: Profile
    grounds: frozenset[Ground]
    expires: float
    message: str = ""  # for the agent, with a denial
    undo: tuple[int, ...] = ()  # the effects that its approver chose to undo, newest first
    undo_tried: int | None = None  # the last of those whose undo was asked for


@dataclass(frozen=True, slots=True)
class Ruling:
    """What a person or the analyzer said of one call and one earlier effect."""

    profile: Profile
    slot: int
    likeness: Likeness
    by_person: bool


@dataclass(frozen=True, slots=True)
class Thread:
    """What the fence keeps for the thread that a call names."""

    own: Ranges = NONE
    joined: Ranges = NONE  # effects under its other names
    restored: Ranges = NONE  # forgotten by blind callers, since a declared restore
    forked: Ranges = NONE  # forked over by blind callers, who cannot carry that themselves
    rewound: Ranges = NONE  # all that a declared restore has ever covered, given back since or not


@dataclass(frozen=True, slots=True)
class Call:
    profile: Profile
    sightings: Mapping[str, str]  # fingerprint of anything that could be a credential -> field path
    memory: Memory = Memory()
    complete: bool = True
    path: Path = ()
    lost: tuple[str, ...] = ()  # authentic receipts whose answers the ledger lacks
    opened: int | None = None  # the slot that this very request body was already permitted to run
    request: int | None = None  # a digest of the name of the user's message or event that it answers
    view: View = NO_VIEW
    unfinished: Ranges = NONE  # the effects that `view.unfinished` stands for
    mark: int | None = None
    block: int | None = None  # a digest of the name of the stretch of code in which the caller's memory cannot be seen
    reader: Reader | None = None  # None for a client that cannot be told of a repeat
    on_repeat: OnRepeat = OnRepeat.CONFIRM
    # The notice that a model quotes with `acrfence_repeat`, or "". None if its caller gets past notices by receipt.
    repeat: str | None = None
    own_key: int | None = None
    has_placeholder: bool = False  # an argument holds a mask in place of a value
    declared: Declared = UNDECLARED
    conditions: tuple[Condition, ...] = ()
    charges: tuple[Charge, ...] = ()
    paused: bool = False

    @property
    def tool(self) -> str:
        return self.profile.tool

    @property
    def remembered(self) -> Ranges:
        return self.memory.remembered - self.withheld

    @property
    def withheld(self) -> Ranges:
        """The effects whose receipts the caller holds, and whose results it has not got."""
        return self.view.hidden | self.view.unreceived if self.complete else NONE

    @property
    def unseen(self) -> Ranges:
        """The effects that are waived because of the view."""
        return self.withheld | self.unfinished

    @property
    def summarised(self) -> Ranges:
        return self.view.hidden if self.view.summarised else NONE


@dataclass(frozen=True, slots=True)
class History:
    """All that bears on one call. It may leave out effects that cannot change the decision."""

    thread: Thread = Thread()
    effects: tuple[Effect, ...] = ()
    uses: tuple[Use, ...] = ()
    reviews: tuple[Review, ...] = ()
    rulings: tuple[Ruling, ...] = ()
    analyzer: bool = False  # whether a model will look at unsure comparisons


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    reason: Reason
    effect: Effect | None = None  # the earlier effect that this call repeats
    ignored: tuple[str, ...] = ()  # fields in which the call differs from it
    grounds: tuple[Ground, ...] = ()  # why it is stopped, or what its approval covered
    review: Review | None = None  # the review that it joins, or the approval that it uses
    moot: tuple[Review, ...] = ()  # reviews of this call that have nothing left to decide
    instead_of: "Decision | None" = None  # in observe mode, what would have been decided
    covers: Ranges = NONE  # other successes, which the receipt stands for too
    notice: Notice | None = None  # what a `confirm` tells. It has no answer yet.
    aged: Ranges = NONE  # those of the notice's effects that are older than `window`
    passes: Ranges = NONE  # the effects that the caller was told of, and runs this call despite
    clears: tuple[Effect, ...] = ()  # attempts that are failed, on the model's word, when this call runs
    settles: bool = False  # this safe retry only settles its effect: the result is not the caller's
    to_check: Effect | None = None  # an unknown effect that the caller's check may settle, before a person is asked
    undoes_for: Review | None = None  # the approval whose undos the caller must run first
    keeps_key_of: Effect | None = None  # an effect of the same action, whose key the tool must be given again
    denial: str = ""  # what the person who denied the call wrote for the agent

    @property
    def gives_receipt(self) -> bool:
        stopped = self.verdict in (Verdict.WAIT, Verdict.HOLD, Verdict.BLOCK)
        return not stopped and self.reason is not Reason.READ_ONLY

    @property
    def opens_effect(self) -> bool:
        return self.reason in (Reason.NEW, Reason.APPROVED, Reason.OBSERVED)

    @property
    def needs_review(self) -> bool:
        final = any(ground.is_final for ground in self.grounds)
        return self.verdict in (Verdict.HOLD, Verdict.BLOCK) and bool(self.grounds) and not (final or self.to_check)
