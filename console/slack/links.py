"""Linking a Slack account to a member: the console gives the member a code, and they type it in Slack.

It goes that way round because a link that Slack handed out could be passed to a member to open, and would then give
the sender that member's role.
"""

import secrets
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from allauth.account import signals
from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils import timezone

from console.slack import app as slack_app
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.db.scope import across_tenants, transaction_for
from fence.errors import Refused, conflict, invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Member, Role, SlackLink
from fence.queries import listings
from fence.vault import vault_of

CODE_MINUTES = 10


def linked(tenant_id: UUID) -> QuerySet[SlackLink]:
    return SlackLink.objects.of(tenant_id).exclude(slack_user=None).select_related("member__user")


def new_code(member: Member) -> str:
    """It works once, and ends any earlier code of the member's."""
    tenant_id, code = member.tenant_id, secrets.token_hex(12)
    with transaction_for(tenant_id):
        lock_owners(tenant_id)
        if linked(tenant_id).filter(member=member).exists():
            raise conflict("already_linked", "You have linked a Slack account. Unlink it first.")
        fields = {"destination": slack_app.required(tenant_id), "code": _digest(tenant_id, code)}
        fields["created"] = timezone.now()
        SlackLink.objects.of(tenant_id).update_or_create(fields, tenant_id=tenant_id, member=member)
    return code


def link(tenant_id: UUID, code: str, slack_user: str, slack_name: str) -> Actor:
    """For a Slack user whom Slack's signature vouches for."""
    now = timezone.now()
    with transaction_for(tenant_id):
        lock_owners(tenant_id)
        if linked(tenant_id).filter(slack_user=slack_user).exists():
            raise conflict("already_linked", "Your Slack account is already linked. Unlink it in the console first.")
        fresh = SlackLink.objects.of(tenant_id).filter(created__gt=now - timedelta(minutes=CODE_MINUTES))
        row = fresh.filter(code=_digest(tenant_id, code)).select_related("member__user").first()
        if row is None:
            raise invalid(f"That code is wrong, used, or over {CODE_MINUTES} minutes old. Get one in the console.")
        row.slack_user, row.slack_name, row.code, row.created = slack_user, slack_name, None, now
        row.save()
        actor = _actor_of(row)
        _enter(actor, row, "slack_linked")
        return actor


def unlink(actor: Actor, link_id: str) -> None:
    with transaction_for(actor.tenant_id):
        lock_owners(actor.tenant_id)
        row = listings.one(linked(actor.tenant_id), link_id, "link")
        if _actor_of(row).holder != actor.holder:
            actor.require(Role.OWNER, "unlink another member")
        _enter(actor, row, "slack_unlinked")
        SlackLink.objects.of(actor.tenant_id).filter(id=row.id).delete()


@receiver([signals.password_changed, signals.password_reset, signals.password_set])
def _end_with_password(request: HttpRequest, user: User, **_: Any) -> None:
    """Whoever had the old password or a session may have linked their own Slack account, or taken a code."""
    with across_tenants():
        tenants = list(SlackLink.objects.everywhere().filter(member__user=user).values_list("tenant_id", flat=True))
    for tenant_id in tenants:
        with transaction_for(tenant_id):
            lock_owners(tenant_id)
            for row in linked(tenant_id).filter(member__user=user):
                _enter(Actor.of_member(row.member), row, "slack_unlinked")
                messages.info(request, f"The new password has ended your Slack link in {row.member.tenant.name}.")
            SlackLink.objects.of(tenant_id).filter(member__user=user).delete()


def actor_for(tenant_id: UUID, slack_user: str) -> Actor:
    """The member as they are now. A link goes with its membership, so someone who was removed has none."""
    row = linked(tenant_id).filter(slack_user=slack_user, member__user__is_active=True).first()
    if row is None:
        raise Refused(403, "not_linked", "Your Slack account is not linked to a member. Link it in the console.")
    return _actor_of(row)


def _actor_of(row: SlackLink) -> Actor:
    return replace(Actor.of_member(row.member), slack_user=row.slack_user or "")


def _digest(tenant_id: UUID, code: str) -> bytes:
    return vault_of(tenant_id).digest(f"slack link {code}".encode())


def _enter(actor: Actor, row: SlackLink, action: str) -> None:
    person = _actor_of(row)
    data = {"action": action, "user": person.id, "name": person.name, "slack_user": person.slack_user}
    entries.append(actor, EntryKind.DESTINATION, data | {"destination": row.destination_id})
