"""Signing up, which also founds or joins a tenant, and asking for a new password."""

from functools import partial
from typing import Any, cast

from allauth.account import forms as account
from allauth.account.models import EmailAddress
from allauth.core import context, ratelimit
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount import forms as social
from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.accounts import addresses, joining, mail, provider
from console.tenancy import PageRequest, refused
from fence.actions.access import invitations
from fence.errors import Refused, conflict
from fence.models import Invitation
from fence.names import check_name

_NEW_TENANT = "new"
_TAKEN = "There is already an account with this address. Sign in instead."


def _check_tenant_name(name: str) -> None:
    try:
        check_name(name, "name")
    except Refused as refusal:
        raise forms.ValidationError(str(refusal).replace("`name`", "The name")) from None


class TenantForm(forms.Form):
    tenant_name = forms.CharField(
        label="Tenant name", help_text="Your company or team. You will be its owner.", validators=[_check_tenant_name]
    )


class _TenantSignup(account.BaseSignupForm):  # type: ignore[misc]
    """The form names its invitation, since a link that is opened in another tab must not change what it joins."""

    vouched = ""  # the address that an identity provider has verified

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        request, self.must_prove, self.earlier = context.request, False, 0
        self.offered = joining.offered(request, self.vouched)
        given = self.data if self.is_bound else request.GET
        chosen = given.get("invitation") or next(iter(self.offered), _NEW_TENANT)
        self.joins = self.offered.get(chosen)
        if self.joins is None and not (chosen == _NEW_TENANT and settings.ACRFENCE_SIGNUP):
            raise ImmediateHttpResponse(refused(request, invitations.spent()))
        self.fields["invitation"] = forms.CharField(required=False, initial=chosen, widget=forms.HiddenInput)
        if "not_mine" in request.GET:  # from the mailed link
            self._offer_claim()
        if self.joins is None:
            self.fields["tenant_name"] = TenantForm().fields["tenant_name"]
        elif self.joins.email:
            self.initial["email"], self.fields["email"].disabled = self.joins.email, True

    def validate_unique_email(self, value: str) -> str:
        """An address that is in use is refused, unless the visitor says that it is theirs and can show it."""
        self.earlier = User.objects.filter(email=value).count()
        if not self.earlier:
            return value
        if "not_mine" not in self.data:
            self.add_error("email", _TAKEN + (" You can then connect single sign-on to it." if self.vouched else ""))
        elif self._proved(value) or (self._invited(value) and self.earlier < addresses.MOST_UNVERIFIED):
            if addresses.has_holder(value):
                self.add_error("email", "That account has verified this address. Sign in to it, or reset its password.")
        elif settings.EMAIL_HOST:
            self.must_prove = True
        else:
            self.add_error("email", "This server sends no mail to prove an address. Ask an owner to invite this one.")
        return value

    def clean(self) -> dict[str, Any]:
        if self.earlier:
            self._offer_claim()
        return cast(dict[str, Any], super().clean())

    def try_save(self, request: HttpRequest) -> tuple[User | None, HttpResponse | None]:
        """The account and its membership are made together or not at all."""
        email = self.cleaned_data["email"]
        try:
            if self.must_prove:
                return None, _ask_for_proof(request, email)
            with transaction.atomic():
                addresses.lock(email)
                if User.objects.filter(email=email).count() > self.earlier:
                    raise conflict("email_taken", _TAKEN)
                user = self.save(request)
                addresses.record(user, self._proved(email))
                return user, None
        except Refused as refusal:
            raise ImmediateHttpResponse(refused(request, refusal)) from None

    def custom_signup(self, request: HttpRequest, user: User) -> None:
        if self.joins:
            joining.accept(request, user, self.joins)
        else:
            cast(PageRequest, request).tenancy.switch(invitations.sign_up(user, self.cleaned_data["tenant_name"]))

    def _offer_claim(self) -> None:
        label = "This address is mine, but the account that uses it is not"
        self.fields["not_mine"] = forms.BooleanField(label=label, required=False, initial=True)

    def _proved(self, email: str) -> bool:
        return email == self.vouched or joining.has_proved(context.request, email)

    def _invited(self, email: str) -> bool:
        return self.joins is not None and self.joins.email == email


def _ask_for_proof(request: HttpRequest, email: str) -> HttpResponse:
    """Only the mail says whether the other account has verified the address."""
    if not ratelimit.consume(request, action="reset_password", key=email):
        raise Refused(429, "too_many_attempts", "Too many links were asked for. Wait a few minutes, then try again.")
    link = None if addresses.has_holder(email) else addresses.claim_url(email)
    if not mail.send("console/mail/claim", email, {"link": link}):
        raise mail.not_taken()
    return render(request, "account/claim_sent.html", {"email": email})


class SignupForm(account.SignupForm, _TenantSignup):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["password1"].help_text = "At least 12 characters."
        self.order_fields(["email", "password1"])


class SocialSignupForm(social.SignupForm, _TenantSignup):  # type: ignore[misc]
    """The address is the invitation's or the provider's. It is typed only if neither has one."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.vouched = provider.vouched_address(options["sociallogin"])
        super().__init__(*args, **options)
        if self.initial.get("email"):
            self.fields["email"].disabled = True
        if self.offered:
            self._offer_choice()

    def _offer_choice(self) -> None:
        choices = [(key, _described(invitation)) for key, invitation in self.offered.items()]
        if settings.ACRFENCE_SIGNUP:
            choices.append((_NEW_TENANT, "Create a new tenant"))
            name = self.fields["tenant_name"] = TenantForm().fields["tenant_name"]
            name.required, name.label, name.help_text = self.joins is None, "Name, for a new tenant only", ""
            self.use_required_attribute = False
        self.fields["invitation"] = forms.ChoiceField(
            label="Tenant", choices=choices, required=False, initial=self.fields["invitation"].initial,
            widget=forms.RadioSelect,
        )  # fmt: skip

    def save(self, request: HttpRequest) -> User:
        self.sociallogin.email_addresses = []  # or django-allauth would prefer the provider's to the invitation's
        return cast(User, super().save(request))


def _described(invitation: Invitation) -> str:
    sent_to = f" to {invitation.email}" if invitation.email else ""
    return f"Join {invitation.tenant.name} as {invitation.role} (sent by {invitation.invited_by}{sent_to})"


class ResetForm(account.ResetPasswordForm):  # type: ignore[misc]
    def clean_email(self) -> str:
        """Whoever reads an unverified address may be a stranger to the account, so they get no link."""
        email: str = super().clean_email()
        verified = set(EmailAddress.objects.filter(email=email.lower(), verified=True).values_list("user", flat=True))
        self.users: list[User] = [user for user in self.users if user.pk in verified]
        return email

    def save(self, request: HttpRequest, **options: Any) -> str:
        """Neither a failure nor a delay may show which addresses have accounts.

        So the mail server is tried for every address, and the reply does not wait for the mail.
        """
        if not mail.is_reachable():
            raise ImmediateHttpResponse(refused(request, mail.not_taken()))
        mail.in_background(partial(super().save, request, **options))
        return cast(str, self.cleaned_data["email"])
