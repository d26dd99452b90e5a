"""The web application: sends each request down the cheapest path that can serve it."""

import asyncio
import os
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "acrfence_site.settings")
_django = get_wsgi_application()

from acrfence_site.runtime.web import bridge, requests  # noqa: E402
from acrfence_site.runtime.web.protocol import Message, Receive, Scope, Send  # noqa: E402
from acrfence_site.runtime.web.shares import Lane, Share  # noqa: E402
from console import consumers  # noqa: E402
from fence.api import polling  # noqa: E402
from fence.api.agent import app  # noqa: E402
from fence.api.authentication import claimed_owner  # noqa: E402


def _agents_share(environ: dict[str, Any]) -> Share:
    lane = Lane.REPORTS if environ["PATH_INFO"].startswith("/api/v1/effects/") else Lane.ORDINARY
    return Share(claimed_owner(environ.get("HTTP_AUTHORIZATION", "")), lane)


def _pages_share(environ: dict[str, Any]) -> Share:
    """Only the database knows the tenant of a token or a session, so each of those has a share of its own."""
    if environ["PATH_INFO"].startswith("/slack/"):  # Slack gives a click 3 seconds, and sends neither.
        return Share(environ["PATH_INFO"])
    authorization = environ.get("HTTP_AUTHORIZATION", "")
    return Share(claimed_owner(authorization) or authorization or environ.get("HTTP_COOKIE"))


# Agents, pages and health probes each have their own threads, so that a slow export cannot delay a call or a probe.
_agents = bridge.Bridge(app.wsgi, settings.ACRFENCE_AGENT_THREADS, "agents", _agents_share)
_pages = bridge.Bridge(_django, settings.ACRFENCE_WEB_THREADS, "pages", _pages_share)
_probes = bridge.Bridge(_django, 2, "probes")

_REFUSAL_SECONDS = 0.2
_PUBLIC_HOST = urlsplit(settings.ACRFENCE_PUBLIC_URL).netloc.encode()


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    """The ASGI entry point: HTTP requests, and the console's WebSockets."""
    if scope["type"] == "http":
        await requests.traced(_http, scope, receive, send)
    elif scope["type"] == "websocket":
        await consumers.application(scope, receive, send)


async def _http(scope: Scope, receive: Receive, send: Send) -> None:
    if app.serves(scope["method"], scope["path"]):
        await _agents(scope, receive, partial(_damped, send))
    elif polling.serves(scope):
        await polling.asgi(scope, receive, send)
    elif scope["path"] in ("/healthz", "/readyz"):
        # A load balancer asks by the node's own address, which is not among the allowed hosts.
        await _probes(scope | {"headers": [(b"host", _PUBLIC_HOST)]}, receive, send)
    elif scope["path"] == "/metrics":
        others = [header for header in scope["headers"] if header[0] != b"host"]
        await _pages(scope | {"headers": [*others, (b"host", _PUBLIC_HOST)]}, receive, send)
    else:
        await _pages(scope, receive, send)


async def _damped(send: Send, message: Message) -> None:
    """Delays each 429, so that a client that ignores its rate limit cannot keep a core busy with refusals."""
    if message.get("status") == HTTPStatus.TOO_MANY_REQUESTS:
        await asyncio.sleep(_REFUSAL_SECONDS)
    await send(message)
