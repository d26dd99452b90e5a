"""A restored caller gets back all that it has missed, in one request."""

import pytest

from fence.core import limits
from fence.db import pipeline
from tests.fence.api.callers import age
from tests.fence.ledger.evidence import erase
from tests.support.wire import said

BOB, EVE, KIM = ({"to": name, "amount": 5} for name in ("Bob", "Eve", "Kim"))
R1 = {"request": "r1"}


def missed(agent, at=(), **wanted):
    position = {"receipts": [], "complete": True, "reader": "model", **dict(at)}
    return agent.send("POST", "/catch-ups", {"thread": "main", "position": position, **wanted}).ok()


def forms(reply):
    return [each["form"] for each in reply["effects"]]


def test_a_caller_is_caught_up_in_order_and_carries_on_with_no_review(owner, agent):
    secret = {"approval_token": "a" * 24}
    bob = agent.do("pay", BOB | secret, result="paid Bob", at=R1)
    eve = agent.do("pay", EVE, holds=[bob], then="unknown", at=R1)
    held = agent.ask("pay", KIM)

    paid, doubted = given = missed(agent, requests=["r1"])["effects"]

    assert (paid["form"], paid["result"], paid["arguments"]["to"], paid["request"]) == (
        "result",
        "paid Bob",
        "Bob",
        "r1",
    )
    assert paid["arguments"]["approval_token"].startswith("[secret:")
    assert (doubted["form"], doubted["state"], "result" in doubted) == ("unknown", "unknown", False)
    [entry] = owner.entries("verdict=replay")
    assert entry["data"]["effects"] == [bob["effect"], eve["effect"]]
    assert owner.get(f"/reviews/{held['review']}")["state"] == "closed"
    assert said(agent.ask("pay", EVE, holds=given)) == "hold outcome_unknown"
    assert said(agent.ask("pay", KIM | secret, holds=given)) == "block credential_reuse"
    assert said(agent.ask("pay", KIM, holds=given)) == "execute new"
    dry_run = owner.send("POST", "/policy/dry-run", {"tools": {}}).ok()
    assert (dry_run["skipped"], dry_run["changes"]) == (0, [])


def test_a_receipt_stands_only_for_its_own_effect(agent):
    bob = agent.do("pay", BOB)
    agent.do("pay", EVE, holds=[bob])

    _, shown = missed(agent)["effects"]

    assert agent.ask("pay", BOB, holds=[shown])["effect"] == bob["effect"]


@pytest.mark.parametrize(("request_now", "expected"), [("r1", "execute new"), ("r2", "block credential_reuse")])
def test_a_catch_up_gives_a_plain_token_back_only_in_its_own_request(agent, request_now, expected):
    token = {"token": "t" * 24}
    agent.do("delete", {"customer": "Alice"} | token, at=R1)
    given = missed(agent, at={"request": request_now}, requests=["r1"])["effects"]
    later = agent.do("note", {"id": 1}, holds=given, at={"request": request_now})

    assert (
        said(agent.ask("delete", {"customer": "Bob"} | token, holds=[later], at={"request": request_now})) == expected
    )


def test_only_the_models_own_calls_for_a_request_in_its_input_are_given_back(agent):
    bob = agent.do("pay", BOB, path=["t1/c"], at=R1 | {"mark": "m"})
    inner = agent.do("pay", KIM, holds=[bob], path=["t1/c", "s/c"], at=R1 | {"mark": "n"})
    node = agent.do("pay", EVE, holds=[inner], at=R1)
    mail = agent.do("mail", EVE, holds=[node], at={"request": "edited", "mark": "o"})

    assert [each["effect"] for each in missed(agent, requests=["r1"], marked=True)["effects"]] == [bob["effect"]]
    assert [each["effect"] for each in missed(agent, tools=["mail"])["effects"]] == [mail["effect"]]
    assert len(missed(agent)["effects"]) == 3
    assert missed(agent, at={"reader": None})["effects"] == []


