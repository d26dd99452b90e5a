"""The plain proxy has no proof of a rewind, so it never fakes a success. It tells the model what was done."""

import secrets

import pytest

from tests.client.proxy.rig import cited, failing, said, text_of

MAKE = {"command": "make"}


def payment(to, **more):
    return {"to": to, "amount": 20, "idempotency_key": secrets.token_hex(16), **more}


def insisting(arguments, notice):
    return arguments | cited(text_of(notice), "acrfence_repeat")


def reviews(rig):
    return rig.admin.get("/reviews")["results"]


def test_a_value_is_good_for_one_run_though_each_call_has_a_proxy_of_its_own(rig):
    rig.wire().call("pay", payment("Bob"))
    notice = rig.wire().call("pay", payment("Bob"))
    assert (said(notice), notice["isError"]) == ("confirm repeat", True)
    verdicts = [said(rig.wire().call("pay", insisting(payment("Bob"), notice))) for _ in range(2)]
    assert verdicts == ["execute new", "confirm repeat"]
    assert [sorted(call["arguments"]) for call in rig.calls()] == [["amount", "idempotency_key", "to"]] * 2


def test_a_reflex_never_doubles_and_the_nth_run_takes_two_calls(rig):
    wire = rig.wire()
    wire.call("pay", MAKE)
    for runs in range(1, 4):
        notices = [wire.call("pay", MAKE | unused) for unused in ({}, {}, {"acrfence_repeat": ""}, {})]
        assert ({said(notice) for notice in notices}, len(rig.calls())) == ({"confirm repeat"}, runs)
        assert "done" in text_of(notices[0]) and '"content"' not in text_of(notices[0])
        assert said(wire.call("pay", insisting(MAKE, notices[0]))) == "execute new"
    assert reviews(rig) == []


def test_a_made_up_value_or_another_actions_runs_nothing(rig):
    wire = rig.wire()
    for to in ("Bob", "Carol"):
        wire.call("pay", payment(to))
    for value in (
        {"acrfence_repeat": "yes"},
        {"acrfence_repeat": True},
        insisting({}, wire.call("pay", payment("Bob"))),
    ):
        assert wire.call("pay", payment("Carol") | value)["isError"]
    assert len(rig.calls()) == 2


def test_the_receipt_in_a_notices_meta_serves_as_its_value(rig):
    wire = rig.wire()
    wire.call("pay", MAKE)
    receipt = wire.call("pay", MAKE)["_meta"]["acrfence/answer"]["receipt"]
    assert said(wire.call("pay", MAKE | {"acrfence_repeat": receipt})) == "execute new"


def test_after_a_restart_a_reworded_call_is_shown_the_earlier_one_without_its_credentials(rig):
    key = {"api_key": "sk_test_4f9a2c7e1b8d4e6fa0c3"}
    rig.wire().call("pay", payment("Dan", memo="lunch on Monday", **key))
    wire, reworded = rig.wire(), payment("Dan", memo="Monday's lunch", **key)
    notice = wire.call("pay", reworded)
    assert (said(notice), "lunch on Monday" in text_of(notice)) == ("confirm repeat", True)
    assert "4f9a2c7e1b8d" not in str(notice)
    assert (said(wire.call("pay", insisting(reworded, notice))), reviews(rig)) == ("execute new", [])


def test_on_repeat_replay_answers_with_the_recorded_success(rig):
    rig.wire().call("pay", MAKE)
    wire = rig.wire("--on-repeat", "replay")
    for _ in range(2):
        replay = wire.call("pay", MAKE)
        assert (said(replay), replay.get("isError")) == ("replay same_intent", None)
        assert text_of(replay).startswith("done\n[ACRFence replay]")
        assert said(wire.call("pay", insisting(MAKE, replay))) == "execute new"


def test_a_client_that_keeps_a_notices_receipt_still_needs_its_value(rig):
    def at(request, *results):
        receipts = [result["_meta"]["acrfence/answer"]["receipt"] for result in results]
        return {"acrfence/position": {"receipts": receipts, "complete": True, "request": request}}

    wire = rig.wire()
    wire.call("pay", MAKE, _meta=at("january"))
    assert said(wire.call("pay", MAKE, _meta=at("january"))) == "replay same_intent"
    notice = wire.call("pay", MAKE, _meta=at("february"))
    reflex = wire.call("pay", MAKE, _meta=at("february", notice))
    assert (said(notice), said(reflex), len(rig.calls())) == ("confirm repeat", "confirm repeat", 1)


