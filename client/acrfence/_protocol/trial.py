"""A trial: while the fence only observes an agent, the agent's tools run even if the fence is away.

Only the fence knows whether it enforces an agent. So a process fails open only on the fence's own recent word, given to
that process. One that has just started, or has never got an answer, fails closed.
"""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from acrfence._errors import FenceUnavailable, RequestRefused

_log = logging.getLogger("acrfence")

# Seconds after a failure in which tools run without trying the fence.
_REST_SECONDS = 10
# Seconds between the claims of a trial that has been refused, in case the agent is observed again.
_CLAIM_AGAIN_SECONDS = 300


class Trial:
    """Its times are by the wall clock, since the monotonic one stands still while a serverless host is frozen."""

    def __init__(self) -> None:
        self._allowed_at = self._refused_at = self._away_at = -math.inf
        self._allowed_seconds = 0.0

    @property
    def on(self) -> bool:
        """Whether a call may run without a permit."""
        return _within(self._allowed_at, self._allowed_seconds)

    @property
    def worth_claiming(self) -> bool:
        """False for a while after a refusal, since each refused claim costs a call one more round trip."""
        return not _within(self._refused_at, _CLAIM_AGAIN_SECONDS)

    def ask(self, send: Callable[[bool], dict[str, Any]]) -> dict[str, Any] | None:
        """The reply to a call, or None if its tool is to run without one. `send` is told whether to claim the trial."""
        if self.worth_claiming:
            try:
                return self.claim(partial(send, True))
            except RequestRefused as refusal:
                if refusal.code != "not_observing":
                    raise
        return send(False)

    def claim(self, send: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        """Send a request that an enforcing fence refuses. Gives None if the fence is away and the trial is on."""
        if self.on and _within(self._away_at, _REST_SECONDS):
            return None
        asked = time.time()
        try:
            reply = send()
        except FenceUnavailable as error:
            if not self.on:
                raise
            self._away_at, why = time.time(), error.__cause__ or f"HTTP {error.status}"
            _log.warning("For %d seconds, tools run without the fence, as a trial allows: %s", _REST_SECONDS, why)
            return None
        except RequestRefused as refusal:
            if refusal.code == "not_observing" or refusal.status in (401, 403):
                self._allowed_seconds, self._refused_at = 0, time.time()
                _log.warning("The trial is over, so without a permit nothing runs. %s", refusal)
            raise
        if asked > self._refused_at:  # A reply that crossed with a refusal is out of date.
            self._allowed_at, self._allowed_seconds = asked, float(reply.get("trial_seconds", 0))
        return reply


def _within(moment: float, seconds: float) -> bool:
    return 0 <= time.time() - moment < seconds
