"""Sending the notices that are owed: claim a row, send with no transaction open, record how it went."""

import logging
import random
import smtplib
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from uuid import UUID

from django.conf import settings
from django.db import connection
from django.utils import timezone
from django.utils.module_loading import import_string

from fence import outbound
from fence.actions import jobs
from fence.actions.notices import destinations, formats, owing
from fence.actors import Actor
from fence.core import limits
from fence.core.types import UNDECIDED
from fence.db.scope import across_tenants, acting_for, transaction_for
from fence.errors import Refused
from fence.ids import new_id
from fence.models import Delivery, Destination, Review, Role

log = logging.getLogger(__name__)

_Event, _State = Delivery.Event, Delivery.State

# Seconds before each further attempt. Together they about fill the day that a review waits.
_BACKOFF = (5, 30, 120, 600, 1_800, 7_200, 18_000, 36_000)
_REQUEST_SECONDS = 15
# Longer than an attempt can take, with a mail server that is slow at every step.
_LEASE = timedelta(minutes=3)
# One task's turn, after which other tenants' tasks go first.
_TURN_SECONDS = 20
_KEPT = timedelta(days=30)
_PRUNED_ROWS = 5_000


@dataclass(frozen=True)
class Result:
    detail: str
    delivered: bool = False
    final: bool = False  # another attempt would end the same way
    dropped: bool = False  # there was nothing to send
    gone: bool = False  # the destination wants no more
    wait: float = 0  # seconds that the receiver asked for
    posted: dict[str, str] | None = None  # see `Delivery.posted`


def send_due(tenant_id: UUID) -> None:
    """Sends a tenant's due notices. Safe to run twice, or on several workers at once."""
    _LOOP.work(tenant_id, lambda: _claim(tenant_id), _TURN_SECONDS)


def send_test(actor: Actor, destination_id: str | UUID) -> Delivery:
    """One attempt, at once, even while the destination is paused. Call it outside a transaction."""
    actor.require(Role.OWNER, "send a test notification")
    tenant_id, now = actor.tenant_id, timezone.now()
    with transaction_for(tenant_id):
        destination = destinations.lock(tenant_id, destination_id)
        tests = Delivery.objects.of(tenant_id).filter(destination=destination, event=_Event.TEST)
        if tests.filter(created__gt=now - owing.WINDOW).count() >= limits.NOTICES_TO_PEOPLE:
            raise Refused(429, "rate_limited", "This destination has had many tests. Try again in a few minutes.")
        data = owing.about_tenant(tenant_id)
        delivery = Delivery(tenant_id=tenant_id, destination=destination, event=_Event.TEST, data=data, created=now)
        _lease(delivery, now)
    _LOOP.attempt(delivery)
    return delivery


def sweep() -> None:
    """Wakes a worker for retries, and for what a lost message or a dead worker left."""
    due = Delivery.objects.everywhere().filter(state=_State.PENDING, due__lte=timezone.now())
    with across_tenants():
        tenants = list(due.values_list("tenant_id", flat=True).distinct())
    for tenant_id in tenants:
        owing.wake_worker(tenant_id)


def prune() -> int:
    rows = Delivery.objects.everywhere()
    old = rows.filter(id__lt=new_id((timezone.now() - _KEPT).timestamp())).values("id")[:_PRUNED_ROWS]
    with across_tenants():
        return rows.filter(id__in=old).delete()[0]


def _claim(tenant_id: UUID) -> Delivery | None:
    """Leases the next due delivery, one at a time for each destination."""
    locked = {row.id: row for row in Destination.objects.of(tenant_id).order_by("id").select_for_update(no_key=True)}
    now, pending = timezone.now(), Delivery.objects.of(tenant_id).filter(state=_State.PENDING)
    leased = pending.filter(in_hand=True, due__gt=now).exclude(event=_Event.TEST)
    busy = set(leased.values_list("destination_id", flat=True))
    if len(busy) >= jobs.share(4):
        return None
    # First attempts come first: a dead receiver's retries must not delay news for a live one.
    ready = pending.filter(due__lte=now, destination__in=locked.keys() - busy).order_by("attempts", "id")
    while delivery := ready.first():
        delivery.destination = locked[delivery.destination_id]
        if _still_owed(delivery):
            _lease(delivery, now)
            return delivery
        delivery.in_hand = False
        delivery.save()
    return None


def _still_owed(delivery: Delivery) -> bool:
    """Whether to send this delivery. If not, its `state` and `detail` are set to say why, for the caller to save."""
    if delivery.attempts >= _most_attempts(delivery):
        delivery.state, delivery.detail = _State.FAILED, "The worker stopped during the last attempt."
        return False
    if delivery.event == _Event.UPDATE and _has_later_update(delivery):
        delivery.state, delivery.detail = _State.DROPPED, "A later update covers it."
        return False
    if delivery.event in Delivery.FOLLOW_UPS:
        return True
    if delivery.destination.paused:
        delivery.state, delivery.detail = _State.DROPPED, "The destination was paused."
        return False
    if delivery.event in (_Event.DECIDED, _Event.ALERT) or (delivery.event == _Event.WAITING and not delivery.attempts):
        return True
    waiting = Review.objects.of(delivery.tenant_id).filter(state__in=UNDECIDED, expires__gt=timezone.now())
    count = (waiting.filter(id=delivery.review_id) if delivery.review_id else waiting).count()
    if not count:
        delivery.state, delivery.detail = _State.DROPPED, f"{delivery.detail} No longer waiting.".strip()
    elif not delivery.data:
        delivery.data = owing.about_tenant(delivery.tenant_id) | {"waiting": count}
    return bool(count)


