"""The tenant in the address."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from fence.actions.access.members import remove_member
from tests.console import histories
from tests.console.browsing import button, when_live
from tests.console.histories import page_of, thread_of
from tests.console.people import Team, address, new_client

OF_NO_TENANT = ("/static/", "/accounts/", "/tenants")


@pytest.fixture
def other(db):
    return Team()


@pytest.fixture
def person(team, other):
    """An owner of both tenants."""
    person = team.person()
    other.person(user=person.user)
    person.client.tenant_id = None
    return person


def test_a_link_with_no_prefix_leads_a_browser_to_its_tenant(team, other, person):
    review = page_of(histories.fork(other.admin.agent()))

    def lands(link):
        return person.client.get(link).url

    assert lands("/ledger?q=a+b") == f"/t/{team.id}/ledger?q=a+b"
    assert lands(review) == f"/t/{other.id}{review}"
    assert lands("/settings/notices") == f"/t/{team.id}/settings/notices"
    assert person.client.get(f"/t/{other.id}").url == f"/t/{other.id}/inbox"


def test_every_link_and_form_of_a_page_stays_in_its_tenant(team, other, person):
    held = histories.fork(team.admin.agent())
    settings = [f"/settings/{tab}" for tab in ("agents", "tokens", "policy", "analyzer", "notices", "tenant")]
    lists = ["/inbox", "/threads", "/overview", "/ledger", "/members", "/tools", "/alerts"]
    for path in [*lists, *settings, page_of(held), f"/threads/{thread_of(team, held)}"]:
        page = person.client.get(f"/t/{team.id}{path}")
        addresses = re.findall(r"""([\w-]+)=["'](/\w[^"']*)""", page.text)
        strays = [
            pair for pair in addresses if not pair[1].startswith((other.url("/inbox"), f"/t/{team.id}/", *OF_NO_TENANT))
        ]
        assert (path, page.status_code, strays) == (path, 200, [])


def test_the_address_outranks_a_parameter_and_a_row(team, other, person):
    person.client.post(f"/t/{team.id}/settings/tenant", {"name": "Renamed", "tenant": other.id})
    assert [each.admin.get("/tenant")["name"] == "Renamed" for each in (team, other)] == [True, False]
    assert person.client.get(f"/t/{team.id}{page_of(histories.fork(other.admin.agent()))}").status_code == 404


def test_a_prefix_opens_neither_a_strangers_tenant_nor_the_api(team, other):
    client = team.person().client
    for path in (f"/t/{other.id}/inbox", f"/t/{team.id}/api/v1/tenant", f"/t/{team.id}/metrics", "/t/acme/inbox"):
        assert (path, client.get(path).status_code) == (path, 404)


def test_sign_in_returns_to_the_tenant_of_the_link(team):
    sent = urlsplit(new_client().get(f"/t/{team.id}/ledger?q=x").url)
    assert (sent.path, parse_qs(sent.query)["next"]) == ("/accounts/login/", [f"/t/{team.id}/ledger?q=x"])


def test_a_form_that_names_no_tenant_acts_on_none(team, other, person):
    assert person.client.post("/settings/tenant", {"name": "Renamed"}).status_code == 405
    assert "Renamed" not in [each.admin.get("/tenant")["name"] for each in (team, other)]


def test_the_page_after_leaving_names_its_tenant_in_every_link(team, other, person):
    team.person()
    page = person.client.post(team.url("/leave"), follow=True).text
    addresses = re.findall(r'(?:href|action)="(/[^"]*)', page)
    assert {link[: len(other.url(""))] for link in addresses if not link.startswith(OF_NO_TENANT)} == {other.url("")}


def test_a_tab_whose_membership_ends_says_so_and_shows_no_other_tenant(team, other, person, visit):
    histories.fork(other.admin.agent())
    page = when_live(visit(person, team.url("/inbox")))

    remove_member(team.person().actor, person.member.id)

    expect(page.locator("h1")).to_have_text("You are not in this tenant")
    assert (str(other.id) in page.content(), button(page, "Approve").count()) == (False, 0)


def test_two_tabs_stay_in_two_tenants(team, other, person, visit):
    histories.fork(team.admin.agent(), "first-job")
    histories.fork(other.admin.agent(), "second-job")
    first = visit(person, "/inbox")
    second = first.context.new_page()
    second.goto("/inbox")
    second.locator(".tenant summary").click()
    second.get_by_role("link", name=other.admin.get("/tenant")["name"]).click()
    tabs = [(first, team, "first-job"), (second, other, "second-job")]

    def section(name):
        return lambda page: page.get_by_label("Sections").get_by_role("link", name=name).click()

    def search(page):
        page.locator("[name=q]").fill("transfer")
        page.locator("[name=q]").press("Enter")
        page.wait_for_url("**q=transfer*")

    # The tabs take turns, so the tenant that was last opened is always the other tab's.
    for step in (section("Threads"), lambda page: page.reload(), section("Ledger"), search):
        for page, tenant, job in tabs:
            step(page)
            expect(page.locator("body")).to_have_attribute("data-tenant", str(tenant.id))
            expect(page.locator("main")).to_contain_text(job)
            assert f"/t/{tenant.id}/" in page.url

    section("Members")(first)
    second.reload()
    first.get_by_label("Email").fill(guest := address())
    first.get_by_role("button", name="Invite").click()
    expect(first.get_by_role("rowheader", name=guest)).to_be_visible()
    assert guest not in person.client.get(f"/t/{other.id}/members").text
