"""An alert arrives in an open console by a real worker, gives its evidence, and offers Pause."""

from playwright.sync_api import expect

from fence.core.learning.alerts import TITLES, AlertKind
from tests.console.browsing import button, when_live
from tests.fence.actions.learning.attacks import ATTACKS, USUAL_TOOLS, declared_restores, new_tool
from tests.fence.actions.learning.learning import learn, settle
from tests.support.wire import said

EVIDENCE = {
    AlertKind.RESTORE_STORM: "pay to: Bob Replay",
    AlertKind.CRASHING_TOOL: "confirm payment: a Execute",
    AlertKind.SPENT_CREDENTIALS: "delete customer: b Block",
    AlertKind.HIGH_RATE: "pay to: Bob Execute",
    AlertKind.NEW_TOOL: "close_account customer: C-1 Execute",
}


def page_of_the_alert(team):
    learn(team.id)
    [alert] = team.admin.get("/alerts")["results"]
    return f"/alerts/{alert['id']}"


def test_each_attack_shows_with_its_evidence_and_its_agent_can_be_paused(team, visit):
    page = when_live(visit(team.person("reviewer"), "/alerts"))
    page.on("dialog", lambda question: question.accept())
    agents = {kind: team.admin.agent() for kind in AlertKind}
    for kind, agent in agents.items():
        settle(team.id, agent, *USUAL_TOOLS)
        ATTACKS[kind](agent)
    expect(page.locator("#alert-count")).to_have_text("5", timeout=60_000)

    for kind, agent in agents.items():
        assert said(agent.ask("pay", {"to": "Ann"}, thread="before")) == "execute new"
        page.get_by_role("link", name=TITLES[kind]).click()
        expect(page.locator("tbody tr").first).to_contain_text(EVIDENCE[kind])
        button(page, "Pause this agent").click()
        expect(page.get_by_text("is paused.")).to_be_visible()
        assert said(agent.ask("pay", {"to": "Ann"}, thread="after")) == "block paused"
        button(page, "Dismiss").click()
    expect(page.get_by_text("No alert is open")).to_be_visible()


def test_one_tool_of_one_agent_can_be_paused_from_its_alert(team, visit):
    agent, other = team.admin.agent(), team.admin.agent()
    settle(team.id, agent, "pay")
    new_tool(agent)
    page = visit(team.person(), page_of_the_alert(team))
    page.on("dialog", lambda question: question.accept())
    button(page, "Pause its use of this tool").click()
    expect(button(page, "Lift the pause")).to_be_visible()

    calls = (agent, "close_account"), (agent, "pay"), (other, "close_account")
    assert [who.ask(tool, {}, thread=tool)["verdict"] for who, tool in calls] == ["block", "execute", "execute"]


def test_a_pause_does_not_claim_to_stop_an_agent_in_observe_mode(team):
    agent, client = team.admin.agent(observe=True), team.person().client
    declared_restores(agent)
    alert = page_of_the_alert(team)
    assert "even under a pause" in client.get(alert).text

    paused = client.post("/pauses", {"agent": agent.id, "back": alert}, follow=True).text
    assert "That stops nothing while the agent is in observe mode" in paused and "no new call runs" not in paused
    assert said(agent.ask("pay", {}, thread="new")) == "execute observed"
