"""Comparing one call with each effect that could stand in its way."""

from collections.abc import Iterable, Set
from functools import cached_property, reduce
from operator import or_

from fence.core.arguments.compare import (
    FOR_APPROVALS,
    FOR_DENIALS,
    FOR_FORGOTTEN,
    Comparison,
    Likeness,
    compare,
    is_respelt,
)
from fence.core.arguments.profile import Profile
from fence.core.arguments.traits import Trait
from fence.core.memory import CANDIDATES, Standing, abandoned, standings
from fence.core.policy import Policy
from fence.core.ranges import NONE, Ranges
from fence.core.types import (
    Call,
    Effect,
    Ending,
    History,
    Notice,
    OnRepeat,
    Reader,
    Reason,
    Review,
    ReviewState,
    State,
)

# After this many, a provider is likely to be giving back a stored error.
SAFE_RETRIES = 3


def analyzer_may_clear(state: State, forgotten: bool, forks: str) -> bool:
    """Never an effect in doubt, nor one that the agent could then fork over with no person in the loop."""
    return state == State.COMMITTED and not (forgotten and forks == "agent")


class Matching:
    """One call laid beside its history: which earlier effects it is, or may be, a repeat of."""

    def __init__(self, call: Call, history: History, policy: Policy, now: float) -> None:
        self.call, self.history, self.policy, self.now = call, history, policy, now
        self.rules = policy.for_tool(call.tool, call.declared)
        self.effects = {effect.slot: effect for effect in sorted(history.effects, key=lambda e: (e.started, e.slot))}
        self.standing = standings(call, history)
        self.live = [
            effect for effect in self.effects.values() if effect.state is not State.FAILED and not effect.undone
        ]
        forgotten = [effect for effect in self.live if self.standing.get(effect.slot) is Standing.FORGOTTEN]
        self.rewound = bool(forgotten)
        self.forgotten = [effect for effect in forgotten if policy.for_tool(effect.tool).forks != "ignore"]
        self.notices = [notice for notice in call.memory.notices if notice.request == call.request]
        # The effects of the notices that the caller goes past, and of those that still stand in its way.
        self.passed = _slots_of(filter(self._goes_past, call.memory.notices))
        self.told = _slots_of(self.notices) - self.passed
        self.candidates = {effect.slot: effect for effect in self.live if self._is_candidate(effect)}
        self.keyed = [effect for effect in self.live if effect.key is not None]
        self.reviews = [review for review in history.reviews if review.expires > now and self._bears_on_call(review)]
        rulings = [ruling for ruling in history.rulings if self.is_this_call(ruling.profile, FOR_APPROVALS)]
        self.ruled_same = {ruling.slot for ruling in rulings if ruling.by_person}
        self.findings = {ruling.slot: ruling.likeness for ruling in rulings if not ruling.by_person}
        self._comparisons: dict[int, Comparison] = {}

    def _goes_past(self, notice: Notice) -> bool:
        if not notice.needs_value:
            return True
        return notice.answer == self.call.repeat and not any(map(self._ran_on_the_value, self.live))

    def _ran_on_the_value(self, effect: Effect) -> bool:
        return effect.repeat is not None and effect.repeat == self.call.repeat

    def _is_candidate(self, effect: Effect) -> bool:
        """Whether the call must be compared with this effect, which its caller has not seen succeed."""
        standing = self.standing.get(effect.slot)
        if standing in (None, Standing.ENCLOSING):
            return False
        if standing is Standing.FORGOTTEN or effect.slot in self.told or self._ran_on_the_value(effect):
            return True
        if standing not in CANDIDATES or self._is_acknowledged(effect):
            return False
        if self.rules.idempotent:
            return effect.state_at(self.now) is State.RUNNING
        if effect.ending is Ending.RETURNED and effect.slot in self.call.memory.held:
            # The caller was given a result. Only in that request is a repeat likely to be a retry.
            return effect.request == self.call.request
        if self.call.on_repeat is OnRepeat.RUN and self.returned_here(effect):
            return False
        recent = self.within_window(effect) or self.returned_here(effect)
        lasts = self.call.complete or effect.slot in abandoned(self.call, self.history.thread)
        return lasts or effect.state is not State.COMMITTED or recent

    def _is_acknowledged(self, effect: Effect) -> bool:
        """Whether the caller was told of this success, and goes past that notice."""
        return effect.slot in self.passed and effect.slot in self.call.memory.remembered

    def returned_here(self, effect: Effect) -> bool:
        """Whether the effect's result was given to the caller in the call's own block."""
        if self.call.complete:
            return effect.in_block and effect.slot in self.call.remembered
        lost = effect.slot in self.call.view.unreceived or effect.slot in self.history.thread.restored
        return effect.in_block and effect.state is State.COMMITTED and not lost

    def _counts_though_seen(self, effect: Effect) -> bool:
        """Whether the very same call is no deliberate repeat, although its caller knows of the effect."""
        standing = self.standing.get(effect.slot)
        if standing in (None, Standing.ENCLOSING) or self.rules.idempotent or self._is_acknowledged(effect):
            return False
        if standing is Standing.REMEMBERED and not self.call.complete:  # A blind caller presents a receipt to repeat.
            return False
        if self.call.on_repeat is OnRepeat.REPLAY:
            return standing not in CANDIDATES
        # A framework's retry inside one block looks just like a deliberate repeat.
        return self.call.on_repeat is OnRepeat.CONFIRM and self.call.complete and self.returned_here(effect)

    def within_window(self, effect: Effect) -> bool:
        return self.now - effect.started <= self.rules.window

    def _bears_on_call(self, review: Review) -> bool:
        if review.state is not ReviewState.DENIED:
            return self.is_this_call(review.profile, FOR_APPROVALS)
        # To deny a retry while an outcome is unknown says nothing about the action once that doubt is settled.
        only_doubt = all(ground.reason is Reason.OUTCOME_UNKNOWN for ground in review.grounds)
        return not only_doubt and self.is_this_call(review.profile, FOR_DENIALS)

    def is_this_call(self, profile: Profile, overlook: Set[Trait]) -> bool:
        return compare(profile, self.call.profile, self.rules, overlook=overlook).likeness is Likeness.SAME

    # Likeness

    def comparison(self, effect: Effect) -> Comparison | None:
        if effect.tool != self.call.tool:
            return None
        if effect.profile is None:
            raise ValueError(f"Effect {effect.id} was loaded without the profile that this call needs.")
        if effect.slot not in self._comparisons:
            # A caller with receipts never saw a candidate succeed, so any wording may be its retry of that one.
            quiet = effect.state is State.COMMITTED and not self.rewound and not self.call.complete
            overlook = FOR_FORGOTTEN if self.standing.get(effect.slot) is Standing.FORGOTTEN else frozenset()
            if self.may_run_again(effect):
                overlook |= FOR_APPROVALS
            found = compare(effect.profile, self.call.profile, self.rules, quiet=quiet, overlook=overlook)
            self._comparisons[effect.slot] = found
        return self._comparisons[effect.slot]

    def by_rules(self, effect: Effect) -> Likeness:
        comparison = self.comparison(effect)
        return comparison.likeness if comparison else Likeness.DIFFERENT

    def _likeness(self, effect: Effect) -> Likeness:
        """The analyzer counts only where the rules are unsure."""
        likeness = self.by_rules(effect)
        if likeness is not Likeness.UNSURE:
            return likeness
        finding = self.findings.get(effect.slot, Likeness.UNSURE)
        forgotten = self.standing.get(effect.slot) is Standing.FORGOTTEN
        if finding is Likeness.DIFFERENT and not analyzer_may_clear(effect.state, forgotten, self.forks):
            return Likeness.UNSURE
        return finding

    @cached_property
    def forks(self) -> str:
        return self.policy.forks([self.call.tool, *(effect.tool for effect in self.forgotten)])

    # Matches

    @cached_property
    def same(self) -> list[Effect]:
        possible = (*self.candidates.values(), *self.keyed)
        slots = {effect.slot for effect in possible if self._likeness(effect) is Likeness.SAME}
        seen = {e.slot for e in filter(self._counts_though_seen, self.live) if self.by_rules(e) is Likeness.SAME}
        if seen and self.call.complete and self.call.on_repeat is OnRepeat.CONFIRM:
            # In a redo of "pay, pay", a framework's retry of the first must not use up the second.
            slots = {slot for slot in slots if self.standing.get(slot) is not Standing.FORGOTTEN}
        slots |= seen
        return [effect for effect in self.live if effect.slot in slots]

    @cached_property
    def unsure(self) -> list[Effect]:
        """The candidates that the call only resembles."""
        resembled = (effect for effect in self.candidates.values() if self._likeness(effect) is Likeness.UNSURE)
        return [effect for effect in resembled if not self._is_left_behind(effect)]

    @cached_property
    def passes(self) -> list[Effect]:
        """The effects that the caller was told of, and that this call repeats or resembles all the same."""
        told = (effect for effect in self.live if effect.slot in self.passed) if self.passed else ()
        return [effect for effect in told if self.by_rules(effect) is not Likeness.DIFFERENT]

    def is_very_same(self, effect: Effect) -> bool:
        """Whether the call does not even respell the effect's arguments, which could be a correction."""
        if effect.profile is None or self.by_rules(effect) is not Likeness.SAME:
            return False
        return not is_respelt(effect.profile, self.call.profile, self.rules)

    def _is_left_behind(self, effect: Effect) -> bool:
        """Whether a call that only resembles this effect may run with no review."""
        standing = self.standing[effect.slot]
        if standing not in (Standing.FORKED, Standing.FORGOTTEN):
            return False
        if self.rules.forks == "ignore" or standing is Standing.FORGOTTEN:
            return self.rules.forks == "ignore"
        # A notice costs a model one turn, but code would be held for a person.
        recent = self.call.request is not None and effect.request is not None and self.within_window(effect)
        if not recent and self.call.reader is not Reader.MODEL:
            return True
        # An edit changes the address and keeps the refund. To approve the address says nothing of a reworded refund.
        return any(effect.slot in e.forked and self.by_rules(e) is not Likeness.DIFFERENT for e in self.live)

    def may_run_again(self, effect: Effect) -> bool:
        if effect.state_at(self.now) is not State.UNKNOWN or effect.erased:
            return False
        # A declared key makes a retry safe only if the first attempt was sent with it.
        deduplicated = self.policy.for_tool(effect.tool).retry_safe or (self.rules.retry_safe and effect.filled_key)
        remembered = self.now - effect.started <= self.rules.key_lasts
        return self.rules.idempotent or (bool(deduplicated) and remembered and effect.attempts <= SAFE_RETRIES)


def _slots_of(notices: Iterable[Notice]) -> Ranges:
    return reduce(or_, (notice.slots for notice in notices), NONE)
