"""Creating a tenant, and its settings."""

import os
from dataclasses import dataclass

from django.utils import timezone

from fence.actions.access import announcements
from fence.actions.access.tokens import create_token
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.db.scope import across_tenants, transaction_for
from fence.errors import invalid
from fence.ids import new_id
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Role, Tenant
from fence.names import check_name
from fence.vault import wrap


@dataclass(frozen=True)
class NewTenant:
    tenant: Tenant
    admin_token: str


def create_tenant(name: str) -> NewTenant:
    """A tenant made by the operator, with an owner's token."""
    tenant_id = new_id()
    operator = Actor.system(tenant_id, "operator")
    with transaction_for(tenant_id):
        tenant = found_tenant(operator, name)
        return NewTenant(tenant, create_token(operator, "admin", Role.OWNER).secret)


def found_tenant(founder: Actor, name: str) -> Tenant:
    """An empty tenant with the founder's `tenant_id`. Give it an owner in the same transaction."""
    with transaction_for(founder.tenant_id):
        secret = wrap(founder.tenant_id, os.urandom(32))
        tenant = Tenant.objects.create(id=founder.tenant_id, name=check_name(name, "name"), wrapped_secret=secret)
        entries.append(founder, EntryKind.TENANT, {"action": "created", "name": tenant.name})
        return tenant


def update_tenant(actor: Actor, *, name: str | None = None, approvers: int | None = None) -> Tenant:
    actor.require(Role.OWNER, "change the tenant's settings")
    if approvers not in (None, 1, 2):
        raise invalid("`approvers` must be 1 or 2.")
    with transaction_for(actor.tenant_id):
        tenant = lock_owners(actor.tenant_id)
        weakened = (tenant.approvers, approvers) == (2, 1)
        tenant.name = tenant.name if name is None else check_name(name, "name")
        tenant.approvers = approvers or tenant.approvers
        tenant.two_people_until = timezone.now() if weakened else tenant.two_people_until
        tenant.save(update_fields=["name", "approvers", "two_people_until"])
        data = {"action": "changed", "name": tenant.name, "approvers": tenant.approvers}
        entry_id = entries.append(actor, EntryKind.TENANT, data)
        if weakened:
            text = f"{actor.name} switched off the two-person rule. Calls that were already waiting still need two."
            announcements.tell_others(actor, entry_id, text)
        return tenant


def enter_restore() -> None:
    """Say in each tenant's ledger that the operator has restored the database from a backup."""
    with across_tenants():
        tenant_ids = list(Tenant.objects.values_list("id", flat=True))
    for tenant_id in tenant_ids:
        with transaction_for(tenant_id):
            entries.append(Actor.system(tenant_id, "operator"), EntryKind.TENANT, {"action": "restored"})
