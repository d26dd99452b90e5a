"""Prepared statements on Django's connection, for the routes that cannot afford the ORM."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

import psycopg
from django.db import connection

from fence.core.matching import number

# Plans are made once, often while the tables are still empty, and must stay right as they grow.
_BEGIN = """
SELECT set_config('acrfence.tenant', %s, true), set_config('enable_seqscan', 'off', true),
       set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
       CASE WHEN position = 1 AND %s THEN pg_advisory_xact_lock_shared(key)
            WHEN key IS NOT NULL THEN pg_advisory_xact_lock(key) END
FROM unnest(%s::int8[]) WITH ORDINALITY AS locks(key, position)
"""

# Advisory locks share a fixed table. A call that would need more than this stops the whole tenant instead.
_MOST_LOCKS = 48


def rows(statement: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
    """Run a statement inside a transaction that `begin` or an ORM query has already scoped."""
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        return cursor.execute(statement, parameters, prepare=True).fetchall()


def begin(tenant_id: UUID) -> None:
    rows(_BEGIN, [str(tenant_id), False, "{NULL}"])


def lock(tenant_id: UUID, keys: Iterable[int] = (), *, whole_tenant: bool = False) -> None:
    """Like `begin`, and take the tenant's lock (shared, unless `whole_tenant`) and then `keys` in order.

    This is a statement of its own: a read in the same statement would use a snapshot from before
    the lock was granted, and miss the effect that the previous holder just admitted.
    """
    ordered = sorted(set(keys))
    shared = not whole_tenant and len(ordered) <= _MOST_LOCKS
    rows(_BEGIN, [str(tenant_id), shared, numbers([number(f"tenant {tenant_id}"), *(ordered if shared else ())])])


def numbers(values: Iterable[int]) -> str:
    """An array literal. Passed as text, it keeps one prepared statement whatever the size of the values."""
    return "{" + ",".join(map(str, values)) + "}"


def tokens(values: Iterable[str | UUID]) -> str:
    """An array literal of values that need no quoting: UUIDs and hexadecimal digests."""
    return "{" + ",".join(map(str, values)) + "}"


class Batch:
    """Writes to different rows, sent as one statement."""

    def __init__(self) -> None:
        self._statements: list[str] = []
        self._parameters: list[Any] = []

    def add(self, statement: str, *parameters: Any) -> None:
        self._statements.append(f"w{len(self._statements)} AS ({statement})")
        self._parameters += parameters

    def run(self) -> None:
        if self._statements:
            rows(f"WITH {', '.join(self._statements)} SELECT", self._parameters)
