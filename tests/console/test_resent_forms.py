"""Double clicks and reloads."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from django.db import connection
from django.http import HttpResponse
from django.test import RequestFactory

from console.middleware import resent_forms
from tests.console.people import address


class Tab:
    """Sends forms to the live server, whose two processes share nothing but the database."""

    def __init__(self, live, team):
        self.person, self.url = team.person(), live.url
        self.team = team
        self.cookies = {"sessionid": self.person.client.cookies["sessionid"].value}

    def address(self, path):
        return self.url + (path if path.startswith(("/tenants", "/accounts/")) else self.team.url(path))

    def open(self, path):
        page = requests.get(self.address(path), cookies=self.cookies, timeout=60)
        self.cookies |= page.cookies.get_dict()
        self.token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
        return page

    def send(self, path, **form):
        form["csrfmiddlewaretoken"] = self.token
        return requests.post(self.address(path), form, cookies=self.cookies, allow_redirects=False, timeout=60)

    def send_at_once(self, path, **form):
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda _: self.send(path, **form), range(3)))


@pytest.fixture
def tab(live, team):
    return Tab(live, team)


def test_a_double_click_makes_one_tenant_and_a_fresh_form_makes_another(tab):
    tab.open("/tenants")
    [place] = {reply.headers["Location"] for reply in tab.send_at_once("/tenants", tenant_name="Twice")}
    assert len(set(re.findall(r'href="(/t/[^"]+/inbox)"', tab.open("/tenants").text))) == 2

    assert tab.send("/tenants", tenant_name="Twice").headers["Location"] != place


def test_every_copy_of_a_form_shows_the_one_secret_which_is_unreadable_in_the_database(tab, team):
    tab.open("/settings/tokens")
    replies = tab.send_at_once("/settings/tokens", name="reports", role="auditor")

    [secret] = {re.search(r"acrf1_[\w-]+", reply.text)[0] for reply in replies}
    assert [token["name"] for token in team.admin.get("/tokens")["results"]].count("reports") == 1
    with connection.cursor() as cursor:
        cursor.execute("SELECT decode(value, 'base64') FROM console_cache WHERE cache_key LIKE '%form:%'")
        kept = [bytes(value) for (value,) in cursor.fetchall()]
    assert kept
    assert not any(secret.encode() in value for value in kept)


def test_reloading_members_keeps_the_invitation_just_made(tab):
    tab.open("/members")
    form = {"email": address(), "role": "reviewer"}
    first, reloaded = (re.search(r"/join\?token=[\w-]+", tab.send("/members", **form).text)[0] for _ in range(2))
    assert first == reloaded
    assert tab.person.client.get(first, follow=True).status_code == 200


def test_the_second_copy_brings_the_message_that_the_browser_dropped_with_the_first(tab):
    tab.open("/settings/tenant")
    tab.send("/settings/tenant", name="Renamed")
    tab.cookies |= tab.send("/settings/tenant", name="Renamed").cookies.get_dict()
    assert "Saved." in tab.open("/settings/tenant").text


def test_a_refused_form_is_tried_afresh(tab, team):
    colleague = team.person("auditor")
    tab.open("/members")
    colleague.user.emailaddress_set.update(verified=True)
    assert tab.send("/members", email=colleague.email, role="owner").status_code == 400
    team.admin.send("DELETE", f"/members/{colleague.member.id}")
    assert tab.send("/members", email=colleague.email, role="owner").status_code == 200


def test_another_session_never_gets_a_kept_response(tab):
    tab.open("/settings/tokens")
    assert tab.send("/settings/tokens", name="mine", role="auditor").status_code == 200
    del tab.cookies["sessionid"]
    assert tab.send("/settings/tokens", name="mine", role="auditor").headers["Location"].startswith("/accounts/login/")


def test_a_second_copy_that_outwaits_the_first_says_so_and_does_nothing(db, monkeypatch):
    monkeypatch.setattr(resent_forms, "_WAIT_SECONDS", 0)
    replies = []

    def request():
        body = f"csrfmiddlewaretoken={id(replies)}"
        return RequestFactory().post("/tenants", body, content_type="application/x-www-form-urlencoded")

    def slow_view(_):
        replies.append(middleware(request()))
        return HttpResponse()

    middleware = resent_forms.act_once(slow_view)
    middleware(request())

    assert [(reply.status_code, "the first has not finished" in reply.text) for reply in replies] == [(409, True)]
