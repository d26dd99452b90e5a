"""Each request is decided on what the database holds then, whatever has changed since the thread's last call."""

import pytest

from tests.fence.ledger.evidence import erase
from tests.support.wire import said

TOKEN = "approval-7Hq2Lx9Vt4Zs8Kd1"


def test_an_effect_that_was_admitted_meanwhile_is_seen(agent):
    first = agent.do("pay", {"to": "Ann"})
    other = agent.do("pay", {"to": "Bob"}, holds=[first])

    again = agent.ask("pay", {"to": "Bob"}, holds=[first])

    assert (said(again), again["effect"]) == ("replay same_intent", other["effect"])


def test_a_call_that_was_not_seen_to_succeed_is_not_remembered(agent):
    first = agent.ask("pay", {"to": "Ann"})
    agent.report(first, "unknown").ok()

    assert said(agent.ask("pay", {"to": "Ann"}, holds=[first])) == "hold outcome_unknown"


def test_a_credential_that_was_spent_meanwhile_is_seen(agent):
    first = agent.do("pay", {"to": "Ann"})
    agent.do("pay", {"to": "Eve", "approval_token": TOKEN}, thread="other")

    assert said(agent.ask("pay", {"to": "Bob", "approval_token": TOKEN}, holds=[first])) == "block credential_reuse"


def test_a_report_sees_a_resolution_or_an_erasure(owner, agent):
    plain, resolved, erased = (agent.ask("pay", {"to": "Ann"}, thread=name) for name in ("a", "b", "c"))
    assert agent.report(plain).ok()["state"] == "committed"

    owner.resolve(resolved, "committed").ok()
    assert agent.report(resolved, "failed").ok()["state"] == "committed"
    erase(owner, "c")
    agent.report(erased, result="private").ok()
    assert "payload_sha256" not in owner.entries()[-1]


def spend(agent, times, amount=100):
    last = None
    for number in range(times):
        last = agent.do("pay", {"to": number, "amount": amount}, holds=[last] if last else [])
    return last


@pytest.mark.parametrize("thread", ["main", "new"])
def test_a_charge_or_a_failure_in_another_thread_is_seen(owner, agent, thread):
    owner.policy(pay={"limits": [{"sum": "amount", "max": 1000, "per": "tenant"}]})
    last = spend(agent, 5)
    other = agent.ask("pay", {"to": "Eve", "amount": 500}, thread="other")
    place = {"holds": [last]} if thread == "main" else {"thread": thread}

    assert said(agent.ask("pay", {"to": "Bob", "amount": 1}, **place)) == "hold over_limit"
    agent.report(other, "failed").ok()
    assert said(agent.ask("pay", {"to": "Ann", "amount": 500}, **place)) == "execute new"


def test_a_new_policy_and_a_revoked_key_count_at_once(owner, agent):
    first, other = agent.do("pay", {"to": "Ann"}), agent.do("pay", {"to": "Ann"}, thread="other")
    owner.policy(pay={"approval": "always"})
    assert said(agent.ask("pay", {"to": "Bob"}, holds=[first])) == "hold approval_required"

    last = agent.do("mail", {"to": "Ann"}, holds=[other], thread="other")
    owner.send("DELETE", f"/agents/{agent.id}/keys/{agent.key_id}").ok()
    body = agent.body("mail", {"to": "Bob"}, holds=[last], thread="other")
    assert agent.send("POST", "/calls", body).refusal == (401, "key_revoked")


def test_observe_mode_counts_at_once(owner, agent):
    first = agent.do("pay", {"to": "Ann"})
    owner.send("PATCH", f"/agents/{agent.id}", {"observe": True}).ok()

    assert said(agent.ask("pay", {"to": "Bob"}, holds=[first], trial=True)) == "execute new"
