"""However a review or an effect ends, its page, its row and the drawing say what happened."""

from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from console.presenters import figures
from fence.actions import review_decisions, review_lifecycle
from fence.actions.analyzer import analyses
from fence.db.scope import acting_for
from fence.models import Review
from tests.console import histories
from tests.console.histories import BOB, decide, page_of, thread_of
from tests.console.reading import listed, words
from tests.support.model import ScriptedModel, finding
from tests.support.wire import said

SENT, REWORDED = {"to": "bob", "body": "Your order has shipped."}, {"to": "bob", "body": "We shipped your order."}


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


@pytest.fixture
def person(team):
    return team.person()


@pytest.fixture
def model(settings, monkeypatch):
    monkeypatch.setattr(review_lifecycle, "send_for_analysis", lambda tenant, review: None)
    with ScriptedModel() as scripted:
        settings.ACRFENCE_ANALYZER_URL, settings.ACRFENCE_ANALYZER_MODEL = scripted.url, "scripted"
        yield scripted


def run_out(team, deadline):
    with acting_for(team.id):
        Review.objects.of(team.id).update(**{deadline: timezone.now() - timedelta(seconds=1)})


def shown(team, person, held, label):
    """The review's page and the thread's drawing. The review must be found in Past by `label`."""
    assert listed(person.client.get("/inbox", {"show": "decided", "q": label})) == [page_of(held)]
    return words(person.client.get(page_of(held))), words(person.client.get(f"/threads/{thread_of(team, held)}"))


def test_a_call_that_ran_after_it_did_not_happen_says_so(team, agent, person):
    agent.do("charge", BOB, then="unknown")
    held = agent.ask("charge", BOB)
    decide(team, person, held, "approve")
    assert "Has not run" in words(person.client.get(page_of(held)))
    ran = agent.do("charge", BOB, holds=[agent.do("charge", BOB | {"amount": 1})])
    agent.do("charge", BOB, holds=[ran])

    page, _ = shown(team, person, held, "Approved and run")

    assert ("Has not run" in page, "Ran after approval" in page, "and is committed" in page) == (False, True, True)
    assert f'href="/t/{team.id}/effects/{ran["effect"]}">The call ran' in person.client.get(page_of(held)).text
    assert f"{person.email} said that it did not happen" in words(person.client.get(f"/effects/{ran['effect']}"))


def test_a_review_that_was_settled_elsewhere_does_not_claim_that_the_call_never_ran(team, agent, person):
    first = agent.do("charge", BOB, then="unknown")
    held = agent.ask("charge", BOB)
    team.admin.resolve(first, "failed").ok()
    agent.do("charge", BOB)

    page, _ = shown(team, person, held, "Closed")

    assert ("Has not run" in page, "The earlier attempt is now failed" in page) == (False, True)


def test_it_did_not_happen_is_not_called_an_approval_and_does_not_lapse(team, agent, person):
    agent.do("charge", BOB, then="unknown")
    held = agent.ask("charge", BOB)
    decide(team, person, held, "approve")
    run_out(team, "expires")

    page, drawing = shown(team, person, held, "It did not happen")

    assert f"{person.email} said that the earlier attempt did not happen" in page
    assert ("lapsed" in page, "It had not happened; may retry" in drawing) == (False, True)
    assert [listed(person.client.get(f"/inbox?show=decided&q={word}")) for word in ("approved", "lapsed")] == [[], []]


def catch_up(team, agent, first):
    histories.catch_up(agent)


def ignore_forks(team, agent, first):
    team.admin.policy(transfer={"forks": "ignore"})


def ask_with_the_receipt(team, agent, first):
    agent.do("transfer", histories.EVE, holds=[first])


@pytest.mark.parametrize(
    ("then", "because", "told"),
    [
        (catch_up, "recalled", "The agent was given back the actions that it had forgotten, so"),
        (ignore_forks, "policy", "A new policy no longer holds this call, so"),
        (ask_with_the_receipt, "asked_again", "The agent asked again and was let run, so"),
    ],
)
def test_a_review_that_closed_by_itself_says_why(team, agent, person, then, because, told):
    first = agent.do("transfer", BOB)
    held = agent.ask("transfer", histories.EVE)

    then(team, agent, first)

    assert told in shown(team, person, held, "Closed")[0]
    assert [entry["data"]["because"] for entry in team.admin.entries("kind=review")] == [because]


