"""Legal holds. Nothing is erased from a held thread, or from a thread that shares its history."""

from uuid import UUID

from django.db.models import Min

from fence.actors import Actor
from fence.db import sql
from fence.db.scope import transaction_for
from fence.errors import conflict
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import LegalHold, Role, Tenant, Thread
from fence.queries import listings, threads
from fence.store.claims import masked
from fence.vault import vault_of


def lock(tenant_id: UUID, *families: int) -> None:
    """Keeps the tenant's holds as they are until the transaction ends, and keeps calls out of these families."""
    sql.lock(tenant_id, [vault_of(tenant_id).number("legal holds"), *families])


def place(actor: Actor, thread_id: int, note: str = "") -> LegalHold:
    """Nothing of the thread is erased after this returns. Holding a thread that has a hold changes nothing."""
    actor.require(Role.OWNER, "place a legal hold")
    tenant_id = actor.tenant_id
    with transaction_for(tenant_id):
        lock(tenant_id)
        thread, _ = threads.with_family(tenant_id, thread_id)
        if Tenant.objects.get(id=tenant_id).closed:
            raise conflict("tenant_closed", "The tenant was closed just now, and its payloads are being erased.")
        holds = LegalHold.objects.of(tenant_id)
        hold, made = holds.get_or_create(tenant_id=tenant_id, thread=thread, defaults={"placed_by": actor.name})
        if made:
            _enter(actor, thread, "placed", note)
        return hold


def release(actor: Actor, hold_id: str | UUID) -> None:
    """Retention then erases what it had passed over. An erasure that a person asked for must be asked for again."""
    actor.require(Role.OWNER, "release a legal hold")
    tenant_id = actor.tenant_id
    with transaction_for(tenant_id):
        lock(tenant_id)
        hold = listings.one(LegalHold.objects.of(tenant_id).select_related("thread"), hold_id, "legal hold")
        thread = hold.thread
        hold.delete()
        begun = Thread.objects.of(tenant_id).filter(family=thread.family).aggregate(at=Min("created"))["at"]
        Tenant.objects.filter(id=tenant_id, erased_before__gt=begun).update(erased_before=begun)
        _enter(actor, thread, "released", "")


def require_none(tenant_id: UUID) -> None:
    """For closing a tenant, which erases everything. Call it first in that transaction, since it takes a lock."""
    lock(tenant_id)
    if hold := LegalHold.objects.of(tenant_id).select_related("thread").first():
        raise conflict(
            "legal_hold", f"The thread “{hold.thread.name}” is under a legal hold. Release every hold first."
        )


def _enter(actor: Actor, thread: Thread, action: str, note: str) -> None:
    data = {"action": action, "agent": thread.agent_id, "thread": str(thread.id), "thread_name": thread.name}
    entries.append(actor, EntryKind.LEGAL_HOLD, data, {"note": masked(actor.tenant_id, note)} if note else None)
