"""Real calls raise each alert, which then reaches the API, a destination, the metrics and the OCSF feed."""

import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import urllib3
from django.db import connection
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from fence.actions.learning import learner
from fence.core import limits
from fence.core.learning.alerts import AlertKind
from fence.db.scope import acting_for, transaction_for
from fence.ledger import checkpoints, ocsf
from fence.queries import tools
from tests.fence.actions.learning.attacks import (
    ATTACKS,
    USUAL_TOOLS,
    crashes,
    declared_restores,
    flood,
    restores,
    spent_credentials,
)
from tests.fence.actions.learning.learning import learn, settle, settled
from tests.fence.actions.notices import receivers
from tests.fence.actions.notices.desk import Desk
from tests.fence.ledger.evidence import export
from tests.support.server import eventually
from tests.support.wire import Admin, over_http, said


@pytest.fixture
def owner(db):
    return Admin.of_new_tenant()


def alerts(owner, query="state=open"):
    learn(owner.tenant_id)
    return owner.get(f"/alerts?{query}")["results"]


@pytest.mark.parametrize(
    ("attack", "observe", "kind", "tool"),
    [
        (restores, False, "restore_storm", ""),
        (restores, True, "restore_storm", ""),
        (declared_restores, False, "restore_storm", ""),
        (crashes, False, "crashing_tool", "confirm"),
        (spent_credentials, False, "spent_credentials", ""),
        (spent_credentials, True, "spent_credentials", ""),
    ],
)
def test_an_attack_on_a_new_agent_raises_its_alert(owner, attack, observe, kind, tool):
    agent = owner.agent(observe=observe)
    attack(agent)

    [alert] = alerts(owner)
    assert (alert["kind"], alert["tool"], alert["agent"]) == (kind, tool, agent.id)
    assert len(alert["evidence"]) >= 3 and set(alert["evidence"]) <= {entry["id"] for entry in owner.entries()}
    assert said(agent.ask("pay", {"to": "Ann"}, thread="afterwards")) == "execute new"


def test_a_settled_agent_is_held_to_its_own_rate_and_tools(owner):
    owner.policy(get_order={"read_only": True})
    old, new = owner.agent(), owner.agent()
    settle(owner.tenant_id, old, "pay")
    for agent in (old, new):
        agent.ask("get_order", {})
        agent.do("close_account", {})
    flood(old)

    found = {(alert["kind"], alert["tool"], alert["agent"]) for alert in alerts(owner)}
    assert found == {("new_tool", "close_account", old.id), ("high_rate", "", old.id)}


def test_a_paused_agent_is_not_said_to_have_used_an_irreversible_tool_that_only_reads(owner):
    owner.policy(get_order={"read_only": True})
    agent = owner.agent()
    settle(owner.tenant_id, agent, "pay")
    owner.send("POST", "/pauses", {"agent": agent.id}).ok()

    assert (said(agent.ask("get_order", {})), alerts(owner)) == ("block paused", [])


def test_a_retry_that_was_never_rewound_is_no_restore(owner):
    agent = owner.agent()
    agent.do("pay", {"to": "Bob"}, blind=True)

    assert {said(agent.ask("pay", {"to": "Bob"}, blind=True)) for _ in range(12)} == {"confirm repeat"}
    assert alerts(owner) == []


def test_an_open_alert_stands_for_what_follows_and_a_dismissed_one_does_not(owner):
    agent = owner.agent()
    spent_credentials(agent, "abcdefg")
    [first] = alerts(owner)
    for _ in range(2):
        owner.with_role("reviewer").send("POST", f"/alerts/{first['id']}/dismissal").ok()
    assert (alerts(owner), len(alerts(owner, "state=dismissed"))) == ([], 1)

    spent_credentials(agent, "xyz")
    assert len(alerts(owner)) == 1
    assert [entry["data"]["action"] for entry in owner.entries("kind=alert")] == ["raised", "dismissed", "raised"]


def test_made_up_tool_names_cannot_flood_the_alerts(owner):
    agent = owner.agent()
    settle(owner.tenant_id, agent, "pay")
    for number in range(limits.ALERTS_OF_A_KIND + 3):
        agent.ask(f"tool_{number}", {}, thread=str(number))

    assert len(alerts(owner)) == limits.ALERTS_OF_A_KIND


