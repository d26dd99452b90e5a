"""Limits in the database. Each charge holds its scope's running total, so a sum reads two rows and the failures."""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import NamedTuple
from uuid import UUID

from fence.core.arguments.match_index import number
from fence.core.deciding.guards import EXACT
from fence.core.policy import Limit
from fence.core.types import Charge, State
from fence.db import sql

_IN_SCOPE = "FROM fence_charge WHERE tenant_id = %(tenant)s AND counter = a.counter AND scope = a.scope"
# NULL while the counter is being filled.
_USED = f"""
SELECT CASE WHEN NOT EXISTS (SELECT FROM fence_fill WHERE tenant_id = %(tenant)s AND counter = a.counter) THEN
       (COALESCE((SELECT total {_IN_SCOPE} ORDER BY at DESC LIMIT 1), 0)
      - COALESCE((SELECT total {_IN_SCOPE} AND at <= to_timestamp(a.since) ORDER BY at DESC LIMIT 1), 0)
      - COALESCE((SELECT sum(amount) {_IN_SCOPE} AND returned AND at > to_timestamp(a.since)), 0))::text END AS used
FROM ROWS FROM (json_to_recordset(%(asked)s::json) AS (counter int8, scope int8, since float8))
     WITH ORDINALITY AS a(counter, scope, since, place) ORDER BY place
"""
# `at` must rise even if the database's clock steps back, or the newest row would not hold the highest total.
_CHARGE = f"""
INSERT INTO fence_charge (tenant_id, counter, scope, at, slot, amount, total, returned)
SELECT %s::uuid, a.counter, a.scope, GREATEST(to_timestamp(%s), last.at + interval '1 microsecond'), %s::int8,
       a.amount, COALESCE(last.total, 0) + a.amount, false
FROM json_to_recordset(%s::json) AS a(counter int8, scope int8, amount numeric)
LEFT JOIN LATERAL (SELECT at, total {_IN_SCOPE.replace("%(tenant)s", "%s")} ORDER BY at DESC LIMIT 1) AS last ON true
"""
_ALL_SCOPES = """
SELECT COALESCE(sum(amount), 0)::text AS used FROM fence_charge
WHERE tenant_id = %s AND counter = %s AND at > to_timestamp(%s) AND NOT returned
"""
_INSERT_EARLIER = """
INSERT INTO fence_charge (tenant_id, counter, scope, at, slot, amount, total, returned)
SELECT %s::uuid, %s::int8, scope, at + %s::int * interval '1 microsecond', slot, amount, 0, returned
FROM json_to_recordset(%s::json) AS a(scope int8, at timestamptz, slot int8, amount numeric, returned bool)
ON CONFLICT DO NOTHING RETURNING slot
"""
_ADD_UP = """
UPDATE fence_charge c SET total = running.total
FROM (SELECT scope, at, sum(amount) OVER (PARTITION BY scope ORDER BY at) AS total FROM fence_charge
      WHERE tenant_id = %(tenant)s AND counter = %(counter)s) AS running
WHERE c.tenant_id = %(tenant)s AND c.counter = %(counter)s AND (c.scope, c.at) = (running.scope, running.at)
      AND c.total <> running.total
"""


class Earlier(NamedTuple):
    """The charge of an effect that ran before its limit was there."""

    scope: int
    at: datetime
    slot: int
    amount: Decimal
    returned: bool


class Account(NamedTuple):
    """One limit's charges in one scope."""

    limit: Limit
    scope: int


def counter_of(limit: Limit) -> int:
    return number(limit.counter)


def scope_of(charge: Charge, agent_id: UUID, thread_id: int) -> int:
    return (
        thread_id
        if charge.limit.per == "thread"
        else number(str(agent_id) if charge.limit.per == "agent" else charge.value)
    )


def locks_for(tenant_id: UUID, agent_id: UUID, charges: Sequence[Charge]) -> list[int]:
    """A limit for each thread needs none, since a call holds its thread's lock. Private values share one."""
    shared = (charge for charge in charges if charge.limit.per != "thread")
    scopes = ((charge.limit, "private" if charge.private else scope_of(charge, agent_id, 0)) for charge in shared)
    return [number(f"limit {tenant_id} {limit.counter} {scope}") for limit, scope in scopes]


