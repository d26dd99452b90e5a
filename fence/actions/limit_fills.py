"""Giving a new or widened limit the effects that ran before it.

The save of a policy leaves a `Fill` row for each such counter, in the transaction that puts the policy in force. While
the row is there, calls under that limit wait and nothing but the fill charges it. A fill adds only the charges that are
missing, so one that was cut off is simply started again.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from fence.actions import jobs
from fence.core import jsontext
from fence.core.deciding.guards import charge_of, field_of
from fence.core.policy import Limit, Policy, limits_of
from fence.core.types import State
from fence.db import sql
from fence.db.scope import across_tenants, acting_for, transaction_for
from fence.ids import first_id_at, new_id
from fence.models import Charge, Effect, Fill, PolicyVersion, Uncounted
from fence.models.effects import OF_CALLS
from fence.queries import listings, setup
from fence.store import charges, reads
from fence.vault import vault_of

BATCH_EFFECTS = 200
_LEASE = timedelta(seconds=30)
# So that a small change holds at once, a save does up to 8 fills itself. Each must have no more than one batch to
# charge, and no more than 20,000 effects to search.
_FILLS_AT_ONCE, _EFFECTS_AT_ONCE = 8, 20_000
# An effect is stamped a moment before it takes its locks, so one that follows a save can bear an earlier time.
_STAMPED_EARLY = timedelta(minutes=1)


def plan(tenant_id: UUID, old: Policy, new: Policy) -> None:
    """Start a fill for each counter that `new` makes count more than `old` did. Hold the whole tenant's lock."""
    before, after = _limits_by_counter(old), _limits_by_counter(new)
    # An agent that loses its own limits comes under the tenant's again.
    freed = bool(_replacing(old) - _replacing(new))
    due = [counter for counter, placed in after.items() if freed or _counts_more(placed, before.get(counter, {}))]
    Fill.objects.of(tenant_id).filter(Q(counter__in=due) | ~Q(counter__in=after)).delete()
    if due and Effect.objects.of(tenant_id).exists():
        holder, until = new_id(), timezone.now() + _LEASE
        rows = [Fill(tenant_id=tenant_id, counter=counter, holder=holder, lease_until=until) for counter in due]
        Fill.objects.of(tenant_id).bulk_create(rows)
        transaction.on_commit(lambda: begin(rows), robust=True)


def begin(rows: list[Fill]) -> None:
    """Do the smallest of a save's fills, and leave the rest to the workers."""
    for number, row in enumerate(rows):
        with acting_for(row.tenant_id), suppress(jobs.LeaseLost):
            filling = _Filling(row)
            if number < _FILLS_AT_ONCE and filling.is_small():
                filling.run()
            else:
                Fill.objects.of(row.tenant_id).filter(id=row.id, holder=row.holder).update(lease_until=Now())
                _wake(row.tenant_id, row.id)


def fill(tenant_id: UUID, fill_id: UUID) -> None:
    """Do one fill, unless another worker has it in hand."""
    with acting_for(tenant_id), suppress(jobs.LeaseLost):
        rows, holder = Fill.objects.of(tenant_id).filter(id=fill_id), new_id()
        rows.filter(lease_until__lte=Now()).update(holder=holder, lease_until=Now() + _LEASE)
        if row := rows.filter(holder=holder).first():
            _Filling(row).run()


def sweep() -> None:
    with across_tenants():
        due = list(Fill.objects.everywhere().filter(lease_until__lte=Now()).values_list("tenant_id", "id"))
    for tenant_id, fill_id in due:
        _wake(tenant_id, fill_id)


def _wake(tenant_id: UUID, fill_id: UUID) -> None:
    jobs.wake("fence.tasks.fill_limit", tenant_id, fill_id, expires=_LEASE.total_seconds())


_Placed = dict[tuple[str, ...], Limit]  # one counter's limit with the longest period, by its place in the policy


def _limits_by_counter(policy: Policy) -> dict[int, _Placed]:
    found: dict[int, _Placed] = {}
    for place, rules in policy.entries():
        for limit in sorted(limits_of(place[-1], rules), key=_period):
            found.setdefault(charges.counter_of(limit), {})[place] = limit
    return found


def _period(limit: Limit) -> float:
    return limit.within or float("inf")


def _counts_more(new: _Placed, old: _Placed) -> bool:
    return any(place not in old or _period(limit) > _period(old[place]) for place, limit in new.items())


def _replacing(policy: Policy) -> set[tuple[str, ...]]:
    """The places at which an agent's own limits replace the tenant's."""
    return {place for place, rules in policy.entries() if place[0] == "agents" and "limits" in rules}


