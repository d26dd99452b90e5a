"""What a caller remembers, and what it gets when it asks again."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

from tests.fence.api.callers import age
from tests.support.wire import said


def pay(to="Bob", amount=500):
    return {"to": to, "amount": amount, "ref": str(uuid4())}


def test_a_restored_agent_gets_the_recorded_result(agent):
    first = agent.do("transfer", pay(), result={"id": "tx-1"})

    again = agent.ask("transfer", pay(amount=500.0))

    assert said(again) == "replay same_intent"
    assert (again["effect"], again["result"], again["ignored"]) == (first["effect"], {"id": "tx-1"}, ["ref"])


def test_numbers_in_a_result_come_back_digit_for_digit(agent):
    first = agent.ask("transfer", pay())
    result = b'{"n": 9007199254740993, "d": 0.1000000000000000000001}'
    body = b'{"nonce": "n", "receipt": "%s", "outcome": "committed", "result": %s}' % (
        first["receipt"].encode(),
        result,
    )
    agent.send("POST", f"/effects/{first['effect']}/outcome", body).ok()

    assert agent.ask("transfer", pay())["result"] == {"n": 9007199254740993, "d": Decimal("0.1000000000000000000001")}


def test_deliberate_repeats_run_and_are_each_replayed_once(agent):
    first = agent.do("transfer", pay())
    second = agent.do("transfer", pay(), holds=[first])

    one = agent.ask("transfer", pay())
    two = agent.ask("transfer", pay(), holds=[one])

    assert [one["effect"], two["effect"]] == [first["effect"], second["effect"]]
    assert said(agent.ask("transfer", pay(), holds=[two])) == "execute new"


def test_a_replay_does_not_pull_in_the_originals_ancestors(agent):
    bob = agent.do("transfer", pay("Bob"))
    agent.do("transfer", pay("Eve"), holds=[bob])

    eve = agent.ask("transfer", pay("Eve"))

    assert agent.ask("transfer", pay("Bob"), holds=[eve])["effect"] == bob["effect"]


@pytest.mark.parametrize(("tool", "arguments"), [("wire", pay()), ("transfer", pay(amount=250))])
def test_anything_else_after_a_rollback_is_a_fork(agent, tool, arguments):
    first = agent.do("transfer", pay())

    held = agent.ask(tool, arguments)

    assert said(held) == "hold fork"
    assert [(prior["effect"], prior["arguments"]["to"]) for prior in held["prior"]] == [(first["effect"], "Bob")]


def test_threads_and_agents_are_separate(owner, agent):
    agent.do("transfer", pay())

    assert said(agent.ask("transfer", pay(), thread="other")) == "execute new"
    assert said(owner.agent().ask("transfer", pay())) == "execute new"


def test_reads_leave_no_effect(owner, agent):
    owner.policy(**{"get_*": {"read_only": True}})
    agent.do("transfer", pay())

    answer = agent.ask("get_balance", {})

    assert said(answer) == "execute read_only"
    assert answer.keys().isdisjoint({"effect", "receipt"})


def test_parallel_calls_are_not_a_rollback_but_identical_ones_are_twins(owner, agent):
    agent.do("transfer", pay("Bob"), path=["t1/c0"])
    agent.do("transfer", pay("Eve"), path=["t1/c1"])

    assert said(agent.ask("transfer", pay("Bob"), path=["t1/c0"])) == "replay same_intent"
    assert said(agent.ask("transfer", pay("Bob"), path=["t1/c2", "s1/c0"])) == "hold twin"
    owner.policy(transfer={"twins": "allow"})
    assert said(agent.ask("transfer", pay("Bob"), path=["t1/c2"])) == "execute new"


def test_an_old_message_dispatched_again_is_a_twin_even_if_remembered(agent):
    first = agent.do("transfer", pay(), path=["t1/c0"])

    assert said(agent.ask("transfer", pay(), holds=[first], path=["t1/c0"])) == "hold twin"
    assert said(agent.ask("transfer", pay(), holds=[first], path=["t2/c0"])) == "execute new"


def test_a_subagents_work_is_waived_by_its_parents_receipt(agent):
    parent = agent.ask("delegate", {"job_id": "J-1"}, path=["t1/c0"])
    child = agent.do("transfer", pay(), path=["t1/c0", "s1/c0"])
    agent.report(parent).ok()

    later = agent.do("close", {"ticket_id": "T-1"}, holds=[parent], path=["t2/c0"])

    assert agent.ask("transfer", pay(), holds=[later], path=["t3/c0"])["effect"] == child["effect"]


def test_a_receipt_presented_before_its_report_means_what_the_report_says_later(agent):
    slow = agent.ask("transfer", pay())
    later = agent.do("close", {"ticket_id": "T-1"}, holds=[slow])
    agent.report(slow).ok()

    assert said(agent.ask("transfer", pay(), holds=[later])) == "execute new"


def test_a_copy_is_decided_with_its_original_and_then_both_carry_on(agent):
    start = agent.do("ship", {"order_id": "O-1"})
    second = agent.do("ship", {"order_id": "O-2"}, holds=[start])

    assert said(agent.ask("ship", {"order_id": "O-3"}, holds=[start], thread="copy")) == "hold fork"
    caught_up = agent.ask("ship", {"order_id": "O-2"}, holds=[start], thread="copy")
    copied = agent.do("ship", {"order_id": "O-3"}, holds=[caught_up], thread="copy")
    original = agent.do("ship", {"order_id": "O-4"}, holds=[second])

    assert agent.ask("ship", {"order_id": "O-3"}, holds=[original])["effect"] == copied["effect"]


def test_a_blind_caller_is_told_of_a_repeat_and_makes_it_by_receipt(agent):
    first = agent.do("transfer", pay(), blind=True)
    agent.do("transfer", pay("Eve"), blind=True)

    assert said(agent.ask("transfer", pay(), blind=True)) == "confirm repeat"
    assert said(agent.ask("transfer", pay(), blind=True, holds=[first])) == "execute new"


def test_a_blind_caller_finds_its_match_in_a_long_thread(agent):
    answers = [agent.do("transfer", pay(amount=amount) | {"currency": "USD"}, blind=True) for amount in range(1, 40)]

    assert agent.ask("transfer", pay(amount=3) | {"currency": "USD"}, blind=True)["effect"] == answers[2]["effect"]
    assert said(agent.ask("transfer", pay(amount=3), blind=True)) == "hold unsure"


def test_only_a_blind_callers_committed_effects_age_out(owner, agent):
    agent.do("transfer", pay("Bob"), blind=True)
    agent.do("transfer", pay("Eve"), blind=True, then="unknown")
    age(owner, hours=25)

    assert said(agent.ask("transfer", pay("Bob"))) == "replay same_intent"
    assert said(agent.ask("transfer", pay("Eve"), blind=True)) == "hold outcome_unknown"
    assert said(agent.ask("transfer", pay("Bob"), blind=True)) == "execute new"


def test_a_declared_restore_gives_a_blind_thread_forks_without_ageing(owner, agent):
    agent.do("transfer", pay("Ann"), blind=True)
    age(owner, days=5)
    agent.do("transfer", pay("Bob"), blind=True)
    age(owner, days=2)

    assert agent.restore(since=(datetime.now(UTC) - timedelta(days=3)).isoformat()) == {"forgotten": 1}
    assert said(agent.ask("transfer", pay("Eve"), blind=True)) == "hold fork"
    assert said(agent.ask("transfer", pay("Bob"), blind=True)) == "replay same_intent"
    assert said(agent.ask("transfer", pay("Eve"), blind=True)) == "execute new"


def test_a_blind_thread_keeps_an_approved_fork_and_returns_to_it_by_replay(owner, agent):
    agent.do("transfer", pay("Bob"), blind=True)
    agent.restore()
    owner.decide(agent.ask("transfer", pay("Eve"), blind=True), "approve").ok()
    agent.do("transfer", pay("Eve"), blind=True)
    agent.restore()

    assert said(agent.ask("transfer", pay("Eve"), blind=True)) == "replay same_intent"
    assert said(agent.ask("transfer", pay("Ann"), blind=True)) == "execute new"


def test_a_business_key_holds_across_threads_even_for_effects_from_before_the_policy(owner, agent):
    first = agent.do("refund", {"order_id": "O-1", "amount": 30})
    owner.policy(refund={"unique_by": ["order_id"]})

    assert owner.agent().ask("refund", {"order_id": "O-1", "amount": 30})["effect"] == first["effect"]
    assert said(agent.ask("refund", {"order_id": "O-1", "amount": 30}, holds=[first])) == "replay same_intent"
    assert said(agent.ask("refund", {"order_id": "O-1", "amount": 45}, thread="other")) == "hold key_conflict"
    assert said(agent.ask("refund", {"amount": 30}, thread="other")) == "execute new"


def test_a_policy_edit_applies_to_earlier_effects(owner, agent):
    agent.do("ship", {"order_id": "O-1", "batch": 17}, blind=True)
    owner.policy(ship={"volatile": ["batch"]})

    assert said(agent.ask("ship", {"order_id": "O-1", "batch": 18}, blind=True)) == "confirm repeat"


def test_observe_mode_lets_everything_run_and_records_what_it_would_have_stopped(owner):
    agent = owner.agent(observe=True)
    agent.do("transfer", pay())

    duplicate = agent.do("transfer", pay())
    fork = agent.do("transfer", pay("Eve"))
    after = agent.do("transfer", pay("Ann"), holds=[fork])

    assert [said(duplicate), said(duplicate["observed"])] == ["execute observed", "replay same_intent"]
    assert [said(fork["observed"]), said(after)] == ["hold fork", "execute new"]
    observed = [entry["data"]["observed"] for entry in owner.entries("kind=verdict") if "observed" in entry["data"]]
    assert [said(each) for each in observed] == ["replay same_intent", "hold fork"]
    assert owner.get("/reviews")["results"] == []
