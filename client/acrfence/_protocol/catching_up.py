"""Catch-up: fetching the effects that a restored agent has had, but that its model cannot see."""

import dataclasses
import logging
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from acrfence._errors import FenceUnavailable, RequestRefused
from acrfence._protocol import admitting, request_bodies
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import Steps, sleep

_log = logging.getLogger("acrfence")


@dataclass(frozen=True, slots=True)
class MissedEffect:
    """`state` is committed or unknown. `verdict` is the replay, with the result or the message, and the receipt."""

    effect: str
    tool: str
    state: str
    arguments: Mapping[str, Any] = field(repr=False)
    request: str | None
    mark: str | None
    at: datetime
    verdict: Verdict


@dataclass(slots=True)
class CaughtUp:
    """The missed effects, oldest first, and the receipts to keep in place of those presented."""

    effects: list[MissedEffect]
    receipts: list[str] = field(repr=False)


def catch_up(
    client: Client,
    position: Call,
    requests: Collection[str] | None = None,
    *,
    marked: bool = False,
    wanted: Callable[[Mapping[str, Any]], bool] = lambda listed: True,
    usable: Callable[[MissedEffect], bool] = lambda missed: True,
) -> Steps[CaughtUp]:
    """What cannot be fetched stays forgotten, so that a repeat of it is still replayed or held.

    So does an effect whose listing is not `wanted`, and every effect from the first that is not `usable`.
    """
    caught, turn = CaughtUp([], list(position.receipts)), secrets.token_hex(12)
    try:
        for listed in (yield from _settled(client, position, requests, marked, wanted)):
            call = dataclasses.replace(
                position,
                tool=listed["tool"],
                arguments={},
                receipts=tuple(caught.receipts),
                path=(*position.path, (turn, listed["effect"])),
                catch_up=listed["effect"],
            )
            if verdict := (yield from _replayed(client, call)):
                if not usable(missed := _missed(listed, verdict)):
                    break
                caught.effects.append(missed)
                caught.receipts = verdict.receipts_after(caught.receipts)
                # The new receipt carries what was dropped. Sent again, it would drop what has just been caught up.
                hidden = [effect for effect in position.view.get("hidden", ()) if effect != missed.effect]
                position = dataclasses.replace(position, view={**position.view, "hidden": hidden, "dropped": ()})
    except (FenceUnavailable, RequestRefused) as error:
        _log.warning("Thread %r was not fully caught up. %s", position.thread, error)
    return caught


def listing(
    client: Client, position: Call, requests: Collection[str] | None = None, **options: bool
) -> Steps[dict[str, Any]]:
    """The fence's list of what a catch-up would fetch. It changes nothing."""
    if client.lenient:  # Observe mode changes no conversation, so there is nothing to wait for.
        return {"effects": [], "more": False}
    asked = {**client.declarations.for_catch_up(), **options}
    body = partial(request_bodies.for_catch_up, position, requests=requests, options=asked)
    return (yield from client.post_from(position, "/catch-ups", body))


def _settled(
    client: Client,
    position: Call,
    requests: Collection[str] | None,
    marked: bool,
    wanted: Callable[[Mapping[str, Any]], bool],
) -> Steps[list[Mapping[str, Any]]]:
    """The missed effects, once those that are running have ended and those that are unknown have been checked."""
    deadline, pause = time.monotonic() + client.wait_timeout, 0.05
    checked: set[tuple[str, int]] = set()
    while True:
        listed = yield from listing(client, position, requests, marked=marked)
        effects, changed = list(filter(wanted, listed.get("effects", []))), False
        for attempt in filter(None, (each.get("attempt") for each in effects)):
            if (which := (attempt["effect"], attempt["number"])) not in checked and time.monotonic() <= deadline:
                checked.add(which)
                changed |= yield from admitting.settle(
                    client, attempt, client.declarations.of(attempt["tool"]), deadline
                )
        if changed:
            continue
        ended = [each for each in effects if each["state"] != "running"]
        if len(ended) == len(effects) or time.monotonic() >= deadline:
            return ended
        yield sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(pause * 2, 1.0)


def _replayed(client: Client, call: Call) -> Steps[Verdict | None]:
    try:
        verdict = yield from client.ask(call)
    except RequestRefused as refusal:
        if refusal.code != "not_missed":
            raise
        return None
    return verdict if verdict.kind == "replay" else None


def _missed(listed: Mapping[str, Any], verdict: Verdict) -> MissedEffect:
    return MissedEffect(
        listed["effect"],
        listed["tool"],
        verdict.document.get("state", "committed"),
        verdict.document.get("arguments") or {},
        listed.get("request"),
        listed.get("mark"),
        datetime.fromisoformat(listed["at"]),
        verdict,
    )
