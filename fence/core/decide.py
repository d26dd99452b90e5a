"""The decision: one pure function of a call, its history, the policy and the time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from fence.core.arguments.compare import FOR_DENIALS, Likeness
from fence.core.arguments.profile import has_same_idempotency_key
from fence.core.deciding import guards, redo, spending, telling, undoing
from fence.core.deciding.matching import Matching, analyzer_may_clear
from fence.core.memory import Standing, undone_inside
from fence.core.policy import Policy, ToolPolicy
from fence.core.ranges import NONE
from fence.core.secrets.credentials import credentials
from fence.core.types import (
    UNDECIDED,
    Call,
    Decision,
    Effect,
    Ground,
    History,
    Reader,
    Reason,
    Review,
    ReviewState,
    State,
    Verdict,
    slots_in,
)


def decide(call: Call, history: History, policy: Policy, now: float) -> Decision:
    """The verdict on a call. The first of eight steps that applies gives it; nothing is read or written."""
    # 1. A mask must never reach a tool as if it were the value.
    if call.has_placeholder:
        return Decision(Verdict.BLOCK, Reason.PLACEHOLDER, grounds=(Ground(Reason.PLACEHOLDER),))

    # 2. Reads leave nothing behind.
    if policy.for_tool(call.tool).read_only:
        if call.paused:
            return Decision(Verdict.BLOCK, Reason.PAUSED, grounds=(Ground(Reason.PAUSED),))
        return Decision(Verdict.EXECUTE, Reason.READ_ONLY)
    case = _Case(call, history, policy, now)

    # 3. The caller knows more than we do: our own database was rolled back.
    if call.lost:
        return case.stop(tuple(Ground(Reason.LEDGER_ROLLBACK, subject=answer) for answer in sorted(call.lost)))

    # 4. A model that goes past a doubt says that those attempts did nothing. Decide as if they had failed.
    if call.opened is None and (cleared := telling.cleared(case)):
        return case.clearing(cleared)

    # 5. It is proved to be an earlier effect, or is the same as one that has yet to be settled.
    if call.opened is not None:
        return case.resent(case.effects[call.opened])
    if (earlier := case.earlier()) is not None:
        return case.repeat_of(earlier)

    # 6. Anything that speaks against it, unless a person saw all of that and approved.
    if undoing.is_under_way(case):
        return Decision(Verdict.WAIT, Reason.UNDOING)
    grounds = case.grounds
    approval = case.approval_for(grounds) if grounds else undoing.approval_in(case)
    if grounds and approval is None:
        return case.without_a_person(grounds) or case.stop(grounds)

    # 7. What its approver chose to undo is undone first.
    if approval and approval.undo:
        if undoing.next_for(case, approval):
            return Decision(Verdict.HOLD, Reason.UNDOING, undoes_for=approval)
        grounds += tuple(Ground(Reason.FORK, slot) for slot in approval.undo)

    # 8. It runs.
    return Decision(
        Verdict.EXECUTE, Reason.APPROVED if grounds else Reason.NEW, grounds=grounds, review=approval,
        moot=case.spent_reviews(approval), passes=slots_in(case.passes), keeps_key_of=case.key_holder(),
    )  # fmt: skip


def observe(decision: Decision) -> Decision:
    """Let the call run as it was written, and keep what the fence would have done."""
    if decision.verdict is Verdict.EXECUTE and decision.reason is not Reason.SAFE_RETRY:
        return decision
    if decision.reason is Reason.STALE_REQUEST:
        return decision
    return Decision(Verdict.EXECUTE, Reason.OBSERVED, instead_of=decision)


def grounds_left(grounds: tuple[Ground, ...], different: Mapping[int, State], forks: str) -> tuple[Ground, ...]:
    """What `decide` will still hold against a call once the analyzer has found it different from some effects.

    `different` has their states by slot. `forks` is `Policy.forks` of the call's tool and the forgotten effects' tools.
    """
    forgotten = {ground.slot for ground in grounds if ground.reason is Reason.FORK}
    cleared = {slot for slot, state in different.items() if analyzer_may_clear(state, slot in forgotten, forks)}
    return tuple(ground for ground in grounds if not (ground.reason is Reason.UNSURE and ground.slot in cleared))


def are_lifted(grounds: Collection[Ground], rules: ToolPolicy, of_effects: Mapping[int, ToolPolicy]) -> bool:
    """Whether a new policy takes all of a review's grounds away. `of_effects` has their effects' rules, by slot."""
    forgotten = (ground.slot or 0 for ground in grounds if ground.reason is Reason.FORK)
    ignored = {slot for slot in forgotten if slot in of_effects and of_effects[slot].forks == "ignore"}
    return all(_is_lifted(ground, rules, ignored=ground.slot in ignored) for ground in grounds)


def _is_lifted(ground: Ground, rules: ToolPolicy, *, ignored: bool) -> bool:
    """`ignored` says that the ground's effect is forgotten, under `forks: ignore`."""
    lifted = {
        Reason.FORK: ignored,
        Reason.UNSURE: ignored,
        Reason.KEY_CONFLICT: not rules.unique_by,
        Reason.TWIN: rules.twins == "allow" or rules.idempotent,
        Reason.APPROVAL_REQUIRED: not guards.is_in_force(ground, rules)
        if ground.subject
        else rules.approval == "never",
        Reason.CONDITION_FAILED: not guards.is_in_force(ground, rules),
        Reason.OVER_LIMIT: not guards.is_in_force(ground, rules),
    }
    return ground.reason is not Reason.LEDGER_ROLLBACK and (rules.read_only or lifted.get(ground.reason, False))


