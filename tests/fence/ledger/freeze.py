"""Writes the frozen files of a format version: `python -m tests.fence.ledger.freeze`.

Once a version is released its files must never be written again: they stand for what users hold.
"""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import django

from fence.core.proofs.chain import FORMAT_VERSION
from tests.fence.ledger.evidence import ONE_TIME, busy_tenant, export
from tests.support import databases, server
from tests.support.wire import Admin

FOLDER = Path(__file__).with_name(f"v{FORMAT_VERSION}")


def main():
    with databases.running() as postgres:
        url = postgres.create()
        os.environ.update(
            DATABASE_URL=url,
            ACRFENCE_MASTER_KEY=server.MASTER_KEY,
            ACRFENCE_PUBLIC_URL="http://localhost",
            DJANGO_SETTINGS_MODULE="acrfence_site.settings",
        )
        django.setup()
        from acrfence_site.cli import connecting, schema

        schema.migrate()
        files = furnish(Admin.of_new_tenant())
        connecting.release()
        options = ["--inserts", "--no-owner", "--no-acl", "--exclude-schema=pgmq", postgres.as_superuser(url)]
        dump = subprocess.run([postgres.programs / "pg_dump", *options], check=True, capture_output=True).stdout
    # Without the lines that only psql, or only a newer Postgres, would take.
    portable = re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout).*\n", b"", dump)
    FOLDER.mkdir(exist_ok=True)
    for name, content in (files | {"database.sql.gz": gzip.compress(portable, mtime=0)}).items():
        (FOLDER / name).write_bytes(content)


def furnish(owner):
    first_key, busy, agent = owner.get("/ledger/key")["key"], busy_tenant(owner), owner.agent("frozen")
    call = {"to": "Bob", "amount": 500, "memo": "Rent", "idempotency_key": "a1b2c3d4"}
    answer = agent.do("transfer", call, result={"id": "tr_1"}, path=["turn-1/call-1"])
    known = {
        "tenant": str(owner.tenant_id),
        "test_token": owner.token,
        "key": first_key,
        "agent": [agent.id, agent.key_id, agent.key.private_bytes_raw().hex()],
        "call": call,
        "receipt": answer["receipt"],
        "spent": ONE_TIME,
    }
    return {
        "period.jsonl": b"".join(export(owner, f"since={busy.since}&until={busy.until}")),
        "bundle.jsonl": b"".join(export(owner)),
        "known.json": json.dumps(known, indent=2).encode() + b"\n",
    }


if __name__ == "__main__":
    main()
