"""Forgetting one person, and legal holds, as an owner meets them."""

from playwright.sync_api import expect

from tests.console.browsing import button, serious_violations
from tests.console.people import Team
from tests.console.reading import words
from tests.console.test_confirming import press
from tests.fence.ledger.evidence import export, key_of, verify

ANN = "ann@x.io"


def mail_in(team, *threads):
    """Returns each thread's page."""
    agent = team.admin.agent()
    for thread in threads:
        agent.do("mail", {"to": ANN, "subject": "Your refund"}, thread=thread)
    return {row["name"]: f"/threads/{row['id']}" for row in team.admin.get("/threads")["results"]}


def find(page, value):
    page.goto("/settings/erasure")
    page.get_by_label("exact value").fill(value)
    page.keyboard.press("Enter")


def test_an_owner_sees_what_an_erasure_covers_and_a_hold_keeps_its_thread(team, visit):
    paths, owner = mail_in(team, "dispute", "ticket"), team.person()
    page = visit(owner, paths["dispute"])
    page.get_by_label("Reason, for the ledger").fill("Case 17")
    button(page, "Place a legal hold").click()
    expect(page.get_by_text("Under a legal hold.")).to_be_visible()
    expect(button(page, "Erase payloads")).to_have_count(0)

    find(page, ANN)
    expect(page.locator("#covered tbody .badge")).to_have_text(["To erase", "Kept: legal hold"])
    assert (ANN in page.url, serious_violations(page)) == (False, [])
    press(page, "Erase 1 call", confirm=False)
    assert team.admin.entries("kind=erasure") == []
    press(page, "Erase 1 call", confirm=True)
    expect(page.get_by_text("1 thread under a legal hold still has the value")).to_be_visible()
    assert [ANN in owner.client.get(path).text for path in (paths["dispute"], paths["ticket"])] == [True, False]

    press(page, "Release the hold on dispute", confirm=True)
    expect(page.get_by_text("No thread is held")).to_be_visible()
    find(page, ANN)
    press(page, "Erase 1 call", confirm=True)
    expect(page.get_by_text("were erased")).to_be_visible()

    lines, ledger = export(team.admin), words(owner.client.get("/ledger"))
    verify(lines, key_of(team.admin))
    assert ANN.encode() not in b"".join(lines)
    assert f"2 payloads of calls that held one value ticket {owner.email}" in ledger
    assert "Legal hold placed" in ledger


def test_nobody_but_an_owner_searches_erases_or_holds(team):
    [path] = mail_in(team, "dispute").values()
    hold = team.admin.send("POST", "/legal-holds", {"thread": path.rpartition("/")[2]}).ok()
    reviewer, stranger = team.person("reviewer").client, Team().person().client

    assert "dispute" in words(reviewer.get("/settings/erasure"))
    assert reviewer.post("/settings/erasure", {"value": ANN}).status_code == 403
    assert [client.post(f"{path}/legal-hold").status_code for client in (reviewer, stranger)] == [403, 404]
    assert reviewer.post(f"/legal-holds/{hold['id']}/release").status_code == 403
    stranger.post(f"/legal-holds/{hold['id']}/release")
    assert "A legal hold covers this thread" in words(team.person().client.post(f"{path}/erasure", follow=True))
    assert team.admin.get("/legal-holds")["results"] == [hold]
