"""The console in real Chromium, against a real server with two web processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from acrfence import Fence
from acrfence._cli.admin import Admin
from fence.actions.access.members import remove_member
from tests.console import histories
from tests.console.browsing import another_site, button, serious_violations, when_live
from tests.console.histories import BOB, EVE, page_of, thread_of
from tests.console.people import Team, address
from tests.support.server import eventually
from tests.support.wire import said

TOKEN = "tok_9f8Ae2LqZ7vB41xYkPw3"
MARKUP = '<img src=x onerror="document.title=1"></td></text><script>alert(1)</script>'

OPEN_SOCKET = """url => new Promise(resolve => {
    window.heard = [];
    const socket = new WebSocket(url);
    socket.onmessage = ({data}) => { heard.push(data); resolve("open") };
    socket.onclose = ({code}) => { heard.push(code); resolve("refused") };
})"""


def open_socket(page, live, team):
    return page.evaluate(OPEN_SOCKET, f"{live.url.replace('http', 'ws')}/live?tenant={team.id}")


def test_a_fork_appears_live_is_approved_and_the_sdk_call_completes(team, visit, live, tmp_path):
    fence, books = Fence(live.url, Admin(live.url, team.admin.token).enroll("billing"), spool_dir=tmp_path), []
    reviewer = team.person("reviewer")

    @fence.tool(on_hold="wait")
    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        books.append(to)
        return f"paid {to}"

    def from_the_checkpoint(to, key):
        with fence.thread("invoice-42", receipts=[]):
            return transfer(to, 500, key)

    page = when_live(visit(reviewer, "/inbox"))
    from_the_checkpoint("Bob", "key-1")
    pool = ThreadPoolExecutor(1)
    waiting = pool.submit(from_the_checkpoint, "Eve", "key-2")
    pool.shutdown(wait=False)

    try:
        expect(page.locator("#want")).to_contain_text("billing wants to call transfer (to: Eve, amount: 500)")
        expect(page).to_have_title("(1) Inbox · ACRFence")
        expect(page.locator(".row time")).to_contain_text("left")
        expect(page.locator("tr.changed td")).to_have_text(["Bob", "Eve"])
        expect(page.locator("tr.ignored th")).to_contain_text("idempotency_key")
        assert books == ["Bob"]
        page.get_by_label("Note").fill("The payee changed")
        button(page, "Approve").click()
        assert waiting.result(60) == "paid Eve"
    finally:
        for review in team.admin.get("/reviews?state=open")["results"]:
            team.admin.decide({"review": review["id"]}, "deny")

    assert books == ["Bob", "Eve"]
    expect(page.locator("#status")).to_contain_text("Approved and run")
    expect(page).to_have_title("Inbox · ACRFence")
    [review] = team.admin.get("/reviews")["results"]
    assert (review["decided_by"], review["note"]) == (reviewer.email, "The payee changed")


def test_credential_reuse_is_shown_and_denied_from_the_keyboard(team, visit):
    agent = team.admin.agent()
    blocked = histories.credential_reuse(agent, TOKEN)
    page = visit(team.person("reviewer"), page_of(blocked))

    card = page.get_by_label("Spent credential")
    expect(card).to_contain_text("delete_customer customer: Alice")
    expect(card).to_contain_text("approval_token")
    expect(button(page, "Override")).to_be_disabled()
    assert TOKEN not in page.content()
    page.keyboard.press("d")
    expect(button(page, "Deny")).to_be_focused()
    page.keyboard.press("Enter")

    expect(page.locator("#status")).to_contain_text("Denied")
    again = agent.ask("delete_customer", {"customer": "Bob", "approval_token": TOKEN}, thread="erasure")
    assert said(again) == "block denied"


def test_of_two_reviewers_one_wins_and_the_other_is_told_who(team, visit):
    held, first, second = histories.fork(team.admin.agent()), team.person("reviewer"), team.person("reviewer")
    winner, loser, onlooker = visit(first, page_of(held)), visit(second), when_live(visit(second, page_of(held)))
    loser.route_web_socket("**/live*", lambda socket: None)  # the news has not reached it yet
    loser.goto(page_of(held))
    loser.get_by_label("Note").fill("Looks fine to me")

    button(winner, "Deny").click()
    expect(winner.locator("#status")).to_contain_text("Denied")
    button(loser, "Approve").click()

    expect(loser.locator(".decide [role=alert]:visible")).to_contain_text(f"already denied. {first.email} decided it")
    expect(loser.locator(".decide")).to_contain_text("Looks fine to me")
    expect(onlooker.locator("#status")).to_contain_text(first.email)
    expect(button(onlooker, "Approve")).to_be_disabled()
    assert team.admin.get(page_of(held))["state"] == "denied"


def test_the_socket_reconnects_and_catches_up(team, visit):
    page, sockets, agent = visit(team.person()), [], team.admin.agent()
    network = {"up": True}

    def relay(socket):
        if network["up"]:
            sockets.append(socket)
            socket.connect_to_server()
        else:
            socket.close()

    page.route_web_socket("**/live*", relay)
    page.route("**/attention*", lambda route: route.continue_() if network["up"] else route.abort())
    page.goto("/inbox")
    when_live(page)

    network["up"] = False
    sockets[0].close()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    histories.fork(agent)
    expect(page.locator(".row")).to_have_count(0)
    network["up"] = True

    expect(when_live(page).locator(".row")).to_contain_text("to: Eve")
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    assert len(sockets) > 1


def test_an_update_moves_nothing_under_the_pointer_and_keeps_a_note(team, visit):
    agent = team.admin.agent()
    held = histories.fork(agent, "first")
    page = when_live(visit(team.person(), page_of(held)))
    page.get_by_label("Note").fill("half a thou")
    row = page.locator(f".row[href*='{page_of(held)}']")
    row.hover()
    places = row.bounding_box(), button(page, "Approve").bounding_box()

    histories.ledger_rollback(team, agent)
    # Another effect that the held call has forgotten changes what an approval would cover.
    agent.do("notify", {"channel": "ops"}, thread="first", blind=True)
    agent.ask("transfer", EVE, thread="first")

    expect(page.locator(".row")).to_have_count(2)
    expect(page.get_by_text("The ledger was rolled back.")).to_be_visible()
    expect(page.get_by_text("This review has changed")).to_be_visible()
    expect(button(page, "Approve")).to_be_disabled()
    assert (row.bounding_box(), button(page, "Approve").bounding_box()) == places
    expect(page.get_by_label("Note")).to_have_value("half a thou")
    page.get_by_role("link", name="Read it again").click()
    expect(button(page, "Approve")).to_be_enabled()
    expect(page.get_by_label("Note")).to_have_value("half a thou")


def test_an_unknown_outcome_that_nobody_asked_about_appears_and_is_resolved(team, visit):
    agent = team.admin.agent()
    page = when_live(visit(team.person("reviewer"), "/inbox?show=unknown"))
    agent.do("transfer", BOB, then="unknown")

    page.get_by_text("give the agent its result").click()
    page.get_by_label("Result, as JSON").fill('{"payment": 7}')
    button(page, "It happened").click()

    expect(page.locator("#status")).to_contain_text("Committed")
    assert agent.ask("transfer", BOB)["result"] == {"payment": 7}


def test_an_auditor_cannot_decide(team, visit):
    held = histories.fork(team.admin.agent())
    page = visit(team.person("auditor"), page_of(held))
    expect(page.locator("#want")).to_contain_text("to: Eve")
    expect(page.locator(".decide button")).to_have_count(0)

    form = {
        "decision": "approve",
        "fingerprint": team.admin.get(page_of(held))["fingerprint"],
        "csrfmiddlewaretoken": page.locator("[name=csrfmiddlewaretoken]").first.input_value(),
    }
    response = page.request.post(team.url(page_of(held)), form=form)

    assert (response.status, "takes the reviewer role" in response.text()) == (403, True)
    assert team.admin.get(page_of(held))["state"] == "open"


def test_another_tenant_sees_nothing_over_pages_or_sockets(team, visit, live):
    other = Team()
    insider, outsider = when_live(visit(team.person(), "/inbox")), visit(other.person(), "/inbox")
    assert open_socket(outsider, live, team) == "refused"
    assert open_socket(outsider, live, other) == "open"

    held = histories.fork(team.admin.agent(), "private-job")
    expect(insider.locator(".row")).to_contain_text("private-job")

    assert set(outsider.evaluate("heard")) == {"pulse"}
    review, entry = team.admin.get(page_of(held)), team.admin.entries()[-1]
    theirs = [page_of(held), f"/threads/{review['thread']}", f"/effects/{held['prior'][0]['effect']}"]
    for path in [*theirs, f"/ledger/{entry['id']}", team.url("/inbox"), team.url("/attention")]:
        assert (path, outsider.request.get(path).status, insider.request.get(path).status) == (path, 404, 200)
    for path in ("/inbox", "/threads", "/ledger?q=transfer", "/overview"):
        assert "private-job" not in outsider.request.get(path).text()


def test_a_socket_needs_a_session_and_our_own_origin(team, visit, live):
    assert open_socket(visit(path="/"), live, team) == "refused"
    # Another port of the same host is sent the cookie, but is another origin.
    with another_site() as elsewhere:
        page = visit(team.person(), elsewhere)
        assert open_socket(page, live, team) == "refused"
        page.goto("/inbox")
        assert open_socket(page, live, team) == "open"


@pytest.mark.parametrize("ending", ["removal", "sign-out"])
def test_a_socket_closes_when_access_ends(team, visit, live, ending):
    person = team.person("reviewer")
    quiet, inbox = visit(person, "/no-such-page"), when_live(visit(person, "/inbox"))
    assert open_socket(quiet, live, team) == "open"

    if ending == "removal":
        remove_member(team.person().actor, person.member.id)
    else:
        person.client.post("/accounts/logout/")

    eventually(lambda: quiet.evaluate("heard.includes(4403)"))
    expect(inbox.locator("h1")).to_have_text("You are not in a tenant" if ending == "removal" else "Sign in")


def test_markup_in_arguments_and_names_stays_text(team, visit):
    page = when_live(visit(team.person(), "/inbox"))
    agent = team.admin.agent(MARKUP)
    held = histories.fork(agent, MARKUP, {"to": "Bob", MARKUP: 1}, {"to": MARKUP, MARKUP: 1}, tool=MARKUP)

    expect(page.locator("tr.changed td").last).to_have_text(MARKUP)
    team.admin.decide(held, "deny", note=MARKUP).ok()
    expect(page.locator("#status")).to_contain_text(MARKUP)
    thread, entry = thread_of(team, held), team.admin.entries("verdict=hold")[0]["id"]
    for path in (None, page_of(held), f"/threads/{thread}", "/threads", "/ledger", f"/ledger/{entry}"):
        if path:
            page.goto(path)
        expect(page.locator("main")).to_contain_text("<img src=x")
        assert page.locator("main img, main script").count() == 0, path


def test_an_invited_person_joins_through_a_copied_link(team, visit):
    page, email = visit(team.person(), "/members"), address()
    page.get_by_label("Email").fill(email)
    button(page, "Invite").click()

    guest = visit(path=page.locator(".snippet code").inner_text())
    expect(guest.get_by_label("Email")).to_have_value(email)
    guest.get_by_label("Password").fill("a long enough phrase")
    button(guest, "Create account").click()

    expect(guest.locator(".tenant .role")).to_have_text("reviewer")


def test_axe_finds_nothing_serious_and_a_phone_needs_no_sideways_scrolling(team, visit):
    agent = team.admin.agent()
    histories.ledger_rollback(team, agent)
    agent.do("charge", BOB, then="unknown", thread="doubt")
    blocked = histories.credential_reuse(agent, TOKEN)
    held = histories.fork(
        agent, "pay", BOB | {"memo": "for May"}, {"to": "B\u043eb\u200b", "amount": 5, "memo": "for June"}
    )
    agent.ask("transfer", BOB | {"memo": "for May"}, thread="pay")
    thread = f"/threads/{thread_of(team, held)}"
    colourful = [page_of(held), page_of(blocked), thread, "/overview", "/ledger"]
    plain = [
        "/inbox?show=unknown",
        "/threads",
        f"/ledger/{team.admin.entries()[-1]['id']}",
        "/members",
        "/accounts/2fa/",
    ]
    person, found = team.person(), []
    light, dark = visit(person), visit(person, color_scheme="dark", viewport={"width": 375, "height": 740})

    for page, paths in ((light, colourful + plain), (dark, colourful)):
        for path in paths:
            assert page.goto(path).ok
            found += serious_violations(page)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

    assert found == []
