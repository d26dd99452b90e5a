"""What waits for a person: reviews, effects of unknown outcome, and the evidence on each."""

import json
from collections.abc import Iterable
from uuid import UUID

from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast, Now

from fence.core.arguments.compare import Likeness
from fence.core.jsontext import Json
from fence.core.types import UNDECIDED, Reason, State
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.models import Checkpoint, Claim, Effect, Entry, Pause, Review, Role, Ruling, Vote
from fence.queries import approvers, guards

WAITING = Q(state__in=UNDECIDED, expires__gt=Now())


def reviews(tenant_id: UUID) -> QuerySet[Review]:
    return with_rulings(Review.objects.of(tenant_id).select_related("thread__agent"), tenant_id)


def held_for(reasons: Iterable[str]) -> Q:
    """Reviews with any of these among their grounds."""
    return Q(Q(id__in=[]), *(Q(grounds__contains=[[word]]) for word in reasons if word in set(Reason)), _connector=Q.OR)


def with_rulings(rows: QuerySet[Review], tenant_id: UUID) -> QuerySet[Review]:
    """Gives each review `ruled_same`: whether the analyzer found its call to be a repeat."""
    rulings = Ruling.objects.of(tenant_id).filter(review=OuterRef("id"), by_person=False, likeness=Likeness.SAME)
    return rows.annotate(ruled_same=Exists(rulings))


def effects(tenant_id: UUID) -> QuerySet[Effect]:
    """Without their large columns. Each has `has_result`: whether a replay would return one."""
    rows = Effect.objects.of(tenant_id).defer("arguments", "result").select_related("thread__agent")
    return rows.annotate(has_result=Q(result__isnull=False))


def unknown_effects(tenant_id: UUID) -> QuerySet[Effect]:
    return effects(tenant_id).filter(approvers.in_doubt(tenant_id))


def earlier_effects(review: Review, most: int) -> list[Effect]:
    return list(effects(review.tenant_id).filter(slot__in=review.slots[:most]).order_by("started"))


def effects_since(effect: Effect, review: Review, most: int) -> list[Effect]:
    """What a review's thread did between an effect and the review: the held tool's calls first, then the newest."""
    rows = effects(review.tenant_id).filter(thread_id__in={effect.thread_id, review.thread_id})
    later = rows.filter(started__gt=effect.started, started__lt=review.created).exclude(state=State.FAILED)
    return list(later.annotate(other_tool=~Q(tool=review.tool)).order_by("other_tool", "-started")[:most])


def attention(tenant_id: UUID) -> dict[str, Json]:
    """How many reviews are `waiting` and outcomes `unknown`, and in `total`, where a review of one counts once.

    Also the id of a review that is about a `rollback`, and any `fault` in the chain.
    """
    rollback = Min(Cast("id", TextField()), filter=Q(reason=Reason.LEDGER_ROLLBACK))
    waiting = Review.objects.of(tenant_id).filter(WAITING)
    found = waiting.aggregate(waiting=Count("id"), rollback=rollback)
    asked_about = Q(slot__in=waiting.filter(reason=Reason.OUTCOME_UNKNOWN).values("slots__0"))
    doubts = Effect.objects.of(tenant_id).filter(approvers.in_doubt(tenant_id))
    found |= doubts.aggregate(unknown=Count("id"), asked=Count("id", filter=asked_about))
    found["total"] = found["waiting"] + found["unknown"] - found.pop("asked")
    return found | {"fault": Checkpoint.objects.of(tenant_id).values_list("fault", flat=True).first()}


def pauses_over(review: Review) -> list[Pause]:
    """The pauses that would stop a review's call."""
    return guards.pauses_over(review.tenant_id, review.thread.agent_id, review.tool)


def doubted_by(tenant_id: UUID, asking: list[Review]) -> dict[UUID, Effect]:
    """For each of these reviews that asks about an unknown outcome, its effect."""
    slots = {review.id: review.slots[0] for review in asking if review.reason == Reason.OUTCOME_UNKNOWN}
    found = {e.slot: e for e in Effect.objects.of(tenant_id).filter(slot__in=slots.values()).only("slot", "attempts")}
    return {key: found[slot] for key, slot in slots.items()}


def reviews_asking_about(tenant_id: UUID, effect_id: UUID) -> list[UUID]:
    """The undecided reviews that ask whether this effect happened."""
    slot = Effect.objects.of(tenant_id).values_list("slot", flat=True).get(id=effect_id)
    asking = Review.objects.of(tenant_id).filter(state__in=UNDECIDED, reason=Reason.OUTCOME_UNKNOWN, slots__0=slot)
    return list(asking.values_list("id", flat=True))


def votes(tenant_id: UUID, subjects: Iterable[str], role: Role) -> list[Vote]:
    return list(approvers.standing_votes(tenant_id, role).filter(subject__in=subjects))


def reports(tenant_id: UUID, about: list[Effect]) -> list[tuple[Entry, Json]]:
    """`report_entries` with their payloads, which are empty if erased."""
    found = report_entries(tenant_id, about)
    content = payloads(tenant_id, [entry.id for entry in found])
    return [(entry, content.get(entry.id, {})) for entry in found]


def report_entries(tenant_id: UUID, about: list[Effect]) -> list[Entry]:
    """The outcomes and resolutions of one or more effects, oldest first."""
    rows = Entry.objects.of(tenant_id).filter(
        thread_id__in={effect.thread_id for effect in about},
        id__gt=min(effect.entry_id for effect in about),
        effect_id__in=[effect.id for effect in about],
        kind__in=(EntryKind.OUTCOME, EntryKind.RESOLUTION),
    )
    return list(rows.order_by("id").only("effect", "kind", "body"))


def credential_paths(tenant_id: UUID, spent_by: dict[str, int | None]) -> dict[str, str]:
    """The argument that carried each credential, given its digest and the slot of the effect that spent it."""
    claims = Claim.objects.of(tenant_id).filter(digest__in=spent_by, slot__in=[s for s in spent_by.values() if s])
    return {digest.hex: json.loads(path) for digest, path in claims.values_list("digest", "path")}
