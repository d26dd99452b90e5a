"""The runtime monitor, on the real kernel where it allows eBPF."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from acrfence import ConfigurationError
from tests.support.server import ROOT, environment, eventually

# What a kernel or a machine says when it cannot trace. Any other complaint is a fault in our program.
REFUSALS = ("needs", "not installed", "not permitted", "ermission denied", "tracepoint not found", "mount:", "lockdown")


class Agent:
    def __init__(self, world, relay, folder, port, **variables):
        settings = {"ACRFENCE_URL": relay.url, "ACRFENCE_KEY": world.key, "ACRFENCE_SPOOL_DIR": str(world.spool)}
        self.relay, self.log = relay, folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-B", "-m", "tests.client.monitored", str(folder), str(port)],
                env=environment(ACRFENCE_MONITOR="ebpf", **settings, **variables),
                cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, bufsize=1,
            )  # fmt: skip
        self.greeting = self.process.stdout.readline().strip()

    def tell(self, line, expected="played"):
        print(line, file=self.process.stdin)
        assert self.process.stdout.readline().strip() == expected, self.log.read_text()

    def play(self, scene):
        before = len(self.reports())
        self.tell(scene)
        return self.reports()[before:]

    def reports(self):
        return [body["context"].get("runtime") for body in self.relay.bodies("outcome")]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()[1]


@pytest.fixture
def start(world, relay, tmp_path, listener):
    agents = []

    def start(**variables):
        agents.append(Agent(world, relay, tmp_path, listener, **variables))
        return agents[-1]

    yield start
    for agent in agents:
        with agent.process:
            agent.process.kill()


@pytest.fixture
def agent(start):
    agent = start()
    if any(refusal in agent.greeting for refusal in REFUSALS):
        pytest.skip(f"no eBPF here: {agent.greeting}")
    assert agent.greeting.startswith("tracer "), agent.log.read_text()
    return agent


@pytest.mark.ebpf
def test_a_report_holds_what_the_process_tree_did_and_nothing_else(agent, world, tmp_path, listener):
    agent.tell("busy", "inside")
    with socket.create_server(("127.0.0.1", 0)) as other:
        stranger = f"import socket; socket.create_connection({other.getsockname()}); open('stranger', 'w')"
        subprocess.run([sys.executable, "-c", stranger], cwd=tmp_path, check=True)
    agent.tell("go on")
    names = ["by thread", "by grandchild", "by elder", 'line\nbreak "é"', "last"]
    [seen] = agent.reports()
    assert {kind: sorted(items) for kind, items in seen.items()} == {
        "programs": ["/bin/cp", "/bin/sh"],
        "files": sorted(str(tmp_path / name) for name in names),
        "connections": [f"127.0.0.1:{listener}"],
    }
    lines = map(json.loads, b"".join(world.admin.download("/export")[1]).splitlines())
    [stored] = [line["payload"] for line in lines if json.loads(line.get("entry", "{}")).get("kind") == "outcome"]
    assert json.loads(stored)["context"]["runtime"] == seen


@pytest.mark.ebpf
def test_each_call_gets_its_own_last_event_and_says_when_the_list_is_not_exact(agent, tmp_path):
    nothing_else = {"programs": [], "connections": []}
    assert agent.play("many") == [nothing_else | {"files": [f"{tmp_path}/call {n}-0"]} for n in range(30)]
    assert agent.play("outer") == [nothing_else | {"files": [f"{tmp_path}/inner-0"], "overlapped": True}] * 2
    [flood] = agent.play("flood")
    assert (len(flood["files"]), flood["truncated"]) == (50, True)
    assert agent.play("forked") == [nothing_else | {"files": [f"{tmp_path}/forked-0"]}]

    tracer = psutil.Process(int(agent.greeting.split()[1]))
    agent.process.kill()
    eventually(lambda: has_ended(tracer))


@pytest.mark.ebpf
def test_a_tracer_that_dies_mid_call_is_a_flagged_loss_and_fencing_goes_on(agent):
    agent.tell("busy", "inside")
    psutil.Process(int(agent.greeting.split()[1])).kill()
    agent.tell("go on")
    assert agent.reports()[0]["lost"] is True
    assert agent.play("flood") == [None]
    assert agent.log.read_text().count("The eBPF monitor is off") == 1


def test_without_bpftrace_or_root_it_says_so_once_and_fencing_goes_on(start, tmp_path):
    agent = start(PATH=str(tmp_path))
    assert agent.play("outer") + agent.play("forked") == [None] * 3
    [line] = agent.log.read_text().splitlines()
    assert line.startswith("The eBPF monitor is off: ")
    assert ("bpftrace is not installed" if os.geteuid() == 0 else "it needs root") in line


def test_an_unknown_monitor_is_refused(world, monkeypatch):
    monkeypatch.setenv("ACRFENCE_MONITOR", "epbf")
    with pytest.raises(ConfigurationError, match="ACRFENCE_MONITOR"):
        world.fence()
