"""A crash or an error needs no person: harmless errors, keys, checks, and reviews that close themselves."""

import pytest

from fence.db.scope import acting_for
from fence.ledger.entries import payloads
from fence.models import Effect
from tests.support.wire import said

BOB, EVE, KIM = ({"to": name, "amount": 5} for name in ("Bob", "Eve", "Kim"))
KEYED, CHECKED = {"declared": {"key": "ref"}}, {"declared": {"check": True, "settle": 0}}


@pytest.mark.parametrize(
    ("rules", "report", "state"),
    [
        ({}, {"cause": {"status": 429}}, "unknown"),
        ({}, {"cause": {"status": 429}, "errors": "refusals"}, "failed"),
        ({"errors": "unknown"}, {"cause": {"status": 429}, "errors": "refusals"}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"type": "ConnectionError", "refused": True}}, "failed"),
        ({"errors": "refusals"}, {"cause": {"type": "ConnectionRefusedError"}}, "failed"),
        ({"errors": "refusals"}, {"cause": {"type": "ConnectionRefusedError", "uncertain": True}}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"status": 409}}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"status": 400, "uncertain": True}}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"status": 400, "type": "IdempotencyError"}}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"status": 400, "message": "Bad timeout"}}, "failed"),
        ({"errors": "failed"}, {}, "failed"),
        ({"errors": "failed"}, {"cause": {"type": "ReadTimeout"}}, "unknown"),
        ({"errors": "failed"}, {"cause": {"status": 429, "writes": {"lost": 1, "refused": 1}}}, "unknown"),
        ({"errors": "refusals"}, {"cause": {"status": 404, "writes": {"accepted": 1}}}, "unknown"),
        ({"errors": "failed"}, {"cause": {"type": "OperationalError", "rolled_back": True}}, "failed"),
        ({"errors": "failed"}, {"cause": {"status": 502}}, "unknown"),
        ({"errors": "failed"}, {"cause": {"message": "The request timed out."}}, "unknown"),
        ({"errors": "failed"}, {"cause": {"message": "No such file: timeout.py"}}, "failed"),
        ({"failed_when": [{"text": "declined"}]}, {"cause": {"message": "It was declined."}}, "failed"),
        ({"failed_when": [{"type": "stripe.CardError"}]}, {"cause": {"type": "CardError"}}, "failed"),
        ({"failed_when": [{"type": "CardError", "status": 402}]}, {"cause": {"type": "CardError"}}, "unknown"),
        ({"failed_when": [{"status": 503}]}, {"cause": {"status": 503}}, "unknown"),
    ],
)
def test_what_an_error_says_of_the_action(owner, agent, rules, report, state):
    owner.policy(pay=rules)

    assert agent.report(agent.ask("pay", BOB), "unknown", error=True, **report).ok()["state"] == state


def test_a_cause_is_recorded_with_its_secrets_masked(owner, agent):
    token = "a1b2c3d4e5f6a7b8c9d0e1f2"
    cause = {"type": "CardError", "status": 402, "message": f"No funds behind {token}"}
    agent.report(agent.ask("pay", BOB | {"approval_token": token}), "unknown", error=True, cause=cause).ok()

    entry = owner.entries()[-1]

    assert entry["data"]["cause"] == {"type": "CardError", "status": 402}
    with acting_for(owner.tenant_id):
        [payload] = payloads(owner.tenant_id, [entry["id"]]).values()
    assert payload["message"].startswith("No funds behind [secret:")


def test_a_key_is_the_same_for_every_attempt_and_differs_between_effects(agent):
    first = agent.do("pay", BOB | {"ref": "one"}, then="unknown", **KEYED)
    retried = agent.do("pay", BOB | {"ref": "two"}, holds=[first], **KEYED)
    repeated = agent.ask("pay", BOB | {"ref": "two"}, holds=[retried], **KEYED)

    assert said(retried) == "execute safe_retry"
    assert first["key"] == retried["key"] != repeated["key"]


def test_an_observed_agent_keeps_its_own_keys(owner):
    assert "key" not in owner.agent(observe=True).ask("pay", BOB, **KEYED)


def test_an_effect_that_ran_without_a_key_is_not_retried_under_one(agent):
    first = agent.do("pay", BOB, then="unknown")

    assert said(agent.ask("pay", BOB, holds=[first], **KEYED)) == "hold outcome_unknown"


