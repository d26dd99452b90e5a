"""Closing a tenant, and closing a person's account."""

import unicodedata
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from fence import live
from fence.actions.access import agents, announcements, members, tokens
from fence.actions.audit import legal_holds
from fence.actions.notices import destinations
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.core.types import State
from fence.db.scope import across_tenants, acting_for, transaction_for
from fence.errors import Refused, conflict, invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import (
    Agent,
    AgentBaseline,
    AgentKey,
    Alert,
    AnalyzerSettings,
    AnalyzerUsage,
    Announcement,
    Answer,
    Charge,
    Checkpoint,
    CheckpointKey,
    Claim,
    Delivery,
    Destination,
    Effect,
    Entry,
    Fill,
    Finding,
    Invitation,
    LearningProgress,
    LegalHold,
    Link,
    Member,
    Node,
    Pause,
    Payload,
    PolicyVersion,
    Proposal,
    Review,
    Role,
    Ruling,
    SeenTool,
    SlackLink,
    Tally,
    Tenant,
    Thread,
    Token,
    Uncounted,
    Unsealed,
    Vote,
)
from fence.models.base import TenantRow
from fence.queries import setup

# What becomes of each of a closed tenant's tables. A test fails for a table that is in none of these three.
EMPTIED_AT_ONCE: tuple[type[TenantRow], ...] = (Member, Invitation, Destination, Delivery, SlackLink, AnalyzerSettings)
# Workers may still be writing these when the tenant closes. Each needs an index that starts with the tenant.
EMPTIED_BY_SWEEP: tuple[type[TenantRow], ...] = (
    Proposal, AnalyzerUsage, Vote, Pause, Charge, Fill, Uncounted,
    SeenTool, AgentBaseline, Alert, LearningProgress,
)  # fmt: skip
KEPT: tuple[type[TenantRow], ...] = (
    # The ledger, and what verifies it.
    Entry, Link, Unsealed, Node, Checkpoint, CheckpointKey, Tally,
    # What its entries name. Keys and tokens are revoked.
    Agent, AgentKey, Token, Thread, PolicyVersion,
    # The record of calls, from which retention erases all content, and so every payload.
    Effect, Answer, Claim, Review, Ruling, Finding, Payload,
    # Each goes once it has been mailed.
    Announcement,
    # A tenant that has one cannot be closed.
    LegalHold,
)  # fmt: skip

_ABOUT_CALLS = (EntryKind.VERDICT, EntryKind.OUTCOME, EntryKind.RESOLUTION, EntryKind.DECISION, EntryKind.VOTE)


def is_exported(tenant: Tenant) -> bool:
    """Whether a bundle of the whole ledger has been sent to its end, and has the last call, outcome and decision."""
    later = Entry.objects.of(tenant.id).filter(kind__in=_ABOUT_CALLS, id__gt=tenant.exported or UUID(int=0))
    return tenant.exported is not None and not later.exists()


def close_tenant(actor: Actor, name: str) -> None:
    """Ends every way in, for good. The ledger's entries stay, and the retention sweep erases their payloads."""
    actor.require(Role.OWNER, "close the tenant")
    tenant_id = actor.tenant_id
    with transaction_for(tenant_id):
        legal_holds.require_none(tenant_id)
        tenant = lock_owners(tenant_id)
        if _as_shown(name) != _as_shown(tenant.name):
            raise invalid("That is not the tenant's name.", "wrong_name")
        if Effect.objects.of(tenant_id).filter(state=State.RUNNING, lease_until__gt=Now()).exists():
            raise conflict("still_running", "An agent is running an action. Stop the agents, then export again.")
        if not is_exported(tenant):
            detail = (
                "No audit bundle has been exported since the last call, or its download broke off. "
                "Stop the agents, then download one to its end."
            )
            raise conflict("not_exported", detail)
        for key in AgentKey.objects.of(tenant_id).filter(revoked=None):
            agents.revoke_key(actor, key.agent_id, key.id)
        for token in Token.objects.of(tenant_id):
            tokens.revoke(actor, token)
        for destination in Destination.objects.of(tenant_id):
            destinations.remove_destination(actor, destination.id)
        for invitation in Invitation.objects.of(tenant_id):
            members.end_invitation(actor, invitation, "cancelled")
        AnalyzerSettings.objects.of(tenant_id).delete()
        tenant.closed, tenant.retention_days = timezone.now(), 0
        tenant.save(update_fields=["closed", "retention_days"])
        entry_id = entries.append(actor, EntryKind.TENANT, {"action": "closed", "name": tenant.name})
        announcements.tell_others(actor, entry_id, f"{actor.name} exported the tenant and closed it.")
        Member.objects.of(tenant_id).delete()
        announcements.forget_spent(tenant_id)
        live.announce(live.tenant_group(tenant_id), "member.changed")


def _as_shown(name: str) -> list[str]:
    """A page shows any run of spaces as one, and an accent alike in both of its encodings."""
    return unicodedata.normalize("NFC", name).split()


def sweep_closed() -> None:
    with across_tenants():
        closed = list(Tenant.objects.exclude(closed=None).values_list("id", flat=True))
    for tenant_id in closed:
        with acting_for(tenant_id):
            for model in EMPTIED_BY_SWEEP:
                model.objects.of(tenant_id).delete()


def close_account(user: User) -> None:
    """Leaves every tenant and deletes the account, or does neither. The ledgers keep naming the person."""
    with transaction.atomic():
        User.objects.select_for_update().get(pk=user.pk)  # so that they join nothing meanwhile
        with across_tenants():
            memberships = setup.memberships(user.pk)
        for member in sorted(memberships, key=lambda each: each.tenant_id):
            try:
                members.leave(member)
            except Refused as refusal:
                raise conflict(refusal.code, f"{member.tenant.name}: {refusal}") from None
        User.objects.filter(pk=user.pk).delete()
