"""Undoing what a fork abandons, over the wire."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from tests.support.wire import said

BOB, CAROL, EVE = ({"to": name, "amount": 500} for name in ("Bob", "Carol", "Eve"))
UNDOABLE = {"declared": {"undo": True}}
CODE = {"at": {"reader": "code", "request": "first"}}


def pay(agent, arguments=BOB, **options):
    return agent.do("transfer", arguments, **{"result": {"id": arguments["to"]}} | UNDOABLE | options)


def approved(owner, agent, arguments=EVE):
    held = agent.ask("transfer", arguments)
    owner.decide(held, "approve", undo=True).ok()
    return held


def permit(agent, held, **more):
    return agent.send("POST", "/undos", {"thread": "main", "review": held["review"], **more}).ok()


def undo(owner, agent, outcome="committed"):
    """A fork to Eve is approved with undo, and its first undo ends so. Returns that undo's permit."""
    given = permit(agent, approved(owner, agent))
    if outcome != "running":
        agent.report(given, outcome).ok()
    return given


def statuses(owner, held):
    return [each["status"] for each in owner.get(f"/reviews/{held['review']}")["abandoned"]]


def test_the_call_runs_on_its_approval_once_every_chosen_effect_is_undone(owner, agent):
    bob = pay(agent)
    carol = pay(agent, CAROL, holds=[agent.do("notify", {"channel": "ops"}, holds=[bob])])
    held = approved(owner, agent)
    assert held["may_undo"] and statuses(owner, held) == ["undoable", "stands", "undoable"]

    for effect, arguments in ((carol, CAROL), (bob, BOB)):
        assert said(agent.ask("transfer", EVE)) == "hold undoing"
        given = permit(agent, held)
        done = {"effect": effect["effect"], "tool": "transfer", "arguments": arguments, "key": None}
        assert given["done"] == done | {"result": {"id": arguments["to"]}}
        assert (said(agent.ask("transfer", EVE)), permit(agent, held)) == ("wait undoing", {})
        agent.send("POST", f"/effects/{given['effect']}/heartbeat", {"receipt": given["receipt"]}).ok()
        agent.report(given).ok()

    eve = agent.do("transfer", EVE)
    assert (said(eve), owner.get(f"/reviews/{held['review']}")["state"]) == ("execute approved", "used")
    assert statuses(owner, held) == ["undone", "stands", "undone"]
    assert said(agent.ask("notify", {"channel": "sales"}, holds=[eve])) == "execute new"
    assert owner.get(f"/effects/{bob['effect']}")["undone"]
    assert owner.get(f"/effects/{given['effect']}")["undoes"] == bob["effect"]


def test_a_plain_approval_undoes_nothing(owner, agent):
    pay(agent)
    owner.decide(held := agent.ask("transfer", EVE), "approve").ok()
    assert (permit(agent, held), said(agent.ask("transfer", EVE))) == ({}, "execute approved")


def test_a_permit_needs_an_approval_of_this_agents_thread(owner, agent):
    pay(agent)
    assert permit(agent, agent.ask("transfer", EVE)) == {}
    body = {"thread": "main", "review": approved(owner, agent)["review"]}
    assert owner.agent().send("POST", "/undos", body).status == 404
    assert agent.send("POST", "/undos", body | {"thread": "other"}).status == 404


def test_one_body_gets_one_permit_and_racing_bodies_get_one_between_them(owner, agent):
    pay(agent)
    held = approved(owner, agent)

    def ask(nonce):
        try:
            return permit(agent, held, nonce=nonce)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        [(nonce, given)] = [pair for pair in zip("abcdef", pool.map(ask, "abcdef"), strict=True) if pair[1]]
    assert ask(nonce) == given
    agent.report(given, "failed").ok()
    assert ask(nonce) == ask("g") == {}


def test_two_forks_undo_an_effect_once(owner, agent):
    pay(agent)
    to_eve, to_carol = approved(owner, agent), approved(owner, agent, CAROL)
    agent.report(permit(agent, to_eve)).ok()
    assert (permit(agent, to_carol), said(agent.ask("transfer", CAROL))) == ({}, "execute approved")


ASKERS = {
    "a redo": lambda bob: CODE,
    "one job": lambda bob: {"on_repeat": "replay", **CODE},
    "one job that remembers it": lambda bob: {"on_repeat": "replay", "holds": [bob], **CODE},
    "a blind caller": lambda bob: {"blind": True, **CODE},
    "a model": lambda bob: {"at": {"reader": "model", "request": "second"}, "repeat": ""},
    "its business key": lambda bob: {"thread": "other", **CODE},
}
AFTER = {"committed": "execute new", "unknown": "hold undo_failed", "running": "wait undoing"}


