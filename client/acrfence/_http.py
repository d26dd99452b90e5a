"""Keep-alive requests to the fence's API, with bounded retries and problem documents as exceptions."""

import random
import time
from collections.abc import Callable
from typing import Any

import urllib3

from acrfence import _json, _monitor
from acrfence._errors import ConfigurationError, FenceUnavailable, RequestRefused

# Idle connections kept. More are opened when needed, so a long poll never makes a call queue.
_KEPT_CONNECTIONS = 128
_RETRYABLE = frozenset({408, 429, 500, 502, 503, 504})

Authorize = Callable[[str, str, bytes], str]


class Http:
    def __init__(self, url: str, authorize: Authorize, timeout: float) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query or parts.fragment:
            raise ConfigurationError("ACRFENCE_URL must look like http://host:port or https://host.")
        self.url, self.timeout, self._authorize = url.rstrip("/"), timeout, authorize
        self._root = (parts.path or "").rstrip("/") + "/api/v1"
        self.reset()

    def reset(self) -> None:
        """Start with no connections. A forked child must not share its parent's."""
        self._pool = urllib3.connection_from_url(self.url, maxsize=_KEPT_CONNECTIONS, retries=False)

    def close(self) -> None:
        pool = self._pool
        self.reset()
        pool.close()

    def send(
        self, method: str, route: str, body: bytes = b"", *, retry_until: float = 0, timeout: float | None = None
    ) -> dict[str, Any]:
        """Send these very bytes until an answer comes, or `retry_until` passes on the monotonic clock."""
        pause, attempts = 0.0, 0
        while True:
            attempts += 1
            asked_pause = 0.0
            try:
                response = self.open(method, route, body, timeout=timeout)
                if response.status not in _RETRYABLE:
                    return self.document(response)
                failure, asked_pause = self.failure(response), _retry_after(response)
            except FenceUnavailable as error:
                failure = error
            # The first retry is immediate: most often the server had closed an idle connection.
            sleep = max(asked_pause, pause * random.uniform(0.5, 1))
            # One retry is always made, since a lost answer may be a permit that only a retry can fetch.
            second_chance = attempts == 1 and retry_until and not sleep
            if time.monotonic() + sleep >= retry_until and not second_chance:
                raise failure
            time.sleep(sleep)
            pause = min(max(pause * 2, 0.05), 1.0)

    def open(
        self, method: str, route: str, body: bytes = b"", *, timeout: float | None = None, stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        """Make one attempt. Redirects are not followed."""
        target = self._root + route
        headers = {
            "Authorization": self._authorize(method, target.partition("?")[0], body),
            "Content-Type": "application/json",
            "User-Agent": "acrfence-python",
        }
        try:
            with _monitor.unseen():
                return self._pool.urlopen(
                    method,
                    target,
                    body or None,
                    headers,
                    redirect=False,
                    assert_same_host=False,
                    timeout=timeout or self.timeout,
                    preload_content=not stream,
                )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise FenceUnavailable(f"The fence at {self.url} cannot be reached ({cause}).") from error

    def document(self, response: urllib3.BaseHTTPResponse) -> dict[str, Any]:
        if not 200 <= response.status < 300:
            raise self.failure(response)
        document = _object(response.data or b"{}")
        if document is None:
            raise FenceUnavailable(f"The answer from {self.url} is not a fence's.", response.status)
        return document

    def failure(self, response: urllib3.BaseHTTPResponse) -> FenceUnavailable | RequestRefused:
        status, problem = response.status, _object(response.data) or {}
        detail = problem.get("detail") or problem.get("title") or f"HTTP {status} from {self.url}."
        if status in _RETRYABLE or status >= 500:
            return FenceUnavailable(f"The fence cannot answer now: {detail}", status)
        return RequestRefused(f"The fence refused the request: {detail}", status, str(problem.get("code", "refused")))


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        value = _json.loads(data)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    text = response.headers.get("Retry-After", "")
    return float(text) if text.isascii() and text.isdigit() else 0.0
