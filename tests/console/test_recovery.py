"""How the console tells of catch-ups, checks, errors, confirmations and forks that needed no reviewer."""

import pytest

from console.presenters import figures
from console.presenters.words import RELATION, WHY
from fence.db.scope import acting_for
from tests.console import histories
from tests.console.histories import BOB, EVE, catch_up, decide, page_of, raised, superseded
from tests.console.reading import cards, drawn, labels, listed, story, words
from tests.fence.api.callers import Model
from tests.support.wire import said

DECLINED = {"type": "CardError", "status": 402, "message": "Card 4242424242424242 was <b>declined</b>"}


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


@pytest.fixture
def person(team):
    return team.person("reviewer")


@pytest.mark.parametrize(("decision", "then"), [("approve", "execute approved"), ("replay", "replay same_intent")])
def test_a_superseded_call_is_explained_and_answered_like_an_unsure_one(team, agent, person, decision, then):
    held, ask_again = superseded(team, agent)

    page = words(person.client.get(page_of(held)))

    assert (WHY["superseded"] in page, RELATION["superseded"] in page, "Same action" in page) == (True, True, True)
    assert "What it has done since set_address street: Elm, order: 7" in page
    assert listed(person.client.get("/inbox?reason=superseded")) == [page_of(held)]
    assert (drawn(team).cards[-1].status, labels(drawn(team))[-1]) == ("Held: done before, and asked again", "again?")
    decide(team, person, held, decision)
    assert said(ask_again()) == then


def test_a_catch_up_is_drawn_beside_what_it_puts_back_and_is_no_prevented_duplicate(team, agent, person):
    first = agent.do("transfer", BOB)
    agent.do("transfer", EVE, holds=[first], then="unknown")
    agent.do("notify", {"channel": "ops"}, holds=catch_up(agent))

    picture = drawn(team)

    assert cards(picture)[2:] == [(1, 0, "Caught up", False), (1, 1, "Happened", False)]
    assert (picture.cards[2].status, picture.cards[2].lines) == ("Caught up: this and 1 more", picture.cards[1].lines)
    assert [card.call.caught_up for card in picture.cards] == [True, True, False, False]
    assert labels(picture) == ["rewound to this point", "put back"]
    assert story(team)[1:] == ["The fence caught it up on 2 actions."]
    assert "Duplicates prevented0and 1 catch-up" in words(person.client.get("/overview"))
    assert len(listed(person.client.get("/ledger?q=Caught+up"))) == 1


def test_a_rewind_that_ends_in_a_notice_is_drawn_as_one(team, agent):
    agent.do("transfer", BOB, at={"request": "first"})
    agent.ask("transfer", BOB, at={"request": "edit"})

    assert labels(drawn(team)) == ["rewound to this point", "again?"]


def test_an_attempt_that_a_model_cleared_is_said_to_rest_on_its_word(team, agent, person):
    model = Model(agent)
    declined = model.fail("charge", BOB, DECLINED | {"writes": {"refused": 1}})
    page = f"/effects/{declined['effect']}"
    assert "a model that saw it may judge" in words(person.client.get(page))
    assert listed(person.client.get("/inbox?show=unknown")) == []

    model.do("charge", BOB, model.ask("charge", BOB)["repeat"])

    assert "The model saw the tool's error" in words(person.client.get(page))
    assert "failed, on the model's word" in words(person.client.get("/ledger"))
    assert drawn(team).cards[1].status == "Not run: told that it may have acted"


def test_a_history_that_was_cut_back_is_drawn_as_a_rewind_though_its_receipts_were_kept(team, agent):
    first = agent.do("invoice", {"customer": "Bob"})
    second = agent.do("transfer", BOB, holds=[first])
    for call in (EVE, EVE | {"amount": 1}):
        agent.ask("transfer", call, holds=[second], at={"dropped": [second["effect"]]})
    assert cards(drawn(team))[1:] == [(0, 1, "Happened", True), (1, 1, "Held", False), (1, 2, "Held", False)]


def test_a_confirmation_is_told_in_plain_words(team, agent, person):
    proxy = {"blind": True, "at": {"block": "c1"}}
    agent.do("make", {"target": "all"}, **proxy)
    assert said(agent.ask("make", {"target": "all"}, **proxy)) == "confirm repeat"

    assert drawn(team).cards[-1].status == "Not run: told of the earlier action"
    assert "Confirm not run; told it was done" in words(person.client.get("/ledger?verdict=confirm"))
    with acting_for(team.id):
        assert figures.overview(team.id, "day")["totals"]["confirm"] == 1


def test_an_errors_cause_is_shown_masked_and_can_be_searched(team, agent, person):
    path = f"/effects/{raised(agent, 'charge', BOB, DECLINED)['effect']}"
    agent.do("charge", EVE, then="unknown", thread="other")
    held = agent.ask("charge", BOB)

    for page in map(person.client.get, (path, page_of(held))):
        assert "CardError (402): Card [secret:" in words(page)
        assert ("4242424242424242" in page.text, "&lt;b&gt;declined" in page.text) == (False, True)
    found = {
        text: listed(person.client.get("/inbox", {"show": "unknown", "q": text})) for text in ("card", "402", "40")
    }
    assert found == {"card": [path], "402": [path], "40": []}


