"""What is derived from the chain: its tree, its signed head, and counts. And legal holds."""

from django.db import models
from django.utils import timezone

from fence.ids import new_id
from fence.models.base import TenantRow, reference


class Node(TenantRow):
    """The hash of a complete subtree. The lowest levels are not stored, but hashed again from their entries."""

    pk = models.CompositePrimaryKey("tenant_id", "start", "level")
    start = models.BigIntegerField()
    level = models.SmallIntegerField()
    hash = models.BinaryField()


class Checkpoint(TenantRow):
    """A tenant's newest checkpoint. Older ones are of use only in other people's hands."""

    size = models.BigIntegerField()
    note = models.TextField()
    signed = models.DateTimeField(default=timezone.now)
    fault = models.TextField(default="", help_text="Why the tree cannot grow, if what is stored has been altered.")

    class Meta:
        constraints = (models.UniqueConstraint(name="checkpoint_once", fields=("tenant",)),)


class CheckpointKey(TenantRow):
    """A key that rotation made. The first key has no row: it derives from the tenant's secret."""

    key = models.TextField(help_text="The public half, as a signed-note verifier key.")
    wrapped_seed = models.BinaryField(null=True, help_text="Encrypted with the master key. Null once retired.")
    handover = models.TextField()
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = (models.Index(name="checkpointkey_by_tenant", fields=("tenant", "id")),)


class LegalHold(TenantRow):
    """Keeps a thread from being erased. Releasing it deletes the row; the ledger keeps both."""

    id = models.UUIDField(primary_key=True, default=new_id)
    thread = reference("fence.Thread")
    thread_id: int
    created = models.DateTimeField(default=timezone.now)
    placed_by = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(name="legalhold_once", fields=("tenant", "thread")),)


class Tally(TenantRow):
    """One series of a counter. Those of the whole service are filed under the nil tenant."""

    pk = models.CompositePrimaryKey("tenant_id", "name", "labels")
    name = models.TextField()
    labels = models.TextField(help_text="The labels' values, separated by spaces.")
    value = models.FloatField()
