"""Telling a tenant's other members what an owner did to a safeguard. No owner can switch this off."""

import logging
from datetime import timedelta
from uuid import UUID

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from fence.actors import Actor
from fence.db.scope import across_tenants, acting_for, transaction_for
from fence.models import Announcement, Member

log = logging.getLogger(__name__)

_RETRY = timedelta(minutes=10)
_GIVE_UP = timedelta(days=1)
_MAILS_PER_SWEEP = 10  # so that a slow mail server cannot keep a worker for long


def tell_others(actor: Actor, entry_id: UUID, text: str, also: int | None = None) -> None:
    """Call it in the entry's transaction. `also` is a person who may just have ceased to be a member."""
    people = {*Member.objects.of(actor.tenant_id).values_list("user_id", flat=True), *filter(None, [also])}
    tell(actor, entry_id, text, people)


def tell(actor: Actor, entry_id: UUID, text: str, people: set[int]) -> None:
    """Like `tell_others`, for these people only."""
    due = timezone.now() if settings.EMAIL_HOST else None
    Announcement.objects.of(actor.tenant_id).bulk_create(
        Announcement(tenant_id=actor.tenant_id, user_id=person, entry_id=entry_id, text=text, mail_due=due)
        for person in people
        if actor.holder != f"user:{person}"
    )


def dismiss(member: Member, up_to: UUID) -> None:
    """A person dismisses their own, and none that came after their page was drawn."""
    with transaction_for(member.tenant_id):
        Announcement.objects.of(member.tenant_id).filter(user_id=member.user_id, id__lte=up_to).update(dismissed=True)
        forget_spent(member.tenant_id)


def forget_spent(tenant_id: UUID) -> None:
    """An announcement may quote an address that the ledger can erase, so it goes once nobody is left to tell."""
    mailed = Announcement.objects.of(tenant_id).filter(mail_due=None)
    mailed.filter(Q(dismissed=True) | ~Q(user_id__in=Member.objects.of(tenant_id).values("user_id"))).delete()


def mail_due() -> None:
    due = Announcement.objects.everywhere().filter(mail_due__lte=Now())
    with across_tenants():
        found = list(due.select_related("tenant").order_by("mail_due")[:_MAILS_PER_SWEEP])
    for told in found:
        with acting_for(told.tenant_id):
            # Putting it off is the lease: of two workers, one changes the row.
            leased = due.filter(id=told.id).update(mail_due=timezone.now() + _RETRY)
            if leased and (_mail(told) or timezone.now() > told.created + _GIVE_UP):
                Announcement.objects.of(told.tenant_id).filter(id=told.id).update(mail_due=None)
                forget_spent(told.tenant_id)


def _mail(told: Announcement) -> bool:
    """False if it is worth another try. An unverified address may be a stranger's, and gets nothing."""
    to = list(EmailAddress.objects.filter(user_id=told.user_id, verified=True).values_list("email", flat=True))
    link = f"{settings.ACRFENCE_PUBLIC_URL}/t/{told.tenant_id}/ledger/{told.entry_id}"
    body = f"{told.text}\n" if told.tenant.closed else f"{told.text}\n\nMembers can read the ledger's entry:\n{link}\n"
    try:
        subject = f"[ACRFence] A change in {told.tenant.name}"
        EmailMessage(subject, body, to=to, headers={"Auto-Submitted": "auto-generated"}).send()
    except OSError as error:
        log.warning("Announcement %s was not taken by the mail server: %s", told.id, error)
        return False
    return True
