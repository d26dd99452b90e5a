"""A thread's calls as a tree of runs. A new run starts wherever the agent turns out to have been rewound.

Unless the agent declares it, a rewind shows only as a call whose receipts stop short of what has happened. The last
call that they do cover is where the checkpoint was.
"""

from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from fence.core import jsontext
from fence.core.arguments.compare import Likeness, compare
from fence.core.arguments.profile import Profile
from fence.core.jsontext import Json
from fence.core.memory import may_overlap
from fence.core.policy import Policy
from fence.core.types import Reason, ReviewState, State, Verdict
from fence.ledger.call_record import CallRecord
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.models import Entry, Review
from fence.queries import decisions, threads
from fence.queries.entries import calls_of

_RETRIES = ("outcome_unknown", "safe_retry")


@dataclass(eq=False)
class ThreadCall:
    """One call in the tree, however often the agent sent it."""

    entry: Entry
    data: dict[str, Json]
    arguments: Json  # masked
    record: CallRecord | None  # None once erased
    state: str = ""  # of its effect
    undo: str = ""  # the state of its effect's undo
    checked: bool = False  # a check settled its effect
    review: Review | None = None
    forker: str = ""  # "user" or "agent", if its review was approved by one of those and not by a reviewer
    parent: "ThreadCall | None" = None
    run: int = 0
    depth: int = 0
    forgotten: bool = False
    caught_up: bool = False  # its effect was later put back before the model
    erased: bool = False

    @property
    def decision(self) -> dict[str, Json]:
        """The verdict and reason that the fence gave, or in observe mode would have given."""
        observed: dict[str, Json] = self.data.get("observed") or self.data
        return observed

    @property
    def opened(self) -> bool:
        """Whether the call started an effect."""
        return self.entry.reason in ("new", "approved", "observed")

    @property
    def ran(self) -> bool:
        """A safe retry runs without starting an effect."""
        return self.entry.verdict == Verdict.EXECUTE

    @property
    def has_receipt(self) -> bool:
        return "answer" in self.data

    @property
    def given_back(self) -> list[str]:
        """The effects of a catch-up. The first releases gave each an entry of its own."""
        return self.data.get("effects", [self.data["effect"]]) if self.entry.reason == Reason.CAUGHT_UP else []

    @property
    def receipts(self) -> list[str] | None:
        return self.record.receipts if self.record else None

    @property
    def grounds(self) -> dict[str, list[str]]:
        grounds: dict[str, list[str]] = self.data.get("grounds", {})
        return grounds


@dataclass
class Run:
    start: ThreadCall | None = None  # the last call before the checkpoint
    declared: bool = False
    tip: ThreadCall | None = None
    calls: list[ThreadCall] = field(default_factory=list)


class Timeline:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.runs = [Run()]
        self.calls: list[ThreadCall] = []
        self.openers: dict[str, ThreadCall] = {}  # by effect
        self._by_receipt: dict[str, ThreadCall] = {}  # by the id of the receipt that each was given

    def add(self, call: ThreadCall) -> None:
        if self._merge_repeat(call):
            return
        held = [self._by_receipt[name] for name in call.receipts or () if name in self._by_receipt]
        checkpoint = _before_dropped(max(held, key=self.calls.index, default=None), call)
        line = _line(self.runs[-1].tip)
        since = line[line.index(checkpoint) + 1 if checkpoint in line else 0 :]
        missed = any(_lacks_receipt_of(earlier, call) for earlier in since)
        elsewhere = checkpoint is not None and checkpoint not in line
        if call.record and call.record.complete and _shows_a_rewind(call) and (missed or elsewhere):
            self._rewind(checkpoint, declared=False)
        run = self.runs[-1]
        call.parent, call.run = run.tip, len(self.runs) - 1
        call.depth = run.tip.depth + 1 if run.tip else 0
        run.tip = call
        run.calls.append(call)
        self.calls.append(call)
        self._index(call)

    def declare_restore(self, since: datetime | None) -> None:
        kept = [call for call in _line(self.runs[-1].tip) if since and call.entry.at <= since]
        self._rewind(kept[-1] if kept else None, declared=True)

    def _rewind(self, checkpoint: ThreadCall | None, declared: bool) -> None:
        kept = _line(checkpoint)
        for call in _line(self.runs[-1].tip):
            call.forgotten |= call.opened and call.state != "failed" and call not in kept
        self.runs.append(Run(checkpoint, declared, checkpoint))

    def _merge_repeat(self, call: ThreadCall) -> bool:
        """A call that was held or told to wait, and is now asked again, is drawn once."""
        entry = call.entry
        for earlier in reversed(self.runs[-1].calls):
            was = earlier.entry
            if earlier.has_receipt or was.tool != entry.tool or entry.reason == Reason.CAUGHT_UP:
                continue
            same_review = was.review_id is not None and was.review_id == entry.review_id
            if same_review or self._asks_again(earlier, call):
                earlier.entry, earlier.data, earlier.state = entry, call.data, call.state
                earlier.review, earlier.checked = call.review or earlier.review, call.checked
                self._index(earlier)
                return True
        return False

    def _asks_again(self, earlier: ThreadCall, call: ThreadCall) -> bool:
        """Whether `call` is the same action from the same position. A later verdict never replaces a refusal."""
        if not (earlier.record and call.record) or earlier.receipts != call.receipts:
            return False
        refused = earlier.review.state == ReviewState.DENIED if earlier.review else earlier.entry.verdict == "block"
        if refused and earlier.entry.reason != call.entry.reason:
            return False
        before, now = (Profile.loads(record.profile) for record in (earlier.record, call.record))
        return compare(before, now, self.policy.for_tool(call.entry.tool)).likeness is Likeness.SAME

    def _index(self, call: ThreadCall) -> None:
        if call.has_receipt:
            self._by_receipt |= dict.fromkeys(call.data.get("answers", [call.data["answer"]]), call)
        if call.opened:
            self.openers[call.data["effect"]] = call
        for effect in self.openers.keys() & call.given_back:
            self.openers[effect].caught_up = True