def test_a_key_is_kept_only_after_a_failure_whose_request_may_still_land(owner, agent):
    refused = agent.do("pay", BOB, then="failed", **KEYED)
    lost = agent.do("pay", BOB, then="unknown", **KEYED)
    owner.resolve(lost, "failed").ok()
    paid = agent.do("pay", BOB, **KEYED)
    repeated = agent.ask("pay", BOB, holds=[paid], **KEYED)

    assert paid["key"] == lost["key"]
    assert len({refused["key"], lost["key"], repeated["key"]}) == 3


@pytest.mark.parametrize("second", ["committed", "unknown", None])
def test_a_late_success_counts_as_the_effect_that_kept_its_key(owner, agent, second):
    frozen = agent.ask("pay", BOB, **KEYED)
    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).update(state="unknown")
    owner.resolve(frozen, "failed").ok()
    again = agent.ask("pay", BOB, **KEYED)
    if second:
        agent.report(again, second, result="paid" if second == "committed" else None).ok()

    for _ in range(2):
        assert agent.report(frozen, result="paid").ok()["state"] == "committed"

    assert [owner.get(f"/effects/{each['effect']}")["state"] for each in (frozen, again)] == ["failed", "committed"]
    late = [entry["data"]["counts_as"] for entry in owner.entries() if "counts_as" in entry["data"]]
    assert late == [again["effect"]]
    restored = agent.ask("pay", BOB, **KEYED)
    assert (said(restored), restored["result"]) == ("replay same_intent", "paid")
    # Whichever receipt the agent has, it has forgotten nothing, and a repeat that it means is not swallowed.
    for receipt in (frozen, restored):
        assert said(agent.do("pay", BOB, holds=[receipt], then="failed", **KEYED)) == "execute new"


def test_a_late_success_commits_its_own_effect_when_no_later_one_stands(owner, agent):
    lost = agent.do("pay", BOB, then="unknown", **KEYED)
    owner.resolve(lost, "failed").ok()
    agent.do("pay", BOB, then="failed", **KEYED)

    agent.report(lost, result="paid").ok()

    assert agent.ask("pay", BOB, **KEYED)["effect"] == lost["effect"]


def check(agent, attempt, happened, **more):
    body = {"number": attempt["number"], "happened": happened, "settle": 0, **more}
    return agent.send("POST", f"/effects/{attempt['effect']}/check", body)


def test_a_check_that_finds_the_action_commits_it_with_no_review(owner, agent):
    agent.do("pay", BOB | {"api_key": "sk_live_" + "x" * 24}, then="unknown")
    attempt = agent.ask("pay", BOB, **CHECKED)["attempt"]

    check(agent, attempt, True, result={"id": 7}).ok()

    assert attempt["arguments"] == BOB
    assert agent.ask("pay", BOB, **CHECKED)["result"] == {"id": 7}
    assert owner.get("/reviews")["results"] == []
    assert [e["data"]["source"] for e in owner.entries() if e["kind"] == "resolution"] == ["check"]


def test_it_did_not_happen_counts_only_once_settled_and_only_for_its_own_attempt(agent):
    agent.do("pay", BOB, then="unknown", **KEYED)
    attempt = agent.ask("pay", BOB, declared={"check": True, "key": "ref"})["attempt"]

    early = check(agent, attempt, False, settle=30).ok()
    agent.do("pay", BOB, then="unknown", **KEYED)

    assert (early["state"], 25 < early["settles_in"] <= attempt["settles_in"] <= 30) == ("unknown", True)
    assert check(agent, attempt, False).ok()["state"] == "unknown"
    assert check(agent, attempt | {"number": 2}, False).ok()["state"] == "failed"


def test_a_reworded_call_gets_its_doubt_checked_too(agent):
    agent.do("mail", {"to": "Bob", "body": "Your table is booked."}, then="unknown")
    reworded = {"to": "Bob", "body": "We have booked your table."}

    check(agent, agent.ask("mail", reworded, **CHECKED)["attempt"], False).ok()

    assert said(agent.ask("mail", reworded, **CHECKED)) == "execute new"