@pytest.mark.parametrize("outcome", AFTER)
@pytest.mark.parametrize("asker", ASKERS)
def test_an_effect_that_is_or_may_be_undone_is_never_given_back_as_done(owner, agent, asker, outcome):
    owner.policy(transfer={"unique_by": ["to"]} if asker == "its business key" else {})
    bob = pay(agent, **CODE)
    undo(owner, agent, outcome)
    missed = agent.send("POST", "/catch-ups", {"thread": "main", "position": {"receipts": [], "complete": True}}).ok()
    assert (said(agent.ask("transfer", BOB, **ASKERS[asker](bob))), missed["effects"]) == (AFTER[outcome], [])


def test_the_request_that_was_replayed_before_the_undo_is_not_replayed_after_it(owner, agent):
    first = agent.body("transfer", BOB, **CODE, **UNDOABLE)
    agent.report(agent.send("POST", "/calls", first).ok()).ok()
    redo = agent.body("transfer", BOB, **CODE)
    assert said(agent.send("POST", "/calls", redo).ok()) == "replay same_intent"
    undo(owner, agent)
    assert agent.send("POST", "/calls", redo).refusal == (409, "stale_request")
    assert said(agent.send("POST", "/calls", first).ok()) == "block stale_request"


def test_the_same_action_anew_gets_a_new_key_even_if_its_caller_writes_the_old_one(owner, agent):
    keyed = {"declared": {"undo": True, "key": "key"}, "own_key": "mine", **CODE}
    bob = pay(agent, **keyed)
    undo(owner, agent)
    assert agent.ask("transfer", BOB, holds=[bob], **keyed)["key"] != bob["key"]


def test_an_undone_effects_credentials_stay_spent_and_its_limits_charged(owner, agent):
    owner.policy(transfer={"limits": [{"max": 2, "per": "thread"}]})
    pay(agent, BOB | {"otp": "481902"})
    undo(owner, agent)
    eve = agent.do("transfer", EVE)
    again = agent.ask("transfer", BOB | {"otp": "481902"}, holds=[eve])
    assert (said(again), again["prior"][0]["state"]) == ("block credential_reuse", "undone")
    assert agent.ask("transfer", CAROL, holds=[eve])["reason"] == "over_limit"


def test_a_later_policy_does_not_take_an_undo_for_a_call(owner, agent):
    pay(agent)
    undo(owner, agent)
    owner.policy(**{"*transfer": {"unique_by": ["to"]}})
    agent.restore(since="2020-01-01T00:00:00Z")
    assert said(agent.ask("transfer", BOB, blind=True)) == "execute new"


def test_a_failed_undo_holds_the_call_in_a_review_that_shows_what_stands_and_what_was_undone(owner, agent):
    owner.policy(transfer={"forks": "agent"})
    carol = pay(agent, CAROL, holds=[pay(agent)])
    first = approved(owner, agent)
    agent.report(permit(agent, first)).ok()
    agent.report(failed := permit(agent, first), "failed").ok()

    held = agent.ask("transfer", EVE)
    assert (said(held), held["may_fork"], statuses(owner, held)) == ("hold undo_failed", False, ["undone", "undoable"])
    assert (owner.get(f"/reviews/{first['review']}")["state"], permit(agent, first)) == ("closed", {})
    assert said(agent.ask("transfer", EVE, holds=[carol])) == "hold undo_failed"  # though nothing is forgotten
    assert owner.decide(held, "replay", effect=carol["effect"]).refusal == (409, "undone")

    for outcome in ("failed", "committed"):
        owner.decide(held, "approve", undo=True).ok()
        again = permit(agent, held)
        assert (again["effect"], again["key"] == failed["key"]) == (failed["effect"], False)
        assert agent.report(again, outcome).ok()["state"] == outcome
        held = agent.ask("transfer", EVE)
    assert said(held) == "execute approved"


@pytest.mark.parametrize("outcome", ["failed", "unknown"])
def test_a_person_may_let_the_call_run_without_the_undo(owner, agent, outcome):
    pay(agent)
    undo(owner, agent, outcome)
    owner.decide(agent.ask("transfer", EVE), "approve").ok()
    assert said(agent.ask("transfer", EVE)) == "execute approved"


def test_a_lost_undo_is_tried_again_only_on_a_persons_word_and_with_its_key(owner, agent):
    pay(agent)
    lost = undo(owner, agent, "unknown")
    held = agent.ask("transfer", EVE)
    assert (statuses(owner, held), held["may_undo"]) == (["in_doubt"], False)
    assert owner.decide(held, "approve", undo=True).refusal == (409, "undo_in_doubt")
    owner.resolve(lost, "failed").ok()
    assert agent.ask("transfer", EVE)["review"] == held["review"]
    owner.decide(held, "approve", undo=True).ok()
    assert permit(agent, held)["key"] == lost["key"]


