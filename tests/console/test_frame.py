from playwright.sync_api import expect

from tests.console.browsing import serious_violations
from tests.console.people import new_client


def test_the_root_leads_to_sign_in(db):
    assert new_client().get("/").url == "/accounts/login/"


def test_the_security_policy_allows_nothing_unsafe(team):
    policy = team.person().client.get("/inbox").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe-" not in policy


def test_a_person_signs_in_with_a_password(team, visit):
    person = team.person()
    person.user.set_password("a long enough phrase")
    person.user.save()
    page = visit(path="/")
    assert serious_violations(page) == []
    page.get_by_label("Email").fill(person.email)
    page.get_by_label("Password").fill("a long enough phrase")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("navigation").get_by_role("link", name="Settings")).to_be_visible()
