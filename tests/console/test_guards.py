"""Conditions, limits and pauses, as a reviewer meets them."""

import re
from uuid import UUID

import pytest
from playwright.sync_api import expect

from fence.actions.access.members import remove_member
from fence.actions.access.tenants import update_tenant
from fence.actions.votes import waive
from tests.console import histories
from tests.console.histories import BOB, EVE, decide, page_of
from tests.console.people import Team
from tests.console.reading import drawn, listed, words
from tests.fence.actions.learning import learning
from tests.support.wire import said

DAILY = {"sum": "amount", "max": 700, "per": "args.to", "within": 86_400}


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


@pytest.fixture
def person(team):
    return team.person("reviewer")


@pytest.mark.parametrize(
    ("rules", "call", "told"),
    [
        (
            {"approve_when": 'args.amount > 550 && args.to != "Ann"'},
            {"to": "Bob", "amount": "600.10"},
            'approve_when is true of this call args.amount > 550 && args.to != "Ann" args.amount"600.10"args.toBob',
        ),
        (
            {"deny_when": "args.amount > 900"},
            {"to": "Bob"},
            'deny_when could not be worked out args.amount > 900 There is no field "amount". args.amountnot given',
        ),
        (
            {"limits": [DAILY]},
            {"to": "Bob", "amount": "200.25"},
            "At most 700 of amount for transfer, per to, in any day. args.toBob"
            "Used when it was stopped500This call adds200.25Over the limit by0.25",
        ),
        ({"limits": [{"max": 1, "per": "agent"}]}, EVE, "At most 1 call of transfer, per agent."),
        ({"limits": [DAILY]}, {"to": "Bob", "amount": -5}, "amount is negative. args.amount-5"),
    ],
)
def test_a_review_says_which_rule_held_the_call_and_with_what_values(team, agent, person, rules, call, told):
    team.admin.policy(transfer=rules)
    held = agent.ask("transfer", call, holds=[agent.do("transfer", BOB)])

    page = words(person.client.get(page_of(held)))

    assert (told in page, "always needs approval" in page) == (True, False), page
    assert listed(person.client.get("/inbox", {"reason": held["reason"]})) == [page_of(held)]
    assert drawn(team).cards[-1].status.startswith("Held: ")


def test_a_condition_on_a_secret_does_not_show_it(team, agent, person):
    team.admin.policy(unlock={"approve_when": 'args.password != ""'})
    page = words(person.client.get(page_of(agent.ask("unlock", {"door": 1, "password": "hunter2hunter2"}))))
    assert ("args.password[secret:" in page, "hunter2" in page) == (True, False)


@pytest.mark.parametrize(
    ("rules", "status", "told"),
    [
        ({"deny_when": 'args.to == "Eve"'}, "Blocked: policy forbids this call", "deny_when is true of this call"),
        ({"limits": [{"max": 1, "over": "block"}]}, "Blocked: over a limit", "1 call of transfer, in the whole tenant"),
    ],
)
def test_a_call_that_a_rule_blocked_is_explained_on_its_entry(team, agent, person, rules, status, told):
    team.admin.policy(transfer=rules)
    agent.ask("transfer", EVE, holds=[agent.do("transfer", BOB)])
    card = drawn(team).cards[-1]
    assert (card.status, told in words(person.client.get(card.url))) == (status, True)


def test_a_reviewer_pauses_from_a_review_and_only_an_owner_lifts_it(team, agent, person):
    approved, waiting, owner = histories.fork(agent, "main"), histories.fork(agent, "other"), team.person()
    elsewhere = histories.fork(team.admin.agent("support"))
    decide(team, person, approved, "approve")
    assert team.person("auditor").client.post("/pauses", {"agent": agent.id}).status_code == 403
    assert Team().person().client.post("/pauses", {"agent": agent.id}).status_code == 404

    back = team.url(page_of(waiting))
    assert person.client.post("/pauses", {"agent": agent.id, "back": back}).url == back

    together = f"/inbox/batch?pick={waiting['review']}"
    paths = page_of(approved), page_of(waiting), together, "/overview", page_of(elsewhere)
    told = f"billing is paused. {person.email} paused it"
    assert [told in words(person.client.get(path)) for path in paths] == [True, True, True, True, False]
    assert said(agent.ask("transfer", EVE, thread="other")) == "block paused"
    assert "asked again and was blocked (paused)" in words(person.client.get(page_of(waiting)))
    lifting = re.search(r'action="([^"]+/pauses/[^"]+)"', owner.client.get("/overview").text)[1]
    assert person.client.post(lifting).status_code == 403
    assert owner.client.post(lifting, {"back": "//example.com/"}).url == team.url("/overview")
    assert said(agent.ask("transfer", EVE)) == "execute approved"
    assert "Pause lifted billing" in words(person.client.get("/ledger"))


