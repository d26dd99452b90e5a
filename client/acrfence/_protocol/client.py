"""One agent's requests to the fence. `Fence`, the adapters and the proxy share it, as `fence._client`.

It keeps no position: each `Call` names its thread and brings its receipts. Whatever waits is a generator of steps.

    verdict = follow(admitting.admit(client, call))   # or `await follow_async(...)`; raises Held, Blocked...
    if verdict.kind == "execute":
        result = follow(running.perform(client, verdict, lambda: tool(**verdict.arguments)))
    receipts = verdict.receipts_after(receipts)       # to be stored together with the result or the error

Where the tool runs elsewhere, call `running.begin` before it and `report` after it. A permit's lease is renewed until
it is reported or its Verdict is garbage, so keep the Verdict.
"""

import asyncio
import logging
import math
import os
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from acrfence._context import monitor
from acrfence._errors import Blocked, FenceError, FenceUnavailable, InvalidArguments, RequestRefused
from acrfence._protocol import privacy, receipts, request_bodies, stand_ins
from acrfence._protocol.call import Call, Outcome, Verdict
from acrfence._protocol.declarations import Declaration, Declarations
from acrfence._protocol.http import Http, signed_body
from acrfence._protocol.keys import AgentKey
from acrfence._protocol.leases import Lease, Renewer, moment
from acrfence._protocol.offload import Offload
from acrfence._protocol.outbox import Outbox
from acrfence._protocol.spool import Spool
from acrfence._protocol.steps import Step, Steps
from acrfence._protocol.trial import Trial
from acrfence._protocol.undos import Tools

_log = logging.getLogger("acrfence")

_LONG_POLL_SECONDS = 55


