"""Which past verdicts a policy would have changed.

The newest part of the ledger is played back in memory three times: under the policies of the time, under the one in
force, and under the draft. All follow what really happened, so each call is judged on its true history. A verdict
counts only if the first playback reproduces it, and is a change if the other two differ.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Any
from uuid import UUID

from fence import models
from fence.actors import Actor
from fence.conditions.evaluating import work_out
from fence.core import jsontext
from fence.core.arguments.compare import Likeness
from fence.core.arguments.profile import Profile
from fence.core.decide import decide, observe
from fence.core.deciding.guards import as_recorded, charges_of
from fence.core.in_memory import FOREVER, MemoryHistory, ProposedCall
from fence.core.jsontext import Json
from fence.core.outcomes import Cause, after_error
from fence.core.policy import Declared, Policy, ToolPolicy
from fence.core.ranges import Ranges
from fence.core.types import (
    DECISIONS,
    EFFECT_LISTS,
    MARK_LISTS,
    Decision,
    Ending,
    OnRepeat,
    Reader,
    Reason,
    ReviewState,
    Ruling,
    State,
    Verdict,
    View,
    mark_of,
)
from fence.db.scope import acting_for
from fence.ledger.call_record import CallRecord
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.policy_text import parse_policy
from fence.queries import listings, threads
from fence.store import reads
from fence.vault import vault_of

CALLS = 1_000  # the newest verdicts that are decided again
_HORIZON = 100  # the newest effects of its thread that each is compared with; the cost is their product


@dataclass(frozen=True)
class Change:
    entry: UUID
    at: datetime
    thread: str
    thread_name: str
    agent_name: str
    tool: str
    was_verdict: Verdict  # under the policy in force
    was_reason: Reason
    verdict: Verdict
    reason: Reason
    ignored: tuple[str, ...]  # the paths in which it differs from the call whose result the draft would give it
    repeats: UUID | None  # that call's entry


@dataclass
class DryRun:
    examined: int = 0
    skipped: int = 0
    by_tool: Counter[str] = field(default_factory=Counter)  # of those examined
    changes: list[Change] = field(default_factory=list)


def dry_run(actor: Actor, document: Json) -> DryRun:
    """Decide the newest calls again under the policy in `document`. Nothing is stored."""
    with acting_for(actor.tenant_id):
        playback = _Playback(actor.tenant_id, listings.current_policy(actor.tenant_id), parse_policy(document))
        for entry, record in _recent(actor.tenant_id):
            playback.play(entry, record)
    return playback.result


def _recent(tenant_id: UUID) -> Iterator[tuple[models.Entry, CallRecord | None]]:
    entries = models.Entry.objects.of(tenant_id)
    verdicts = list(entries.filter(kind=EntryKind.VERDICT).order_by("-id").values_list("id", flat=True)[:CALLS])
    if verdicts:
        records = threads.call_records(tenant_id, verdicts)
        for entry in entries.filter(id__range=(verdicts[-1], verdicts[0]), thread__isnull=False).order_by("id"):
            yield entry, records.get(entry.id)


def _with_guards(sent: ProposedCall, rules: ToolPolicy, payload: Callable[[], Json]) -> ProposedCall:
    """What the verdict recorded is repeated. Any other condition or limit is worked out from its masked arguments."""
    if rules.read_only or not (rules.approve_when or rules.deny_when or rules.limits):
        return sent
    arguments = payload().get("arguments", {})
    met = {condition["text"]: condition["met"] for condition in payload().get("conditions", ())}
    conditions = (c._replace(met=met.get(c.text, c.met)) for c in work_out(arguments, rules, b""))
    charges = as_recorded(charges_of(arguments, rules, b""), payload())
    return replace(sent, conditions=tuple(conditions), charges=tuple(charges))


class _Playback:
    def __init__(self, tenant_id: UUID, in_force: Policy, draft: Policy) -> None:
        self.tenant_id, self.result = tenant_id, DryRun()
        self.all = [MemoryHistory(policy, horizon=_HORIZON) for policy in (Policy(), in_force, draft)]
        self.past, *self.compared = self.all
        # From the ledger's ids to those in memory, which are the same in every playback.
        self.receipts: dict[str, str] = {}
        self.slots: dict[str, int] = {}
        self.entries: dict[int, UUID] = {}  # by slot, the verdict that opened the effect
        self.undone: dict[str, int | None] = {}  # by each undo, the slot of what it undoes
        self.reviews: dict[str, str] = {}
        self.agents: dict[UUID | None, str] = {}
        self.played_rulings: set[UUID] = set()

    def play(self, entry: models.Entry, record: CallRecord | None) -> None:
        body = jsontext.loads_stored(bytes(entry.body))
        data = body["data"]
        if body["actor"]["type"] == "agent":
            self.agents[entry.agent_id] = body["actor"]["name"]
        if record is not None:
            self._verdict(entry, data, record)
        elif entry.kind == EntryKind.VERDICT:
            self.result.skipped += 1
        elif entry.review_id is not None:
            self._review(entry.review_id, data)
        if entry.kind == EntryKind.UNDO:
            self.undone[data["effect"]] = self.slots.get(data["undoes"])
        for history in self.all:
            if undone := self.undone.get(data.get("effect")):
                history.set_undo(undone, State(data.get("state", State.RUNNING)))
            elif entry.kind == EntryKind.OUTCOME and data["answer"] in self.receipts:
                receipt, outcome = self.receipts[data["answer"]], self._outcome(history, entry, data)
                ending = Ending(data["ending"]) if "ending" in data else None
                history.report(receipt, outcome, counts_as=self.slots.get(data.get("counts_as")), ending=ending)
            elif entry.kind in (EntryKind.LAPSE, EntryKind.RESOLUTION) and data["effect"] in self.slots:
                history.resolve(self.slots[data["effect"]], State(data["state"]))
            elif entry.kind == EntryKind.RESTORE:
                since = datetime.fromisoformat(data["since"]).timestamp() if "since" in data else -FOREVER
                history.restore(data["thread"], since)
        for history in self.compared:
            # A tool that only reads would have left no effect to forget, and a failed one likewise holds nothing.
            if data.get("effect") in self.slots:
                slot = self.slots[data["effect"]]
                if self._policy(history, entry).for_tool(history.effects[slot].tool).read_only:
                    history.resolve(slot, State.FAILED)

    def _policy(self, history: MemoryHistory, entry: models.Entry) -> Policy:
        return history.policy.for_agent(self.agents.get(entry.agent_id, ""))

    def _outcome(self, history: MemoryHistory, entry: models.Entry, data: dict[str, Any]) -> State:
        """An error that left its effect unknown may count as failed under another policy."""
        rules = self._policy(history, entry).for_tool(entry.tool)
        if history is self.past or data["outcome"] != State.UNKNOWN or "cause" not in data:
            return State(data["outcome"])
        by_text = any(rule.text for rule in rules.failed_when) or rules.errors == "failed"
        payload = payloads(self.tenant_id, [entry.id]).get(entry.id, {}) if by_text else {}
        return after_error(Cause(**data["cause"], message=payload.get("message", "")), rules)

    def _verdict(self, entry: models.Entry, data: dict[str, Any], record: CallRecord) -> None:
        sent, now, recorded = self._call(data["thread"], record), entry.at.timestamp(), data.get("observed", data)
        was = Verdict(recorded["verdict"]), Reason(recorded["reason"].replace(Reason.ANALYSING, Reason.UNSURE))
        policy = listings.policy_by_id(self.tenant_id, UUID(data["policy"]) if "policy" in data else None)
        sent = replace(sent, agent=self.agents[entry.agent_id], paused=record.extras.get("paused", False))
        if policy != self.past.policy:
            self.past.set_policy(policy)
        if was[1] in (Reason.OUTCOME_UNKNOWN, Reason.SAFE_RETRY) and recorded.get("effect") in self.slots:
            slot = self.slots[recorded["effect"]]
            for history in self.all:
                if history.effects[slot].state is State.RUNNING:  # a lease can lapse before the sweep enters it
                    history.resolve(slot, State.UNKNOWN)

        if was[1] is Reason.CAUGHT_UP:
            self._catch_up(sent, data, now)
            return

        payload = cache(lambda: payloads(self.tenant_id, [entry.id]).get(entry.id, {}))
        calls, decisions = [], []
        for history in self.all:
            own = self._policy(history, entry)
            call, seen = history.lay_out(_with_guards(sent, own.for_tool(entry.tool), payload), now)
            calls.append(call)
            decisions.append(decide(call, seen, own, now))
        decision, does, would = decisions
        if (decision.verdict, decision.reason) == was:
            self.result.examined += 1
            self.result.by_tool[entry.tool] += 1
            if (would.verdict, would.reason) != (does.verdict, does.reason):
                place = (entry.id, entry.at, data["thread"], data["thread_name"], sent.agent, entry.tool)
                repeats = self.entries.get(would.effect.slot) if would.effect else None
                verdicts = does.verdict, does.reason, would.verdict, would.reason
                self.result.changes.append(Change(*place, *verdicts, would.ignored, repeats))
            decision = observe(decision) if "observed" in data else decision
        else:
            self.result.skipped += 1
            if data["reason"] not in (Reason.NEW, Reason.APPROVED, Reason.OBSERVED):
                return
            decision = Decision(Verdict.EXECUTE, Reason.NEW)

        reply, *_ = (
            history.record(sent, replace(calls[0], charges=call.charges), decision, now)
            for history, call in zip(self.all, calls, strict=True)
        )
        if reply.receipt and reply.slot:
            self.receipts[data["answer"]], self.slots[data["effect"]] = reply.receipt, reply.slot
            self.entries.setdefault(reply.slot, entry.id)
        if reply.review and "review" in data:
            self.reviews[data["review"]] = reply.review

    def _catch_up(self, sent: ProposedCall, data: dict[str, Any], now: float) -> None:
        """No call was written, so there is none to decide again. Later calls hold its receipt."""
        # The first releases gave each effect an entry of its own.
        given = zip(data.get("effects", [data["effect"]]), data.get("answers", [data["answer"]]), strict=True)
        for effect, answer in given:
            if slot := self.slots.get(effect):
                marked = replace(sent, mark=mark_of(vault_of(self.tenant_id).number(f"effect:{effect}"), group=False))
                as_notice = effect in data.get("notices", ())
                reply, *_ = (history.catch_up(marked, slot, now, as_notice=as_notice) for history in self.all)
                self.receipts[answer] = reply.receipt or ""

    def _call(self, thread: str, record: CallRecord) -> ProposedCall:
        # Receipts older than the playback are dropped, as their effects are not in memory.
        receipts = tuple(self.receipts[name] for name in record.receipts if name in self.receipts)
        extras = record.extras
        lists: dict[str, Any] = {name: tuple(extras.get(name, ())) for name in MARK_LISTS}
        for name in EFFECT_LISTS:
            lists[name] = Ranges.of(self.slots[each] for each in extras.get(name, ()) if each in self.slots)
        return ProposedCall(
            thread, Profile.loads(record.profile), record.sightings, receipts, record.complete, record.path,
            extras.get("request"), View(**lists, summarised=extras.get("summarised", False)), extras.get("mark"),
            extras.get("block"), Declared(**extras.get("declared", {})),
            reader=Reader(extras["reader"]) if "reader" in extras else None,
            on_repeat=OnRepeat(extras.get("on_repeat", OnRepeat.CONFIRM)),
            repeat=self.receipts.get(extras["repeat"], "") if "repeat" in extras else None,
            own_key=extras.get("own_key"), has_placeholder=extras.get("placeholder", False),
        )  # fmt: skip

    def _review(self, review_id: UUID, data: dict[str, Any]) -> None:
        name = self.reviews.get(str(review_id))
        state = DECISIONS.get(data.get("decision", "")) or data.get("state")
        if name is None:
            return
        rulings = list(self._new_rulings(review_id))
        for history in self.all:
            if state in list(ReviewState):
                history.reviews[name] = replace(history.reviews[name], state=ReviewState(state))
            for ruling in rulings:
                history.rule(data["thread"], ruling)

    def _new_rulings(self, review_id: UUID) -> Iterator[Ruling]:
        for row in (
            models.Ruling.objects.of(self.tenant_id).filter(review_id=review_id).exclude(id__in=self.played_rulings)
        ):
            self.played_rulings.add(row.id)
            effect_id = models.Effect.objects.of(self.tenant_id).values_list("id", flat=True).get(slot=row.slot)
            if slot := self.slots.get(str(effect_id)):
                profile = reads.open_profile(vault_of(self.tenant_id), row.profile, review_id)
                yield Ruling(profile, slot, Likeness(row.likeness), row.by_person)
