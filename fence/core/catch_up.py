"""Which effects a model is shown before its first turn, so that it never writes them again."""

from collections.abc import Collection, Container, Iterator
from dataclasses import replace

from fence.core.deciding.redo import runs_since
from fence.core.memory import Standing, standings, undone_inside
from fence.core.policy import ToolPolicy
from fence.core.ranges import Ranges
from fence.core.types import Call, Decision, Effect, History, Notice, Reader, Reason, State, Verdict


def missed(call: Call, history: History, cleared: Collection[Effect] = ()) -> Iterator[Effect]:
    """The effects that the caller at `call`'s position cannot see and may be caught up on, oldest first.

    `cleared` are forgotten attempts that were failed on a model's word. Only that model vouched that they did nothing.
    """
    standing = {**standings(call, history), **{effect.slot: Standing.FORGOTTEN for effect in cleared}}
    effects = {effect.slot: effect for effect in (*history.effects, *cleared)}
    for effect in sorted(effects.values(), key=lambda e: (e.started, e.slot)):
        lost = standing.get(effect.slot) in (Standing.FORGOTTEN, Standing.UNSEEN)
        # The result of an outer call stands for the calls that ran inside it.
        inner = bool(effect.places) and all(len(place) > len(call.path) + 1 for place in effect.places)
        is_news = lost and not inner and effect.slot not in call.summarised and not effect.may_be_undone
        # A conversation that still holds the result must learn that it was taken back. Its receipt then forks over it.
        if is_news or (effect.undone and effect.slot in call.memory.remembered - call.memory.forked):
            yield effect


def is_stale(
    effect: Effect, history: History, rules: ToolPolicy, in_sight: Container[int | None] | None, now: float
) -> bool:
    """Whether a plain result could mislead: it is old, forked over or partly undone, or overwritten out of sight."""
    if undone_inside(effect, history.effects):
        return True
    if now - effect.started > rules.window or any(effect.slot in other.forked for other in history.effects):
        return True
    if not rules.idempotent or in_sight is None:
        return False
    return any(other.request not in in_sight for other in runs_since(effect, history.effects))


def giving_back(call: Call, effect: Effect, *, as_notice: bool) -> Decision:
    decision = Decision(Verdict.REPLAY, Reason.CAUGHT_UP, effect)
    if not as_notice or effect.state is not State.COMMITTED or call.reader is not Reader.MODEL:
        return decision
    notice = Notice("", call.request, effect.slot, Ranges.of([effect.slot]), runs=1, needs_value=True)
    return replace(decision, notice=notice)
