"""Deciding which notices are owed. Each is a row, written with the review that it is about."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone

from fence.actions import jobs
from fence.core import limits
from fence.core.types import UNDECIDED, ReviewState
from fence.models import Agent, Alert, Delivery, Destination, Review, Tenant
from fence.queries import listings

WINDOW = timedelta(seconds=limits.NOTICE_WINDOW_SECONDS)
# A wake-up that waited this long in the queue is dropped, since the sweep has sent another by then.
_MESSAGE_SECONDS = 10


def review_waits(review: Review) -> None:
    """Owes each destination a notice. Call it in the transaction in which the review starts to wait for a person."""
    tenant_id, now = review.tenant_id, timezone.now()
    # Locked, or racing calls would each find room under the bound.
    destinations = list(
        Destination.objects.of(tenant_id).filter(paused=False).order_by("id").select_for_update(no_key=True)
    )
    if not destinations:
        return
    agent_id, data, owed = review.thread.agent_id, _about_review(review), []
    for destination in destinations:
        delivery = partial(Delivery, tenant_id=tenant_id, destination=destination, created=now)
        if _has_room(destination, agent_id, now):
            about = {"review_id": review.id, "agent_id": agent_id, "data": data}
            owed.append(delivery(event=Delivery.Event.WAITING, due=now, **about))
        elif due := _backlog_due(destination, now):
            owed.append(delivery(event=Delivery.Event.BACKLOG, due=due))
    _owe(tenant_id, owed)


def review_changed(review: Review) -> None:
    """Owes Slack an update, and each webhook one notice when the review stops waiting, so that a run can be resumed.

    No flood bound applies: a run whose notice was held back would wait for ever.
    """
    update_slack(review.tenant_id, [review.id])
    if review.state in (*UNDECIDED, ReviewState.USED):
        return
    tenant_id, now = review.tenant_id, timezone.now()
    if webhooks := _kept(tenant_id, [Destination.Kind.WEBHOOK.value]):
        data = _about_review(review) | {"state": str(review.state)}
        about = {"review_id": review.id, "agent_id": review.thread.agent_id, "data": data, "created": now, "due": now}
        delivery = partial(Delivery, tenant_id=tenant_id, event=Delivery.Event.DECIDED, **about)
        _owe(tenant_id, [delivery(destination=webhook) for webhook in webhooks])


def update_slack(tenant_id: UUID, review_ids: list[UUID]) -> None:
    """Owes an update to the message of each of these reviews that has one, or is still to get one.

    A destination's deliveries are sent one at a time, so an update cannot overtake a message that is on its way.
    """
    query = """SELECT notice.id, notice.destination_id, notice.review_id
        FROM fence_destination app JOIN fence_delivery notice ON notice.destination_id = app.id
        WHERE app.tenant_id = %s AND app.kind = 'slack_app' AND notice.review_id = ANY(%s)
          AND notice.event = 'review.waiting' FOR KEY SHARE OF app"""
    for notice in Delivery.objects.of(tenant_id).raw(query, [tenant_id, review_ids]):
        follow_up(tenant_id, notice.destination_id, Delivery.Event.UPDATE, notice.review_id, {})


def follow_up(tenant_id: UUID, destination_id: UUID, event: str, review_id: UUID | None, data: dict[str, str]) -> None:
    """Owes one of `Delivery.FOLLOW_UPS`."""
    now = timezone.now()
    about = {"event": event, "review_id": review_id, "data": data, "created": now, "due": now}
    _owe(tenant_id, [Delivery(tenant_id=tenant_id, destination_id=destination_id, **about)])


def alert_raised(alert: Alert) -> None:
    """Owes each destination a notice, in the alert's transaction. Alerts are bounded where they are raised."""
    tenant_id, now = alert.tenant_id, timezone.now()
    data = about_tenant(tenant_id) | {
        "url": f"{settings.ACRFENCE_PUBLIC_URL}/alerts/{alert.id}",
        "alert": str(alert.id),
        "kind": str(alert.kind),
        "agent": str(alert.agent_id),
        "agent_name": alert.agent.name,
        "tool": alert.tool,
        "summary": alert.summary,
    }
    about = {"event": Delivery.Event.ALERT, "agent_id": alert.agent_id, "data": data, "created": now, "due": now}
    destinations = _kept(tenant_id, Destination.Kind.values)
    _owe(tenant_id, [Delivery(tenant_id=tenant_id, destination=destination, **about) for destination in destinations])


def _kept(tenant_id: UUID, kinds: list[str]) -> list[Destination]:
    """The destinations of these kinds that are not paused, locked only against being removed.

    A stronger lock could deadlock: a transaction that closes several reviews takes it between them, and another that
    opens one of those reviews takes it afterwards.
    """
    query = "SELECT id FROM fence_destination WHERE tenant_id = %s AND kind = ANY(%s) AND NOT paused FOR KEY SHARE"
    return list(Destination.objects.of(tenant_id).raw(query, [tenant_id, kinds]))


def _about_review(review: Review) -> dict[str, Any]:
    agent = Agent.objects.of(review.tenant_id).get(id=review.thread.agent_id)
    return about_tenant(review.tenant_id) | {
        "url": listings.review_url(review.id),
        "review": str(review.id),
        "reason": str(review.reason),
        "agent": str(agent.id),
        "agent_name": agent.name,
        "thread": str(review.thread_id),
        "tool": review.tool,
        "expires": review.expires.isoformat(),
    }


def _owe(tenant_id: UUID, owed: list[Delivery]) -> None:
    """A destination hears of each event of a review once, so an approval that later expires gives no second notice."""
    if owed:
        Delivery.objects.of(tenant_id).bulk_create(owed, ignore_conflicts=True)
        transaction.on_commit(partial(wake_worker, tenant_id))


def about_tenant(tenant_id: UUID) -> dict[str, Any]:
    name = Tenant.objects.values_list("name", flat=True).get(id=tenant_id)
    url = f"{settings.ACRFENCE_PUBLIC_URL}/t/{tenant_id}/inbox"
    return {"tenant": str(tenant_id), "tenant_name": name, "url": url}


def wake_worker(tenant_id: UUID) -> None:
    jobs.wake("fence.tasks.send_notices", tenant_id, expires=_MESSAGE_SECONDS)


def _has_room(destination: Destination, agent_id: UUID, now: datetime) -> bool:
    """One agent cannot use up the room, so its flood does not hide another's review."""
    most = limits.NOTICES_TO_PROGRAMS if destination.kind == Destination.Kind.WEBHOOK else limits.NOTICES_TO_PEOPLE
    recent = Delivery.objects.of(destination.tenant_id).filter(
        destination=destination, event=Delivery.Event.WAITING, created__gt=now - WINDOW
    )
    counts = recent.aggregate(all=Count("id"), own=Count("id", filter=Q(agent_id=agent_id)))
    return bool(counts["own"] < most and counts["all"] < most * limits.FLOODING_AGENTS)


def _backlog_due(destination: Destination, now: datetime) -> datetime | None:
    """When to send a backlog notice: at most one a window. None if an unsent one will count this review too."""
    earlier = Delivery.objects.of(destination.tenant_id).filter(destination=destination, event=Delivery.Event.BACKLOG)
    last = earlier.order_by("-created").first()
    if last is not None and last.attempted is None and last.state == Delivery.State.PENDING:
        return None
    return max(now, last.attempted + WINDOW) if last and last.attempted else now
