"""Undoing what a fork abandons: which undo is next, and how one that failed or was lost holds a call.

A person approves a fork "with undo", and so chooses effects. The agent's process undoes them one at a time, newest
first, and only then does the call run. Nothing tries an undo a second time but a new approval.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from fence.core.deciding.matching import Matching
from fence.core.types import UNDECIDED, Effect, Ground, Reason, Review, ReviewState, State


class Stage(Enum):
    DUE = "due"
    RUNNING = "running"
    STUCK = "stuck"  # it failed, was lost, or could not be started


class NextUndo(NamedTuple):
    slot: int
    stage: Stage


def next_undo(chosen: Sequence[int], tried: int | None, undos: Mapping[int, State | None]) -> NextUndo | None:
    """The first of the chosen effects that is not undone. `tried` is the last for which this approval asked an undo."""
    for slot in chosen:
        undo = undos.get(slot)
        if undo is State.RUNNING:
            return NextUndo(slot, Stage.RUNNING)
        if undo is not State.COMMITTED:
            return NextUndo(slot, Stage.STUCK if undo is State.UNKNOWN or slot == tried else Stage.DUE)
    return None


def next_for(case: Matching, approval: Review) -> NextUndo | None:
    return next_undo(approval.undo, approval.undo_tried, {slot: case.effects[slot].undo for slot in approval.undo})


def approval_in(case: Matching) -> Review | None:
    """The approval with undo of a call that has no ground left. The person's choice holds all the same."""
    return next((review for review in case.reviews if review.state is ReviewState.APPROVED and review.undo), None)


def is_stuck(case: Matching, review: Review) -> bool:
    waiting = next_for(case, review) if review.state is ReviewState.APPROVED else None
    return waiting is not None and waiting.stage is Stage.STUCK


def is_under_way(case: Matching) -> bool:
    """Whether the call's verdict hangs on an undo that is running."""
    return any(effect.undo is State.RUNNING for effect in _at_issue(case))


def grounds(case: Matching) -> Iterator[Ground]:
    """A stuck approval gives one for each effect that it chose, so that its new review also shows what was undone.

    That review keeps them until it is decided. Otherwise a catch-up, by ending the fork, would let the call run.
    """
    for review in case.reviews:
        chosen = review.undo if is_stuck(case, review) else _asked_about(review)
        if not all(case.effects[slot].undone for slot in chosen):
            yield from (Ground(Reason.UNDO_FAILED, slot) for slot in sorted(chosen))
    yield from (Ground(Reason.UNDO_FAILED, effect.slot) for effect in _at_issue(case) if effect.undo is State.UNKNOWN)


def slots_named(review: Review) -> tuple[int, ...]:
    """The effects that a history must have, for this review's sake."""
    return review.undo + _asked_about(review)


def _asked_about(review: Review) -> tuple[int, ...]:
    failed = (ground.slot for ground in review.grounds if ground.reason is Reason.UNDO_FAILED)
    return tuple(filter(None, failed)) if review.state in UNDECIDED else ()


def _at_issue(case: Matching) -> tuple[Effect, ...]:
    return (*case.forgotten, *case.same, *case.unsure, *case.keyed, *case.passes)
