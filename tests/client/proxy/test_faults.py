"""Servers that misbehave, a fence that is away, and the proxy's own end."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.client.proxy.rig import failing, is_gone, said, text_of
from tests.support.server import environment, eventually, free_port


def test_only_an_error_that_certainly_came_first_counts_as_failed(rig):
    answers = [
        (failing("The bank timed out."), "unknown"),
        (failing("Input validation error: 'to' is required"), "failed"),
        (failing("Paid, but then: Input validation error: 'to' is required"), "unknown"),
        (failing("Unknown tool: ledger"), "unknown"),
        ({"error": {"code": -32602, "message": "Output validation error: no structured content"}}, "unknown"),
        ({"error": {"code": -32602, "message": "MCP error -32602: Invalid arguments for tool pay: to"}}, "failed"),
        ({"error": {"code": -32601, "message": "Sampling is not supported"}}, "unknown"),
        ({"error": {"code": -32042, "message": "Sign in first"}}, "failed"),
        (failing('validating "arguments": validating root: required: missing properties: ["to"]'), "failed"),
        ({"error": {"code": -32602, "message": 'invalid params: validating "arguments": validating root'}}, "failed"),
        ({"error": {"code": -32603, "message": "validating tool output: validating root"}}, "unknown"),
        ({"result": "fine"}, "unknown"),
        ({"result": {"content": "fine"}}, "unknown"),
        ({"result": {"content": []}}, "committed"),
    ]
    wire = rig.wire()
    for number, (answer, _) in enumerate(answers):
        arguments = {"do": "answer", "with": answer}
        reply = wire.ask("tools/call", name="pay", arguments=arguments, _meta={"acrfence/thread": str(number)})
        assert reply.get("error") == answer.get("error")
    assert rig.states() == [state for _, state in answers]


def test_errors_failed_applies_to_the_tools_own_error_and_not_to_garbage(rig):
    rig.admin.policy(pay={"errors": "failed"})
    wire = rig.wire()
    wire.call("pay", {"do": "answer", "with": failing("Declined.")})
    assert wire.call("pay", {"do": "garble"})["isError"]
    assert rig.states() == ["failed", "unknown"]


@pytest.mark.parametrize(
    ("errors", "states"),
    [("failed", ["failed"] * 3 + ["unknown"] * 4), ("refusals", ["failed"] * 2 + ["unknown"] * 5)],
)
def test_the_errors_option_never_fails_a_timeout_a_lost_connection_or_a_5xx(rig, errors, states):
    texts = ["HTTP 429", "Connection refused", "Declined.", "The bank timed out.", "read ECONNRESET", "HTTP 502"]
    wire = rig.wire("--errors", errors)
    for number, text in enumerate([*texts, "Error executing tool pay"]):
        wire.call("pay", {"do": "answer", "with": failing(text)}, _meta={"acrfence/thread": str(number)})
    assert rig.states() == states


def test_policy_wins_over_the_errors_option_and_can_list_an_error(rig):
    rig.admin.policy(pay={"errors": "unknown", "failed_when": [{"text": "card was declined"}]})
    wire = rig.wire("--errors", "failed")
    for number, text in enumerate(["Your card was declined.", "Out of stock."]):
        wire.call("pay", {"do": "answer", "with": failing(text)}, _meta={"acrfence/thread": str(number)})
    assert rig.states() == ["failed", "unknown"]


def test_a_server_that_dies_leaves_the_effect_unknown_and_ends_the_proxy(rig):
    wire = rig.wire()
    assert "Nobody knows whether" in text_of(wire.call("pay", {"do": "die"}))
    assert wire.process.wait(60) == 3
    assert said(rig.wire().call("pay", {"do": "die"})) == "hold outcome_unknown"
    assert len(rig.calls()) == 1


def test_a_server_that_hangs_leaves_the_effect_unknown_until_it_answers(rig):
    wire = rig.wire("--call-timeout", "0.2")
    assert "did not answer in time" in text_of(wire.call("pay", {"do": "hang"}))
    assert said(wire.call("pay", {"do": "hang"})) == "hold outcome_unknown"
    rig.release()
    eventually(lambda: rig.states() == ["committed"])
    assert said(wire.call("pay", {"do": "hang"})) == "confirm repeat"


def test_a_call_under_way_is_recorded_after_the_client_has_gone(rig):
    wire = rig.wire()
    wire.send("tools/call", name="pay", arguments={})
    wire.process.stdin.close()
    wire.process.wait(60)
    assert rig.states() == ["committed"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reports_the_call_under_way_and_stops_the_servers_whole_tree(rig, number):
    wire = rig.wire()
    pids = wire.ask("puppet/entrench")["result"]["pids"]
    wire.send("tools/call", name="pay", arguments={"do": "hang"})
    eventually(rig.calls)
    wire.process.send_signal(number)
    assert wire.process.wait(60) == 0
    assert rig.states() == ["unknown"]
    eventually(lambda: all(map(is_gone, pids)), 30)


def test_with_the_fence_away_reads_go_on_and_nothing_else_runs(rig, live):
    rig.admin.policy(typed={"read_only": True})
    door, held = socket.create_server(("127.0.0.1", 0)), []

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def forward():
        with suppress(OSError):
            while True:
                ends = (door.accept()[0], socket.create_connection(("127.0.0.1", live.port)))
                held.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    threading.Thread(target=forward, daemon=True).start()
    wire = rig.wire(variables={"ACRFENCE_URL": f"http://127.0.0.1:{door.getsockname()[1]}"})
    wire.call("typed", {})
    for end in (door, *held):
        with end, suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    ids = {wire.send("tools/call", name=name, arguments={}): name for name in ("pay", "look", "typed")}
    results = {ids[reply["id"]]: reply["result"] for reply in (wire.read() for _ in ids)}
    assert said(results["pay"]) == "error unavailable"
    assert [call["name"] for call in rig.calls()] == ["typed", "look", "typed"]


def test_a_server_that_cannot_be_reached_has_not_been_called(rig):
    result = rig.wire(server=["--url", f"http://127.0.0.1:{free_port()}/mcp"]).call("pay", {})
    assert (text_of(result).startswith("[ACRFence] The call was not run."), rig.states()) == (True, [])


def test_the_server_sees_none_of_our_variables(rig):
    names = rig.wire(variables={"ACRFENCE_ADMIN_TOKEN": "t", "BANK_KEY": "k"}).ask("ping")["result"]["environment"]
    assert "BANK_KEY" in names
    assert [name for name in names if "ACRFENCE" in name] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--", "no-such-server"], "'no-such-server' cannot be started"),
        (["--thread", "job"], "Name one server"),
        (["--url", "http://127.0.0.1:1", "--header", "Key: $ACRFENCE_KEY"], "unset or ours"),
        (["--listen", "0.0.0.0:0", "--", "true"], "needs ACRFENCE_PROXY_TOKEN"),
    ],
)
def test_a_bad_command_line_names_its_fault(rig, arguments, complaint):
    process = rig.start(*arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output, complaint in errors) == (1, "", True), errors


def test_stdio_needs_no_extra(rig):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['mcp', 'httpx2', 'uvicorn', 'anyio', 'pydantic', 'django']));"
        "from acrfence._cli import main; sys.exit(main())"
    )
    call = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"}}'
    options = {"env": environment(**rig.settings), "input": call, "capture_output": True, "text": True, "timeout": 60}
    assert '"execute"' in subprocess.run([sys.executable, "-c", program, "proxy", "--", *rig.puppet], **options).stdout
    listening = subprocess.run([sys.executable, "-c", program, "proxy", "--listen", "0", "--", "true"], **options)
    assert "acrfence[proxy]" in listening.stderr
