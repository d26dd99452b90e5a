"""The overview, the ledger, and what holds for every list."""

import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from console.presenters import figures
from fence.db.scope import acting_for
from tests.console import histories
from tests.console.histories import BOB, EVE, thread_of
from tests.console.reading import listed


def test_every_list_is_paged_and_its_queries_do_not_grow_with_it(team):
    agent, client = team.admin.agent(), team.person().client
    held = histories.fork(agent, "long")
    thread = f"/threads/{thread_of(team, held)}"
    paths = [
        "/inbox",
        "/inbox?show=unknown",
        "/inbox?show=decided",
        "/threads",
        thread,
        "/ledger?q=a",
        "/overview",
        "/members",
    ]

    def grow(rounds):
        for number in range(rounds):
            histories.fork(agent)
            agent.do("charge", BOB, then="unknown", thread=f"doubt-{rounds}-{number}")
            agent.ask("transfer", BOB, thread="long")
        for _ in range(min(rounds, 3)):
            team.admin.decide(histories.fork(agent), "deny").ok()
            team.person("auditor")

    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            assert client.get(path).status_code == 200
        return len(captured)

    grow(1)
    client.get("/inbox")  # the session notes which tenant was opened
    few = {path: queries(path) for path in paths}
    grow(31)
    assert {path: queries(path) for path in paths} == few
    assert max(few.values()) <= 20, few

    # The review of the thread "long" has closed, since its forgotten transfer was replayed.
    for path, size, total in (("/inbox", 30, 32), ("/inbox?show=unknown", 30, 32), ("/threads", 50, 69)):
        first = client.get(path)
        older = re.search(r'rel="next" href="([^"]+)"', first.text)[1].replace("&amp;", "&")
        rest = client.get(older if older.startswith("/") else path + older)
        assert (len(listed(first)), len({*listed(first), *listed(rest)})) == (size, total)


def test_the_overview_counts_what_happened(team):
    agent, watched = team.admin.agent(), team.admin.agent(observe=True)
    histories.fork(agent, "main")
    team.admin.decide(agent.ask("transfer", EVE), "deny").ok()
    agent.ask("transfer", BOB)
    for call in (BOB, BOB, EVE):
        watched.do("transfer", call)

    for period in figures.PERIODS:
        with acting_for(team.id):
            found = figures.overview(team.id, period)
        assert found["totals"] == {"execute": 4, "replay": 1, "wait": 0, "hold": 1, "block": 0}
        assert found["observed"] == [("transfer", "fork", 1), ("transfer", "same_intent", 1)]
        assert (found["waits"].opened, found["waits"].decided, found["replayed"]) == (1, 1, [("transfer", 1)])
        assert sum(count for bar in found["stopped"].bars for _, count in bar.counts) == 2
    assert '<dd id="prevented">1</dd>' in team.person("auditor").client.get("/overview").text


def test_the_ledger_is_searched_and_filtered(team):
    client, billing, support = team.person("auditor").client, team.admin.agent("billing"), team.admin.agent("support")
    held = histories.fork(billing, "invoice-7")
    support.do("refund", BOB, thread="ticket-9")
    expected = [
        ({"agent": support.id, "verdict": "execute"}, 1),
        ({"tool": "refund"}, 2),
        ({"thread": "invoice-7"}, 3),
        ({"verdict": "hold"}, 1),
        ({"q": "TICKET"}, 2),
        ({"q": "fork"}, 1),
        ({"q": "%"}, 0),
        ({"q": held["review"]}, 1),
        ({"tool": "refund", "since": "2020-01-01T00:00", "until": "9999-01-01T00:00"}, 2),
        ({"until": "1960-01-01T00:00"}, 0),
        ({"since": "9999-01-01T00:00"}, 0),
    ]
    assert [(query, len(listed(client.get("/ledger", query)))) for query, _ in expected] == expected


def test_the_search_finds_who_decided_what_and_how_calls_ended(team):
    agent, alice, bob = team.admin.agent(), team.person("reviewer"), team.person("reviewer")
    for person, decision in ((alice, "approve"), (alice, "deny"), (bob, "deny"), (bob, "replay")):
        histories.decide(team, person, histories.fork(agent), decision)
    agent.do("charge", BOB, then="unknown")
    joined = 1
    expected = {"Approved": 1, "deny": 2, "same action": 1, "committed": 4, "unknown": 1, "%@": 0}
    expected[alice.email.upper()] = joined + 2

    assert {word: len(listed(bob.client.get("/ledger", {"q": word}))) for word in expected} == expected


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/ledger?since=soon", 400),
        ("/ledger?since=2021-01-01T00:00&until=2020-01-01T00:00", 400),
        ("/ledger?q=%00", 400),
        ("/ledger?before=x", 400),
        ("/inbox?before=%00", 400),
        ("/threads?before=x", 400),
        ("/threads?q=%00", 200),
        ("/threads/" + "9" * 30, 404),
        ("/overview?period=ever", 200),
    ],
)
def test_a_mangled_address_is_no_server_error(team, path, status):
    assert team.person().client.get(path).status_code == status


def test_an_auditor_exports_in_each_format(team):
    client = team.person("auditor").client
    team.admin.agent().do("transfer", BOB)
    bodies = {name: client.post("/ledger/export", {"format": name}).getvalue() for name in ("bundle", "ocsf", "csv")}

    assert all(b"transfer" in body for body in bodies.values())
    assert all("class_uid" in json.loads(line) for line in bodies["ocsf"].splitlines())
    assert b"transfer" not in client.post("/ledger/export", {"format": "csv", "until": "2020-01-01T00:00"}).getvalue()
    assert client.post("/ledger/export", {"format": "pdf"}).status_code == 400
    assert "A checkpoint of" in client.get("/ledger").text


def test_empty_pages_show_the_next_step(team):
    client = team.person().client
    for path in ("/inbox", "/threads", "/overview"):
        assert "acrfence enroll" in client.get(path).text
