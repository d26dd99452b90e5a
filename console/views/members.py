"""The people in a tenant, and those invited."""

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import Exists, OuterRef
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.accounts import joining, mail
from console.paging import paged
from console.tenancy import PageRequest, go_back, page, url
from fence.actions.access import announcements, invitations, members
from fence.actors import Actor
from fence.errors import Refused, invalid
from fence.ids import parse_id
from fence.models import Member, Role, Token
from fence.queries import setup

_UNVERIFIED_MEMBER = (
    "A member already uses this address, but has not verified it. With this invitation, the address's real holder can "
    "make an account of their own. If that member is a stranger, remove them."
)


class InviteForm(forms.Form):
    email = forms.EmailField(max_length=254, widget=forms.EmailInput({"placeholder": "colleague@example.com"}))
    role = forms.ChoiceField(choices=Role.choices, initial=Role.REVIEWER)


@page()
def people(request: PageRequest) -> HttpResponse:
    form, made, mailed, status = InviteForm(request.POST or None), None, False, 200
    if request.method == "POST":
        request.actor.require(Role.OWNER, "invite someone")
        try:
            if form.is_valid():
                made = invitations.invite(request.actor, form.cleaned_data["email"], Role(form.cleaned_data["role"]))
                form, mailed = InviteForm(), _mail(request, made)
                if Member.objects.of(request.tenant.id).filter(user__email=made.invitation.email).exists():
                    messages.warning(request, _UNVERIFIED_MEMBER)
        except Refused as refusal:
            form.add_error("email", str(refusal))
        status = 200 if made else 400
    rows = Member.objects.of(request.tenant.id).select_related("user")
    rows = rows.annotate(
        two_factor=Exists(Authenticator.objects.filter(user=OuterRef("user"), type=Authenticator.Type.TOTP)),
        verified=Exists(EmailAddress.objects.filter(user=OuterRef("user"), verified=True)),
    )
    listed, pending = paged(request, rows), list(setup.open_invitations(request.tenant.id)[:200])
    live_tokens = list(Token.objects.of(request.tenant.id).filter(revoked=None).exclude(role=Role.AUDITOR))
    for member in listed.rows:
        holder = Actor.of_member(member).holder
        member.tokens = [token for token in live_tokens if token.holder == holder]  # type: ignore[attr-defined]
        member.invited = [invitation.email for invitation in pending if invitation.holder == holder]  # type: ignore[attr-defined]
    context = {"page": listed, "pending": pending, "form": form, "made": made, "mailed": mailed}
    context |= {"roles": Role.choices, "owner": request.actor.may(Role.OWNER)}
    return render(request, "console/members.html", context, status=status)


@page(Role.OWNER, methods=("POST",))
def change(request: PageRequest, key: str) -> HttpResponse:
    try:
        if "remove" in request.POST:
            changed = members.remove_member(request.actor, key)
            if changed.member.user_id == request.user.pk:
                return _gone(request, changed)
            _report(request, f"{changed.member.user.email} was removed.", changed)
        elif request.POST.get("role") in Role.values:
            changed = members.set_role(request.actor, key, Role(request.POST["role"]))
            _report(request, f"The role of {changed.member.user.email} is now {changed.member.role}.", changed)
        else:
            raise invalid("Choose one of the roles.")
    except Refused as refusal:
        if refusal.status == 404:
            raise
        messages.error(request, str(refusal))
    return redirect(url(request, "members"))


@page(Role.OWNER, methods=("POST",))
def withdraw(request: PageRequest, key: str) -> HttpResponse:
    invitations.withdraw(request.actor, key)
    messages.success(request, "The invitation was withdrawn.")
    return redirect(url(request, "members"))


@page(methods=("POST",))
def leave(request: PageRequest) -> HttpResponse:
    try:
        return _gone(request, members.leave(request.member))
    except Refused as refusal:
        messages.error(request, str(refusal))
        return redirect("/tenants")


@page(methods=("POST",))
def dismiss(request: PageRequest) -> HttpResponse:
    announcements.dismiss(request.member, parse_id(request.POST.get("up_to", ""), "announcement"))
    return go_back(request, "inbox")


def _gone(request: PageRequest, changed: members.Changed) -> HttpResponse:
    _report(request, f"You have left {request.tenant.name}.", changed)
    return redirect("/tenants")


def _report(request: PageRequest, done: str, changed: members.Changed) -> None:
    messages.success(request, done)
    if changed.revoked:
        messages.warning(request, f"That revoked the API tokens {', '.join(changed.revoked)}.")
    if changed.cancelled:
        named = ", ".join(changed.cancelled)
        messages.warning(request, f"That cancelled the invitations to {named}. An owner can invite them again.")


def _mail(request: PageRequest, made: invitations.NewInvitation) -> bool:
    details = {"made": made, "link": joining.mailed_link(made), "tenant": request.tenant}
    sent = mail.send("console/mail/invitation", made.invitation.email, details)
    if settings.EMAIL_HOST and not sent:
        messages.warning(request, str(mail.not_taken()))
    return sent
