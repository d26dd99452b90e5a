"""One slip switches no protection off, and none leads to a dead end, in real Chromium."""

import pytest
from playwright.sync_api import expect

from fence.actions.access import invitations, tokens
from fence.actions.access.tenants import update_tenant
from fence.db.scope import acting_for
from fence.models import Proposal
from tests.console import histories
from tests.console.browsing import button, when_live
from tests.console.histories import BOB, page_of
from tests.console.people import address
from tests.fence.actions.learning import learning


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


def rules(team):
    return team.admin.get("/policy")["tools"]


def propose_volatile(team, path):
    with acting_for(team.id):
        Proposal.objects.create(tenant_id=team.id, tool="pay", path=path, role="volatile")


def test_a_proposal_that_was_tried_and_dismissed_is_not_saved_and_a_save_shows_its_changes(team, visit):
    propose_volatile(team, "batch")
    page = visit(team.person(), "/settings/policy")
    button(page.locator("#proposals"), "Dry run").click()
    button(page, "Dismiss it").click()
    expect(page.get_by_text("The proposal was dismissed.")).to_be_visible()
    editor = page.get_by_label("Rules by tool")
    assert "batch" not in editor.input_value()

    editor.fill("tools: {mail: {twins: allow}}")
    button(page.locator("#editor"), "Dry run").click()
    expect(page.locator("ins")).to_have_text(["+mail:", "+ twins: allow"])
    editor.fill("tools: {mail: {read_only: true}}")
    button(page, "Save and enforce").click()
    expect(page.get_by_role("alert")).to_contain_text("Every call will run, repeats included")
    assert rules(team) == {}
    button(page, "Save and enforce").click()
    expect(page.get_by_text("Version 1 is in force.")).to_be_visible()
    assert rules(team) == {"mail": {"read_only": True}}


def test_ignoring_the_payee_is_marked_and_takes_a_dry_run(team, visit):
    for path in ("batch", "to"):
        propose_volatile(team, path)
    page = visit(team.person(), "/settings/policy")
    payee, label = (page.locator("#proposals .item", has_text=f"{path} is volatile") for path in ("to", "batch"))

    expect(payee).to_contain_text("Dangerous")
    assert [button(each, "Accept").count() for each in (payee, label)] == [0, 1]
    button(payee, "Dry run").click()
    expect(page.get_by_role("alert")).to_contain_text("a call for someone else")
    button(page, "Accept this proposal").click()
    expect(page.get_by_text("Version 1 is in force.")).to_be_visible()


def test_enter_on_a_tools_page_takes_no_suggestion_and_saves_nothing(team, agent, visit):
    agent.do("get_report", {"name": "june"})
    page = visit(team.person(), learning.page_of(team.id, "get_report"))
    expect(button(page, "Try read_only")).to_be_visible()
    expect(page.locator("#rules")).to_contain_text("business key is the fields that name one action")
    page.get_by_label("Window in seconds").fill("60")

    for _ in range(2):
        with page.expect_navigation():
            page.get_by_label("Window in seconds").press("Enter")
        expect(page.locator("ins")).to_have_text(["+get_report:", "+ window: 60"])
    assert rules(team) == {}


def test_a_general_error_shows_its_messages_and_is_ticked_only_by_one(team, agent, visit):
    for message in ("amount must be positive", "could not parse the reply"):
        histories.raised(agent, "pay", BOB, {"type": "ValueError", "message": message}, thread=message)
    page = visit(team.person(), learning.page_of(team.id, "pay"))
    general = page.locator("tr", has_text="General")

    expect(general.locator(".mono")).to_have_text(["could not parse the reply", "amount must be positive"])
    expect(general.get_by_role("checkbox")).to_have_count(0)
    page.get_by_label('ValueError, text "amount must be positive"').check()
    button(page, "Dry run").click()
    button(page, "Save and enforce").click()
    expect(page.get_by_text("Version 1 of the policy")).to_be_visible()
    assert rules(team) == {"pay": {"failed_when": [{"type": "ValueError", "text": "amount must be positive"}]}}


@pytest.mark.parametrize("on", ["effect", "review"])
def test_a_result_is_refused_with_it_did_not_happen_and_back_still_works(team, agent, visit, on):
    effect = f"/effects/{agent.do('transfer', BOB, then='unknown')['effect']}"
    page = visit(team.person(), effect if on == "effect" else page_of(agent.ask("transfer", BOB)))
    page.get_by_text("give the agent its result").click()
    page.get_by_label("Result, as JSON").fill("pay_1042")
    page.get_by_role("button", name="It did not happen").click()

    expect(page.get_by_text("a result goes only with “It happened”")).to_be_visible()
    assert team.admin.get(effect)["state"] == "unknown"
    button(page, "It happened").click()
    expect(page.locator("#status .verdict")).to_contain_text("happened")
    assert page.go_back().request.method == "GET"
    expect(page.locator("#status .verdict")).to_contain_text("happened")


def test_demoting_an_owner_names_the_tokens_that_it_revokes(team, visit):
    owner, demoted, asked = team.person(), team.person(), []
    tokens.create_token(demoted.actor, "deploy", "owner")
    page = visit(owner, "/members")
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.get_by_label(f"Role of {demoted.email}").select_option("reviewer")
    button(page.locator("tr", has_text=demoted.email), "Save").click()

    expect(page.get_by_text("That revoked the API tokens deploy.")).to_be_visible()
    assert "revoked for good: deploy (owner)" in asked[0]
    assert "revoked your API tokens: deploy" in demoted.client.get("/inbox").text


def test_acting_on_what_is_gone_stays_on_the_page(team, visit):
    owner = team.person()
    made = invitations.invite(owner.actor, address(), "auditor")
    page = visit(owner, "/members")
    invitations.withdraw(owner.actor, made.invitation.id)
    button(page, "Withdraw").click()

    expect(page.get_by_text("that is already gone")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Members")


def test_a_period_that_ends_before_it_starts_stays_on_the_ledger(team, visit):
    page = visit(team.person(), "/ledger")
    page.get_by_label("From (UTC)").fill("2026-02-01T00:00")
    page.get_by_label("To (UTC)").fill("2026-01-01T00:00")
    button(page, "CSV").click()

    expect(page.get_by_label("To (UTC)")).to_be_focused()
    assert "later than" in page.get_by_label("To (UTC)").evaluate("input => input.validationMessage")


def test_on_a_phone_approve_comes_after_the_whole_comparison(team, agent, visit):
    owner = team.person()
    update_tenant(owner.actor, approvers=2)
    histories.ledger_rollback(team, agent)
    page = visit(owner, page_of(histories.fork(agent)), viewport={"width": 375, "height": 667})

    table, approve = page.locator("table.fields").bounding_box(), button(page, "Approve").bounding_box()
    assert table["y"] + table["height"] < approve["y"]
    assert page.locator(".evidence").evaluate("box => box.scrollHeight <= box.clientHeight")


def test_an_arrival_does_not_push_a_ticked_row_off_the_page(team, agent, visit):
    team.admin.policy(refund={"approval": "always"})
    for number in range(30):
        agent.ask("refund", {"amount": number}, thread=f"ticket-{number}")
    page = when_live(visit(team.person(), "/inbox"))
    page.get_by_label("Tick all").check()
    agent.ask("refund", {"amount": 99}, thread="late")

    expect(page.locator(".row")).to_have_count(31)
    expect(button(page, "Decide 30 together")).to_be_enabled()
