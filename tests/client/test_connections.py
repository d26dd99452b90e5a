"""The SDK behind proxies, gateways with a path prefix, and balancers that forget idle connections."""

import base64
import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest
from urllib3.util import parse_url

from acrfence import ConfigurationError, FenceUnavailable
from acrfence._protocol import connections
from acrfence._protocol.http import Http
from tests.client.test_http import SIZED, answering, tls_context
from tests.client.world import bank
from tests.support.server import free_port

pytestmark = pytest.mark.usefixtures("one_job")


class Middlebox(socketserver.ThreadingTCPServer):
    """Passes each connection to one loopback port, after `rewrite`. It answers CONNECT, as a proxy does."""

    daemon_threads = True

    def __init__(self, port, rewrite=lambda data: data, tls=None):
        super().__init__(("127.0.0.1", 0), _Pipe)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port, self.rewrite, self.heard, self.epoch = port, rewrite, [], 0
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def forget_connections(self):
        self.epoch += 1

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        box, epoch = self.server, self.server.epoch
        with socket.create_connection(("127.0.0.1", box.port)) as upstream, suppress(OSError):
            threading.Thread(target=self._back, args=(upstream,), daemon=True).start()
            while data := self.request.recv(65536):
                box.heard.append(data)
                if data.startswith(b"CONNECT "):
                    self.request.sendall(b"HTTP/1.1 200 Established\r\n\r\n")
                elif epoch == box.epoch:
                    upstream.sendall(box.rewrite(data))

    def _back(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.request.sendall(data)


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_https_goes_through_a_tunnel_with_the_proxy_s_password(tmp_path, monkeypatch):
    tls, pem = tls_context(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    with answering([SIZED, SIZED], tls=tls) as direct, Middlebox(int(direct.url.rpartition(":")[2])) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:p%40ss@{proxy.address}")
        http = Http(direct.url, lambda *_: "Bearer x", 20)
        assert [http.send("GET", "/x"), http.send("GET", "/x")] == [{"a": 1}] * 2
        http.close()
    assert proxy.heard[0].startswith(f"CONNECT {direct.url.removeprefix('https://')} ".encode())
    assert base64.b64encode(b"ann:p@ss") in proxy.heard[0]
    assert b"Bearer" not in b"".join(proxy.heard)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_proxy_itself_may_speak_tls(tmp_path, monkeypatch, scheme):
    tls, pem = tls_context(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    with answering([SIZED, SIZED], tls=tls if scheme == "https" else None) as direct:
        port = int(direct.url.rpartition(":")[2])
        with Middlebox(port, tls=tls) as proxy:
            monkeypatch.setenv(f"{scheme}_proxy", f"https://localhost:{proxy.server_address[1]}")
            http = Http(direct.url, lambda *_: "Bearer x", 20)
            assert [http.send("GET", "/x"), http.send("GET", "/x")] == [{"a": 1}] * 2
            http.close()
    assert proxy.heard[0].startswith(b"CONNECT " if scheme == "https" else b"GET http://")


def test_plain_http_is_forwarded_by_its_own_proxy(world, live, monkeypatch):
    with Middlebox(live.port) as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        assert bank(world.fence())[0]("Bob") == {"payment": 1}
    assert proxy.heard[0].startswith(f"POST {world.url}/api/v1/calls ".encode())


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("https://fence.corp.example", "", True),
        ("https://fence.corp.example", "other.example, .corp.example", False),
        ("https://fence.corp.example", "orp.example", True),
        ("https://fence.corp.example:8443", "fence.corp.example:8443", False),
        ("https://fence.corp.example", "*", False),
        ("https://10.1.2.3", "10.0.0.0/8", False),
        ("https://[::1]:8443", "::1", False),
        ("http://fence.corp.example", "", False),
    ],
)
def test_no_proxy_names_hosts_domains_and_ranges(monkeypatch, url, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (connections.Pool(parse_url(url)).proxy is not None) is proxied


def test_a_proxy_that_is_malformed_or_away_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://ann:hunter2@127.0.0.1:9")
    with pytest.raises(ConfigurationError, match=r"^HTTPS_PROXY must look like http://host:port\.$"):
        Http("https://localhost", lambda *_: "", 1)
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(FenceUnavailable, match="proxy") as raised:
        Http("https://localhost", lambda *_: "", 1).send("GET", "/x")
    assert "hunter2" not in str(raised.value)


def test_a_path_prefix_works_behind_a_gateway_that_takes_it_off(world, live):
    with Middlebox(live.port, lambda data: data.replace(b" /tools/fence/api/", b" /api/")) as gateway:
        assert bank(world.fence(f"http://{gateway.address}/tools/fence/"))[0]("Bob") == {"payment": 1}
    assert gateway.heard[0].startswith(b"POST /tools/fence/api/v1/calls ")
    with pytest.raises(ConfigurationError, match="which the client adds"):
        world.fence(f"{world.url}/api/v1")


@pytest.mark.parametrize("limit", ["_IDLE_SECONDS", "_DOUBTED_AFTER_SECONDS"])
def test_a_connection_that_was_dropped_without_a_word_does_not_fail_the_call(world, live, monkeypatch, limit):
    with Middlebox(live.port) as balancer:
        pay, paid = bank(world.fence(f"http://{balancer.address}", timeout=3600, retry_for=0))
        pay("Bob")
        balancer.forget_connections()
        monkeypatch.setattr(connections, limit, 0.05)
        monkeypatch.setattr(connections, "_DOUBTED_TIMEOUT_SECONDS", 0.2)
        time.sleep(0.1)
        pay("Carol")
    assert (paid, world.states()) == (["Bob", "Carol"], ["committed"] * 2)
