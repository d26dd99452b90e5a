"""No amount gets past a limit uncharged: it is read, or a reviewer states it."""

import pytest

from fence.actions.access.tenants import update_tenant
from fence.actors import Actor
from tests.fence.api.guards.helpers import cap, paying, used
from tests.support.members import member_token
from tests.support.wire import said


def test_amounts_as_models_write_them_are_charged(owner, agent):
    owner.policy(pay={"deny_when": "args.amount > 5000", "limits": [{"sum": "amount", "max": 2000, "over": "block"}]})
    written = ["1,500", "$1,500", "1500 USD", 2000, "$5,001"]

    answers = [said(agent.ask("pay", paying(amount), thread=str(amount))) for amount in written]

    assert answers == ["execute new", *["block over_limit"] * 3, "block policy_denied"]


@pytest.mark.parametrize("arguments", [paying("1.5k"), paying(-600), {"to": "Bob"}])
def test_an_approval_must_state_the_amount_and_is_charged_that(owner, agent, arguments):
    cap(owner, over="block")
    held = agent.ask("pay", arguments)
    assert ("`amount` is" in held["message"], owner.get(f"/reviews/{held['review']}")["amounts_to_state"]) == (
        True, ["amount"],
    )  # fmt: skip
    assert owner.decide(held, "approve").refusal == (400, "amount_required")
    for slip in ("a lot", -1, True, [600], {"amount": 600, "fee": 1}):
        assert owner.decide(held, "approve", amount=slip).refusal == (400, "invalid_request")
    assert owner.decide(held, "deny", amount=600).refusal == (400, "invalid_request")

    owner.decide(held, "approve", amount="$600").ok()

    assert said(agent.do("pay", arguments)) == "execute approved"
    assert (used(owner), owner.entries("kind=decision")[0]["data"]["amounts"]) == ({"": "600"}, {"amount": "600"})
    assert said(agent.ask("pay", arguments, thread="other")) == "hold condition_failed"
    tried = owner.send("POST", "/policy/dry-run", {"tools": {"pay": {"limits": [{"sum": "amount", "max": 599}]}}}).ok()
    assert (tried["skipped"], len(tried["changes"])) == (0, 1)


def test_a_stated_amount_does_not_pass_a_limit_that_blocks(owner, agent):
    cap(owner, over="block")
    owner.decide(agent.ask("pay", paying("1.5k")), "approve", amount=1500).ok()

    assert (said(agent.ask("pay", paying("1.5k"))), used(owner)) == ("block over_limit", {})


def test_going_over_a_limit_that_holds_is_a_decision_of_its_own(owner, agent):
    cap(owner)
    owner.decide(agent.ask("pay", paying("1.5k")), "approve", amount=1500).ok()

    over = agent.ask("pay", paying("1.5k"))
    assert (said(over), agent.ask("pay", paying("1.5k"))["review"]) == ("hold over_limit", over["review"])
    owner.decide(over, "approve").ok()

    assert (said(agent.do("pay", paying("1.5k"))), used(owner)) == ("execute approved", {"": "1500"})


def test_an_approval_does_not_cover_another_unreadable_amount_in_an_ignored_field(owner, agent):
    owner.policy(pay={"volatile": ["amount"], "limits": [{"sum": "amount", "max": 1000}]})
    owner.decide(agent.ask("pay", paying("0.5k")), "approve", amount=500).ok()

    assert said(agent.ask("pay", paying("9k"))) == "hold condition_failed"


def test_each_of_several_amounts_is_stated_by_its_path(owner, agent):
    owner.policy(pay={"limits": [{"sum": "amount", "max": 1000}, {"sum": "fees[].amount", "max": 10}]})
    arguments = paying("half") | {"fees": [{"amount": 1}, {"amount": "some"}]}
    held = agent.ask("pay", arguments)
    assert owner.decide(held, "approve", amount=5).refusal == (400, "invalid_request")
    assert owner.decide(held, "approve", amount={"amount": 500}).refusal == (400, "amount_required")

    owner.decide(held, "approve", amount={"amount": 500, "fees[].amount": 9}).ok()
    agent.do("pay", arguments)

    assert [limit["busiest"][0]["used"] for limit in owner.get("/limits")["results"]] == ["9", "500"]


def test_two_approvers_must_state_the_same_amount(owner, agent):
    cap(owner)
    ann, ben = member_token(owner, "ann"), member_token(owner, "ben")
    update_tenant(Actor.system(owner.tenant_id, "test"), approvers=2)
    held = agent.ask("pay", paying("0.5k"))

    votes = [(ann, 5), (ben, 50), (ben, 5), (ann, 500), (ben, "500.00")]
    states = [person.decide(held, "approve", amount=amount).ok()["state"] for person, amount in votes]
    agent.do("pay", paying("0.5k"))

    assert (states, used(owner)) == (["open"] * 4 + ["approved"], {"": "500"})
