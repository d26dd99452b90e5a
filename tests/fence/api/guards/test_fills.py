"""A new limit counts the effects that ran before it."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.db import connections
from django.db.models.functions import Now

from acrfence import InFlight
from fence.actions import limit_fills
from fence.db.scope import acting_for
from fence.models import Effect, Fill
from tests.client.world import World, bank, step
from tests.fence.api.guards.helpers import cap, erase, paying, used
from tests.support.wire import Admin, Agent, over_http, said

ONE_FOR_EACH_ORDER = {"limits": [{"max": 1, "per": "args.order", "over": "block"}]}


@pytest.fixture
def later(monkeypatch):
    """Keeps each fill from starting, and from the sweep of any live server. Calling it does them."""
    rows, begin = [], limit_fills.begin
    monkeypatch.setattr(limit_fills, "begin", rows.extend)
    monkeypatch.setattr(limit_fills, "_LEASE", timedelta(hours=1))
    return lambda: begin(rows)


def test_a_new_limit_stops_what_its_dry_run_would_have(owner, agent):
    for number in range(2):
        agent.do("credit", {"order": "O-1", "amount": number}, thread=str(number))
    tried = owner.send("POST", "/policy/dry-run", {"tools": {"credit": ONE_FOR_EACH_ORDER}}).ok()

    owner.policy(credit=ONE_FOR_EACH_ORDER)

    assert [change["reason"] for change in tried["changes"]] == ["over_limit"]
    assert said(agent.ask("credit", {"order": "o-1"}, thread="a")) == "block over_limit"
    assert said(agent.ask("credit", {"order": "O-2"}, thread="b")) == "execute new"


def test_a_limit_that_is_moved_widened_or_brought_back_counts_each_effect_once(owner, agent):
    cap(owner, per="thread")
    agent.do("pay", paying(1), thread="a")
    agent.do("payout", paying(10), thread="b")
    owner.policy()
    agent.do("pay", paying(100), thread="c")

    cap(owner, per="thread")
    assert used(owner) == {"a": "1", "c": "100"}
    cap(owner)
    assert used(owner) == {"": "101"}
    owner.policy(**{"pay*": {"limits": [{"sum": "amount", "max": 1000}]}})
    assert said(agent.ask("pay", paying(890), thread="d")) == "hold over_limit"
    assert said(agent.ask("pay", paying(889), thread="e")) == "execute new"


def test_earlier_effects_keep_their_time_and_a_longer_period_reaches_further(owner, agent):
    old = agent.do("pay", paying(600))
    agent.do("pay", paying(1), thread="a")
    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).filter(id=old["effect"]).update(started=Now() - timedelta(hours=2))

    cap(owner, within=3600)
    assert said(agent.ask("pay", paying(999), thread="b")) == "execute new"
    cap(owner, 1600, within=86400)
    assert (used(owner), said(agent.ask("pay", paying(1), thread="c"))) == ({"": "1600"}, "hold over_limit")


def test_effects_of_one_instant_are_all_counted(owner, agent):
    for thread in "abc":
        agent.do("pay", paying(300), thread=thread)
    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).update(started=Now())

    cap(owner)

    assert said(agent.ask("pay", paying(101))) == "hold over_limit"


def test_an_earlier_failure_counts_only_once_it_turns_out_to_have_happened(owner, agent):
    doubted, running = agent.do("pay", paying(600), then="unknown"), agent.ask("pay", paying(5), thread="a")
    owner.resolve(doubted, "failed").ok()

    cap(owner)
    assert used(owner) == {"": "5"}
    agent.report(doubted, "committed").ok()
    agent.report(running, "failed").ok()
    assert used(owner) == {"": "600"}


def test_an_agent_that_loses_its_own_limits_brings_its_effects_along(owner):
    tools = {"pay": {"limits": [{"max": 1}]}}
    owner.agent("other").do("mail", {})
    owner.send("PUT", "/policy", {"tools": tools, "agents": {"free": {"tools": {"pay": {"limits": []}}}}}).ok()
    owner.agent("free").do("pay", paying(1))
    assert used(owner) == {}

    owner.send("PUT", "/policy", {"tools": tools}).ok()

    assert used(owner) == {"": "1"}


@pytest.mark.parametrize(("field", "value"), [("order", "O-1"), ("order", 7), ("password", "correct horse 9")])
def test_an_erased_or_masked_value_is_still_counted(owner, agent, field, value):
    agent.do("credit", {field: value, "amount": 1})
    if field == "order":
        erase(owner, "main")

    owner.policy(credit={"limits": [{"max": 1, "per": f"args.{field}", "over": "block"}]})

    assert said(agent.ask("credit", {field: value, "amount": 2}, thread="a")) == "block over_limit"
    assert said(agent.ask("credit", {field: f"{value}0", "amount": 2}, thread="b")) == "execute new"


def test_an_erased_or_stated_amount_comes_from_its_earlier_charge_or_is_reported_as_left_out(owner, agent):
    agent.do("pay", paying(1), thread="never charged")
    erase(owner, "never%20charged")
    cap(owner, per="thread")
    agent.do("pay", paying(600), thread="erased")
    erase(owner, "erased")
    owner.decide(agent.ask("pay", paying("0.3k")), "approve", amount=300).ok()
    agent.do("pay", paying("0.3k"))

    cap(owner)

    assert (used(owner), owner.get("/limits")["results"][0]["uncounted"]) == ({"": "900"}, 1)


def test_while_a_limit_is_filled_new_actions_wait_with_no_review_and_all_else_goes_on(owner, agent, later):
    watched = owner.agent(observe=True)
    agent.do("pay", paying(600))
    cap(owner)

    assert said(agent.ask("pay", paying(1), thread="a")) == "wait counting"
    assert said(agent.ask("pay", paying("a lot"), thread="a")) == "wait counting"
    assert said(agent.ask("pay", paying(600))) == "replay same_intent"
    assert said(agent.ask("mail", {}, thread="b")) == "execute new"
    assert watched.do("pay", paying(300))["observed"] == {"verdict": "wait", "reason": "counting"}
    assert (owner.get("/limits")["results"][0]["counting"], owner.get("/reviews")["results"]) == (True, [])
    assert owner.send("POST", "/policy/dry-run", {"tools": {}}).ok()["examined"] >= 3
    later()

    assert said(agent.ask("pay", paying(101), thread="c")) == "hold over_limit"
    assert said(agent.ask("pay", paying(100), thread="a")) == "execute new"


def test_a_caller_that_gives_up_waiting_is_told_why(live, later, tmp_path):
    with World(live, tmp_path) as world:
        owner, fence = Admin(None, world.token), world.fence(wait_timeout=0)
        owner.agent().do("pay", paying(600))
        cap(owner)
        with pytest.raises(InFlight, match="a new limit is still counting"):
            step(fence, bank(fence)[0], "Bob")


def test_what_an_observed_agent_runs_during_a_fill_is_counted(owner, monkeypatch):
    watched, add_up = owner.agent(observe=True), limit_fills.charges.add_up
    watched.do("pay", paying(600))

    def meanwhile(*counter):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(watched.do, "pay", paying(300), thread="a").result()
            pool.submit(watched.do, "pay", paying(50), thread="b", then="failed").result()
            pool.submit(connections.close_all).result()
        add_up(*counter)

    monkeypatch.setattr(limit_fills.charges, "add_up", meanwhile)
    cap(owner)

    assert [said(owner.agent().ask("pay", paying(amount))) for amount in (101, 100)] == [
        "hold over_limit",
        "execute new",
    ]


def test_a_fill_whose_process_died_is_finished_by_a_worker(owner, agent, later, live, monkeypatch):
    for thread in "abc":
        agent.do("pay", paying(300), thread=thread)
    cap(owner)
    monkeypatch.setattr(limit_fills.charges, "add_up", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        later()
    with acting_for(owner.tenant_id):
        Fill.objects.of(owner.tenant_id).update(lease_until=Now())

    assert (decided(agent, paying(101)), used(owner)) == ("hold over_limit", {"": "900"})


def decided(agent, arguments, **options):
    """Asks until the answer is not `wait`, as a client does."""
    deadline = time.monotonic() + 120
    while (answer := said(agent.ask("pay", arguments, **options))) == "wait counting":
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return answer


def test_64_payments_racing_the_save_of_a_new_limit_never_pass_it(db, live):
    owner, earlier = Admin.of_new_tenant(), limit_fills.BATCH_EFFECTS + 1  # too many for the save, so a worker fills it
    enrolled = owner.agent()
    for number in range(earlier):
        enrolled.ask("pay", paying(1), thread=f"earlier {number}")
    agent = Agent(enrolled.id, enrolled.key_id, enrolled.key, over_http(live.url))
    owner, start = Admin(owner.tenant_id, owner.token, over_http(live.url)), Barrier(65)

    def pay(number):
        start.wait()
        while number % 2 and not owner.get("/limits")["results"]:  # Half are sure to come after the save.
            time.sleep(0.3)
        return decided(agent, paying(100), thread=f"t{number}")

    with ThreadPoolExecutor(64) as pool:
        racing = pool.map(pay, range(64))
        start.wait()
        cap(owner, earlier + 4000, over="block")
        answers = list(racing)

    assert (answers.count("execute new"), answers.count("block over_limit")) == (40, 24)
    assert (used(owner), owner.get("/reviews")["results"]) == ({"": str(earlier + 4000)}, [])
