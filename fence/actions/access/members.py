"""The people in a tenant."""

from dataclasses import dataclass
from uuid import UUID

from django.contrib.auth.models import User

from fence import live
from fence.actions.access import announcements, tokens
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.db.scope import transaction_for
from fence.errors import conflict
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Invitation, Member, Role, Tenant, Token
from fence.queries import approvers, listings, setup


@dataclass(frozen=True)
class Changed:
    member: Member
    cancelled: list[str]  # the addresses of the open invitations that ended with the member's ownership
    revoked: list[str]  # the names of the member's API tokens that outranked their new role


def add_member(actor: Actor, user: User, role: Role) -> Member:
    actor.require(Role.OWNER, "add a member")
    with transaction_for(actor.tenant_id):
        tenant = lock_owners(actor.tenant_id)
        if Member.objects.of(actor.tenant_id).filter(user=user).exists():
            raise conflict("already_member", "That person is already a member of this tenant.")
        member = Member.objects.create(tenant_id=actor.tenant_id, user=user, role=role)
        _enter(actor, member, "added")
        _end_waivers(tenant)
        return member


def set_role(actor: Actor, member_id: str | UUID, role: Role) -> Changed:
    actor.require(Role.OWNER, "change a member's role")
    return _change(actor, member_id, role, "changed")


def remove_member(actor: Actor, member_id: str | UUID) -> Changed:
    actor.require(Role.OWNER, "remove a member")
    return _change(actor, member_id, None, "removed")


def leave(member: Member) -> Changed:
    return _change(Actor.of_member(member), member.id, None, "left")


def end_invitation(actor: Actor, invitation: Invitation, action: str) -> UUID:
    """The one way in which an invitation goes, so that the ledger always says why. Hold the lock of the owners."""
    entry_id = enter_invitation(actor, invitation, action)
    Invitation.objects.of(actor.tenant_id).filter(id=invitation.id).delete()
    return entry_id


def enter_invitation(actor: Actor, invitation: Invitation, action: str) -> UUID:
    data = {"action": action, "invitation": invitation.id, "role": str(invitation.role)}
    return entries.append(actor, EntryKind.INVITATION, data, {"email": invitation.email})


def _change(actor: Actor, member_id: str | UUID, role: Role | None, action: str) -> Changed:
    """A role of None ends the membership. A person's tokens and invitations never outrank or outlast the person."""
    tenant_id = actor.tenant_id
    with transaction_for(tenant_id):
        tenant, everyone = lock_owners(tenant_id), Member.objects.of(tenant_id)
        member = listings.one(everyone.select_related("user"), member_id, "member")
        was, person = member.role, Actor.of_member(member)
        if role is None:
            everyone.filter(id=member.id).delete()
        else:
            member.role = role
            member.save(update_fields=["role"])
        if was == Role.OWNER and not everyone.filter(role=Role.OWNER).exists():
            detail = "That would leave the tenant without an owner. Make someone else an owner, or close it."
            raise conflict("last_owner", detail)
        _end_waivers(tenant)
        keeps = Role.values[Role.values.index(role) :] if role else []
        lost = list(Token.objects.of(tenant_id).filter(holder=person.holder, revoked=None).exclude(role__in=keeps))
        for token in lost:
            tokens.revoke(actor, token)
        entry_id, revoked = _enter(actor, member, action), sorted(token.name for token in lost)
        if role and revoked:
            text = f"{actor.name} made you {role}, which revoked your API tokens: {', '.join(revoked)}."
            announcements.tell(actor, entry_id, text, {member.user_id})
        # Thinning the approvers is the first step to a waiver, of which someone who was removed would not hear.
        if was != Role.AUDITOR and was != role and role != Role.OWNER and approvers.shortfall(tenant):
            said = {"changed": f"made {person.name} {role}", "removed": f"removed {person.name}", "left": "left"}
            text = f"{actor.name} {said[action]}. Too few members remain to meet the two-person rule."
            announcements.tell_others(actor, entry_id, text, also=member.user_id)
        live.announce(live.tenant_group(tenant_id), "member.changed", user=str(member.user_id))
        return Changed(member, [] if role == Role.OWNER else _cancel_invitations(actor, person), revoked)


def _end_waivers(tenant: Tenant) -> None:
    """A waiver that enough members have made needless does not come back when one of them leaves."""
    tenant.waived = approvers.waived(tenant)
    tenant.save(update_fields=["waived"])


def _cancel_invitations(actor: Actor, author: Actor) -> list[str]:
    theirs = list(setup.open_invitations(actor.tenant_id).filter(holder=author.holder))
    entry_ids = [end_invitation(actor, invitation, "cancelled") for invitation in theirs]
    addresses = sorted(invitation.email for invitation in theirs)
    if theirs:
        text = f"{author.name} is no longer an owner, so their invitations were cancelled: {', '.join(addresses)}."
        announcements.tell_others(actor, entry_ids[0], text)
    return addresses


def _enter(actor: Actor, member: Member, action: str) -> UUID:
    person = Actor.of_member(member)
    data = {"action": action, "user": person.id, "name": person.name, "role": str(member.role)}
    return entries.append(actor, EntryKind.MEMBER, data)
