"""The two-person rule: what falls under it, whose votes count, and whether the members can meet it."""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import BigIntegerField, Exists, Func, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Concat, Now

from fence.core.types import UNDECIDED, Ending, Reason
from fence.ids import first_id_at
from fence.models import Effect, Member, Review, Role, Tenant, Vote
from fence.models.effects import UNKNOWN_NOW

# A review with one of these grounds can be approved by owners only.
OWNERS_ONLY = (Reason.CREDENTIAL_REUSE, Reason.LEDGER_ROLLBACK)
_FOR_OWNERS = Q(*(Q(grounds__contains=[[reason]]) for reason in OWNERS_ONLY), _connector=Q.OR)


def needed(tenant: Tenant, row_id: UUID) -> int:
    """How many must approve a review, or agree that an effect failed. For an unknown outcome, give the effect's id."""
    return 2 if is_under_the_rule(tenant, row_id) and row_id not in waived(tenant) else 1


def is_under_the_rule(tenant: Tenant, row_id: UUID) -> bool:
    """Whether it would need two people, but for a waiver."""
    held_over = tenant.two_people_until is not None and row_id < first_id_at(tenant.two_people_until)
    return held_over or tenant.approvers == 2


def waived(tenant: Tenant) -> list[UUID]:
    """The waived reviews and effects for which the members are still too few. A waiver ends with that cause."""
    roles = list(deciders(tenant.id).values_list("role", flat=True)) if tenant.waived else []
    if len(roles) < 2:
        return list(tenant.waived)
    if roles.count(Role.OWNER) < 2:
        return list(Review.objects.of(tenant.id).filter(_FOR_OWNERS, id__in=tenant.waived).values_list("id", flat=True))
    return []


def deciders(tenant_id: UUID, role: Role = Role.REVIEWER) -> QuerySet[Member]:
    """The members with at least this role."""
    return Member.objects.of(tenant_id).filter(role__in=Role.values[: Role.values.index(role) + 1])


def standing_votes(tenant_id: UUID, role: Role = Role.REVIEWER) -> QuerySet[Vote]:
    """The votes of people who have been members ever since, and who have at least this role now."""
    holder = Concat(Value("user:"), Cast("user_id", TextField()), output_field=TextField())
    voter = deciders(tenant_id, role).alias(holder=holder).filter(holder=OuterRef("holder"))
    return Vote.objects.of(tenant_id).filter(Exists(voter.filter(created__lte=OuterRef("created"))))


@dataclass(frozen=True)
class Waiting:
    """Undecided reviews, and effects of unknown outcome. A review of such an effect is listed as the effect."""

    reviews: QuerySet[Review]
    effects: QuerySet[Effect]

    def where(self, condition: Q) -> "Waiting":
        return Waiting(self.reviews.filter(condition), self.effects.filter(condition))

    def count(self) -> int:
        return self.reviews.count() + self.effects.count()

    def oldest(self, most: int) -> list[Review | Effect]:
        reviews = self.reviews.select_related("thread__agent").defer("profile").order_by("id")
        effects = self.effects.select_related("thread__agent").defer("profile", "arguments", "result").order_by("id")
        found: list[Review | Effect] = [*reviews[:most], *effects[:most]]
        return sorted(found, key=lambda row: row.id)[:most]


def in_doubt(tenant_id: UUID) -> Q:
    """The effects that need a person. After a tool's own error, a model may judge, until a call is held for it."""
    waiting = Review.objects.of(tenant_id).filter(state__in=UNDECIDED, expires__gt=Now())
    held_for = waiting.annotate(slot=Func("slots", function="unnest", output_field=BigIntegerField())).values("slot")
    return UNKNOWN_NOW & (~Q(ending=Ending.OWN) | Q(slot__in=held_for))


def waiting(tenant_id: UUID) -> Waiting:
    reviews = Review.objects.of(tenant_id).filter(state__in=UNDECIDED, expires__gt=Now())
    effects = Effect.objects.of(tenant_id).filter(in_doubt(tenant_id))
    return Waiting(reviews.exclude(reason=Reason.OUTCOME_UNKNOWN), effects)


def waiting_for_two(tenant: Tenant) -> Waiting:
    """All that waits and for which `needed` is 2."""
    found = waiting(tenant.id).where(~Q(id__in=waived(tenant)))
    if tenant.approvers == 2:
        return found
    return found.where(Q(id__lt=first_id_at(tenant.two_people_until)) if tenant.two_people_until else Q(id__in=[]))


@dataclass(frozen=True)
class Shortfall:
    role: Role  # which fewer than two members have
    stuck: Waiting


def shortfall(tenant: Tenant) -> Shortfall | None:
    """Why the members cannot meet the rule, if they cannot."""
    if tenant.approvers == 1 and tenant.two_people_until is None:
        return None
    roles, stuck = list(deciders(tenant.id).values_list("role", flat=True)), waiting_for_two(tenant)
    if len(roles) < 2:
        return Shortfall(Role.REVIEWER, stuck) if tenant.approvers == 2 or stuck.count() else None
    if roles.count(Role.OWNER) < 2:
        stuck = Waiting(stuck.reviews.filter(_FOR_OWNERS), stuck.effects.none())
        return Shortfall(Role.OWNER, stuck) if stuck.count() else None
    return None
