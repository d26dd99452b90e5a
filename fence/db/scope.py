"""Whose rows the database shows. Row-level security hides all others, whatever a query asks for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from uuid import UUID

from django.db import transaction

EVERY_TENANT = "*"
current: ContextVar[str] = ContextVar("tenant", default="")


@contextmanager
def acting_for(tenant_id: UUID | str) -> Iterator[None]:
    """Querysets are lazy: they must be evaluated inside the block."""
    outer = current.get()
    current.set(str(tenant_id))
    try:
        yield
    finally:
        current.set(outer)


def across_tenants() -> AbstractContextManager[None]:
    """For finding out who is calling, and for sweeps. Keep the block to that one query."""
    return acting_for(EVERY_TENANT)


@contextmanager
def transaction_for(tenant_id: UUID) -> Iterator[None]:
    with acting_for(tenant_id), transaction.atomic():
        yield
