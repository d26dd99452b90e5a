"""What limits have been charged, and what is paused."""

from uuid import UUID

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from fence.ids import new_id
from fence.models.base import TenantRow, reference


class ExactNumberField(models.TextField):
    """Postgres's `numeric`, of any size. Only SQL does arithmetic on it."""

    def db_type(self, connection: object) -> str:
        return "numeric"


class Charge(TenantRow):
    """What one effect added to one limit. It outlives erasure."""

    pk = models.CompositePrimaryKey("tenant_id", "counter", "scope", "at")
    counter = models.BigIntegerField(help_text="A digest of `Limit.counter`.")
    scope = models.BigIntegerField(help_text="A thread's id, or a digest of the agent or of the field's value.")
    at = models.DateTimeField(help_text="Rises strictly within a scope.")
    slot = models.BigIntegerField()
    amount = ExactNumberField()
    total = ExactNumberField(help_text="Of the scope's charges up to this one, so that a period's sum takes two rows.")
    returned = models.BooleanField(help_text="Its effect failed.")

    class Meta:
        indexes = (
            models.Index(name="charge_by_slot", fields=("slot",)),
            models.Index(name="charge_by_time", fields=("tenant", "counter", "at")),
            models.Index(
                name="charge_returned", fields=("tenant", "counter", "scope", "at"), condition=Q(returned=True)
            ),
        )


class Fill(TenantRow):
    """A limit's counter that is still being given the earlier effects. Calls under it wait until this row is gone."""

    id = models.UUIDField(primary_key=True, default=new_id)
    counter = models.BigIntegerField(help_text="A digest of `Limit.counter`.")
    created = models.DateTimeField(db_default=Now())
    holder = models.UUIDField(null=True, help_text="Names the lease, so that a worker notices when it has lost it.")
    lease_until = models.DateTimeField()

    class Meta:
        constraints = (models.UniqueConstraint(name="fill_once", fields=("tenant", "counter")),)


class Uncounted(TenantRow):
    """How many earlier effects a counter's last fill had to leave out, because they were erased or unreadable."""

    pk = models.CompositePrimaryKey("tenant_id", "counter")
    counter = models.BigIntegerField()
    effects = models.IntegerField()
    newest = models.DateTimeField(help_text="When the last of them started. A period that begins later lacks none.")


class Pause(TenantRow):
    """Stops one agent, one tool, or one tool of one agent. Lifting it deletes the row; the ledger keeps both."""

    id = models.UUIDField(primary_key=True, default=new_id)
    agent = reference("fence.Agent", null=True)
    agent_id: UUID | None
    tool = models.TextField(default="", help_text="Empty for every tool.")
    created = models.DateTimeField(default=timezone.now)
    paused_by = models.TextField()

    class Meta:
        constraints = (
            models.UniqueConstraint(name="pause_once", fields=("tenant", "agent", "tool"), nulls_distinct=False),
        )
