"""Replaces the embedded database with a backup. Stop `up` first. The fence forgets whatever ran since the backup."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import psycopg

from acrfence_site.cli import startup
from acrfence_site.config import environment
from acrfence_site.config.errors import SetupError
from acrfence_site.local import dumps
from acrfence_site.local.postgres import ROLE, SUPERUSER, Cluster

_DRAFT = "acrfence_restoring"


def run(argv: list[str]) -> int:
    parser = startup.parser("restore", __doc__)
    parser.add_argument("file", type=Path, help="what `acrfence-server backup` wrote")
    options = parser.parse_args(argv)
    dumps.require_embedded()
    directory = dumps.existing_directory(options.data_dir)
    with directory.lock("database", wait=2) as got:
        if not got:
            raise SetupError(f"ACRFence is running on {directory.path}. Stop it first.")
        with startup.owned_database(directory) as cluster:
            if cluster:
                _restore(cluster, options.file)
    advice = "Calls since that backup are unknown here: see docs/how-to/backups.md before agents resume."
    print(f"Restored {options.file}. {advice}")
    return 0


def _restore(cluster: Cluster, source: Path) -> None:
    """The backup is loaded and checked aside, so that a bad file or a wrong key changes nothing."""
    stamp = f"{datetime.now(UTC):%Y%m%d_%H%M%S}"
    replaced = f"acrfence_replaced_{stamp}"
    with psycopg.connect(cluster.url("postgres", SUPERUSER), autocommit=True) as admin:
        try:
            admin.execute(f"DROP DATABASE IF EXISTS {_DRAFT}")
            cluster.create_database(_DRAFT)
            dumps.load(cluster.home, _DRAFT, source)
            _prepare(cluster.url(_DRAFT), source)
            with admin.transaction():
                admin.execute(f"ALTER DATABASE {ROLE} RENAME TO {replaced}")
                admin.execute(f"ALTER DATABASE {_DRAFT} RENAME TO {ROLE}")
        finally:
            admin.execute(f"DROP DATABASE IF EXISTS {_DRAFT} WITH (FORCE)")
        kept = cluster.home / f"before-restore-{stamp}.dump"
        try:
            dumps.dump(cluster.home, replaced, kept)
        except SetupError as error:
            print(f"The old database could not be dumped ({error}), and stays as {replaced}.", file=sys.stderr)
        else:
            admin.execute(f"DROP DATABASE {replaced}")
            print(f"The database as it was until now is in {kept}.")


def _prepare(url: str, source: Path) -> None:
    with psycopg.connect(url) as draft:
        if draft.execute("SELECT to_regclass('fence_entry')").fetchone() == (None,):
            raise SetupError(f"{source} is not a backup of ACRFence.")
    os.environ["DATABASE_URL"] = url
    os.environ["ACRFENCE_PUBLIC_URL"] = environment.text("ACRFENCE_PUBLIC_URL", "http://127.0.0.1:8000")
    with startup.configured(None):
        from acrfence_site.cli import schema
        from fence.actions.access.tenants import enter_restore

        schema.migrate()
        schema.require_usable()
        enter_restore()