def test_the_key_that_the_fence_filled_is_shown_for_a_look_up_at_the_provider(team, agent, person):
    lost = agent.do("charge", BOB, then="unknown", declared={"key": "idempotency_key"})
    assert lost["key"] in person.client.get(f"/effects/{lost['effect']}").text


@pytest.mark.parametrize(("happened", "told"), [(True, "happened"), (False, "did not happen")])
def test_an_effect_that_a_check_settled_names_no_person(team, agent, person, happened, told):
    lost = agent.do("charge", BOB, then="unknown")
    held = agent.ask("charge", BOB)
    finding = {"number": 1, "happened": happened, "settle": 0}
    agent.send("POST", f"/effects/{lost['effect']}/check", finding).ok()

    for path in (f"/effects/{lost['effect']}", page_of(held)):
        page = words(person.client.get(path))
        assert (f"asked the provider, and found that it {told}" in page, "said that it" in page) == (True, False)
    assert drawn(team).cards[0].status == f"{told.capitalize()}, a check found"
    assert "found by a check" in words(person.client.get("/ledger?q=settled+by+a+check"))


def test_a_safe_retry_is_drawn_as_having_run(team, agent, person):
    keyed = {"declared": {"key": "idempotency_key"}}
    lost = agent.do("charge", BOB, then="unknown", **keyed)
    assert said(agent.do("charge", BOB, holds=[lost], **keyed)) == "execute safe_retry"

    page = person.client.get(f"/threads/{team.admin.get('/effects/' + lost['effect'])['thread']}").text

    assert ("Run again, as a safe retry" in page, "unrun" in page) == (True, False)


def test_a_check_is_drawn_also_for_a_call_that_was_held_first(team, agent):
    team.admin.decide(histories.fork(agent, "main"), "approve").ok()
    lost = agent.do("transfer", EVE, then="unknown")
    agent.send("POST", f"/effects/{lost['effect']}/check", {"number": 1, "happened": True, "settle": 0}).ok()
    assert drawn(team).cards[-1].status == "Happened, a check found"


def test_it_did_not_happen_shows_the_rule_that_it_proposed(team, agent, person):
    lost, owner = raised(agent, "charge", BOB, DECLINED), team.person()
    held = agent.ask("charge", BOB)
    paths = page_of(held), f"/effects/{lost['effect']}"

    assert "Recorded as not having happened" in words(person.client.get(decide(team, person, held, "approve").url))

    rule = "An error of charge with type CardError and status 402 means that nothing happened"
    assert [f"A rule is proposed: {rule}" in words(person.client.get(path)) for path in paths] == [True, True]
    (proposal,) = team.admin.get("/proposals")["results"]
    owner.client.post(f"/settings/policy/proposals/{proposal['id']}", {"accept": ""})
    assert f"{owner.email} accepted the rule" in words(person.client.get(paths[0]))
    again = raised(agent, "charge", EVE, DECLINED, thread="other")
    assert "declared to come before the action" in words(person.client.get(f"/effects/{again['effect']}"))


def test_a_denial_of_a_doubt_says_that_it_ends_with_the_doubt(team, agent, person):
    lost = agent.do("charge", BOB, then="unknown")
    held = agent.ask("charge", BOB)
    assert "is still in doubt" in words(person.client.get(decide(team, person, held, "deny").url))

    person.client.post(f"/effects/{lost['effect']}", {"outcome": "failed"})

    told = f"only about the doubt, and ended with it. {person.email} said that it did not happen"
    assert told in words(person.client.get(page_of(held)))
    assert said(agent.ask("charge", BOB)) == "execute new"


def test_a_fork_by_an_end_user_names_them_as_the_applications_word(team, agent, person):
    team.admin.policy(transfer={"forks": "caller"})
    held = histories.fork(agent, "main")
    assert "by asking its own user" in words(person.client.get(page_of(held)))
    agent.send("POST", f"{page_of(held)}/fork", {"by": "<i>user-17"}).ok()
    paid = agent.do("transfer", EVE)

    for path in (page_of(held), f"/effects/{paid['effect']}"):
        assert "&lt;i&gt;user-17</b>, a user of billing, agreed to the fork" in person.client.get(path).text
    picture = drawn(team)
    assert picture.cards[-1].status == "User agreed, then happened"
    assert story(team)[1:] == ["The application says that its user agreed to one fork."]
    assert "user-17, through billing" in words(person.client.get("/ledger?q=user-17"))
    assert listed(person.client.get("/inbox?show=decided&decider=user-17")) == [page_of(held)]


def test_a_denial_carries_a_message_to_the_agent_but_never_the_note(team, agent, person):
    held = histories.fork(agent, "main")
    slipped = decide(team, person, held, "approve", message="Ask for an invoice")
    assert (slipped.status_code, "Ask for an invoice</textarea>" in slipped.text) == (400, True)

    decide(team, person, held, "deny", message="Ask for an invoice", note="Looks like fraud")

    denied = agent.ask("transfer", EVE)
    assert (denied["denial_message"], "fraud" in str(denied)) == ("Ask for an invoice", False)
    assert "For the agent: “Ask for an invoice”" in words(person.client.get(page_of(held)))