def test_a_write_that_a_request_out_of_sight_may_have_overwritten_goes_back_as_a_notice(agent):
    first = agent.do("set_role", {"role": "admin"}, result="ok", at=R1)
    agent.do("set_role", {"role": "viewer"}, holds=[first], result="ok", at={"request": "r2"})

    assert forms(missed(agent, R1, requests=["r1"])) == ["result"]
    assert forms(missed(agent, R1, requests=["r1"], idempotent=["set_*"])) == ["notice"]
    assert forms(missed(agent, R1, requests=["r1", "r2"], idempotent=["set_*"])) == ["result", "result"]


def test_an_old_effect_goes_back_as_a_notice_that_only_its_value_gets_past(owner, agent):
    agent.do("pay", BOB, result="paid", at=R1)
    age(owner, days=3)
    model = R1 | {"reader": "model"}

    [told] = missed(agent, R1)["effects"]

    assert "3 days ago" in told["message"] and f'"acrfence_repeat": "{told["repeat"]}"' in told["message"]
    assert said(agent.ask("pay", BOB, holds=[told], at=model, repeat="")) == "confirm repeat"
    assert said(agent.ask("pay", BOB, holds=[told], at=model, repeat=told["repeat"])) == "execute new"


def test_forks_deny_and_observe_mode_switch_catch_up_off(owner, agent):
    agent.do("pay", BOB)
    watched = owner.agent(observe=True)
    watched.do("mail", BOB)
    owner.policy(pay={"forks": "deny"})

    assert missed(agent)["effects"] == missed(watched)["effects"] == []
    [listed] = missed(agent, any_rule=True)["effects"]
    assert ("receipt" in listed, "result" in listed, owner.entries("verdict=replay")) == (False, False, [])


def test_nothing_is_given_back_until_the_caller_has_waited_and_checked(owner, agent):
    done = agent.do("pay", BOB, result="paid")
    doubted = agent.do("mail", BOB, holds=[done], then="unknown")
    agent.ask("pay", EVE, holds=[doubted])

    first = missed(agent, checks={"mail": 0})

    assert (first["effects"], first["running"], owner.entries("verdict=replay")) == ([], True, [])
    assert [attempt["effect"] for attempt in first["attempts"]] == [doubted["effect"]]
    assert forms(missed(agent, checks={"mail": 0}, final=True)) == ["result", "unknown"]


def test_an_oversized_or_erased_effect_goes_back_without_its_result(owner, agent):
    large = agent.do("pay", BOB | {"memo": "word " * 100}, result="x" * limits.CATCH_UP_BYTES)
    agent.do("pay", EVE, holds=[large], result="paid")

    reply = missed(agent)

    assert (forms(reply), reply["more"]) == (["no_result", "result"], False)
    cut = reply["effects"][0]["arguments"]
    assert said(agent.ask("pay", cut, holds=reply["effects"])) == "block placeholder"
    erase(owner, "main")
    assert [(each["form"], each["arguments"]) for each in missed(agent)["effects"]] == [("no_result", None)] * 2


def test_a_long_catch_up_takes_as_many_statements_as_a_short_one(owner, monkeypatch):
    def statements(effects):
        agent, done, sent, run = owner.agent(), [], [], pipeline.run
        for number in range(effects):
            done.append(agent.do("pay", {"amount": number}, holds=done[-1:], result=number))
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "run", lambda *given: sent.extend(given[1]) or run(*given))
            return forms(missed(agent)), len(sent)

    (_, few), (given, many) = statements(1), statements(limits.CATCH_UP_EFFECTS + 2)

    assert given == ["no_result"] * 2 + ["result"] * limits.CATCH_UP_EFFECTS
    assert many == few


def test_a_trial_is_told_how_long_it_lasts(owner, agent):
    body = {"thread": "trial", "position": {"receipts": [], "complete": False}, "trial": True}

    assert agent.send("POST", "/catch-ups", body).refusal == (409, "not_observing")
    assert owner.agent(observe=True).send("POST", "/catch-ups", body).ok()["trial_seconds"] == limits.TRIAL_SECONDS