class _Filling:
    """One try at a fill, by the holder of its lease. It raises LeaseLost if a save or another worker takes over."""

    def __init__(self, row: Fill) -> None:
        self.row, self.tenant_id = row, row.tenant_id
        self.policy = listings.current_policy(row.tenant_id)
        if not (placed := _limits_by_counter(self.policy).get(row.counter)):
            raise jobs.LeaseLost  # The save that removed the limit has deleted the row.
        self.limit = max(placed.values(), key=_period)
        self.since = datetime.fromtimestamp(charges.start_of_period(self.limit, timezone.now().timestamp()), UTC)
        self.left_out: dict[int, datetime] = {}  # when each effect that cannot be counted started, by slot

    def is_small(self) -> bool:
        few = not self._effects(self.since)[_EFFECTS_AT_ONCE:].exists()
        return few and not self._uncharged(self.since)[BATCH_EFFECTS:].exists()

    def run(self) -> None:
        uncharged, after = self._uncharged(self.since), UUID(int=0)
        while batch := list(uncharged.filter(id__gt=after)[:BATCH_EFFECTS]):
            with self._leased():
                charges.insert_earlier(self.tenant_id, self.row.counter, self._charges(batch))
            after = batch[-1].id
        with self._leased():
            charges.add_up(self.tenant_id, self.row.counter)
        # Agents in observe mode have gone on meanwhile. Calls are kept out for the moment that it takes to add theirs.
        with self._leased(whole_tenant=True) as own:
            late = list(self._uncharged(max(self.since, own.get().created - _STAMPED_EARLY)))
            charges.append_earlier(self.tenant_id, self.row.counter, self._charges(late))
            self._note_left_out()
            own.delete()

    @contextmanager
    def _leased(self, *, whole_tenant: bool = False) -> Iterator[QuerySet[Fill]]:
        own = Fill.objects.of(self.tenant_id).filter(id=self.row.id, holder=self.row.holder)
        with transaction_for(self.tenant_id):
            if whole_tenant:  # before the row's lock, as a save takes them
                sql.lock(self.tenant_id, whole_tenant=True)
            if not own.update(lease_until=Now() + _LEASE):
                raise jobs.LeaseLost
            yield own
            own.update(lease_until=Now() + _LEASE)  # a long step must not end with its lease used up

    def _effects(self, since: datetime) -> QuerySet[Effect]:
        return Effect.objects.of(self.tenant_id).filter(OF_CALLS, id__gte=first_id_at(since))

    def _uncharged(self, since: datetime) -> QuerySet[Effect]:
        """The effects that the policy in force would have charged to the counter, and that it lacks. Oldest first."""
        effects, under_it = self._effects(since), Q(id__in=[])
        agents = setup.agent_names(self.tenant_id) if self.policy.agents else {}
        for tool in effects.values_list("tool", flat=True).distinct():
            if bound := [key for key, name in agents.items() if self._binds(self.policy.for_agent(name), tool)]:
                under_it |= Q(tool=tool, thread__agent_id__in=bound)
            elif not agents and self._binds(self.policy, tool):
                under_it |= Q(tool=tool)
        charged = Charge.objects.of(self.tenant_id).filter(counter=self.row.counter, slot=OuterRef("slot"))
        contents = ("arguments", "profile") if self.limit.sum or field_of(self.limit) else ()
        rows = effects.filter(under_it, ~Exists(charged)).select_related("thread").order_by("id")
        return rows.only("slot", "started", "thread__agent_id", *contents)

    def _binds(self, policy: Policy, tool: str) -> bool:
        rules = policy.for_tool(tool)
        return not rules.read_only and any(limit.counter == self.limit.counter for limit in rules.limits)

    def _charges(self, effects: list[Effect]) -> list[charges.Earlier]:
        # An effect that may yet fail, or turn out to have happened, is locked. Its report then finds the new charge.
        unsettled = Effect.objects.of(self.tenant_id).filter(id__in=[effect.id for effect in effects])
        locked = unsettled.exclude(state=State.COMMITTED).order_by("id").select_for_update(no_key=True)
        rows = locked.values_list("slot", "state", "ending")
        # An attempt that was failed only on a model's word still has its `ending`, and stays charged.
        failed = {slot for slot, state, ending in rows if state == State.FAILED and ending is None}
        found = []
        for effect in effects:
            scope, amount = self._read(effect)
            if amount:
                found.append(charges.Earlier(scope, effect.started, effect.slot, amount, effect.slot in failed))
            elif amount is None and effect.slot not in failed:
                self.left_out[effect.slot] = effect.started
        return found

    def _read(self, effect: Effect) -> tuple[int, Decimal | None]:
        """An effect's scope and amount. The amount is None if erasure or its spelling leaves it unknown."""
        vault, field, arguments = vault_of(self.tenant_id), field_of(self.limit), {}
        if (self.limit.sum or field) and effect.arguments is not None:
            arguments = jsontext.loads_stored(vault.decrypt(effect.arguments, "arguments", effect.id))
        profile = reads.open_profile(vault, effect.profile, effect.id) if field else None
        charge = charge_of(arguments, self.limit, vault.fingerprint_key, profile)
        # A value that was erased, or not stored because it is a credential, is still known by its fingerprint.
        charge = charge._replace(value=charge.value or charge.fingerprint)
        scope = charges.scope_of(charge, effect.thread.agent_id, effect.thread_id)
        if field and not charge.value and effect.arguments is None:
            return scope, None
        return scope, self._charged_before(effect) if charge.unread else charge.amount

    def _charged_before(self, effect: Effect) -> Decimal | None:
        """What another limit on the same field was charged: the amount before its erasure, or as it was stated."""
        if not self._alike:
            return None
        earlier = Charge.objects.of(self.tenant_id).filter(slot=effect.slot, counter__in=self._alike).first()
        return None if earlier is None else Decimal(earlier.amount)

    @cached_property
    def _alike(self) -> set[int]:
        """The other counters that any version of the policy has had for the same `sum`."""
        versions = (Policy.parse(json.loads(row.document)) for row in PolicyVersion.objects.of(self.tenant_id))
        limits = (
            limit for version in versions for at, rules in version.entries() for limit in limits_of(at[-1], rules)
        )
        return {charges.counter_of(limit) for limit in limits if limit.sum == self.limit.sum} - {self.row.counter}

    def _note_left_out(self) -> None:
        Uncounted.objects.of(self.tenant_id).filter(counter=self.row.counter).delete()
        if self.left_out:
            count, newest = len(self.left_out), max(self.left_out.values())
            Uncounted.objects.create(tenant_id=self.tenant_id, counter=self.row.counter, effects=count, newest=newest)