def test_a_forgotten_action_in_doubt_is_not_said_to_have_happened(team, agent, person):
    first = agent.do("transfer", BOB, then="unknown")
    held = agent.ask("transfer", histories.EVE)
    assert "past an action that may have happened" in words(person.client.get(page_of(held)))
    team.admin.resolve(first, "failed").ok()
    assert "turned out not to have happened" in shown(team, person, held, "Closed")[0]


def test_a_lapsed_approval_says_that_it_was_one(team, agent, person):
    held = histories.fork(agent)
    decide(team, person, held, "approve")
    run_out(team, "expires")

    page, drawing = shown(team, person, held, "Approval lapsed")

    assert (f"Approval lapsed {person.email} approved it" in page, "Approval lapsed; did not" in drawing) == (
        True,
        True,
    )
    assert listed(person.client.get("/inbox?show=decided&q=expired")) == []
    review_decisions.expire_reviews()
    assert len(listed(person.client.get("/ledger?q=approval+lapsed"))) == 1


def test_an_expired_review_is_no_longer_drawn_as_held(team, agent, person):
    held = histories.fork(agent)
    run_out(team, "expires")

    page, drawing = shown(team, person, held, "Expired")

    assert ("Nobody answered in time" in page, "Review expired" in drawing, "Held:" in drawing) == (True, True, False)


def test_a_review_that_the_analyzer_replayed_says_so(team, agent, person, model):
    model.says(finding("replay"))
    held = histories.fork(agent, first=SENT, second=REWORDED, tool="send")
    analyses.analyse(team.id, UUID(held["review"]))

    page, drawing = shown(team, person, held, "Replayed by the analyzer")

    assert ("No person decided" in page, "Same action, the analyzer said" in drawing) == (True, True)
    assert len(listed(person.client.get("/ledger?q=Replayed+by+the+analyzer"))) == 1


def test_a_review_that_waited_in_the_analyzers_queue_gives_that_reason(team, agent, person, model):
    held = histories.fork(agent, first=SENT, second=REWORDED, tool="send")
    assert "is in the analyzer's queue" in words(person.client.get(page_of(held)))
    run_out(team, "analysis_until")
    analyses.sweep()
    assert "waited in the analyzer's queue until its time ran out" in words(person.client.get(page_of(held)))


def test_a_call_that_keeps_waiting_counts_once_in_the_overview(team, agent):
    for thread in ("a", "b"):
        agent.ask("transfer", BOB, thread=thread)
        assert {said(agent.ask("transfer", BOB, thread=thread)) for _ in range(3)} == {"wait in_flight"}
    with acting_for(team.id):
        assert figures.overview(team.id, "day")["totals"]["wait"] == 2


@pytest.mark.parametrize(
    ("typed", "result"), [("paid as pay_7", "paid as pay_7"), ('{"id": 7}', {"id": 7}), ('"{x"', "{x"), ("007", "007")]
)
def test_a_result_is_json_or_plain_text_and_can_be_given_later_but_once(team, agent, person, typed, result):
    path = f"/effects/{agent.do('charge', BOB, then='unknown')['effect']}"
    assert person.client.post(path, {"outcome": "result", "result": typed}).status_code == 409
    assert "It has no result" in person.client.post(path, {"outcome": "committed"}, follow=True).text
    assert team.person("auditor").client.post(path, {"outcome": "result", "result": typed}).status_code == 403
    assert person.client.post(path, {"outcome": "result", "result": " "}).status_code == 400

    assert "It has no result" not in person.client.post(path, {"outcome": "result", "result": typed}, follow=True).text

    assert person.client.post(path, {"outcome": "result", "result": "another"}).status_code == 409
    assert agent.ask("charge", BOB)["result"] == result


def test_an_effect_that_was_tried_again_is_not_resolved_from_an_old_page(team, agent, person):
    team.admin.policy(charge={"retry_safe": True})
    path = f"/effects/{agent.do('charge', BOB, then='unknown')['effect']}"
    assert 'name="attempt" value="1"' in person.client.get(path).text
    agent.do("charge", BOB, then="unknown")

    assert person.client.post(path, {"outcome": "failed", "attempt": "1"}).status_code == 409
    assert team.admin.get(path)["state"] == "unknown"
