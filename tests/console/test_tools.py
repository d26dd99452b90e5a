"""The Tools page shows what was seen of each tool, and changes its rules only after a dry run."""

import html
import re
from html.parser import HTMLParser

import pytest
from playwright.sync_api import expect

from console.presenters.tools import analysed, verdicts
from fence.core.learning.tool_usage import ToolUsage
from fence.queries import dry_run
from tests.console.browsing import button, serious_violations, when_live
from tests.console.people import Team
from tests.fence.actions.learning.learning import learn, page_of, settle
from tests.support.wire import said

MARKUP = "<img src=x>"
REFUND = {"order_id": "O-1", "amount": 5, "note": "Sorry about that", "items": [{"sku": "A"}, {"sku": "B"}]}


class Filled(HTMLParser):
    """The rules form as a browser would send it untouched, and its inputs' names by their labels."""

    def __init__(self, page):
        super().__init__()
        self.values, self.names, self.in_text = {}, {}, False
        self.feed(page.partition('<form id="rules"')[2].partition("</form>")[0])

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.in_text = tag == "textarea"
        if tag in ("input", "select", "textarea"):
            self.name = self.names[given.get("aria-label", given["name"])] = given["name"]
        if "selected" in given or "checked" in given or (tag == "input" and given["type"] != "checkbox"):
            self.values[self.name] = given.get("value", "on" if "checked" in given else "")

    def handle_data(self, text):
        if self.in_text:
            self.values[self.name], self.in_text = text.strip(), False


class Page:
    def __init__(self, team, tool, query=""):
        self.client, self.path = team.person().client, page_of(team.id, tool) + query
        reply = self.client.get(self.path)
        self.text, self.form = html.unescape(reply.text), Filled(reply.text)

    def send(self, changes=(), **more):
        self.form.values |= {self.form.names[label]: value for label, value in dict(changes).items()}
        reply = self.client.post(self.path, self.form.values | more)
        self.text, self.draft = html.unescape(reply.text), re.findall(r'name="save" value="(\w+)"', reply.text)
        return reply

    def save(self, changes=(), **more):
        self.send(changes, **more)
        assert self.send(save=self.draft, **more).status_code == 302, self.text


@pytest.fixture
def agent(team):
    agent = team.admin.agent("billing")
    agent.do("refund", REFUND)
    return agent


def rules(team):
    return team.admin.get("/policy")["tools"]


def fail(agent, thread, **cause):
    agent.report(agent.ask("refund", REFUND, thread=thread), "unknown", error=True, cause=cause).ok()


def test_a_rule_that_is_set_in_the_browser_takes_effect(team, visit):
    page, agent = visit(team.person(), "/inbox"), team.admin.agent("billing")
    page.get_by_role("link", name="Tools").click()
    expect(when_live(page).get_by_text("No tool has been seen yet")).to_be_visible()
    agent.do("refund", REFUND)
    page.get_by_role("link", name="refund").click()
    agent.do("refund", REFUND, thread="second")
    page.get_by_label("order_id is in the business key").check()
    expect(page.get_by_role("button", name="Save and enforce")).to_have_count(0)
    page.get_by_role("button", name="Dry run").click()

    expect(page.get_by_text("1 of 2 recent verdicts would change")).to_be_visible()
    assert rules(team) == {}
    page.get_by_role("button", name="Save and enforce").click()
    expect(page.get_by_text("Version 1 of the policy is in force.")).to_be_visible()
    assert rules(team) == {"refund": {"unique_by": ["order_id"]}}
    assert said(agent.ask("refund", REFUND, thread="third")) == "replay same_intent"


def test_it_shows_fields_with_roles_verdicts_and_errors_by_cause(team, agent):
    team.admin.policy(**{"ref*": {"volatile": ["items.sku"]}})
    for _ in range(3):
        agent.ask("refund", REFUND | {"amount": 6})
    fail(agent, "a", type="CardError", status=402)
    fail(agent, "b", type="CardError", status=402)
    fail(agent, "c", type="ReadTimeout")
    text = " ".join(re.sub(r"<select.*?</select>|<.*?>", " ", Page(team, "refund").text, flags=re.DOTALL).split())

    for seen in ("order_id Intent, guessed", "note Text, guessed", "items.sku Volatile, by policy", "4 Execute New"):
        assert seen in text
    assert "1 Hold Fork" in text and "CardError, status 402 2 0 ReadTimeout 1 0 Cannot be known" in text


