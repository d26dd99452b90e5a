"""The front for clients on Streamable HTTP: who may connect, and what may be posted."""

import asyncio
import hmac
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Protocol
from urllib.parse import urlsplit

import uvicorn

from acrfence._errors import ConfigurationError
from acrfence._proxy import messages
from acrfence._proxy.link import Reply, log, unless, until
from acrfence._proxy.messages import Malformed, Message
from acrfence._proxy.web import Event, Refusal, Visit

_PATH = "/mcp"
# With any other charset, the server could read other text than we did.
_JSON = re.compile(r'application/json\s*(;\s*charset="?utf-8"?\s*)?', re.IGNORECASE)


class Backend(Protocol):
    async def serve(self, visit: Visit, body: bytes, parsed: Message | list[Message] | None) -> None: ...

    async def close(self) -> None: ...


async def serve(backend: Backend, host: str, port: int, token: str | None, stop: asyncio.Event) -> int:
    if not (token or _is_loopback(host)):
        raise ConfigurationError(f"Listening on {host} needs ACRFENCE_PROXY_TOKEN, since replays hold results.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}:{port} ({error.strerror}).") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    door = _Door(backend, token, stop)
    config = uvicorn.Config(door, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=2)
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    log.info("Listening at http://%s:%d%s", f"[{host}]" if ":" in host else host, listener.getsockname()[1], _PATH)
    try:
        await until(stop, running)
        server.should_exit = True
        await running
    finally:
        await backend.close()
    return 0


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command handles them, since it has reports to send before it exits.


class _Door:
    def __init__(self, backend: Backend, token: str | None, stop: asyncio.Event) -> None:
        self._backend, self._token, self._stop = backend, token, stop

    async def __call__(
        self, scope: Event, receive: Callable[[], Awaitable[Event]], send: Callable[[Event], Awaitable[None]]
    ) -> None:
        visit = Visit(scope, receive, send)
        try:
            self._check(visit)
            body = await visit.body() if visit.method == "POST" else b""
            parsed = messages.from_client(body) if visit.method == "POST" else None
            _check_method_header(visit, parsed)
            watching = asyncio.create_task(visit.watch())
            try:
                await unless(self._stop, unless(visit.gone, self._backend.serve(visit, body, parsed)))
            finally:
                watching.cancel()
        except Refusal as refusal:
            await visit.reply(refusal.reply, [("allow", "GET, POST, DELETE")] if refusal.reply.status == 405 else [])
        except Malformed as error:
            await visit.reply(Reply(error.reply, 400))
        if not visit.started:
            await visit.start(503)
        await visit.end()

    def _check(self, visit: Visit) -> None:
        headers = visit.headers
        # A web page can reach loopback, under its own name too by rebinding that. It cannot know the token.
        if "origin" in headers and not _is_loopback(_host_of(headers["origin"])):
            raise Refusal(403, "Requests from that origin are not allowed.")
        if self._token is None and not _is_loopback(_host_of(f"//{headers.get('host', '')}")):
            raise Refusal(403, "The Host header must name this machine's loopback.")
        if self._token and not hmac.compare_digest(headers.get("acrfence-token", "").encode(), self._token.encode()):
            raise Refusal(403, "The Acrfence-Token header is missing or wrong.")
        if visit.path.rstrip("/") != _PATH:
            raise Refusal(404, f"The endpoint is {_PATH}.")
        if visit.method not in ("GET", "POST", "DELETE"):
            raise Refusal(405, "Use GET, POST or DELETE.")
        if visit.method == "POST" and not _JSON.fullmatch(headers.get("content-type", "")):
            raise Refusal(415, "The body must be application/json, in UTF-8.")


def _check_method_header(visit: Visit, parsed: Message | list[Message] | None) -> None:
    """A server that routes on the header must not take for a call what we did not."""
    single = parsed if isinstance(parsed, Message) else None
    claims_call = messages.folded(messages.CALL) in messages.folded(visit.headers.get("mcp-method", ""))
    if claims_call and not (single and single.method == messages.CALL):
        raise Refusal(
            400,
            "The Mcp-Method header does not match the body.",
            single.id if single else None,
            messages.HEADER_MISMATCH,
        )


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
