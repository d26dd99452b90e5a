"""One tenant's history held in memory, for simulations, benchmarks and dry runs.

It hands `decide` the whole thread. The database hands it only what can matter, and must reach the
same decisions.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from itertools import count

from fence.core import memory
from fence.core.arguments.compare import Likeness
from fence.core.arguments.profile import Profile, business_key
from fence.core.catch_up import giving_back
from fence.core.decide import decide
from fence.core.deciding.guards import EXACT
from fence.core.outcomes import settle
from fence.core.policy import UNDECLARED, Declared, Policy
from fence.core.ranges import NONE, Ranges
from fence.core.recording import as_answered, new_answer, new_effect
from fence.core.secrets.credentials import credentials
from fence.core.types import (
    NO_VIEW,
    Answer,
    Call,
    Charge,
    Condition,
    Decision,
    Effect,
    Ending,
    History,
    OnRepeat,
    Path,
    Reader,
    Review,
    ReviewState,
    Ruling,
    State,
    Thread,
    Use,
    Verdict,
    View,
    slot_of,
)

FOREVER = float("inf")


@dataclass(frozen=True)
class ProposedCall:
    """A call as it arrives. `thread` must be unique across agents; `receipts` are answer ids."""

    thread: str
    profile: Profile
    sightings: dict[str, str]
    receipts: tuple[str, ...] = ()
    complete: bool = True
    path: Path = ()
    request: int | None = None
    view: View = NO_VIEW
    mark: int | None = None
    block: int | None = None
    declared: Declared = UNDECLARED
    agent: str = ""  # its name
    conditions: tuple[Condition, ...] = ()
    charges: tuple[Charge, ...] = ()  # `used` is looked up where it is None
    paused: bool = False
    reader: Reader | None = None
    on_repeat: OnRepeat = OnRepeat.CONFIRM
    repeat: str | None = None  # an answer's id, as the receipts are
    own_key: int | None = None
    has_placeholder: bool = False


@dataclass(frozen=True)
class Reply:
    decision: Decision
    receipt: str | None = None
    slot: int | None = None
    review: str | None = None


class MemoryHistory:
    def __init__(self, policy: Policy | None = None, *, lease: float = FOREVER, horizon: int | None = None) -> None:
        """With a `horizon`, a call is compared with only that many of its thread's newest effects."""
        self.policy, self.lease, self.horizon = policy or Policy(), lease, horizon
        self.effects: dict[int, Effect] = {}
        self.reviews: dict[str, Review] = {}
        self._answers: dict[str, Answer] = {}
        self._permits: dict[int, list[str]] = {}
        self._uses: dict[str, set[Use]] = {}
        self._keys: dict[str, set[int]] = {}
        self._rulings: list[tuple[str, Ruling]] = []
        self._threads: dict[str, Thread] = {}
        self._numbers: dict[str, int] = {}
        self._families: dict[str, frozenset[str]] = {}
        self._asked_in: dict[str, str] = {}  # answer or review id -> thread
        self._places: dict[int, list[tuple[str, bool, Path]]] = {}
        self._in_block: dict[int, set[str]] = {}  # the answers given in each block
        self._cleared: set[int] = set()  # failed on a model's word, and so still charged
        self._marked: dict[int, list[str]] = {}
        self._agents: dict[str, str] = {}  # by thread
        self._ran_in: dict[int, str] = {}
        self._charged: dict[str, list[tuple[int, Charge]]] = {}  # by counter
        self._ids = map(str, count(1))

    def set_policy(self, policy: Policy) -> None:
        """Earlier effects gain the keys and credentials that it gives them, and lose none."""
        self.policy = policy
        for effect in self.effects.values():
            if effect.profile is not None:
                self._claim(effect.slot, effect.profile)

    def ask(self, proposed: ProposedCall, now: float) -> Reply:
        call, history = self.lay_out(proposed, now)
        return self.record(proposed, call, decide(call, history, self.policy.for_agent(proposed.agent), now), now)

    def lay_out(self, proposed: ProposedCall, now: float = 0) -> tuple[Call, History]:
        """The arguments of `decide`. Presenting another thread's receipt joins the two."""
        presented = [self._answers[receipt] for receipt in proposed.receipts if receipt in self._answers]
        family = self._join([proposed.thread, *(self._asked_in[answer.id] for answer in presented)])
        self._agents[proposed.thread], view = proposed.agent, proposed.view
        marked = {name for mark in view.marks for name in self._marked.get(mark, ())}
        marked_here = [self._answers[name] for name in marked if self._asked_in[name] in family]
        seen, unfinished = memory.visible(view, marked_here, presented)
        quoted = self._answers.get(proposed.repeat or "")
        if quoted and not (self._asked_in[quoted.id] in family and memory.may_be_quoted(quoted, proposed.complete)):
            quoted = None
        presented += [*seen, *filter(None, [quoted])]
        pending = [self._answers[waiting] for answer in presented for waiting in answer.memory.pending]
        lost = tuple(receipt for receipt in proposed.receipts if receipt not in self._answers)
        call = Call(
            proposed.profile, proposed.sightings, complete=proposed.complete, path=proposed.path, lost=lost,
            request=proposed.request, view=view, mark=proposed.mark, block=proposed.block, reader=proposed.reader,
            on_repeat=proposed.on_repeat, repeat=proposed.repeat and (quoted.id if quoted else ""),
            own_key=proposed.own_key, has_placeholder=proposed.has_placeholder,
            declared=proposed.declared, conditions=proposed.conditions, paused=proposed.paused,
            charges=tuple(self._with_used(charge, proposed.agent, family, now) for charge in proposed.charges),
        )  # fmt: skip
        call = memory.with_memory(call, memory.recall(presented, pending, view), unfinished)
        thread = self._thread(proposed.thread)
        uses = tuple(use for fingerprint in proposed.sightings for use in self._uses.get(fingerprint, ()))
        return call, History(
            thread,
            tuple(self._effects_seen_from(family, thread, call, uses, proposed.agent)),
            uses,
            tuple(review for review in self.reviews.values() if self._asked_in[review.id] in family),
            tuple(ruling for name, ruling in self._rulings if name in family),
        )

    def record(self, proposed: ProposedCall, call: Call, decision: Decision, now: float) -> Reply:
        for review in decision.moot:
            self.reviews[review.id] = replace(review, state=ReviewState.CLOSED, expires=now)
        if decision.needs_review:
            name = decision.review.id if decision.review else next(self._ids)
            self._asked_in.setdefault(name, proposed.thread)
            self.reviews[name] = Review(name, ReviewState.OPEN, call.profile, frozenset(decision.grounds), FOREVER)
            return Reply(decision, review=name)
        if decision.review:
            self.reviews[decision.review.id] = replace(decision.review, state=ReviewState.USED, expires=now)
        if decision.gives_receipt:
            return self._answer(proposed.thread, call, decision, now)
        return Reply(decision)

    def report(
        self, receipt: str, outcome: State, *, counts_as: int | None = None, ending: Ending | None = None
    ) -> None:
        """`counts_as` is the later effect that a failed attempt's late success belongs to."""
        answer = self._answers[receipt]
        if answer.slot is None or answer.replayed:
            raise ValueError("Only a permit can be reported on.")
        carried = answer.memory if counts_as is None or answer.report else answer.memory.with_success(counts_as)
        self._answers[receipt] = replace(answer, report=answer.report or outcome, memory=carried)
        if counts_as is not None:
            self.resolve(counts_as, State.COMMITTED)
            return
        effect, permits = self.effects[answer.slot], self._permits[answer.slot]
        holder = permits[-1] == receipt
        if holder and ending:
            self.effects[effect.slot] = replace(effect, ending=ending)
        self.resolve(effect.slot, settle(effect.state, outcome, holder=holder, retried=len(permits) > 1))

    def resolve(self, slot: int, state: State, *, may_land: bool = False) -> None:
        """`may_land` is for a failure that a check or a person found."""
        effect = self.effects[slot]
        self.effects[slot] = replace(effect, state=state, may_land=may_land or effect.may_land)

    def set_undo(self, slot: int, state: State) -> None:
        self.effects[slot] = replace(self.effects[slot], undo=state)

    def catch_up(self, proposed: ProposedCall, slot: int, now: float, *, as_notice: bool = False) -> Reply:
        call, _ = self.lay_out(proposed)
        return self._answer(proposed.thread, call, giving_back(call, self.effects[slot], as_notice=as_notice), now)

    def decide_review(self, name: str, state: ReviewState, *, same_as: int | None = None) -> None:
        review = self.reviews[name] = replace(self.reviews[name], state=state)
        if same_as is not None:
            self.rule(self._asked_in[name], Ruling(review.profile, same_as, Likeness.SAME, by_person=True))

    def rule(self, thread: str, ruling: Ruling) -> None:
        self._rulings.append((thread, ruling))

    def restore(self, name: str, since: float = -FOREVER) -> None:
        self._join([name])
        thread = self._thread(name)
        slots = Ranges.of(slot for slot in thread.own | thread.joined if self.effects[slot].started > since)
        self._threads[name] = memory.restore(thread, slots)

    def _answer(self, name: str, call: Call, decision: Decision, now: float) -> Reply:
        carried, thread = memory.carry_on(call, self._thread(name), decision)
        receipt, replayed = next(self._ids), decision.verdict is not Verdict.EXECUTE
        if decision.effect is None:
            slot = slot_of(self._numbers[name], len(thread.own) + 1)
            forks = memory.branch(call, carried, thread)
            self.effects[slot] = new_effect(str(slot), slot, call, decision, now, now, forks, fresh_key=str(slot))
            self._ran_in[slot] = name
            for counter, charge in {charge.limit.counter: charge for charge in call.charges}.items():
                self._charged.setdefault(counter, []).append((slot, charge))
            for cleared in decision.clears:
                self.resolve(cleared.slot, State.FAILED)
                self._cleared.add(cleared.slot)
            if kept := decision.keeps_key_of:
                self.effects[kept.slot] = replace(self.effects[kept.slot], may_land=False)
            thread = replace(thread, own=thread.own | Ranges.of([slot]))
        else:
            slot = decision.effect.slot
        if not replayed:
            effect = self.effects[slot]
            if decision.effect:
                effect = replace(effect, retried=now, attempts=effect.attempts + 1, ending=None)
            if effect.state is not State.COMMITTED:
                effect = replace(effect, state=State.RUNNING, lease_until=now + self.lease)
            self.effects[slot] = effect
            self._permits.setdefault(slot, []).append(receipt)
            self._claim(slot, call.profile)
        self._threads[name], self._asked_in[receipt] = thread, name
        answer = self._answers[receipt] = new_answer(receipt, slot, call, decision, carried)
        call = as_answered(call, decision)
        if answer.mark is not None:
            self._marked.setdefault(answer.mark, []).append(receipt)
        if call.block is not None:
            self._in_block.setdefault(call.block, set()).add(receipt)
        if call.path:
            self._places.setdefault(slot, []).append((name, replayed, call.path))
        return Reply(decision, receipt, slot)

    def _with_used(self, charge: Charge, agent: str, family: frozenset[str], now: float) -> Charge:
        limit = charge.limit

        def counts(slot: int) -> bool:
            effect, thread = self.effects[slot], self._ran_in[slot]
            shared = {"thread": thread in family, "agent": self._agents[thread] == agent}.get(limit.per, True)
            recent = limit.within is None or effect.started > now - limit.within
            return shared and recent and (effect.state is not State.FAILED or slot in self._cleared)

        if charge.used is not None:
            return charge
        counted = [earlier for slot, earlier in self._charged.get(limit.counter, ()) if counts(slot)]
        used = (earlier.amount for earlier in counted if earlier.value == charge.value)
        others = (earlier.amount for earlier in counted if earlier.value != charge.value and charge.private)
        return charge._replace(used=reduce(EXACT.add, used, Decimal(0)), others=reduce(EXACT.add, others, Decimal(0)))

    def _claim(self, slot: int, profile: Profile) -> None:
        rules = self.policy.for_agent(self._agents[self._ran_in[slot]]).for_tool(profile.tool)
        for each in credentials(profile, rules):
            self._uses.setdefault(each.fingerprint, set()).add(Use(each.fingerprint, slot, each.one_time, each.path))
        if key := business_key(profile, rules):
            self._keys.setdefault(key, set()).add(slot)

    def _join(self, names: list[str]) -> frozenset[str]:
        family = frozenset(member for name in names for member in self._families.get(name, [name]))
        for name in sorted(family):
            self._families[name] = family
            self._threads.setdefault(name, Thread())
            self._numbers.setdefault(name, len(self._numbers) + 1)
        return family

    def _thread(self, name: str) -> Thread:
        joined = NONE
        for other in self._families[name] - {name}:
            joined |= self._threads[other].own
        return replace(self._threads[name], joined=joined)

    def _effects_seen_from(
        self, family: frozenset[str], thread: Thread, call: Call, uses: tuple[Use, ...], agent: str
    ) -> Iterable[Effect]:
        key = business_key(call.profile, self.policy.for_agent(agent).for_tool(call.tool))
        here = (self._answers[name] for name in self._in_block.get(call.block or 0, ()))
        in_block = {answer.slot for answer in here if answer.report in (None, State.COMMITTED)}
        keyed = self._keys.get(key or "", set())
        own = sorted(thread.own | thread.joined, key=lambda slot: self.effects[slot].started, reverse=True)
        for slot in {*own[: self.horizon], *keyed, *(use.slot for use in uses)}:
            places = [(replayed, path) for name, replayed, path in self._places.get(slot, ()) if name in family]
            yield replace(
                self.effects[slot],
                key=key if slot in keyed else None,
                in_block=slot in in_block,
                ran_at=tuple(path for replayed, path in places if not replayed),
                replayed_at=tuple(path for replayed, path in places if replayed),
            )
