"""Taking a copy of the ledger, which is itself entered in it."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Q

from fence.actions.audit import spreadsheet
from fence.actors import Actor
from fence.db.scope import acting_for, transaction_for
from fence.errors import conflict, invalid
from fence.ledger import bundle, checkpoints, entries, ocsf, reading, sealing, tree
from fence.ledger.kinds import EntryKind
from fence.models import Link, Role, Tenant

# Name: the writer, its media type, and the end of its file's name.
FORMATS = {
    "bundle": (bundle.write, "application/x-ndjson", "jsonl"),
    "ocsf": (ocsf.write, "application/x-ndjson", "ocsf.jsonl"),
    "csv": (spreadsheet.write, "text/csv; charset=utf-8", "csv"),
}
FIRST_CURSOR = "start"

# A small bundle fits in a socket's buffer. This is how long a reader that has hung up is given to show it.
_HANG_UP_SECONDS = 0.5
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{16})")
_EARLIEST, _LATEST = datetime(1970, 1, 2, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Selection:
    format: str = "bundle"
    since: datetime | None = None
    until: datetime | None = None  # not included
    payloads: bool = True
    cursor: str | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Export:
    lines: Iterator[bytes]  # may be read in any thread and outside any scope
    headers: dict[str, str]


def start_export(actor: Actor, selection: Selection) -> Export:
    """Call it outside a transaction. Every refusal is raised here, before the first line."""
    actor.require(Role.AUDITOR, "export the ledger")
    since, until = _check(selection)
    tenant_id = actor.tenant_id
    sealing.seal(tenant_id)
    entry_id = None
    with transaction_for(tenant_id):
        start = _position_of(tenant_id, selection.cursor or FIRST_CURSOR)
        # A poll that finds nothing is not entered: its own entry would be news to the next poll, for ever.
        if selection.cursor is None or _has_news(tenant_id, start):
            asked = {"format": selection.format, "payloads": selection.payloads, "limit": selection.limit}
            period = {"since": since and entries.timestamp(since), "until": until and entries.timestamp(until)}
            entry_id = entries.append(actor, EntryKind.EXPORT, {**asked, **period, "cursor": selection.cursor})
    signed = checkpoints.sign(tenant_id)
    with acting_for(tenant_id):
        # A damaged ledger is exported past its last good checkpoint, so that a verifier can name the entry.
        damaged = checkpoints.chain_state(tenant_id).fault is not None
        stop = sealing.head(tenant_id)[0] if damaged else signed.size
        if since or until:
            first, stop = reading.positions(tenant_id, since or _EARLIEST, until or _LATEST, stop)
            start = max(start, first)
        stop = max(start, min(stop, start + selection.limit) if selection.limit else stop)
        cursor = _cursor_at(tenant_id, stop)
    write, media_type, suffix = FORMATS[selection.format]
    count, lines = write(reading.Extract(tenant_id, start, stop, since, until, selection.payloads, signed))
    if entry_id and selection == Selection():
        lines = _noting_the_end(tenant_id, entry_id, count, lines)
    headers = {
        "Content-Type": media_type,
        "Content-Disposition": f'attachment; filename="acrfence-{datetime.now(UTC):%Y%m%d-%H%M%S}.{suffix}"',
        "Cache-Control": "no-store",
        "X-Accel-Buffering": "no",
        "ACRFence-Lines": str(count),
        "ACRFence-Cursor": cursor,
    }
    return Export(lines, headers)


def _noting_the_end(tenant_id: UUID, entry_id: UUID, count: int, lines: Iterator[bytes]) -> Iterator[bytes]:
    """Records that a whole bundle was sent, which closing the tenant needs. A broken stream never gets that far."""
    for number, line in enumerate(lines, 1):
        if number == count:
            time.sleep(_HANG_UP_SECONDS)
        yield line
    with acting_for(tenant_id):
        Tenant.objects.filter(Q(exported=None) | Q(exported__lt=entry_id), id=tenant_id).update(exported=entry_id)


def _check(selection: Selection) -> tuple[datetime | None, datetime | None]:
    if selection.format not in FORMATS:
        raise invalid(f"`format` must be one of {', '.join(FORMATS)}.")
    period = selection.since, selection.until
    if selection.since and selection.until and selection.since >= selection.until:
        raise invalid("`since` must be earlier than `until`.")
    if any(period) and (selection.cursor or selection.limit):
        raise invalid("Give a period, or a `cursor` and `limit`, but not both.")
    since, until = (at and min(max(at, _EARLIEST), _LATEST).astimezone(UTC) for at in period)
    return since, until


def _has_news(tenant_id: UUID, position: int) -> bool:
    later = Link.objects.of(tenant_id).filter(position__gte=position)
    return later.exclude(entry__kind=EntryKind.EXPORT).exists()


def _cursor_at(tenant_id: UUID, position: int) -> str:
    return f"{position}-{(tree.link_before(tenant_id, position) or b'').hex()[:16]}"


def _position_of(tenant_id: UUID, cursor: str) -> int:
    if cursor == FIRST_CURSOR:
        return 0
    parts = _CURSOR.fullmatch(cursor)
    if parts is None:
        raise invalid(f"`cursor` must be `{FIRST_CURSOR}`, or the ACRFence-Cursor header of an earlier export.")
    if cursor != _cursor_at(tenant_id, int(parts[1])):
        detail = "The ledger no longer has the entries before this cursor. It was rolled back, or is another tenant's."
        raise conflict("ledger_rollback", detail)
    return int(parts[1])
