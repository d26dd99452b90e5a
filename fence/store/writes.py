"""What a guarded call writes. A `stage_` function adds to a batch; most others cost a round trip each."""

import json
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.conf import settings

from fence import models
from fence.actors import Attested
from fence.core.arguments.match_index import Filing, Shapes
from fence.core.types import NUMBER_BITS, Answer, Call, Effect, Ending, Path, Reason, State, Thread
from fence.db import sql
from fence.models.effects import UNKNOWN_NOW_SQL
from fence.store.codecs import ThreadRow, memory_from, stored_memory

_NEW_THREAD = """
INSERT INTO fence_thread (id, tenant_id, agent_id, name, created, family, effects, restored, forked, shapes, reviewed)
VALUES (%s, %s, %s, %s, to_timestamp(%s), %s, 0, '{}', '{}', '{}', false)
"""
_THREAD = (
    "UPDATE fence_thread SET effects = %s, restored = %s, forked = %s, shapes = COALESCE(%s, shapes) WHERE id = %s"
)
_RETRY = f"""
UPDATE fence_effect SET state = 'running', holder = %(holder)s, attempts = attempts + 1, ending = NULL,
                        lease_until = to_timestamp(%(until)s), retried = to_timestamp(%(now)s)
WHERE id = %(effect)s AND {UNKNOWN_NOW_SQL} RETURNING arguments
"""
_RUN_AGAIN = """
UPDATE fence_effect SET holder = %(holder)s, attempts = attempts + 1, retried = to_timestamp(%(now)s)
WHERE id = %(effect)s RETURNING arguments
"""
_KEEP_UNKNOWN = f"SELECT id FROM fence_effect WHERE id = %(effect)s AND {UNKNOWN_NOW_SQL} FOR SHARE"
_RENEW = """
UPDATE fence_effect SET lease_until = clock_timestamp() + make_interval(secs => %s)
WHERE id = %s AND state = 'running' RETURNING id
"""
_CLEAR = """
UPDATE fence_effect SET state = 'failed' WHERE slot = ANY(%s::int8[]) AND state = 'unknown' AND ending = 'own'
RETURNING slot
"""
# The same request may come twice, and then names the same answers.
_CAUGHT_UP = """
INSERT INTO fence_answer (tenant_id, thread_id, replayed, reason, path, turn, id, slot, report, memory, mark)
SELECT %s::uuid, %s::int8, true, 'caught_up', %s::jsonb, %s::int8, *
FROM json_to_recordset(%s::json) AS given(id uuid, slot int8, report text, memory jsonb, mark int8)
ON CONFLICT DO NOTHING
"""
_SETTLE = """
UPDATE fence_effect SET state = %s, result = CASE WHEN %s AND arguments IS NOT NULL THEN %s::bytea ELSE result END
WHERE id = %s
"""


def add_thread(agent: Attested, thread_id: int, name: str, family: int, now: float) -> ThreadRow:
    sql.defer([(_NEW_THREAD, [thread_id, agent.tenant_id, agent.agent_id, name, now, family])])
    return ThreadRow(thread_id, name, family, 0, [], [], [], {}, False, [])


def join_threads(thread_ids: list[int], family: int) -> None:
    sql.rows("UPDATE fence_thread SET family = %s WHERE id = ANY(%s::int8[])", [family, sql.array(thread_ids)])


def stage_thread(batch: sql.Batch, thread_id: int, effects: int, thread: Thread, shapes: Shapes | None) -> None:
    ranges = (sql.array(thread.restored.bounds), sql.array(thread.forked.bounds))
    batch.add(_THREAD, effects, *ranges, None if shapes is None else json.dumps(shapes), thread_id)


def stage_effect(batch: sql.Batch, effect: Effect, filing: Filing, **columns: UUID | bytes | bool) -> None:
    """`columns` are those that the core does not know: tenant_id, entry_id, holder, undoable, and the two encrypted."""
    batch.insert(
        "fence_effect", id=effect.id, thread_id=effect.slot >> NUMBER_BITS, slot=effect.slot, tool=effect.tool,
        state=effect.state, attempts=1, forked=sql.array(effect.forked.bounds),
        started=datetime.fromtimestamp(effect.started, UTC),
        lease_until=datetime.fromtimestamp(effect.lease_until, UTC),
        request=effect.request, by_model=effect.by_model, filled_key=effect.filled_key,
        own_key=effect.own_key, repeat=effect.repeat,
        shape=filing.shape, match=filing.match, marks=sql.array(filing.marks), **columns,
    )  # fmt: skip


