"""Filing an effect under its business key, its credentials and the secrets that it returned."""

import json
from collections.abc import Iterable
from uuid import UUID

from fence.core.jsontext import Json
from fence.core.secrets.credentials import Credential, pieces_in
from fence.core.secrets.masking import mask_value, secrets_in
from fence.core.secrets.traces import Traces
from fence.db.sql import Batch
from fence.models import Claim
from fence.store import reads
from fence.vault import vault_of

_CLAIM = """
INSERT INTO fence_claim (tenant_id, slot, digest, kind, path)
SELECT %s::uuid, * FROM json_to_recordset(%s::json) AS claims(slot int8, digest uuid, kind text, path text)
ON CONFLICT DO NOTHING
"""

ClaimRow = dict[str, int | str]


def claims_of(slot: int, key: str | None, spends: Iterable[Credential]) -> list[ClaimRow]:
    claims = [_claim(slot, key, Claim.Kind.KEY)] if key else []
    for credential in spends:
        kind = Claim.Kind.ONE_TIME if credential.one_time else Claim.Kind.TOKEN
        claims.append(_claim(slot, credential.fingerprint, kind, credential.path))
    return claims


def secrets_of(slot: int, fingerprints: Iterable[str]) -> list[ClaimRow]:
    return [_claim(slot, fingerprint, Claim.Kind.SECRET) for fingerprint in fingerprints]


def stage_claims(batch: Batch, tenant_id: UUID, claims: list[ClaimRow]) -> None:
    if claims:
        batch.add(_CLAIM, tenant_id, json.dumps(claims))


def _claim(slot: int, digest: str, kind: str, path: str = "") -> ClaimRow:
    # A field's name may hold NUL or a lone surrogate, which a text column cannot.
    return {"slot": slot, "digest": digest, "kind": kind, "path": json.dumps(path)}


def masked(tenant_id: UUID, words: Json, quoted: Traces | None = None) -> Json:
    """What a person wrote, without the secrets that it shows by their form or that an effect has used."""
    key = vault_of(tenant_id).fingerprint_key
    return mask_value(words, key, reads.known(tenant_id, pieces_in(words, key)) | secrets_in(words, key), quoted)
