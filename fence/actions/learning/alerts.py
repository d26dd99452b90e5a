"""Raising and dismissing alerts."""

from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from fence import live
from fence.actions.notices import owing
from fence.actors import Actor
from fence.core import limits
from fence.core.learning.alerts import Anomaly
from fence.db.scope import transaction_for
from fence.ids import first_id_at
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Alert, Role
from fence.queries import listings

# While behaviour goes on, an alert that nobody has dismissed stands for it this long. Then it is raised again.
_STANDS = timedelta(hours=1)


def raise_alert(tenant_id: UUID, agent_id: UUID, anomaly: Anomaly) -> Alert | None:
    """Call it under the tenant's lock for learning. None if open alerts say enough already."""
    recent = Alert.objects.of(tenant_id).filter(id__gte=first_id_at(timezone.now() - _STANDS), dismissed=None)
    standing = list(recent.filter(agent_id=agent_id, kind=anomaly.kind).values_list("tool", flat=True))
    if anomaly.tool in standing or len(standing) >= limits.ALERTS_OF_A_KIND:
        return None
    alert = Alert(tenant_id=tenant_id, agent_id=agent_id, **anomaly._asdict())
    alert.save(force_insert=True)
    _enter(Actor.system(tenant_id, "baselines"), alert, "raised")
    owing.alert_raised(alert)
    return alert


def dismiss_alert(actor: Actor, alert_id: str | UUID) -> Alert:
    """Dismissing twice is harmless. If the behaviour goes on, it raises a new alert."""
    actor.require(Role.REVIEWER, "dismiss an alert")
    with transaction_for(actor.tenant_id):
        alert = listings.one(Alert.objects.of(actor.tenant_id).select_for_update(), alert_id, "alert")
        if alert.dismissed is None:
            alert.dismissed, alert.dismissed_by = timezone.now(), actor.name
            alert.save(update_fields=["dismissed", "dismissed_by"])
            _enter(actor, alert, "dismissed")
        return alert


def _enter(actor: Actor, alert: Alert, action: str) -> None:
    about = {"alert": alert.id, "agent": alert.agent_id, "agent_name": alert.agent.name, "tool": alert.tool or None}
    found = {"reason": str(alert.kind), "summary": alert.summary, "evidence": list(map(str, alert.evidence))}
    entries.append(actor, EntryKind.ALERT, {"action": action, **about, **found})
    live.announce(live.tenant_group(alert.tenant_id), "alert.changed")
