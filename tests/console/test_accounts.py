import json
import re
import secrets
from datetime import timedelta
from types import SimpleNamespace

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.internal import auth as totp
from django.contrib.auth.models import User
from django.core import mail
from django.db import connection
from django.utils import timezone

from console.accounts.factors import rewrap_factors
from fence.actions.access import invitations, members
from fence.actors import Actor
from fence.db.scope import acting_for
from fence.models import Invitation
from tests.console.accounts import PASSWORD, accept, ask_for_reset, code, is_in, link_in, roles, sign_in, sign_up
from tests.console.people import Team, address, new_client

pytestmark = pytest.mark.usefixtures("quick_hashing")


def test_signing_up_makes_a_tenant_and_a_person_can_make_another():
    email = address()
    client = sign_up(email)
    client.post("/tenants", {"tenant_name": "Second"})
    assert list(roles(email).values()) == ["owner", "owner"]
    assert is_in(sign_in(email.upper()))


@pytest.mark.parametrize("form", [{"tenant_name": " "}, {"tenant_name": "a\nb"}, {"password1": "short"}])
def test_a_refused_sign_up_leaves_no_account(form):
    email = address()
    assert 'class="error"' in sign_up(email, **form).reply.text
    assert not User.objects.filter(email=email).exists()


def test_an_address_cannot_be_signed_up_twice():
    email = address()
    sign_up(email)
    assert not is_in(sign_up(email, password1="somebody else's phrase"))
    assert User.objects.filter(email=email).count() == 1


def test_with_sign_up_off_only_an_invitation_admits(team, settings):
    settings.ACRFENCE_SIGNUP = False
    owner, stranger, guest = team.person(), address(), address()

    assert "By invitation only" in sign_up(stranger).reply.text
    assert owner.client.post("/tenants", {"tenant_name": "More"}).status_code == 403
    sign_up(stranger, invitations.invite(owner.actor, guest, "auditor").url)

    assert (roles(stranger), roles(guest)) == ({}, {team.id: "auditor"})


def test_claiming_an_invited_address_gains_nothing_without_the_link(team):
    email = address()
    invitations.invite(team.person().actor, email, "owner")
    squatter = sign_up(email)
    assert squatter.post("/join").status_code == 404
    assert team.id not in roles(email)


def test_a_link_admits_only_its_address_and_only_once(team):
    email, other = address(), address()
    link = invitations.invite(team.person().actor, email, "reviewer").url
    right, wrong = sign_up(email), sign_up(other)

    assert [accept(client, link).status_code for client in (wrong, right, right)] == [403, 302, 404]
    assert (roles(email)[team.id], team.id in roles(other)) == ("reviewer", False)
    assert not EmailAddress.objects.get(email=email).verified


@pytest.mark.parametrize("named", [True, False])
def test_the_operators_link_makes_a_member_an_owner(team, named):
    email = address()
    member = sign_up(email, invitations.invite(team.person().actor, email, "auditor").url)
    link = invitations.invite(Actor.system(team.id, "operator"), email if named else "", "owner").url

    assert accept(member, link).status_code == 302
    assert roles(email) == {team.id: "owner"}


@pytest.mark.parametrize("ending", ["withdrawn", "expired", "replaced", "its author is demoted"])
def test_a_link_stops_working(team, ending):
    author, email = team.person(), address()
    made = invitations.invite(author.actor, email, "owner")
    if ending == "withdrawn":
        author.client.post(f"/invitations/{made.invitation.id}/withdrawal")
    elif ending == "expired":
        with acting_for(team.id):
            Invitation.objects.of(team.id).update(expires=timezone.now() - timedelta(seconds=1))
    elif ending == "replaced":
        invitations.invite(author.actor, email, "auditor")
    else:
        members.set_role(team.person().actor, author.member.id, "reviewer")
    assert accept(sign_up(email), made.url).status_code == 404


def test_only_an_owner_manages_members(team):
    owner, reviewer = team.person(), team.person("reviewer")
    path = f"/members/{reviewer.member.id}"
    assert reviewer.client.post(path, {"role": "owner"}).status_code == 403
    assert reviewer.client.post("/members", {"email": address(), "role": "owner"}).status_code == 403

    owner.client.post(path, {"role": "auditor"})
    assert roles(reviewer.email) == {team.id: "auditor"}
    owner.client.post(path, {"remove": ""})
    assert not is_in(reviewer.client)


def test_the_last_owner_cannot_leave():
    email = address()
    client = sign_up(email)
    path = re.search(r'action="([^"]+/members/[^"]+)"', client.get("/members", follow=True).text)[1]
    assert "without an owner" in client.post(path, {"remove": ""}, follow=True).text


def test_an_invitation_is_mailed_and_survives_a_mail_server_that_fails(team, outbox, monkeypatch):
    owner, email = team.person(), address()
    page = owner.client.post("/members", {"email": email, "role": "auditor"}).text
    assert (outbox[0].to, link_in(outbox[0]).partition("&")[0] in page) == ([email], True)

    def fail(*_):
        raise ConnectionRefusedError

    monkeypatch.setattr(mail.EmailMessage, "send", fail)
    page = owner.client.post("/members", {"email": email, "role": "auditor"}).text
    assert "did not take the message" in page
    assert "/join?token=" in page


def test_only_a_member_who_has_verified_an_address_blocks_an_invitation_to_it(team):
    owner, member = team.person(), team.person("auditor")
    member.user.emailaddress_set.create(email=address(), verified=True)
    form = {"email": member.email, "role": "reviewer"}
    page = owner.client.post("/members", form).text
    assert ("/join?token=" in page, "has not verified it" in page) == (True, True)

    member.user.emailaddress_set.update(verified=True)
    assert "is already a member" in owner.client.post("/members", form).text