def test_a_call_that_went_to_the_analyzer_counts_as_held_only_once_it_is_left_to_a_person():
    usage = ToolUsage()
    for reason, review in [("analysing", "a"), ("analysing", "a"), ("analysing", "b"), ("unsure", "b")]:
        usage.add_call("hold", reason, review)

    assert (verdicts(usage.verdicts), analysed(usage)) == ([("hold", "unsure", 1)], 2)


def test_saving_changes_only_what_was_changed(team, agent):
    own = {"text": ["items[].sku", "note"], "unique_by": [], "failed_when": [{"text": "no"}], "window": 60}
    own |= {
        "deny_when": "args.amount > 5 &&\n  true",
        "limits": [{"per": "tenant", "max": "9.50", "sum": "args.amount", "within": 90}],
    }
    fail(agent, "a", type="CardError", status=402)
    team.admin.policy(refund=own | {"checks": False, "key_lasts": 600}, other={"twins": "allow"})
    page = Page(team, "refund")
    page.send()
    assert "No rule differs" in page.text and "Nothing was tried" not in page.text and page.draft == []

    page.save({"Role of note": "intent", "CardError, status 402 means that nothing happened": "on", "checks": ""})
    own["failed_when"].append({"type": "CardError", "status": 402})
    own["key_lasts"] = 600
    assert rules(team) == {"refund": own | {"text": ["items[].sku"], "intent": ["note"]}, "other": {"twins": "allow"}}


def test_only_the_draft_that_was_tried_is_saved(team, agent):
    page = Page(team, "refund")
    page.send({"approval": "always"})
    page.send({"forks": "deny"}, save=page.draft)
    assert "Not saved" in page.text and rules(team) == {}

    team.admin.policy(other={"twins": "allow"})
    assert page.send(save=page.draft).status_code == 200
    assert page.send(save=page.draft).status_code == 302
    assert rules(team) == {"other": {"twins": "allow"}, "refund": {"approval": "always", "forks": "deny"}}
    assert page.send({"twins": "allow"}).status_code == 400 and "changed while you had the page open" in page.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"read_only": "True", "approval": "always"}, "would never apply"),
        ({"window": "0"}, "whole number of seconds"),
        ({"approve_when": "args.amount >"}, '<a href="#id_approve_when">Ask a person when</a>'),
        ({"limit-0-max": "1.5"}, '<a href="#id_limit-0-max">At most</a>: Expected a whole number'),
        ({"limit-0-max": "1,000"}, "no commas"),
        ({"limit-0-per": "thread"}, "Give the new limit a figure"),
    ],
)
def test_a_mistake_is_named_and_cannot_be_saved(team, agent, changes, cause):
    page = Page(team, "refund")

    assert (page.send(changes).status_code, cause in page.text, page.draft) == (400, True, [])


def test_a_condition_and_a_limit_take_effect_and_show_what_is_left(team, agent):
    limit = {
        "limit-0-max": "1000.50",
        "limit-0-sum": "amount",
        "limit-0-per": "args.order_id",
        "limit-0-within": "86400",
    }
    Page(team, "refund").save({"deny_when": "args.amount > 900", **limit})
    saved = {"max": "1000.50", "sum": "amount", "per": "args.order_id", "within": 86400}
    assert rules(team) == {"refund": {"deny_when": "args.amount > 900", "limits": [saved]}}

    asked = [agent.ask("refund", REFUND | {"order_id": "O-2", "amount": n}, thread=str(n)) for n in (901, 600, 601)]
    assert list(map(said, asked)) == ["block policy_denied", "execute new", "hold over_limit"]
    page = Page(team, "refund")
    for text in (page.text, page.client.get("/tools").text):
        assert re.search(r"O-2</span>\s*<progress[^>]*></progress>\s*<span><b>600</b> used, <b>400.50</b> left", text)
    page.save({"limit-0-max": ""})
    assert rules(team) == {"refund": {"deny_when": "args.amount > 900"}}


