"""Who is told of an earlier effect with a `confirm`, how often, and what a model may then clear on its own word."""

from fence.core.arguments.compare import Likeness
from fence.core.deciding.matching import Matching
from fence.core.memory import Standing, undone_inside
from fence.core.secrets.credentials import credentials
from fence.core.types import Decision, Effect, Ending, Notice, Reader, Reason, State, Verdict, slots_in


def of_a_repeat(case: Matching, effect: Effect) -> Decision | None:
    """The notice for a call that is the same as this effect, which is done or is the model's to clear."""
    return _confirm(case, [effect], same=True)


def of_a_resemblance(case: Matching) -> Decision | None:
    """The notice for a model's call that only resembles earlier effects, unless one of them needs a person."""
    if case.call.reader is not Reader.MODEL or not all(_may_be_told(case, effect) for effect in case.unsure):
        return None
    doubts = [effect for effect in case.unsure if effect.state is not State.COMMITTED]
    # A restored model redoes its work in order. Any other is likeliest to repeat its latest call.
    return _confirm(case, doubts[::-1] or (case.unsure if case.rewound else case.unsure[::-1]), same=False)


def _confirm(case: Matching, choices: list[Effect], *, same: bool) -> Decision | None:
    """A notice about the first of `choices` that the caller has not been shown. None once it has had one to spare."""
    call, slots = case.call, {effect.slot for effect in choices}
    shown = [notice.about for notice in case.notices if notice.needs_value and notice.about in slots]
    if call.reader is None or len(shown) > len(choices) or not choices:
        return None
    about = next((effect for effect in choices if effect.slot not in shown), choices[0])
    repeated = [effect for effect in case.same if _may_be_told(case, effect)]
    also_resembled = call.reader is Reader.MODEL and not (case.forgotten and case.forks == "deny")
    resembled = [effect for effect in case.unsure if also_resembled and _may_be_told(case, effect)]
    told = [about, *repeated, *resembled]
    done = about.state is State.COMMITTED
    notice = Notice(
        "", call.request, about.slot, slots_in([*told, *undone_inside(about, case.history.effects)]),
        runs=sum(effect.state is State.COMMITTED for effect in repeated) if same and done else 0,
        needs_value=call.repeat is not None,
        abandoned=slots_in([effect for effect in resembled if _was_edited_away(case, effect)]),
    )  # fmt: skip
    covers = slots_in([effect for effect in told if effect.state is State.COMMITTED])
    aged = slots_in([effect for effect in told if not case.within_window(effect)])
    reason = Reason.REPEAT if done else Reason.DOUBT
    return Decision(Verdict.CONFIRM, reason, about, covers=covers, notice=notice, aged=aged)


def _may_be_told(case: Matching, effect: Effect) -> bool:
    return effect.state is State.COMMITTED or is_models_to_clear(case, effect)


def _was_edited_away(case: Matching, effect: Effect) -> bool:
    of_another = case.call.request is not None and effect.request not in (None, case.call.request)
    return of_another and case.standing[effect.slot] is Standing.FORGOTTEN


def is_models_to_clear(case: Matching, effect: Effect) -> bool:
    """Whether the attempt ended in the tool's own error, which the calling model saw and may judge."""
    call = case.call
    if call.reader is not Reader.MODEL or effect.state is not State.UNKNOWN or effect.ending is not Ending.OWN:
        return False
    if effect.profile is None or any(each.one_time for each in credentials(effect.profile, case.rules)):
        return False
    return case.rules.errors != "unknown" and saw_it_end(case, effect)


def saw_it_end(case: Matching, effect: Effect) -> bool:
    """A blind caller is taken to have, unless a declared restore says otherwise."""
    call = case.call
    if not call.complete:
        return case.standing.get(effect.slot) is Standing.WAIVED
    return effect.slot in call.memory.firsthand and effect.slot not in call.unseen


def cleared(case: Matching) -> tuple[Effect, ...]:
    """The attempts that the model says did nothing, by going past their notice with this call."""
    return tuple(effect for effect in case.passes if is_models_to_clear(case, effect))


def contradicted(case: Matching) -> list[Effect]:
    """The effects of a request that was edited away, against which the model insists on a call that differs."""
    abandoned = {slot for notice in case.notices for slot in notice.abandoned}
    return [e for e in case.passes if e.slot in abandoned and case.by_rules(e) is Likeness.UNSURE]
