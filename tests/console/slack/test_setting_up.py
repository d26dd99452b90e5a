"""Connecting the app and linking accounts, through the console's page."""

import html
import json
import re
from datetime import timedelta

import pytest
import urllib3
from allauth.account.forms import default_token_generator
from allauth.account.utils import user_pk_to_url_str
from django.utils import timezone

from console.accounts.adapters import reset_url
from fence.db.scope import acting_for
from fence.models import Destination, SlackLink
from tests.console.accounts import PASSWORD
from tests.console.browsing import button, serious_violations
from tests.console.people import new_client
from tests.console.slack import stand_in
from tests.console.slack.office import BOB, EVE, FORM
from tests.console.slack.stand_in import CHANNEL, buttons, read
from tests.support.server import eventually
from tests.support.wire import Admin, over_http, said


def manifest_on(page):
    return json.loads(html.unescape(re.search(r"<code>(\{.*?)</code>", page, re.DOTALL)[1]))


def test_an_owner_pastes_the_manifest_and_connects(unconnected, slack):
    office = unconnected
    manifest = manifest_on(office.owner.client.get("/settings/slack").text)
    [command] = manifest["features"]["slash_commands"]
    assert (
        command["url"] == manifest["settings"]["interactivity"]["request_url"] == f"http://testserver/slack/{office.id}"
    )
    assert manifest["oauth_config"]["scopes"] == {"bot": ["chat:write", "commands"]}

    page = office.connect().text
    assert "A test message is in the channel." in page and "Test notification" in read(slack.messages[0])
    assert office.code_for(office.owner).startswith(f"{command['command']} ")
    listed = office.admin.get("/destinations")
    assert [(row["kind"], row["address"]) for row in listed["results"]] == [("slack_app", stand_in.CHANNEL)]
    with acting_for(office.id):
        [row] = Destination.objects.of(office.id).values_list("token", "secret")
    export = office.admin.send("GET", "/export?payloads=true").body
    for kept in (b"".join(map(bytes, row)), page.encode(), json.dumps(listed).encode(), export):
        assert slack.token.encode() not in kept and slack.secret.encode() not in kept


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"token": "xoxp-of-a-user"}, "starts with xoxb-"),
        ({"token": "xoxb-a\r\nHost: elsewhere"}, "has no spaces"),
        ({"token": "xoxb-revoked"}, "invalid_auth"),
        ({"signing_secret": "short"}, "only letters and digits"),
        ({"channel": "#reviews"}, "and not its name"),
    ],
)
def test_a_wrong_value_is_named_and_nothing_is_stored(unconnected, changes, error):
    refused = unconnected.connect(**changes)
    assert refused.status_code == 400 and error in refused.text and unconnected.slack.token not in refused.text
    assert unconnected.admin.get("/destinations")["results"] == []


def test_only_an_owner_connects_and_the_api_adds_no_app(unconnected):
    assert unconnected.connect(unconnected.person("reviewer")).status_code == 403
    body = {"kind": "slack_app", "name": "app", "address": unconnected.slack.url}
    assert unconnected.admin.send("POST", "/destinations", body).status == 400
    assert unconnected.slack.bodies == []


def test_slack_is_reached_under_the_rules_for_outbound_addresses(office, slack, settings):
    calls = len(slack.bodies)
    slack.answers.append((307, {"Location": f"{slack.url}/api/auth.test"}))
    assert "HTTP 307" in office.connect().text and len(slack.bodies) == calls + 1
    settings.ACRFENCE_OUTBOUND_ALLOW = ()
    assert "not public" in office.connect().text
    office.fork()
    office.send()
    assert "not public" in office.log()[-1]["detail"] and len(slack.bodies) == calls + 1


def test_a_wrong_channel_is_mended_without_losing_links_or_notices(office, slack):
    alice = office.linked()
    assert "invite the app" in office.connect(channel="C0NOTINVITED").text
    held = office.fork()
    office.send()
    office.connect()
    office.wait(10)
    office.click(alice.slack, office.message(), "Approve")
    assert office.state(held) == "approved"


def test_a_code_links_once_and_not_for_long(office):
    alice, ben = office.person("reviewer"), office.person("reviewer")
    replaced, code = office.code_for(alice), office.code_for(alice)
    for wrong in (replaced, code[:-1], code.split()[0]):
        assert "Nothing was linked. That code is wrong" in office.type("UALICE", wrong)
    assert f"count as “{alice.email}”, whose role is reviewer" in office.type("UALICE", f"{code} ")
    assert "Nothing was linked." in office.type("UMALLORY", code)
    code = office.code_for(ben)
    assert "already linked" in office.type("UALICE", code)
    with acting_for(office.id):
        SlackLink.objects.of(office.id).update(created=timezone.now() - timedelta(minutes=11))
    assert "over 10 minutes old" in office.type("UBEN", code)
    assert "ualice in Slack" in ben.client.get("/settings/slack").text


