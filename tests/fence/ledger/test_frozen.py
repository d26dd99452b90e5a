"""What format version 1 wrote must verify, load and protect for ever."""

import gzip
import json
import re
import secrets
from hashlib import sha256
from pathlib import Path

import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from acrfence._audit import notes
from tests.fence.ledger.evidence import entries_in, export, verify
from tests.support import server
from tests.support.wire import Admin, Agent, over_http, said

V1 = Path(__file__).with_name("v1")
KNOWN = json.loads((V1 / "known.json").read_text())


@pytest.mark.parametrize("name", ["bundle.jsonl", "period.jsonl"])
def test_a_frozen_bundle_verifies(acrfence, name):
    assert acrfence("verify", V1 / name, "--key", KNOWN["key"])[0] == 0


def test_a_frozen_database_still_protects_after_migrating_and_changing_the_master_key(postgres, start_server):
    url, new_key = postgres.create(), secrets.token_urlsafe(32)
    with psycopg.connect(url) as connection:
        connection.execute(gzip.decompress((V1 / "database.sql.gz").read_bytes()))
    variables = {"DATABASE_URL": url, "ACRFENCE_PUBLIC_URL": "http://localhost"}
    for command in ("migrate", "rotate-master-key"):
        done = server.run(command, ACRFENCE_MASTER_KEY=f"{new_key},{server.MASTER_KEY}", **variables)
        assert done.returncode == 0, done.stderr
    send = over_http(start_server(DATABASE_URL=url, ACRFENCE_MASTER_KEY=new_key).url)
    agent_id, key_id, private = KNOWN["agent"]
    agent = Agent(agent_id, key_id, Ed25519PrivateKey.from_private_bytes(bytes.fromhex(private)), send)

    replay = agent.ask("transfer", KNOWN["call"] | {"idempotency_key": "e5f6a7b8", "memo": "rent."})
    assert (said(replay), replay["result"]) == ("replay same_intent", {"id": "tr_1"})
    assert said(agent.ask("transfer", {"to": "Ann"})) == "hold fork"
    assert said(agent.ask("transfer", KNOWN["call"], holds=[KNOWN])) == "execute new"
    assert said(agent.ask("pay", {"approval_token": KNOWN["spent"]}, thread="new")) == "block credential_reuse"
    frozen = (V1 / "bundle.jsonl").read_bytes().splitlines()
    lines = export(Admin(KNOWN["tenant"], KNOWN["test_token"], send))
    assert verify(lines, KNOWN["key"], json.loads(frozen[-1])["checkpoint"]).earlier_size == len(entries_in(frozen))


def test_the_manuals_example_follows_its_own_formulas():
    page = (server.ROOT / "docs/reference/ledger-format.md").read_text().partition("## One entry")[2]
    shown = dict(re.findall(r"(?m)^(payload|salt|entry|leaf|previous|link|key) +(\S.*)$", page))
    digest = sha256(bytes.fromhex(shown["salt"]) + shown["payload"].encode()).hexdigest()

    assert json.loads(shown["entry"])["payload_sha256"] == digest
    assert sha256(b"\0" + shown["entry"].encode()).hexdigest() == shown["leaf"]
    assert sha256(bytes.fromhex("02" + shown["previous"] + shown["leaf"])).hexdigest() == shown["link"]
    assert notes.open_checkpoint(
        re.search(r"(?s)```\n(acrfence/.*?)```", page)[1], [notes.Key.parse(shown["key"])]
    ).size