def test_a_reset_needs_an_address_that_the_account_itself_verified(outbox):
    email, stranger = address(), new_client()
    holder = sign_up(email)
    verification = link_in(outbox.pop())

    assert stranger.post(verification).url.startswith("/accounts/login/")
    ask_for_reset(email)
    assert sign_up(address()).post(verification).status_code == 403
    assert [message for message in outbox if message.to == [email]] == []

    holder.post(verification)
    ask_for_reset(email)
    form = stranger.get(link_in(outbox[-1])).url
    done = stranger.post(form, {"password1": "another long phrase", "password2": "another long phrase"}, follow=True)
    assert 'href="/">Sign in</a>' in done.text
    assert (is_in(holder), is_in(sign_in(email)), is_in(sign_in(email, "another long phrase"))) == (False, False, True)


def test_failed_sign_ins_are_limited_from_any_address_and_counted_in_the_database():
    email = address()
    sign_up(email)
    for _ in range(5):
        sign_in(email, "a wrong guess")
    assert "Too many failed login attempts" in sign_in(email).reply.text

    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM console_cache")
    assert is_in(sign_in(email))


def sign_up_with_authenticator(email):
    client = sign_up(email)
    client.post("/accounts/reauthenticate/", {"password": PASSWORD})
    client.get("/accounts/2fa/totp/activate/")
    secret = client.session[totp.SECRET_SESSION_KEY]
    client.post("/accounts/2fa/totp/activate/", {"code": code(secret)})
    return secret


def test_with_an_authenticator_a_password_alone_is_not_enough():
    secret = sign_up_with_authenticator(email := address())

    again = sign_in(email)
    assert "recovery codes" in again.post("/accounts/2fa/authenticate/", {"code": "000000"}).text
    assert not is_in(again)
    again.post("/accounts/2fa/authenticate/", {"code": code(secret)})
    assert is_in(again)


def test_an_authenticator_is_unreadable_in_the_database_and_outlives_a_master_key(settings):
    Authenticator.objects.all().delete()
    secret = sign_up_with_authenticator(email := address())
    recovery_code = Authenticator.objects.get(type="recovery_codes").wrap().get_unused_codes()[0]
    assert secret not in json.dumps(list(Authenticator.objects.values_list("data")))

    old, new = settings.ACRFENCE_MASTER_KEYS, secrets.token_bytes(32)
    for typed in (code(secret), recovery_code):
        client = sign_in(email)
        settings.ACRFENCE_MASTER_KEYS = [new, *old]
        rewrap_factors()
        settings.ACRFENCE_MASTER_KEYS = [new]
        client.post("/accounts/2fa/authenticate/", {"code": typed})
        settings.ACRFENCE_MASTER_KEYS = [*old, new]
        assert is_in(client)


def test_sign_in_never_leads_to_another_site(settings):
    settings.ALLOWED_HOSTS, email = ["*"], address()
    sign_up(email)
    form = {"login": email, "password": PASSWORD, "next": "https://elsewhere.example/"}
    assert new_client().post("/accounts/login/", form).url == "/inbox"


def test_the_operator_prints_links_for_an_owner_and_for_a_new_password(team, live):
    email = address()
    sign_up(email, live.run("account", "invite", "--tenant", team.id).stdout.strip())
    assert roles(email) == {team.id: "owner"}

    client = new_client()
    form = client.get(live.run("account", "reset", email).stdout.strip()).url
    client.post(form, {"password1": "another long phrase", "password2": "another long phrase"})
    assert is_in(sign_in(email, "another long phrase"))


def test_the_authenticator_secret_is_shown_whole(visit):
    client = sign_up(address())
    client.post("/accounts/reauthenticate/", {"password": PASSWORD})
    page = visit(SimpleNamespace(client=client), "/accounts/2fa/totp/activate/")
    assert page.url.endswith("/activate/")
    assert page.locator("#authenticator_secret").evaluate("field => field.scrollWidth <= field.clientWidth")


def test_a_form_joins_the_tenant_that_it_names_whatever_link_another_tab_opens(team):
    email, other, client = address(), Team(), new_client()
    ours, theirs = (invitations.invite(each.person().actor, email, "auditor") for each in (team, other))
    form = client.get(ours.url, follow=True).text
    client.get(theirs.url)
    assert f"<h1>Join {team.admin.get('/tenant')['name']}</h1>" in form
    assert "<h1>Create your account</h1>" in new_client().get("/accounts/signup/").text

    named = re.search(r'name="invitation" value="([^"]+)"', form)[1]
    landed = client.post("/accounts/signup/", {"password1": PASSWORD, "invitation": named}).url

    assert (roles(email), landed) == ({team.id: "auditor"}, f"/t/{team.id}/inbox")


def test_a_form_for_a_new_tenant_joins_none_and_one_for_a_withdrawn_invitation_founds_none(team, settings):
    email, owner = address(), team.person()
    made = invitations.invite(owner.actor, address(), "auditor")
    sign_up(email, made.url, invitation="new")
    assert [(tenant == team.id, role) for tenant, role in roles(email).items()] == [(False, "owner")]

    settings.ACRFENCE_SIGNUP = False
    assert sign_up(address(), made.url, invitation="new").reply.status_code == 404
    settings.ACRFENCE_SIGNUP = True
    invitations.withdraw(owner.actor, made.invitation.id)
    assert sign_up(address(), invitation=made.invitation.id).reply.status_code == 404


def test_knowing_an_invitations_id_admits_nobody(team):
    email = address()
    made = invitations.invite(team.person().actor, email, "owner")
    assert sign_up(email).post("/join", {"invitation": made.invitation.id}).status_code == 404
