"""The README, the tutorial and the pages of rules do what they say, and every link leads somewhere."""

import doctest
import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import httpx
import pytest

from acrfence import Held
from acrfence._adapters.outline import sight
from tests.client.adapters.lang import Scripted
from tests.client.world import World
from tests.client.writes.provider import Provider
from tests.support.server import ROOT, environment

PAGES = [
    *ROOT.glob("*.md"),
    *(page for name in ("docs", "examples", "deploy") for page in ROOT.glob(f"{name}/**/*.md")),
]


@pytest.fixture
def world(live, tmp_path):
    with World(live, tmp_path) as made:
        yield made


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_agent_pays_once_when_it_is_rewound(fence):
    paid = []

    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        """Pay someone."""
        paid.append(to)
        return "paid"

    [example] = blocks("README.md", "python")
    scope = {"model": Scripted(), "transfer": transfer}
    exec(example, scope)
    agent, config = scope["agent"], {"configurable": {"thread_id": "invoice-42"}}
    agent.invoke({"messages": "Pay Bob."}, config)
    start = [step for step in agent.get_state_history(config) if step.next == ("model",)][-1]
    assert agent.invoke(None, start.config)["messages"][-1].text == "done"
    assert paid == ["Bob"]


def shell(world):
    settings = environment(
        ACRFENCE_URL=world.url,
        ACRFENCE_KEY=world.key,
        ACRFENCE_ADMIN_TOKEN=world.token,
        ACRFENCE_SPOOL_DIR=world.spool,
        PYTHONUNBUFFERED=1,
    )
    return settings | {"PATH": f"{Path(sys.executable).parent}:{settings['PATH']}"}


def test_the_tutorial_prints_what_it_says(world, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "tutorial", tmp_path / "tutorial")

    def follow(session):
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
            ran = subprocess.run(f"{command} 2>&1", shell=True, cwd=folder, env=shell(world), capture_output=True)
            printed, wanted = ran.stdout.decode(), expected.replace("…", "...")
            assert doctest.OutputChecker().check_output(wanted, printed, doctest.ELLIPSIS), (command, printed)

    thread, crash, fork, approved, looked, declared, limit, audit = blocks("docs/tutorial.md", "console")
    follow(thread + crash + fork)
    world.decide(world.reviews()[0]["id"], "approve")
    follow(approved + looked)
    [decorator], script = blocks("docs/tutorial.md", "python"), folder / "payroll.py"
    script.write_text(script.read_text().replace("@fence.tool\ndef total", f"{decorator}def total"))
    follow(declared + limit + audit)
    paid = [line.split()[0] for line in (folder / "bank.txt").read_text().splitlines()]
    assert paid == ["Ann", "Ann", "Bob", "Carol", "Bob", "Dave", "Erin", "Bob"]


def test_the_policy_pages_files_and_commands_work(world, tmp_path):
    page = "docs/reference/policy.md"
    whole, *parts = blocks(page, "yaml")
    world.admin.enroll("billing-agent")
    for text in (*(f"tools:\n  pay:\n{textwrap.indent(part, '    ')}" for part in parts), whole):
        (tmp_path / "policy.yaml").write_text(text)
        assert world.admin.send("POST", "/policy/parse", {"text": text, "format": "yaml"})["tools"]
    subprocess.run(["sh", "-ec", "".join(blocks(page, "sh"))], cwd=tmp_path, env=shell(world), check=True)
    assert world.admin.send("GET", "/policy")["tools"]["refund"]["unique_by"] == ["order_id"]
    assert [each["name"] for each in world.admin.send("GET", "/agents")["results"] if each["observe"]] == [
        "billing-agent"
    ]


def test_the_protocols_examples_get_the_answers_that_it_gives(world):
    call, outline = blocks("docs/reference/protocol.md", "json")
    assert world.fence()._client._http.send("POST", "/calls", call.encode())["verdict"] == "execute"
    assert sight(json.loads(outline))["hidden"] == ["e1"]


def test_the_errors_page_charges_each_order_once(world, monkeypatch):
    for name, value in shell(world).items():
        monkeypatch.setenv(name, value)
    plain, keyed, checked = blocks("docs/how-to/errors.md", "python")
    with Provider() as provider:
        page = {"PAY": provider.url}

        def charge_twice(order, *answers):
            provider(*answers)
            with page["fence"].thread(order, receipts=[]):
                with pytest.raises(httpx.HTTPStatusError):
                    page["charge"](order, 500)
                return page["charge"](order, 500)

        exec(plain, page)
        with page["fence"]:
            with pytest.raises(Held) as held:
                charge_twice("A-1", 503)
            assert (held.value.reason, provider.posts()) == ("outcome_unknown", 1)

            exec(keyed, page)
            assert charge_twice("A-2", 402, (200, b'{"id": "ch_2"}')) == "ch_2"
            assert charge_twice("A-3", 503, (200, b'{"id": "ch_3"}')) == "ch_3"
            first, second = (dict(headers)["Idempotency-Key"] for _, _, headers, _ in provider.requests)
            assert first == second

            exec(checked, page)
            assert charge_twice("A-4", 503, (200, b'[{"id": "ch_4"}]')) == "ch_4"
            assert provider.posts() == 1


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
