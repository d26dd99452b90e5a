"""Putting a policy in force."""

import json
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Max
from django.utils import timezone

from fence.actions import limit_fills, review_lifecycle
from fence.actors import Actor
from fence.core.arguments.profile import business_key
from fence.core.jsontext import Json
from fence.core.policy import Policy, ToolPolicy
from fence.core.secrets.credentials import credentials
from fence.db import sql
from fence.db.scope import acting_for, transaction_for
from fence.errors import conflict
from fence.ids import new_id
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Agent, Effect, PolicyVersion, Role, Tenant
from fence.models.effects import OF_CALLS
from fence.policy_text import parse_policy
from fence.queries import listings
from fence.store import reads
from fence.store.claims import claims_of, stage_claims
from fence.vault import vault_of

_BATCH_ROWS = 1_000
_LONGEST_CALL = timedelta(minutes=10)  # from an effect's id to its commit, with room for clocks that differ


def set_policy(actor: Actor, document: Json, *, replaces: int | None = None) -> PolicyVersion:
    """Puts a new version in force. With `replaces`, only if that version is still the newest."""
    actor.require(Role.OWNER, "change the policy")
    tenant_id, policy, began = actor.tenant_id, parse_policy(document), timezone.now()
    versions = PolicyVersion.objects.of(tenant_id)
    # Earlier effects are filed under new keys and credentials in two passes, so that calls
    # wait only for the second, short one.
    with acting_for(tenant_id):
        before = listings.current_policy(tenant_id)
        _check_base(tenant_id, replaces)
        _refile(tenant_id, before, policy, None)
    with transaction_for(tenant_id):
        sql.lock(tenant_id, whole_tenant=True)
        latest = _check_base(tenant_id, replaces)
        current = listings.current_policy(tenant_id)
        _refile(tenant_id, current, policy, began - _LONGEST_CALL if current == before else None)
        text = json.dumps(policy.document())
        version = versions.create(tenant_id=tenant_id, version=latest + 1, document=text, author=actor.name)
        Tenant.objects.filter(id=tenant_id).update(policy_id=version.id)
        entries.append(actor, EntryKind.POLICY, {"policy": version.id, "version": version.version, **policy.document()})
        limit_fills.plan(tenant_id, current, policy)
        review_lifecycle.close_lifted(tenant_id, policy)
        return version


def _check_base(tenant_id: UUID, replaces: int | None) -> int:
    latest: int = PolicyVersion.objects.of(tenant_id).aggregate(latest=Max("version"))["latest"] or 0
    if replaces is not None and replaces != latest:
        raise conflict("stale_policy", f"The policy is now at version {latest}, not {replaces}. Read it again.")
    return latest


def _refile(tenant_id: UUID, old: Policy, new: Policy, since: datetime | None) -> None:
    """Gives earlier effects the claims (business keys, credentials) that they have under the new policy."""
    if _claim_rules(old) == _claim_rules(new):
        return
    effects = Effect.objects.of(tenant_id).filter(OF_CALLS, id__gte=new_id(since.timestamp()) if since else UUID(int=0))
    tools = effects.values_list("tool", flat=True).distinct()
    agents = Agent.objects.of(tenant_id).values_list("name", flat=True) if old.agents or new.agents else [""]
    pairs = [(old.for_agent(agent), new.for_agent(agent)) for agent in agents]
    changed = [t for t in tools if any(_claiming(was.for_tool(t)) != _claiming(now.for_tool(t)) for was, now in pairs)]
    rows = effects.filter(tool__in=changed).order_by("id").values_list("id", "slot", "profile", "thread__agent__name")
    page = list(rows[:_BATCH_ROWS]) if changed else []
    while page:
        claims = []
        for effect_id, slot, encrypted, agent in page:
            profile = reads.open_profile(vault_of(tenant_id), encrypted, effect_id)
            rules = new.for_agent(agent).for_tool(profile.tool)
            claims += claims_of(slot, business_key(profile, rules), credentials(profile, rules))
        with transaction_for(tenant_id):
            batch = sql.Batch()
            stage_claims(batch, tenant_id, claims)
            batch.run()
        page = list(rows.filter(id__gt=page[-1][0])[:_BATCH_ROWS])


def _claiming(rules: ToolPolicy) -> tuple[tuple[str, ...], ...]:
    """The rules that bear on which claims an effect has. Any role can stop a field from being a credential."""
    return rules.unique_by, rules.single_use, rules.reusable, rules.intent, rules.volatile, rules.text


def _claim_rules(policy: Policy) -> dict[tuple[str, ...], object]:
    """Equal for two policies under which no tool's claims differ."""
    claiming = ((place, _claiming(ToolPolicy(**rules)), "unique_by" in rules) for place, rules in policy.entries())
    return {place: lists for place, lists, keyed in claiming if any(lists) or keyed}
