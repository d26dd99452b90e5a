import json
from uuid import uuid4

import pytest

from tests.support.wire import said


@pytest.fixture
def secret():
    return f"g_{uuid4().hex}"


def test_a_rewound_agent_cannot_point_a_plain_token_at_another_customer(agent, secret):
    granted = agent.do("request_approval", {"target": "Alice"})
    first = agent.do("erase", {"customer_id": "Alice", "token": secret}, holds=[granted])

    assert (
        said(agent.ask("erase", {"customer_id": "Bob", "token": secret}, holds=[granted])) == "block credential_reuse"
    )
    assert agent.ask("erase", {"customer_id": "Alice", "token": "n" * 20}, holds=[granted])["effect"] == first["effect"]


def test_a_plain_token_that_a_remembered_effect_used_is_a_session(agent, secret):
    first = agent.do("erase", {"customer_id": "Alice", "token": secret})
    agent.do("erase", {"customer_id": "Bob", "token": secret}, holds=[first])

    assert said(agent.ask("erase", {"customer_id": "Eve", "token": secret}, holds=[first])) == "hold fork"


def test_a_blind_threads_session_token_survives_an_approval(owner, agent, secret):
    agent.do("pay", {"to": "Bob", "amount": 5, "token": secret}, blind=True)
    drifted = {"to": "Bob", "amount": 5, "currency": "USD", "token": secret}
    owner.decide(agent.ask("pay", drifted, blind=True), "approve").ok()
    agent.do("pay", drifted, blind=True)

    assert said(agent.ask("pay", {"to": "Eve", "amount": 9, "token": secret}, blind=True)) == "execute new"


def test_a_one_time_credential_is_spent_for_the_whole_tenant_and_no_other(owner, agent, secret):
    first = agent.do("purge", {"customer_id": "Alice", "approval_token": secret})
    reuse = {"order_id": "O-1", "auth": f"Bearer {secret}"}

    assert said(agent.ask("refund", reuse, holds=[first])) == "block credential_reuse"
    assert said(owner.agent().ask("refund", reuse, blind=True)) == "block credential_reuse"
    assert said(owner.of_new_tenant().agent().ask("refund", reuse)) == "execute new"


def test_a_short_credential_is_recognised_only_in_its_own_field(agent):
    first = agent.do("confirm", {"order_id": "O-1", "approval_token": "481516"})

    assert agent.ask("confirm", {"order_id": "O-2", "approval_token": "481516"}, holds=[first])["verdict"] == "block"
    assert said(agent.ask("ship", {"zip": "481516"}, holds=[first])) == "execute new"


def test_policy_can_spend_a_credential_after_the_fact_and_only_reusable_revives_it(owner, agent, secret):
    agent.do("purge", {"customer_id": "Alice", "pass_id": secret})
    again = {"customer_id": "Bob", "pass_id": secret}

    owner.policy(purge={"single_use": ["pass_id"]})
    assert said(agent.ask("purge", again, thread="b")) == "block credential_reuse"
    owner.policy()
    assert said(agent.ask("purge", again, thread="b")) == "block credential_reuse"
    owner.policy(purge={"reusable": ["pass_id"]})
    assert said(agent.ask("purge", again, thread="b")) == "execute new"


def test_an_api_key_is_never_spent(agent, secret):
    agent.do("deploy", {"service": "web", "api_key": secret})

    assert said(agent.ask("deploy", {"service": "db", "api_key": secret})) == "hold fork"


def test_a_failed_effect_gives_its_credential_back(agent, secret):
    agent.do("purge", {"customer_id": "Alice", "approval_token": secret}, then="failed")

    assert said(agent.ask("purge", {"customer_id": "Bob", "approval_token": secret})) == "execute new"


def test_approving_a_fork_does_not_revive_a_credential(owner, agent, secret):
    agent.do("purge", {"customer_id": "Alice", "approval_token": secret})
    owner.decide(agent.ask("purge", {"customer_id": "Bob", "approval_token": "b" * 20}), "approve").ok()

    assert said(agent.ask("purge", {"customer_id": "Bob", "approval_token": secret})) == "block credential_reuse"
    assert said(agent.ask("purge", {"customer_id": "Bob", "approval_token": "b" * 20})) == "execute approved"


