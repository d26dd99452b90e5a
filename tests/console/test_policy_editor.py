"""The policy editor loses no text, and hides no change."""

import pytest
from playwright.sync_api import expect

from console.presenters.policies import difference
from fence.db.scope import acting_for
from fence.models import Proposal
from tests.console.test_settings import edited, save, text


@pytest.fixture
def owner(team):
    return team.person("owner").client


def test_a_rule_that_one_tool_loses_is_shown_though_another_gains_it():
    old = {"tools": {"pay": {"approval": "always"}, "same": {"twins": "allow"}, "gone": {}}}
    new = {"tools": {"same": {"twins": "allow"}, "pay": {}, "mail": {"approval": "always"}}}

    assert difference(old, new) == [
        ("kept", "pay:"),
        ("removed", "  approval: always"),
        ("removed", "gone:"),
        ("added", "mail:"),
        ("added", "  approval: always"),
    ]


@pytest.mark.parametrize(
    ("format", "typed"), [("yaml", "  pay:\n    approval: always\n"), ("toml", '[tools.pay]\napproval = "always"\n')]
)
def test_a_first_rule_can_be_typed_under_what_the_editor_starts_with(team, owner, format, typed):
    start = edited(owner.get("/settings/policy", {"format": format}))
    assert "no version was added" in owner.post("/settings/policy", {"text": start, "base": 0}, follow=True).text

    save(owner, {"text": start + typed, "base": 0})
    assert team.admin.get("/policy")["tools"] == {"pay": {"approval": "always"}}


def test_asking_for_a_proposal_that_was_dismissed_says_so(team, owner):
    agent = team.admin.agent()
    agent.do("ship", {"order": 17, "batch": "A"})
    held = agent.ask("ship", {"order": 17, "batch": "B"})
    team.admin.decide(held, "replay").ok()
    asking = f"/reviews/{held['review']}/proposal"
    assert "Proposed: " in owner.post(asking, follow=True).text

    team.admin.send("POST", f"/proposals/{team.admin.get('/proposals')['results'][0]['id']}/dismiss").ok()
    page = text(owner.post(asking, follow=True))
    assert "Proposed: " not in page and "has already dismissed this: `batch` is volatile" in page


def test_a_proposal_that_policy_has_overtaken_can_only_be_dismissed(team, owner):
    with acting_for(team.id):
        Proposal.objects.create(tenant_id=team.id, tool="ship", path="batch", role="volatile")
    team.admin.policy(ship={"intent": ["batch"]})
    page = owner.get("/settings/policy").text

    assert "Out of date" in page and 'name="accept"' not in page and 'name="dismiss"' in page


def test_unsaved_text_outlives_an_expired_sign_in(team, visit):
    person, draft = team.person(), "tools:\n  pay:\n    forks: deny\n"
    page = visit(person, "/settings/policy")
    editor, session = page.get_by_label("Rules by tool"), page.context.cookies()
    editor.fill(draft)
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Dry run").click()
    page.wait_for_url("**/accounts/login/**")

    page.context.add_cookies(session)
    page.goto("/settings/policy")
    expect(editor).to_have_value(draft)
    page.get_by_role("button", name="Dry run").click()
    page.get_by_role("button", name="Save and enforce").click()
    expect(page.get_by_text("Version 1 is in force.")).to_be_visible()
    page.reload()
    expect(page.locator("#restored")).to_be_hidden()