@pytest.mark.parametrize("by", ["a person", "a late report"])
def test_a_lost_undo_that_did_happen_lets_the_call_go_on(owner, agent, by):
    pay(agent)
    lost = undo(owner, agent, "unknown")
    held = agent.ask("transfer", EVE)
    (owner.resolve if by == "a person" else agent.report)(lost, "committed").ok()
    assert owner.get(f"/reviews/{held['review']}")["state"] == "closed"
    assert agent.ask("transfer", EVE)["verdict"] == "execute"


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"declared": {}}, "had no undo"),
        ({"then": "unknown"}, "Nobody knows"),
        ({"result": {"id": "[secret:0123abcd]"}}, "private or masked"),
    ],
)
def test_what_cannot_be_given_to_an_undo_whole_stands(owner, agent, options, why):
    pay(agent, **options)
    held = agent.ask("notify", {"channel": "ops"})
    refused = owner.decide(held, "approve", undo=True)
    assert (held["may_undo"], refused.refusal) == (False, (409, "nothing_to_undo"))
    assert why in refused.json()["detail"]


def test_an_effect_without_its_result_stands(owner, agent):
    agent.report(agent.ask("transfer", BOB, **UNDOABLE), result_omitted=True).ok()
    assert statuses(owner, agent.ask("transfer", EVE)) == ["stands"]


@pytest.mark.parametrize("event", ["erasure", "pause"])
def test_an_undo_that_may_no_longer_start_holds_the_call(owner, agent, event):
    pay(agent)
    owner.decide(held := agent.ask("notify", {"channel": "ops"}), "approve", undo=True).ok()
    route, body = ("/erasures", {"value": "Bob"}) if event == "erasure" else ("/pauses", {"tool": "transfer"})
    owner.send("POST", route, body).ok()
    assert (permit(agent, held), said(agent.ask("notify", {"channel": "ops"}))) == ({}, "hold undo_failed")


def test_the_choice_is_bound_to_what_was_shown(owner, agent):
    bob = pay(agent)
    carol = pay(agent, CAROL, holds=[bob], then="unknown")
    held = agent.ask("notify", {"channel": "ops"})
    owner.resolve(carol, "committed", {"id": "Carol"}).ok()
    assert owner.decide(held, "approve", undo=True, undo_effects=[bob["effect"]]).refusal == (409, "stale_review")
    assert owner.decide(held, "deny", undo=True).status == 400


def test_an_application_undoes_only_for_a_named_user_and_where_policy_lets_it_fork(owner, agent):
    pay(agent)
    route = f"/reviews/{agent.ask('transfer', EVE)['review']}/fork"
    assert agent.send("POST", route, {"by": "user-17", "undo": True}).refusal == (403, "fork_needs_review")
    owner.policy(transfer={"forks": "agent"})
    assert agent.send("POST", route, {"undo": True}).refusal == (403, "fork_needs_review")
    for _ in range(2):
        assert agent.send("POST", route, {"by": "user-17", "undo": True}).ok()["undo"]
    assert agent.send("POST", route, {}).refusal == (409, "already_decided")


def caught_up(agent, *holds):
    position = {"receipts": [each["receipt"] for each in holds], "complete": True, "path": [], "reader": "model"}
    return agent.send("POST", "/catch-ups", {"thread": "main", "position": position}).ok()["effects"]


def test_a_conversation_that_holds_the_result_is_told_once_that_it_was_undone(owner, agent):
    bob = pay(agent)
    undo(owner, agent)

    (told,) = caught_up(agent, bob)

    assert (told["effect"], told["state"], told["form"]) == (bob["effect"], "undone", "undone")
    assert "undone" in told["message"] and "result" not in told
    assert caught_up(agent, told) == []


@pytest.mark.parametrize("on_repeat", ["confirm", "replay"])
def test_an_effect_whose_inner_one_was_undone_is_not_given_back_as_done(owner, agent, on_repeat):
    trip = agent.ask("book_trip", {"trip_id": "T-1"}, path=["t1/c"])
    pay(agent, path=["t1/c", "s1/c"])
    agent.report(trip, result="booked").ok()
    undo(owner, agent)

    again = agent.ask("book_trip", {"trip_id": "T-1"}, path=["t2/c"], on_repeat=on_repeat)
    (told,) = caught_up(agent)

    assert (said(again), again["done"], told["form"]) == ("confirm repeat", False, "notice")
    assert all("Part of it has since been undone" in each["message"] for each in (again, told))
    assert [prior["state"] for prior in again["prior"]] == ["committed", "undone"]
