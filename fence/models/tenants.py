"""Tenants, and who may act for them."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from fence.ids import new_id
from fence.models.base import TenantRow


class Role(models.TextChoices):
    """Each role can do all that the ones after it can."""

    OWNER = "owner"
    REVIEWER = "reviewer"
    AUDITOR = "auditor"


class Tenant(models.Model):
    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.TextField()
    created = models.DateTimeField(default=timezone.now)
    wrapped_secret = models.BinaryField(help_text="The root of the tenant's keys, encrypted with the master key.")
    policy_id = models.UUIDField(null=True, help_text="The policy version in force.")
    approvers = models.PositiveSmallIntegerField(default=1, help_text="People who must agree before a held call runs.")
    two_people_until = models.DateTimeField(
        null=True, help_text="When `approvers` last fell to 1. Reviews and effects from before then still need two."
    )
    waived = ArrayField(
        models.UUIDField(), default=list, db_default=[], help_text="Reviews and effects for which one person is enough."
    )
    exported = models.UUIDField(null=True, help_text="The entry of the newest whole bundle that was sent to its end.")
    closed = models.DateTimeField(null=True)
    retention_days = models.PositiveIntegerField(null=True, help_text="The age at which payloads are erased.")
    erased_before = models.DateTimeField(null=True, help_text="No payload is older, so a sweep need not look there.")

    class Meta:
        constraints = (models.CheckConstraint(name="tenant_approvers", condition=models.Q(approvers__in=(1, 2))),)


class Agent(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.TextField()
    created = models.DateTimeField(default=timezone.now)
    observe = models.BooleanField(default=False, help_text="Let every call run, and record what would be stopped.")

    class Meta:
        constraints = (models.UniqueConstraint(name="agent_name", fields=("tenant", "name")),)


class AgentKey(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="+")
    public_key = models.BinaryField()
    created = models.DateTimeField(default=timezone.now)
    revoked = models.DateTimeField(null=True)
    last_used = models.DateTimeField(null=True, help_text="To within a minute.")

    class Meta:
        # A revoked key must not come back under a new id.
        constraints = (models.UniqueConstraint(name="agent_key_once", fields=("tenant", "public_key")),)


class Token(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.TextField()
    role = models.TextField(choices=Role)
    digest = models.BinaryField(unique=True)
    holder = models.TextField(help_text="Who stands behind it. A person and their tokens count as one approver.")
    created = models.DateTimeField(default=timezone.now)
    revoked = models.DateTimeField(null=True)
    last_used = models.DateTimeField(null=True, help_text="To within a minute.")

    class Meta:
        indexes = (models.Index(name="token_by_tenant", fields=("tenant", "id")),)
        constraints = (models.CheckConstraint(name="token_role", condition=models.Q(role__in=Role.values)),)


class Member(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    role = models.TextField(choices=Role)
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = (
            models.UniqueConstraint(name="member_once", fields=("tenant", "user")),
            models.CheckConstraint(name="member_role", condition=models.Q(role__in=Role.values)),
        )
