"""Who holds an address, and what the console says about mail."""

import re
import threading

import pytest
from allauth.account.models import EmailAddress
from django.core import mail

from fence.actions.access import invitations
from tests.console.accounts import (
    PASSWORD,
    accept,
    ask_for_reset,
    is_in,
    link_in,
    roles,
    sign_in,
    sign_up,
    verified,
    wait_for_mail,
)
from tests.console.people import address, new_client
from tests.support.server import free_port

pytestmark = pytest.mark.usefixtures("quick_hashing")
OTHER = "another long phrase"


def invite(team, email):
    """The link that the inviter is shown."""
    page = team.person().client.post("/members", {"email": email, "role": "reviewer"}).text
    return re.search(r"/join\?token=[^<]+", page)[0]


def tenant_of(client):
    return re.search(r'data-tenant="([^"]*)"', client.get("/tenants").text)[1]


@pytest.fixture
def mail_server_down(outbox, settings):
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", free_port()


def test_the_holder_of_an_address_signs_up_though_an_unverified_account_uses_it(outbox):
    email = address()
    squatter = sign_up(email)
    assert 'name="not_mine"' in sign_up(email, password1=OTHER).reply.text

    asked = sign_up(email, password1=OTHER, not_mine="on")
    assert ("No account has been made yet" in asked.reply.text, verified(email)) == (True, [False])
    holder = sign_up(email, link_in(outbox[-1]), password1=OTHER, not_mine="on")

    assert verified(email) == [False, True]
    assert tenant_of(holder) == tenant_of(sign_in(email, OTHER)) != tenant_of(squatter)
    assert tenant_of(sign_in(email)) == tenant_of(squatter)
    assert "Another account has verified" in squatter.get("/accounts/email/").text
    squatter.post(link_in(outbox[0]))
    assert verified(email) == [False, True]


def test_a_verified_address_cannot_be_claimed_and_only_its_mail_says_so(outbox):
    email = address()
    sign_up(email).post(link_in(outbox[0]))

    assert "No account has been made yet" in sign_up(email, not_mine="on").reply.text
    assert link_in(outbox[-1]).endswith("/accounts/password/reset/")
    assert new_client().get("/accounts/claim", {"key": email}).status_code == 404
    assert verified(email) == [True]


def test_with_no_mail_server_an_invitation_gets_the_holder_past_an_unverified_account(team):
    email = address()
    sign_up(email)
    assert "sends no mail" in sign_up(email, password1=OTHER, not_mine="on").reply.text

    holder = sign_up(email, invite(team, email), password1=OTHER, not_mine="on")

    assert tenant_of(holder) == tenant_of(sign_in(email, OTHER)) == str(team.id)
    assert verified(email) == [False, False]


@pytest.mark.parametrize("has_account", [True, False])
@pytest.mark.parametrize("mailed", [True, False])
def test_an_invitation_verifies_its_address_only_by_the_link_in_the_mail(team, outbox, has_account, mailed):
    email = address()
    client = sign_up(email) if has_account else None
    shown = invite(team, email)
    link = link_in(outbox[-1]) if mailed else f"{shown}&proof=guess"
    outbox.clear()

    accept(client, link) if client else sign_up(email, link)

    assert (roles(email)[team.id], verified(email)) == ("reviewer", [mailed])
    assert len(outbox) == (not has_account and not mailed)


def test_a_verified_address_is_offered_its_invitations_without_their_links(team, outbox):
    email = address()
    client, made = sign_up(email), invitations.invite(team.person().actor, email, "auditor")
    assert str(made.invitation.id) not in client.get("/tenants").text

    client.post(link_in(outbox[0]))
    assert str(made.invitation.id) in client.get("/tenants").text
    client.post("/join", {"invitation": made.invitation.id})
    assert roles(email)[team.id] == "auditor"


def test_with_no_mail_server_no_page_says_that_mail_was_sent(team):
    client = sign_up(email := address())
    pages = [
        new_client().post("/accounts/password/reset/", {"email": email}, follow=True),
        new_client().get("/accounts/password/reset/done/"),
        client.post("/accounts/email/", follow=True),
    ]
    assert ["sends no mail" in page.text for page in pages] == [True] * 3
    assert "No mail was sent" in team.person().client.post("/members", {"email": address(), "role": "owner"}).text


def test_a_mail_server_that_is_down_is_reported_alike_for_every_address(team, mail_server_down):
    known = team.person().email
    EmailAddress.objects.filter(email=known).update(verified=True)
    first, second = (new_client().post("/accounts/password/reset/", {"email": each}) for each in (known, address()))

    assert (first.status_code, first.text) == (second.status_code, second.text)
    assert "nothing was sent" in first.text


def test_a_mail_server_that_is_down_does_not_stop_a_sign_up(mail_server_down):
    client = sign_up(email := address())
    page = client.get("/tenants").text
    assert ("nothing was sent" in page, "was mailed" in page, "mail sent" in page) == (True, False, False)
    assert "nothing was sent" in sign_up(email, not_mine="on").reply.text


def test_a_reset_that_the_mail_server_refuses_does_not_show_that_the_address_has_an_account(team, outbox, monkeypatch):
    def refuse(*_):
        raise ConnectionResetError

    known = team.person().email
    EmailAddress.objects.filter(email=known).update(verified=True)
    monkeypatch.setattr(mail.EmailMessage, "send", refuse)
    first, second = (ask_for_reset(each, follow=True) for each in (known, address()))
    assert first.text == second.text


def test_the_reply_to_a_reset_does_not_wait_for_its_mail(team, outbox, monkeypatch):
    known, answered, send = team.person().email, threading.Event(), mail.EmailMessage.send
    EmailAddress.objects.filter(email=known).update(verified=True)
    monkeypatch.setattr(mail.EmailMessage, "send", lambda message: answered.wait(20) and send(message))

    assert new_client().post("/accounts/password/reset/", {"email": known}).status_code == 302
    answered.set()
    wait_for_mail()
    assert [message.to for message in outbox] == [[known]]


def test_every_mail_names_the_product_and_not_the_requests_host(team, outbox):
    client = sign_up(email := address())
    client.post(link_in(outbox[0]))
    ask_for_reset(email)
    sign_up(email, not_mine="on")
    invite(team, address())

    assert len(outbox) == 4
    for message in outbox:
        assert ("ACRFence" in message.subject, "ACRFence" in message.body) == (True, True)
        assert "localhost" not in message.body
    assert is_in(sign_in(email, PASSWORD))


def test_the_operator_must_say_which_of_two_accounts_to_reset(team, live):
    sign_up(email := address())
    sign_up(email, invite(team, email), password1=OTHER, not_mine="on")
    refused = live.run("account", "reset", email)
    numbers = re.findall(r"^  (\d+)  made", refused.stderr, re.MULTILINE)
    assert (refused.returncode != 0, len(numbers)) == (True, 2)

    client, third = new_client(), "yet another long phrase"
    form = client.get(live.run("account", "reset", email, "--account", numbers[1]).stdout.strip()).url
    client.post(form, {"password1": third, "password2": third})
    assert (tenant_of(sign_in(email, third)), is_in(sign_in(email))) == (str(team.id), True)
