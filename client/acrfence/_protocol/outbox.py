"""Delivering reports and withdrawals: at once if the fence takes them, and otherwise before their thread's next call.

The order matters within a thread only. So one message that cannot be delivered stops no other thread.
"""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from acrfence._errors import FenceError, FenceUnavailable, RequestRefused
from acrfence._protocol import request_bodies
from acrfence._protocol.http import Http, signed_body
from acrfence._protocol.keys import b64
from acrfence._protocol.offload import Offload, in_thread
from acrfence._protocol.spool import Entry, Kind, Spool

_log = logging.getLogger("acrfence")

# Seconds that a finished call keeps trying an absent fence before its report is left in the spool.
_RETRY_SECONDS = 2
# Seconds before a message that the fence itself failed on is offered again.
_REST_SECONDS = 60
# Seconds that a call spends on other threads' messages. A message younger than this is left to its own sender.
_FAVOUR_SECONDS = 1
# A report above this size may be too much for the link, so its outcome can go ahead of its result.
_LARGE_BYTES = 64 * 1024
# Such a result is sent slowly in the background, and dropped if it has not got through in an hour.
_RESULT_TIMEOUT_SECONDS = 600
_RESULT_KEPT_SECONDS = 3600


class Outbox:
    def __init__(self, http: Http, spool: Spool, offload: Offload, retry_for: float) -> None:
        self._http, self._spool, self._offload = http, spool, offload
        self._retry_for = min(retry_for, _RETRY_SECONDS)
        self.reset()

    def reset(self) -> None:
        self._spool.reset()
        # Entries that a thread of this process is delivering, each with the event of its end.
        self._busy: dict[Entry, threading.Event] = {}
        # The same events, by the receipt of the call that is being reported.
        self._reporting: dict[str, threading.Event] = {}
        self._resting: dict[Entry, float] = {}

    def report(self, thread: str, effect: str, body: bytes) -> bool:
        """Whether the report was delivered, and not spooled. Never raises an Exception."""
        entry, finished = Entry.new(thread, Kind.REPORT), False
        try:
            with suppress(FenceError):
                finished = self._deliver(entry, effect, body, time.monotonic() + self._retry_for)
        finally:
            if not finished:
                _log.warning("The outcome of effect %s is spooled until the fence takes it.", effect)
                self._spool.keep(entry, effect, body)
        return finished

    def report_behind(self, thread: str, effect: str, body: bytes, receipt: str, then: Callable[[], None]) -> None:
        """Write the report to the spool and return. Another thread delivers it, and calls `then`."""
        entry = Entry.new(thread, Kind.REPORT, sending=True)
        self._busy[entry] = self._reporting[receipt] = threading.Event()

        def deliver() -> None:
            try:
                if not self._deliver_now(entry, effect, body):
                    _log.warning("The outcome of effect %s is spooled until the fence takes it.", effect)
                    self._spool.keep(entry, effect, body)  # It may now stay for long, so it is flushed to the disk.
            finally:
                self._reporting.pop(receipt, None)
                self._release(entry)
                then()

        written = False
        try:
            written = self._spool.keep(entry, effect, body, flush=False)
        finally:
            if written:
                self._offload.start(deliver)
            else:
                deliver()

    def withdraw(self, thread: str, request: bytes) -> None:
        """Tell the fence that the answer to this request never came, so that a permit in it was not used."""
        body = signed_body({"thread": thread, "body_sha256": b64(hashlib.sha256(request).digest())})
        entry = Entry.new(thread, Kind.WITHDRAWAL, sending=True)
        self._spool.keep(entry, "", body, flush=False)
        # The fence has just failed to answer, so neither the caller nor the end of the process waits for this.
        in_thread(partial(self._offer_quietly, entry), daemon=True)

    def flush(self, thread: str, receipts: Iterable[str], retry_until: float) -> None:
        """Deliver what must come before a call in this thread, or raise. Then offer other threads' messages."""
        for receipt in receipts:
            if reported := self._reporting.get(receipt):  # Perhaps under another name, in a copied conversation.
                reported.wait()
        others = []
        for entry in self._spool.entries():
            if entry.kind != Kind.RESULT and entry.may_be_of(thread):
                while not self._offer(entry, retry_until):
                    if released := self._busy.get(entry):
                        released.wait()
            elif entry not in self._busy and not (entry.sending and entry.age < _FAVOUR_SECONDS):
                others.append(entry)
        self._offer_others(others)

    def close(self) -> None:
        """Offer everything once."""
        with suppress(FenceError):
            for entry in sorted(self._spool.entries(), key=lambda entry: entry.kind == Kind.RESULT):
                self._offer(entry, 0)

    def _offer_others(self, entries: list[Entry]) -> None:
        until = time.monotonic() + _FAVOUR_SECONDS
        for entry in entries:
            if time.monotonic() > until:
                return
            if self._rests(entry):
                continue
            if entry.kind == Kind.RESULT:
                in_thread(partial(self._offer_result, entry), daemon=True)
                continue
            try:
                self._offer(entry, 0, timeout=min(self._http.timeout, 2 * _FAVOUR_SECONDS), outcome_first=True)
            except FenceError:
                return

    def _offer_quietly(self, entry: Entry) -> None:
        with suppress(FenceError):
            self._offer(entry, time.monotonic() + self._retry_for)

    def _offer_result(self, entry: Entry) -> None:
        try:
            self._offer(entry, 0, timeout=_RESULT_TIMEOUT_SECONDS)
        except FenceError as error:
            self._resting[entry] = time.monotonic() + _REST_SECONDS
            if entry.age > _RESULT_KEPT_SECONDS:
                _log.warning("A result is dropped, as it could not be sent for an hour. %s", error)
                self._remove(entry)

    def _offer(
        self, entry: Entry, retry_until: float, *, timeout: float | None = None, outcome_first: bool = False
    ) -> bool:
        """Try to deliver a spooled message. Returns False, having done nothing, if another thread is delivering it."""
        if self._busy.setdefault(entry, mine := threading.Event()) is not mine:
            return False
        try:
            if not self._rests(entry) and (message := self._read(entry)):
                went_ahead = outcome_first and self._send_outcome_ahead(entry, *message, timeout)
                if went_ahead or self._deliver(entry, *message, retry_until, timeout):
                    self._remove(entry)
                else:
                    self._resting[entry] = time.monotonic() + _REST_SECONDS
        finally:
            self._release(entry)
        return True

    def _deliver_now(self, entry: Entry, effect: str, body: bytes) -> bool:
        with suppress(FenceError):
            if self._deliver(entry, effect, body, time.monotonic() + self._retry_for):
                self._remove(entry)
                return True
        return False

    def _deliver(
        self, entry: Entry, effect: str, body: bytes, retry_until: float, timeout: float | None = None
    ) -> bool:
        """Whether the message is finished with. Raises if the fence is away or does not accept the key."""
        try:
            return self._send(effect, body, retry_until, timeout)
        except FenceUnavailable:
            if self._send_outcome_ahead(entry, effect, body, timeout):
                return True
            raise

    def _send_outcome_ahead(self, entry: Entry, effect: str, body: bytes, timeout: float | None) -> bool:
        """Report without a large result, which follows in the background. The fence accepts a result later."""
        if entry.kind != Kind.REPORT or len(body) <= _LARGE_BYTES:
            return False
        bare = body
        while len(bare) > _LARGE_BYTES and (smaller := request_bodies.smaller(bare)):
            bare = smaller
        if not self._send(effect, bare, 0, timeout):
            return False
        _log.warning("The outcome of effect %s was reported without its large result, which is to follow.", effect)
        self._spool.keep(result := entry.as_kind(Kind.RESULT), effect, body)
        in_thread(partial(self._offer_result, result), daemon=True)
        return True

    def _send(self, effect: str, body: bytes, retry_until: float, timeout: float | None) -> bool:
        route = f"/effects/{quote(effect, safe='')}/outcome" if effect else "/withdrawals"
        try:
            self._http.send("POST", route, body, retry_until=retry_until, timeout=timeout)
        except FenceUnavailable as error:
            if error.status != 500:
                raise
            return False  # One report that breaks the fence must not stop every later call.
        except RequestRefused as refusal:
            if refusal.status == 401:
                raise
            if effect and refusal.status in (400, 413) and (smaller := request_bodies.smaller(body)):
                return self._send(effect, smaller, retry_until, timeout)
            what = f"The outcome of effect {effect}" if effect else "A withdrawal"
            _log.warning("%s was not accepted. %s", what, refusal)
            return refusal.code != "refused"  # Without a code it was a gateway that refused, not the fence.
        return True

    def _read(self, entry: Entry) -> tuple[str, bytes] | None:
        try:
            return self._spool.read(entry)
        except ValueError:
            _log.warning("%s is not a message that this version can send.", self._spool.directory / entry.name)
            self._resting[entry] = math.inf
            return None

    def _remove(self, entry: Entry) -> None:
        try:
            self._spool.remove(entry)
            self._resting.pop(entry, None)
        except OSError:
            self._resting[entry] = math.inf

    def _rests(self, entry: Entry) -> bool:
        return self._resting.get(entry, 0) > time.monotonic()

    def _release(self, entry: Entry) -> None:
        self._busy.pop(entry).set()
