"""The ledger. The database refuses to change or remove an entry or a link."""

from uuid import UUID

from django.db import models
from django.db.models import Q

from fence.models.base import TenantRow, reference


class Entry(TenantRow):
    """`body` is the record, byte for byte as it is hashed. The other columns repeat parts of it for searching."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField()
    kind = models.TextField()
    body = models.BinaryField()
    agent = reference("fence.Agent", null=True)
    agent_id: UUID | None
    thread = reference("fence.Thread", null=True)
    thread_id: int | None
    effect = reference("fence.Effect", null=True)
    effect_id: UUID | None
    review = reference("fence.Review", null=True)
    review_id: UUID | None
    tool = models.TextField()
    verdict = models.TextField()
    reason = models.TextField()

    class Meta:
        indexes = (
            models.Index(name="entry_by_tenant", fields=("tenant", "id")),
            models.Index(name="entry_by_thread", fields=("thread", "id")),
            models.Index(name="entry_keys", fields=("tenant", "id"), condition=Q(kind="key")),
            models.Index(
                name="entry_stopped",
                fields=("tenant", "verdict", "id"),
                condition=Q(verdict__in=("replay", "wait", "hold", "block")),
            ),
        )


class Payload(TenantRow):
    """What an entry is about, encrypted. Deleting it erases the content and leaves the chain whole."""

    id = models.UUIDField(primary_key=True, help_text="The entry's.")
    shown = models.BinaryField(help_text="The salt, then the masked JSON whose digest is in the entry.")
    private = models.BinaryField(null=True, help_text="What it takes to decide the call again. Never exported.")


class Unsealed(TenantRow):
    """An entry that is durable but not chained yet."""

    entry = reference("fence.Entry")
    entry_id: UUID

    class Meta:
        indexes = (models.Index(name="unsealed_by_tenant", fields=("tenant", "id")),)


class Link(TenantRow):
    """An entry's place in its tenant's chain. Positions count from 0, without gaps."""

    pk = models.CompositePrimaryKey("tenant_id", "position")
    position = models.BigIntegerField()
    entry = reference("fence.Entry")
    entry_id: UUID
    hash = models.BinaryField()

    class Meta:
        constraints = (models.UniqueConstraint(name="link_once", fields=("entry",)),)