class _Case(Matching):
    """The steps of `decide`."""

    # Step 4

    def clearing(self, cleared: tuple[Effect, ...]) -> Decision:
        effects = tuple(replace(e, state=State.FAILED) if e in cleared else e for e in self.history.effects)
        decision = decide(self.call, replace(self.history, effects=effects), self.policy, self.now)
        if not decision.opens_effect:
            return decision
        # A correction needs a new key: under the old one, the provider would refuse it or give the old error.
        unchanged = (effect for effect in reversed(cleared) if effect.filled_key and self.is_very_same(effect))
        passes = decision.passes | slots_in(cleared)
        return replace(decision, clears=cleared, passes=passes, keeps_key_of=next(unchanged, decision.keeps_key_of))

    # Step 5

    def earlier(self) -> Effect | None:
        """The oldest effect that answers the call, or else the oldest that must be settled before anything can."""
        same = slots_in(self.same)
        proved = (e for e in self.live if e.slot in self._one_action or (e.slot in same and self._answers(e)))
        answering = (e for e in proved if not (e.may_be_undone or undone_inside(e, self.history.effects)))
        unsettled = (effect for effect in self.same if effect.state is not State.COMMITTED)
        return next(answering, None) or next(unsettled, None)

    @cached_property
    def _one_action(self) -> set[int | None]:
        """The effects that a business key, a person or the caller's own idempotency key makes one with the call."""
        slots: set[int | None] = {effect.slot for effect in self.same if effect.key is not None}
        if self.ruled_same:
            # A person's "same action" holds wherever that effect stands in the call's way. Once the
            # caller remembers the effect it no longer does, so a deliberate repeat still runs.
            slots |= self.ruled_same & {*self.candidates, *(ground.slot for ground in self.grounds)}
        if self.call.request is not None and not self.call.declared.key and (last := self._just_before()):
            keyed = last.profile is not None and has_same_idempotency_key(last.profile, self.call.profile)
            if keyed and last.request == self.call.request and self.by_rules(last) is Likeness.SAME:
                slots.add(last.slot)
        return slots

    def _just_before(self) -> Effect | None:
        """The thread's newest effect, unless the call is made from inside it, or goes past a notice about it.

        Nor is an undone one: under its key, the provider would answer a new run with the result that was taken back.
        """
        last = next((effect for effect in reversed(self.effects.values()) if effect.slot in self.standing), None)
        if (
            last is None
            or last.may_be_undone
            or self.standing[last.slot] is Standing.ENCLOSING
            or last.slot in self.passed
        ):
            return None
        return last

    def _answers(self, effect: Effect) -> bool:
        if not (since := self._runs_since(effect)):
            return redo.has_proof(self, effect)
        # The effect may have been overwritten, so it can only be run again: as part of its own request, done anew.
        spent = any(each.one_time for each in credentials(effect.profile or self.call.profile, self.rules))
        alone = all(other.request == effect.request for other in since)
        return alone and not (spent or effect.erased) and redo.is_redone(self, effect)

    def _runs_since(self, effect: Effect) -> list[Effect]:
        """The runs of an idempotent tool that may have overwritten what the effect wrote."""
        if not self.rules.idempotent or effect.slot in self._one_action:
            return []
        return redo.runs_since(effect, (other for other in self.live if other.slot in self.standing))

    def repeat_of(self, effect: Effect) -> Decision:
        state = effect.state_at(self.now)
        if state is State.RUNNING:
            return Decision(Verdict.WAIT, Reason.IN_FLIGHT, effect)
        if state is State.COMMITTED:
            return self._safe_retry(effect) if self._runs_since(effect) else self._replay(effect)
        if self._can_be_checked(effect):
            return self._in_doubt(effect)
        if telling.is_models_to_clear(self, effect) and (notice := telling.of_a_repeat(self, effect)):
            return replace(notice, moot=self._undecided())
        if not self._is_safe_to_retry(effect):
            return self._in_doubt(effect)
        # An idempotent tool really runs again. Any other may only be given the first attempt's result by its provider.
        if self.rules.idempotent or effect.slot in self._one_action or redo.has_proof(self, effect):
            return self._safe_retry(effect)
        return self._safe_retry(effect, settles=True) if self.call.reader else self._in_doubt(effect)

    def _replay(self, effect: Effect) -> Decision:
        # A blind caller repeats an action by presenting this receipt, however often it has run before.
        done = [e for e in self.same if e.state is State.COMMITTED and self.standing.get(e.slot) is Standing.WAIVED]
        covers = NONE if self.call.complete else slots_in(done)
        ignored, moot = self._ignored(effect), self._undecided()
        return Decision(Verdict.REPLAY, Reason.SAME_INTENT, effect, ignored, moot=moot, covers=covers)

    def _in_doubt(self, effect: Effect) -> Decision:
        doubt = (Ground(Reason.OUTCOME_UNKNOWN, effect.slot),)
        if self._can_be_checked(effect):
            return Decision(Verdict.HOLD, Reason.OUTCOME_UNKNOWN, effect, grounds=doubt, to_check=effect)
        return replace(self.stop(doubt), effect=effect)

    def _safe_retry(self, effect: Effect, *, settles: bool = False) -> Decision:
        # A retry costs no limit anything and was approved already, but it does run.
        if forbidden := tuple(
            g for g in guards.grounds_of(self.call) if g.reason in (Reason.PAUSED, Reason.POLICY_DENIED)
        ):
            return self.stop(forbidden)
        # The caller supplies the credentials of a retry, so they must not be another effect's.
        reused = tuple(ground for ground in spending.reuses(self) if ground.slot != effect.slot)
        approval = self.approval_for(reused)
        if reused and approval is None:
            return self.stop(reused)
        ignored, moot = self._ignored(effect), self.spent_reviews(approval)
        return Decision(Verdict.EXECUTE, Reason.SAFE_RETRY, effect, ignored, reused, approval, moot, settles=settles)

    def _ignored(self, effect: Effect) -> tuple[str, ...]:
        comparison = self.comparison(effect)
        return tuple(difference.path for difference in comparison.differences) if comparison else ()

    def _is_safe_to_retry(self, effect: Effect) -> bool:
        if not self.may_run_again(effect) or self.by_rules(effect) is not Likeness.SAME:  # never on the analyzer's word
            return False
        if any(other.request != effect.request for other in self._runs_since(effect)):
            return False
        # A retry sends the recorded arguments, which would throw away a correction by a caller that saw the error.
        return self.is_very_same(effect) or not telling.saw_it_end(self, effect)

    def _can_be_checked(self, effect: Effect) -> bool:
        own = effect.tool == self.call.tool and effect.slot in self.standing and not effect.erased
        return own and self.call.declared.check and self.rules.checks and effect.state_at(self.now) is State.UNKNOWN

    def resent(self, effect: Effect) -> Decision:
        """A request body gets one permit at most, however often it is sent."""
        if effect.state is State.FAILED or effect.may_be_undone:
            return Decision(Verdict.BLOCK, Reason.STALE_REQUEST, effect)
        if effect.state is State.COMMITTED:
            return self._replay(effect)
        return self._in_doubt(effect) if effect.state_at(self.now) is State.UNKNOWN else self.repeat_of(effect)

    # Step 6

    @cached_property
    def grounds(self) -> tuple[Ground, ...]:
        """Every reason against the call. The blocks come first, and the first names the verdict."""
        grounds: list[Ground] = []
        if any(review.state is ReviewState.DENIED for review in self.reviews):
            grounds.append(Ground(Reason.DENIED))
        grounds += spending.reuses(self)
        if self.forgotten and self.forks == "deny":
            grounds.append(Ground(Reason.FORK_DENIED))
        grounds += undoing.grounds(self)
        grounds += (Ground(Reason.SUPERSEDED, effect.slot) for effect in self.same)
        grounds += (Ground(Reason.UNSURE, effect.slot) for effect in self.unsure)
        grounds += (Ground(Reason.KEY_CONFLICT, effect.slot) for effect in self.keyed)
        if self.rules.twins != "allow" and not self.rules.idempotent:
            grounds += (Ground(Reason.TWIN, effect.slot) for effect in self._twins())
        grounds += (Ground(Reason.FORK, effect.slot) for effect in (*self.forgotten, *telling.contradicted(self)))
        if self.rules.approval == "always":
            grounds.append(Ground(Reason.APPROVAL_REQUIRED))
        grounds += guards.grounds_of(self.call)
        return tuple(sorted(dict.fromkeys(grounds), key=lambda ground: not ground.blocks))

    def _twins(self) -> Iterator[Effect]:
        turn = self.call.path[-1].turn if self.call.path else None
        for effect in self.live:
            standing = self.standing.get(effect.slot)
            this_turn = standing is not None and any(place and place[-1].turn == turn for place in effect.places)
            if (standing is Standing.SIBLING or this_turn) and self.by_rules(effect) is Likeness.SAME:
                yield effect

    def without_a_person(self, grounds: tuple[Ground, ...]) -> Decision | None:
        """A way for the caller itself to clear a hold: by a check, or by being told and saying what it means."""
        if any(ground.reason in (Reason.DENIED, Reason.UNDO_FAILED) for ground in grounds):
            return None
        if self.same:
            notice = telling.of_a_repeat(self, self.same[-1])
            return notice and replace(notice, moot=self._undecided())
        if grounds[0].blocks:
            return None
        named = (self.effects[ground.slot] for ground in grounds if ground.slot is not None)
        if doubtful := next(filter(self._can_be_checked, named), None):
            return Decision(Verdict.HOLD, grounds[0].reason, grounds=grounds, to_check=doubtful)
        running = (effect for effect in self.unsure if effect.state_at(self.now) is State.RUNNING)
        if self.call.reader is Reader.MODEL and (effect := next(running, None)):
            return Decision(Verdict.WAIT, Reason.IN_FLIGHT, effect)
        notice = telling.of_a_resemblance(self)
        if notice is None or (notice.reason is Reason.REPEAT and self._awaits_analyzer(grounds)):
            return None
        return replace(notice, moot=self._undecided())

    def _awaits_analyzer(self, grounds: tuple[Ground, ...]) -> bool:
        return self.history.analyzer and any(g.reason is Reason.UNSURE and g.slot not in self.findings for g in grounds)

    # Step 8

    def key_holder(self) -> Effect | None:
        """The earlier effect of this action whose key the tool must be given again."""
        if not self.call.declared.key:
            return None
        # With no fence, the provider would get the caller's own key twice, and act once.
        last = self._just_before() if self.call.own_key is not None else None
        if last and last.own_key == self.call.own_key and last.filled_key and self.by_rules(last) is Likeness.SAME:
            return last
        return self.unlanded()

    def unlanded(self) -> Effect | None:
        """The failed attempt at this action whose request could still arrive."""
        thread = self.history.thread
        for effect in reversed(self.effects.values()):
            near = effect.slot in thread.own or effect.slot in thread.joined or effect.key is not None
            doubted = effect.state is State.FAILED and effect.may_land and effect.filled_key
            if near and doubted and effect.profile and self.is_this_call(effect.profile, FOR_DENIALS):
                return effect
        return None

    # Reviews

    def stop(self, grounds: tuple[Ground, ...]) -> Decision:
        reason = grounds[0].reason
        if reason is Reason.UNSURE and self._awaits_analyzer(grounds):
            reason = Reason.ANALYSING
        denial = "".join([review.message for review in self.reviews if review.state is ReviewState.DENIED][-1:])
        decision = Decision(
            Verdict.BLOCK if grounds[0].blocks else Verdict.HOLD, reason, grounds=grounds, denial=denial
        )
        undecided = self._undecided()
        if not decision.needs_review:
            return replace(decision, moot=undecided)
        stuck = tuple(review for review in self.reviews if undoing.is_stuck(self, review))
        return replace(decision, review=next(iter(undecided), None), moot=undecided[1:] + stuck)

    def approval_for(self, grounds: tuple[Ground, ...]) -> Review | None:
        approvals = (r for r in self.reviews if r.state is ReviewState.APPROVED and not undoing.is_stuck(self, r))
        return next((review for review in approvals if grounds and review.grounds.issuperset(grounds)), None)

    def _undecided(self) -> tuple[Review, ...]:
        return tuple(review for review in self.reviews if review.state in UNDECIDED)

    def spent_reviews(self, used: Review | None) -> tuple[Review, ...]:
        """Once the call runs, no other approval of it may be left lying about for a second run."""
        return tuple(r for r in self.reviews if r is not used and r.state is not ReviewState.DENIED)
