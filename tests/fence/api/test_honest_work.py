"""Ordinary work is neither swallowed nor held: what the model can see, values set back, and deliberate repeats."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

from fence.db.scope import acting_for
from fence.models import Effect
from tests.support.wire import b64, said

BOB, EVE = {"to": "Bob", "amount": 5}, {"to": "Eve", "amount": 7}
OAK, ELM = {"order_id": "O-1", "address": "Oak"}, {"order_id": "O-1", "address": "Elm"}
TOKEN = {"token": "t" * 24}


def during(request, **more):
    return {"at": {"request": request, **more}}


def forked_to_elm(owner, agent):
    oak = agent.do("ship", OAK, **during("r1"))
    owner.decide(agent.ask("ship", ELM, **during("r2")), "approve").ok()
    return oak, agent.do("ship", ELM, **during("r2"))


def test_a_value_set_back_after_a_fork_is_told_and_then_runs(owner, agent):
    _, elm = forked_to_elm(owner, agent)

    told = agent.ask("ship", OAK, holds=[elm], **during("r3"))
    again = agent.do("ship", OAK, holds=[told], **during("r3"))

    assert (said(told), said(again)) == ("confirm repeat", "execute new")
    redone = agent.ask("ship", OAK, holds=[elm], **during("r3"))
    assert (said(redone), redone["effect"]) == ("replay same_intent", again["effect"])


@pytest.mark.parametrize("request_now", ["r1", "r2"])
def test_a_fork_for_one_action_does_not_let_another_be_reworded_and_repeated(owner, agent, request_now):
    def refund(reason):
        return {"order_id": "O-1", "amount": 165, "reason": reason}

    now = during(request_now)
    agent.do("refund", refund("It came broken"), **during("r1"))
    owner.decide(agent.ask("ship", ELM, **now), "approve").ok()
    elm = agent.do("ship", ELM, **now)

    held = agent.ask("refund", refund("Damaged in transit"), holds=[elm], **now)
    assert said(held) == "hold unsure"

    owner.decide(held, "approve").ok()
    second = agent.do("refund", refund("Damaged in transit"), holds=[elm], **now)
    assert said(agent.ask("refund", refund("A third one"), holds=[second], **now)) == "execute new"


def test_a_value_set_back_is_not_answered_under_its_old_key(owner, agent):
    keyed = {"declared": {"key": "ref"}}
    oak = agent.do("ship", OAK, then="unknown", **during("r1"), **keyed)
    owner.decide(agent.ask("ship", ELM, **during("r2"), **keyed), "approve").ok()
    elm = agent.do("ship", ELM, **during("r2"), **keyed)

    assert agent.do("ship", OAK, holds=[elm], **during("r3"), **keyed)["settles"] is True
    told = agent.ask("ship", OAK, holds=[elm], **during("r3"), **keyed)

    assert said(told) == "confirm repeat"
    assert agent.do("ship", OAK, holds=[told], **during("r3"), **keyed)["key"] != oak["key"]


def test_a_person_can_call_a_superseded_action_the_same(owner, agent):
    oak, elm = forked_to_elm(owner, agent)

    owner.decide(agent.ask("ship", OAK, holds=[elm], **during("r3", reader=None)), "replay").ok()

    again = agent.ask("ship", OAK, holds=[elm], **during("r3"))
    assert (said(again), again["effect"]) == ("replay same_intent", oak["effect"])


@pytest.mark.parametrize("position", [{}, during("r1")], ids=["no request", "its own request"])
def test_a_forked_over_action_is_never_replayed_even_on_its_old_branch(owner, agent, position):
    _, elm = forked_to_elm(owner, agent)

    assert said(agent.ask("ship", OAK, holds=[elm], **position)) == "confirm repeat"
    assert said(agent.ask("ship", OAK, **position)) == "confirm repeat"


def test_a_value_set_back_is_told_also_where_forks_are_ignored(owner, agent):
    owner.policy(ship={"forks": "ignore"})
    agent.do("ship", OAK, **during("r1"))
    elm = agent.do("ship", ELM, **during("r2"))

    assert said(agent.ask("ship", OAK, holds=[elm], **during("r3"))) == "confirm repeat"


@pytest.mark.parametrize(("first", "second"), [(OAK, ELM), (BOB, EVE)])
def test_an_edit_that_swaps_two_actions_is_told_of_both(agent, first, second):
    agent.do("act", second, holds=[agent.do("act", first, **during("r1"))], **during("r1"))

    told = agent.ask("act", second, **during("edited"))

    assert said(told) == said(agent.ask("act", first, holds=[told], **during("edited"))) == "confirm repeat"


def test_a_rewind_does_not_give_back_a_role_that_was_taken_away(agent):
    declared = {"declared": {"idempotent": True}}
    admin = agent.do("set_role", {"user": "u1", "role": "admin"}, **during("r1"), **declared)
    agent.do("set_role", {"user": "u1", "role": "viewer"}, holds=[admin], **during("r2"), **declared)

    assert said(agent.ask("set_role", {"user": "u1", "role": "admin"}, **during("r1"), **declared)) == "confirm repeat"


def test_a_write_runs_again_after_an_older_one_was_retried_over_it(owner, agent):
    owner.policy(ship={"idempotent": True})
    oak = agent.do("ship", OAK, then="unknown", **during("r1"))
    agent.do("ship", ELM, holds=[oak], **during("r1"))

    retried = agent.do("ship", OAK, **during("r1"))

    assert said(retried) == "execute safe_retry"
    assert said(agent.ask("ship", ELM, holds=[retried], **during("r1"))) == "execute safe_retry"


def test_policy_wins_over_a_declaration(owner, agent):
    def open_twice(thread):
        options = {"blind": True, "thread": thread, "declared": {"idempotent": True}}
        agent.do("valve", {"position": "open"}, **options)
        return said(agent.ask("valve", {"position": "open"}, **options))

    assert open_twice("declared") == "execute new"
    owner.policy(valve={"idempotent": False})
    assert open_twice("overruled") == "confirm repeat"


def test_a_success_that_the_model_sees_stands_for_its_lost_receipt(agent):
    agent.do("pay", BOB, at={"mark": "m"})

    assert said(agent.ask("pay", BOB, at={"seen": ["m"]})) == "execute new"


def test_a_visible_call_stands_for_one_effect_at_most(agent):
    first = agent.do("pay", BOB, at={"mark": "m"})
    second = agent.do("pay", BOB, holds=[first], at={"mark": "m"})

    assert agent.ask("pay", BOB, at={"seen": ["m"]})["effect"] == second["effect"]
    assert said(agent.ask("pay", EVE, at={"seen": ["m", "m"]})) == "execute new"


def test_a_group_mark_stands_for_every_call_inside_a_subagent(agent):
    agent.do("pay", BOB, path=["t/1", "s/1"], at={"mark": "within:m"})
    agent.do("mail", BOB, path=["t/1", "s/2"], at={"mark": "within:m"})

    assert said(agent.ask("pay", EVE, at={"unfinished": ["within:m"]})) == "execute new"


def test_a_call_seen_without_a_result_is_no_rollback_but_is_replayed_and_has_spent_its_token(agent):
    first = agent.do("pay", BOB | TOKEN, at={"mark": "m"})
    cancelled = {"at": {"unfinished": ["m"]}}

    assert agent.ask("pay", BOB | TOKEN, **cancelled)["effect"] == first["effect"]
    assert said(agent.ask("pay", EVE | TOKEN, **cancelled)) == "block credential_reuse"
    assert said(agent.ask("pay", EVE, **cancelled)) == "execute new"


def test_a_dropped_effect_stays_forgotten_under_the_next_receipt(agent):
    bob = agent.do("pay", BOB)
    eve = agent.do("pay", EVE, holds=[bob])

    replayed = agent.ask("pay", BOB, holds=[eve], at={"dropped": [bob["effect"], eve["effect"]]})

    assert said(replayed) == "replay same_intent"
    assert agent.ask("pay", EVE, holds=[replayed])["effect"] == eve["effect"]


def test_a_hidden_effect_is_told_of_and_is_no_rewind(agent):
    oak = agent.do("ship", OAK)
    elm = agent.do("ship", ELM, holds=[oak])
    hidden = {"hidden": [oak["effect"]], "reader": "model"}

    assert said(agent.ask("ship", OAK, holds=[elm], at=hidden)) == "confirm repeat"
    assert said(agent.ask("pay", BOB, holds=[elm], at=hidden)) == "execute new"


@pytest.mark.parametrize(
    ("field", "request_name", "between", "expected"),
    [
        ("idempotency_key", "r1", False, "replay same_intent"),
        ("idempotency_key", "r2", False, "execute new"),
        ("idempotency_key", "r1", True, "execute new"),
        ("trace_id", "r1", False, "execute new"),
    ],
)
def test_one_idempotency_key_in_one_request_is_one_action(agent, field, request_name, between, expected):
    last = agent.do("pay", BOB | {field: "k-1"}, **during("r1"))
    if between:
        last = agent.do("mail", EVE, holds=[last], **during("r1"))

    assert said(agent.ask("pay", BOB | {field: "k-1"}, holds=[last], **during(request_name))) == expected


@pytest.mark.parametrize("blind", [False, True])
def test_calls_inside_a_deliberate_repeat_run_again_after_a_replay(agent, blind):
    outer = agent.ask("settle", {"batch": 1}, path=["t1/c"], blind=blind)
    agent.do("pay", BOB, path=["t1/c", "s1/c"], blind=blind)
    agent.report(outer).ok()
    replayed = agent.ask("settle", {"batch": 1}, path=["t2/c"], blind=blind)

    agent.ask("settle", {"batch": 1}, holds=[replayed], path=["t3/c"], blind=blind)

    assert said(agent.ask("pay", BOB, holds=[replayed], path=["t3/c", "s2/c"], blind=blind)) == "execute new"


def through(connection, told=None):
    """As the plain proxy asks."""
    return {"blind": True, "at": {"block": connection, "reader": "model"}, "repeat": told["repeat"] if told else ""}


def test_a_proxys_client_confirms_a_repeat_once_however_often_it_repeated(owner, agent):
    agent.do("run", {"command": "make"}, result="built", **through("c1"))
    for _ in range(3):
        asked = agent.ask("run", {"command": "make"}, **through("c1"))
        assert (said(asked), asked["result"]) == ("confirm repeat", "built")
        agent.do("run", {"command": "make"}, result="built", **through("c1", asked))

    assert said(agent.ask("run", {"command": "make"}, **through("c2"))) == "confirm repeat"
    assert owner.get("/reviews")["results"] == []


@pytest.mark.parametrize(("outcome", "then"), [("unknown", "hold outcome_unknown"), (None, "wait in_flight")])
def test_a_repeat_in_doubt_does_not_bring_back_the_first_success(agent, outcome, then):
    def make(told=None):
        return agent.ask("run", {"command": "make"}, **through("c1", told))

    agent.report(make()).ok()
    told = make()
    second = make(told)
    if outcome:
        agent.report(second, outcome).ok()

    assert said(make()) == said(make(told)) == then


def test_after_a_declared_restore_a_proxys_client_gets_each_run_back_and_then_confirms(agent):
    def make():
        return agent.ask("run", {"command": "make"}, **through("c1"))

    runs = [agent.do("run", {"command": "make"}, **through("c1"))]
    runs.append(agent.do("run", {"command": "make"}, **through("c1", make())))
    agent.restore()

    answers = [make() for _ in range(3)]

    assert list(map(said, answers)) == ["replay same_intent", "replay same_intent", "confirm repeat"]
    assert [answer["effect"] for answer in answers[:2]] == [run["effect"] for run in runs]


def test_a_proxys_client_confirms_a_possible_repeat_with_no_review(agent):
    agent.do("mail", {"to": "Bob", "body": "Your table is booked."}, **through("c1"))
    reworded = {"to": "Bob", "body": "We have booked your table."}

    asked = agent.ask("mail", reworded, **through("c2"))

    assert (said(asked), "review" in asked) == ("confirm repeat", False)
    assert said(agent.ask("mail", reworded, **through("c2", asked))) == "execute new"


def test_a_notice_about_a_repeat_does_not_let_its_one_time_credential_be_used_again(agent):
    call = BOB | {"approval_token": "a" * 24}
    agent.do("pay", call, **through("c1"))

    told = agent.ask("pay", call, **through("c1"))

    assert (said(told), said(agent.ask("pay", call, **through("c1", told)))) == (
        "confirm repeat",
        "block credential_reuse",
    )


def test_a_token_that_may_name_the_target_is_doubted_unless_the_effect_is_forgotten(agent):
    agent.do("register", {"app_id": "A-1", "token": "a" * 24})
    other = {"app_id": "A-1", "token": "b" * 24}

    assert said(agent.ask("register", other, blind=True)) == "hold unsure"
    assert said(agent.ask("register", other)) == "replay same_intent"


@pytest.mark.parametrize(
    ("rules", "elsewhere"), [({}, "execute new"), ({"single_use": ["otp"]}, "block credential_reuse")]
)
def test_a_guessed_short_code_comes_up_again_in_other_threads_after_the_window(owner, agent, rules, elsewhere):
    owner.policy(verify=rules)
    first = agent.do("verify", {"user": "u1", "otp": "123456"})
    again = {"user": "u2", "otp": "123456"}
    assert said(agent.ask("verify", again, thread="soon")) == "block credential_reuse"

    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).update(started=datetime.now(UTC) - timedelta(days=2))

    assert said(agent.ask("verify", again, holds=[first])) == "block credential_reuse"
    assert said(agent.ask("verify", again, thread="later")) == elsewhere


def test_a_business_key_beside_a_long_list_still_applies(owner, agent):
    owner.policy(refund={"unique_by": ["order.id"]})
    order = {"id": "O-1", **{f"field_{n}": n for n in range(20)}}
    agent.do("refund", {"order": order, "lines": list(range(390))})

    assert agent.ask("refund", {"order": order, "lines": [1]}, thread="other")["reason"] == "key_conflict"


def test_a_checkpoint_time_from_a_fast_clock_still_forgets(agent):
    since = datetime.now(UTC) + timedelta(seconds=60)
    agent.do("delete", {"customer": "alice"} | TOKEN, blind=True)

    agent.restore(since=since.isoformat())

    assert said(agent.ask("delete", {"customer": "bob"} | TOKEN, blind=True)) == "block credential_reuse"


def test_a_withdrawn_request_leaves_nothing_whether_it_came_before_or_after(owner, agent):
    early, late = (json.dumps(agent.body("pay", BOB)).encode() for _ in range(2))
    permit = agent.send("POST", "/calls", early).ok()

    for body in (early, late):
        agent.send("POST", "/withdrawals", {"thread": "main", "body_sha256": b64(sha256(body).digest())}).ok()

    assert owner.get(f"/effects/{permit['effect']}")["state"] == "failed"
    assert agent.send("POST", "/calls", late).refusal == (409, "stale_request")
    assert said(agent.ask("pay", EVE)) == "execute new"


def test_one_receipt_can_stand_for_many(agent):
    answers = [agent.do("pay", {"to": name}, path=[f"t/{name}"]) for name in "ABC"]

    merged = agent.send("POST", "/receipts", {"thread": "main", "receipts": [a["receipt"] for a in answers]}).ok()

    assert said(agent.ask("pay", {"to": "A"}, holds=[merged])) == "execute new"


def test_raw_json_gets_the_findings_about_dead_rules_as_warnings(owner):
    saved = owner.policy(refund={"unique_by": ["$.order_id"], "failed_when": [{"status": 503}]})

    assert [warning.partition(":")[0] for warning in saved["warnings"]] == [
        "tools.refund.unique_by",
        "tools.refund.failed_when",
        "`refund` matches no tool that has been called.",
    ]
    assert owner.send("PUT", "/policy", saved | {"tools": {}}).ok()["warnings"] == []


def test_a_policy_for_a_tool_that_has_only_just_been_called_gets_no_warning(owner, agent):
    agent.do("refund", {"order_id": "A-1"})

    assert owner.policy(refund={"unique_by": ["order_id"]})["warnings"] == []