def stage_key_passed_on(batch: sql.Batch, failed: Effect) -> None:
    batch.add("UPDATE fence_effect SET may_land = false WHERE id = %s", failed.id)


def stage_answer(batch: sql.Batch, tenant_id: UUID, thread_id: int, answer: Answer, reason: Reason, call: Call) -> None:
    # A body sent again after its effect committed is answered with the same replay, as often as it comes.
    ending = "" if call.opened is None else "ON CONFLICT DO NOTHING"
    path, turn = _place(call.path)
    batch.insert(
        "fence_answer", ending, id=answer.id, tenant_id=tenant_id, thread_id=thread_id, slot=answer.slot,
        replayed=answer.replayed, reason=reason, memory=json.dumps(stored_memory(answer.memory)), path=path, turn=turn,
        report=answer.report, mark=answer.mark, connection=call.block,
    )  # fmt: skip


def stage_caught_up(batch: sql.Batch, tenant_id: UUID, thread_id: int, answers: list[Answer], path: Path) -> None:
    rows = [
        {"id": each.id, "slot": each.slot, "report": each.report, "mark": each.mark}
        | {"memory": stored_memory(each.memory)}
        for each in answers
    ]
    batch.add(_CAUGHT_UP, tenant_id, thread_id, *_place(path), json.dumps(rows))


def _place(path: Path) -> tuple[str | None, str | None]:
    return (json.dumps(path), path[-1].turn) if path else (None, None)


def stage_report(batch: sql.Batch, answer_id: UUID, outcome: State) -> None:
    batch.add("UPDATE fence_answer SET report = %s WHERE id = %s AND report IS NULL", outcome, answer_id)


def stage_state(batch: sql.Batch, effect_id: UUID, state: State, result: bytes | None, *, set_result: bool) -> None:
    batch.add(_SETTLE, state, set_result, result, effect_id)


def stage_attempt_ended(batch: sql.Batch, effect_id: UUID, now: float, ending: Ending | None) -> None:
    """A check's settling time runs from the end of the lease, so a report of `unknown` moves that to the present."""
    batch.add(
        "UPDATE fence_effect SET lease_until = to_timestamp(%s), ending = %s WHERE id = %s", now, ending, effect_id
    )


def stage_key_kept(batch: sql.Batch, effect_id: UUID) -> None:
    batch.add("UPDATE fence_effect SET may_land = filled_key IS NOT NULL WHERE id = %s", effect_id)


def stage_entry(batch: sql.Batch, tenant_id: UUID, entry_id: UUID, payload: dict[str, Any], **columns: Any) -> None:
    """`payload` has the columns of the entry's `Payload`, or is empty."""
    if payload:
        batch.insert("fence_payload", id=entry_id, tenant_id=tenant_id, **payload)
    batch.insert("fence_entry", id=entry_id, tenant_id=tenant_id, **columns)
    batch.insert("fence_unsealed", tenant_id=tenant_id, entry_id=entry_id)


def retry(effect: Effect, holder: UUID, now: float) -> Any:
    """Give an effect a new permit and return a row with its `arguments`. None if it is not unknown any more.

    A committed effect of an idempotent tool may run again too. It stays committed, and so needs no lease.
    """
    query, until = _RUN_AGAIN if effect.state is State.COMMITTED else _RETRY, now + settings.ACRFENCE_LEASE_SECONDS
    return next(iter(sql.rows(query, {"effect": effect.id, "holder": holder, "now": now, "until": until})), None)


def clear(slots: Collection[int]) -> bool:
    """Fail these attempts on a model's word. False if one of them is no longer in doubt after its own error."""
    return len(sql.rows(_CLEAR, [sql.array(slots)])) == len(slots)


def remember_too(tenant_id: UUID, answer_id: UUID, slot: int) -> None:
    """Make a receipt stand for one more effect."""
    answer = models.Answer.objects.of(tenant_id).filter(id=answer_id)
    answer.update(memory=stored_memory(memory_from(answer.get().memory).with_success(slot)))


def keep_unknown(effect_id: UUID, now: float) -> bool:
    """Stop an effect from being settled until this transaction ends. False if it is not unknown any more."""
    return bool(sql.rows(_KEEP_UNKNOWN, {"effect": effect_id, "now": now}))


def renew_lease(effect_id: UUID) -> bool:
    return bool(sql.rows(_RENEW, [float(settings.ACRFENCE_LEASE_SECONDS), effect_id]))