def test_policy_can_forbid_checks_and_no_other_agent_may_check(owner, agent):
    attempt = agent.do("pay", BOB, then="unknown") | {"number": 1}
    assert check(owner.agent(), attempt, False).refusal == (404, "not_found")
    owner.policy(pay={"checks": False})

    held = agent.ask("pay", BOB, **CHECKED)

    assert ("review" in held, "attempt" in held) == (True, False)
    assert check(agent, attempt, False).refusal == (403, "checks_forbidden")


def test_under_forks_caller_only_a_named_user_may_fork(owner, agent):
    owner.policy(**{"*": {"forks": "caller"}})
    agent.do("issue_refund", BOB)
    held = agent.ask("send_gift", EVE)
    route = f"/reviews/{held['review']}/fork"

    assert (held["may_fork"], held["caller_may_fork"]) == (False, True)
    assert "“issue refund”" in held["for_user"] and "Bob" not in held["for_user"]
    assert agent.send("POST", route, {}).refusal == (403, "fork_needs_review")
    agent.send("POST", route, {"by": "user-17"}).ok()
    assert owner.entries()[-1]["data"]["by"] == "user-17"
    assert said(agent.ask("send_gift", EVE)) == "execute approved"


def test_a_forgotten_note_holds_nothing_but_is_replayed_and_spends_its_token(owner, agent):
    owner.policy(note={"forks": "ignore"})
    token = {"token": "t" * 24}
    note = agent.do("note", {"ticket": "T-1", "body": "Your table is booked."} | token)

    assert agent.ask("note", {"ticket": "T-1", "body": "Your table is booked."} | token)["effect"] == note["effect"]
    assert said(agent.ask("pay", BOB | token)) == "block credential_reuse"
    reworded = agent.do("note", {"ticket": "T-1", "body": "We have booked your table."})
    agent.do("pay", BOB, holds=[reworded])
    assert said(agent.ask("note", {"ticket": "T-2"})) == "hold fork"


def test_a_review_closes_when_all_its_effects_fail_or_policy_lifts_it(owner, agent):
    doubts = [agent.do("pay", to, then="unknown", path=[f"t/{to['to']}"]) for to in (BOB, EVE)]
    fork = agent.ask("pay", KIM)
    owner.policy(mail={"approval": "always"})
    approval = agent.ask("mail", BOB, thread="other")

    def states():
        return [owner.get(f"/reviews/{held['review']}")["state"] for held in (fork, approval)]

    owner.resolve(doubts[0], "failed").ok()
    assert states() == ["open", "open"]
    owner.resolve(doubts[1], "failed").ok()
    assert states() == ["closed", "open"]
    owner.policy()
    assert states() == ["closed", "closed"]


def test_a_reworded_notes_review_closes_once_its_forks_are_ignored(owner, agent):
    agent.do("note", {"ticket_id": "T-1", "body": "The customer has called."})
    reworded = {"ticket_id": "T-1", "body": "We had a call from the customer."}
    held = agent.ask("note", reworded)

    owner.policy(note={"forks": "ignore"})

    assert (said(held), owner.get(f"/reviews/{held['review']}")["state"]) == ("hold unsure", "closed")
    assert said(agent.ask("note", reworded)) == "execute new"


def test_a_denial_carries_its_message_to_the_agent(owner, agent):
    owner.policy(pay={"approval": "always"})
    held = agent.ask("pay", BOB)
    assert owner.decide(held, "approve", message="Go on").refusal == (400, "invalid_request")

    owner.decide(held, "deny", message="Offer a voucher instead.").ok()
    denied = agent.ask("pay", BOB)

    assert denied["denial_message"] == "Offer a voucher instead."
    assert denied["message"].endswith("Offer a voucher instead.")


def test_finding_that_it_did_not_happen_lifts_a_denial_of_the_doubt(owner, agent):
    first = agent.do("pay", BOB, then="unknown")
    owner.decide(agent.ask("pay", BOB, holds=[first]), "deny").ok()

    owner.decide(agent.ask("pay", BOB, holds=[first]), "approve").ok()

    assert said(agent.ask("pay", BOB, holds=[first])) == "execute new"


def test_a_trial_is_refused_unless_the_agent_is_observed(owner, agent):
    assert agent.send("POST", "/calls", agent.body("pay", BOB, trial=True)).refusal == (409, "not_observing")
    assert owner.agent(observe=True).ask("pay", BOB, trial=True)["verdict"] == "execute"
