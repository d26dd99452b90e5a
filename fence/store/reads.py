"""Locking a thread or an effect, and reading it with the answers that a caller presents."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from fence import models
from fence.actors import Attested
from fence.core import limits, memory
from fence.core.arguments.profile import Profile
from fence.core.ranges import NONE, Ranges
from fence.core.types import (
    Answer,
    Memory,
    Path,
    Reason,
    Thread,
    View,
    slots_of,
)
from fence.db import sql
from fence.errors import key_revoked
from fence.store.codecs import ThreadRow, answer_from
from fence.vault import Vault

_ANSWER = """
SELECT json_agg(json_build_object(
    'id', a.id, 'slot', a.slot, 'replayed', a.replayed, 'report', a.report, 'memory', a.memory, 'reason', a.reason,
    'mark', a.mark, 'family', (SELECT family FROM fence_thread WHERE id = a.thread_id))) AS answers
FROM fence_answer a
"""
_ANSWERS = f"{_ANSWER} WHERE a.id = ANY(%(answers)s::uuid[]) AND a.tenant_id = %(tenant)s"
_VIEW = f"""
SELECT ({_ANSWER} WHERE a.thread_id = ANY(%(threads)s::int8[]) AND a.mark = ANY(%(marks)s::int8[])) AS answers,
       (SELECT json_object_agg(id, slot) FROM fence_effect
        WHERE id = ANY(%(effects)s::uuid[]) AND ARRAY[thread_id] <@ %(threads)s::int8[]) AS slots
"""
_KNOWN = """
SELECT COALESCE(array_agg(replace(sought::text, '-', '')), '{}') AS known FROM unnest(%(digests)s::uuid[]) AS sought,
LATERAL (SELECT FROM fence_claim WHERE tenant_id = %(tenant)s AND digest = sought LIMIT 1) AS found
"""
# What every request of an agent checks once it has its locks.
_COMMON = f"""
extract(epoch FROM clock_timestamp())::float8 AS now, ({_KNOWN}) AS known,
(SELECT revoked IS NULL FROM fence_agentkey WHERE id = %(key)s) AS key_is_live,
(SELECT policy_id FROM fence_tenant WHERE id = %(tenant)s) AS policy_id
"""
# The agent is compared as text to keep the plan off the index by agent, which would read all of its threads.
_THREAD = f"""
SELECT {_COMMON}, ({_ANSWERS}) AS answers, (SELECT observe FROM fence_agent WHERE id = %(agent)s),
       ARRAY(SELECT tool FROM fence_pause
             WHERE tenant_id = %(tenant)s AND COALESCE(agent_id = %(agent)s, true)) AS paused,
       named.family, CASE WHEN named.family IS NULL THEN nextval('fence_thread_id_seq') END AS new_id,
       (SELECT json_agg(t) FROM (
            SELECT id, name, family, effects, restored, forked, rewound, shapes, reviewed,
                   ARRAY(SELECT slot FROM fence_answer WHERE thread_id = t.id AND turn = %(turn)s UNION ALL
                         SELECT slot FROM fence_answer WHERE connection = %(block)s AND thread_id + 0 = t.id) AS nearby
            FROM fence_thread t WHERE family = ANY(%(families)s::int8[]) AND agent_id::text = %(agent)s::uuid::text
        ) AS t) AS threads
FROM (SELECT (SELECT family FROM fence_thread WHERE agent_id = %(agent)s AND name = %(name)s) OFFSET 0) AS named
"""
_EFFECT = f"""
SELECT {_COMMON}, slot, thread_id, tool, state, holder, attempts, result IS NOT NULL AS has_result,
       arguments IS NULL AS erased, extract(epoch FROM lease_until)::float8 AS lease_until,
       (SELECT NOT replayed AND slot = e.slot FROM fence_answer WHERE id = %(answer)s) AS permitted,
       (SELECT report IS NOT NULL FROM fence_answer WHERE id = %(answer)s) AS reported,
       (SELECT traces FROM fence_answer WHERE id = %(answer)s),
       (SELECT agent_id = %(agent)s FROM fence_thread WHERE id = e.thread_id) AS own
FROM fence_effect e WHERE id = %(effect)s AND tenant_id = %(tenant)s FOR NO KEY UPDATE OF e
"""
# The newest effects go in full while they fit. One that is too large by itself takes no room from the others.
_CONTENTS = f"""
WITH sized AS (
    SELECT e.slot, e.entry_id, e.started, e.result,
           COALESCE(octet_length(e.arguments), 0) + COALESCE(octet_length(e.result), 0) AS size
    FROM unnest(%s::int8[]) AS wanted(slot), LATERAL (SELECT * FROM fence_effect WHERE slot = wanted.slot OFFSET 0) AS e
), fitted AS (
    SELECT *, size <= {limits.CATCH_UP_BYTES} AND count(*) OVER newest <= {limits.CATCH_UP_EFFECTS}
              AND sum(size) FILTER (WHERE size <= {limits.CATCH_UP_BYTES}) OVER newest <= {limits.CATCH_UP_BYTES}
              AS in_full
    FROM sized WINDOW newest AS (ORDER BY started DESC, slot DESC)
)
SELECT slot, entry_id, in_full, CASE WHEN in_full THEN result END AS result,
       (SELECT shown FROM fence_payload
        WHERE id = entry_id AND (in_full OR octet_length(shown) <= {limits.CATCH_UP_BYTES})) AS shown
