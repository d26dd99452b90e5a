"""Reading each tenant's chain in order, once, to learn its tools and its agents' baselines.

The place in the chain is saved with what was learnt, so any number of workers may do this, and none counts twice.
"""

import json
import logging
from uuid import UUID

from django.db import InterfaceError, OperationalError

from fence.actions.learning.baselines import learn_baselines
from fence.actions.learning.tools import learn_tools
from fence.core.arguments.match_index import number
from fence.core.types import UNDO_TOOL
from fence.db.scope import across_tenants, transaction_for
from fence.ledger import tree
from fence.ledger.kinds import EntryKind
from fence.models import Checkpoint, LearningProgress

log = logging.getLogger(__name__)

_BATCH_ENTRIES = 2_000
_KINDS = list(map(str, (EntryKind.VERDICT, EntryKind.RESTORE, EntryKind.OUTCOME, EntryKind.LAPSE)))

_DUE = """
SELECT c.tenant_id FROM fence_checkpoint c LEFT JOIN fence_learningprogress p USING (tenant_id)
JOIN fence_tenant t ON t.id = c.tenant_id
WHERE c.size > COALESCE(p.position, 0) AND c.fault = '' AND t.closed IS NULL
"""
_BODIES = """
SELECT (SELECT fence_record(e) FROM fence_entry e WHERE id = entry_id AND kind = ANY(%s)) FROM fence_link
WHERE tenant_id = %s AND position >= %s AND position < %s ORDER BY position
"""


def learn_round() -> bool:
    """One batch for each tenant that has new entries, so that none starves the rest. True if more are left."""
    with across_tenants():
        due = tree.fetch(_DUE, [])
    more = False
    for (tenant_id,) in due:
        try:
            more |= learn(tenant_id, wait=False)
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            log.exception("Nothing could be learnt from the ledger of tenant %s.", tenant_id)
    return more


def learn(tenant_id: UUID, *, wait: bool = True) -> bool:
    """Learns from one batch of the entries that the newest checkpoint covers. True if more are left."""
    take = "SELECT true, pg_advisory_xact_lock(%s::int8)" if wait else "SELECT pg_try_advisory_xact_lock(%s::int8)"
    with transaction_for(tenant_id):
        if not tree.fetch(take, [number(f"learning {tenant_id}")])[0][0]:
            return False
        progress, _ = LearningProgress.objects.of(tenant_id).get_or_create(tenant_id=tenant_id)
        signed = Checkpoint.objects.of(tenant_id).values_list("size", flat=True).first() or 0
        start, progress.position = progress.position, min(signed, progress.position + _BATCH_ENTRIES)
        bodies = tree.fetch(_BODIES, [_KINDS, tenant_id, start, progress.position])
        batch = [json.loads(body) for (body,) in bodies if body]
        calls = [entry for entry in batch if "tool" in entry["data"]]
        learn_tools(tenant_id, [entry for entry in calls if not entry["data"]["tool"].startswith(UNDO_TOOL)])
        learn_baselines(tenant_id, batch)
        progress.save()
        return progress.position < signed
