"""A rule never takes the digest of a private argument for its value."""

import pytest

from acrfence import Held
from tests.client.world import World
from tests.fence.api.guards.helpers import used
from tests.support.wire import said

KIM, OTHER = (f"private1:{digit * 32}" for digit in "ab")


def test_nothing_forbidden_runs_through_the_sdk(live, tmp_path):
    with World(live, tmp_path) as world:
        world.policy(
            wire={"deny_when": 'args.to.startsWith("RU") || args.to in ["DE00BLOCKED"]'},
            mail={"approve_when": 'args.to.endsWith("@rival.com")'},
            credit={"limits": [{"sum": "amount", "max": 100, "per": "args.to"}]},
        )
        fence, ran = world.fence(digest_key="d" * 40), []
        wire, mail, credit = (
            fence.tool(lambda to, amount: ran.append(to), name=name, private=["to"])
            for name in ("wire", "mail", "credit")
        )
        with fence.thread("t", receipts=[]):
            credit("kim@example.com", 100)
            for tool, to in [
                (wire, "RU02"),
                (wire, "DE00BLOCKED"),
                (mail, "ceo@rival.com"),
                (credit, "Kim@example.com"),
            ]:
                with pytest.raises(Held, match="`to` is private"):
                    tool(to, 100)

    assert ran == ["kim@example.com"]


@pytest.mark.parametrize("path", ["order", "order.total", "order.items[].price", "*.total"])
def test_a_private_amount_is_stated_by_the_reviewer(owner, agent, path):
    owner.policy(buy={"limits": [{"sum": path, "max": 100}]})
    held = agent.ask("buy", {"order": KIM})
    assert owner.get(f"/reviews/{held['review']}")["problems"] == [
        f"`{path}` is private, so the fence has only its digest and cannot read it."
    ]

    owner.decide(held, "approve", amount=60).ok()
    agent.do("buy", {"order": KIM})

    assert used(owner) == {"": "60"}


@pytest.mark.parametrize("per", ["args.customer", "args.customer.id"])
def test_private_values_run_only_while_they_would_fit_if_all_were_one(owner, agent, per):
    owner.policy(credit={"limits": [{"sum": "amount", "max": 100, "per": per, "over": "block"}]})

    def credit(customer, amount):
        return agent.ask("credit", {"customer": customer, "amount": amount}, thread=f"{customer} {amount}")

    assert [said(credit(KIM, 60)), said(credit(OTHER, 40))] == ["execute new"] * 2
    assert said(credit(KIM, 41)) == "block over_limit"
    doubted = credit(OTHER, 1)
    assert (said(doubted), "is private" in doubted["message"]) == ("hold condition_failed", True)
    owner.decide(doubted, "approve").ok()
    assert (said(credit(OTHER, 1)), used(owner)) == ("execute approved", {KIM: "60", OTHER: "41"})
    tried = owner.send("POST", "/policy/dry-run", {"tools": {"cr*": {"limits": [{"max": 1, "per": per}]}}}).ok()
    assert (tried["skipped"], tried["changes"][0]["reason"]) == (0, "condition_failed")


def test_an_approval_does_not_cover_another_private_value_in_an_ignored_field(owner, agent):
    owner.policy(wire={"volatile": ["payee"], "deny_when": "args.payee.iban.startsWith('RU')"})
    owner.decide(agent.ask("wire", {"payee": KIM}), "approve").ok()

    assert said(agent.ask("wire", {"payee": OTHER})) == "hold condition_failed"
