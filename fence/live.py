"""Telling open consoles and waiting agents that something changed.

An event is only a hint to read again. Listeners also poll, so a lost one costs time and nothing else.
"""

import logging
from functools import partial
from uuid import UUID

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.db import transaction

log = logging.getLogger(__name__)


def tenant_group(tenant_id: UUID) -> str:
    return f"tenant.{tenant_id.hex}"


def review_group(review_id: UUID) -> str:
    return f"review.{review_id.hex}"


def announce(group: str, kind: str, **details: str) -> None:
    """Send the event once the current transaction has committed."""
    transaction.on_commit(partial(_send, group, {"type": kind, **details}))


def _send(group: str, event: dict[str, str]) -> None:
    try:
        layer = get_channel_layer()
        send = getattr(layer, "group_send_sync", None) or async_to_sync(layer.group_send)
        send(group, event)
    except Exception:
        log.exception("A live event could not be sent.")
