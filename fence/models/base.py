"""What all of a tenant's tables share."""

from typing import Any, ClassVar, Self, TypeVar
from uuid import UUID

from django.db import models

_Model = TypeVar("_Model", bound=models.Model)


class UnscopedQuery(RuntimeError):
    pass


class TenantManager(models.Manager[_Model]):
    """Refuses a query that does not say whose rows it wants."""

    def get_queryset(self) -> models.QuerySet[_Model]:
        raise UnscopedQuery(f"Use {self.model.__name__}.objects.of(tenant_id), or .everywhere() in a sweep.")

    def of(self, tenant_id: UUID) -> models.QuerySet[_Model]:
        return self.everywhere().filter(tenant_id=tenant_id)

    def everywhere(self) -> models.QuerySet[_Model]:
        return super().get_queryset()

    def create(self, **fields: Any) -> _Model:
        return self.everywhere().create(**fields)


def reference(to: str, **options: Any) -> Any:
    """A link from a row that is written on every call to one that is never deleted.

    It has no constraint, whose check would share-lock the same tenant row in every transaction.
    """
    return models.ForeignKey(to, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False, **options)


class TenantRow(models.Model):
    tenant = reference("fence.Tenant")
    tenant_id: UUID

    objects: ClassVar[TenantManager[Self]] = TenantManager()

    class Meta:
        abstract = True
