"""Conditions, limits, policy for each agent, and pauses."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.db.models import F

from fence.db.scope import acting_for
from fence.models import Charge, PolicyVersion, Tenant
from tests.fence.actions.learning.learning import learn
from tests.fence.api.guards.helpers import cap, paying, shown, used
from tests.support.wire import Admin, Agent, over_http, said


def test_conditions_hold_or_block_and_are_recorded(owner, agent):
    owner.policy(pay={"approve_when": "args.amount > 1000", "deny_when": "args.to == 'Mallory'"})

    denied = agent.ask("pay", paying(5000, "Mallory"))
    assert (said(denied), "review" in denied) == ("block policy_denied", False)
    assert said(agent.ask("pay", {"to": "Bob"})) == "hold condition_failed"
    assert shown(owner)["conditions"][1]["problem"] == 'There is no field "amount".'
    owner.decide(agent.ask("pay", paying("1500.00")), "approve").ok()
    assert said(agent.ask("pay", paying("1500.00"))) == "execute approved"


def test_an_approval_does_not_cover_a_larger_amount_in_an_ignored_field(owner, agent):
    owner.policy(pay={"approve_when": "args.amount > 1000", "volatile": ["amount"]})
    owner.decide(agent.ask("pay", paying(1500)), "approve").ok()

    assert said(agent.ask("pay", paying(9000))) == "hold approval_required"


def test_no_restore_fork_copy_or_erasure_resets_a_limit(owner, agent):
    cap(owner, per="thread")
    first = agent.do("pay", paying(600))

    assert said(agent.ask("pay", paying(600))) == "replay same_intent"
    assert said(agent.ask("pay", paying(600, "Eve"), holds=[first], thread="copy")) == "hold over_limit"
    owner.decide(agent.ask("pay", paying(400, "Kim")), "approve").ok()
    forked = agent.do("pay", paying(400, "Kim"))
    owner.send("POST", "/erasures", {"thread": owner.get("/threads?name=main")["results"][0]["id"]}).ok()
    assert said(agent.ask("pay", paying("0.01"), holds=[forked])) == "hold over_limit"
    assert said(agent.ask("pay", paying(1000), thread="other")) == "execute new"


def test_a_failure_is_given_back_until_it_turns_out_to_have_happened(owner, agent):
    cap(owner)
    doubted = agent.do("pay", paying(1000), then="unknown")

    def next_payment(thread):
        answer = agent.ask("pay", paying(1), thread=thread)
        if "receipt" in answer:
            agent.report(answer, "failed").ok()
        return said(answer)

    assert next_payment("a") == "hold over_limit"
    owner.resolve(doubted, "failed").ok()
    assert next_payment("b") == "execute new"
    agent.report(doubted, "committed").ok()
    assert next_payment("c") == "hold over_limit"


def test_a_safe_retry_costs_nothing_and_an_approval_lets_one_call_past(owner, agent):
    owner.policy(pay={"retry_safe": True, "limits": [{"max": 1}]})
    agent.do("pay", paying(5), then="unknown")
    retried = agent.do("pay", paying(5))
    owner.decide(agent.ask("pay", paying(7), holds=[retried]), "approve").ok()
    approved = agent.do("pay", paying(7), holds=[retried])

    assert said(agent.ask("pay", paying(7), holds=[approved])) == "hold over_limit"
    assert shown(owner)["limits"][0]["used"] == 2


@pytest.mark.parametrize("arguments", [{"to": "Bob"}, *map(paying, (-5, "a lot", True, "NaN", []))])
def test_an_amount_that_cannot_be_charged_holds(owner, agent, arguments):
    cap(owner, over="block")

    assert said(agent.ask("pay", arguments)) == "hold condition_failed"


def test_amounts_are_added_exactly_and_across_a_list(owner, agent):
    owner.policy(order={"limits": [{"sum": "items[].price", "max": 0.3}]})
    agent.do("order", {"items": [{"price": 0.1}, {"price": "0.2"}]})

    assert said(agent.ask("order", {"items": [{"price": 1e-20}]}, thread="next")) == "hold over_limit"


@pytest.mark.parametrize("path", ["items.price", "args.items[0].price", "items.0.price", 'args["items"].*.price'])
def test_each_way_to_write_a_path_finds_the_amount(owner, agent, path):
    owner.policy(order={"limits": [{"sum": path, "max": 5}]})

    assert said(agent.ask("order", {"items": [{"price": 6}]})) == "hold over_limit"


def test_a_period_slides_and_two_periods_share_their_charges(owner, agent):
    owner.policy(
        pay={"limits": [{"sum": "amount", "max": most, "within": within} for most, within in ((10, 60), (15, 3600))]}
    )
    agent.do("pay", paying(10))
    assert said(agent.ask("pay", paying(5), thread="a")) == "hold over_limit"

    with acting_for(owner.tenant_id):
        Charge.objects.of(owner.tenant_id).update(at=F("at") - timedelta(seconds=61))

    agent.do("pay", paying(5), thread="a")
    assert said(agent.ask("pay", paying(1), thread="b")) == "hold over_limit"
    assert [limit["busiest"] for limit in owner.get("/limits")["results"]] == [
        [{"name": "", "used": "15", "left": "0"}],
        [{"name": "", "used": "5", "left": "5"}],
    ]


def test_a_limit_for_each_customer_crosses_agents_tools_and_spellings(owner, agent):
    owner.policy(**{"coupon_*": {"limits": [{"max": 1, "per": "args.customer", "over": "block"}]}})
    agent.do("coupon_small", {"customer": "C-1"})
    other = owner.agent()

    blocked = other.ask("coupon_large", {"customer": "c-1 "})

    assert (said(blocked), "review" in blocked) == ("block over_limit", False)
    assert owner.get("/limits")["results"][0]["busiest"] == [{"name": "C-1", "used": "1", "left": "0"}]
    assert said(other.ask("coupon_large", {"customer": "C-2"})) == "execute new"


def test_an_edited_limit_keeps_its_charges(owner, agent):
    cap(owner)
    agent.do("pay", paying(900), thread="a")
    held = agent.ask("pay", paying(200), thread="b")

    cap(owner, 1050)

    assert owner.get(f"/reviews/{held['review']}")["state"] == "closed"
    assert said(agent.ask("pay", paying(200), thread="b")) == "hold over_limit"


def test_an_agents_own_policy_stands_over_the_tenants(owner):
    tools = {"pay": {"approve_when": "args.amount > 10", "limits": [{"max": 0}]}}
    agents = {"staging-*": {"tools": {"*": {"approve_when": False, "limits": []}}}}
    owner.send("PUT", "/policy", {"tools": tools, "agents": agents}).ok()

    assert said(owner.agent("staging-1").ask("pay", paying(50))) == "execute new"
    assert said(owner.agent("production").ask("pay", paying(50))) == "hold approval_required"


def test_an_agents_own_limit_is_not_used_up_by_others(owner):
    tools, own = ({"pay": {"limits": [{"sum": "amount", "max": most}]}} for most in (1000, 100))
    owner.send("PUT", "/policy", {"tools": tools}).ok()
    first, second = owner.agent("trial-1"), owner.agent("trial-2")
    owner.agent("production").do("pay", paying(900))
    first.do("pay", paying(30))

    owner.send("PUT", "/policy", {"tools": tools, "agents": {"trial-*": {"tools": own}}}).ok()

    assert said(second.ask("pay", paying(100))) == "execute new"
    assert said(first.ask("pay", paying(71), thread="a")) == "hold over_limit"
    assert said(first.ask("pay", paying(70), thread="b")) == "execute new"


def test_an_agents_limit_that_was_stored_without_a_scope_stays_shared(owner):
    stored = {"tools": {}, "agents": {"trial-*": {"tools": {"pay": {"limits": [{"max": 1}]}}}}}
    with acting_for(owner.tenant_id):
        row = PolicyVersion.objects.create(tenant_id=owner.tenant_id, version=1, document=json.dumps(stored))
        Tenant.objects.filter(id=owner.tenant_id).update(policy_id=row.id)
    owner.agent("trial-1").do("pay", paying(1))
    assert said(owner.agent("trial-2").ask("pay", paying(1))) == "hold over_limit"

    owner.send("PUT", "/policy", {"agents": owner.get("/policy")["agents"]}).ok()

    assert said(owner.agent("trial-3").ask("pay", paying(1))) == "hold over_limit"


def test_the_fullest_limits_and_scopes_come_first_however_long_ago_they_were_charged(owner, agent):
    owner.policy(mail={"limits": [{"max": 9}]}, pay={"limits": [{"sum": "amount", "max": 100, "per": "args.to"}]})
    agent.do("pay", paying(100, "Kim"))
    agent.do("pay", paying(100, "Dan"), thread="failed", then="failed")
    for number in range(201):
        agent.ask("pay", paying(1, f"payee {number % 12}"), thread=str(number))

    full, unused = owner.get("/limits")["results"]

    assert full["busiest"][0] == {"name": "Kim", "used": "100", "left": "0"}
    assert (len(full["busiest"]), full["scopes"], full["partial"]) == (10, 13, True)
    assert (unused["tool"], unused["partial"]) == ("mail", False)
    assert owner.get("/limits?limit=13")["results"][0]["partial"] is False


def test_an_agent_is_listed_only_under_the_limits_that_it_is_held_to(owner):
    tools, own = ({"pay": {"limits": [{"max": most, "per": "agent"}]}} for most in (2, 9))
    owner.send("PUT", "/policy", {"tools": tools, "agents": {"bulk": {"tools": own}}}).ok()
    for name in ("bulk", "plain"):
        owner.agent(name).do("pay", paying(1))

    assert used(owner) == {"plain": "1"}


def test_calls_without_the_field_share_one_allowance(owner, agent):
    owner.policy(coupon={"limits": [{"max": 1, "per": "args.customer", "over": "block"}]})
    owner.decide(agent.ask("coupon", {"percent": 5}), "approve").ok()
    agent.do("coupon", {"percent": 5})

    assert said(agent.ask("coupon", {"percent": 10}, thread="next")) == "block over_limit"


def test_an_agents_new_business_key_applies_to_its_earlier_effects(owner):
    billing = owner.agent("billing")
    billing.do("refund", {"order_id": "O-1", "amount": 5})

    agents = {"billing": {"tools": {"refund": {"unique_by": ["order_id"]}}}}
    owner.send("PUT", "/policy", {"agents": agents}).ok()

    assert said(billing.ask("refund", {"order_id": "O-1", "amount": 7}, thread="other")) == "hold key_conflict"


def test_observed_calls_run_past_a_limit_and_are_charged(owner):
    cap(owner)
    watched = owner.agent(observe=True)

    assert watched.do("pay", paying(1500))["observed"] == {"verdict": "hold", "reason": "over_limit"}
    assert owner.get("/limits")["results"][0]["busiest"][0]["used"] == "1500"


def test_a_dry_run_shows_what_conditions_limits_and_an_agents_policy_would_stop(owner):
    owner.policy(pay={"approve_when": "args.amount > 5000", "limits": [{"max": 9}]})
    billing = owner.agent("billing")
    for thread, amount in enumerate((100, 2000, 300)):
        billing.do("pay", paying(amount), thread=str(thread))

    def changes(**draft):
        found = owner.send("POST", "/policy/dry-run", draft).ok()
        assert (found["examined"], found["skipped"]) == (3, 0)
        return [(change["thread_name"], change["reason"]) for change in found["changes"]]

    assert changes(tools={"pay": {"approve_when": "args.amount > 1000"}}) == [("1", "approval_required")]
    assert changes(tools={"pay": {"limits": [{"sum": "amount", "max": 2100}]}}) == [("2", "over_limit")]
    assert changes(agents={"bill*": {"tools": {"pay": {"deny_when": "args.amount < 200"}}}}) == [("0", "policy_denied")]


def test_a_pause_stops_every_run_but_no_replay_or_report(owner, agent):
    owner.policy(look={"read_only": True}, pay={"retry_safe": True})
    done, running = agent.do("pay", paying(1)), agent.ask("pay", paying(2), thread="a")
    pause = owner.with_role("reviewer").send("POST", "/pauses", {"agent": agent.id}).ok()

    agent.report(running, "unknown").ok()

    assert agent.ask("pay", paying(1))["effect"] == done["effect"]
    stopped = [
        agent.ask("pay", paying(3), holds=[done]),
        agent.ask("pay", paying(2), thread="a"),
        agent.ask("look", {}),
    ]
    assert list(map(said, stopped)) == ["block paused"] * 3
    assert said(owner.agent().ask("pay", paying(3))) == "execute new"
    owner.send("DELETE", f"/pauses/{pause['id']}").ok()
    assert said(agent.ask("pay", paying(3), holds=[done])) == "execute new"
    assert [entry["data"]["action"] for entry in owner.entries("kind=pause")] == ["paused", "lifted"]


def test_a_paused_tool_stops_for_every_agent_and_is_paused_once(owner, agent):
    ids = {owner.send("POST", "/pauses", {"tool": "pay"}).ok()["id"] for _ in range(2)}

    assert len(ids) == 1
    assert [said(agent.ask(tool, paying(1))) for tool in ("pay", "mail")] == ["block paused", "execute new"]
    assert owner.send("POST", "/pauses", {}).refusal == (400, "invalid_request")


GLOBS = {
    "stripe_*": ["stripe_pay", "stripe_refund"],
    "*_pay": ["stripe_pay"],
    "stripe_???": ["stripe_pay"],
    "stripe_[q-s]*": ["stripe_refund"],
    "stripe_[!p]*": ["stripe_refund"],
    "a[[]1]": ["a[1]"],
    "a[1]": ["a[1]"],
    "Stripe.*": [],
    "[z-a]*": [],
    "[": [],
}


def test_a_glob_names_the_same_tools_in_a_pause_and_in_a_filter(owner, agent):
    tools = ["stripe_pay", "stripe_refund", "a[1]"]
    for tool in tools:
        agent.do(tool, {}, thread=tool)
    for number, (glob, matched) in enumerate(GLOBS.items()):
        query = urlencode({"tool": glob})
        assert {entry["data"]["tool"] for entry in owner.entries(f"kind=verdict&{query}")} == {*matched}, glob
        assert {effect["tool"] for effect in owner.get(f"/effects?{query}")["results"]} == {*matched}, glob
        pause = owner.send("POST", "/pauses", {"tool": glob}).ok()
        answers = {tool: said(agent.ask(tool, {}, thread=f"{tool} {number}")) for tool in tools}
        assert [tool for tool in tools if answers[tool] == "block paused"] == matched, glob
        owner.send("DELETE", f"/pauses/{pause['id']}").ok()


def test_a_pause_that_matches_no_tool_says_so(owner, agent):
    agent.do("stripe_refund", paying(1))
    learn(owner.tenant_id)

    slip, meant = (owner.send("POST", "/pauses", {"tool": tool}).ok() for tool in ("Stripe_refund", "stripe_*"))

    assert slip["warnings"] == ["`Stripe_refund` matches no tool that has been called. Did you mean `stripe_refund`?"]
    assert meant["warnings"] == []


def test_racing_payments_on_two_nodes_keep_to_a_limit(db, live, start_server):
    nodes = [over_http(node.url) for node in (live, start_server("shared"))]
    owner = Admin.of_new_tenant()
    cap(owner)
    enrolled = owner.agent()
    agents = [Agent(enrolled.id, enrolled.key_id, enrolled.key, send) for send in nodes]

    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda n: said(agents[n % 2].ask("pay", paying(300), thread=f"t{n}")), range(64)))

    assert (answers.count("execute new"), answers.count("hold over_limit")) == (3, 61)


def test_a_pause_knows_of_a_tool_that_was_first_called_a_moment_ago(owner, agent):
    agent.do("stripe_refund", {"amount": 1})
    assert owner.send("POST", "/pauses", {"tool": "stripe_*"}).ok()["warnings"] == []