def _has_later_update(delivery: Delivery) -> bool:
    pending = Delivery.objects.of(delivery.tenant_id).filter(state=_State.PENDING, event=_Event.UPDATE)
    return pending.filter(review_id=delivery.review_id, data=delivery.data, id__gt=delivery.id).exists()


def _most_attempts(delivery: Delivery) -> int:
    """Whoever clicked has left by the time of a fourth attempt at the reply."""
    return {_Event.TEST: 1, _Event.REPLY: 3}.get(_Event(delivery.event), len(_BACKOFF) + 1)


def _lease(delivery: Delivery, now: datetime) -> None:
    delivery.in_hand, delivery.due, delivery.attempted = True, now + _LEASE, now
    delivery.attempts += 1
    delivery.save()


def _send(delivery: Delivery) -> Result:
    notice = formats.Notice(delivery.id, str(delivery.event), delivery.created, delivery.data)
    with acting_for(delivery.tenant_id):
        if delivery.destination.kind == Destination.Kind.SLACK_APP:
            result: Result = import_string(settings.SLACK_APP_SENDER)(delivery, notice)
            return result
        send = _mail if delivery.destination.kind == Destination.Kind.EMAIL else _post
        return send(delivery.destination, notice)


def _record(delivery: Delivery, result: Result) -> None:
    tenant_id, delivery.detail = delivery.tenant_id, result.detail
    if result.delivered:
        delivery.state = _State.DELIVERED
    elif result.dropped:
        delivery.state = _State.DROPPED
    elif result.final or result.gone or delivery.attempts >= _most_attempts(delivery):
        delivery.state = _State.FAILED
    else:
        seconds = _BACKOFF[delivery.attempts - 1] * random.uniform(1, 1.2)
        delivery.due = timezone.now() + timedelta(seconds=max(seconds, min(result.wait, _BACKOFF[-1])))
    with transaction_for(tenant_id):
        if not Destination.objects.of(tenant_id).filter(id=delivery.destination_id).select_for_update(no_key=True):
            return
        # A worker that outlived its lease leaves the row to the one that took over, and a pause ends the retries.
        mine = Delivery.objects.of(tenant_id).filter(id=delivery.id, attempts=delivery.attempts)
        mine = mine if result.delivered else mine.filter(state=_State.PENDING)
        mine.update(state=delivery.state, due=delivery.due, detail=delivery.detail, in_hand=False, posted=result.posted)
        if result.gone:
            destinations.set_paused(Actor.system(tenant_id, "fence"), delivery.destination_id, True)


_LOOP = jobs.Loop(_send, _record, Result("The fence failed to send it. The operator's log has the cause."))


def _post(destination: Destination, notice: formats.Notice) -> Result:
    url, headers = destinations.address_of(destination), {"Content-Type": "application/json"}
    if destination.kind == Destination.Kind.SLACK:
        body = formats.slack_body(notice)
    else:
        body, keys = formats.webhook_body(notice), destinations.signing_keys(destination)
        headers |= formats.signature_headers(notice.id, body, keys, timezone.now())
    connection.close()  # back to the pool while the receiver takes its time
    try:
        reply = outbound.for_tenants().post(url, body, headers, seconds=_REQUEST_SECONDS, most_bytes=0)
    except outbound.OutboundError as error:
        return Result(str(error))
    if reply.status == 410:
        return Result("HTTP 410: the receiver wants no more, so the destination was paused.", gone=True)
    if 300 <= reply.status < 400:
        return Result(f"HTTP {reply.status}: redirects are not followed. Add the final URL instead.")
    wait = seconds_until(reply.headers.get("retry-after", ""))
    return Result(f"HTTP {reply.status}.", delivered=200 <= reply.status < 300, wait=wait)


def seconds_until(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return int(retry_after)
        return (parsedate_to_datetime(retry_after) - timezone.now()).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0


def _mail(destination: Destination, notice: formats.Notice) -> Result:
    address, site = destinations.address_of(destination), settings.ACRFENCE_PUBLIC_URL
    if not settings.EMAIL_HOST:
        return Result("This server sends no mail. Its operator can set ACRFENCE_SMTP_HOST.", final=True)
    if address not in destinations.mailable(destination.tenant_id):
        return Result("This is no longer a member's confirmed address, so the destination was paused.", gone=True)
    settings_url = f"{site}/t/{destination.tenant_id}/settings/notices"
    message = formats.mail(notice, address, settings_url, str(urlsplit(site).hostname))
    connection.close()
    try:
        message.send()
    except smtplib.SMTPRecipientsRefused as error:
        code = next(iter(error.recipients.values()))[0]
        return Result(f"SMTP {code}: the mail server refused the address.", final=code >= 500)
    except OSError as error:
        log.warning("Notification %s was not taken by the mail server: %s", notice.id, error)
        return Result("The mail server did not take it. The operator's log has the cause.")
    return Result("Accepted by the mail server.", delivered=True)
