"""Who may clear the doubt that an error leaves, and which key the next attempt gets."""

import pytest

from fence.db.scope import acting_for
from fence.queries import inbox
from tests.fence.api.callers import Model, age
from tests.support.wire import said

BOB = {"to": "Bob", "amount": 5}
KEYED = {"declared": {"key": "ref"}}
DECLINED = {"type": "CardError", "status": 402, "writes": {"refused": 1}}
TIMEOUT = {"type": "ReadTimeout", "uncertain": True, "writes": {"lost": 1}}


@pytest.fixture
def model(agent):
    return Model(agent)


def in_doubt(owner):
    with acting_for(owner.tenant_id):
        return inbox.attention(owner.tenant_id)["unknown"]


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (DECLINED, "confirm doubt"),
        ({"type": "ValueError", "writes": {}}, "confirm doubt"),
        ({"type": "SeatUnavailable", "writes": {}}, "confirm doubt"),
        ({"message": "No such branch", "relayed": True}, "confirm doubt"),
        ({"message": "Request timed out", "relayed": True}, "hold outcome_unknown"),
        ({"message": "Traceback (most recent call last)", "relayed": True}, "hold outcome_unknown"),
        (TIMEOUT, "hold outcome_unknown"),
        ({"type": "ValueError"}, "hold outcome_unknown"),
        ({"type": "ValueError", "writes": {"accepted": 1}}, "hold outcome_unknown"),
        ({"type": "ToolError", "writes": {}, "bug": True}, "hold outcome_unknown"),
        ({"status": 422, "message": '{"errorCode": "704"}', "writes": {"refused": 1}}, "hold outcome_unknown"),
    ],
)
def test_only_a_tools_own_error_is_put_to_the_model(model, cause, expected):
    model.fail("pay", BOB, cause)

    assert said(model.ask("pay", BOB)) == expected


def test_a_model_clears_a_doubt_on_its_own_word_and_the_ledger_says_so(owner, model):
    first = model.fail("pay", BOB, DECLINED)
    told = model.ask("pay", BOB)

    second = model.do("pay", BOB, told["repeat"])

    assert (told["done"], "result" in told, said(second)) == (False, False, "execute new")
    assert owner.get(f"/effects/{first['effect']}")["state"] == "failed"
    [resolution] = owner.entries("kind=resolution")
    assert (resolution["data"]["effect"], resolution["data"]["source"]) == (first["effect"], "model")
    dry_run = owner.send("POST", "/policy/dry-run", {"tools": {}}).ok()
    assert (dry_run["examined"], dry_run["skipped"], owner.get("/reviews")["results"]) == (3, 0, [])


def test_an_own_error_is_in_doubt_only_while_a_call_is_held_for_it(owner, model):
    model.fail("pay", BOB, DECLINED)
    assert in_doubt(owner) == 0

    answers = [said(model.ask("pay", BOB)) for _ in range(3)]

    assert (answers, in_doubt(owner)) == (["confirm doubt"] * 2 + ["hold outcome_unknown"], 1)


def test_errors_unknown_sends_every_error_to_a_person(owner, model):
    owner.policy(pay={"errors": "unknown"})
    model.fail("pay", BOB, DECLINED)

    assert (in_doubt(owner), said(model.ask("pay", BOB))) == (1, "hold outcome_unknown")


def test_a_cleared_attempt_stays_charged(owner, model):
    owner.policy(pay={"limits": [{"max": 2, "per": "thread"}]})
    model.fail("pay", BOB, DECLINED)
    model.do("pay", BOB, model.ask("pay", BOB)["repeat"])

    assert model.ask("pay", BOB | {"to": "Eve"})["reason"] == "over_limit"


@pytest.mark.parametrize(("retry", "keeps_key"), [({"reason": "Duplicate"}, True), ({"reason": "duplicate"}, False)])
def test_the_very_same_call_keeps_its_key_and_a_correction_is_not_thrown_away(model, retry, keeps_key):
    first = model.fail("pay", BOB | {"reason": "Duplicate"}, DECLINED, **KEYED)
    told = model.ask("pay", BOB | retry, **KEYED)

    second = model.ask("pay", BOB | retry, told["repeat"], **KEYED)

    assert (said(second), "arguments" in second, second["key"] == first["key"]) == ("execute new", False, keeps_key)


