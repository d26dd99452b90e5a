"""Where the console's accounts differ from django-allauth's defaults."""

import time
from typing import Any, cast
from urllib.parse import urlencode

from allauth.account import app_settings
from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.authentication import get_authentication_records
from allauth.core import context
from allauth.core.exceptions import ImmediateHttpResponse
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from console.accounts import joining, mail
from console.consumers import person_group
from console.tenancy import PageRequest, refused
from fence import live


def reset_url(key: str) -> str:
    """The key goes in the query, which is never logged."""
    return f"{settings.ACRFENCE_PUBLIC_URL}/accounts/reset?{urlencode({'key': key})}"


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    """Links in mail are made from the public address, never from a request's Host header."""

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return joining.may_sign_up(request)

    def get_login_redirect_url(self, request: HttpRequest) -> str:
        return "/join" if joining.offered(request) else "/inbox"

    def get_signup_redirect_url(self, request: HttpRequest) -> str:
        member = cast(PageRequest, request).tenancy.member
        return reverse("inbox", args=[member.tenant_id]) if member else "/tenants"

    def is_safe_url(self, url: str) -> bool:
        return url_has_allowed_host_and_scheme(url, allowed_hosts={context.request.get_host()})

    def get_reset_password_from_key_url(self, key: str) -> str:
        return reset_url(key)

    def get_email_confirmation_url(self, request: HttpRequest, emailconfirmation: Any) -> str:
        return f"{settings.ACRFENCE_PUBLIC_URL}{reverse('account_confirm_email', args=[emailconfirmation.key])}"

    def send_mail(self, template_prefix: str, email: str, details: dict[str, Any]) -> None:
        """django-allauth goes on to say that the mail was sent, so a failure must stop it."""
        if not mail.send(template_prefix, email, details):
            raise ImmediateHttpResponse(refused(context.request, mail.not_taken()))

    def send_password_reset_mail(self, user: Any, email: str, details: dict[str, Any]) -> None:
        """A failure is only logged, since showing it would show that the address has an account."""
        mail.send("account/email/password_reset_key", email, details)

    def send_confirmation_mail(self, request: HttpRequest, emailconfirmation: Any, signup: bool) -> None:
        """A failure must not stop a sign-up."""
        email = emailconfirmation.email_address.email
        link = self.get_email_confirmation_url(request, emailconfirmation)
        if mail.send("account/email/email_confirmation", email, {"activate_url": link}):
            messages.info(request, f"A link that verifies your address was mailed to {email}.")
        else:
            messages.warning(request, f"Your address is not verified. {mail.not_taken()}")

    def add_message(
        self, request: HttpRequest, level: int, message_template: str = "", *rest: Any, **more: Any
    ) -> None:
        if not message_template.endswith(("logged_in.txt", "logged_out.txt", "email_confirmation_sent.txt")):
            super().add_message(request, level, message_template, *rest, **more)

    def get_reauthentication_methods(self, user: Any) -> list[dict[str, str]]:
        """Someone with no password shows who they are by going through the identity provider again."""
        methods: list[dict[str, str]] = super().get_reauthentication_methods(user)
        if settings.ACRFENCE_OIDC and user.is_authenticated and not user.has_usable_password():
            url = reverse("openid_connect_login", args=[settings.ACRFENCE_OIDC["provider_id"]])
            methods.append({"id": "provider", "description": f"Use {settings.ACRFENCE_OIDC['name']}", "url": url})
        return methods

    def is_reauthentication_required(self, *, app: str, **more: Any) -> bool:
        request, since = context.request, time.time() - app_settings.REAUTHENTICATION_TIMEOUT
        records = [] if request.user.has_usable_password() else get_authentication_records(request, request.user)
        just_signed_in = any(record["method"] == "socialaccount" and record["at"] > since for record in records)
        return not just_signed_in and super().is_reauthentication_required(app=app, **more)

    def logout(self, request: HttpRequest) -> None:
        user_id = request.user.pk
        super().logout(request)
        live.announce(person_group(user_id), "person.changed")

    def set_password(self, user: Any, password: str) -> None:
        """A new password ends the person's other sessions, so their sockets must check access again."""
        super().set_password(user, password)
        live.announce(person_group(user.pk), "person.changed")