def _line(tip: ThreadCall | None) -> list[ThreadCall]:
    """The calls that lead to `tip`, oldest first."""
    line = []
    while tip is not None:
        line.append(tip)
        tip = tip.parent
    return line[::-1]


def _before_dropped(checkpoint: ThreadCall | None, call: ThreadCall) -> ThreadCall | None:
    """A framework can cut its history back and keep the receipts. The adapter then names the effects that went."""
    dropped = call.record.extras.get("dropped", ()) if call.record else ()
    return next((gone.parent for gone in _line(checkpoint) if gone.data.get("effect") in dropped), checkpoint)


def _shows_a_rewind(call: ThreadCall) -> bool:
    met = call.decision["verdict"] in ("replay", "wait") or call.decision["reason"] in _RETRIES
    return met or "fork" in call.grounds or "forgotten" in call.data


def _lacks_receipt_of(earlier: ThreadCall, call: ThreadCall) -> bool:
    """Whether `call` should have presented the receipt of `earlier`."""
    paths = (one.record.path if one.record else () for one in (earlier, call))
    return earlier.has_receipt and earlier.state != State.FAILED and not may_overlap(*paths)


def read(tenant_id: UUID, entries: list[Entry], policy: Policy) -> Timeline:
    """`entries` are a thread's verdicts and declared restores, oldest first."""
    ids = [entry.id for entry in entries]
    catch_ups = [entry for entry in entries if entry.reason == Reason.CAUGHT_UP]
    calls = calls_of(tenant_id, catch_ups) if catch_ups else {}
    content, records = payloads(tenant_id, [*ids, *calls.values()]), threads.call_records(tenant_id, ids)
    states, reviews = threads.effect_states(tenant_id, entries), threads.reviews(tenant_id, entries)
    checked, timeline = threads.checked_effects(tenant_id, entries), Timeline(policy)
    undos = threads.undo_states(tenant_id, entries)
    said = decisions.on_reviews(tenant_id, [review for review in reviews.values() if review.decided])
    forkers = {word.review: "user" if word.user else "agent" for word in said if word.by_agent}
    for entry in entries:
        data = jsontext.loads_stored(bytes(entry.body))["data"]
        if entry.kind == EntryKind.RESTORE:
            timeline.declare_restore(datetime.fromisoformat(data["since"]) if "since" in data else None)
            continue
        arguments = content.get(calls.get(entry.id, entry.id), {}).get("arguments")
        call = ThreadCall(entry, data, arguments, records.get(entry.id), erased=entry.id not in content)
        call.state, call.review = states.get(entry.effect_id, ""), reviews.get(entry.review_id)
        call.checked, call.forker = entry.effect_id in checked, forkers.get(entry.review_id, "")
        call.undo = undos.get(entry.effect_id, "")
        timeline.add(call)
    return timeline
