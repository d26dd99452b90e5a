"""Where a tenant's notices go. An address is never shown whole again, since a URL is often a secret itself."""

import os
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit
from uuid import UUID

from allauth.account.models import EmailAddress
from django.conf import settings
from django.db import IntegrityError
from django.utils import timezone

from fence import outbound
from fence.actions.notices import formats
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.core import limits
from fence.db.scope import acting_for, transaction_for
from fence.errors import conflict, invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Delivery, Destination, Member, Role
from fence.names import check_name
from fence.queries import listings
from fence.vault import vault_of

_Kind = Destination.Kind
# The kinds that an address is enough for. A Slack app is connected by `console.slack`.
BY_ADDRESS = [_Kind.WEBHOOK.value, _Kind.SLACK.value, _Kind.EMAIL.value]
_OLD_SECRET_SIGNS = timedelta(hours=24)


@dataclass(frozen=True)
class WithSecret:
    destination: Destination
    secret: str | None  # a webhook's


def add_destination(actor: Actor, kind: str, name: str, address: str) -> WithSecret:
    """Call it outside a transaction: a URL's host is looked up."""
    actor.require(Role.OWNER, "add a destination")
    tenant_id, address = actor.tenant_id, address.strip()
    destination = Destination(tenant_id=tenant_id, kind=kind, name=check_name(name, "name"))
    address = _checked(tenant_id, kind, address)
    destination.address = vault_of(tenant_id).encrypt(address.encode(), "destination", destination.id)
    secret = _new_secret(destination) if kind == _Kind.WEBHOOK else None
    insert(actor, destination)
    return WithSecret(destination, secret)


def insert(actor: Actor, destination: Destination) -> None:
    """Stores a new destination whose address has been checked."""
    tenant_id, name, address = actor.tenant_id, destination.name, address_of(destination)
    with transaction_for(tenant_id):
        lock_owners(tenant_id)
        existing = list(Destination.objects.of(tenant_id))
        if len(existing) >= limits.DESTINATIONS:
            raise invalid(f"A tenant has at most {limits.DESTINATIONS} destinations. Remove one.", "limit_exceeded")
        if same := next((other for other in existing if address_of(other) == address), None):
            raise conflict("address_in_use", f"The destination {same.name!r} already has that address.")
        try:
            destination.save(force_insert=True)
        except IntegrityError:
            raise conflict("name_taken", f"A destination named {name!r} exists. Choose another name.") from None
        enter(actor, destination, "added")


def set_paused(actor: Actor, destination_id: str | UUID, paused: bool) -> Destination:
    actor.require(Role.OWNER, "change a destination")
    with transaction_for(actor.tenant_id):
        destination = lock(actor.tenant_id, destination_id)
        if destination.paused != paused:
            destination.paused = paused
            destination.save(update_fields=["paused"])
            enter(actor, destination, "paused" if paused else "resumed")
        if paused:
            unsent = Delivery.objects.of(actor.tenant_id).filter(destination=destination, state=Delivery.State.PENDING)
            unsent = unsent.exclude(event__in=Delivery.FOLLOW_UPS)
            unsent.update(state=Delivery.State.DROPPED, detail="The destination was paused.")
        return destination


def rotate_secret(actor: Actor, destination_id: str | UUID) -> WithSecret:
    """The old secret signs too for a day, so that the receiver can change over without missing a notice."""
    actor.require(Role.OWNER, "replace a signing secret")
    with transaction_for(actor.tenant_id):
        destination = lock(actor.tenant_id, destination_id)
        if destination.kind != _Kind.WEBHOOK:
            raise invalid("Only a webhook has a signing secret.")
        destination.old_secret, destination.rotated = destination.secret, timezone.now()
        secret = _new_secret(destination)
        destination.save(update_fields=["secret", "old_secret", "rotated"])
        enter(actor, destination, "rotated")
        return WithSecret(destination, secret)


def remove_destination(actor: Actor, destination_id: str | UUID) -> None:
    actor.require(Role.OWNER, "remove a destination")
    with transaction_for(actor.tenant_id):
        rows = Destination.objects.of(actor.tenant_id).select_for_update()
        destination = listings.one(rows, destination_id, "destination")
        enter(actor, destination, "removed")
        Delivery.objects.of(actor.tenant_id).filter(destination=destination).delete()
        Destination.objects.of(actor.tenant_id).filter(id=destination.id).delete()


def lock(tenant_id: UUID, destination_id: str | UUID) -> Destination:
    """Whoever changes a delivery holds its destination's lock first."""
    return listings.one(Destination.objects.of(tenant_id).select_for_update(no_key=True), destination_id, "destination")


def mailable(tenant_id: UUID) -> list[str]:
    """Members' confirmed addresses. Their owners have both joined the tenant and proved that they read the mail."""
    with acting_for(tenant_id):
        confirmed = EmailAddress.objects.filter(verified=True, user__in=Member.objects.of(tenant_id).values("user"))
        return sorted(email.lower() for email in confirmed.values_list("email", flat=True))


def address_of(destination: Destination) -> str:
    return vault_of(destination.tenant_id).decrypt(destination.address, "destination", destination.id).decode()


def shown_address(destination: Destination) -> str:
    address = address_of(destination)
    return address if destination.kind in (_Kind.EMAIL, _Kind.SLACK_APP) else urlsplit(address).netloc


def signing_keys(destination: Destination) -> list[bytes]:
    changing = destination.rotated is not None and timezone.now() < destination.rotated + _OLD_SECRET_SIGNS
    encrypted = (destination.secret, destination.old_secret if changing else None)
    vault = vault_of(destination.tenant_id)
    return [vault.decrypt(key, "signing secret", destination.id) for key in encrypted if key]


def _checked(tenant_id: UUID, kind: str, address: str) -> str:
    if kind not in BY_ADDRESS:
        raise invalid(f"The kind is one of: {', '.join(BY_ADDRESS)}.")
    if kind != _Kind.EMAIL:
        try:
            outbound.for_tenants().check(address)
        except outbound.OutboundError as error:
            raise invalid(str(error), error.code) from None
        return address
    if not settings.EMAIL_HOST:
        raise invalid("This server sends no mail. Its operator can set ACRFENCE_SMTP_HOST.", "no_mail")
    if address.lower() not in mailable(tenant_id):
        raise invalid(
            "Mail goes only to a member's confirmed address. Invite that person, and have them confirm it.",
            "unconfirmed_address",
        )
    return address.lower()


def _new_secret(destination: Destination) -> str:
    key = os.urandom(32)
    destination.secret = vault_of(destination.tenant_id).encrypt(key, "signing secret", destination.id)
    return formats.written_secret(key)


def enter(actor: Actor, destination: Destination, action: str) -> None:
    data = {"action": action, "destination": destination.id, "name": destination.name, "type": str(destination.kind)}
    entries.append(actor, EntryKind.DESTINATION, data, {"address": shown_address(destination)})
