"""Single sign-on through an OpenID provider that we did not write."""

import contextlib
import re
import time

import jwt
import pytest
import requests
from django.contrib.auth.models import User
from joserfc.jwk import RSAKey

from acrfence_site.config import signin
from fence.actions.access import invitations
from tests.console.accounts import is_in, roles, sign_in, sign_up, verified
from tests.console.outside import IdentityProvider
from tests.console.people import address, new_client

pytestmark = pytest.mark.usefixtures("quick_hashing")

START, SIGN_UP = "/accounts/oidc/sso/login/", "/accounts/3rdparty/signup/"


@pytest.fixture
def provider(settings, monkeypatch):
    with contextlib.closing(IdentityProvider("http://localhost")) as provider:
        for name, value in provider.variables.items():
            monkeypatch.setenv(name, value)
        settings.ACRFENCE_OIDC = signin.oidc()
        settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [settings.ACRFENCE_OIDC]}}
        yield provider


def authorize(client, start=START, **form):
    """The address to which the provider sends the browser back."""
    return requests.post(client.post(start).url, form, allow_redirects=False).headers["Location"]


def come_back(subject, client=None, start=START):
    client = client or new_client()
    client.reply = client.get(authorize(client, start, sub=subject), follow=True)
    return client


def with_account(provider):
    subject = provider.person(email := address())
    client = come_back(subject)
    client.post(SIGN_UP, {"tenant_name": "Ours"})
    return subject, email, client


def test_a_new_person_founds_a_tenant_and_later_signs_in(provider):
    subject, email, client = with_account(provider)

    assert (is_in(client), list(roles(email).values()), verified(email)) == (True, ["owner"], [True])
    assert is_in(come_back(subject))


@pytest.mark.parametrize("signup", [True, False])
def test_open_invitations_are_offered_before_a_new_tenant(provider, team, settings, signup):
    settings.ACRFENCE_SIGNUP, email = signup, address()
    invitation = invitations.invite(team.person().actor, email, "reviewer").invitation
    client = come_back(provider.person(email))

    choices = re.findall(r'type="radio" name="invitation" value="([^"]+)"', client.reply.text)
    assert choices == [str(invitation.id), *["new"] * signup]
    client.post(SIGN_UP, {"invitation": choices[0]})
    assert roles(email) == {team.id: "reviewer"}


def test_an_address_that_the_provider_has_not_verified_gains_no_invitation_and_blocks_nobody(provider, team):
    invitation = invitations.invite(team.person().actor, email := address(), "owner").invitation
    stranger = come_back(provider.person(email, verified=False))
    assert str(invitation.id) not in stranger.reply.text
    assert stranger.post(SIGN_UP, {"invitation": invitation.id}).status_code == 404
    stranger.post(SIGN_UP, {"tenant_name": "Theirs"})

    holder = come_back(provider.person(email))
    holder.post(SIGN_UP, {"invitation": invitation.id, "not_mine": "on"})

    assert verified(email) == [False, True]
    assert [client.get(f"/t/{team.id}/inbox").status_code for client in (stranger, holder)] == [404, 200]


def test_an_existing_account_is_entered_only_once_its_holder_has_connected_it(provider):
    sign_up(email := address())
    subject = provider.person(email)
    refused = come_back(subject)
    assert "connect single sign-on" in refused.post(SIGN_UP, {"tenant_name": "Ours"}).text
    assert not is_in(refused)

    come_back(subject, sign_in(email), f"{START}?process=connect")

    assert (is_in(come_back(subject)), User.objects.filter(email=email).count()) == (True, 1)


def sign_again(provider, key, algorithm="HS256", **claims):
    def change(answer):
        issued = jwt.decode(answer["id_token"], options={"verify_signature": False})
        return answer | {"id_token": jwt.encode(issued | claims, key, algorithm)}

    provider.changes["/oauth2/token"] = change


def publish_another_key(provider):
    other = RSAKey.generate_key(2048).as_dict(private=False)
    provider.changes["/jwks"] = lambda answer: {"keys": [answer["keys"][0] | {"n": other["n"]}]}


FAULTS = {
    "a key that the provider does not publish": publish_another_key,
    "no signature": lambda provider: sign_again(provider, None, "none"),
    "another client's secret": lambda provider: sign_again(provider, "s" * 32),
    "another issuer": lambda provider: sign_again(provider, provider.secret, iss="https://login.example.com"),
    "another audience": lambda provider: sign_again(provider, provider.secret, aud="another client"),
    "another subject": lambda provider: sign_again(provider, provider.secret, sub="someone else"),
    "expired": lambda provider: sign_again(provider, provider.secret, exp=int(time.time()) - 3_600),
    "no ID token": lambda provider: provider.changes.update({"/oauth2/token": lambda sent: sent | {"id_token": None}}),
}


@pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_an_id_token_that_cannot_be_trusted_admits_nobody(provider, fault):
    subject, _, _ = with_account(provider)
    sign_again(provider, provider.secret)
    assert is_in(come_back(subject))  # so that signing again is not itself the fault
    provider.changes.clear()

    FAULTS[fault](provider)
    client = come_back(subject)

    assert (client.reply.status_code, is_in(client)) == (502, False)
    assert "Single sign-on did not work" in client.reply.text


def test_a_provider_that_is_down_gets_a_clear_page_on_the_way_there_and_back(provider):
    client = new_client()
    back = authorize(client, sub=provider.person(address()))
    provider.close()

    for reply in (client.get(back), client.post(START)):
        assert (reply.status_code, "The identity provider is not answering" in reply.text) == (503, True)


@pytest.mark.parametrize("path", ["/.well-known/openid-configuration", "/oauth2/token", "/userinfo", "/jwks"])
def test_an_answer_that_lacks_its_fields_gets_a_clear_page(provider, path):
    client = new_client()
    back = authorize(client, sub=provider.person(address()))
    provider.changes[path] = lambda _: {"status": "busy"}

    reply = client.get(back)

    assert (reply.status_code, "Single sign-on did not work" in reply.text) == (502, True)


def test_someone_who_declines_at_the_provider_is_not_signed_in(provider):
    client = new_client()
    back = authorize(client, sub=provider.person(address()))

    # This provider's own refusal leaves out the state, which RFC 6749 4.1.2.1 requires.
    reply = client.get(re.sub(r"code=[^&]+", "error=access_denied", back), follow=True)

    assert ("Single sign-on was declined" in reply.text, is_in(client)) == (True, False)


def test_removing_the_only_way_to_sign_in_says_why_it_is_refused(provider):
    _, _, client = with_account(provider)
    account = re.search(r'name="account"[^>]*value="(\d+)"', client.get("/accounts/3rdparty/").text)[1]

    assert "This is your only way to sign in" in client.post("/accounts/3rdparty/", {"account": account}).text
