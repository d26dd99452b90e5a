"""What is paused, and how much of each limit is used."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from django.db.models import Count, DecimalField, Max, Q, QuerySet, Sum, Window

from fence.core.arguments import paths
from fence.core.arguments.match_index import number
from fence.core.deciding.guards import EXACT, applies_to, field_of, is_paused, values_at
from fence.core.learning import rule_warnings
from fence.core.policy import Limit, Policy, limits_of
from fence.db.scope import acting_for
from fence.ledger.entries import payloads
from fence.models import Charge, Effect, Fill, Pause, Thread, Uncounted
from fence.queries import tools
from fence.queries.setup import agent_names
from fence.store import charges

SHOWN = 10  # scopes of one limit


@dataclass(frozen=True)
class Use:
    name: str  # the thread, the agent or the field's masked value; empty for the tenant, or if there is no value
    used: Decimal
    left: Decimal


@dataclass(frozen=True)
class Usage:
    agents: str  # the glob that the limit stands under; empty for the tenant's own
    limit: Limit
    busiest: list[Use]  # the fullest first
    scopes: int  # all that have used some of it
    counting: bool  # whether earlier effects are still being added
    uncounted: int  # earlier effects whose amounts could not be read

    @property
    def partial(self) -> bool:
        return self.scopes > len(self.busiest)

    @property
    def fullness(self) -> Decimal:
        """The share of the limit that its fullest scope has used."""
        used = self.busiest[0].used if self.busiest else Decimal(0)
        return EXACT.divide(used, self.limit.max) if self.limit.max else Decimal(1)


def pauses(tenant_id: UUID) -> QuerySet[Pause]:
    return Pause.objects.of(tenant_id).select_related("agent").order_by("-id")


def pauses_over(tenant_id: UUID, agent_id: UUID, tool: str) -> list[Pause]:
    """The pauses that stop this agent's calls of this tool."""
    own = pauses(tenant_id).filter(Q(agent=None) | Q(agent_id=agent_id))
    return [pause for pause in own if is_paused(tool, [pause.tool])]


def warnings_about(pause: Pause) -> list[str]:
    """A pause with a slip in its tool's name would stop nothing."""
    return list(rule_warnings.unmatched(pause.tool, tools.called(pause.tenant_id))) if pause.tool else []


def usage(tenant_id: UUID, policy: Policy, tool: str = "", most: int = SHOWN) -> list[Usage]:
    """Each limit of a policy, or of one tool, with the `most` scopes that have used most of it. The fullest first."""
    with acting_for(tenant_id):
        found = [
            _usage(tenant_id, policy, place[1] if place[0] == "agents" else "", limit, most)
            for place, rules in policy.entries()
            if not tool or applies_to(place[-1], tool)
            for limit in limits_of(place[-1], rules)
        ]
    return sorted(found, key=lambda each: each.fullness, reverse=True)


def _usage(tenant_id: UUID, policy: Policy, agents: str, limit: Limit, most: int) -> Usage:
    counter, since = charges.counter_of(limit), datetime.fromtimestamp(charges.start_of_period(limit, time.time()), UTC)
    rows = Charge.objects.of(tenant_id).filter(counter=counter, at__gt=since, returned=False)
    rows = rows.filter(_held_to(tenant_id, policy, agents, limit))
    scopes = rows.values("scope").annotate(used=Sum("amount", output_field=DecimalField()), newest=Max("slot"))
    fullest = list(scopes.annotate(scopes=Window(Count("*"))).order_by("-used", "-newest")[:most])
    names = _names(tenant_id, limit, [row["newest"] for row in fullest])
    busiest = [
        Use(names[row["newest"]], row["used"], max(Decimal(0), EXACT.subtract(limit.max, row["used"])))
        for row in fullest
    ]
    counting = Fill.objects.of(tenant_id).filter(counter=counter).exists()
    left_out = Uncounted.objects.of(tenant_id).filter(counter=counter, newest__gt=since).first()
    count = fullest[0]["scopes"] if fullest else 0
    return Usage(agents, limit, busiest, count, counting, left_out.effects if left_out else 0)


def _held_to(tenant_id: UUID, policy: Policy, agents: str, limit: Limit) -> Q:
    """An agent whose own policy replaces this limit may share its counter, but is not held to it."""
    if not policy.agents or limit.per not in ("agent", "thread"):
        return Q()
    bound = [
        agent_id
        for agent_id, name in agent_names(tenant_id).items()
        if applies_to(agents or "*", name) and limit in policy.for_agent(name).for_tool(limit.entry).limits
    ]
    if limit.per == "agent":
        return Q(scope__in=[number(str(agent_id)) for agent_id in bound])
    return Q(scope__in=Thread.objects.of(tenant_id).filter(agent_id__in=bound).values("id"))


def _names(tenant_id: UUID, limit: Limit, slots: list[int]) -> dict[int, str]:
    """What each of these effects' scopes is called."""
    effects = Effect.objects.of(tenant_id).filter(slot__in=slots)
    if field := field_of(limit):
        entry_ids = dict(effects.values_list("slot", "entry_id"))
        calls = payloads(tenant_id, list(entry_ids.values()))
        found = {
            slot: list(values_at(calls.get(entry_id, {}).get("arguments"), paths.steps(field)))
            for slot, entry_id in entry_ids.items()
        }
        return {slot: str(at[0]) if len(at) == 1 and at[0] is not None else "" for slot, at in found.items()}
    column = {"thread": "thread__name", "agent": "thread__agent__name"}.get(limit.per)
    return dict(effects.values_list("slot", column)) if column else dict.fromkeys(slots, "")
