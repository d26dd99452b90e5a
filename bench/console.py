"""How long the console's pages take for a tenant with a large ledger, beside one with a hundredth of it.

    python -m bench.console [--entries 100000]

A short real history (payments, a replay, a fork and an unknown outcome) is copied in bulk into new threads, all
within the last day. The pages are drawn in this process, so the times leave out the network and the browser.
"""

import argparse
import json
import os
import statistics
import time

import django

from tests.support import databases, server

ROUNDS = 7

# Copies sort before their originals, which therefore fill each first page with real, decryptable rows.
COPY = """
CREATE OR REPLACE FUNCTION pg_temp.earlier(id uuid, copy int) RETURNS uuid LANGUAGE sql AS $$
    SELECT (lpad(to_hex(('x' || left(replace(id::text, '-', ''), 12))::bit(48)::int8 - 600000 - copy * 10000), 12, '0')
            || right(replace(id::text, '-', ''), 20))::uuid $$;
INSERT INTO fence_thread (id, tenant_id, agent_id, name, created, family, effects, restored, forked, shapes, reviewed)
SELECT -(id * 100000 + n), tenant_id, agent_id, name || '-' || n, created, id * 100000 + n, effects, restored, forked,
       shapes, reviewed FROM fence_thread, generate_series(1, {copies}) n WHERE tenant_id = '{tenant}';
INSERT INTO fence_entry (id, tenant_id, at, kind, body, brief, proofs, agent_id, thread_id, tool, verdict, reason)
SELECT pg_temp.earlier(id, n), tenant_id, at - interval '10 min' - n * interval '10 s', kind, body, brief, proofs,
       agent_id, -(thread_id * 100000 + n), tool, verdict, reason
FROM generate_series({copies}, 1, -1) n, fence_entry WHERE tenant_id = '{tenant}' AND thread_id IS NOT NULL;
INSERT INTO fence_review (id, tenant_id, thread_id, entry_id, tool, profile, state, reason, grounds, slots, fingerprint,
                          created, expires, decided, decided_by, note)
SELECT pg_temp.earlier(id, n), tenant_id, -(thread_id * 100000 + n), entry_id, tool, profile, 'denied', reason, grounds,
       slots, fingerprint, created, expires, created + n * interval '1 s', '', ''
FROM fence_review, generate_series(1, {copies}) n WHERE tenant_id = '{tenant}';
ANALYZE
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entries", type=int, default=100_000)
    large = parser.parse_args().entries
    with databases.running() as postgres:
        os.environ.update(
            DATABASE_URL=postgres.create(),
            ACRFENCE_MASTER_KEY=server.MASTER_KEY,
            ACRFENCE_PUBLIC_URL="http://localhost",
            ACRFENCE_STATEMENT_SECONDS="0",
            DJANGO_SETTINGS_MODULE="acrfence_site.settings",
        )
        django.setup()
        from acrfence_site.cli import connecting, schema

        schema.migrate()
        small, big = build(large // 100), build(large)
        for name in big:
            rounds = [(timed(*small[name]), timed(*big[name])) for _ in range(ROUNDS)]
            few, many = (statistics.median(times) for times in zip(*rounds, strict=True))
            print(
                json.dumps(
                    {"page": name, "small_ms": round(few), "large_ms": round(many), "ratio": round(many / few, 1)}
                )
            )
        connecting.release()


def build(size: int) -> dict[str, tuple[object, str]]:
    from django.db import connection

    from fence.db.scope import acting_for
    from fence.models import Entry
    from tests.console.people import Team

    team = Team()
    agent = team.admin.agent()
    for job in range(30):
        thread, holds = f"job-{job}", []
        for amount in range(5):
            holds = [agent.do("transfer", {"to": "Bob", "amount": amount}, holds=holds, thread=thread)]
        agent.do("charge", {"card": "4242"}, holds=holds, thread=thread, then="unknown")
        agent.ask("transfer", {"to": "Bob", "amount": 0}, thread=thread)
        held = agent.ask("transfer", {"to": "Eve", "amount": 1}, thread=thread)
    with acting_for(team.id), connection.cursor() as cursor:
        cursor.execute(COPY.format(tenant=team.id, copies=size // (30 * 14)))
        copy_call_records(team.id)
        ids = Entry.objects.of(team.id).order_by("id").values_list("id", flat=True)
        print(json.dumps({"entries": ids.count()}))
        deep = ids[60]
    paths = {
        "inbox": "/inbox",
        "unknown outcomes": "/inbox?show=unknown",
        "past reviews": "/inbox?show=decided",
        "past reviews, a search that finds nothing": "/inbox?show=decided&q=nowhere",
        "threads": "/threads",
        "thread": "/threads/" + team.admin.get(f"/reviews/{held['review']}")["thread"],
        "ledger": "/ledger",
        "ledger, last page": f"/ledger?before={deep}",
        "ledger, by verdict": "/ledger?verdict=hold",
        "ledger, a search that finds nothing": "/ledger?q=nowhere",
        "overview": "/overview",
    }
    client = team.person().client
    return {name: (client, path) for name, path in paths.items()}


def copy_call_records(tenant_id) -> None:
    """A search by value decrypts each verdict's call, and a record is bound to its entry, so SQL cannot copy it."""
    from fence.ledger.call_record import CallRecord
    from fence.models import Entry, Payload

    payloads = Payload.objects.of(tenant_id)
    real = payloads.exclude(private=None).latest("id")
    record = CallRecord.decrypt(tenant_id, real.id, real.private)
    copies = Entry.objects.of(tenant_id).filter(kind="verdict", thread_id__lt=0).values_list("id", flat=True)
    rows = (Payload(id=key, tenant_id=tenant_id, shown=b"", private=record.encrypt(tenant_id, key)) for key in copies)
    payloads.bulk_create(rows, batch_size=2000)


def timed(client, path: str) -> float:
    began = time.perf_counter()
    if (status := client.get(path).status_code) != 200:
        raise SystemExit(f"{path} answered {status}")
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    main()
