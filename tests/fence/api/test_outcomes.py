"""Leases, reports, unknown outcomes, and requests that are sent twice."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from fence.actions import calls
from fence.actions.outcomes import lapse_leases
from fence.db.scope import acting_for
from fence.models import Effect
from tests.support.server import eventually
from tests.support.wire import Admin, over_http, said

RENT = {"flat": 4, "amount": 900}


def lapse(owner):
    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).update(lease_until=timezone.now() - timedelta(seconds=1))


def heartbeat(agent, answer):
    return agent.send("POST", f"/effects/{answer['effect']}/heartbeat", {"receipt": answer["receipt"]})


def test_a_duplicate_waits_for_the_call_in_flight(agent):
    first = agent.ask("pay", RENT)

    assert (said(agent.ask("pay", RENT)), agent.ask("pay", RENT)["effect"]) == ("wait in_flight", first["effect"])
    agent.report(first, result=1).ok()
    assert agent.ask("pay", RENT)["result"] == 1


def test_a_heartbeat_moves_the_lease(owner, agent, settings):
    first = agent.ask("pay", RENT)
    settings.ACRFENCE_LEASE_SECONDS = 7200

    assert heartbeat(agent, first).ok() == {"lease_seconds": 7200}
    with acting_for(owner.tenant_id):
        assert Effect.objects.of(owner.tenant_id).get().lease_until > timezone.now() + timedelta(hours=1)


@pytest.mark.parametrize("swept", [False, True])
def test_a_lapsed_lease_is_unknown_and_a_late_report_settles_it(owner, agent, swept):
    first = agent.ask("pay", RENT)
    lapse(owner)
    if swept:
        lapse_leases()
        assert len(owner.entries("kind=lapse")) == 1

    held = agent.ask("pay", RENT)
    assert said(held) == "hold outcome_unknown"
    assert agent.report(first, result="paid").ok()["state"] == "committed"
    assert owner.get(f"/reviews/{held['review']}")["state"] == "closed"
    assert agent.ask("pay", RENT)["result"] == "paid"


@pytest.mark.parametrize("swept", [False, True])
def test_a_late_heartbeat_takes_the_lease_back(owner, agent, swept):
    first = agent.ask("pay", RENT)
    lapse(owner)
    if swept:
        lapse_leases()
    held = agent.ask("pay", RENT)

    heartbeat(agent, first).ok()

    assert said(agent.ask("pay", RENT)) == "wait in_flight"
    assert owner.get(f"/reviews/{held['review']}")["state"] == "closed"
    assert [entry["data"]["source"] for entry in owner.entries("kind=resolution")] == ["heartbeat"]


@pytest.mark.parametrize("since", ["failed", "committed", "retried", "reported"])
def test_a_late_heartbeat_is_refused_once_the_attempt_is_over(owner, agent, since):
    owner.policy(pay={"retry_safe": True})
    first = agent.ask("pay", RENT)
    lapse(owner)
    if since == "retried":
        agent.ask("pay", RENT)
    elif since == "reported":
        agent.report(first, "unknown").ok()
    else:
        owner.resolve(first, since).ok()

    assert heartbeat(agent, first).refusal == (409, "lease_lapsed")


def test_a_real_worker_sweeps_leases_and_reviews(start_server):
    server = start_server(ACRFENCE_LEASE_SECONDS=1, ACRFENCE_REVIEW_SECONDS=1)
    owner = Admin(*server.new_tenant(), over_http(server.url))
    agent = owner.agent()
    silent = agent.ask("pay", RENT)
    held = agent.ask("other", {})

    assert eventually(lambda: owner.entries("kind=lapse"))[0]["data"]["effect"] == silent["effect"]
    expired = eventually(lambda: owner.entries("kind=review"))[0]["data"]
    assert (expired["review"], expired["state"]) == (held["review"], "expired")


def test_a_success_after_an_error_does_not_make_the_retry_deliberate(agent):
    first = agent.do("pay", RENT, then="unknown")
    agent.report(first, result="paid").ok()

    replay = agent.ask("pay", RENT, holds=[first])

    assert replay["result"] == "paid"
    assert said(agent.ask("pay", RENT, holds=[replay])) == "execute new"


def test_committed_is_final_and_a_repeated_report_changes_nothing(owner, agent):
    first = agent.do("pay", RENT, result="paid")

    assert agent.report(first, "failed").ok()["state"] == "committed"
    assert agent.report(first, result="other").ok()["state"] == "committed"
    assert owner.resolve(first, "failed").refusal == (409, "already_settled")
    assert agent.ask("pay", RENT)["result"] == "paid"
    assert len(owner.entries("kind=outcome")) == 1


def test_a_running_effect_cannot_be_resolved_as_failed(owner, agent):
    assert owner.resolve(agent.ask("pay", RENT), "failed").refusal == (409, "still_running")


def test_a_result_that_could_not_be_sent_still_stops_a_second_run(agent):
    agent.report(agent.ask("pay", RENT), result_omitted=True).ok()

    replay = agent.ask("pay", RENT)

    assert (said(replay), replay["result_unavailable"]) == ("replay same_intent", "omitted")


def test_an_error_is_unknown_unless_policy_says_failed(owner, agent):
    owner.policy(lenient={"errors": "failed"})

    assert agent.report(agent.ask("pay", RENT), "unknown", error=True).ok()["state"] == "unknown"
    assert agent.report(agent.ask("lenient", RENT, thread="b"), "unknown", error=True).ok()["state"] == "failed"


def test_an_errors_text_is_never_replayed_as_the_result(owner, agent):
    first = agent.ask("pay", RENT)
    agent.report(first, "unknown", "Timeout", error=True).ok()
    owner.resolve(first, "committed").ok()

    assert agent.ask("pay", RENT)["result_unavailable"] == "omitted"


@pytest.mark.parametrize(("decision", "verdict"), [("approve", "execute"), ("replay", "replay")])
def test_deciding_an_unknown_outcome_resolves_it(owner, agent, decision, verdict):
    first = agent.do("pay", RENT, then="unknown")

    owner.decide(agent.ask("pay", RENT, holds=[first]), decision, result="seen on the statement").ok()

    answer = agent.ask("pay", RENT, holds=[first])
    assert (answer["verdict"], answer.get("result", "seen on the statement")) == (verdict, "seen on the statement")


def test_a_retry_that_drifts_after_a_timeout_is_held(agent):
    first = agent.do("pay", RENT, then="unknown")

    assert said(agent.ask("pay", RENT | {"currency": "USD"}, holds=[first])) == "hold unsure"
    assert said(agent.ask("pay", RENT | {"flat": 5}, holds=[first])) == "execute new"


def test_a_safe_retry_reuses_the_first_key_and_its_failure_proves_nothing(owner, agent):
    owner.policy(charge={"retry_safe": True})
    first = agent.do("charge", {"amount": 80, "idempotency_key": "k1"}, then="unknown")

    retry = agent.ask("charge", {"amount": 80, "idempotency_key": "k2"})

    assert (said(retry), retry["arguments"]) == ("execute safe_retry", {"amount": 80, "idempotency_key": "k1"})
    assert agent.report(first, "failed").ok()["state"] == "running"
    assert agent.report(retry, "failed").ok()["state"] == "unknown"


def test_a_replays_receipt_is_no_permit(agent):
    first = agent.do("pay", RENT)
    other = agent.ask("pay", RENT, thread="other")

    assert agent.report(agent.ask("pay", RENT), "failed").refusal == (400, "invalid_receipt")
    assert agent.report({**other, "receipt": first["receipt"]}, "failed").refusal == (400, "invalid_receipt")


@pytest.mark.parametrize(
    ("outcome", "afterwards"),
    [("committed", "replay same_intent"), ("unknown", "hold outcome_unknown"), ("failed", "block stale_request")],
)
def test_one_body_never_gets_a_second_permit(owner, agent, outcome, afterwards):
    owner.policy(pay={"retry_safe": True})
    body = json.dumps(agent.body("pay", RENT)).encode()
    first = agent.send("POST", "/calls", body).ok()

    assert agent.send("POST", "/calls", body).ok() == first
    agent.report(first, outcome).ok()
    assert [said(agent.send("POST", "/calls", body).ok()) for _ in range(2)] == [afterwards] * 2
    assert len(owner.get("/effects")["results"]) == 1


def test_a_replayed_body_gets_the_same_replay(agent):
    agent.do("pay", RENT | {"nonce": "1"}, result="paid")
    body = json.dumps(agent.body("pay", RENT | {"nonce": "2"})).encode()

    assert agent.send("POST", "/calls", body).ok() == agent.send("POST", "/calls", body).ok()


def test_a_report_that_lands_while_a_retry_is_decided_leaves_no_review_behind(owner, agent, monkeypatch):
    first = agent.do("pay_rent", RENT, then="unknown")
    record, late = calls.record, [first]

    def report():
        try:
            agent.report(late.pop(), result="paid").ok()
        finally:
            connection.close()

    def record_after_the_report(*arguments):
        if late:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(report).result()
        return record(*arguments)

    monkeypatch.setattr(calls, "record", record_after_the_report)
    retry = agent.ask("pay_rent", RENT)

    assert (said(retry), retry.get("result")) == ("replay same_intent", "paid")
    assert owner.get("/reviews")["results"] == []