def test_racing_workers_count_each_entry_once(owner, monkeypatch):
    monkeypatch.setattr(learner, "_BATCH_ENTRIES", 3)
    agent = owner.agent()
    for number in range(10):
        agent.do("pay", {"to": "Bob"}, thread=str(number))
    checkpoints.sign(owner.tenant_id)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (learn(owner.tenant_id), connection.close()), range(4)))

    with acting_for(owner.tenant_id):
        [(_, usage)] = tools.seen(owner.tenant_id)
    assert usage.verdicts == {"execute new": 10}


def test_an_alert_is_a_valid_ocsf_detection_finding(owner):
    crashes(owner.agent())
    [alert] = alerts(owner)
    owner.send("POST", f"/alerts/{alert['id']}/dismissal").ok()
    published = get_ocsf_schema(version=ocsf.SCHEMA_VERSION)
    schema = OcsfJsonSchemaEmbedded(published).get_class_schema("detection_finding", profiles=["security_control"])
    events = [event for event in map(json.loads, export(owner, "format=ocsf")) if event["class_uid"] == 2004]

    for event in events:
        Draft202012Validator(schema).validate(event)
        for name, attribute in published["classes"]["detection_finding"]["attributes"].items():
            if name in event and "enum" in attribute:
                assert event[attribute["sibling"]] == attribute["enum"][str(event[name])]["caption"]
    found = [(event["activity_name"], event["is_alert"], event["finding_info"]["uid"]) for event in events]
    assert found == [("Create", True, alert["id"]), ("Close", False, alert["id"])]


def test_a_notice_of_an_alert_keeps_a_tools_name_inert(db, settings, monkeypatch):
    settings.ACRFENCE_OUTBOUND_ALLOW, desk = ("127.0.0.1",), Desk(monkeypatch)
    desk.admin.policy()
    settle(desk.id, desk.agent, "pay")
    with receivers.web() as receiver:
        desk.add("slack", receiver.url)
        with transaction_for(desk.id):  # one transaction, or a live server's worker could raise and send it
            desk.agent.do("@here <!channel>", {})
            [alert] = alerts(desk.admin)
        desk.send()

    text = receiver.received[0].json()["text"]
    assert "First use of an irreversible tool" in text and f"/alerts/{alert['id']}" in text
    assert "@here" not in text and "<!channel>" not in text


def test_a_real_worker_raises_each_alert_as_a_notice_a_metric_and_an_ocsf_event(start_server, postgres):
    server = start_server(ACRFENCE_OUTBOUND_ALLOW="127.0.0.1", ACRFENCE_METRICS_TOKEN="only-for-the-scraper")
    owner = Admin(*server.new_tenant(), over_http(server.url))
    agents = {kind: owner.agent() for kind in AlertKind}
    with psycopg.connect(postgres.as_superuser(server.variables["DATABASE_URL"])) as database:
        rows = [(owner.tenant_id, agent.id, settled(*USUAL_TOOLS)) for agent in agents.values()]
        insert = "INSERT INTO fence_agentbaseline (tenant_id, agent_id, document) VALUES (%s, %s, %s)"
        database.cursor().executemany(insert, rows)

    def noticed():
        return [sent["data"] for request in receiver.received if (sent := request.json())["type"] == "alert.raised"]

    def counted():
        scraper = {"Authorization": "Bearer only-for-the-scraper"}
        metrics = urllib3.request("GET", f"{server.url}/metrics", headers=scraper).data.decode()
        return {kind for kind in AlertKind if f'acrfence_alerts_total{{kind="{kind}"}} 1.0' in metrics}

    def findings():
        events = map(json.loads, export(owner, "format=ocsf"))
        return {event["finding_info"]["uid"] for event in events if event["class_uid"] == 2004}

    with receivers.web() as receiver:
        owner.send("POST", "/destinations", {"kind": "webhook", "name": "siem", "address": receiver.url}).ok()
        for kind, agent in agents.items():
            ATTACKS[kind](agent)
        eventually(lambda: len(noticed()) >= len(agents), 60)

    raised = {alert["id"]: (alert["kind"], alert["agent"]) for alert in owner.get("/alerts")["results"]}
    assert sorted(raised.values()) == sorted((kind, agent.id) for kind, agent in agents.items())
    assert {notice["url"] for notice in noticed()} == {f"{server.url}/alerts/{alert}" for alert in raised}
    eventually(lambda: counted() == set(AlertKind) and findings() == set(raised))
