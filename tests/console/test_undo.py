"""The review's "Undo, then run", and an undone effect in the rest of the console."""

import pytest

from fence.actions.access.tenants import update_tenant
from tests.console.histories import BOB, EVE, page_of, thread_of
from tests.console.reading import cards, drawn, story, words


@pytest.fixture
def agent(team):
    return team.admin.agent()


@pytest.fixture
def held(agent):
    bob = agent.do("transfer", BOB, result={"id": "tr_1"}, declared={"undo": True})
    agent.do("send_email", {"to": "bob@example.com"}, holds=[bob])
    return agent.ask("transfer", EVE)


def click(team, person, held, button):
    review = team.admin.get(page_of(held))
    shown = [each["effect"] for each in review["abandoned"] if each["status"] == "undoable"]
    form = {"decision": button, "fingerprint": review["fingerprint"], "undo_effects": shown}
    return words(person.client.post(page_of(held), form, follow=True))


def undo(agent, held, outcome="committed"):
    permit = agent.send("POST", "/undos", {"thread": "main", "review": held["review"]}).ok()
    agent.report(permit, outcome).ok()
    return permit


def test_a_reviewer_sees_what_will_be_undone_and_what_will_stand_and_then_what_was(team, agent, held, visit):
    page = visit(person := team.person("reviewer"), page_of(held))
    rows = page.locator("#abandoned p")
    assert [" ".join(text.split()) for text in rows.all_inner_texts()] == [
        "Will stand send_email to: bob@example.com Its tool had no undo when it ran.",
        "Will be undone transfer to: Bob, amount: 500",
    ]
    page.get_by_role("button", name="Undo, then run").click()
    page.get_by_text("Nothing has been undone yet").wait_for()

    permit = undo(agent, held)
    agent.do("transfer", EVE)

    assert "Undone transfer" in words(person.client.get(page_of(held)))
    assert "It was undone" in words(person.client.get(f"/effects/{permit['done']['effect']}"))
    assert "was asked to undo transfer" in words(person.client.get(f"/effects/{permit['effect']}"))
    statuses = [status for _, _, status, _ in cards(drawn(team))]
    assert statuses == ["Happened, then was undone", "Happened", "Approved, then happened"]
    assert "One action was undone." in story(team)
    assert "Happened, then was undone" in words(person.client.get(f"/threads/{thread_of(team, held)}"))


def test_after_a_lost_undo_no_page_claims_that_anything_ran(team, agent, held):
    click(team, person := team.person("reviewer"), held, "undo")
    lost = undo(agent, held, "unknown")
    again = person.client.get(page_of(agent.ask("transfer", EVE)))

    assert "May have been undone transfer" in words(again) and lost["effect"] in again.text
    assert 'value="undo"' not in again.text
    assert "Approved; undo did not finish" in words(person.client.get(page_of(held)))
    assert cards(drawn(team))[0][2] == "Happened; may have been undone"


def test_two_people_must_agree_on_the_undo_too(team, agent, held):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)

    click(team, first, held, "approve")
    assert f"Approved with undo by {second.email}" in click(team, second, held, "undo")
    assert team.admin.get(page_of(held))["state"] == "open"
    assert agent.send("POST", "/undos", {"thread": "main", "review": held["review"]}).ok() == {}
    assert "already agreed" in click(team, second, held, "undo")

    click(team, first, held, "undo")
    assert agent.ask("transfer", EVE)["reason"] == "undoing"