def test_a_check_goes_before_the_models_word(model):
    model.fail("pay", BOB, DECLINED)

    assert "attempt" in model.ask("pay", BOB, declared={"check": True})


def test_an_error_of_a_call_with_a_one_time_credential_is_not_the_models_to_clear(model):
    call = BOB | {"approval_token": "a" * 24}
    model.fail("pay", call, DECLINED)

    assert said(model.ask("pay", call)) == "hold outcome_unknown"


def test_a_forgotten_error_is_not_the_models_to_clear_after_a_catch_up(agent, model):
    model.fail("pay", BOB, DECLINED)
    position = {"receipts": [], "complete": True, "reader": "model", "request": "r1"}
    model.holds = agent.send("POST", "/catch-ups", {"thread": "main", "position": position}).ok()["effects"]

    assert said(model.ask("pay", BOB)) == "hold outcome_unknown"


@pytest.mark.parametrize(
    ("result", "later"),
    [
        ("Error: timed out", "hold outcome_unknown"),
        ({"status": "failed"}, "hold outcome_unknown"),
        ("paid", "execute new"),
        ({"id": 7, "error": None}, "execute new"),
    ],
)
def test_a_tool_that_returns_after_a_lost_write_keeps_its_result_and_holds_a_retry(owner, agent, result, later):
    first = agent.ask("pay", BOB, at={"request": "r1"})
    agent.report(first, result=result, lost_write=True).ok()

    held = agent.ask("pay", BOB, holds=[first], at={"request": "r1"})
    assert said(held) == "hold outcome_unknown"
    again = agent.ask("pay", BOB, holds=[first], at={"request": "r2"})
    assert said(again) == later
    if again["verdict"] == "execute":
        agent.report(again, "failed").ok()
    owner.resolve(first, "committed").ok()
    assert agent.ask("pay", BOB, holds=[first], at={"request": "r1"})["result"] == result


@pytest.mark.parametrize(
    ("declared", "rules", "expected"),
    [
        ({}, {}, "hold outcome_unknown"),
        ({"key_lasts": 3600}, {}, "execute safe_retry"),
        ({"key_lasts": 3600}, {"key_lasts": 60}, "hold outcome_unknown"),
    ],
)
def test_a_key_is_trusted_only_while_the_provider_keeps_it(owner, model, declared, rules, expected):
    owner.policy(pay=rules)
    model.fail("pay", BOB, TIMEOUT, **KEYED)
    age(owner, minutes=6)

    assert said(model.ask("pay", BOB, declared={"key": "ref", **declared})) == expected


def test_a_safe_retry_for_another_request_only_settles_the_effect(agent):
    january = agent.do("pay", BOB, then="unknown", at={"request": "january"}, **KEYED)
    february = {"holds": [january], "at": {"request": "february"}, **KEYED}
    body = agent.body("pay", BOB, **february)

    retry, resent = (agent.send("POST", "/calls", body).ok() for _ in range(2))
    agent.report(retry, result="January's").ok()

    assert (said(retry), retry["settles"], retry["key"], resent) == ("execute safe_retry", True, january["key"], retry)
    assert said(agent.ask("pay", BOB, **february)) == "confirm repeat"


@pytest.mark.parametrize(
    ("cause", "keeps_key"),
    [({"status": 429}, True), ({"status": 401}, True), ({"refused": True}, True), ({"status": 402}, False)],
)
def test_a_refusal_that_may_pass_keeps_the_key(owner, model, cause, keeps_key):
    owner.policy(pay={"errors": "refusals"})
    first = model.fail("pay", BOB, cause | {"writes": {"refused": 1}}, **KEYED)

    second = model.ask("pay", BOB, **KEYED)

    assert (said(second), second["key"] == first["key"]) == ("execute new", keeps_key)


@pytest.mark.parametrize(
    ("own_key", "between", "same"), [("k1", False, True), ("k2", False, False), ("k1", True, False)]
)
def test_the_models_own_key_for_the_same_action_gives_the_tool_the_same_key(model, own_key, between, same):
    first = model.do("pay", BOB, own_key="k1", **KEYED)
    if between:
        model.do("mail", BOB)

    assert (model.ask("pay", BOB, own_key=own_key, **KEYED)["key"] == first["key"]) == same
