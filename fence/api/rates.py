"""A token bucket for each agent and each tenant, in each web process."""

import threading
import time
from uuid import UUID

from django.conf import settings

from fence.actors import Attested
from fence.errors import Refused

_TENANT_BURSTS = 4  # a tenant's burst, in agents' bursts

_lock = threading.Lock()
_buckets: dict[tuple[UUID, bool], tuple[float, float]] = {}  # tokens left, and when they were counted


def charge(agent: Attested, *, reporting: bool = False) -> None:
    """Reports and heartbeats have buckets of their own, so that a flood of calls cannot make leases lapse."""
    burst = settings.ACRFENCE_RATE_BURST
    # The agent's bucket comes first, so that its refused requests cost the tenant's other agents nothing.
    _take("agent", (agent.agent_id, reporting), settings.ACRFENCE_RATE_PER_SECOND, burst)
    _take("tenant", (agent.tenant_id, reporting), settings.ACRFENCE_TENANT_RATE_PER_SECOND, burst * _TENANT_BURSTS)


def _take(whose: str, bucket: tuple[UUID, bool], rate: float, burst: int) -> None:
    with _lock:
        now = time.monotonic()
        tokens, counted = _buckets.get(bucket, (burst, now))
        tokens = min(burst, tokens + (now - counted) * rate)
        allowed = tokens >= 1
        _buckets[bucket] = (tokens - allowed, now)
    if not allowed:
        detail = f"This {whose} is past its rate limit of {rate} requests a second, with bursts of {burst}. Slow down."
        raise Refused(429, "rate_limited", detail)
