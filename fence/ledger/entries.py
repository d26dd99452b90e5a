"""The only writer of entries, and the readers of their payloads."""

import os
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.db import connection

from fence.actors import Actor, Attested
from fence.core import jsontext
from fence.core.jsontext import Json
from fence.core.proofs import chain
from fence.db.sql import Batch
from fence.ids import new_id
from fence.ledger.call_record import CallRecord
from fence.ledger.kinds import EntryKind
from fence.ledger.packing import pack
from fence.models import Payload
from fence.store.writes import stage_entry
from fence.vault import vault_of

SALT_BYTES = 16


@dataclass(slots=True)
class Draft:
    """An entry to write. `data` is kept for ever, so what a tool or a person wrote goes in `payload`, masked.

    These keys of `data` are also searchable: agent, thread, effect, review, tool, verdict, reason.
    """

    kind: EntryKind
    data: dict[str, Any]
    payload: dict[str, Json] | None = None
    call: CallRecord | None = None
    at: float = field(default_factory=time.time)
    id: UUID | None = None


def append(
    actor: Actor | Attested, kind: EntryKind, data: dict[str, Any], payload: dict[str, Json] | None = None
) -> UUID:
    """Enter a change, inside the transaction that makes it."""
    batch = Batch()
    entry_id = stage(batch, actor, Draft(kind, data, payload))
    batch.run()
    return entry_id


def stage(batch: Batch, actor: Actor | Attested, draft: Draft) -> UUID:
    """Like `append`, as part of a batch of other writes."""
    if not connection.in_atomic_block:
        raise RuntimeError("An entry must be written in the transaction of the change that it records.")
    tenant_id, entry_id, at = actor.tenant_id, draft.id or new_id(draft.at), datetime.fromtimestamp(draft.at, UTC)
    data = {key: str(item) if isinstance(item, UUID) else item for key, item in draft.data.items() if item is not None}
    if isinstance(actor, Actor) and actor.slack_user:
        data |= {"via": "slack", "slack_user": actor.slack_user}
    record = {
        "v": chain.FORMAT_VERSION,
        "id": str(entry_id),
        "tenant": str(tenant_id),
        "at": timestamp(at),
        "kind": draft.kind,
        "actor": actor.describe(),
        "data": data,
    }
    if isinstance(actor, Attested):
        record["attestation"] = actor.attestation
    payload = {}
    if draft.payload is not None:
        salt, content = os.urandom(SALT_BYTES), jsontext.dumps_object(draft.payload)
        record["payload_sha256"] = chain.payload_digest(salt, content)
        shown = vault_of(tenant_id).encrypt(salt + content, "payload", entry_id, deflate=True)
        payload = {"shown": shown, "private": draft.call and draft.call.encrypt(tenant_id, entry_id)}
    columns = {f"{key}_id": data.get(key) for key in ("agent", "thread", "effect", "review")}
    columns |= {key: str(data.get(key, "")) for key in ("tool", "verdict", "reason")}
    body = jsontext.dumps(record)
    packed = pack(body, record, actor) if isinstance(actor, Attested) else None
    columns |= packed._asdict() if packed else {"body": body}
    stage_entry(batch, tenant_id, entry_id, payload, at=at, kind=draft.kind, **columns)
    return entry_id


def timestamp(at: datetime) -> str:
    return at.isoformat(timespec="microseconds").replace("+00:00", "Z")


def open_payload(tenant_id: UUID, entry_id: UUID, shown: bytes | memoryview) -> tuple[bytes, bytes]:
    """The salt, and the exact bytes that were digested with it."""
    opened = vault_of(tenant_id).decrypt(shown, "payload", entry_id)
    return opened[:SALT_BYTES], opened[SALT_BYTES:]


def payloads(tenant_id: UUID, entry_ids: list[UUID]) -> dict[UUID, Json]:
    """The masked payloads of these entries. Erased ones are missing."""
    found = Payload.objects.of(tenant_id).filter(id__in=entry_ids).values_list("id", "shown")
    return {entry: jsontext.loads_stored(open_payload(tenant_id, entry, shown)[1]) for entry, shown in found}