def start_of_period(limit: Limit, now: float) -> float:
    return max(0, now - limit.within) if limit.within else 0


def _used(tenant_id: UUID, accounts: Sequence[Account], now: float) -> dict[Account, Decimal | None]:
    asked = [
        {"counter": counter_of(limit), "scope": scope, "since": start_of_period(limit, now)}
        for limit, scope in accounts
    ]
    rows = sql.rows(_USED, {"tenant": tenant_id, "asked": json.dumps(asked)})
    return {account: row.used and Decimal(row.used) for account, row in zip(accounts, rows, strict=True)}


def with_used(
    tenant_id: UUID, agent_id: UUID, family: Sequence[int], charges: Sequence[Charge], now: float
) -> tuple[Charge, ...]:
    """The charges, each with what its scope has used. Call it under the locks of `locks_for`."""
    if not charges:
        return ()
    accounts = [[Account(charge.limit, scope) for scope in _scopes(charge, agent_id, family)] for charge in charges]
    used = _used(tenant_id, list(dict.fromkeys(chain.from_iterable(accounts))), now)
    found = []
    for charge, own in zip(charges, accounts, strict=True):
        amounts = [used[account] for account in own]
        total, others = reduce(EXACT.add, filter(None, amounts), Decimal(0)), Decimal(0)
        if charge.private:
            period = [tenant_id, counter_of(charge.limit), start_of_period(charge.limit, now)]
            others = EXACT.subtract(Decimal(sql.rows(_ALL_SCOPES, period)[0].used), total)
        counting = None in amounts
        found.append(charge._replace(counting=True) if counting else charge._replace(used=total, others=others))
    return tuple(found)


def _scopes(charge: Charge, agent_id: UUID, family: Sequence[int]) -> set[int]:
    """A copied thread shares its original's limit. An erased effect is filed under its field's fingerprint."""
    scopes = {scope_of(charge, agent_id, thread) for thread in family}
    return scopes | {number(charge.fingerprint)} if charge.fingerprint else scopes


def stage_charges(
    batch: sql.Batch, tenant_id: UUID, agent_id: UUID, thread_id: int, slot: int, charges: Sequence[Charge], now: float
) -> None:
    """Limits that differ only in their period or their `max` share a counter, which is charged once."""
    charges = [charge for charge in charges if not charge.counting]  # the fill finds what an observed agent runs
    amounts = {(counter_of(c.limit), scope_of(c, agent_id, thread_id)): c.amount for c in charges if c.amount}
    rows = [{"counter": counter, "scope": scope, "amount": str(amount)} for (counter, scope), amount in amounts.items()]
    if rows:
        batch.add(_CHARGE, tenant_id, now, slot, json.dumps(rows), tenant_id)


def insert_earlier(tenant_id: UUID, counter: int, earlier: Sequence[Earlier]) -> None:
    """Put charges in their places in time. Their counter's totals are wrong until `add_up` has run."""
    shift = 0
    while earlier:  # Two charges of one scope cannot have the same time, so the second moves on by a microsecond.
        rows = json.dumps([each._asdict() for each in earlier], default=str)
        done = {row.slot for row in sql.rows(_INSERT_EARLIER, [tenant_id, counter, shift, rows])}
        earlier, shift = [each for each in earlier if each.slot not in done], shift + 1


def add_up(tenant_id: UUID, counter: int) -> None:
    sql.rows(_ADD_UP, {"tenant": tenant_id, "counter": counter})


def append_earlier(tenant_id: UUID, counter: int, earlier: Sequence[Earlier]) -> None:
    """Put charges after the newest of their scopes, which keeps the totals right."""
    batch = sql.Batch()
    for each in earlier:
        row = {"counter": counter, "scope": each.scope, "amount": str(each.amount)}
        batch.add(_CHARGE, tenant_id, each.at.timestamp(), each.slot, json.dumps([row]), tenant_id)
        stage_return(batch, each.slot, State.RUNNING, State.FAILED if each.returned else State.RUNNING)
    batch.run()


def stage_return(batch: sql.Batch, slot: int, before: State, after: State) -> None:
    """A failed effect's charges are given back, and are taken again if it turns out to have happened."""
    if before is not after and State.FAILED in (before, after):
        batch.add("UPDATE fence_charge SET returned = %s WHERE slot = %s", after is State.FAILED, slot)
