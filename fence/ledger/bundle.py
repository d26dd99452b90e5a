"""The audit bundle, format version 1. docs/reference/ledger-format.md is its specification."""

import json
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from fence.core.proofs import chain, signed_note
from fence.db.scope import acting_for
from fence.ledger import reading, tree
from fence.ledger.entries import timestamp
from fence.ledger.kinds import EntryKind
from fence.ledger.reading import Extract

_SIGNED_PREFIX = b"acrfence bundle v1\n"
_COMPACT = json.JSONEncoder(separators=(",", ":"))
_CANONICAL = json.JSONEncoder(separators=(",", ":"), sort_keys=True)

# OFFSET 0 keeps this one lookup for each key entry. Flattened into a join, it could scan every link.
_KEY_ENTRIES = f"""
SELECT position, body FROM fence_entry e, LATERAL (SELECT position FROM fence_link WHERE entry_id = e.id OFFSET 0) l
WHERE tenant_id = %s AND kind = '{EntryKind.KEY}' AND position < %s ORDER BY position
"""


def write(extract: Extract) -> tuple[int, Iterator[bytes]]:
    """How many lines there will be, and the lines."""
    with acting_for(extract.tenant_id):
        earlier_keys = tree.fetch(_KEY_ENTRIES, [extract.tenant_id, extract.start])
        header = _header(extract, len(earlier_keys))
    return len(earlier_keys) + extract.stop - extract.start + 2, _lines(extract, header, earlier_keys)


def _header(extract: Extract, context: int) -> dict[str, Any]:
    tenant_id, signed = extract.tenant_id, extract.signed
    return {
        "type": "header",
        "version": chain.FORMAT_VERSION,
        "tenant": str(tenant_id),
        "start": extract.start,
        "stop": extract.stop,
        "size": signed.size,
        "since": extract.since and timestamp(extract.since),
        "until": extract.until and timestamp(extract.until),
        "payloads": extract.payloads,
        "context": context,
        "previous": (tree.link_before(tenant_id, extract.start) or b"").hex(),
        "before": [digest.hex() for digest in tree.cover(tenant_id, 0, extract.start)],
        "after": [digest.hex() for digest in tree.cover(tenant_id, extract.stop, signed.size)],
        "key": signed.keyring.signer.verifier_key,
        "handovers": signed.keyring.handovers,
    }


def _lines(extract: Extract, header: dict[str, Any], earlier_keys: list[tuple[int, bytes]]) -> Iterator[bytes]:
    signer = extract.signed.keyring.signer
    yield _signed(header, signer)
    running = sha256(_message(header)).digest()
    for position, body in earlier_keys:
        with acting_for(extract.tenant_id):
            proof = [digest.hex() for digest in tree.inclusion_proof(extract.tenant_id, position, extract.start)]
        running = sha256(running + chain.leaf_hash(body) + b"context").digest()
        yield _line({"type": "context", "position": position, "entry": _text(body), "proof": proof}, running)
    absent = "erased" if extract.payloads else "withheld"
    for row in reading.rows(extract):
        line = {"type": "entry", "position": row.position, "entry": _text(row.body), "link": row.link.hex()}
        if row.payload is not None and row.salt is not None:
            state, content = "present", {"salt": row.salt.hex(), "payload": _text(row.payload)}
        else:
            state, content = absent if _has_payload(row.body) else "none", {}
        running = sha256(running + row.link + state.encode()).digest()
        yield _line({**line, "payload_state": state, **content}, running)
    yield _signed({"type": "trailer", "sum": running.hex(), "checkpoint": extract.signed.note}, signer)


def _has_payload(body: bytes) -> bool:
    """An entry that has been altered past reading still goes out, for the verifier to name."""
    try:
        return "payload_sha256" in json.loads(body)
    except (ValueError, TypeError):
        return False


def _text(data: bytes | None) -> str:
    return (data or b"").decode("ascii", "replace")


def _line(members: dict[str, Any], running: bytes) -> bytes:
    members["sum"] = running.hex()
    return _COMPACT.encode(members).encode() + b"\n"


def _message(members: dict[str, Any]) -> bytes:
    return _SIGNED_PREFIX + _CANONICAL.encode(members).encode()


def _signed(members: dict[str, Any], signer: signed_note.Signer) -> bytes:
    return _COMPACT.encode({**members, "signature": signer.sign(_message(members)).hex()}).encode() + b"\n"
