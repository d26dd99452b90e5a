"""Django's PostgreSQL backend, telling the database before each query which tenant it is for."""

import select
from collections.abc import Callable
from typing import Any

from django.db.backends.postgresql import base
from psycopg.pq import TransactionStatus

from fence.db import scope

# Kept on the driver's connection, because that outlives this wrapper in the pool.
_SETTING = "_fence_tenant"


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute_wrappers.append(self._execute_in_scope)

    def _execute_in_scope(self, execute: Callable[..., Any], *args: Any) -> Any:
        self.apply_scope()
        return execute(*args)

    def apply_scope(self) -> None:
        driver, wanted = self.connection, scope.current.get()
        if getattr(driver, _SETTING, None) == wanted or driver.info.transaction_status is TransactionStatus.INERROR:
            return
        with self.wrap_database_errors:
            driver.execute("SELECT set_config('acrfence.tenant', %s, false)", [wanted])
        setattr(driver, _SETTING, wanted)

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

    def _forget_scope(self) -> None:
        """A rollback also undoes any setting made since the transaction or savepoint began."""
        if self.connection is not None:
            setattr(self.connection, _SETTING, None)

    def _commit(self) -> None:
        if self.connection is not None and self.connection.info.transaction_status is TransactionStatus.INERROR:
            self._forget_scope()
        super()._commit()  # type: ignore[misc]

    def _rollback(self) -> None:
        self._forget_scope()
        super()._rollback()  # type: ignore[misc]

    def _savepoint_rollback(self, sid: str) -> None:
        super()._savepoint_rollback(sid)  # type: ignore[misc]
        self._forget_scope()

    def _close(self) -> None:
        if self.connection is not None and self.connection.info.transaction_status is not TransactionStatus.IDLE:
            self._forget_scope()
        super()._close()  # type: ignore[misc]
