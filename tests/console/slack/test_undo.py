"""A message never hides "Undo, then run", and never says that something was undone before it was."""

import pytest

from tests.console.slack.office import BOB, EVE
from tests.console.slack.stand_in import buttons, read
from tests.fence.api.test_undo import UNDOABLE, pay, permit
from tests.support.wire import said

UNDO = "Undo, then run"


def test_it_says_what_would_be_undone_and_what_would_stand(office):
    alice, bob = office.linked(), pay(office.agent)
    office.agent.do("notify", {"channel": "ops"}, holds=[bob])
    held = office.agent.ask("transfer", EVE)
    shown = office.message()
    first, _, second = read(shown).partition("2. Forgotten")
    assert "It can be undone." in first and "It stands. Its tool had no undo" in second
    assert list(buttons(shown))[:2] == [UNDO, "Approve"]

    assert office.click(alice.slack, shown, UNDO) == ""
    assert f"“{UNDO}” was chosen." in read(office.message()) and "was undone" not in read(office.message())
    assert said(office.agent.ask("transfer", EVE)) == "hold undoing"
    given = permit(office.agent, held)
    assert given["done"]["effect"] == bob["effect"]
    office.agent.report(given).ok()
    assert said(office.agent.ask("transfer", EVE)) == "execute approved"


def test_approve_undoes_nothing_and_says_so_first(office):
    alice, _ = office.linked(), pay(office.agent)
    office.agent.ask("transfer", EVE)
    assert "nothing is undone" in buttons(office.message())["Approve"]["confirm"]["text"]["text"]
    office.click(alice.slack, office.message(), "Approve")
    assert UNDO not in read(office.message()) and said(office.agent.ask("transfer", EVE)) == "execute approved"


@pytest.mark.parametrize("why", ["no arguments", "too large"])
def test_a_message_without_buttons_names_the_choice(office, why):
    if why == "no arguments":
        office.do("hide")
    pay(office.agent)
    office.agent.ask("transfer", EVE | {"memo": "word " * 700 * (why == "too large")})
    assert not buttons(office.message()) and f"In the console, “{UNDO}”" in read(office.message())


def test_a_message_drawn_before_the_choice_existed_approves_nothing(office):
    alice, running = office.linked(), office.agent.ask("transfer", BOB, **UNDOABLE)
    office.agent.report(running, "unknown").ok()
    held, shown = office.agent.ask("transfer", EVE), office.message()
    assert said(held) == "hold fork" and UNDO not in buttons(shown)
    office.admin.resolve(running, "committed", {"id": 1}).ok()
    assert "What can be undone has changed" in office.click(alice.slack, shown, "Approve")
    assert office.state(held) == "open" and UNDO in buttons(office.message())


def test_two_approvers_must_choose_the_same(office):
    alice, ben, _ = office.linked(), office.linked(), pay(office.agent)
    office.two_people()
    held, shown = office.agent.ask("transfer", EVE), office.message()
    office.click(alice.slack, shown, "Approve")
    office.click(ben.slack, shown, UNDO)
    assert office.state(held) == "open" and f"“{ben.email}” has chosen “{UNDO}”." in read(office.message())
    office.click(alice.slack, shown, UNDO)
    assert said(office.agent.ask("transfer", EVE)) == "hold undoing"


@pytest.mark.parametrize(("outcome", "offered"), [("failed", True), ("unknown", False)])
def test_after_an_undo_that_failed_neither_message_says_that_anything_ran(office, outcome, offered):
    alice, _ = office.linked(), pay(office.agent)
    held = office.agent.ask("transfer", EVE)
    office.click(alice.slack, office.message(), UNDO)
    office.agent.report(permit(office.agent, held), outcome).ok()
    assert said(office.agent.ask("transfer", EVE)) == "hold undo_failed"
    office.send()
    ended, new = office.slack.messages
    assert "undo did not finish" in read(ended) and "and run" not in read(ended) + ended["text"]
    assert "was undone" not in read(new)
    assert (UNDO in buttons(new), "Same action" in buttons(new)) == (offered, offered)
