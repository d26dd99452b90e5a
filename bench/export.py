"""Time and memory of exporting and verifying a ledger, at two sizes ten times apart.

    nice python -m bench.export [--entries 1000000]

Each ledger is a tenant of one Postgres. Its entries are copies of a real call and its outcome, each with its own
signed attestation and encrypted payload, loaded in bulk; the product's own code then builds the tree. A real `web`
serves `acrfence export`, and `acrfence verify` reads the file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import django
import psutil
import psycopg

from tests.support import databases, server
from tests.support.wire import Admin

BATCH = 10_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entries", type=int, default=1_000_000)
    large = parser.parse_args().entries
    with databases.running() as postgres, tempfile.TemporaryDirectory() as folder:
        url = postgres.create()
        variables = {"DATABASE_URL": url, "ACRFENCE_MASTER_KEY": server.MASTER_KEY}
        variables["ACRFENCE_PUBLIC_URL"] = "http://localhost"
        os.environ.update(variables, DJANGO_SETTINGS_MODULE="acrfence_site.settings")
        django.setup()
        from acrfence_site.cli import connecting, schema

        schema.migrate()
        owners = [build(postgres.as_superuser(url), size) for size in (large // 10, large)]
        keys = [owner.get("/ledger/key")["key"] for owner in owners]
        connecting.release()
        small, big = (measure(*pair, variables, Path(folder)) for pair in zip(owners, keys, strict=True))
    ratios = {name: round(big[name] / small[name], 1) for name in big if name.endswith("seconds")}
    print(json.dumps({"ratios": ratios}))
    light = all(value < 200 for name, value in big.items() if name.endswith("peak_mb"))
    return 0 if light and max(ratios["export_seconds"], ratios["verify_seconds"]) <= 12 else 1


def build(superuser_url: str, size: int) -> Admin:
    from fence.db.scope import acting_for
    from fence.ledger import checkpoints, entries, sealing

    owner = Admin.of_new_tenant()
    agent = owner.agent()
    arguments = {"to": "Bob Example", "amount": 500, "currency": "EUR", "memo": "Invoice 2026-0042, second instalment"}
    agent.do("transfer", arguments, result={"id": "tr_0042", "status": "settled"})
    position = checkpoints.sign(owner.tenant_id).size
    with acting_for(owner.tenant_id):
        link, models = sealing.head(owner.tenant_id)[1], owner.entries()[-2:]
        payloads = entries.payloads(owner.tenant_id, [model["id"] for model in models])
    samples = [(model, json.dumps(payloads[key]).encode()) for model, key in zip(models, sorted(payloads), strict=True)]
    with psycopg.connect(superuser_url, autocommit=True) as admin:
        for start in range(position, size, BATCH):
            link = load(admin, owner, agent, samples, range(start, min(start + BATCH, size)), link)
        admin.execute("VACUUM ANALYZE")
    began = time.process_time()
    signed = checkpoints.sign(owner.tenant_id)
    print(json.dumps({"entries": signed.size, "tree_cpu_seconds": round(time.process_time() - began, 1)}), flush=True)
    return owner


def load(admin, owner, agent, samples, positions, link):
    from fence.core import jsontext
    from fence.core.proofs import chain
    from fence.ids import new_id
    from fence.ledger.entries import timestamp
    from fence.vault import vault_of

    tenant, vault = owner.tenant_id, vault_of(owner.tenant_id)
    entries, payloads, links = [], [], []
    for position in positions:
        (model, payload), entry_id, salt, at = samples[position % 2], new_id(), os.urandom(16), datetime.now(UTC)
        route = "calls" if model["kind"] == "verdict" else f"effects/{model['data']['effect']}/outcome"
        attestation = agent.attest("POST", f"/api/v1/{route}", salt).split()[1]
        own = {"id": str(entry_id), "at": timestamp(at), "attestation": attestation}
        body = jsontext.dumps(model | own | {"payload_sha256": chain.payload_digest(salt, payload)})
        link = chain.link(link, chain.leaf_hash(body))
        entries.append((entry_id, tenant, at, model["kind"], body, "transfer", "", ""))
        payloads.append((entry_id, tenant, vault.encrypt(salt + payload, "payload", entry_id)))
        links.append((tenant, position, entry_id, link))
    for table, rows in (
        ("fence_entry (id, tenant_id, at, kind, body, tool, verdict, reason)", entries),
        ("fence_payload (id, tenant_id, shown)", payloads),
        ("fence_link (tenant_id, position, entry_id, hash)", links),
    ):
        with admin.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    return link


def measure(owner: Admin, key: str, variables: dict[str, str], folder: Path) -> dict[str, float]:
    port, bundle = server.free_port(), folder / "bundle.jsonl"
    url = f"http://127.0.0.1:{port}"
    command = [*server.COMMAND, "web", "--port", str(port), "--web-processes", "1"]
    with subprocess.Popen(command, env=server.environment(**variables), stderr=subprocess.DEVNULL) as web:
        try:
            server.eventually(lambda: server.is_ready(url), 180)
            processes = [psutil.Process(web.pid), *psutil.Process(web.pid).children(recursive=True)]
            idle = sum(sum(process.cpu_times()[:2]) for process in processes)
            figures = client("export", ["-o", bundle], ACRFENCE_URL=url, ACRFENCE_ADMIN_TOKEN=owner.token)
            figures["server_cpu_seconds"] = round(sum(sum(each.cpu_times()[:2]) for each in processes) - idle, 1)
            figures["server_peak_mb"] = max(peak_mb(process.pid) for process in processes)
        finally:
            web.terminate()
    figures |= client("verify", [bundle, "--key", key]) | {"bundle_mb": round(bundle.stat().st_size / 1e6)}
    print(json.dumps(figures), flush=True)
    return figures


def client(name, arguments, **variables):
    command = [sys.executable, "-m", "acrfence", name, "--quiet", *map(str, arguments)]
    began, before, peak = time.monotonic(), os.times(), 0
    with subprocess.Popen(command, env=server.environment(**variables)) as process:
        while process.poll() is None:
            # Not `ru_maxrss`, which starts from the size of this process.
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"acrfence {name} failed.")
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    seconds = {f"{name}_seconds": time.monotonic() - began, f"{name}_cpu_seconds": cpu}
    return {label: round(value, 2) for label, value in seconds.items()} | {f"{name}_peak_mb": peak}


def peak_mb(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((round(int(line.split()[1]) * 1024 / 1e6) for line in lines if line.startswith("VmHWM")), 0)


if __name__ == "__main__":
    sys.exit(main())
