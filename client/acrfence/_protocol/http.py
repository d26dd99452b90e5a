"""Keep-alive requests to the fence's API, with bounded retries and problem documents as exceptions."""

import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import urllib3
from urllib3 import BaseHTTPResponse

from acrfence._context import monitor, process
from acrfence._errors import ConfigurationError, FenceUnavailable, RequestRefused
from acrfence._protocol import connections
from acrfence._values import exact_json
from acrfence._values.exact_json import Json
from acrfence._writes import unwatched

_RETRYABLE = frozenset({408, 429, 500, 502, 503, 504})
_API = "/api/v1"
_BODY_BYTES = 256 * 1024 * 1024
_HEADERS = {"Content-Type": "application/json", "User-Agent": "acrfence-python"}

# Gives the Authorization header for a method, a path and a body.
Authorize = Callable[[str, str, bytes], str]


def signed_body(fields: Mapping[str, Json], context: Mapping[str, Json] | None = None) -> bytes:
    """A body for an agent to sign. It has a fresh nonce, and names the process."""
    context = {**(context or {}), "process": process.identity()}
    return exact_json.dumps({"nonce": secrets.token_urlsafe(16), **fields, "context": context})


class Http:
    """Requests to one fence, for an agent or an administrator. Redirects are not followed."""

    def __init__(self, url: str, authorize: Authorize, timeout: float) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query or parts.fragment:
            raise ConfigurationError("ACRFENCE_URL must look like http://host:port or https://host.")
        self.url, self.timeout, self._authorize = url.rstrip("/"), timeout, authorize
        self._prefix = (parts.path or "").rstrip("/")
        if self._prefix.endswith(_API):
            raise ConfigurationError(f"ACRFENCE_URL must not end with {_API}, which the client adds.")
        self._pool, self._forwarding = connections.new_pool(self.url)

    def reset(self) -> None:
        """Start with no connections. A forked child must not share its parent's."""
        # urllib3 drains a dropped pool under its queue's lock, which a thread of the parent may have held at the fork.
        self._pool.pool.__init__()  # type: ignore[misc]
        self._replace_pool()

    def close(self) -> None:
        self._replace_pool().close()

    def send(
        self, method: str, route: str, body: bytes = b"", *, retry_until: float = 0, timeout: float | None = None
    ) -> dict[str, Any]:
        """Send these very bytes until a response comes, or `retry_until` passes on the monotonic clock.

        A request that is never to be sent twice has no `retry_until`, unless it is a GET.
        """
        pause, attempts, received = 0.0, 0, False
        while True:
            attempts += 1
            asked_pause = 0.0
            try:
                with self._opened(method, route, body, timeout, again=bool(retry_until) or method == "GET") as response:
                    data = _whole_body(response)
                if response.status not in _RETRYABLE:
                    return self._document(response.status, data)
                failure, asked_pause = self._failure(response.status, data), _retry_after(response)
            except FenceUnavailable as error:
                failure = error
            received = failure._received = received or _may_have_arrived(failure)
            # The first retry is immediate: most often the server had closed an idle connection.
            sleep = max(asked_pause, pause * random.uniform(0.5, 1))
            # One retry is always made, since a lost response may be a permit that only a retry can fetch.
            second_chance = attempts == 1 and retry_until and not sleep
            if time.monotonic() + sleep >= retry_until and not second_chance:
                raise failure
            time.sleep(sleep)
            pause = min(max(pause * 2, 0.05), 1.0)

    def stream(self, route: str) -> BaseHTTPResponse:
        """A GET whose response is too large to hold."""
        with self._opened("GET", route, b"", None, again=True) as response:
            if response.status != 200:
                raise self._failure(response.status, response.data)
        return response

    def _replace_pool(self) -> urllib3.HTTPConnectionPool:
        """The old pool closes its connections once the requests that are using it have ended."""
        old, (self._pool, self._forwarding) = self._pool, connections.new_pool(self.url)
        return old

    @contextmanager
    def _opened(
        self, method: str, route: str, body: bytes, timeout: float | None, *, again: bool
    ) -> Iterator[BaseHTTPResponse]:
        """A response whose body is still unread. A network error, here or in the block, is a FenceUnavailable."""
        # A gateway takes the URL's prefix off, so the path that is signed is the one that the fence sees.
        authorization = self._authorize(method, _API + route.partition("?")[0], body)
        try:
            if not (authorization.isascii() and authorization.isprintable()):  # http.client's error would quote it.
                raise OSError("the request's authorization has characters that HTTP forbids")
            request = partial(self._request, method, route, body, authorization, timeout or self.timeout)
            with monitor.unseen(), unwatched():
                try:
                    with connections.doubting(again):
                        response = request()
                except connections.Stale:
                    self._replace_pool()  # Those that have been idle for longer are no better.
                    response = request()
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError | urllib3.exceptions.ProtocolError):
                self._replace_pool()
            through = " through the proxy" if self._pool.proxy else ""
            raise FenceUnavailable(
                f"The fence at {self.url} cannot be reached{through} ({error.__cause__ or error})."
            ) from error

    def _request(self, method: str, route: str, body: bytes, authorization: str, timeout: float) -> BaseHTTPResponse:
        base = self._prefix if self._forwarding is None else self.url
        return self._pool.urlopen(
            method,
            base + _API + route,
            body or None,
            {**_HEADERS, **(self._forwarding or {}), "Authorization": authorization},
            redirect=False,
            assert_same_host=False,
            timeout=timeout,
            preload_content=False,
        )

    def _document(self, status: int, data: bytes) -> dict[str, Any]:
        if not 200 <= status < 300:
            raise self._failure(status, data)
        if (document := _object(data or b"{}")) is None:
            raise FenceUnavailable(f"The answer from {self.url} is not a fence's.", status)
        return document

    def _failure(self, status: int, data: bytes) -> FenceUnavailable | RequestRefused:
        problem = _object(data) or {}
        detail = problem.get("detail") or problem.get("title") or f"HTTP {status} from {self.url}."
        if status in _RETRYABLE or status >= 500:
            return FenceUnavailable(f"The fence cannot answer now: {detail}", status)
        return RequestRefused(f"The fence refused the request: {detail}", status, str(problem.get("code", "refused")))


def _may_have_arrived(failure: FenceUnavailable | RequestRefused) -> bool:
    never_connected = isinstance(failure.__cause__, urllib3.exceptions.ConnectTimeoutError)  # A refusal is one too.
    return not never_connected and failure.status != 429


def _whole_body(response: BaseHTTPResponse) -> bytes:
    """urllib3 takes a response that was cut off in its headers for an empty one, which would pass for a success."""
    framed = response.chunked or response.length_remaining is not None
    with response:
        data = response.read(_BODY_BYTES, decode_content=False)
        if response.read(1, decode_content=False) or not (
            framed or (data and "content-length" not in response.headers)
        ):
            raise OSError("the response is cut off, malformed or too large")
    return data


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        value = exact_json.loads(data)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _retry_after(response: BaseHTTPResponse) -> float:
    text = response.headers.get("retry-after", "")
    return float(text) if text.isascii() and text.isdigit() else 0.0
