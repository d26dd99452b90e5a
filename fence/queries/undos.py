"""What a fork abandons, and whether each of those effects can be undone or has been."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID

from django.db.models import Q

from fence.core.types import Reason, State, undo_slot
from fence.core.wording.messages import has_stand_in
from fence.models import Effect, Review
from fence.queries.listings import EFFECT_SUMMARY
from fence.vault import vault_of


class Status(StrEnum):
    UNDOABLE = "undoable"  # it stands, and can be undone
    STANDS = "stands"
    UNDOING = "undoing"
    IN_DOUBT = "in_doubt"  # its undo was lost
    UNDONE = "undone"


_BY_UNDO = {
    State.RUNNING: (Status.UNDOING, "Its undo is running."),
    State.UNKNOWN: (Status.IN_DOUBT, "Its undo began, and nobody knows whether that took effect."),
    State.COMMITTED: (Status.UNDONE, "It was undone."),
}


@dataclass(frozen=True)
class Abandoned:
    effect: Effect
    status: Status
    why: str
    undo: Effect | None


def abandoned_by(review: Review) -> list[Abandoned]:
    """The effects that a review's call would leave behind, newest first. It is empty unless the call is a fork."""
    slots = {g.slot for g in review.shown() if g.reason in (Reason.FORK, Reason.UNDO_FAILED) and g.slot}
    if not slots:
        return []
    rows = Effect.objects.of(review.tenant_id).filter(slot__in=slots).exclude(state=State.FAILED)
    rows = rows.only(*EFFECT_SUMMARY, "undoable").annotate(erased=Q(arguments=None)).order_by("-started", "-slot")
    undos, found = undos_of(review.tenant_id, [effect.slot for effect in rows if effect.undoable]), []
    for effect in rows:
        undo = undos.get(effect.slot)
        if undo and undo.state_now() in _BY_UNDO:
            status, why = _BY_UNDO[undo.state_now()]
        elif why := obstacle(effect, erased=effect.erased):
            status = Status.STANDS
        else:
            status, why = Status.UNDOABLE, "Its undo failed, and can be tried again." if undo else "It can be undone."
        found.append(Abandoned(effect, status, why, undo))
    return found


def undoable(abandoned: list[Abandoned]) -> list[Effect]:
    """What an approval could undo now: nothing, while nobody knows how an earlier undo ended."""
    if any(each.status is Status.IN_DOUBT for each in abandoned):
        return []
    return [each.effect for each in abandoned if each.status is Status.UNDOABLE]


def undos_of(tenant_id: UUID, slots: Iterable[int]) -> dict[int, Effect]:
    """The undo of each of these effects that has one, by the slot of what it undoes."""
    rows = Effect.objects.of(tenant_id).filter(slot__in=[undo_slot(slot) for slot in slots]).only(*EFFECT_SUMMARY)
    return {undo_slot(undo.slot): undo for undo in rows}


def undo_of(effect: Effect) -> Effect | None:
    return None if effect.is_undo else undos_of(effect.tenant_id, [effect.slot]).get(effect.slot)


def may_be_undone(effect: Effect) -> bool:
    return (undo := undo_of(effect)) is not None and undo.state != State.FAILED


def obstacle(effect: Effect, *, erased: bool) -> str:
    """Why an effect cannot be undone; empty if it can. An undo is given what really happened, or is not run."""
    if not effect.undoable:
        return "Its tool had no undo when it ran."
    if effect.state != State.COMMITTED:
        return "It is still running." if effect.state_now() is State.RUNNING else "Nobody knows whether it happened."
    if erased:
        return "Its arguments and result were erased."
    if effect.result is None:
        return "Its result was not recorded."
    if has_stand_in(vault_of(effect.tenant_id).decrypt(effect.result, "result", effect.id)):
        return "Its result was recorded without a private or masked value."
    return ""