class Client:
    """One agent's signed requests, leases and spool."""

    def __init__(
        self,
        url: str,
        key: AgentKey,
        spool: Path,
        *,
        timeout: float,
        retry_for: float,
        wait_timeout: float,
        background: bool = False,
        trial: bool = False,
        error_messages: bool = True,
        digest_key: bytes | None = None,
    ) -> None:
        self.monitor = monitor.from_environment()
        self.offload, self.declarations, self.tools = Offload(), Declarations(), Tools()
        self._http = Http(url, key.authorization, timeout)
        self.url, self.key_id = self._http.url, key.id
        self._retry_for, self.wait_timeout, self.timeout = retry_for, wait_timeout, timeout
        self._background, self._error_messages, self._digest_key = background, error_messages, digest_key
        self._outbox = Outbox(self._http, Spool(spool, key.id), self.offload, retry_for)
        self._trial = Trial() if trial else None
        self._renewer = Renewer()
        # Reports that cancelled callers left to be made, each with its thread, whose next call waits for them.
        self._left_behind: dict[Future[None], str] = {}
        _CLIENTS.add(self)

    @property
    def lenient(self) -> bool:
        """Whether the fence is known to stop nothing, so that no call need wait for it."""
        return self._trial is not None and self._trial.on

    def excuses(self) -> Steps[bool]:
        """Whether a call that cannot be put to the fence runs all the same, as it does in a trial."""
        if not (self._trial and self._trial.worth_claiming):
            return False
        body = request_bodies.for_catch_up(Call("trial", "", {}), (), {"trial": True})
        send = partial(self._http.send, "POST", "/catch-ups", body, retry_until=self._retry_until())
        with suppress(FenceError):
            yield self.offload.step(partial(self._trial.claim, send))
        return self.lenient

    def ask(self, call: Call) -> Steps[Verdict]:
        """One verdict, of any kind."""
        pending = [report for report, thread in self._left_behind.copy().items() if thread == call.thread]
        if pending and not self.lenient:  # Until a permit is given back, the fence takes it for a forgotten effect.
            yield self.offload.step(partial(wait, pending, self.timeout))
        asking = partial(self._ask, call, self._retry_until())
        try:
            verdict: Verdict = yield self.offload.step(asking, partial(self._give_back, call.thread))
        except (Blocked, InvalidArguments, RequestRefused) as error:
            if not (yield from self.excuses()):
                raise
            _log.warning("A call runs without the fence, as a trial allows. %s", error)
            return Verdict.unfenced(call, self.declarations.of(call.tool, call.declared))
        return verdict

    def ask_to_undo(self, held: Call, review: str) -> Steps[Verdict]:
        """The permit for the next undo that this approval asks for, or a `wait` if there is none for this process."""
        asking = partial(self._ask_to_undo, held, review, self._retry_until())
        permit: Verdict = yield self.offload.step(asking, partial(self._give_back, held.thread))
        return permit

    def post(self, route: str, body: bytes) -> Steps[dict[str, Any]]:
        reply: dict[str, Any] = yield self.offload.step(
            partial(self._http.send, "POST", route, body, retry_until=self._retry_until())
        )
        return reply

    def post_from(
        self, position: Call, route: str, body: Callable[[list[str]], bytes], within: float | None = None
    ) -> Steps[dict[str, Any]]:
        """Post what `body` makes of this position's receipts, after any reports that its thread has waiting.

        With `within`, it tries once and gives up after so many seconds.
        """
        until = 0 if within else self._retry_until()

        def send() -> dict[str, Any]:
            sent = body(self._presented(position, until))
            return self._http.send("POST", route, sent, retry_until=until, timeout=within)

        try:
            reply: dict[str, Any] = yield self.offload.step_within(send, within) if within else self.offload.step(send)
        except TimeoutError:
            raise FenceUnavailable(f"The fence at {self.url} did not answer in time.") from None
        return reply

    def report(self, verdict: Verdict, outcome: Outcome, result: Any = None, **details: Any) -> Steps[None]:
        """Never raises an Exception: a report that cannot be sent is spooled. `details` are as in `for_report`."""
        verdict.outcome = outcome
        if verdict.lease is None:
            return
        send = partial(self._report, verdict, outcome, result, **details)

        async def send_despite_cancellation() -> None:
            sending = self.offload.start(send)
            try:
                await asyncio.shield(asyncio.wrap_future(sending))
            except asyncio.CancelledError:
                self._leave_behind(sending, verdict.call.thread)
                raise

        yield Step(send, send_despite_cancellation)

    def report_soon(self, verdict: Verdict, outcome: Outcome, result: Any = None, **details: Any) -> None:
        """Report in the background, for a task that is being cancelled and may not wait."""
        verdict.outcome = outcome
        if verdict.lease:
            sending = self.offload.start(partial(self._report, verdict, outcome, result, **details))
            self._leave_behind(sending, verdict.call.thread)

    def review(self, review: str, wait: float = 0, *, seen: str = "") -> Steps[dict[str, Any]]:
        """The review, as soon as it is decided or leaves the state `seen`, or after `wait` seconds."""

        def poll(wait: float) -> dict[str, Any]:
            seconds = math.ceil(min(wait, _LONG_POLL_SECONDS))
            route = f"/reviews/{quote(review, safe='')}?wait={seconds}" + (f"&state={seen}" if seen else "")
            return self._http.send("GET", route, retry_until=self._retry_until(), timeout=seconds + self._http.timeout)

        found: dict[str, Any] = yield Step(partial(poll, wait), partial(self.offload.poll, poll, wait))
        return found

    def fork(self, review: str, by: str | None = None, *, undo: bool = False) -> Steps[None]:
        body = signed_body({name: value for name, value in (("by", by), ("undo", undo)) if value})
        yield from self.post(f"/reviews/{quote(review, safe='')}/fork", body)

    def restored(self, thread: str, since: datetime | None = None) -> Steps[None]:
        fields = {"thread": thread} if since is None else {"thread": thread, "since": since.isoformat()}
        try:
            yield from self.post_from(Call(thread, "", {}), "/restores", lambda _: signed_body(fields))
        except FenceUnavailable as error:
            if not self.lenient:
                raise
            _log.warning("The restore of thread %r is not recorded, as a trial allows. %s", thread, error)

    def close(self) -> None:
        """Finish the reports under way, offer the spool once, and drop idle connections."""
        self.offload.close()
        self._outbox.close()
        self._http.close()

    def _retry_until(self) -> float:
        return time.monotonic() + (0 if self.lenient else self._retry_for)

    def _ask(self, call: Call, retry_until: float) -> Verdict:
        declared = self.declarations.of(call.tool, call.declared)
        declared.require_in(call.schema, call.tool)
        stand_ins.refuse(call.arguments, declared.private or ())
        private = privacy.Private(self._digest_key, declared.private, call.arguments) if declared.private else None
        body = b""

        def send(trial: bool) -> dict[str, Any]:
            nonlocal body
            body = request_bodies.for_call(call, self._presented(call, retry_until), declared, private, trial=trial)
            return self._http.send("POST", "/calls", body, retry_until=retry_until)

        asked = moment()
        try:
            reply = self._trial.ask(send) if self._trial else send(False)
            if reply is None:  # The tool runs, so a permit that the fence may yet grant must not be withdrawn.
                return Verdict.unfenced(call, declared)
            verdict = Verdict(call, reply, declared, private)
        except RequestRefused:
            raise
        except BaseException as error:
            if body and getattr(error, "_received", True):  # The fence may yet grant a permit that nobody has.
                self._outbox.withdraw(call.thread, body)
            if isinstance(error, FenceUnavailable):
                error.args = (f"{call.tool} was not run. {error}",)
            raise
        if verdict.permit_lapsed:
            self._outbox.withdraw(call.thread, body)
        if verdict.kind == "execute" and verdict.effect and verdict.receipt:
            self._keep_alive(verdict, asked)
        return verdict

    def _ask_to_undo(self, held: Call, review: str, retry_until: float) -> Verdict:
        body, asked = signed_body({"thread": held.thread, "review": review}), moment()
        try:
            reply = self._http.send("POST", "/undos", body, retry_until=retry_until)
        except FenceUnavailable as error:
            if error._received:
                self._outbox.withdraw(held.thread, body)
            error.args = (f"{held.tool} was not run. {error}",)
            raise
        if "done" not in reply:
            return Verdict(held, {"verdict": "wait", "reason": "undoing"})
        tool = reply["done"]["tool"]
        # What the tool declares of its errors says nothing of its undo's. Its private values stay out of their text.
        declared = Declaration(private=self.declarations.of(tool).private)
        call = Call(held.thread, f"undo:{tool}", {})
        permit = Verdict(call, {**reply, "verdict": "execute", "reason": "undoing"}, declared)
        self._keep_alive(permit, asked)
        return permit

    def _keep_alive(self, permit: Verdict, asked: tuple[float, float]) -> None:
        seconds = float(permit.document.get("lease_seconds", 30))
        permit.lease = Lease(self._http, str(permit.effect), str(permit.receipt), seconds, asked)
        self._renewer.add(permit.lease)

    def _presented(self, call: Call, retry_until: float) -> list[str]:
        """Deliver the thread's waiting reports, and give the call's receipts: merged, if they are too many to send."""
        self._outbox.flush(call.thread, call.receipts, retry_until)
        presented, most = receipts.proper(call.receipts), request_bodies.LIST_ITEMS
        while len(presented) > most:
            body = signed_body({"thread": call.thread, "receipts": presented[:most]})
            presented[:most] = [self._http.send("POST", "/receipts", body, retry_until=retry_until)["receipt"]]
        return presented

    def _report(self, verdict: Verdict, outcome: Outcome, result: Any = None, **details: Any) -> None:
        if (lease := verdict.lease) is None:
            return
        thread, end_lease, behind = verdict.call.thread, partial(self._renewer.discard, lease), False
        verdict.success_unreported = outcome == "committed" and not details.get("lost_write")
        try:
            body = request_bodies.for_report(verdict, outcome, result, self._error_messages, **details)
            behind = self._background or self.lenient
            if behind:
                self._outbox.report_behind(thread, lease.effect, body, lease.receipt, end_lease)
            elif self._outbox.report(thread, lease.effect, body):
                verdict.success_unreported = False
        finally:
            if not behind:
                end_lease()

    def _give_back(self, thread: str, asked: Future[Verdict]) -> None:
        """The caller was cancelled while it was asking, so any permit that comes will certainly not be used."""
        returned: Future[None] = Future()
        self._leave_behind(returned, thread)

        def give_back() -> None:
            try:
                if not asked.cancelled() and asked.exception() is None:
                    self._report(asked.result(), "failed")
            finally:
                returned.set_result(None)

        asked.add_done_callback(lambda _: self.offload.start(give_back))

    def _leave_behind(self, report: Future[None], thread: str) -> None:
        self._left_behind[report] = thread
        report.add_done_callback(lambda _: self._left_behind.pop(report, None))


def _reset_after_fork() -> None:
    """The child has none of the parent's threads, and must use none of its connections, locks or leases."""
    for client in _CLIENTS:
        client._http.close()
        for part in (client._outbox, client._renewer, client.offload):
            part.reset()
        client._left_behind.clear()


_CLIENTS: weakref.WeakSet[Client] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
