"""One background thread that renews the leases of all running calls."""

import logging
import math
import os
import threading
import time
import weakref
from urllib.parse import quote

from acrfence._errors import RequestRefused
from acrfence._protocol.http import Http, signed_body

_log = logging.getLogger("acrfence")

# Seconds without a lease after which the thread ends. The next lease starts another.
_IDLE_SECONDS = 30


# The leases of all the fences in this process, by receipt, until their outcomes are reported.
_RUNNING: "weakref.WeakValueDictionary[str, Lease]" = weakref.WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNNING.clear)


def moment() -> tuple[float, float]:
    """Both clocks: the monotonic one stands still while a machine is suspended."""
    return time.monotonic(), time.time()


class Lease:
    def __init__(self, http: Http, effect: str, receipt: str, seconds: float, asked: tuple[float, float]) -> None:
        self._http, self.effect, self.receipt, self.seconds = http, effect, receipt, seconds
        self.lapsed = False
        self._count_from(asked)

    def renew(self) -> None:
        """Send one heartbeat. Raises a FenceError."""
        route, asked = f"/effects/{quote(self.effect, safe='')}/heartbeat", moment()
        timeout = min(self._http.timeout, max(self.seconds / 3, 1))
        try:
            reply = self._http.send("POST", route, signed_body({"receipt": self.receipt}), timeout=timeout)
        except RequestRefused as refusal:
            self.lapsed = refusal.status == 409
            raise
        self.seconds = float(reply.get("lease_seconds", self.seconds))
        self._count_from(asked)

    def _count_from(self, asked: tuple[float, float]) -> None:
        """The lease counts from when it was asked for, since the response may have been slow."""
        self._since = asked
        self.due = asked[0] + self.seconds / 3

    @property
    def fresh(self) -> bool:
        age = max(now - then for now, then in zip(moment(), self._since, strict=True))
        return not self.lapsed and age < self.seconds * 2 / 3


def running_here(effect: str | None) -> bool:
    """Whether this process, under any `Fence`, holds a permit for the effect and has yet to report on it."""
    return any((lease := held()) and lease.effect == effect for held in _RUNNING.valuerefs())


class Renewer:
    """Holds leases weakly, so a permit that is dropped without a report lapses."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._wake_at = math.inf
        self._running = False

    def add(self, lease: Lease) -> None:
        with self._changed:
            self._leases.add(lease)
            _RUNNING[lease.receipt] = lease
            if lease.due < self._wake_at:  # Most calls end before any renewal, and never wake the thread.
                self._wake_at = lease.due
                self._changed.notify()
            if not self._running:
                threading.Thread(target=self._run, name="acrfence-leases", daemon=True).start()
                self._running = True

    def discard(self, lease: Lease) -> None:
        with self._changed:
            self._leases.discard(lease)
            _RUNNING.pop(lease.receipt, None)

    def _run(self) -> None:
        while self._sleep():
            self._renew_due()

    def _sleep(self) -> bool:
        with self._changed:
            while (remaining := self._wake_at - time.monotonic()) > 0:
                if not self._changed.wait(min(remaining, _IDLE_SECONDS)) and self._wake_at == math.inf:
                    self._running = False
                    return False
            return True

    def _renew_due(self) -> None:
        with self._changed:
            leases = sorted(self._leases, key=lambda lease: lease.due)
        for lease in leases:
            if lease.due <= time.monotonic() and not lease.lapsed and lease in self._leases:
                lease.due = time.monotonic() + min(lease.seconds / 10, 1)  # The next try, should this one fail.
                try:
                    lease.renew()
                except Exception as error:
                    _log.debug("The lease of effect %s was not renewed: %s", lease.effect, error)
        with self._changed:
            self._wake_at = min((lease.due for lease in self._leases if not lease.lapsed), default=math.inf)
