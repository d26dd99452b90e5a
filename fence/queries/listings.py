"""Reads that the actions, the API and the console all use: a row by id, the policy, and earlier effects."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, Model, OuterRef, QuerySet, Subquery

from fence.core.jsontext import Json
from fence.core.policy import Policy
from fence.core.types import UNDONE, Reason, State
from fence.db.scope import acting_for
from fence.errors import not_found
from fence.ids import parse_id
from fence.ledger.entries import payloads
from fence.models import Effect, PolicyVersion, Review, Tenant
from fence.models.effects import OF_CALLS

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
    state: str  # a `State`, or UNDONE
    at: datetime


def priors(tenant_id: UUID, slots: list[int], most: int) -> list[Prior]:
    """The first `most` of these effects, oldest first."""
    shown = list(dict.fromkeys(slots))[:most]
    rows = Effect.objects.of(tenant_id).filter(slot__in=shown).only(*EFFECT_SUMMARY).order_by("started")
    effects = list(with_undos(rows, tenant_id))
    calls = payloads(tenant_id, [effect.entry_id for effect in effects])
    states = {e.slot: UNDONE if e.undone else e.state_now() for e in effects}
    return [
        Prior(e.id, e.slot, e.thread_id, e.tool, calls.get(e.entry_id, {}).get("arguments"), states[e.slot], e.started)
        for e in effects
    ]


def with_undos(rows: QuerySet[Effect], tenant_id: UUID) -> Any:
    """Gives each effect `undone`, and `undoes`: the id of the effect that it is the undo of, or None."""
    other = Effect.objects.of(tenant_id).filter(slot=-OuterRef("slot"))
    undone = Exists(other.exclude(OF_CALLS).filter(state=State.COMMITTED))
    return rows.annotate(undone=undone, undoes=Subquery(other.filter(OF_CALLS).values("id")))


def effect_ids(tenant_id: UUID, slots: list[int]) -> list[UUID]:
    return list(Effect.objects.of(tenant_id).filter(slot__in=slots).order_by("started").values_list("id", flat=True))


def who_may_fork(review: Review, policy: Policy) -> str | None:
    """Who may approve without a reviewer: the "agent" (and so its application too), only the "caller", or nobody."""
    policy = policy_in(review, policy)
    only_a_fork = all(ground.reason is Reason.FORK for ground in review.shown())
    if not only_a_fork or policy.forks([review.tool]) in ("review", "deny"):
        return None
    tools = Effect.objects.of(review.tenant_id).filter(slot__in=review.slots).values_list("tool", flat=True)
    forks = policy.forks([review.tool, *tools.distinct()])
    return forks if forks in ("agent", "caller") else None


def review_url(review_id: UUID) -> str:
    return f"{settings.ACRFENCE_PUBLIC_URL.rstrip('/')}/reviews/{review_id}"
