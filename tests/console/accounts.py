"""Going through the account pages as a visitor would."""

import re
import time
from urllib.parse import parse_qs, urlsplit

from allauth.account.models import EmailAddress
from allauth.mfa.totp.internal import auth as totp

from console.accounts import mail
from fence.actions.access import invitations
from fence.db.scope import across_tenants
from fence.models import Member
from tests.console.people import new_client

PASSWORD = "a long enough phrase"


def sign_up(email, link=None, **form):
    client = new_client()
    if link:
        client.get(link)
    client.reply = client.post(
        "/accounts/signup/", {"email": email, "password1": PASSWORD, "tenant_name": "Ours"} | form
    )
    return client


def sign_in(email, password=PASSWORD):
    client = new_client()
    client.reply = client.post("/accounts/login/", {"login": email, "password": password})
    return client


def wait_for_mail():
    mail.in_background(lambda: None).result(30)


def ask_for_reset(email, **options):
    reply = new_client().post("/accounts/password/reset/", {"email": email}, **options)
    wait_for_mail()
    return reply


def is_in(client):
    reply = client.get("/inbox", follow=True)
    return reply.status_code == 200 and reply.request["PATH_INFO"].startswith("/t/")


def roles(email):
    with across_tenants():
        return dict(Member.objects.everywhere().filter(user__email=email).values_list("tenant_id", "role"))


def link_in(message):
    return re.search(r"http://\S+", message.body)[0]


def accept(client, link):
    client.get(link)
    shown = invitations.find(parse_qs(urlsplit(link).query)["token"][0])
    return client.post("/join", {"invitation": shown.id if shown else ""})


def code(secret):
    return totp.format_hotp_value(totp.hotp_value(secret, int(time.time()) // 30))


def verified(email):
    """For each account with the address, oldest first."""
    return list(EmailAddress.objects.filter(email=email).order_by("user_id").values_list("verified", flat=True))