@pytest.mark.parametrize(
    ("field", "flags", "meta", "policy"),
    [
        ("approval_token", (), {}, {}),
        ("token", ("--restart-is-restore",), {}, {}),
        ("token", (), {"acrfence/position": {"receipts": [], "complete": True}}, {}),
        ("token", (), {}, {"single_use": ["token"]}),
    ],
    ids=["named as one-time", "restart is restore", "position", "policy"],
)
def test_a_token_is_not_used_on_another_customer_after_a_rewind(rig, field, flags, meta, policy):
    rig.admin.policy(pay=policy)
    token = {field: "tok_4f9a2c7e1b8d4e6fa0c3"}
    rig.wire(*flags).call("pay", {"customer_id": "Alice", **token}, _meta=meta)
    wire = rig.wire(*flags)
    assert said(wire.call("pay", {"customer_id": "Carol", **token}, _meta=meta)) == "block credential_reuse"
    assert len(rig.calls()) == 1


@pytest.mark.parametrize("restarts", [True, False], ids=["new connection", "same connection"])
@pytest.mark.parametrize(
    ("giver", "verdict"), [("request_approval", "block credential_reuse"), ("log_in", "execute new")]
)
def test_with_no_flag_a_plain_token_is_for_one_use_if_an_approval_gave_it(rig, giver, verdict, restarts):
    wire, token = rig.wire(), f"tok_{secrets.token_hex(10)}"
    wire.call(giver, {"target": "Alice", "do": "grant", "reversed": token[::-1]})
    assert said(wire.call("pay", {"customer_id": "Alice", "token": token})) == "execute new"
    wire = rig.wire() if restarts else wire
    assert said(wire.call("pay", {"customer_id": "Bob", "token": token})) == verdict


@pytest.mark.parametrize("field", ["access_token", "token"])
def test_a_session_s_token_serves_a_client_that_connects_anew_for_each_call(rig, field):
    calls = [{"customer_id": name, field: "tok_4f9a2c7e1b8d4e6fa0c3"} for name in ("Alice", "Carol")]
    assert {said(rig.wire().call("pay", call)) for call in calls} == {"execute new"}
    notice = rig.wire().call("pay", calls[0])
    assert said(rig.wire().call("pay", insisting(calls[0], notice))) == "execute new"


def test_the_model_clears_a_tools_own_error_with_the_value_and_never_by_reflex(rig):
    declined = {"to": "Bob", "do": "answer", "with": failing("The card was declined.")}
    rig.wire().call("pay", declined)
    wire = rig.wire()
    notices = [wire.call("pay", declined) for _ in range(3)]
    assert {(said(notice), notice["isError"]) for notice in notices} == {("confirm doubt", True)}
    assert len(rig.calls()) == 1
    assert said(wire.call("pay", insisting(declined, notices[0]))) == "execute new"
    assert (rig.states(), reviews(rig)) == (["failed", "unknown"], [])


@pytest.mark.parametrize("text", ["The bank timed out.", "Cannot read properties of undefined (reading 'id')"])
def test_a_lost_request_or_a_crash_waits_for_a_person_whatever_the_hints(rig, text):
    wire, call = rig.wire(), {"do": "answer", "with": failing(text)}
    for tool in ("pay", "local"):
        receipt = wire.call(tool, call)["_meta"]["acrfence/answer"]["receipt"]
        for value in ({}, {"acrfence_repeat": receipt}):
            assert said(wire.call(tool, call | value)) == "hold outcome_unknown"
    assert len(rig.calls()) == 2


def test_a_closed_world_tools_error_is_failed_unless_hints_are_distrusted_or_policy_says_otherwise(rig):
    def fail(wire, thread):
        wire.call("local", {"do": "answer", "with": failing("No such file.")}, _meta={"acrfence/thread": thread})

    wire = rig.wire()
    fail(wire, "trusted")
    fail(rig.wire("--distrust-hints"), "distrusted")
    rig.admin.policy(local={"errors": "unknown"})
    fail(wire, "overruled")
    assert rig.states() == ["failed", "unknown", "unknown"]
