"""Closing a tenant, and what becomes of its tables."""

import pytest
from django.db import connection

from fence import tasks
from fence.actions import pauses
from fence.actions.access import closing, invitations
from fence.actions.audit.erasure import apply_retention
from fence.actions.learning import learner
from fence.actors import Actor
from fence.db.scope import acting_for
from fence.errors import Refused
from fence.ledger import checkpoints
from fence.models import (
    Alert,
    AnalyzerSettings,
    AnalyzerUsage,
    Delivery,
    Effect,
    Entry,
    Fill,
    Payload,
    Proposal,
    SlackLink,
    Uncounted,
    Vote,
)
from tests.console.histories import BOB, fork, thread_of
from tests.console.people import Team, address
from tests.fence.actions.learning.learning import learn
from tests.fence.actions.notices import receivers

EMPTIED = (*closing.EMPTIED_AT_ONCE, *closing.EMPTIED_BY_SWEEP)


def close(team, person, name):
    form = {"confirmation": name}
    return person.client.post(f"/t/{team.id}/settings/tenant/closure", form, follow=True)


def export(person, **form):
    b"".join(person.client.post("/ledger/export", {"format": "bundle"} | form).streaming_content)


def test_a_name_with_two_spaces_is_typed_as_the_page_shows_it(team):
    owner = team.person()
    team.admin.send("PATCH", "/tenant", {"name": "Acme  Ltd"}).ok()
    export(owner)

    assert "was closed" in close(team, owner, "Acme Ltd").text


def test_a_tenant_closes_only_after_a_whole_export_that_has_its_last_call(team):
    owner, agent, name = team.person(), team.admin.agent(), team.admin.get("/tenant")["name"]
    export(owner)
    agent.do("transfer", BOB)
    export(owner, format="csv")
    export(owner, since="2020-01-01T00:00")
    assert "No audit bundle has been exported since the last call" in close(team, owner, name).text

    agent.ask("transfer", BOB, thread="running")
    export(owner)
    assert "An agent is running an action" in close(team, owner, name).text
    assert "not the tenant&#x27;s name" in close(team, owner, "another").text
    assert close(team, team.person("reviewer"), name).status_code == 403
    assert team.admin.get("/tenant")["name"] == name


def test_a_tenant_with_a_legal_hold_closes_only_once_that_is_released(team):
    owner, name = team.person(), team.admin.get("/tenant")["name"]
    thread = thread_of(team, fork(team.admin.agent(), "dispute"))
    hold = team.admin.send("POST", "/legal-holds", {"thread": thread}).ok()
    export(owner)

    assert "“dispute” is under a legal hold" in close(team, owner, name).text
    team.admin.send("DELETE", f"/legal-holds/{hold['id']}").ok()
    assert "was closed" in close(team, owner, name).text


def test_closing_a_tenant_ends_every_way_in_and_erases_its_payloads(team):
    owner, reviewer, agent = team.person(), team.person("reviewer"), team.admin.agent()
    link, name = invitations.invite(owner.actor, address(), "owner").url, team.admin.get("/tenant")["name"]
    agent.do("transfer", BOB)
    export(owner)

    assert f"{name} was closed" in close(team, owner, name).text

    assert [person.client.get(f"/t/{team.id}/inbox").status_code for person in (owner, reviewer)] == [404, 404]
    assert team.admin.send("GET", "/tenant").status == 401
    assert agent.send("POST", "/calls", agent.body("transfer", BOB)).status == 401
    assert owner.client.get(link).status_code == 404
    with pytest.raises(Refused, match="has been closed"):
        invitations.invite(Actor.system(team.id, "operator"), "", "owner")
    apply_retention()
    with acting_for(team.id):
        assert (Payload.objects.of(team.id).count(), Entry.objects.of(team.id).filter(kind="verdict").count()) == (0, 1)


def test_closing_has_decided_about_every_table_that_holds_a_tenants_rows(db):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT table_name FROM information_schema.columns"
            " WHERE table_schema = current_schema() AND column_name = 'tenant_id'"
        )
        tables = sorted(name for (name,) in cursor.fetchall())

    decided = sorted(model._meta.db_table for model in (*EMPTIED, *closing.KEPT))
    assert decided == tables, "Put each table in one of the lists in fence/actions/access/closing.py."


@pytest.fixture
def receiver(settings):
    settings.ACRFENCE_OUTBOUND_ALLOW = ("127.0.0.1",)
    with receivers.web() as server:
        yield server


def fill(team, receiver):
    """Gives the tenant a row in every table that closing empties, and returns its owner."""
    owner, agent = team.person(), team.admin.agent()
    team.admin.policy(transfer={"limits": [{"sum": "amount", "max": 5000, "per": "thread"}]})
    agent.do("transfer", BOB)
    invitations.invite(owner.actor, address(), "owner")
    pauses.pause(owner.actor, tool="refund")
    hook = team.admin.send("POST", "/destinations", {"kind": "webhook", "name": "hook", "address": receiver.url})
    learn(team.id)
    with acting_for(team.id):
        own = {"tenant_id": team.id}
        Delivery.objects.create(**own, destination_id=hook.ok()["id"], event="destination.test", state="delivered")
        SlackLink.objects.create(**own, destination_id=hook.ok()["id"], member=owner.member)
        AnalyzerSettings.objects.create(**own, mode="off")
        AnalyzerUsage.objects.create(**own, day="2026-01-01", own=True, requests=1)
        Proposal.objects.create(**own, tool="transfer", path="memo", role="text")
        Vote.objects.create(**own, subject="a call", holder=owner.actor.holder, name=owner.email)
        Fill.objects.create(**own, counter=1, lease_until="2100-01-01T00:00Z")
        Uncounted.objects.create(**own, counter=1, effects=1, newest="2026-01-01T00:00Z")
        Alert.objects.create(**own, agent_id=agent.id, kind="new_tool", tool="transfer", summary="New.", evidence=[])
    return owner


def with_rows(team, models):
    with acting_for(team.id):
        return [model for model in models if model.objects.of(team.id).exists()]


def test_closing_empties_those_tables_for_good_and_touches_no_other_tenant(team, receiver):
    neighbour, owner = Team(), fill(team, receiver)
    fill(neighbour, receiver)
    assert with_rows(team, EMPTIED) == list(EMPTIED)
    export(owner)

    close(team, owner, team.admin.get("/tenant")["name"])
    assert with_rows(team, closing.EMPTIED_AT_ONCE) == []
    tasks.apply_retention()
    checkpoints.sign(team.id)
    learner.learn_round()

    assert with_rows(team, EMPTIED) == []
    assert with_rows(neighbour, EMPTIED) == list(EMPTIED)
    with acting_for(team.id):
        assert list(Effect.objects.of(team.id).values_list("arguments", "result")) == [(None, None)]
