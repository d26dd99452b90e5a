"""What the frame around every page shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from fence.db.scope import acting_for
from fence.models import Announcement, Member
from fence.queries import alerts, approvers, inbox

_MOST_ANNOUNCED = 5

# (name, the name of its page, icon, the key that follows `g`, the other addresses that belong to it)
_SECTIONS = (
    ("Inbox", "inbox", "inbox", "i", ("reviews", "effects")),
    ("Alerts", "alerts", "alert", "a", ()),
    ("Threads", "threads", "threads", "t", ()),
    ("Tools", "tools", "tools", "u", ()),
    ("Overview", "overview", "overview", "o", ()),
    ("Ledger", "ledger", "ledger", "l", ()),
    ("Members", "members", "members", "m", ()),
    ("Settings", "settings", "settings", "s", ()),
)
_ROLLED_BACK = {
    "title": "The ledger was rolled back.",
    "text": "An agent holds a receipt that this database has no record of, so actions may be missing from it.",
}
_ALTERED = {
    "title": "The ledger was altered.",
    "text": "What is stored no longer matches its hashes, so no new checkpoint can be signed.",
}


@dataclass
class Attention:
    """The inbox count and the ledger alarm. They are lazy, so a page that shows neither runs no query."""

    tenant_id: UUID

    @cached_property
    def now(self) -> dict[str, Any]:
        """The counts of `queries.inbox.attention`, and an `alarm` while the ledger cannot be trusted."""
        with acting_for(self.tenant_id):
            found = inbox.attention(self.tenant_id) | {"alerts": alerts.alerts(self.tenant_id, is_open=True).count()}
        alarm = None
        if found["rollback"]:
            alarm = _ROLLED_BACK | {"url": reverse("review", args=[self.tenant_id, found["rollback"]])}
        elif found["fault"]:
            alarm = _ALTERED | {"url": reverse("ledger", args=[self.tenant_id])}
        counts = {name: found[name] for name in ("waiting", "unknown", "total", "alerts")}
        return counts | {"alarm": alarm}


@dataclass
class Announced:
    """What a member is told above every page. Lazy, like `Attention`."""

    member: Member

    @cached_property
    def unread(self) -> list[Announcement]:
        """The oldest few, so that an owner cannot push one out of sight with later ones."""
        if not getattr(self.member, "has_announcements", True):
            return []
        own = Announcement.objects.of(self.member.tenant_id).filter(user_id=self.member.user_id, dismissed=False)
        with acting_for(self.member.tenant_id):
            return list(own.order_by("id")[:_MOST_ANNOUNCED])

    @cached_property
    def shortfall(self) -> approvers.Shortfall | None:
        with acting_for(self.member.tenant_id):
            return approvers.shortfall(self.member.tenant)


def context(request: HttpRequest) -> dict[str, Any]:
    tenancy = getattr(request, "tenancy", None)
    member = tenancy.member if tenancy else None
    theme = request.COOKIES.get("theme")
    opened = request.path.removeprefix(f"/t/{member.tenant_id}/").partition("/")[0] if member else ""
    sections = [
        {"name": name, "page": page, "icon": icon, "key": key, "current": opened in (page, *others)}
        for name, page, icon, key, others in _SECTIONS
    ]
    return {
        "tenant_id": member and member.tenant_id,
        "shell": {
            "member": member,
            "memberships": tenancy.memberships if tenancy else [],
            "attention": Attention(member.tenant_id) if member else None,
            "announced": Announced(member) if member else None,
            "sections": sections,
            "theme": theme if theme in ("light", "dark") else "",
            "url": settings.ACRFENCE_PUBLIC_URL,
            "signup": settings.ACRFENCE_SIGNUP,
            "mail": bool(settings.EMAIL_HOST),
            "oidc": bool(settings.ACRFENCE_OIDC),
        },
    }