def test_some_agents_get_rules_of_their_own_over_the_tenants(team, agent):
    staging, shared = team.admin.agent("staging-1"), {"approve_when": "true", "limits": [{"max": 0}]}
    team.admin.policy(refund=shared)
    Page(team, "refund", "?agents=staging-*").save({"approve_when": "false", "unlimited": "on"})

    policy = team.admin.get("/policy")
    assert policy["agents"] == {"staging-*": {"tools": {"refund": {"approve_when": "false", "limits": []}}}}
    assert policy["tools"] == {"refund": shared} and "?agents=staging-%2A" in Page(team, "refund").text
    assert [each.ask("refund", REFUND, thread="new")["verdict"] for each in (staging, agent)] == ["execute", "hold"]

    Page(team, "refund", "?agents=staging-*").save({"approve_when": "", "unlimited": ""})
    assert "agents" not in team.admin.get("/policy")


def test_conditions_limits_and_agents_that_name_nothing_are_warned_of(team, agent):
    learn(team.id)
    own = {
        "approve_when": "args.ammount > args.amount",
        "limits": [{"max": 1, "sum": "amount", "per": "args.customer"}],
    }
    reply = team.admin.send("PUT", "/policy", {"tools": {}, "agents": {"biling": {"tools": {"refund": own}}}}).ok()

    named = [re.findall("`(.*?)`", warning) for warning in reply["warnings"]]
    assert named == [
        ["biling", "billing"],
        ["approve_when", "ammount", "refund", "amount"],
        ["limits", "customer", "refund"],
    ]


def test_ignoring_prose_shows_what_it_would_swallow_before_it_can_be_saved(team, agent):
    agent.ask("refund", REFUND | {"note": "We will not refund you"})
    page = Page(team, "refund")
    page.send({"Role of note": "volatile"})

    assert "holds prose" in page.text and "1 of 2 recent verdicts would change" in page.text
    assert "<code>note</code> is <b>We will not refund you</b>, and was <b>Sorry about that</b>" in page.text
    assert "None of those verdicts" not in page.text


def test_a_dry_run_says_when_it_has_met_no_call_of_the_tool(team, agent, monkeypatch):
    monkeypatch.setattr(dry_run, "CALLS", 1)
    agent.do("pay", {}, thread="later")
    page = Page(team, "refund")
    page.send({"approval": "always"})

    assert "0 of 1 recent verdict would change" in page.text and "None of those verdicts is of this tool" in page.text


def test_observe_mode_shows_what_conditions_and_limits_would_have_stopped(team):
    team.admin.policy(refund={"deny_when": "args.amount > 900", "limits": [{"sum": "amount", "max": 1000}]})
    watched = team.admin.agent("watched", observe=True)
    for amount in (901, 50, 100):
        watched.do("refund", {"amount": amount}, thread=str(amount))
    page = Page(team, "refund")
    text = " ".join(re.sub(r"<.*?>", " ", page.text).split())
    assert "would have got 1 Block Forbidden by policy 1 Hold Over a limit" in text and "1,051 used, 0 left" in text

    page.send({"limit-0-max": "2000"})
    assert "1 of 3 recent verdicts would change" in page.text and "whatever the policy says: <b>watched" in page.text


def test_a_reviewer_pauses_a_tool_from_its_page_and_an_owner_lifts_that(team, agent, visit):
    page = visit(team.person("reviewer"), page_of(team.id, "refund"))
    page.on("dialog", lambda question: question.accept())
    button(page, "Pause this tool").click()
    expect(page.get_by_text("is paused for every agent")).to_be_visible()
    expect(page.get_by_role("button", name="pause")).to_have_count(0)
    asked = [said(agent.ask("refund", REFUND, thread=thread)) for thread in ("main", "new")]
    assert asked == ["replay same_intent", "block paused"]

    page = visit(team.person(), "/tools")
    expect(page.get_by_role("rowheader")).to_have_text("refund Paused")
    button(page, "Lift the pause").click()
    expect(page.get_by_role("rowheader")).to_have_text("refund")
    assert said(agent.ask("refund", REFUND, thread="new")) == "execute new"


