from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from fence.actions import review_lifecycle
from fence.actions.access.tenants import update_tenant
from fence.actions.analyzer import analyses
from fence.actions.audit.erasure import erase_thread
from fence.db.scope import acting_for
from fence.models import Effect
from tests.console import histories
from tests.console.histories import BOB, EVE, decide, page_of, thread_of
from tests.console.people import Team
from tests.support.model import ScriptedModel, finding
from tests.support.wire import said

SENT, REWORDED = {"to": "bob", "body": "Your order has shipped."}, {"to": "bob", "body": "We shipped your order."}


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


def state(team, held):
    return team.admin.get(page_of(held))["state"]


def test_overriding_a_spent_credential_takes_an_owner_and_a_reason(team, agent):
    blocked, owner = histories.credential_reuse(agent, "tok_9f8Ae2LqZ7vB41xYkPw3"), team.person()

    assert decide(team, team.person("reviewer"), blocked, "approve", note="why not").status_code == 403
    assert "Write in the note why" in decide(team, owner, blocked, "approve").text
    assert state(team, blocked) == "open"
    decide(team, owner, blocked, "approve", note="It was issued for both")
    assert state(team, blocked) == "approved"


def test_a_decision_on_an_outdated_page_is_refused_and_keeps_its_note(team, agent):
    held = histories.fork(agent)
    refused = decide(team, team.person(), held, "approve", fingerprint="outdated", note="my long note")
    assert (refused.status_code, state(team, held)) == (409, "open")
    assert "my long note</textarea>" in refused.text


@pytest.mark.parametrize(
    "form",
    [{"note": "x" * 4001}, {"note": "a\0b"}, {"result": "{nope"}, {"effect": "00000000-0000-0000-0000-000000000000"}],
)
def test_bad_input_decides_nothing(team, agent, form):
    held = histories.fork(agent)
    assert (decide(team, team.person(), held, "replay", **form).status_code, state(team, held)) == (400, "open")


def test_two_approvers_must_be_two_people(team, agent):
    first, second, held = team.person(), team.person("reviewer"), histories.fork(agent)
    update_tenant(first.actor, approvers=2)

    decide(team, first, held, "approve")
    assert decide(team, first, held, "approve").status_code == 409
    assert f"Approved by <b>{first.email}</b>" in second.client.get(page_of(held)).text
    assert state(team, held) == "open"
    decide(team, second, held, "approve")
    assert state(team, held) == "approved"


def test_the_closest_of_several_forgotten_effects_is_laid_beside_the_call(team, agent):
    first = agent.do("notify", {"channel": "ops"})
    second = agent.do("transfer", {"to": "Carol", "amount": 9}, holds=[first])
    third = agent.do("transfer", BOB, holds=[second], result="paid")
    held, person = agent.ask("transfer", EVE), team.person()

    earlier = person.client.get(page_of(held)).text.split('<select name="effect">')[1]
    assert sorted((first, second, third), key=lambda e: earlier.index(e["effect"])) == [third, second, first]
    decide(team, person, held, "replay", effect=third["effect"])
    assert agent.ask("transfer", EVE)["result"] == "paid"


def test_a_lapsed_effect_is_listed_and_resolved_before_any_sweep(team, agent):
    running, person = agent.ask("transfer", BOB), team.person("reviewer")
    path = f"/effects/{running['effect']}"
    assert path not in person.client.get("/inbox?show=unknown").text
    with acting_for(team.id):
        Effect.objects.of(team.id).update(lease_until=timezone.now() - timedelta(seconds=1))

    assert path in person.client.get("/inbox?show=unknown").text
    assert team.person("auditor").client.post(path, {"outcome": "failed"}).status_code == 403
    assert person.email in person.client.post(path, {"outcome": "failed"}, follow=True).text.split('id="status"')[1]
    assert said(agent.ask("transfer", BOB)) == "execute new"


def test_one_step_turns_a_decision_into_a_proposal(team, agent):
    held, person = (
        histories.fork(agent, first=BOB | {"batch": "A"}, second=BOB | {"batch": "B"}),
        team.person("reviewer"),
    )
    decide(team, person, held, "replay")
    assert "Propose a policy change" in person.client.get(page_of(held)).text

    assert person.client.post(f"{page_of(held)}/proposal").url.startswith(team.url("/settings/policy"))
    assert [(p["tool"], p["path"]) for p in team.admin.get("/proposals")["results"]] == [("transfer", "batch")]


