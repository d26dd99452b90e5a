"""The proof that a call is an earlier effect made again, without which it never gets that effect's result as its own.

January's rent times out, and February's is the very same call. To answer it with January's result would swallow a
payment. So a call is replayed only if its caller is going over the same stretch of work again.
"""

from collections.abc import Iterable, Iterator

from fence.core.arguments.compare import Likeness, compare
from fence.core.arguments.overwriting import may_overwrite
from fence.core.deciding.matching import Matching
from fence.core.memory import CANDIDATES, Standing, are_siblings, prefixes, ran_inside, secondhand
from fence.core.ranges import Ranges
from fence.core.types import Call, Effect, OnRepeat, Reader, State, Thread, slots_in


def has_proof(case: Matching, effect: Effect) -> bool:
    """Whether the call, which is the same as this effect, may be given its result."""
    return case.call.on_repeat is OnRepeat.REPLAY or ran_in_an_earlier_attempt(case, effect) or is_redone(case, effect)


def is_redone(case: Matching, effect: Effect) -> bool:
    return (
        is_unseen(case, effect)
        and is_of_this_request(case, effect)
        and not is_forked_over(case, effect)
        and not is_hidden(case, effect)
        and not has_moved_on(case, effect)
        and not is_overwritten(case, effect)
        and not is_too_old(case, effect)
    )


def is_unseen(case: Matching, effect: Effect) -> bool:
    return case.standing.get(effect.slot) in CANDIDATES and not case.returned_here(effect)


def is_of_this_request(case: Matching, effect: Effect) -> bool:
    call = case.call
    if call.request is not None and effect.request is not None:
        return call.request == effect.request
    ended_in_error = effect.slot in call.memory.held or effect.slot in call.view.unreceived
    return case.standing[effect.slot] is Standing.FORGOTTEN or (ended_in_error and case.within_window(effect))


def is_forked_over(case: Matching, effect: Effect) -> bool:
    """A fork on any branch counts: "Oak", an edit to "Elm", and a restore to "Oak" leaves the parcel going to Elm."""
    return case.standing[effect.slot] is Standing.FORKED or any(effect.slot in other.forked for other in case.live)


def is_hidden(case: Matching, effect: Effect) -> bool:
    """A model that a filter or a summary keeps from an effect was never rewound, and may well mean another.

    In a redo of "pay, pay", one that no longer sees the first replay would take the second for the first.
    """
    hidden, forgotten = case.call.view.hidden, case.standing.get(effect.slot) is Standing.FORGOTTEN
    return effect.slot in hidden or (forgotten and any(other.slot in hidden for other in case.same))


def has_moved_on(case: Matching, effect: Effect) -> bool:
    """Whether the caller remembers a later effect, as in "on, off, on"."""
    # Since a blind caller's restore, a later effect can only have been given back, or be a fork.
    if not case.call.complete and effect in case.forgotten:
        return False
    remembered, own_places = known_since(case.call, case.history.thread, effect), set(effect.ran_at)
    # A notice of another request's effect is news, and no step of the work that is being redone.
    remembered |= slots_in(other for other in case.live if other.slot in case.told and other.request != effect.request)
    later = (other for other in case.live if other.slot in remembered and other.began_after(effect))
    return any(not (are_siblings(other, effect) or ran_inside(other, own_places)) for other in later)


def is_overwritten(case: Matching, effect: Effect) -> bool:
    """Whether a redo in another order has been given a later value first, as "Elm" before "Oak"."""
    call, thread = case.call, case.history.thread
    if case.rules.idempotent or effect.profile is None:  # An idempotent tool runs again.
        return False
    given_back = secondhand(call, thread) & (call.remembered if call.complete else known_since(call, thread, effect))
    later = (e for e in case.live if e.tool == effect.tool and e.slot in given_back and e.began_after(effect))
    return any(
        other.profile and not are_siblings(other, effect) and may_overwrite(effect.profile, other.profile, case.rules)
        for other in later
    )


def known_since(call: Call, thread: Thread, effect: Effect) -> Ranges:
    """The effects that show that the caller has moved on, if they are later than this one.

    A restored caller may redo its work in another order, so what was given back to it does not count. That excuse is
    gone once it knows of the attempt: "on" times out, "off" is caught up after a crash, and the next "on" is meant.
    """
    if not call.complete:  # A blind caller is taken to remember all that no declared restore covers.
        return (thread.own | thread.joined) - thread.restored
    knows_of_it = effect.slot in call.memory.held or effect.slot in call.memory.remembered
    known = call.remembered | call.summarised
    return known if knows_of_it else known - call.memory.secondhand


def is_too_old(case: Matching, effect: Effect) -> bool:
    """A model must learn how old a result is."""
    return case.call.reader is Reader.MODEL and not case.within_window(effect)


def ran_in_an_earlier_attempt(case: Matching, effect: Effect) -> bool:
    """Whether the effect ran inside an earlier attempt of a call that encloses this one."""
    enclosing = [other for other in case.live if case.standing.get(other.slot) is Standing.ENCLOSING]
    if not enclosing or not is_unseen(case, effect) or is_hidden(case, effect):
        return False
    attempts = (attempt for outer in enclosing for attempt in _attempts_at(case, outer))
    places = {place for attempt in attempts for place in attempt.ran_at} - set(prefixes(case.call.path))
    return ran_inside(effect, places)


def _attempts_at(case: Matching, outer: Effect) -> Iterator[Effect]:
    """A safe retry is the same effect again. Other attempts are the same action's errors since it last succeeded."""
    yield outer
    rules = case.policy.for_tool(outer.tool)
    for other in reversed(case.effects.values()):
        if not (other.profile and outer.profile and outer.began_after(other) and other.request == outer.request):
            continue
        if compare(other.profile, outer.profile, rules).likeness is Likeness.SAME:
            if other.state is State.COMMITTED or (outer.request is None and not case.within_window(other)):
                return
            yield other


def runs_since(effect: Effect, effects: Iterable[Effect]) -> list[Effect]:
    """The other effects of its tool that have run since it began, by a safe retry too."""
    others = (e for e in effects if e.tool == effect.tool and e.slot != effect.slot and e.state is not State.FAILED)
    return [other for other in others if other.began_after(effect) or (other.retried or 0) > effect.started]
