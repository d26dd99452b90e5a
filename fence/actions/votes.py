"""Approving under the two-person rule, and an owner's way out when the members cannot meet it."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from fence.actions.access import announcements
from fence.actions.notices import owing
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.core import limits
from fence.db.scope import transaction_for
from fence.errors import Refused, conflict, invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Review, Role, Tenant, Vote
from fence.queries import approvers, inbox
from fence.store.claims import masked

MOST_WAIVED_AT_ONCE = 100


def agreed(actor: Actor, subject: str, about: dict[str, Any], note: str, role: Role = Role.REVIEWER) -> bool:
    """Count this actor in, and say whether that is enough. Each voter must have `role`.

    `about` names the `effect` that is in doubt or else the `review`, and that row must be locked.
    """
    tenant_id = actor.tenant_id
    tenant, row_id = Tenant.objects.get(id=tenant_id), about.get("effect") or about["review"]
    if not approvers.is_under_the_rule(tenant, row_id):
        return True
    if not actor.holder.startswith("user:"):
        detail = "This needs a member. The operator's token could be in anyone's hands, so it does not count as one."
        raise Refused(403, "member_needed", detail)
    if approvers.needed(tenant, row_id) == 1:
        return True
    holders = set(approvers.standing_votes(tenant_id, role).filter(subject=subject).values_list("holder", flat=True))
    if holders == {actor.holder}:
        raise conflict("second_approver_needed", "You have already agreed. A second person must agree too.")
    # Someone who left and came back may have a vote here that no longer stands.
    cast = {"name": actor.name, "created": timezone.now()}
    Vote.objects.of(tenant_id).update_or_create(cast, tenant_id=tenant_id, subject=subject, holder=actor.holder)
    if holders:
        return True
    entries.append(actor, EntryKind.VOTE, about, {"note": masked(tenant_id, note)})
    if not about.get("review"):  # A vote on the effect's own page also half approves the reviews that ask about it.
        owing.update_slack(tenant_id, inbox.reviews_asking_about(tenant_id, row_id))
    return False


def waive(actor: Actor, row_ids: Collection[UUID], reason: str) -> None:
    """Let one person decide these reviews and effects, which the members are too few to decide under the rule."""
    actor.require(Role.OWNER, "waive the second approver")
    if not reason.strip() or len(reason) > limits.NOTE_CHARACTERS:
        raise invalid(f"Give a reason, in up to {limits.NOTE_CHARACTERS} characters.", "note_required")
    if not 1 <= len(row_ids) <= MOST_WAIVED_AT_ONCE:
        raise invalid(f"Choose from 1 to {MOST_WAIVED_AT_ONCE} reviews or effects.")
    with transaction_for(actor.tenant_id):
        tenant = lock_owners(actor.tenant_id)
        short = approvers.shortfall(tenant)
        rows = short.stuck.where(Q(id__in=row_ids)).oldest(len(row_ids)) if short else []
        if {row.id for row in rows} != set(row_ids):
            detail = "Only what still waits for two people, and has too few members to approve it, can be waived."
            raise conflict("not_waivable", detail)
        still = approvers.waiting(tenant.id).where(Q(id__in=approvers.waived(tenant))).oldest(len(tenant.waived))
        tenant.waived = [row.id for row in (*still, *rows)]
        tenant.save(update_fields=["waived"])
        payload = {"note": masked(tenant.id, reason)}
        for row in rows:
            about = {"review" if isinstance(row, Review) else "effect": row.id, "thread": str(row.thread_id)}
            data = {"action": "second_approver_waived", "agent": row.thread.agent_id, "tool": row.tool, **about}
            entry_id = entries.append(actor, EntryKind.TENANT, data, payload)
        what = "1 waiting call" if len(rows) == 1 else f"{len(rows)} waiting calls"
        announcements.tell_others(actor, entry_id, f"{actor.name} waived the second approver for {what}.")
