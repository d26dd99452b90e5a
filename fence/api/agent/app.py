"""The routes of every guarded call, as a bare WSGI application with no middleware."""

import re
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from django.db import connection

from fence.api import rates
from fence.api.agent import latency
from fence.api.agent.routes import ROUTES, Reply
from fence.api.authentication import check_live, verify_attestation
from fence.api.problems import check_length, parse_object, problem_for
from fence.core import jsontext
from fence.errors import Refused, not_found

_TABLE = [(re.compile("/api/v1/" + re.sub(r"<str:(\w+)>", r"(?P<\1>[^/]+)", route.path)), route) for route in ROUTES]


def serves(method: str, path: str) -> bool:
    return method == "POST" and any(pattern.fullmatch(path) for pattern, _ in _TABLE)


def wsgi(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    """Serves a request that `serves` accepted. Every failure leaves as a problem document."""
    began = time.perf_counter()
    try:
        # This thread keeps its connection between requests, which spares a trip through the pool.
        connection.close_if_hung_up()  # type: ignore[attr-defined]
        length = check_length(environ.get("CONTENT_LENGTH"))
        reply = _handle(environ["PATH_INFO"], environ.get("HTTP_AUTHORIZATION", ""), environ["wsgi.input"].read(length))
        status, headers, body = 200, {"Content-Type": "application/json"}, jsontext.dumps(reply)
    except Exception as error:
        status, headers, body = problem_for(error)
        if not isinstance(error, Refused):
            connection.close()
    latency.observe(environ["PATH_INFO"].rpartition("/")[2], status, time.perf_counter() - began)
    start_response(f"{status} {HTTPStatus(status).phrase}", [*headers.items(), ("Content-Length", str(len(body)))])
    return [body]


def _handle(path: str, authorization: str, data: bytes) -> Reply:
    for pattern, route in _TABLE:
        if found := pattern.fullmatch(path):
            agent = verify_attestation(authorization, "POST", path, data)
            rates.charge(agent, reporting=route.reporting)
            try:
                return route.handler(agent, route.body.read(parse_object(data)), **found.groupdict())
            except Refused:
                # Actions check the key in their transaction, which a bad request never reaches.
                # The holder of a revoked key must hear that, and nothing else.
                check_live(agent)
                raise
    raise not_found("route")
