"""Waiting for a verdict that admits a call: for the same action elsewhere, for a check, a review or an undo."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from acrfence._context import tracing
from acrfence._errors import Denied, FenceError, FenceUnavailable, InFlight, RequestRefused
from acrfence._protocol import checks, privacy, request_bodies, stand_ins, undoing
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.declarations import Declaration
from acrfence._protocol.leases import running_here
from acrfence._protocol.steps import Step, Steps, sleep

_log = logging.getLogger("acrfence")

# Seconds of one long poll; the fence allows 55.
_POLL_SECONDS = 50
# Each verdict is an entry in the ledger, so a call that stays held asks ever less often, down to this.
_LONGEST_SILENCE_SECONDS = 800
# With every worker down, no event says that the analyzer's time is up.
_ANALYSIS_POLL_SECONDS = 2
_ANALYSIS_SECONDS = 120
_LATE_PERMITS = 3
_STILL_RUNNING = "This call was not run: an earlier attempt at the same action is still running. Try again later."


def admit(client: Client, call: Call, *, hold_timeout: float = 0) -> Steps[Verdict]:
    """Returns an `execute`, a `replay` or a `confirm`. Raises a Stopped for any other that outlasts its timeout."""
    with tracing.span("admit", call.thread, call.tool) as notes:
        return (yield from _ask_until_admitted(client, call, hold_timeout, notes))


def _ask_until_admitted(client: Client, call: Call, hold_timeout: float, notes: dict[str, Any]) -> Steps[Verdict]:
    limits = {"wait": client.wait_timeout, "analysing": max(_ANALYSIS_SECONDS, hold_timeout), "hold": hold_timeout}
    deadlines: dict[str, float] = {}
    pause, late, silence = 0.0, 0, _POLL_SECONDS
    checked: set[tuple[str, int]] = set()
    while True:
        verdict = yield from client.ask(call)
        notes.update(verdict=verdict.kind, reason=verdict.reason, effect=verdict.effect, review=verdict.review)
        if verdict.kind in ("replay", "confirm"):
            return verdict
        if verdict.kind == "execute":
            if (yield from _still_holds(client, verdict)):
                return verdict
            if (late := late + 1) == _LATE_PERMITS:
                raise FenceUnavailable("The fence answers too slowly: each permit had run out when it arrived.")
            continue
        if verdict.permit_lapsed and (late := late + 1) < _LATE_PERMITS:
            continue  # It never arrived, and has been withdrawn.
        if verdict.kind == "block":
            raise verdict.stopped()
        kind = "analysing" if verdict.reason == "analysing" else verdict.kind
        attempt = verdict.attempt
        in_doubt = attempt or verdict.reason == "outcome_unknown"
        if in_doubt and running_here(attempt["effect"] if attempt else verdict.effect):
            kind = "wait"  # Its lease lapsed while the fence was away. The next heartbeat takes the lease back.
        elif verdict.reason == "undoing" and verdict.review:
            if (yield from _undo_next(client, call, verdict.review)):
                continue
            kind = "wait"
        elif attempt and call.checks:
            declared = verdict.declared if attempt["tool"] == call.tool else client.declarations.of(attempt["tool"])
            which, until = (attempt["effect"], attempt["number"]), time.monotonic() + client.wait_timeout
            if which in checked or not (yield from settle(client, attempt, declared, until, verdict.private)):
                call = dataclasses.replace(call, checks=False)  # With no check to offer, the fence opens a review.
            checked.add(which)
            continue
        deadline = deadlines.setdefault(kind, time.monotonic() + limits[kind])
        if time.monotonic() >= deadline:
            is_running = kind == "wait" and verdict.reason not in ("counting", "undoing")
            raise verdict.stopped(_STILL_RUNNING, InFlight) if is_running else verdict.stopped()
        if kind != "wait" and verdict.review:
            yield from _await_review(client, verdict, verdict.review, deadline, silence)
            silence = min(silence * 2, _LONGEST_SILENCE_SECONDS)
        yield sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(max(pause * 2, 0.02), 2.0)


def settle(
    client: Client,
    offered: Mapping[str, Any],
    declared: Declaration,
    deadline: float,
    private: privacy.Private | None = None,
) -> Steps[bool]:
    """Run the check on an attempt that the fence offered, and post its finding. Returns whether the fence took one."""
    # A check that searched for a digest would find nothing, and so call a real action failed.
    if declared.check is None or stand_ins.has_digest(offered["arguments"]):
        return False
    started = datetime.fromisoformat(offered["started"])
    attempt = checks.Attempt(offered["tool"], offered["effect"], offered["arguments"], offered.get("key"), started)
    asking = (declared.check, attempt, client.timeout)
    route = f"/effects/{quote(attempt.effect, safe='')}/check"
    settled_at = time.monotonic() + float(offered.get("settles_in") or 0)
    while True:
        # The moment that counts is the check's start: a request may land while the provider is being read.
        too_early = time.monotonic() < settled_at
        finding = yield Step(partial(checks.run, *asking), partial(checks.run_async, *asking))
        if finding is None:
            return False
        if isinstance(finding, checks.Happened) or not too_early:
            body = request_bodies.for_finding(
                attempt.effect, offered["number"], finding, declared.settle_seconds, private
            )
            try:
                reply = yield from client.post(route, body)
            except RequestRefused as refusal:
                _log.warning("The finding on effect %s was not accepted. %s", attempt.effect, refusal)
                return False
            if reply.get("state") != "unknown" or not reply.get("settles_in"):
                return True
            settled_at = time.monotonic() + float(reply["settles_in"])
        if settled_at > deadline:
            return False
        yield sleep(max(0.0, settled_at - time.monotonic()) + 0.01)


def answer(client: Client, review: str, timeout: float) -> Steps[Mapping[str, Any] | None]:
    """The review once it no longer waits for anyone, or None after `timeout` seconds. Outlasts an absent fence."""
    deadline, seen = time.monotonic() + timeout, ""
    while True:
        found = yield from _watch(client, review, seen, min(max(0.0, deadline - time.monotonic()), _POLL_SECONDS))
        if found and found["state"] not in ("open", "analysing"):
            return found
        if time.monotonic() >= deadline:
            return None
        seen = found["state"] if found else seen
        yield sleep(0.05 if found else 1.0)


def _undo_next(client: Client, call: Call, review: str) -> Steps[bool]:
    """Returns False if the fence had no undo for this process to run."""
    permit = yield from client.ask_to_undo(call, review)
    if permit.kind == "execute" and (yield from _still_holds(client, permit)):
        yield from undoing.run(client, permit)
    return permit.kind == "execute"


def _still_holds(client: Client, verdict: Verdict) -> Steps[bool]:
    """Renew a permit that may have lapsed on its way here, or else give it back."""
    if (lease := verdict.lease) is None or lease.fresh:
        return True
    try:
        with suppress(FenceError):
            yield client.offload.step(lease.renew)
    except BaseException:
        client.report_soon(verdict, "failed")
        raise
    if not (fresh := lease.fresh):
        yield from client.report(verdict, "failed")
    return fresh


def _await_review(client: Client, verdict: Verdict, review: str, deadline: float, silence: float) -> Steps[None]:
    """Ends when the review moves, and after `silence` seconds regardless: its reasons may have gone."""
    analysing = verdict.reason == "analysing"
    seen = "analysing" if analysing else "open"
    until = min(deadline, time.monotonic() + silence)
    while (remaining := until - time.monotonic()) > 0:
        seconds = min(remaining, _ANALYSIS_POLL_SECONDS if analysing else _POLL_SECONDS)
        if (found := (yield from _watch(client, review, seen, seconds))) is None:
            until = min(deadline, time.monotonic() + silence)
        elif found["state"] == "denied":
            verdict.denial_message, verdict.for_user = found.get("denial_message"), found.get("for_user") or ""
            said = f" The reviewer says: {verdict.denial_message}" if verdict.denial_message else ""
            raise verdict.stopped(f"A person denied this call, so it was not run. Do not try it again.{said}", Denied)
        elif found["state"] == "expired":
            raise verdict.stopped("This call was not run: nobody answered its review in time.")
        elif found["state"] != seen:
            return
        yield sleep(0.05 if found else 1.0)


def _watch(client: Client, review: str, seen: str, seconds: float) -> Steps[Mapping[str, Any] | None]:
    """One long poll of a review whose state was `seen`. Gives None if the fence is away."""
    try:
        found = yield from client.review(review, seconds, seen=seen)
    except FenceUnavailable:
        return None
    return found if "state" in found else None
