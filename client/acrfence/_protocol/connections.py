"""Kept-alive connections to the fence, direct or through the environment's proxy.

urllib3 opens each one, with its TLS and its tunnel, and http.client then speaks on it. Sent through urllib3's own pool,
a guarded call costs its caller about a third more CPU.
"""

import http.client
import time
import urllib.request
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig, port_by_scheme

from acrfence._errors import ConfigurationError

# Idle connections kept. More are opened when needed, so a long poll never makes a call queue.
_KEPT_CONNECTIONS = 128
# Load balancers and NAT gateways forget idle connections without a word, commonly after 60 seconds or more.
_IDLE_SECONDS = 30
# Some do so sooner. After this pause a connection is doubted, and its next response is not waited for as long.
_DOUBTED_AFTER_SECONDS = 1
_DOUBTED_TIMEOUT_SECONDS = 2
_PROXY_CONFIG = ProxyConfig(None, use_forwarding_for_https=False, assert_hostname=None, assert_fingerprint=None)


class NeverConnected(OSError):
    """The request was certainly not sent."""


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim response. http.client skips only 100, and would take a gateway's 103 for the fence's."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Connection(http.client.HTTPConnection):
    response_class = _FinalResponse
    auto_open = False
    answered_at = 0.0

    def exchange(
        self, method: str, target: str, body: bytes, headers: Mapping[str, str], timeout: float, patience: float
    ) -> http.client.HTTPResponse:
        """`patience` is the timeout for the response to begin."""
        sock = self.sock
        try:
            sock.settimeout(timeout)
            self.request(method, target, body or None, headers)
            if patience < timeout and not urllib3.util.wait_for_read(sock, patience):
                raise TimeoutError("the connection gave no sign of life")
            return self.getresponse()
        except BaseException:
            self.close()
            raise


class Pool:
    """It takes no lock, so a forked child can `close` it to drop its copies of the parent's connections."""

    def __init__(self, fence: urllib3.util.Url) -> None:
        self._idle: deque[_Connection] = deque()
        self._fence, self.proxy = fence, _proxy_for(fence)
        login = self.proxy and self.proxy.auth
        self._proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else {}

    @contextmanager
    def response(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str], timeout: float, *, may_repeat: bool
    ) -> Iterator[http.client.HTTPResponse]:
        """A response whose body is still unread. Only a request that `may_repeat` gives up on a doubted connection."""
        if self.proxy and self._fence.scheme == "http":  # The proxy forwards it, and needs the whole address.
            path, headers = f"http://{self._fence.netloc}{path}", {**headers, **self._proxy_headers}
        connection, response = self._take_idle(), None
        if connection and may_repeat and time.monotonic() - connection.answered_at > _DOUBTED_AFTER_SECONDS:
            try:
                response = connection.exchange(method, path, body, headers, timeout, _DOUBTED_TIMEOUT_SECONDS)
            except (TimeoutError, ConnectionError):
                self.close()  # Those that have been idle for longer are no better.
                connection = None
        connection = connection or self._connect(timeout)
        with response or connection.exchange(method, path, body, headers, timeout, timeout) as response:
            try:
                yield response
            except BaseException:
                connection.close()
                raise
            if response.isclosed() and connection.sock and len(self._idle) < _KEPT_CONNECTIONS:
                connection.answered_at = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        """Drop the idle connections. The pool stays usable."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.close()

    def _take_idle(self) -> _Connection | None:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # An idle connection has something to read only if the other end has closed it.
                recent = time.monotonic() - connection.answered_at < _IDLE_SECONDS
                if recent and not urllib3.util.wait_for_read(connection.sock, 0):
                    return connection
                connection.close()
        return None

    def _connect(self, timeout: float) -> _Connection:
        fence, proxy = self._fence, self.proxy
        kind = HTTPSConnection if "https" in (fence.scheme, proxy and proxy.scheme) else HTTPConnection
        opener = kind(*_address(proxy or fence), timeout=timeout, proxy=proxy, proxy_config=proxy and _PROXY_CONFIG)
        if proxy and fence.scheme == "https":
            opener.set_tunnel(str(fence.host), _address(fence)[1], self._proxy_headers, str(proxy.scheme))
        try:
            opener.connect()
        except (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError) as error:
            opener.close()
            raise NeverConnected(str(error.__cause__ or error)) from error
        connection = _Connection(*_address(fence))
        connection.sock, connection.default_port = opener.sock, port_by_scheme[str(fence.scheme)]
        return connection


def _address(url: urllib3.util.Url) -> tuple[str, int]:
    return str(url.host).strip("[]"), url.port or port_by_scheme[str(url.scheme)]


def _proxy_for(fence: urllib3.util.Url) -> urllib3.util.Url | None:
    proxies = urllib.request.getproxies_environment()
    if not (named := proxies.get(fence.scheme or "")) or _is_exempt(fence, proxies):
        return None
    try:
        proxy = urllib3.util.parse_url(named if "://" in named else f"http://{named}")
    except ValueError:
        proxy = urllib3.util.Url()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigurationError(f"{str(fence.scheme).upper()}_PROXY must look like http://host:port.")
    return proxy


def _is_exempt(fence: urllib3.util.Url, proxies: dict[str, str]) -> bool:
    """NO_PROXY lists hosts, domains and address ranges."""
    host = str(fence.host).strip("[]")
    if any(urllib.request.proxy_bypass_environment(name, proxies) for name in (fence.netloc, host)):  # type: ignore[attr-defined]
        return True
    return any(_is_within(host, each.strip()) for each in proxies.get("no", "").split(","))


def _is_within(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False
