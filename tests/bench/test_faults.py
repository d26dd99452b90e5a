"""The short form of `python -m bench.faults`, and an outage of the database under the same two nodes."""

import json
import shutil

import pytest

from acrfence import Fence, FenceUnavailable
from acrfence._cli.admin import Admin
from bench.faults import service as services
from bench.faults.check import check
from bench.faults.run import MIX, Plan, run
from tests.support import wire


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with services.running(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="module")
def evidence(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    run(service, Plan(seed=1, effects=150, faults=dict.fromkeys(MIX, 1) | {"agent": 3}, agents=3), folder)
    return folder


def broken(folder):
    return {promise: cases for promise, cases in check(folder).broken.items() if cases}


def test_every_promise_holds_through_every_kind_of_fault(evidence):
    figures = check(evidence).figures
    assert broken(evidence) == {}
    assert figures["by kind"].keys() == MIX.keys()
    assert figures["effects"] >= 150
    assert figures["ledger"]["block over_limit"] >= 1
    assert figures["responses"]["dropped"] >= 1


def test_with_keys_and_checks_no_interrupted_effect_needs_the_reviewer(service, tmp_path):
    run(service, Plan(seed=1, effects=40, faults={"agent": 3, "pause": 5}, agents=3, declared=True), tmp_path)
    figures = check(tmp_path).figures
    assert broken(tmp_path) == {}
    assert figures["interrupted effects"] > figures["settled by the reviewer"] == 0


def test_without_the_fence_the_books_show_duplicates_tokens_spent_twice_and_limits_exceeded(service, tmp_path):
    run(service, Plan(seed=1, effects=60, faults={"agent": 6}, agents=2, observe=True), tmp_path)
    assert {"duplicates", "credentials spent twice", "limits exceeded"} <= broken(tmp_path).keys()


def test_the_check_notices_a_lost_effect_a_stuck_review_and_a_server_error(evidence, tmp_path):
    folder = shutil.copytree(evidence, tmp_path / "altered")
    notes = json.loads((folder / "notes.json").read_text())
    lost = notes["commits"][0]
    lines = (folder / "export.jsonl").read_text().splitlines(keepends=True)
    (folder / "export.jsonl").write_text("".join(line for line in lines if lost not in line))
    notes |= {"waiting": ["a review"], "responses": {"HTTP 500 internal_error": 1}}
    (folder / "notes.json").write_text(json.dumps(notes))
    found = broken(folder)
    assert found.pop("acknowledged effects lost") == [lost]
    assert found.keys() == {
        "disagreements of ledger and books",
        "flaws in the export",
        "reviews stuck",
        "server errors",
    }


def test_an_unreachable_database_is_a_503_and_never_a_permit_and_the_nodes_recover(service, tmp_path):
    token, paid = service.new_owner_token(), []
    agents = [wire.Admin(None, token, wire.over_http(node.url)).agent() for node in service.nodes]
    url = service.nodes[0].url
    fence = Fence(url, Admin(url, token).enroll("sdk"), spool_dir=tmp_path, retry_for=0, timeout=60)
    pay = fence.tool(lambda to: paid.append(to), name="pay")
    permit = agents[0].ask("pay", {"to": "Ann"})

    service.kill_postgres()
    try:
        refused = agents[1].send("POST", "/calls", agents[1].body("pay", {"to": "Bob"}))
        assert refused.refusal == (503, "database_unavailable")
        assert refused.headers["Retry-After"] == "1"
        with pytest.raises(FenceUnavailable, match="cannot reach its database"), fence.thread("job", receipts=[]):
            pay("Carol")
        assert not service.nodes[0].is_ready()
    finally:
        service.cluster.start()

    service.await_ready()
    assert paid == []
    assert agents[0].report(permit).ok()["state"] == "committed"
    assert wire.said(agents[1].ask("pay", {"to": "Bob"})) == "execute new"
    with fence.thread("job", receipts=[]):
        pay("Carol")
    assert paid == ["Carol"]
