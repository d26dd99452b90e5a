"""Keeping what it takes to mask a call's secrets in whatever is written later. The secrets themselves are not kept."""

from collections.abc import Set
from uuid import UUID

from fence.core.secrets.survey import Survey
from fence.core.secrets.traces import Traces
from fence.db.sql import Batch
from fence.models import Answer
from fence.store.claims import secrets_of, stage_claims
from fence.vault import vault_of


def stage_secrets(batch: Batch, tenant_id: UUID, permit: UUID, slot: int, survey: Survey, known: Set[str]) -> None:
    """Traces find them in the permit's own report. Claims find the distinctive ones in any later call or result."""
    if survey.traces:
        stage_traces(batch, tenant_id, permit, survey.traces)
        stage_claims(batch, tenant_id, secrets_of(slot, survey.handed_out() - known))


def stage_traces(batch: Batch, tenant_id: UUID, permit: UUID, traces: Traces) -> None:
    encrypted = vault_of(tenant_id).encrypt(traces.dumps(), "traces", permit)
    batch.add("UPDATE fence_answer SET traces = %s WHERE id = %s", encrypted, permit)


def open_traces(tenant_id: UUID, permit: UUID, encrypted: bytes | memoryview | None) -> Traces | None:
    vault = vault_of(tenant_id)
    return Traces.loads(vault.decrypt(encrypted, "traces", permit), vault.fingerprint_key) if encrypted else None


def traces_of(tenant_id: UUID, permit: UUID) -> Traces | None:
    stored = Answer.objects.of(tenant_id).filter(id=permit).values_list("traces", flat=True)
    return open_traces(tenant_id, permit, stored.first())