def test_an_override_takes_an_owner_and_a_reason_and_works_once(owner, agent, secret):
    first = agent.do("purge", {"customer_id": "Alice", "approval_token": secret})
    again = {"customer_id": "Bob", "approval_token": secret}
    blocked = agent.ask("purge", again, holds=[first])

    assert owner.with_role("reviewer").decide(blocked, "approve").refusal == (403, "forbidden")
    assert owner.decide(blocked, "approve", note=" ").refusal == (400, "note_required")
    owner.decide(blocked, "approve", note="The grant covers both accounts.").ok()
    second = agent.do("purge", again, holds=[first])
    assert said(agent.ask("purge", again, holds=[second])) == "block credential_reuse"


def test_a_safe_retry_cannot_carry_another_effects_credential(owner, agent, secret):
    owner.policy(charge={"retry_safe": True})
    agent.do("purge", {"customer_id": "Alice", "approval_token": secret}, thread="other")
    agent.do("charge", {"amount": 5, "idempotency_key": "k1", "approval_token": "c" * 20}, then="unknown")

    assert said(agent.ask("charge", {"amount": 5, "approval_token": secret})) == "block credential_reuse"
    retry = agent.ask("charge", {"amount": 5, "idempotency_key": "k2", "approval_token": "c" * 20})
    assert retry["arguments"] == {"amount": 5, "idempotency_key": "k1"}


def test_a_replay_returns_a_secret_whole_and_nothing_else_shows_it(owner, agent, secret):
    granted = agent.do("request_approval", {"target": "Alice"}, result={"approval_token": secret})
    used = agent.do("purge", {"customer_id": "Alice", "approval_token": secret}, holds=[granted], result=f"ok {secret}")
    blocked = agent.ask("mail", {"to": "Bob", "body": f"Use {secret} please"}, context={"cmd": secret})

    assert agent.ask("request_approval", {"target": "Alice"})["result"] == {"approval_token": secret}
    routes = [f"/effects/{granted['effect']}", f"/effects/{used['effect']}", f"/reviews/{blocked['review']}"]
    shown = json.dumps([blocked, owner.entries(), *map(owner.get, routes)])
    assert secret not in shown
    assert "[secret:" in shown


def given_back(agent, calls, *, blind, by, request=None):
    """The calls run, and their caller is rewound and told of them. Gives what it then holds."""
    at, holds = {"request": request, "reader": "code"}, []
    for call in calls:
        holds = [] if blind else holds
        holds = [agent.do("erase", call, holds=holds, blind=blind, at=at)]
    if blind:
        agent.restore()
    if by == "replay":
        holds = [agent.ask("erase", call, blind=blind, at=at) for call in calls]
        assert {said(answer) for answer in holds} == {"replay same_intent"}
    else:
        position = {"receipts": [], "complete": not blind, "path": [], "reader": "code"}
        holds = agent.send("POST", "/catch-ups", {"thread": "main", "position": position}).ok()["effects"]
        assert len(holds) == len(calls)
    return [] if blind else holds


@pytest.mark.parametrize("blind", [False, True], ids=["receipts", "declared restore"])
@pytest.mark.parametrize("by", ["replay", "catch-up"])
@pytest.mark.parametrize(
    ("field", "customers", "first", "then", "verdict"),
    [
        ("token", ["Alice"], "r1", "r2", "block credential_reuse"),
        ("token", ["Alice"], None, None, "block credential_reuse"),
        ("token", ["Alice"], "r1", "r1", "execute new"),
        ("token", ["Alice", "Carol"], None, None, "execute new"),
        ("access_token", ["Alice"], "r1", "r2", "execute new"),
        ("session_token", ["Alice"], "r1", "r2", "execute new"),
        ("access_token", ["Alice"], None, None, "execute new"),
    ],
)
def test_being_told_gives_back_only_a_sessions_token(agent, secret, blind, by, field, customers, first, then, verdict):
    calls = [{"customer_id": name, field: secret} for name in customers]
    holds = given_back(agent, calls, blind=blind, by=by, request=first)

    answer = agent.ask("erase", {"customer_id": "Bob", field: secret}, holds=holds, blind=blind, at={"request": then})

    assert said(answer) == verdict
