"""The two ways into a tenant: founding it, and being invited.

An invitation admits whoever has its link, or has proved that its address is theirs. Typing the address is no proof.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from uuid import UUID

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db.models import Q
from django.utils import timezone

from fence.actions.access import members, tenants
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.db.scope import across_tenants, transaction_for
from fence.errors import Refused, conflict, invalid
from fence.ids import new_id
from fence.models import Invitation, Member, Role
from fence.queries import listings

LIFETIME = timedelta(days=7)


@dataclass(frozen=True)
class NewInvitation:
    invitation: Invitation
    url: str


def sign_up(user: User, tenant_name: str) -> Member:
    """A new tenant, with this person as its owner."""
    founder = Actor.of_member(Member(tenant_id=new_id(), user=user, role=Role.OWNER))
    with transaction_for(founder.tenant_id):
        tenants.found_tenant(founder, tenant_name)
        return members.add_member(founder, user, Role.OWNER)


def invite(actor: Actor, email: str, role: Role) -> NewInvitation:
    """Replaces any earlier link for the same address. Only the operator may name a member, or nobody."""
    actor.require(Role.OWNER, "invite someone")
    email, secret = email.strip().lower(), secrets.token_urlsafe(32)
    if email or actor.type != "system":
        try:
            validate_email(email)
        except ValidationError:
            raise invalid(f"{email[:100]!a} is not an email address.") from None
    with transaction_for(actor.tenant_id):
        lock_owners(actor.tenant_id)
        # Anyone can type an address, so only a member who has verified it stands in the way of its invitation.
        holders = Member.objects.of(actor.tenant_id).filter(
            user__emailaddress__email=email, user__emailaddress__verified=True
        )
        if actor.type != "system" and (actor.name == email or holders.exists()):
            raise conflict("already_member", f"{email} is already a member of this tenant.")
        for earlier in Invitation.objects.of(actor.tenant_id).filter(email=email):
            members.end_invitation(actor, earlier, "replaced")
        invitation = Invitation.objects.create(
            tenant_id=actor.tenant_id, email=email, role=role, digest=_digest(secret), holder=actor.holder,
            invited_by=actor.name, expires=timezone.now() + LIFETIME,
        )  # fmt: skip
        members.enter_invitation(actor, invitation, "created")
    # The secret goes in the query string, because paths are logged and queries are not.
    return NewInvitation(invitation, f"{settings.ACRFENCE_PUBLIC_URL}/join?token={secret}")


def withdraw(actor: Actor, invitation_id: str | UUID) -> None:
    actor.require(Role.OWNER, "withdraw an invitation")
    with transaction_for(actor.tenant_id):
        lock_owners(actor.tenant_id)
        invitation = listings.one(Invitation.objects.of(actor.tenant_id), invitation_id, "invitation")
        members.end_invitation(actor, invitation, "withdrawn")


def find(secret: str) -> Invitation | None:
    return next(iter(_open(Q(digest=_digest(secret)))), None)


def open_to(followed: Collection[str], proved: str = "") -> list[Invitation]:
    """What someone may accept, given the ids of the links that they followed and an address that they proved."""
    return _open(Q(id__in=followed) | Q(email=proved) if proved else Q(id__in=followed))


def accept(user: User, invitation: Invitation) -> Member:
    """`invitation` must come from `find` or `open_to`."""
    if invitation.email not in ("", user.email.lower()):
        raise Refused(403, "wrong_account", f"This invitation is for {invitation.email}, not for {user.email}.")
    tenant_id = invitation.tenant_id
    with transaction_for(tenant_id):
        lock_owners(tenant_id)
        # Of two people who follow one link at once, only one deletes the row.
        if not Invitation.objects.of(tenant_id).filter(id=invitation.id).delete()[0]:
            raise spent()
        system, role = Actor.system(tenant_id, "invitation"), Role(invitation.role)
        lesser = Member.objects.of(tenant_id).filter(user=user).exclude(role=Role.OWNER).first()
        if lesser and role is Role.OWNER:  # the way back for a tenant whose owners have lost their accounts
            member = members.set_role(system, lesser.id, role).member
        else:
            member = members.add_member(system, user, role)
        members.enter_invitation(Actor.of_member(member), invitation, "accepted")
        return member


def spent() -> Refused:
    return Refused(404, "invitation_spent", "This link has been used, withdrawn or has expired. Ask for a new one.")


def _digest(secret: str) -> bytes:
    return sha256(secret.encode("utf-8", "surrogatepass")).digest()


def _open(condition: Q) -> list[Invitation]:
    usable = Invitation.objects.everywhere().filter(condition, expires__gt=timezone.now())
    with across_tenants():
        return list(usable.select_related("tenant").order_by("id"))
