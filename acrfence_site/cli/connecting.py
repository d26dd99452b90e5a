"""Tries the database's URLs at the start, and refuses a set-up on which the fence could not keep its promises."""

import secrets

import psycopg
from django.db import connection

from acrfence_site.config import database
from acrfence_site.config.database import DIRECT_VARIABLE
from acrfence_site.config.errors import SetupError
from fence.db.base import is_pooled

_OLDEST_POSTGRES = 14  # for multiranges


def session() -> psycopg.Connection:
    """A connection with a session of its own, once `require_safe` has passed."""
    return _connect(database.conninfo(), _session_variable())


def require_safe() -> None:
    """Raises SetupError with the cause. It sets and locks nothing that a pooler could pass on to another client."""
    try:
        with _connect(database.request_conninfo(), "DATABASE_URL") as requests:
            if is_pooled(requests):
                _require_fit_pooler(requests)
            if database.has_direct_url():
                with session() as direct:
                    _require_same_database(requests, direct)
        _require_sessions()
    except psycopg.OperationalError as error:
        raise _unreachable(error, "DATABASE_URL") from None


def _require_fit_pooler(pooled: psycopg.Connection) -> None:
    try:
        with pooled.transaction():
            role = pooled.execute("SELECT rolname, rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user")
            name, bypasses = role.fetchall()[0]
    except psycopg.OperationalError as error:
        raise SetupError(
            f"The pooler in DATABASE_URL refused a transaction ({_first_line(error)}). "
            "Statement mode cannot work: use transaction or session mode."
        ) from None
    if bypasses:
        raise SetupError(
            f"The pooler in DATABASE_URL reaches Postgres as {name}, which is a superuser or has BYPASSRLS, so "
            "row-level security would not keep tenants apart. Use an ordinary role that owns the database."
        )


def _require_same_database(requests: psycopg.Connection, direct: psycopg.Connection) -> None:
    """An advisory lock is seen only in its own database on its own server, so a copy or a standby fails this too."""
    lock = [secrets.randbits(63)]
    with direct.transaction():
        direct.execute("SELECT pg_advisory_xact_lock(%s)", lock)
        if requests.execute("SELECT pg_try_advisory_xact_lock(%s)", lock).fetchone() != (False,):
            raise SetupError(f"DATABASE_URL and {DIRECT_VARIABLE} reach different databases. They must reach the same.")
    if len({link.execute("SELECT current_user").fetchone() for link in (requests, direct)}) > 1:
        raise SetupError(f"DATABASE_URL and {DIRECT_VARIABLE} reach Postgres as different roles. Use the same in both.")


def _require_sessions() -> None:
    """In transaction mode, two clients that take turns either share a session or are each moved among several."""
    with session() as first:
        if not is_pooled(first):
            return
        with session() as second:
            turns = [first, first, first, second, second, second, first, second]
            served = {(link, link.execute("SELECT pg_backend_pid()").fetchone()) for link in turns}
    if not len(served) == len({backend for _, backend in served}) == 2:
        raise SetupError(
            f"{_session_variable()} leads to a pooler in transaction mode, which cannot carry migrations, live events "
            f"or the task queue. Set {DIRECT_VARIABLE} to a URL that reaches the same database directly."
        )


def _session_variable() -> str:
    return DIRECT_VARIABLE if database.has_direct_url() else "DATABASE_URL"


def _connect(conninfo: str, variable: str) -> psycopg.Connection:
    """Outside Django's pool, which would hide the reason for a failure behind its own timeout."""
    try:
        link = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.OperationalError as error:
        raise _unreachable(error, variable) from None
    if (major := link.info.server_version // 10_000) < _OLDEST_POSTGRES:
        link.close()
        raise SetupError(f"The database is PostgreSQL {major}, and ACRFence needs {_OLDEST_POSTGRES} or newer.")
    return link


def _unreachable(error: psycopg.Error, variable: str) -> SetupError:
    return SetupError(f"The database cannot be reached ({_first_line(error)}). See {variable}.")


def _first_line(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0]


def release() -> None:
    """Closes this process's connections, as before a fork or before Postgres stops."""
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
