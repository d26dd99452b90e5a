"""Reads that the actions, the API and the console all use: a row by id, the policy, and earlier effects."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TypeVar
from uuid import UUID

from django.conf import settings
from django.db.models import Model, QuerySet

from fence.core.jsontext import Json
from fence.core.policy import Policy
from fence.core.types import Reason, State
from fence.db.scope import acting_for
from fence.errors import not_found
from fence.ids import parse_id
from fence.ledger.entries import payloads
from fence.models import Effect, PolicyVersion, Review, Tenant

_Row = TypeVar("_Row", bound=Model)

# What an effect is shown by; the encrypted columns can be megabytes each.
EFFECT_SUMMARY = ("id", "tenant", "thread", "slot", "entry", "tool", "state", "started", "lease_until", "attempts")


def one(rows: QuerySet[_Row], row_id: str | UUID, noun: str) -> _Row:
    row = rows.filter(pk=parse_id(row_id, noun)).first()
    if row is None:
        raise not_found(noun)
    return row


@lru_cache(maxsize=4096)
def policy_by_id(tenant_id: UUID, policy_id: UUID | None) -> Policy:
    """Cached by id: a version never changes, but its number can be reused after a restore from backup."""
    if policy_id is None:
        return Policy()
    with acting_for(tenant_id):
        return Policy.parse(json.loads(PolicyVersion.objects.of(tenant_id).get(id=policy_id).document))


def current_policy(tenant_id: UUID) -> Policy:
    return policy_by_id(tenant_id, Tenant.objects.values_list("policy_id", flat=True).get(id=tenant_id))


def policy_in(review: Review, policy: Policy) -> Policy:
    """The tenant's policy as it applies to the agent whose call this is."""
    return policy.for_agent(review.thread.agent.name) if policy.agents else policy


@dataclass(frozen=True)
class Prior:
    """An earlier effect, as people and models see it."""

    effect: UUID
    slot: int
    thread: int
    tool: str
    arguments: Json  # masked; None if erased
    state: State
    at: datetime


def priors(tenant_id: UUID, slots: list[int], most: int) -> list[Prior]:
    """The first `most` of these effects, oldest first."""
    shown = list(dict.fromkeys(slots))[:most]
    effects = list(Effect.objects.of(tenant_id).filter(slot__in=shown).only(*EFFECT_SUMMARY).order_by("started"))
    calls = payloads(tenant_id, [effect.entry_id for effect in effects])
    return [
        Prior(e.id, e.slot, e.thread_id, e.tool, calls.get(e.entry_id, {}).get("arguments"), e.state_now(), e.started)
        for e in effects
    ]


def effect_ids(tenant_id: UUID, slots: list[int]) -> list[UUID]:
    return list(Effect.objects.of(tenant_id).filter(slot__in=slots).order_by("started").values_list("id", flat=True))


def who_may_fork(review: Review, policy: Policy) -> str | None:
    """Who may approve without a reviewer: the "agent" (and so its application too), only the "caller", or nobody."""
    if any(ground.reason is not Reason.FORK for ground in review.shown()):
        return None
    tools = Effect.objects.of(review.tenant_id).filter(slot__in=review.slots).values_list("tool", flat=True)
    forks = policy_in(review, policy).forks([review.tool, *tools.distinct()])
    return forks if forks in ("agent", "caller") else None


def review_url(review_id: UUID) -> str:
    return f"{settings.ACRFENCE_PUBLIC_URL.rstrip('/')}/reviews/{review_id}"
