"""Catch-up: fetching the effects that a restored agent has had, but that its model cannot see."""

import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from acrfence._errors import FenceUnavailable, RequestRefused
from acrfence._protocol import admitting, leases, request_bodies
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import Steps, sleep

_log = logging.getLogger("acrfence")

# A run waits this long for the fence. It is safe without its catch-up, since a repeat is still replayed or stopped.
_ANSWER_SECONDS = 1


@dataclass(frozen=True, slots=True)
class MissedEffect:
    """`state` is committed, unknown or undone. `verdict` has the result or the message, and the receipt.

    `form` is "result", or else says why the model gets the message instead: "notice", "no_result", "unknown" or
    "undone".
    """

    effect: str
    tool: str
    state: str
    form: str
    arguments: Mapping[str, Any] = field(repr=False)
    request: str | None
    at: datetime
    verdict: Verdict

    @property
    def notice(self) -> str | None:
        """The text to show in place of the result, if the result is not to be shown."""
        return None if self.form == "result" else self.verdict.message


@dataclass(slots=True)
class CaughtUp:
    """The missed effects, oldest first, and the receipts to keep if the model is shown every one of them."""

    effects: list[MissedEffect]
    receipts: list[str] = field(repr=False)


def catch_up(
    client: Client,
    position: Call,
    requests: Collection[str] | None = None,
    *,
    marked: bool = False,
    tools: Collection[str] | None = None,
    wanted: Callable[[Mapping[str, Any]], bool] = lambda listed: True,
    usable: Callable[[MissedEffect], bool] = lambda missed: True,
) -> Steps[CaughtUp]:
    """The effects of `requests` (or of any) that this position has forgotten. An absent fence gives none.

    An effect stays forgotten if it is not `wanted`, and so does every effect from the first that is not `usable`.
    """
    caught = CaughtUp([], list(position.receipts))
    try:
        listed = yield from _once_settled(client, position, requests, marked=marked, tools=tools)
    except (FenceUnavailable, RequestRefused) as error:
        _log.warning("Thread %r was not caught up. %s", position.thread, error)
        return caught
    for each in filter(wanted, listed):
        if not usable(missed := _missed(position, each)):
            break
        caught.effects.append(missed)
        caught.receipts = missed.verdict.receipts_after(caught.receipts)
    return caught


def listing(
    client: Client, position: Call, requests: Collection[str] | None = None, **options: Any
) -> Steps[dict[str, Any]]:
    """The fence's reply to one catch-up request. `options` are further fields of that request."""
    if client.lenient:  # Observe mode changes no conversation, so there is nothing to wait for.
        return {"effects": []}
    asked = {**client.declarations.for_catch_up(), **options, "requests": requests}
    body = partial(request_bodies.for_catch_up, position, options=asked)
    return (yield from client.post_from(position, "/catch-ups", body, within=_ANSWER_SECONDS))


def _once_settled(
    client: Client, position: Call, requests: Collection[str] | None, **options: Any
) -> Steps[list[Mapping[str, Any]]]:
    """The missed effects, once those that are running have ended and those that are unknown have been checked."""
    deadline, pause, final = time.monotonic() + client.wait_timeout, 0.05, False
    checked: set[tuple[str, int]] = set()
    while True:
        reply = yield from listing(client, position, requests, final=final, **options)
        attempts, running = reply.get("attempts") or [], bool(reply.get("running"))
        if final or not (attempts or running):
            return list(reply.get("effects", ()))
        for attempt in attempts:
            if leases.running_here(attempt["effect"]):
                running = True
            elif (which := (attempt["effect"], attempt["number"])) not in checked and time.monotonic() < deadline:
                checked.add(which)
                yield from admitting.settle(client, attempt, client.declarations.of(attempt["tool"]), deadline)
        final = not running or time.monotonic() >= deadline
        if not final:
            yield sleep(max(0.0, min(pause, deadline - time.monotonic())))
            pause = min(pause * 2, 1.0)


def _missed(position: Call, listed: Mapping[str, Any]) -> MissedEffect:
    call = dataclasses.replace(position, tool=listed["tool"])
    return MissedEffect(
        listed["effect"],
        listed["tool"],
        listed["state"],
        listed["form"],
        listed.get("arguments") or {},
        listed.get("request"),
        datetime.fromisoformat(listed["at"]),
        Verdict(call, {**listed, "verdict": "replay", "reason": "caught_up"}),
    )