def test_read_only_and_idempotent_are_suggested_only_where_the_evidence_points(team):
    agent = team.admin.agent()
    calls = {"shop_get_order": {}, "setStatus": {}, "get_or_create_user": {}, "set_price": {"amount": 5}, "pay": {}}
    for tool, arguments in calls.items():
        agent.do(tool, {"id": 1, **arguments}, thread=tool)
    suggested = [(tool, name) for tool in calls for name in re.findall(r"may be <code>(\w+)", Page(team, tool).text)]
    assert suggested == [("shop_get_order", "read_only"), ("setStatus", "idempotent")]

    Page(team, "shop_get_order").save(suggested="read_only")
    assert rules(team) == {"shop_get_order": {"read_only": True}}
    assert "may be <code>" not in Page(team, "shop_get_order").text


def test_a_rule_that_matches_nothing_ever_seen_is_warned_of_wherever_it_is_saved(team, agent):
    learn(team.id)
    policy = {"refund": {"unique_by": ["orderId"], "text": ["items[1].sku", "items"]}, "Refunds": {}, "ref*": {}}
    warnings = team.admin.policy(**policy)["warnings"]
    assert len(warnings) == 2
    assert "`unique_by` names `orderId`" in warnings[0] and "Did you mean `order_id`?" in warnings[0]
    assert "`Refunds` matches no tool" in warnings[1] and "Did you mean `refund`?" in warnings[1]

    assert team.admin.send("POST", "/policy/dry-run", {"tools": policy}).ok()["warnings"] == warnings
    client = team.person("auditor").client
    for path in ("/settings/policy", "/tools", page_of(team.id, "refund")):
        assert "Did you mean <code>order_id</code>?" in client.get(path).text


def test_a_tool_whose_name_is_a_glob_gets_rules_of_its_own(team, agent):
    agent.do("*", {}, thread="other")
    Page(team, "*").save({"read_only": "True"})

    assert [said(agent.ask(tool, {}, thread="new")) for tool in ("*", "refund")] == ["execute read_only", "execute new"]


def test_members_look_an_owner_changes_and_names_stay_text(team):
    agent = team.admin.agent(MARKUP)
    settle(team.id, agent, "pay")
    agent.report(agent.ask(MARKUP, {MARKUP: 1}, thread=MARKUP), "unknown", error=True, cause={"type": MARKUP}).ok()
    tool = page_of(team.id, MARKUP)
    alert = f"/alerts/{team.admin.get('/alerts')['results'][0]['id']}"
    auditor, reviewer, outsider = team.person("auditor").client, team.person("reviewer").client, Team().person().client

    for path in ("/tools", tool, "/alerts", alert):
        page = auditor.get(path).text
        assert html.escape(MARKUP) in page and MARKUP not in page
        assert '<button class="button' not in page.partition("<main")[2].partition("<dialog")[0]
        assert html.escape(MARKUP) not in outsider.get(path).text
    assert [client.post(tool).status_code for client in (auditor, reviewer, outsider)] == [403, 403, 404]
    assert [client.post(alert).status_code for client in (auditor, outsider, reviewer)] == [403, 404, 302]


def test_the_pages_are_accessible_and_fit_a_phone(team, visit):
    agent = team.admin.agent("billing")
    settle(team.id, agent, "pay")
    fail(agent, "a", type="CardError", status=402)
    team.admin.policy(refund={"unique_by": ["orderId"], "limits": [{"max": 5, "per": "thread"}]})
    agent.do("refund", REFUND)
    tool = page_of(team.id, "refund")
    alert = f"/alerts/{team.admin.get('/alerts')['results'][0]['id']}"
    page = visit(team.person(), viewport={"width": 375, "height": 800})
    for index, path in enumerate(("/tools", tool, "/alerts", alert)):
        page.emulate_media(color_scheme=("light", "dark")[index % 2])
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert serious_violations(page) == []