def test_a_removed_members_vote_is_not_shown_as_counting_and_a_waiver_lets_one_approve(team, agent, person):
    owner = team.person()
    update_tenant(owner.actor, approvers=2)
    theirs, mine = histories.fork(agent), histories.fork(agent)
    decide(team, person, theirs, "approve")
    decide(team, owner, mine, "approve")
    remove_member(owner.actor, person.member.id)

    assert "That approval no longer counts" in words(owner.client.get(page_of(theirs)))
    assert owner.client.get("/inbox").text.count("1 of 2") == 1
    waive(owner.actor, [UUID(mine["review"])], "The only other reviewer left")
    page = owner.client.get(page_of(mine)).text
    assert ("1 of 2" in page, 'data-key="a" disabled' in page, "now takes one person" in page) == (False, False, True)


def test_a_reviewer_states_an_unreadable_amount_in_the_browser(team, agent, person, visit):
    team.admin.policy(transfer={"limits": [{"sum": "amount", "max": most} for most in (700, 900)]})
    call = {"to": "Bob", "amount": "0.5k"}
    held = agent.ask("transfer", call)
    tab = visit(person, page_of(held))

    tab.get_by_role("button", name="Approve").click()
    expect(tab.get_by_text("state the amount that it really moves")).to_be_visible()
    tab.get_by_label("To approve, state what amount really comes to").fill("500")
    tab.get_by_role("button", name="Approve").click()

    expect(tab.get_by_text("For limits, amount was stated as 500.")).to_be_visible()
    assert said(agent.do("transfer", call)) == "execute approved"
    assert "500 used, 200 left" in words(person.client.get("/tools"))


def test_the_tools_page_warns_of_a_rule_on_a_private_field(team, agent, person):
    agent.do("transfer", {"payee": "private1:" + "a" * 32, "amount": 5})
    address = learning.page_of(team.id, "transfer")
    team.admin.policy(
        **{
            "trans*": {
                "deny_when": "args.payee.iban == 'x' || args.amount > 9",
                "limits": [{"max": 1, "per": "args.payee"}],
            }
        }
    )

    for text in (words(person.client.get(path)) for path in ("/tools", address)):
        assert "2 rules may not do what you meant" in text
        assert "deny_when names payee.iban, which trans* keeps private" in text
        assert "limits names payee, which trans* keeps private" in text


def test_a_pause_of_a_glob_shows_on_each_tool_and_a_tools_own_button_pauses_only_that(team, agent, person):
    for tool in ("stripe_refund", "*"):
        agent.do(tool, BOB, thread=tool)
    refund, star = (learning.page_of(team.id, tool) for tool in ("stripe_refund", "*"))

    person.client.post("/pauses", {"tool": re.search('name="tool" value="(.+?)"', person.client.get(star).text)[1]})
    assert [said(agent.ask(tool, EVE, thread="a")) for tool in ("*", "mail")] == ["block paused", "execute new"]
    person.client.post("/pauses", {"tool": "stripe_*"})

    assert "stripe_* is paused for every agent" in words(person.client.get(refund))
    assert "stripe_refund Paused" in words(person.client.get("/tools"))
    assert "matches no tool" in words(person.client.post("/pauses", {"tool": "strip_*"}, follow=True))


def test_the_limits_panel_says_when_it_is_partial(team, agent, person):
    team.admin.policy(transfer={"limits": [{"max": 1, "per": "thread"}]})
    for thread in range(11):
        agent.ask("transfer", BOB, thread=str(thread))

    assert "These are the fullest 10 of 11." in words(person.client.get("/tools"))
