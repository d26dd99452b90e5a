"""Mail through a real server that demands TLS and a password."""

import pytest
from allauth.account.models import EmailAddress

from tests.console import outside
from tests.console.accounts import ask_for_reset
from tests.console.people import address
from tests.support.certificates import Certificates

pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS")


@pytest.fixture(params=["starttls", "tls"])
def mailbox(request, settings, tmp_path, monkeypatch):
    certificates = Certificates(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.authority))
    with outside.mail_server(certificates, request.param) as mailbox:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", mailbox.port
        settings.EMAIL_USE_TLS, settings.EMAIL_USE_SSL = request.param == "starttls", request.param == "tls"
        settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = outside.MAIL_USER, outside.MAIL_PASSWORD
        yield mailbox


def invite_and_reset(team, guest):
    owner = team.person()
    EmailAddress.objects.filter(user=owner.user).update(verified=True)
    invited = owner.client.post("/members", {"email": guest, "role": "reviewer"})
    return owner, invited, ask_for_reset(owner.email)


def test_an_invitation_and_a_reset_link_arrive(team, mailbox):
    owner, invited, reset = invite_and_reset(team, guest := address())

    assert [to for to, _ in mailbox.received] == [[guest], [owner.email]]
    assert ("was mailed" in invited.text, reset.status_code) == (True, 302)


@pytest.mark.parametrize("fault", ["wrong password", "unknown authority", "another host's certificate"])
def test_a_server_that_refuses_us_or_is_not_trusted_gets_nothing_and_the_pages_say_so(
    team, mailbox, settings, monkeypatch, fault
):
    if fault == "wrong password":
        settings.EMAIL_HOST_PASSWORD = "another"
    elif fault == "unknown authority":
        monkeypatch.delenv("SSL_CERT_FILE")
    else:
        settings.EMAIL_HOST = "localhost"

    _, invited, reset = invite_and_reset(team, address())

    assert mailbox.received == []
    assert ("was mailed" in invited.text, "/join?token=" in invited.text) == (False, True)
    assert (reset.status_code, "nothing was sent" in reset.text) == (503, True)
