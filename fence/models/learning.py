"""What is learnt from the ledger off the request path: the tools seen, each agent's baseline, and alerts."""

from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from fence.core.learning.alerts import TITLES, AlertKind
from fence.ids import new_id
from fence.models.base import TenantRow, reference


class LearningProgress(TenantRow):
    position = models.BigIntegerField(default=0, help_text="Of the next entry to learn from, in the tenant's chain.")

    class Meta:
        constraints = (models.UniqueConstraint(name="learning_progress_once", fields=("tenant",)),)


class SeenTool(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.TextField()
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()
    usage = models.BinaryField(help_text="A ToolUsage, encrypted: like a profile it has field names, and no value.")

    class Meta:
        constraints = (models.UniqueConstraint(name="seen_tool_once", fields=("tenant", "name")),)


class AgentBaseline(TenantRow):
    pk = models.CompositePrimaryKey("tenant_id", "agent_id")
    agent = reference("fence.Agent")
    agent_id: UUID
    document = models.TextField(help_text="A Baseline, as JSON.")


class Alert(TenantRow):
    """Odd behaviour of one agent. It stops nothing."""

    id = models.UUIDField(primary_key=True, default=new_id)
    agent = reference("fence.Agent")
    agent_id: UUID
    kind = models.TextField(choices=[(kind.value, kind.value) for kind in AlertKind])
    tool = models.TextField(help_text="Empty if it is about the agent as a whole.")
    summary = models.TextField()
    evidence = ArrayField(models.UUIDField(), help_text="Ledger entries, oldest first.")
    created = models.DateTimeField(default=timezone.now)
    dismissed = models.DateTimeField(null=True)
    dismissed_by = models.TextField(default="")

    class Meta:
        indexes = (
            models.Index(name="alert_by_tenant", fields=("tenant", "id")),
            models.Index(name="alert_open", fields=("tenant", "id"), condition=Q(dismissed=None)),
        )

    @property
    def title(self) -> str:
        return TITLES[AlertKind(self.kind)]