def test_a_member_unlinks_their_own_account_and_an_owner_anyone_s(office):
    alice, ben = office.linked(), office.linked()
    with acting_for(office.id):
        hers, his = (SlackLink.objects.of(office.id).get(member=person.member).id for person in (alice, ben))
    assert office.do("unlink", alice, link=his).status_code == 403
    office.do("unlink", alice, link=hers)
    office.do("unlink", link=his)
    office.fork()
    assert all("not linked" in office.click(person.slack, office.message(), "Deny") for person in (alice, ben))
    actions = [entry["data"]["action"] for entry in office.admin.entries("kind=destination")]
    assert actions[2:] == ["slack_linked"] * 2 + ["slack_unlinked"] * 2


def test_a_new_password_ends_that_member_s_link_and_code(office, quick_hashing):
    alice, ben, carol = office.linked(), office.linked(), office.person("reviewer")
    code, new = office.code_for(carol), {"password1": PASSWORD, "password2": PASSWORD}
    for person in (alice, carol):
        person.user.refresh_from_db()
        link = reset_url(f"{user_pk_to_url_str(person.user)}-{default_token_generator.make_token(person.user)}")
        client = new_client()
        page = client.post(client.get(link).url, new, follow=True).text
        assert ("ended your Slack link" in page) == (person is alice)

    held = office.fork()
    assert "not linked" in office.click(alice.slack, office.message(), "Approve")
    assert "Nothing was linked." in office.type("UCAROL", code)
    office.click(ben.slack, office.message(), "Deny")
    assert office.state(held) == "denied"
    assert [entry["data"]["action"] for entry in office.admin.entries("kind=destination")].count("slack_unlinked") == 1


def test_another_tenant_s_app_decides_nothing_here(office, monkeypatch, slack):
    other = type(office)(monkeypatch, slack)
    request = slack.signed(stand_in.command("UALICE", office.code_for(office.owner)))
    assert other.receive(*request).status_code == 401
    other.connect()
    try:
        other.do("show")
        assert "Nothing was linked." in read(other.receive(*request).json())
        stranger, held = other.linked("owner"), office.fork()
        assert "no such review" in other.click(stranger.slack, office.message(), "Approve")
        assert office.state(held) == "open"
    finally:
        other.admin.send("DELETE", f"/destinations/{other.log()[0]['destination']}").ok()


def test_a_new_owner_decides_from_slack_on_a_real_server(start_server, slack, browser):
    server = start_server(ACRFENCE_OUTBOUND_ALLOW="127.0.0.1", ACRFENCE_SLACK_URL=slack.url)
    with browser.new_context() as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(re.search(r"http://\S+/join\S+", server.output())[0])
        page.get_by_label("Email").fill("ada@example.com")
        page.get_by_label("Password").fill("a long enough phrase")
        button(page, "Create account").click()
        page.goto(f"{server.url}/settings/tokens")
        page.get_by_label("Name").fill("test")
        page.get_by_label("Role").select_option("owner")
        button(page, "Create token").click()
        admin = Admin(None, page.locator(".fresh .snippet code").inner_text(), over_http(server.url))
        page.goto(f"{server.url}/settings/slack")
        manifest = json.loads(page.locator(".snippet code").inner_text())
        assert serious_violations(page) == []
        for label, value in {"Bot token": slack.token, "Signing secret": slack.secret, "Channel ID": CHANNEL}.items():
            page.get_by_label(label).fill(value)
        for name in ("Connect", "Send arguments", "Link my Slack account"):
            button(page, name).click()
        typed = page.locator(".fresh .snippet code").inner_text()
        assert serious_violations(page) == []

    def from_slack(form):
        body, headers = slack.signed(form)
        url = manifest["settings"]["interactivity"]["request_url"]
        assert urllib3.request("POST", url, body=body, headers=headers | {"Content-Type": FORM}).status == 200

    from_slack(stand_in.command("UADA", typed))
    agent = admin.agent()
    agent.do("transfer", BOB)
    assert said(agent.ask("transfer", EVE)) == "hold fork"
    shown = eventually(lambda: next(filter(buttons, slack.messages), None))
    from_slack(stand_in.click("UADA", shown, "Approve"))
    assert said(agent.do("transfer", EVE)) == "execute approved"
    eventually(lambda: any("Approved and run." in read(message) for message in slack.messages))
    from_slack(stand_in.click("UADA", shown, "Approve"))
    assert "already used" in eventually(lambda: slack.private)[0][1]
    assert agent.ask("transfer", EVE)["verdict"] != "execute"
