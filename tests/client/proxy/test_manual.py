"""The examples in the proxy's pages, run as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.client.proxy.claude import PROGRAM, Claude
from tests.client.proxy.rig import ACRFENCE, SESSIONLESS
from tests.support.server import ROOT, environment


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.fixture
def commands(rig, tmp_path):
    """A folder for PATH, in which `python bank.py` is the test's bank."""
    folder = tmp_path / "bin"
    folder.mkdir()
    scripts = {
        "acrfence": f'exec {shlex.join(ACRFENCE)} "$@"',
        "python": f"exec {shlex.join(rig.bank)}",
        "claude": f'exec {shlex.quote(str(PROGRAM))} "$@"',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.defpath}"


def test_the_mcp_example_prints_what_it_says(rig, commands):
    code = example("how-to/mcp.md", "python")
    variables = environment(PATH=commands, **rig.settings)
    run = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=180)
    assert run.stdout.splitlines() == re.findall(r"  # (.*)", code), run.stderr
    assert rig.paid() == ["Bob"]


def test_the_position_example_makes_a_forgotten_call_a_replay(rig):
    wire, meta = rig.wire(server=["--", *rig.bank]), SESSIONLESS | json.loads(example("reference/proxy.md", "json"))
    replies = [wire.call("transfer", {"to": "Bob", "amount": 500}, _meta=meta) for _ in range(2)]
    assert [reply["_meta"]["acrfence/answer"]["verdict"] for reply in replies] == ["execute", "replay"]
    assert rig.paid() == ["Bob"]


def test_the_claude_code_example_makes_a_rewind_pay_once_and_tells_the_model(rig, commands, tmp_path):
    def pay(to, key):
        return [("mcp__bank__transfer", {"to": to, "amount": 500, "idempotency_key": key})]

    with Claude(tmp_path / "claude") as claude:
        claude.environment |= {"PATH": commands, "PYTHONPATH": str(ROOT / "client"), **rig.settings}
        script = example("how-to/claude-code.md", "sh")
        subprocess.run(["/bin/sh", "-ec", script], env=claude.environment, cwd=claude.project, check=True, timeout=180)
        [project] = json.loads((claude.home / ".claude" / ".claude.json").read_text())["projects"].values()
        added = project["mcpServers"]["bank"]
        claude.serve([added["command"], *added["args"]], {})
        claude.say("Hello.")
        before = claude.checkpoint()
        [first] = claude.say("Pay Bob.", pay("Bob", "a1b2c3d4"))
        [again] = claude.say("Pay Bob.", pay("Bob", "e5f6a7b8"), options=before)
        assert first.strip('"') in again
        assert "[ACRFence replay]" in claude.model.prompt
        [held] = claude.say("Pay Carol.", pay("Carol", "c9d0e1f2"), options=before)
    assert rig.paid() == ["Bob"]
    assert "rolled back" in held and "Bob" in held
