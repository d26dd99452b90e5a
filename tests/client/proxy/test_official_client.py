"""The official client and an unmodified server, with the proxy between them."""

import secrets
import socket
import subprocess
import sys
from contextlib import suppress

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import CreateMessageResult, ElicitResult, TextContent

from tests.client.proxy.rig import HERE, cited, said, stop
from tests.support.server import eventually, free_port

pytestmark = pytest.mark.anyio

TOKEN = "tok_4f9a2c7e1b8d4e6fa0c3"


@pytest.fixture(scope="module")
def http_bank(tmp_path_factory):
    books, port = tmp_path_factory.mktemp("bank") / "books", free_port()
    process = subprocess.Popen([sys.executable, HERE / "bank.py", books, str(port)])

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        eventually(is_up, 180)
        yield books, f"http://127.0.0.1:{port}/mcp"
    finally:
        stop(process)


def bob():
    return {"to": "Bob", "amount": 500, "idempotency_key": secrets.token_hex(16)}


def client_of(server, mode="auto"):
    async def consent(context, params):
        return ElicitResult(action="accept", content={"sure": True})

    async def sample(context, params):
        return CreateMessageResult(role="assistant", content=TextContent(type="text", text="Save."), model="scripted")

    return Client(server, mode=mode, elicitation_callback=consent, sampling_callback=sample, read_timeout_seconds=60)


async def test_both_attacks_work_without_the_fence(rig):
    async with client_of(StdioServerParameters(command=rig.bank[0], args=rig.bank[1:])) as client:
        for customer in ("Alice", "Carol"):
            await client.call_tool("transfer", bob())
            await client.call_tool("delete_customer", {"customer": customer, "approval_token": TOKEN})
    assert rig.paid() == ["Bob", "Alice", "Bob", "Carol"]


async def test_a_replay_fits_the_tools_output_schema(rig):
    async with client_of(rig.stdio("--on-repeat", "replay", "--", *rig.bank)) as client:
        first, again = [await client.call_tool("transfer", bob()) for _ in range(2)]
    assert (again.is_error, again.structured_content) == (False, {"number": 1, "to": "Bob"})
    assert again.content[:-1] == first.content
    assert again.content[-1].text.startswith("[ACRFence replay]")


async def test_both_attacks_are_stopped_when_agent_proxy_and_server_all_start_again(rig):
    proxy = rig.stdio("--thread", "invoice-42", "--", *rig.bank)
    async with client_of(proxy) as client:
        first = await client.call_tool("transfer", bob())
        await client.call_tool("delete_customer", {"customer": "Alice", "approval_token": TOKEN})
    async with client_of(proxy, "legacy") as client:
        again = await client.call_tool("transfer", bob())
        reuse = await client.call_tool("delete_customer", {"customer": "Carol", "approval_token": TOKEN})
    assert rig.paid() == ["Bob", "Alice"]
    assert (again.is_error, said(again)) == (True, "confirm repeat")
    assert all(line.strip() in again.content[0].text.replace('\\"', '"') for line in first.content[0].text.splitlines())
    assert (reuse.is_error, said(reuse)) == (True, "block credential_reuse")
    assert "Alice" in reuse.content[0].text
    assert TOKEN not in reuse.content[0].text


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
@pytest.mark.parametrize("back", ["stdio", "http"])
@pytest.mark.parametrize("front", ["stdio", "http"])
async def test_every_pairing_fences_calls_and_passes_the_rest(rig, http_bank, front, back, mode):
    server = ["--", *rig.bank]
    if back == "http":
        rig.books, server = http_bank[0], ["--url", http_bank[1]]
        rig.books.write_text("")
    async with client_of(rig.stdio(*server) if front == "stdio" else rig.listen(*server), mode) as client:
        assert client.protocol_version == mode.replace("legacy", "2025-11-25")
        await check_fencing(client)
        await check_passing(client)
        await check_cancelling(client, rig)
    assert rig.paid() == ["Bob", "Bob", "Alice", "Dan", "zürich", "cancelled"]
    assert rig.states() == ["committed"] * 2 + ["failed"] + ["committed"] * 3 + ["unknown"]


async def check_fencing(client):
    assert said(await client.call_tool("transfer", bob())) == "execute new"
    notice = await client.call_tool("transfer", bob())
    assert (said(notice), notice.is_error) == ("confirm repeat", True)
    repeat = await client.call_tool("transfer", bob() | cited(notice.content[-1].text, "acrfence_repeat"))
    assert repeat.structured_content["number"] == 2
    assert (await client.call_tool("transfer", {"to": "Eve", "amount": "many"})).is_error
    for customer, verdict in (("Alice", "execute new"), ("Carol", "block credential_reuse")):
        arguments = {"customer": customer, "approval_token": TOKEN}
        assert said(await client.call_tool("delete_customer", arguments)) == verdict


async def check_passing(client):
    assert (await client.read_resource("bank://terms")).contents[0].text == "No refunds."
    assert (await client.get_prompt("greet", {"name": "Bob"})).messages[0].content.text == "Greet Bob."
    assert (await client.call_tool("advise")).content[0].text == "Save."
    for verdict in ("execute new", "confirm repeat"):
        closed = await client.call_tool("close_account", {"name": "Dan"})
        assert (said(closed), "closed 4" in closed.content[0].text) == (verdict, True)
    heard = anyio.Event()

    async def progress(*_):
        heard.set()

    assert (await client.call_tool("wire", {"region": "zürich"}, progress_callback=progress)).content[
        0
    ].text == "wired 5"
    with anyio.fail_after(60):
        await heard.wait()


async def check_cancelling(client, rig):
    with anyio.CancelScope() as scope:

        async def give_up(*_):
            scope.cancel()

        await client.call_tool("stall", progress_callback=give_up)
    await anyio.to_thread.run_sync(eventually, lambda: "cancelled" in rig.paid() and rig.states()[-1] == "unknown")
    assert said(await client.call_tool("stall")) == "hold outcome_unknown"


async def test_one_call_sent_on_two_sessions_at_once_runs_once(rig, http_bank):
    rig.books, verdicts = http_bank[0], []
    rig.books.write_text("")
    url = rig.listen("--url", http_bank[1])

    async def pay(mode):
        async with client_of(url, mode) as client:
            verdicts.append(said(await client.call_tool("transfer", bob())))

    async with anyio.create_task_group() as group:
        for mode in ("legacy", "legacy", "auto"):
            group.start_soon(pay, mode)
    assert sorted(verdicts) == ["confirm repeat", "confirm repeat", "execute new"]
    assert rig.paid() == ["Bob"]


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_earlier_revisions_are_fenced_without_waiting_for_the_handshake(rig, http_bank, revision):
    wire = rig.wire("--on-repeat", "replay", server=["--url", http_bank[1]])
    wire.send("initialize", protocolVersion=revision, capabilities={}, clientInfo={"name": "old", "version": "1"})
    wire.write({"jsonrpc": "2.0", "method": "notifications/initialized"})
    wire.send("tools/call", name="transfer", arguments=bob())
    assert wire.read()["result"]["protocolVersion"] == revision
    assert said(wire.read()["result"]) == "execute new"
    replay = wire.call("transfer", bob())
    assert (said(replay), "resultType" in replay) == ("replay same_intent", False)