FROM fitted
"""


class AnswerRow(NamedTuple):
    answer: Answer
    reason: Reason
    family: int


@dataclass(slots=True)
class LockedThread:
    """The first read under the locks."""

    now: float
    observe: bool
    policy_id: UUID | None
    family: int | None  # None if the thread is new
    threads: list[ThreadRow]  # of the locked families
    answers: dict[str, AnswerRow]
    known: set[str]  # the sought fingerprints that some effect has claimed
    paused: list[str]  # the tools that this agent may not run; "" stands for all
    new_id: int  # for the thread, if it is new


def lock_thread(
    agent: Attested,
    name: str,
    families: set[int],
    other_locks: list[int],
    path: Path,
    answers: Iterable[UUID],
    digests: Iterable[str],
    block: int | None = None,
) -> LockedThread:
    """Take a call's locks, then read its threads, these answers and these fingerprints, all in one round trip."""
    locks = sql.locking(agent.tenant_id, [*families, *other_locks])
    turn = path[-1].turn if path else None
    parameters = {
        "agent": agent.agent_id,
        "name": name,
        "families": sql.array(families),
        "turn": turn,
        "block": block,
        "answers": sql.array(answers),
    }
    row = _read_as(agent, _THREAD, parameters, digests, locks)
    threads, found = [ThreadRow(**thread) for thread in row.threads or ()], _answers(row.answers)
    return LockedThread(
        row.now, row.observe, row.policy_id, row.family, threads, found, set(row.known), row.paused, row.new_id
    )


def lock_effect(agent: Attested, effect_id: UUID, answer_id: UUID | None, digests: Iterable[str]) -> Any:
    """Lock an effect and return the row of `_EFFECT`, if there is one. `permitted` says that the answer may run it."""
    parameters = {"effect": effect_id, "answer": answer_id, "agent": agent.agent_id}
    return _read_as(agent, _EFFECT, parameters, digests, sql.scoping(agent.tenant_id))


def _read_as(agent: Attested, query: str, values: dict[str, Any], digests: Iterable[str], first: list[Any]) -> Any:
    values |= {"tenant": agent.tenant_id, "key": agent.key_id, "digests": sql.array(digests)}
    row = next(iter(sql.rows(query, values, first=first)), None)
    if row and not row.key_is_live:
        raise key_revoked()
    return row


def known(tenant_id: UUID, digests: Iterable[str]) -> set[str]:
    """Those of these fingerprints that some effect has claimed."""
    return set(sql.rows(_KNOWN, {"tenant": tenant_id, "digests": sql.array(digests)})[0].known)


def result_of(effect_id: UUID) -> Any:
    return sql.rows("SELECT result, arguments IS NULL AS erased FROM fence_effect WHERE id = %s", [effect_id])[0]


def attempt_of(effect_id: UUID) -> Any:
    return sql.rows("SELECT attempts, arguments FROM fence_effect WHERE id = %s", [effect_id])[0]


def contents_of(slots: list[int]) -> dict[int, Any]:
    """By slot, the encrypted call and result of each effect of a catch-up, as far as they are to be shown."""
    return {row.slot: row for row in sql.rows(_CONTENTS, [sql.array(slots)])} if slots else {}


def effect_at(tenant_id: UUID, slot: int | None) -> models.Effect | None:
    return models.Effect.objects.of(tenant_id).filter(slot=slot).first() if slot else None


def behind_view(
    tenant_id: UUID, family: list[ThreadRow], marks: Collection[int], effects: Collection[UUID]
) -> tuple[list[Answer], dict[str, int]]:
    """The family's answers that have these marks, and the slots of those of these effects that are its own."""
    if not (marks or effects):
        return [], {}
    threads = sql.array(row.id for row in family)
    [row] = sql.rows(_VIEW, {"threads": threads, "marks": sql.array(set(marks)), "effects": sql.array(effects)})
    return [found.answer for found in _answers(row.answers).values()], row.slots or {}


def recall(tenant_id: UUID, presented: list[Answer], view: View) -> Memory:
    waiting = {answer_id for answer in presented for answer_id in answer.memory.pending}
    if not waiting:
        return memory.recall(presented, view=view)
    found = sql.rows(_ANSWERS, {"tenant": tenant_id, "answers": sql.array(waiting)})[0].answers
    return memory.recall(presented, (row.answer for row in _answers(found).values()), view)


def thread_of(named: ThreadRow, family: list[ThreadRow]) -> Thread:
    joined = NONE
    for other in family:
        if other.id != named.id:
            joined |= slots_of(other.id, other.effects)
    blind = (Ranges(tuple(bounds)) for bounds in (named.restored, named.forked, named.rewound))
    return Thread(slots_of(named.id, named.effects), joined, *blind)


def _answers(found: list[Any] | None) -> dict[str, AnswerRow]:
    return {row["id"]: AnswerRow(answer_from(row), Reason(row["reason"]), row["family"]) for row in found or ()}


def open_profile(vault: Vault, encrypted: bytes | memoryview, row: UUID) -> Profile:
    return Profile.loads(vault.decrypt(encrypted, "profile", row))
