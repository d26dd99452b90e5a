"""What the console says afterwards is what happened, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from console.views import threads
from fence.actions import pauses
from fence.actions.access.tenants import update_tenant
from fence.actions.analyzer import analyses
from tests.console import histories
from tests.console.browsing import button, when_live
from tests.console.histories import BOB, EVE, decide, page_of, payment, thread_of
from tests.fence.actions.learning import learning
from tests.support.model import ScriptedModel

IBANS = ("DE89370400440532013000", "DE89370400440532013999")


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


def entries(page):
    return page.locator("#entries tbody tr")


def test_payments_that_differ_only_in_their_iban_are_told_apart_wherever_they_are_listed(team, agent, visit):
    team.admin.policy(pay={"approval": "always"})
    person, held = team.person(), [agent.ask("pay", payment(iban), thread="run") for iban in IBANS]
    page = visit(person, "/inbox")
    expect(page.locator(".row")).to_contain_text(IBANS[::-1])
    expect(page.locator(".row").first).to_contain_text("beneficiary.name: Acme GmbH")
    page.get_by_label("Tick all").check()
    button(page, "Decide 2 together").click()
    expect(page.locator(".evidence summary")).to_contain_text(IBANS[::-1])

    decide(team, person, held[0], "deny")
    decide(team, person, held[1], "approve")
    agent.do("pay", payment(IBANS[1]), thread="run")
    page.goto(f"/threads/{thread_of(team, held[0])}")
    expect(page.locator(".call svg")).to_have_text([re.compile(f"{IBANS[0]}.*Denied"), re.compile(f"{IBANS[1]}.*Appr")])


def test_calls_that_differ_only_in_a_masked_card_are_told_apart_and_blanks_take_no_place(team, agent, visit):
    team.admin.policy(charge={"approval": "always"})
    same = {"memo": "", "tags": [], "patient": "private1:" + "a" * 32, "amount": 5, "shop": "Oak"}
    for card in ("4242424242424242", "5555555555554444"):
        agent.ask("charge", same | {"card": card}, thread="run")
    rows = visit(team.person(), "/inbox").locator(".row")

    expect(rows).to_have_text([re.compile(r"shop: Oak.*card: \[secret:", re.DOTALL)] * 2)
    shown = rows.all_inner_texts()
    assert len({re.search(r"secret:\w+", row)[0] for row in shown}) == 2
    assert not re.search("memo|tags|patient", "".join(shown))


def test_someone_who_said_that_it_did_not_happen_is_not_shown_to_agree_that_it_did(team, agent, visit):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)
    doubt = agent.do("transfer", BOB, then="unknown")
    held = agent.ask("transfer", BOB)
    decide(team, first, held, "approve")
    decide(team, second, held, "replay")

    for path in (page_of(held), f"/effects/{doubt['effect']}"):
        pane = visit(first, path).locator("#pane")
        expect(pane.get_by_text(f"{first.email} said first that it did not happen")).to_have_count(1)
        expect(pane).not_to_contain_text("agreed")
    expect(entries(visit(first, "/ledger")).filter(has_text="Vote")).to_contain_text("said first that it did not")


@pytest.mark.parametrize("second_votes_on", ["the review", "the effect"])
def test_a_vote_on_the_effects_page_is_on_the_payment_and_under_decided_by(team, agent, visit, second_votes_on):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)
    doubt = f"/effects/{agent.do('transfer', BOB, then='unknown')['effect']}"
    held = agent.ask("transfer", BOB)
    first.client.post(doubt, {"outcome": "failed", "note": "Not at the bank"})
    if second_votes_on == "the review":
        decide(team, second, held, "approve")
    else:
        second.client.post(doubt, {"outcome": "failed"})

    page = visit(first, f"/effects/{agent.do('transfer', BOB)['effect']}")
    expect(page.get_by_label("The attempt before")).to_contain_text(
        re.compile(f"{first.email} said first.*Not at the bank.*{second.email} said that it did not", re.DOTALL)
    )
    for person in (first, second):
        page.goto(f"/inbox?show=decided&decider={person.email}")
        expect(page.locator(".row")).to_have_count(1)


def test_the_same_action_as_an_attempt_in_doubt_says_that_it_settles_it(team, agent, visit):
    doubted = agent.do("transfer", BOB, then="unknown")
    page = visit(team.person(), page_of(agent.ask("transfer", EVE)))
    expect(page.locator(".decide")).to_contain_text("which is in doubt, did happen")
    button(page, "Same action").click()

    expect(page.locator("#status")).to_contain_text("Same action")
    expect(page.locator(".decide")).not_to_contain_text("gets the earlier result")
    assert team.admin.get(f"/effects/{doubted['effect']}")["state"] == "committed"


def test_a_review_is_found_by_each_of_its_reasons(team, agent, visit):
    agent.do("transfer", BOB)
    team.admin.policy(transfer={"approval": "always"})
    agent.ask("transfer", EVE)
    page = visit(team.person("auditor"))
    for query in ("reason=fork", "reason=approval_required", "q=Fork", "q=Needs approval"):
        page.goto(f"/inbox?{query}")
        expect(page.locator(".row")).to_have_count(1)
        page.goto(f"/ledger?{query}")
        expect(entries(page)).to_have_count(1)


def test_an_auditor_finds_a_payment_and_reads_its_payee_amount_and_approver(team, agent, visit):
    team.admin.policy(pay={"approval": "always"})
    call, reviewer = payment("DE89 3704 0044 0532 0130 00"), team.person("reviewer")
    decide(team, reviewer, agent.ask("pay", call), "approve")
    agent.do("pay", call)
    agent.do("transfer", BOB, thread="other")
    page = visit(team.person("auditor"))

    for typed in ("Acme", "12,500.00", IBANS[0]):
        page.goto(f"/ledger?verdict=execute&q={typed}")
        expect(entries(page)).to_have_text([re.compile(f"by {reviewer.email}.*Acme GmbH.*12500 EUR", re.DOTALL)])


def test_the_overview_is_live_and_each_count_links_to_as_many_rows(team, agent, visit):
    agent.do("transfer", BOB)
    page = when_live(visit(team.person(), "/overview"))
    agent.do("transfer", BOB, thread="crashed")
    histories.catch_up(agent, "crashed")
    agent.ask("transfer", BOB)
    for _ in range(3):
        agent.ask("transfer", EVE)
    expect(page.locator("#prevented")).to_have_text("1")
    expect(page.get_by_role("link", name="Hold 1")).to_be_visible()

    for name in ("transfer", "Hold 1", "1 catch-up"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(entries(page)).to_have_count(1)
        page.go_back()


def test_what_was_forgotten_is_counted_over_the_whole_thread(team, agent, visit):
    done = []
    for amount in range(threads._CALLS + 2):
        done.append(agent.do("transfer", BOB | {"amount": amount}, holds=done[-1:]))
    held = agent.ask("transfer", EVE)

    page = visit(team.person(), f"/threads/{thread_of(team, held)}")
    expect(page.locator(".story")).to_contain_text(f"forgot {len(done)} actions")


def test_a_call_that_the_analyzer_cleared_is_not_counted_as_held(team, agent, visit, settings, queued):
    with ScriptedModel() as model:
        settings.ACRFENCE_ANALYZER_URL, settings.ACRFENCE_ANALYZER_MODEL = model.url, "scripted"
        agent.do("send", {"to": "Bob", "body": "Your order has shipped."})
        reworded = {"to": "Bob", "body": "We have shipped your order."}
        assert agent.ask("send", reworded)["reason"] == "analysing"
        analyses.analyse(*queued.pop())
    assert agent.ask("send", reworded)["verdict"] == "replay"

    page = visit(team.person(), learning.page_of(team.id, "send"))
    expect(page.get_by_text("1 call was first sent to the analyzer")).to_be_visible()
    expect(page.locator("main .badge")).to_have_text([re.compile("Execute|Replay")] * 2)


def test_a_paused_agent_is_not_shown_as_enforcing(team, agent, visit):
    owner = team.person()
    pauses.pause(owner.actor, str(agent.id), "", "")
    page = visit(owner, "/settings/agents")
    expect(page.locator("tbody .badge")).to_have_text("Paused")
    page.get_by_role("link", name="billing").click()
    expect(page.locator(".subject .badge")).to_have_text("Paused")