def test_the_analyzers_opinion_is_labelled_set_apart_and_escaped(team, agent, settings, monkeypatch):
    monkeypatch.setattr(review_lifecycle, "send_for_analysis", lambda tenant, review: None)
    with ScriptedModel() as model:
        settings.ACRFENCE_ANALYZER_URL, settings.ACRFENCE_ANALYZER_MODEL = model.url, "scripted"
        model.says(finding("fork", reason="<b>Another order</b>"))
        held = histories.fork(agent, first=SENT, second=REWORDED, tool="send")
        analyses.analyse(team.id, UUID(held["review"]))

    facts, opinion = team.person().client.get(page_of(held)).text.split("<aside")
    assert "Another order" not in facts
    for part in ("not a fact", "A different action.", "&lt;b&gt;Another order", "scripted · prompt version"):
        assert part in opinion


def test_process_and_runtime_context_are_shown_with_the_call(team, agent):
    first = agent.ask("transfer", BOB)
    agent.report(first, context={"runtime": {"connections": [{"address": "192.0.2.7", "port": 443}], "files": []}}).ok()
    held = agent.ask("transfer", EVE, context={"process": {"host": "worker-3", "command": ["python", "pay.py"]}})

    page = team.person().client.get(page_of(held)).text
    for part in ("address: 192.0.2.7, port: 443", "worker-3", "python pay.py"):
        assert part in page


def test_an_erased_review_can_still_be_read(team, agent):
    held, owner = histories.fork(agent), team.person()
    thread = thread_of(team, held)
    erase_thread(owner.actor, int(thread))
    for path in (page_of(held), f"/threads/{thread}", f"/effects/{held['prior'][0]['effect']}"):
        page = owner.client.get(path).text
        assert ("erased" in page, "to: Bob" in page, "to: Eve" in page) == (True, False, False), path


def test_a_rolled_back_ledger_raises_an_alarm_on_every_page_until_it_is_cleared(team, agent):
    blocked, owner = histories.ledger_rollback(team, agent), team.person()
    for path in ("/inbox", "/threads", "/overview", "/ledger", "/members", "/accounts/2fa/"):
        assert "The ledger was rolled back." in owner.client.get(path).text, path
    assert "decided afresh" in owner.client.get(decide(team, owner, blocked, "approve").url).text
    assert "The ledger was rolled back." not in owner.client.get("/overview").text


def test_a_link_to_a_review_works_for_a_person_in_several_tenants(team, agent):
    held, other = histories.fork(agent), Team()
    person = other.person()
    team.person("reviewer", user=person.user)

    person.client.tenant_id = None
    person.client.get(team.url(page_of(held)), headers={"X-Live": "1"})
    assert f'data-tenant="{other.id}"' in person.client.get("/inbox", follow=True).text
    assert "to: Eve" in person.client.get(held["review_url"], follow=True).text
    assert f'data-tenant="{team.id}"' in person.client.get("/inbox", follow=True).text


@pytest.mark.parametrize("second", [BOB | {"amount": 900}, {"to": "Eve", "amount": 900}])
def test_no_proposal_is_offered_where_none_would_come(team, agent, second):
    held, person = histories.fork(agent, second=second), team.person("reviewer")
    decide(team, person, held, "replay")

    assert "Propose a policy change" not in person.client.get(page_of(held)).text
    assert "nothing was proposed" in person.client.post(f"{page_of(held)}/proposal", follow=True).text


def test_saying_that_a_call_happened_promises_no_result(team, agent):
    agent.do("charge", BOB, then="unknown")
    held, person = agent.ask("charge", BOB), team.person("reviewer")

    page = person.client.get(decide(team, person, held, "replay").url).text.split('id="status"')[1].split("<dialog")[0]

    assert ("It happened" in page, "will not run again" in page) == (True, True)
    assert not any(words in page for words in ("Same action", "earlier result", "Propose"))
