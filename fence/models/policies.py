from django.db import models
from django.utils import timezone

from fence.ids import new_id
from fence.models.base import TenantRow


class PolicyVersion(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    version = models.PositiveIntegerField()
    document = models.TextField(help_text="JSON, in the author's order.")
    author = models.TextField()
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = (models.UniqueConstraint(name="policy_version_once", fields=("tenant", "version")),)
