"""Brings the database up to date: Django's migrations, and the task queue."""

import contextlib
import time
from collections.abc import Iterator

import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from acrfence_site import celery
from acrfence_site.cli import connecting
from acrfence_site.config import database
from acrfence_site.config.errors import SetupError
from fence.db.scope import across_tenants
from fence.errors import Refused
from fence.models import Tenant
from fence.vault import unwrap

_MIGRATION_LOCK = 0x61637266  # "acrf"; any constant will do


def is_current() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


@contextlib.contextmanager
def exclusively() -> Iterator[psycopg.Connection]:
    """Holds an advisory lock, so that only one of the nodes on a database runs the block at a time."""
    with connecting.session() as direct:
        direct.execute("SET idle_session_timeout = 0")
        # Polled, because a statement that waits holds a snapshot, which CREATE INDEX CONCURRENTLY waits for in turn.
        while direct.execute("SELECT pg_try_advisory_lock(%s)", [_MIGRATION_LOCK]).fetchone() != (True,):
            time.sleep(0.2)
        yield direct


@contextlib.contextmanager
def migrating() -> Iterator[None]:
    """Connects Django for the block as migrations need."""
    connecting.require_safe()
    connecting.release()
    usual, connection.settings_dict = connection.settings_dict, database.for_migrations()
    try:
        yield
    finally:
        connecting.release()
        connection.settings_dict = usual


def migrate(verbosity: int = 0) -> None:
    """Applies the migrations and installs the task queues. Any number of nodes may call this at once."""
    with migrating(), exclusively() as direct:
        try:
            if not settings.ACRFENCE_BROKER_URL:
                _install_queues(direct)
        except psycopg.errors.InsufficientPrivilege as error:
            raise SetupError(
                f"The role in DATABASE_URL must own its database ({error.diag.message_primary})."
            ) from None
        if verbosity or not is_current():
            call_command("migrate", interactive=False, verbosity=verbosity, skip_checks=True)


def _install_queues(direct: psycopg.Connection) -> None:
    """pgmq is plain SQL, so it needs neither an extension nor a superuser."""
    with direct.transaction():
        if direct.execute("SELECT to_regclass('pgmq.meta')").fetchone() == (None,):
            from pgmq.install import get_embedded_install_sql  # slow to import, and needed only once

            direct.execute(get_embedded_install_sql().encode())
        existing = {name for (name,) in direct.execute("SELECT queue_name FROM pgmq.meta")}
        for queue in sorted({celery.TASKS, celery.SWEEPS} - existing):
            direct.execute("SELECT pgmq.create(%s)", [queue])


def require_usable() -> None:
    """Raises SetupError if the service cannot use this database, so that it fails at the start, not on each request."""
    connecting.require_safe()
    if not is_current():
        raise SetupError("The database's schema is behind this version. Run `acrfence-server migrate` first.")
    with across_tenants():
        oldest = Tenant.objects.order_by("id").first()
    try:
        if oldest:
            unwrap(oldest.id, bytes(oldest.wrapped_secret))
    except Refused:
        raise SetupError(
            "The master key does not open this database. Put back the key that it was made with, "
            "as ACRFENCE_MASTER_KEY or as master.key in the data directory."
        ) from None
