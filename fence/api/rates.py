"""A token bucket for each agent, in each web process."""

import threading
import time
from uuid import UUID

from django.conf import settings

from fence.errors import Refused

_lock = threading.Lock()
_buckets: dict[tuple[UUID, bool], tuple[float, float]] = {}  # tokens left, and when they were counted


def charge(agent_id: UUID, *, reporting: bool = False) -> None:
    """Reports and heartbeats have a bucket of their own, so that a flood of calls cannot make leases lapse."""
    rate, burst = settings.ACRFENCE_RATE_PER_SECOND, settings.ACRFENCE_RATE_BURST
    with _lock:
        now = time.monotonic()
        tokens, counted = _buckets.get((agent_id, reporting), (burst, now))
        tokens = min(burst, tokens + (now - counted) * rate)
        allowed = tokens >= 1
        _buckets[agent_id, reporting] = (tokens - allowed, now)
    if not allowed:
        detail = f"This agent is past its rate limit of {rate} requests a second, with bursts of {burst}. Slow down."
        raise Refused(429, "rate_limited", detail)
