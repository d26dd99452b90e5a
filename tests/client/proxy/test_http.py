"""Who may use a listening proxy, and what it does with an HTTP server's ways."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import urllib3

from acrfence._proxy.messages import Message
from acrfence._proxy.upstream import Exchange
from acrfence._proxy.upstream_http import HttpUpstream
from tests.client.proxy.rig import SESSIONLESS, lines_of, said
from tests.support.server import eventually

MODERN = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "pay"}


def post(url, method, params=None, headers=()):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}})
    headers = {"Content-Type": "application/json", "Accept": "application/json", **dict(headers)}
    return urllib3.PoolManager(retries=False, timeout=60).request("POST", url, body=body, headers=headers)


def pay(url, arguments, headers=()):
    return post(
        url, "tools/call", {"name": "pay", "arguments": arguments, "_meta": SESSIONLESS}, MODERN | dict(headers)
    )


def test_web_pages_and_misleading_headers_are_turned_away(rig):
    url = rig.listen("--", *rig.puppet)
    assert url.startswith("http://127.0.0.1:")
    refused = [
        ({"Origin": "https://localhost.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/json; charset=utf-7"}, 415),
        ({"Mcp-Name": "look"}, 400),
    ]
    assert [pay(url, {}, headers).status for headers, _ in refused] == [status for _, status in refused]
    assert post(url, "ping", headers=MODERN).status == 400
    assert lines_of(rig.log) == []
    assert said(pay(url, {}, {"Origin": "http://localhost:6274"}).json()["result"]) == "execute new"
    assert said(pay(url, {}, {"Acrfence-Thread": "another"}).json()["result"]) == "execute new"


def test_sessionless_clients_with_the_same_id_get_their_own_answers_and_outlive_the_server(rig):
    url = rig.listen("--", *rig.puppet)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(pay, url, {"do": "hang", "n": 1})
        eventually(rig.calls)
        quick = pay(url, {"do": "echo", "n": 2}).json()
        assert (quick["id"], quick["result"]["structuredContent"]["params"]["arguments"]["n"]) == (1, 2)
        pay(url, {"do": "die", "n": 3})
        assert slow.result().json()["result"]["isError"]
    assert said(pay(url, {"do": "echo", "n": 4}).json()["result"]) == "execute new"
    assert rig.states() == ["unknown", "committed", "unknown", "committed"]


def test_a_session_has_a_process_until_it_is_deleted_and_needs_the_token(rig):
    url, token = (
        rig.listen("--", *rig.puppet, variables={"ACRFENCE_PROXY_TOKEN": "sesame"}),
        {"Acrfence-Token": "sesame"},
    )
    assert post(url, "initialize", headers={"Acrfence-Token": "barley"}).status == 403
    opened = post(url, "initialize", headers=token)
    session = token | {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    assert [post(url, "ping", headers=headers).status for headers in (session, token)] == [200, 400]
    assert urllib3.request("DELETE", url, headers=session).status == 200
    assert post(url, "ping", headers=session).status == 404
    eventually(lambda: not psutil.pid_exists(opened.json()["result"]["pid"]))


MOVED = {
    "/slash": (307, "/mcp"),
    "/twice": (308, "/slash"),
    "/loop": (307, "/loop"),
    "/as-get": (302, "/mcp"),
    "/other-host": (307, "http://localhost:{port}/mcp?key=secret"),
    "/other-user": (307, "http://user:secret@127.0.0.1:{port}/mcp"),
}


class Moody(BaseHTTPRequestHandler):
    """Wants a bearer token, and ends each call as its `do` argument says."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((request["method"], self.headers))
        do = request["params"].get("arguments", {}).get("do")
        if self.path != "/mcp":
            status, location = MOVED[self.path]
            self.answer(status, "text/plain", "", ("Location", location.format(port=self.server.server_port)))
        elif self.headers["Authorization"] != "Bearer good" or do == "expire":
            self.answer(401, "text/plain", "Who?", ("WWW-Authenticate", "Bearer"))
        elif request["method"] == "tools/list":
            self.answer(200, "application/json", json.dumps({"id": request["id"], "result": {"tools": []}}))
        elif do == "succeed":
            self.answer(200, "application/json", json.dumps({"id": request["id"], "result": {"content": []}}))
        elif do == "err":
            status, named, error = request["params"]["arguments"]["with"]
            self.answer(
                status, "application/json", json.dumps({"id": request["id"] if named else None, "error": error})
            )
        elif do == "resume":
            self.answer(200, "text/event-stream", f"id: {request['id']}\nretry: 10\ndata:\n\n")
        elif do != "drop":
            self.answer(*{"gateway": (502, "text/html"), "garble": (200, "application/json")}[do], "<p>Oops")

    def do_GET(self):
        answer = {"id": int(self.headers["Last-Event-ID"]), "result": {"content": []}}
        self.answer(200, "text/event-stream", f"data: {json.dumps(answer)}\n\n")

    def answer(self, status, kind, body, *headers):
        self.send_response(status)
        for header in (("Content-Type", kind), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def moody():
    with ThreadingHTTPServer(("127.0.0.1", 0), Moody) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_call_is_posted_once_whatever_becomes_of_the_connection(rig, moody):
    rig.admin.policy(pay={"errors": "failed"})
    server = ["--url", moody.url, "--header", "Authorization: Bearer $BANK_TOKEN"]
    wire = rig.wire(server=server, variables={"BANK_TOKEN": "good"})
    states = {"resume": "committed", "drop": "unknown", "gateway": "unknown", "garble": "unknown", "expire": "failed"}
    for do in states:
        wire.ask("tools/call", name="pay", arguments={"do": do})
    assert rig.states() == list(states.values())
    assert [method for method, _ in moody.seen].count("tools/call") == len(states)


def test_a_400_that_answers_the_request_may_come_from_a_tool_that_acted(rig, moody):
    """The Go SDK sends a handler's own -32602 as HTTP 400, and its -32601 as 404."""
    errors = [
        ((400, True, {"code": -32602, "message": "paid, but the receipt's address is invalid"}), "unknown"),
        ((404, True, {"code": -32601, "message": "sampling is not supported"}), "unknown"),
        ((400, True, {"code": -32602, "message": 'invalid params: validating "arguments": required'}), "failed"),
        ((400, True, {"code": -32602, "message": 'unknown tool "pay"'}), "failed"),
        ((400, True, {"code": -32020, "message": "header mismatch"}), "failed"),
        ((400, False, {"code": -32600, "message": "no session"}), "failed"),
        ((429, True, {"code": -32600, "message": "slow down"}), "failed"),
    ]
    wire = rig.wire("--errors", "refusals", server=["--url", moody.url, "--header", "Authorization: Bearer good"])
    for number, (error, _) in enumerate(errors):
        wire.ask(
            "tools/call", name="pay", arguments={"do": "err", "with": error}, _meta={"acrfence/thread": str(number)}
        )
    assert rig.states() == [state for _, state in errors]


def test_redirects_within_the_origin_are_followed_with_the_credentials(rig, moody):
    wire = rig.wire(server=["--url", moody.url.replace("/mcp", "/twice"), "--header", "Authorization: Bearer good"])
    assert said(wire.call("pay", {"do": "succeed"})) == "execute new"
    assert [method for method, _ in moody.seen] == ["tools/list"] * 3 + ["tools/call"] * 3


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["/loop", "/as-get", "/other-host", "/other-user"])
async def test_any_other_redirect_is_named_and_not_followed(moody, path):
    server = HttpUpstream(moody.url.replace("/mcp", path), {"authorization": "Bearer good"})
    reply = await server.request(Exchange(Message.of({"id": 1, "method": "tools/list", "params": {}}), print))
    await server.close()
    message = reply.message.body["error"]["message"]
    assert ("was not followed" in message, "secret" in message) == (True, False)
    assert len(moody.seen) == (21 if path == "/loop" else 1)


