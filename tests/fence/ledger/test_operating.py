"""A real server with its embedded Postgres, through a backup, a restore and a new master key."""

import json
import re
from pathlib import Path

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.fence.ledger.evidence import ONE_TIME, key_of
from tests.support.server import ROOT, eventually
from tests.support.wire import Admin, in_process, over_http, said

METRICS_TOKEN = "only-for-the-scraper"


def scrape(url):
    headers = {"Authorization": f"Bearer {METRICS_TOKEN}", "Host": "10.0.0.7:8000"}
    text = urllib3.request("GET", f"{url}/metrics", headers=headers).data.decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


SIGN_IN = """
import uuid
from tests.console.people import Team
team = Team.__new__(Team)
team.id = uuid.UUID("{tenant}")
print(team.person().client.cookies.output(attrs=[], header=""))
"""


def alarm_is_shown(url, cookie):
    page = urllib3.request("GET", f"{url}/inbox", headers={"Cookie": cookie}).data.decode()
    return "hidden" not in re.search(r'<div id="alarm"[^>]*>', page)[0]


def succeeds(finished):
    assert finished.returncode == 0, finished.stderr


def test_a_restored_database_is_noticed_by_agents_the_witness_and_the_verifier(start_server, acrfence, tmp_path):
    server = start_server("embedded", web_processes=2, ACRFENCE_METRICS_TOKEN=METRICS_TOKEN)
    owner = Admin(*server.new_tenant(), over_http(server.url))
    agent, key, access = owner.agent(), key_of(owner), {"url": server.url, "token": owner.token}
    state, backup, bundle, cursor = (tmp_path / name for name in ("witness", "backup", "bundle", "cursor"))
    first = agent.do("pay", {"to": "Bob", "approval_token": ONE_TIME}, result={"id": 1})
    assert acrfence("witness", state, "--key", key, **access)[0] == 0
    owner.send("POST", "/ledger/key/rotation").ok()
    succeeds(server.run("backup", backup))

    lost = agent.do("pay", {"to": "Ann"}, holds=[first])
    for number in range(10):  # each on a new connection, so that both processes get some
        agent.transport = over_http(server.url)
        agent.ask("read", {}, thread=str(number))
    counted = {("acrfence_verdicts_total", "new", "execute"): 12, ("acrfence_request_seconds_count", "calls"): 12}
    eventually(lambda: counted.items() <= scrape(server.url).items())
    assert acrfence("export", "--format", "ocsf", "--cursor-file", cursor, "-o", bundle, **access)[0] == 0
    assert acrfence("witness", state, **access)[0] == 0
    assert "Stop it first" in server.run("restore", backup).stderr

    server.stop()
    old_key = (server.data_dir / "master.key").read_text()
    assert "cannot be loaded as a backup, so nothing was changed" in server.run("restore", bundle).stderr
    succeeds(server.run("restore", backup))
    succeeds(server.run("rotate-master-key"))
    assert old_key.strip() not in (server.data_dir / "master.key").read_text()
    server.start()
    owner.transport = agent.transport = over_http(server.url)

    cookie = server.run("shell", "-c", SIGN_IN.format(tenant=owner.tenant_id)).stdout.splitlines()[-1].strip()
    assert not alarm_is_shown(server.url, cookie)
    blocked = agent.ask("pay", {"to": "Cy"}, holds=[lost])
    assert said(blocked) == "block ledger_rollback"
    assert owner.get("/ledger")["rollbacks"] == 1
    assert alarm_is_shown(server.url, cookie)
    assert scrape(server.url)["acrfence_open_reviews", "ledger_rollback", "open"] == 1
    status, words = acrfence("witness", state, **access)
    assert (status, "and now has" in words) == (1, True)
    assert "rolled back" in acrfence("export", "--cursor-file", cursor, **access)[1]

    # What the backup held is intact under the new master key, and only an owner clears the alarm.
    assert agent.ask("pay", {"to": "Bob", "approval_token": ONE_TIME})["result"] == {"id": 1}
    assert owner.with_role("reviewer").decide(blocked, "approve").refusal == (403, "forbidden")
    owner.decide(blocked, "approve").ok()
    assert owner.get("/ledger")["rollbacks"] == 0
    assert said(agent.ask("pay", {"to": "Cy"}, holds=[lost, first])) == "execute new"

    # Growing past its old size does not hide it.
    for number in range(15):
        agent.ask("read", {}, thread=f"later-{number}")
    status, words = acrfence("witness", state, **access)
    assert (status, "no longer those of the earlier checkpoint" in words) == (1, True)
    assert acrfence("export", "-o", bundle, **access)[0] == acrfence("verify", bundle, "--key", key)[0] == 0
    assert json.dumps('"action":"restored"')[1:-1] in bundle.read_text()
    status, words = acrfence("verify", bundle, "--key", key, "--checkpoint", state)
    assert (status, "history was rewritten" in words) == (1, True)


def test_a_witness_that_cannot_check_says_so_and_keeps_its_state(acrfence, tmp_path):
    damaged = tmp_path / "damaged"
    damaged.write_text("{}")

    assert acrfence("witness", tmp_path / "new")[0] == acrfence("witness", damaged)[0] == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_metrics_are_not_public(owner, settings):
    assert in_process("GET", "/metrics", "Bearer ", b"").refusal[0] == 404
    settings.ACRFENCE_METRICS_TOKEN = METRICS_TOKEN
    for authorization in ("", "Bearer ", "Bearer é", f"Bearer {owner.token}"):
        assert in_process("GET", "/metrics", authorization, b"").refusal[0] == 401


def test_the_dashboard_the_alerts_and_the_manual_name_the_metrics_that_exist(db, settings):
    settings.ACRFENCE_METRICS_TOKEN = METRICS_TOKEN
    text = in_process("GET", "/metrics", f"Bearer {METRICS_TOKEN}", b"").body.decode()
    served = set(re.findall(r"# TYPE (\w+)", text))
    rules = yaml.safe_load(Path(ROOT, "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    panels = json.loads(Path(ROOT, "deploy/grafana/acrfence.json").read_text())["panels"]
    queries = [each["expr"] for each in (*rules, *(target for panel in panels for target in panel["targets"]))]

    assert set(re.findall(r"acrfence_\w+", " ".join(queries).replace("_bucket", ""))) <= served
    assert set(re.findall(r"acrfence_\w+", Path(ROOT, "docs/reference/observability.md").read_text())) == served
