"""Moves every tenant's secrets, and people's authenticators, under a new master key.

With a data directory's master.key: stop `up` first, and this makes the new key itself.
With ACRFENCE_MASTER_KEY: give every node NEW,OLD first; run this; then drop OLD.
"""

import secrets
from pathlib import Path

from acrfence_site.cli import startup
from acrfence_site.config import environment
from acrfence_site.config.errors import SetupError
from acrfence_site.local import dumps


def run(argv: list[str]) -> int:
    options = startup.parser("rotate-master-key", __doc__).parse_args(argv)
    if given := environment.secret("ACRFENCE_MASTER_KEY"):
        if len(environment.master_keys(given, "ACRFENCE_MASTER_KEY")) < 2:
            raise SetupError("ACRFENCE_MASTER_KEY has one key. Set it to NEW,OLD on every node, then run this again.")
        print(f"Tenants now under the first key: {_rewrap(options.data_dir)}. Keep the others for old backups only.")
        return 0
    directory = dumps.existing_directory(options.data_dir)
    # A running server would not have the new key.
    with directory.lock("up", wait=2) as got:
        if not got:
            raise SetupError(f"ACRFence is running on {directory.path}. Stop it first.")
        new, old = secrets.token_urlsafe(32), directory.master_keys()
        # The old and the new key are both on disk while the database changes, so an interruption loses nothing.
        directory.set_master_keys([new, *old])
        count = _rewrap(directory.path)
        retired = directory.retire_master_keys(old)
        directory.set_master_keys([new])
    print(f"Tenants now under a new master.key: {count}. Back it up. Older backups need {retired}: move it to them.")
    return 0


def _rewrap(data_dir: Path | None) -> int:
    with startup.service(data_dir):
        from console.accounts.factors import rewrap_factors
        from fence.actions.audit.rotation import rewrap_tenants

        rewrap_factors()
        return rewrap_tenants()
