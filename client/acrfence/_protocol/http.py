"""Keep-alive requests to the fence's API, with bounded retries and problem documents as exceptions."""

import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote

import urllib3

from acrfence._context import monitor, process
from acrfence._errors import ConfigurationError, FenceUnavailable, RequestRefused
from acrfence._protocol import connections
from acrfence._values import exact_json
from acrfence._values.exact_json import Json
from acrfence._writes import unwatched

_RETRYABLE = frozenset({408, 429, 500, 502, 503, 504})
_API = "/api/v1"
_BODY_BYTES = 256 * 1024 * 1024
_CHUNK_BYTES = 64 * 1024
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
        self._pool = connections.Pool(parts)

    def close(self) -> None:
        self._pool.close()

    def send(
        self, method: str, route: str, body: bytes = b"", *, retry_until: float = 0, timeout: float | None = None
    ) -> dict[str, Any]:
        """Send these very bytes until a response comes, or `retry_until` passes on the monotonic clock.

        A request that is never to be sent twice has no `retry_until`, unless it is a GET.
        """
        pause, attempts, received = 0.0, 0, False
        again = bool(retry_until) or method == "GET"
        while True:
            attempts += 1
            asked_pause = 0.0
            try:
                with monitor.unseen(), unwatched(), self._opened(method, route, body, timeout, again=again) as response:
                    data = _whole_body(response)
                if response.status not in _RETRYABLE:
                    return self._document(response.status, data)
                failure, asked_pause = self._failure(response.status, data), _retry_after(response)
            except FenceUnavailable as error:
                failure = error
            received = received or _may_have_arrived(failure)
            failure._received = received
            # The first retry is immediate: most often the server had closed an idle connection.
            sleep = max(asked_pause, pause * random.uniform(0.5, 1))
            # One retry is always made, since a lost response may be a permit that only a retry can fetch.
            second_chance = attempts == 1 and retry_until and not sleep
            if time.monotonic() + sleep >= retry_until and not second_chance:
                raise failure
            time.sleep(sleep)
            pause = min(max(pause * 2, 0.05), 1.0)

    def stream(self, route: str) -> tuple[Mapping[str, str], Iterator[bytes]]:
        """The headers of a GET whose response is too large to hold, and its body in chunks."""

        def parts() -> Iterator[Any]:
            with self._opened("GET", route, b"", None, again=True) as response:
                if response.status != 200:
                    raise self._failure(response.status, _whole_body(response))
                yield urllib3.HTTPHeaderDict(response.headers.items())
                try:
                    yield from iter(lambda: response.read(_CHUNK_BYTES), b"")
                    if response.length:
                        raise OSError("the response is shorter than it said")
                except (HTTPException, OSError) as error:
                    raise FenceUnavailable(f"The download from {self.url} was cut off.") from error

        chunks = parts()
        return next(chunks), chunks

    @contextmanager
    def _opened(
        self, method: str, route: str, body: bytes, timeout: float | None, *, again: bool
    ) -> Iterator[HTTPResponse]:
        """A response whose body is still unread. A network error, here or in the block, is a FenceUnavailable."""
        # A gateway takes the URL's prefix off, so the path that is signed is the one that the fence sees.
        authorization = self._authorize(method, _API + route.partition("?")[0], body)
        path = quote(self._prefix + _API + route, safe="%/?&=:+,@", errors="replace")
        headers = {**_HEADERS, "Authorization": authorization}
        try:
            if not (authorization.isascii() and authorization.isprintable()):  # http.client's error would quote it.
                raise OSError("the request's authorization has characters that HTTP forbids")
            with self._pool.response(
                method, path, body, headers, timeout or self.timeout, may_repeat=again
            ) as response:
                yield response
        except (HTTPException, OSError) as error:
            self._pool.close()  # The other idle connections are likely to be no better.
            through = " through the proxy" if self._pool.proxy else ""
            raise FenceUnavailable(f"The fence at {self.url} cannot be reached{through} ({error}).") from error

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
    return not isinstance(failure.__cause__, connections.NeverConnected) and failure.status != 429


def _whole_body(response: HTTPResponse) -> bytes:
    """http.client takes a response that was cut off in its headers for an empty one, which would pass for a success."""
    framed = response.chunked or response.length is not None
    data = response.read(_BODY_BYTES)
    if response.length or response.read(1) or not (framed or (data and "content-length" not in response.headers)):
        raise OSError("the response is cut off, malformed or too large")
    return data


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        value = exact_json.loads(data)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _retry_after(response: HTTPResponse) -> float:
    text = response.headers.get("retry-after", "")
    return float(text) if text.isascii() and text.isdigit() else 0.0
