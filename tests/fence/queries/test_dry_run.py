import pytest

from fence.queries import dry_run
from tests.fence.simulation.test_database_agrees import Pair
from tests.support.wire import Admin


@pytest.fixture
def owner(db):
    return Admin.of_new_tenant()


def changes(owner, **tools):
    result = owner.send("POST", "/policy/dry-run", {"tools": tools}).ok()
    return result, [(c["tool"], c["was_reason"], c["reason"]) for c in result["changes"]]


def test_it_shows_what_would_have_changed_and_changes_nothing(owner):
    agent = owner.agent()
    agent.do("ship", {"order_id": "O-1", "batch": 17})
    agent.ask("ship", {"order_id": "O-1", "batch": 18})
    for thread in ("a", "b"):
        agent.do("refund", {"order_id": "O-1"}, thread=thread)
        agent.do("purge", {"customer_id": thread, "pass_id": "P-1"}, thread=thread, blind=True)
    before = owner.entries()

    rules = {
        "ship": {"volatile": ["batch"]},
        "refund": {"unique_by": ["order_id"]},
        "purge": {"single_use": ["pass_id"]},
    }
    result, changed = changes(owner, **rules)

    assert changed == [
        ("ship", "fork", "same_intent"),
        ("refund", "new", "same_intent"),
        ("purge", "new", "credential_reuse"),
    ]
    assert (result["examined"], result["skipped"], owner.entries()) == (6, 0, before)
    assert changes(owner)[1] == []


def test_it_compares_the_draft_with_the_policy_in_force_and_not_with_an_older_one(owner):
    owner.agent().do("pay", {"to": "Bob"})
    owner.policy(pay={"approval": "always"})

    assert changes(owner, pay={"approval": "always"}, other={"twins": "allow"})[1] == []
    assert changes(owner)[1] == [("pay", "approval_required", "new")]


def test_it_shows_the_holds_of_other_tools_that_read_only_would_lift(owner):
    agent = owner.agent()
    agent.do("get_order", {"id": 1})
    agent.ask("pay", {"to": "Bob"})

    assert changes(owner, get_order={"read_only": True})[1] == [
        ("get_order", "new", "read_only"),
        ("pay", "fork", "new"),
    ]


@pytest.mark.parametrize("rules", [{"errors": "refusals"}, {"failed_when": [{"text": "declined"}]}])
def test_it_shows_the_holds_that_a_rule_about_errors_would_lift(owner, rules):
    agent = owner.agent()
    for thread, more in (("refused", {}), ("timed out", {"uncertain": True})):
        tried = agent.ask("pay", {"to": "Bob"}, thread=thread)
        agent.report(tried, "unknown", error=True, cause={"status": 402, "message": "Card declined", **more}).ok()
        agent.ask("pay", {"to": "Bob"}, thread=thread)

    result, changed = changes(owner, pay=rules)

    assert (changed, result["changes"][0]["thread_name"]) == ([("pay", "outcome_unknown", "new")], "refused")


def test_it_follows_a_persons_decisions_and_observe_mode(owner):
    agent, watched = owner.agent(), owner.agent(observe=True)
    agent.do("pay", {"to": "Bob"})
    owner.decide(agent.ask("pay", {"to": "Robert"}), "replay").ok()
    agent.ask("pay", {"to": "Robert"})
    watched.do("wire", {"to": "Bob"})
    watched.do("wire", {"to": "Eve"})

    result, changed = changes(owner, wire={"forks": "deny"})

    assert (changed, result["skipped"]) == ([("wire", "fork", "fork_denied")], 0)


def test_a_verdict_that_rests_on_older_history_is_counted_not_guessed(owner, monkeypatch):
    agent = owner.agent()
    agent.do("pay", {"to": "Bob"})
    agent.ask("pay", {"to": "Bob"})
    monkeypatch.setattr(dry_run, "CALLS", 1)

    assert changes(owner)[0] == {"examined": 0, "skipped": 1, "changes": [], "warnings": []}


def test_it_reproduces_every_verdict_of_a_random_history(db):
    pair = Pair(seed=3)
    asked = sum(pair.run(50).values())

    result, _ = changes(pair.owner)

    assert (result["examined"], result["skipped"]) == (asked, 0)


def test_calls_after_an_undo_are_decided_as_they_were(owner):
    agent = owner.agent()
    agent.do("pay", {"to": "Bob"}, declared={"undo": True})
    owner.decide(held := agent.ask("pay", {"to": "Eve"}), "approve", undo=True).ok()
    agent.report(agent.send("POST", "/undos", {"thread": "main", "review": held["review"]}).ok()).ok()
    agent.do("pay", {"to": "Bob"})

    result, changed = changes(owner, pay={"approval": "always"})

    assert (result["skipped"], changed) == (0, [("pay", "new", "approval_required")] * 2)
