"""The pages for operators, owners and auditors: their commands run, and the names that they give exist."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import yaml

from bench import pooler
from tests.fence.actions.notices import receivers
from tests.support.model import ScriptedModel
from tests.support.server import ROOT, environment, eventually, free_port, is_ready
from tests.support.wire import Admin, over_http

ADD_ANN = (
    "from django.contrib.auth import get_user_model; "
    "get_user_model().objects.create_user('ann', 'ann@example.com', 'a long enough phrase')"
)


def text_of(page):
    return (ROOT / "docs" / f"{page}.md").read_text()


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


class Terminal:
    """Runs the manual's commands in a folder, with its example paths and hosts replaced by the test's own."""

    def __init__(self, folder, **variables):
        self.folder, self.variables = folder, environment(**variables)
        self.variables["PATH"] = f"{Path(sys.executable).parent}:{self.variables['PATH']}"
        self.stand_ins = {"/var/lib/acrfence": str(folder / "data")}

    def start(self, script, **options):
        for example, own in self.stand_ins.items():
            script = script.replace(example, own)
        return subprocess.Popen(["bash", "-ec", script], cwd=self.folder, env=self.variables, text=True, **options)

    def run(self, script):
        with self.start(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            printed, complaints = process.communicate(timeout=180)
        assert process.returncode == 0, (script, printed, complaints)
        return printed


def add_people(terminal):
    terminal.run(f'acrfence-server shell -c "{ADD_ANN}" --data-dir /var/lib/acrfence')
    [commands] = blocks("how-to/people")
    printed = terminal.run(commands)
    assert "/join" in printed and "/accounts/reset" in printed


def get_notified(terminal, agent):
    [command], [example] = blocks("how-to/notifications"), blocks("how-to/notifications", "json")
    with receivers.web() as receiver:
        terminal.stand_ins["https://pager.example.com"] = receiver.url
        assert json.loads(terminal.run(command))["secret"].startswith("whsec_")
        agent.ask("transfer", {"to": "eve@example.com"})
        eventually(lambda: receiver.received)
    sent, shown = receiver.received[0].json(), json.loads(example)
    assert (sent.keys(), sent["data"].keys()) == (shown.keys(), shown["data"].keys())
    assert (sent["type"], sent["version"], sent["data"]["reason"]) == (shown["type"], shown["version"], "fork")


def name_a_model(terminal):
    [commands] = blocks("how-to/analyzer")
    with ScriptedModel() as model:
        terminal.stand_ins["https://llm.example.com/v1"] = model.url
        terminal.run(commands)
    assert [request.body["model"] for request in model.requests] == ["NAME"]


def audit_and_erase(terminal):
    verify, witness, feed = blocks("how-to/audit")
    terminal.run(verify + witness + feed)
    assert "ann@example.com" in (terminal.folder / "bundle.jsonl").read_text()
    assert "ann@example.com" in (terminal.folder / "acrfence-events.jsonl").read_text()
    [erase] = blocks("how-to/erasure")
    terminal.run(erase + verify + witness)
    assert "ann@example.com" not in (terminal.folder / "bundle.jsonl").read_text()


def test_one_installation_is_run_as_the_guides_say(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    terminal = Terminal(
        tmp_path, ACRFENCE_URL=url, ACRFENCE_OUTBOUND_ALLOW="127.0.0.1", ACRFENCE_METRICS_TOKEN="m" * 32
    )
    [backups], [scrape] = blocks("how-to/backups"), blocks("reference/observability")
    backup, restore = backups.splitlines()
    with terminal.start(f"exec {blocks('how-to/operations')[0].strip()} --port {port} --web-processes 1") as up:
        try:
            eventually(lambda: is_ready(url), 180)
            made = json.loads(terminal.run("acrfence-server tenant create acme --data-dir /var/lib/acrfence"))
            terminal.variables["ACRFENCE_ADMIN_TOKEN"] = made["admin_token"]
            agent = Admin(made["tenant"], made["admin_token"], over_http(url)).agent()
            agent.do("transfer", {"to": "ann@example.com"})

            add_people(terminal)
            get_notified(terminal, agent)
            name_a_model(terminal)
            audit_and_erase(terminal)
            assert "acrfence_open_reviews" in terminal.run(scrape)
            terminal.run(backup)
        finally:
            up.terminate()
    terminal.run(restore)


def test_the_sql_makes_an_ordinary_role_that_owns_its_database(postgres, database_url):
    name = f"manual_{free_port()}"
    [script] = blocks("how-to/operations", "sql")
    with psycopg.connect(postgres.as_superuser(database_url), autocommit=True) as admin:
        for statement in script.replace("acrfence", name).splitlines():
            admin.execute(statement)
        owner = "SELECT rolname, rolsuper, rolbypassrls FROM pg_database JOIN pg_roles ON pg_roles.oid = datdba"
        found = admin.execute(f"{owner} WHERE datname = %s", [name]).fetchall()
        admin.execute(f"DROP DATABASE {name}")
        admin.execute(f"DROP ROLE {name}")
    assert found == [(name, False, False)]


def test_the_pooler_s_settings_are_those_that_the_tests_run_with():
    [settings] = blocks("how-to/operations", "ini")
    assert {line for line in settings.splitlines() if line[0] != ";"} <= set(pooler._CONFIGURATION.splitlines())


def test_the_container_commands_name_what_is_in_deploy():
    """No container runs here, so this is as near as the tests come to running them."""
    _, compose, kubernetes = blocks("how-to/operations")
    [service] = re.findall(r"run --rm (\w+)", compose)
    [variable] = re.findall(r"export (\w+)", compose)
    described = (ROOT / "deploy/compose.yaml").read_text()
    assert service in yaml.safe_load(described)["services"] and variable in described

    manifests = "\n---\n".join((ROOT / path).read_text() for path in re.findall(r"-f (\S+)", kubernetes))
    names = {(each["kind"], each["metadata"]["name"]) for each in yaml.safe_load_all(manifests) if each}
    [job], [deployment] = re.findall(r" job/(\S+)", kubernetes), re.findall(r"exec deploy/(\S+)", kubernetes)
    assert {("Job", job), ("Deployment", deployment)} <= names
    assert all(key in manifests for key in re.findall(r"--from-file=(\w+)", kubernetes))


def test_the_configuration_page_has_every_variable_with_its_default():
    site = ROOT / "acrfence_site"
    source = "".join(
        path.read_text() for path in (site / "settings.py", *site.glob("config/*.py"), *site.glob("cli/**/*.py"))
    )
    page = text_of("reference/configuration")
    read = set(re.findall(r'env(?:ironment)?\.\w+\(\s*"(ACRFENCE_\w+)"', source))
    listed = set(re.findall(r"ACRFENCE_[A-Z_]*[A-Z]\b", page))
    assert read <= listed
    assert [name for name in listed if name not in source] == []
    defaults = re.findall(r'integer\("(\w+)", ([\d_]+)[,)]', source)
    assert defaults
    assert [name for name, default in defaults if f"`{name}` | {int(default)} |" not in page] == []


@pytest.mark.parametrize("page", ["docs/explanation/architecture.md", "CONTRIBUTING.md"])
def test_every_path_for_contributors_exists(page):
    folders = [ROOT / name for name in ("", "fence/core", "client/acrfence", "client-ts/src")]
    paths = re.findall(r"`([\w./-]+(?:/|\.py|\.toml))`", (ROOT / page).read_text())
    assert paths
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def test_the_walk_through_one_call_names_functions_that_exist():
    named = re.findall(r"`(\w+)` \(`(\S+\.py)`\)", text_of("explanation/architecture"))
    assert named
    assert [name for name, path in named if f"def {name}(" not in (ROOT / path).read_text()] == []
