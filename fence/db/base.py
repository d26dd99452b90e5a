"""Django's PostgreSQL backend, telling the database with each query which tenant it is for.

Nothing is set for a session, only for a transaction. A pooler may give the next transaction another session, and give
this one to another tenant's request.
"""

import select
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import psycopg
from django.db import transaction
from django.db.backends.postgresql import base
from psycopg.pq import TransactionStatus
from psycopg.sql import quote

from fence.db import pipeline, scope
from fence.db.pipeline import Statement

_SET_TENANT = "SELECT set_config('acrfence.tenant', %s, true)"
# Under any stricter level, a read after a lock would use the snapshot from before it.
_ISOLATION = "ISOLATION LEVEL READ COMMITTED"
_BEGIN: Statement = (f"BEGIN {_ISOLATION}", ())


def is_pooled(driver: psycopg.Connection[Any]) -> bool:
    """A pooler greets its client with a process id of its own making, so that cancellations come to it."""
    return driver.execute("SELECT pg_backend_pid()", prepare=False).fetchone() != (driver.info.backend_pid,)


class DatabaseWrapper(base.DatabaseWrapper):
    """`TRANSACTION_SETTINGS`, in the database's settings, has the Postgres settings that every transaction gets."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute_wrappers.append(self._execute_in_scope)
        self._deferred: list[Statement] = []
        self._deferred_for = ""  # the tenant
        self._tenant: str | None = None  # what `run` told the open transaction, if no other query came after

    def defer(self, statements: Sequence[Statement]) -> None:
        """They go in front of whatever this transaction sends next, which may be its commit."""
        if not self.in_atomic_block:
            raise RuntimeError("A statement can be deferred only inside a transaction.")
        if scope.current.get() != self._deferred_for:
            self._send_deferred()
        self._deferred += statements
        self._deferred_for = scope.current.get()

    def run(self, statements: Sequence[Statement], seconds: float | None = None) -> list[Any]:
        """`pipeline.run`, for the current tenant. Call it inside a transaction."""
        tenant = scope.current.get()
        if tenant != self._deferred_for:
            self._send_deferred()
        statements, self._deferred = [*self._deferred, *statements], []
        # Django leaves BEGIN to psycopg's cursors, which these statements go around.
        if self.connection.pgconn.transaction_status == TransactionStatus.IDLE:
            statements = [_BEGIN, (self._opening, [tenant]), *statements]
        elif self._tenant != tenant:
            statements = [(_SET_TENANT, [tenant]), *statements]
        with self.wrap_database_errors:
            found = pipeline.run(self.connection, statements, seconds)
        self._tenant = tenant
        return found

    @property
    def _opening(self) -> str:
        """The statement that a transaction starts with. Its parameter is the tenant."""
        return _opening_with(tuple(self.settings_dict["TRANSACTION_SETTINGS"].items()))

    def _configure_connection(self, connection: psycopg.Connection[Any]) -> bool:
        if not is_pooled(connection):
            pipeline.allow_preparing(connection)
        return bool(super()._configure_connection(connection))  # type: ignore[misc]

    def _execute_in_scope(
        self, execute: Callable[..., Any], statement: str, parameters: Any, many: bool, context: dict[str, Any]
    ) -> Any:
        """Puts the scope in front of the query, in one message. Postgres runs such a message as one transaction."""
        if many:  # psycopg sends these one statement to a message
            with transaction.atomic(self.alias):
                context["cursor"].execute("SELECT")
                return execute(statement, parameters, many, context)
        self._send_deferred()
        prefix, self._tenant = self._scoping(), None
        # A tenant is a UUID or a star, so the prefix has no percent sign to be taken for a placeholder.
        result = execute("; ".join([*prefix, statement]), parameters, many, context)
        for _ in prefix:
            context["cursor"].nextset()
        return result

    def _scoping(self) -> list[str]:
        status, tenant = self.connection.pgconn.transaction_status, scope.current.get()
        if status == TransactionStatus.INERROR:
            return []
        if status == TransactionStatus.INTRANS:
            return [_SET_TENANT % quote(tenant)]
        # A migration's CREATE INDEX CONCURRENTLY must be alone in its message.
        if self.settings_dict.get("MIGRATING") and self.autocommit and not tenant:
            return []
        return [f"SET TRANSACTION {_ISOLATION}", self._opening % quote(tenant)]

    def _send_deferred(self) -> None:
        if self._deferred:
            with scope.acting_for(self._deferred_for):
                self.run(())

    def _commit(self) -> None:
        self._send_deferred()
        super()._commit()  # type: ignore[misc]

    def _rollback(self) -> None:
        self._deferred.clear()
        super()._rollback()  # type: ignore[misc]

    def _close(self) -> None:
        self._deferred.clear()
        super()._close()  # type: ignore[misc]

    def close_if_hung_up(self) -> None:
        """A server says nothing to an idle connection until it hangs up."""
        if self.connection is None:
            return
        if not self.connection.closed:
            poller = select.poll()
            poller.register(self.connection.fileno(), select.POLLIN)
            if not poller.poll(0):
                return
            self.connection.pgconn.finish()
        self.close()


@cache
def _opening_with(settings: tuple[tuple[str, str], ...]) -> str:
    return ", ".join([_SET_TENANT, *(f"set_config({quote(name)}, {quote(value)}, true)" for name, value in settings)])
