"""Freezes a release: `python tests/released/freeze.py CHECKOUT VERSION`, with CHECKOUT at the released commit.

The release's own server and client write tests/released/VERSION. That folder stands for what users hold, so it is
never written again.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main(checkout, version):
    target = HERE / version
    if target.exists():
        sys.exit(f"{target} exists, and a release is frozen only once.")
    # `tests` is a namespace package: tests.support is then the release's, and starts the release's server.
    sys.path[:1] = [str(checkout), str(checkout / "client"), str(HERE.parents[1])]
    from tests.released import documented, surface
    from tests.support import databases, server

    with databases.running() as postgres, tempfile.TemporaryDirectory() as scratch:
        url = postgres.create()
        variables = {"ACRFENCE_MASTER_KEY": server.MASTER_KEY, "ACRFENCE_METRICS_TOKEN": surface.METRICS_TOKEN}
        running = server.Server(scratch, DATABASE_URL=url, **variables)
        try:
            promised = documented.narrowed(surface.describe(checkout, running.start().url), checkout)
            files = {"surface.json": one_name_a_line(promised)}
            files |= use(running, Path(scratch))
        finally:
            running.stop()
        options = ["--inserts", "--no-owner", "--no-acl", "--exclude-schema=pgmq", postgres.as_superuser(url)]
        dump = subprocess.run([postgres.programs / "pg_dump", *options], check=True, capture_output=True).stdout
    # Without the lines that only psql, or only a newer Postgres, would take.
    portable = re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout).*\n", b"", dump)
    files["client.zip"] = subprocess.check_output(
        ["git", "archive", "--format=zip", "-9", "HEAD:client", "acrfence"], cwd=checkout
    )
    for name, content in (files | {"database.sql.gz": gzip.compress(portable, mtime=0)}).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content)


def use(running, scratch):
    """Runs the user's program, and returns the files that it is left with."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    from acrfence import Fence
    from tests.released.guarded_program import DIGEST_KEY, POLICY, Lender
    from tests.released.program import Bank, config
    from tests.support.server import environment

    token = re.search(r"ACRFENCE_ADMIN_TOKEN=(\S+)", running.output())[1]
    variables = environment(ACRFENCE_URL=running.url, ACRFENCE_ADMIN_TOKEN=token)
    enrolled = subprocess.check_output([sys.executable, "-P", "-m", "acrfence", "enroll", "frozen"], env=variables)
    key = enrolled.decode().strip().removeprefix("ACRFENCE_KEY=")
    apply = [sys.executable, "-P", "-m", "acrfence", "policy", "apply", "-"]
    subprocess.run(apply, input=POLICY.encode(), env=variables, check=True)
    fence = Fence(running.url, key, spool_dir=scratch / "spool", timeout=60, digest_key=DIGEST_KEY)
    bank, checkpoints = Bank(fence), sqlite3.connect(":memory:", check_same_thread=False)
    bank.pay("typed")
    bank.refund("untyped")
    _, receipts = bank.pay("remembered")
    for thread in ("rewound graph", "continued graph"):
        bank.agent(SqliteSaver(checkpoints)).invoke({"messages": "Pay Bob."}, config(thread))
    lender, saver = Lender(fence), SqliteSaver(checkpoints)
    lender.lend("private", 600)
    lender.agent(saver, calls=True).invoke({"messages": "Remind Bob."}, config("caught up"))
    restored = lender.agent(saver, calls=False)
    start = [step for step in restored.get_state_history(config("caught up")) if step.next == ("model",)][-1]
    restored.invoke(None, start.config)
    Bank(fence, during=running.stop).pay("spooled")
    [report] = scratch.glob("spool/*/*")
    return {
        "held.json": json.dumps({"test_key": key, "receipts": receipts}, indent=2).encode() + b"\n",
        "checkpoints.sql.gz": gzip.compress("\n".join(checkpoints.iterdump()).encode(), mtime=0),
        report.relative_to(scratch): report.read_bytes(),
    }


def one_name_a_line(description):
    sections = []
    for kind, names in sorted(description.items()):
        lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(names[name])}" for name in sorted(names))
        sections.append(f'  "{kind}": {{\n{lines}\n  }}')
    return ("{\n" + ",\n".join(sections) + "\n}\n").encode()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
