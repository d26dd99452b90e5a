"""How a tenant is set up: its people, agents, policy versions and notice destinations."""

from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from fence.models import Agent, AgentKey, Announcement, Delivery, Destination, Invitation, Member, PolicyVersion
from fence.models.base import TenantRow


def memberships(user_id: int) -> list[Member]:
    """A person's, oldest first, each with `has_announcements`. Call it inside `across_tenants`."""
    unread = Announcement.objects.everywhere().filter(tenant=OuterRef("tenant"), user_id=user_id, dismissed=False)
    own = Member.objects.everywhere().filter(user_id=user_id).annotate(has_announcements=Exists(unread))
    return list(own.select_related("tenant", "user").order_by("created"))


def tenant_holding(model: type[TenantRow], key: object, among: list[UUID]) -> UUID | None:
    """Which of these tenants has the row. Call it inside `across_tenants`."""
    return model.objects.everywhere().filter(pk=key, tenant_id__in=among).values_list("tenant_id", flat=True).first()


def is_member(tenant_id: UUID, user_id: int) -> bool:
    return Member.objects.of(tenant_id).filter(user_id=user_id).exists()


def emails_by_holder(tenant_id: UUID) -> dict[str, str]:
    return {f"user:{pk}": email for pk, email in Member.objects.of(tenant_id).values_list("user_id", "user__email")}


def open_invitations(tenant_id: UUID) -> QuerySet[Invitation]:
    return Invitation.objects.of(tenant_id).filter(expires__gt=timezone.now()).order_by("-id")


def observed_agents(tenant_id: UUID) -> set[str]:
    """The names of the agents that are in observe mode."""
    return set(Agent.objects.of(tenant_id).filter(observe=True).values_list("name", flat=True))


def agent_names(tenant_id: UUID) -> dict[UUID, str]:
    return dict(Agent.objects.of(tenant_id).order_by("name").values_list("id", "name"))


def keys_of(tenant_id: UUID, agents: list[Agent]) -> QuerySet[AgentKey]:
    return AgentKey.objects.of(tenant_id).filter(agent__in=agents)


def live_key_counts(tenant_id: UUID, agents: list[Agent]) -> dict[UUID, int]:
    return dict(keys_of(tenant_id, agents).filter(revoked=None).values_list("agent").annotate(Count("id")))


def policy_version(tenant_id: UUID, number: int | None = None) -> PolicyVersion | None:
    """The version with this number, or without a number the newest."""
    rows = PolicyVersion.objects.of(tenant_id).order_by("-version")
    return (rows if number is None else rows.filter(version=number)).first()


def destinations(tenant_id: UUID) -> QuerySet[Destination]:
    """Oldest first, each with `last`: the state of the delivery whose attempt ended last.

    Any state but `delivered` means that the attempt failed, whether a retry is waiting, under way or dropped.
    """
    ended = Q(in_hand=False, attempts__gt=0) | Q(attempts__gt=1)
    tried = Delivery.objects.of(tenant_id).filter(ended, destination=OuterRef("id"))
    tried = tried.exclude(event__in=Delivery.FOLLOW_UPS)  # One may fail only because its message was deleted.
    last = Subquery(tried.order_by("-attempted").values("state")[:1])
    return Destination.objects.of(tenant_id).annotate(last=last).order_by("id")
