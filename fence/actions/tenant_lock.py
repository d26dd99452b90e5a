"""The lock on a tenant's own row, for changes to who may act for it."""

from uuid import UUID

from fence.errors import conflict
from fence.models import Tenant


def lock_owners(tenant_id: UUID) -> Tenant:
    """Without this, two owners could each remove the other and both see one remaining."""
    tenant = Tenant.objects.select_for_update(no_key=True).get(id=tenant_id)
    if tenant.closed:
        raise conflict("tenant_closed", "The tenant has been closed.")
    return tenant
