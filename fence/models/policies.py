import json
from typing import Any, Self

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

    @classmethod
    def from_db(cls, *arguments: Any, **options: Any) -> Self:
        """An agent's limit is saved with its `per`. One without is from release 0.2, where that meant the tenant."""
        row = super().from_db(*arguments, **options)
        if '"agents"' in vars(row).get("document", ""):
            document = json.loads(row.document)
            for rules in (rules for own in document.get("agents", {}).values() for rules in own["tools"].values()):
                for limit in rules.get("limits", ()):
                    limit.setdefault("per", "tenant")
            row.document = json.dumps(document)
        return row
