"""`GET /reviews/{id}?wait=`, as an ASGI application that holds no thread and no connection while it waits."""

import asyncio
import contextlib
import math
import random
import re
from collections.abc import Awaitable, Callable, Container
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import parse_qs

from channels.layers import get_channel_layer
from django.db import connection

from fence import live
from fence.actors import Actor, Attested
from fence.api.authentication import check_live, is_attestation, verify_bearer
from fence.api.problems import problem_for
from fence.api.rest import identify_agent
from fence.api.views import reviews
from fence.core import jsontext, limits
from fence.core.types import UNDECIDED
from fence.db.scope import acting_for
from fence.errors import invalid
from fence.ids import parse_id

_Result = TypeVar("_Result")
_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]

_ROUTE = re.compile(r"/api/v1/reviews/([^/]+)")
_RECHECK_SECONDS = 15  # on average, in case an event was lost
_readers = ThreadPoolExecutor(2, "review-poll")  # few, so that a crowd of waiters cannot starve calls


def serves(scope: _Message) -> bool:
    if scope["type"] != "http" or scope["method"] != "GET":
        return False
    return b"wait=" in scope["query_string"] and _ROUTE.fullmatch(scope["path"]) is not None


async def asgi(scope: _Message, receive: _Receive, send: Callable[[_Message], Awaitable[None]]) -> None:
    authorization = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
    try:
        caller = await _in_thread(_identify, authorization, scope["path"])
        review_id = scope["path"].rpartition("/")[2]
        query = parse_qs(scope["query_string"].decode("latin-1"))
        await _wait(caller, review_id, _seconds(query), query.get("state", UNDECIDED), receive)
        body = await _in_thread(_present, caller, review_id, authorization)
        status, headers = 200, {"Content-Type": "application/json"}
    except Exception as error:
        status, headers, body = problem_for(error, "Attestation, Bearer")
    fields = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": body})


async def _wait(
    caller: Actor | Attested, review_id: str, seconds: float, states: Container[str], receive: _Receive
) -> None:
    if not seconds:
        return
    layer, loop = get_channel_layer(), asyncio.get_running_loop()
    group = live.review_group(parse_id(review_id, "review"))
    deadline, channel = loop.time() + seconds, await layer.new_channel()
    # Listen first and read second, or a decision between the two would be missed.
    await _quietly(layer.group_add(group, channel))
    gone = asyncio.ensure_future(_disconnected(receive))
    try:
        first = seen = await _in_thread(_glance, caller, review_id)
        expected = first[0] in UNDECIDED and first[0] in states
        while expected and seen == first and loop.time() < deadline and not gone.done():
            pause = min(deadline - loop.time(), _RECHECK_SECONDS * random.uniform(0.5, 1.5))
            event = asyncio.ensure_future(_event(layer, channel, pause))
            await asyncio.wait((event, gone), timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            event.cancel()
            seen = await _in_thread(_glance, caller, review_id)
    finally:
        gone.cancel()
        await _quietly(layer.group_discard(group, channel))


async def _event(layer: Any, channel: str, pause: float) -> None:
    try:
        await layer.receive(channel)
    except Exception:
        await asyncio.sleep(pause)


async def _quietly(step: Awaitable[None]) -> None:
    """With the channel layer down, waiting falls back on reading again."""
    with contextlib.suppress(Exception):
        await asyncio.wait_for(step, 5)


async def _disconnected(receive: _Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _seconds(query: dict[str, list[str]]) -> float:
    try:
        seconds = float(query.get("wait", ["0"])[-1])
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise invalid("`wait` must be a number of seconds, 0 or more.")
    return min(seconds, limits.LONG_POLL_SECONDS)


def _identify(authorization: str, path: str) -> Actor | Attested:
    if is_attestation(authorization):
        return identify_agent(authorization, "GET", path, b"")
    return verify_bearer(authorization)


def _glance(caller: Actor | Attested, review_id: str) -> tuple[str, str]:
    with acting_for(caller.tenant_id):
        review = reviews.find(caller, review_id)
        return review.state_now(), review.fingerprint


def _present(caller: Actor | Attested, review_id: str, authorization: str) -> bytes:
    # The key or token may have been revoked during the wait.
    if isinstance(caller, Attested):
        check_live(caller)
    else:
        verify_bearer(authorization)
    with acting_for(caller.tenant_id):
        return jsontext.dumps(reviews.present(caller, reviews.find(caller, review_id)))


async def _in_thread(work: Callable[..., _Result], *arguments: Any) -> _Result:
    def run() -> _Result:
        try:
            return work(*arguments)
        finally:
            connection.close()

    return await asyncio.get_running_loop().run_in_executor(_readers, run)