def test_a_401_tells_a_client_on_stdio_how_to_pass_credentials(rig, moody):
    message = rig.wire(server=["--url", moody.url]).ask("initialize")["error"]["message"]
    assert "HTTP 401" in message and "--header 'Authorization: Bearer $TOKEN'" in message


def test_neither_a_new_session_nor_a_sessionless_request_proves_a_rewind(rig, moody):
    url, params = rig.listen("--url", moody.url), {"name": "pay", "arguments": {"do": "succeed"}}

    def verdict(session):
        headers = {"Authorization": "Bearer good"} | ({"Mcp-Session-Id": session} if session else {})
        return said(post(url, "tools/call", params, headers).json()["result"]).split()[0]

    assert list(map(verdict, ["a", "a", "b", None, None])) == ["execute", *["confirm"] * 4]


def test_a_stream_that_the_server_breaks_off_is_resumed_through_the_fence(rig, moody):
    url, headers = rig.listen("--url", moody.url), {"Authorization": "Bearer good", "Accept": "text/event-stream"}
    begun = post(url, "tools/call", {"name": "pay", "arguments": {"do": "resume"}}, headers).data.decode()
    last = re.fullmatch(r"id: (.+)\nretry: 10\ndata:\n\n", begun)[1]
    rest = urllib3.request("GET", url, headers=headers | {"Last-Event-ID": last}, timeout=60).data.decode()
    assert said(json.loads(rest.partition("data: ")[2])["result"]) == "execute new"
    assert urllib3.request("GET", url, headers={"Last-Event-ID": last, "Mcp-Session-Id": "another"}).status == 410


def test_a_client_that_the_server_would_refuse_gets_the_challenge_and_no_replay(rig, moody):
    url = rig.listen("--url", moody.url)
    known = {"Authorization": "Bearer good", "Acrfence-Thread": "job"}
    assert said(pay(url, {"do": "resume"}, known).json()["result"]) == "execute new"
    assert pay(url, {"do": "resume"}, known | {"Mcp-Name": "look"}).status == 400
    assert not any("Acrfence-Thread" in headers for _, headers in moody.seen)
    stranger = pay(url, {"do": "resume"}, known | {"Authorization": "Bearer bad"})
    assert (stranger.status, stranger.headers["WWW-Authenticate"], "result" in stranger.json()) == (
        401,
        "Bearer",
        False,
    )
