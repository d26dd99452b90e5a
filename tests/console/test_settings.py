"""The settings pages as an owner, as those who may only look, and as an outsider."""

import html
import json
import re
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from playwright.sync_api import expect

from acrfence._protocol.keys import AgentKey
from console.presenters.policies import digest_of
from console.views.settings import urls
from fence.db.scope import acting_for
from fence.models import Delivery, PolicyVersion, Proposal
from tests.console.browsing import serious_violations
from tests.console.people import Team, new_client
from tests.fence.actions.notices import receivers
from tests.support.model import ScriptedModel
from tests.support.wire import Admin, b64, in_process, jwk

MARKUP = "<img src=x>"
PAGES = ["agents", "agents/{agent}", "tokens", "policy", "policy/versions/{version}", "analyzer", "notices", "tenant"]
CHANGES = {
    "agents": lambda t: {"name": "new", "public_key": json.dumps(jwk(Ed25519PrivateKey.generate()))},
    "agents/{agent}": lambda t: {"public_key": json.dumps(jwk(Ed25519PrivateKey.generate()))},
    "agents/{agent}/mode": lambda t: {"mode": "observe"},
    "agents/{agent}/keys/{key}/revocation": lambda t: {},
    "tokens": lambda t: {"name": "new", "role": "owner"},
    "tokens/{token}/revocation": lambda t: {},
    "policy": lambda t: {"text": "tools: {new: {}}", "base": 2, "shown": digest_of({"tools": {"new": {}}})},
    "policy/versions/{version}": lambda t: {"base": 3},
    "policy/proposals/{proposal}": lambda t: {"accept": ""},
    "analyzer": lambda t: {"mode": "off"},
    "notices": lambda t: {"kind": "slack", "name": "new", "address": f"{t['url']}/new"},
    "notices/{destination}": lambda t: {"do": "remove"},
    "tenant": lambda t: {"name": "new"},
    "tenant/key/rotation": lambda t: {},
}


@pytest.fixture
def receiver(settings):
    settings.ACRFENCE_OUTBOUND_ALLOW = ("127.0.0.1",)
    with receivers.web() as server:
        yield server


@pytest.fixture
def owner(team):
    return team.person("owner").client


@pytest.fixture
def things(team, receiver):
    """One of everything that a page can name, with markup wherever there is a name."""
    admin, agent = team.admin, team.admin.agent(MARKUP)
    admin.policy(**{MARKUP: {"read_only": True}})
    admin.policy(**{MARKUP: {"approval": "always"}})
    hook = admin.send("POST", "/destinations", {"kind": "webhook", "name": MARKUP, "address": receiver.url}).ok()
    admin.send("POST", f"/destinations/{hook['id']}/test").ok()
    agent.ask(MARKUP, {})
    admin.send("PATCH", "/tenant", {"name": MARKUP}).ok()
    with acting_for(team.id):
        return {
            "agent": agent.id,
            "key": agent.key_id,
            "token": admin.send("POST", "/tokens", {"name": MARKUP, "role": "auditor"}).ok()["id"],
            "version": PolicyVersion.objects.of(team.id).get(version=1).id,
            "proposal": Proposal.objects.create(tenant_id=team.id, tool="ship", path=MARKUP, role="volatile").id,
            "destination": hook["id"],
            "url": receiver.url,
        }


def text(reply):
    return html.unescape(reply.text)


def secret_in(reply):
    return re.search(r"<code>((?:acrf1_|whsec_|ACRFENCE_KEY=)[^<]+)</code>", reply.text)[1]


def save(client, form):
    """Saves a policy as the editor does, after its dry run."""
    shown = re.search(r'name="shown" value="(\w*)"', client.post("/settings/policy", form | {"try": ""}).text)[1]
    return client.post("/settings/policy", {"save": "", "shown": shown} | form, follow=True)


def edited(reply):
    return html.unescape(re.search(r'<textarea id="policy".*?>\n(.*)</textarea>', reply.text, re.DOTALL)[1])


def test_members_can_look_and_an_outsider_sees_nothing(team, owner, things):
    lookers, outsider = [team.person(role).client for role in ("auditor", "reviewer")], Team().person().client
    for page in PAGES:
        path = f"/settings/{page.format(**things)}"
        for client in (owner, *lookers):
            reply = client.get(path)
            assert (reply.status_code, MARKUP in reply.text) == (200, False), path
            content = reply.text.partition("<main")[2].partition("<dialog")[0]
            buttons = re.findall(r'<button class="button[^>]*>([^<]*)', content)
            may_pause = client is lookers[1] and page.startswith("agents/")
            assert buttons if client is owner else buttons == ["Pause this agent"] * may_pause, path
        foreign = outsider.get(path)
        assert foreign.status_code == (404 if "{" in page else 200)
        assert MARKUP not in text(foreign)
        assert outsider.get(team.url(path)).status_code == 404
        assert new_client().get(path).url.startswith("/accounts/login/")


def test_only_an_owner_of_the_tenant_changes_anything(team, owner, things):
    shapes = {re.sub(r"<.*?>", "_", str(url.pattern)) for url in urls.urlpatterns}
    # These need a tenant in a certain state, so test_two_people.py and test_leaving.py check their roles.
    elsewhere = {"settings/tenant/waiver", "settings/tenant/closure"}
    elsewhere |= {"settings/erasure", "threads/_/legal-hold", "legal-holds/_/release"}  # test_erasure_in_browser.py
    assert shapes == {"settings", *elsewhere, *(re.sub(r"{.*?}", "_", f"settings/{route}") for route in CHANGES)}
    others = [team.person("auditor").client, team.person("reviewer").client, Team().person().client]
    for route, fields in CHANGES.items():
        path, sent = team.url(f"/settings/{route.format(**things)}"), fields(things)
        before = team.admin.entries()

        assert [client.post(path, sent).status_code for client in others] == [403, 403, 404], route
        assert team.admin.entries() == before
        assert owner.post(path, sent).status_code in (200, 302), route
        # The owner's entry comes first. A new policy may then close a review.
        assert team.admin.entries()[len(before)]["actor"]["type"] == "user", route


def test_a_pasted_public_key_gives_a_working_agent_until_it_is_revoked(owner):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    for pasted, said in [(private, "That is a private key"), ("{", "Expected an Ed25519"), ("{}", "must be a JWK")]:
        refused = owner.post("/settings/agents", {"name": "billing", "public_key": pasted})
        assert (refused.status_code, said in text(refused), 'value="billing"' in refused.text) == (400, True, True)

    page = owner.post("/settings/agents", {"name": "billing", "public_key": public}, follow=True)
    signer = AgentKey.parse(secret_in(page).partition("=")[2].replace("PRIVATE_KEY", b64(key.private_bytes_raw())))

    def restore():
        path, body = "/api/v1/restores", b'{"nonce": "0123456789abcdef", "thread": "t"}'
        return in_process("POST", path, signer.authorization("POST", path, body), body).status

    assert restore() == 200
    owner.post(f"{page.request['PATH_INFO']}/keys/{signer.id}/revocation")
    assert restore() == 401


def test_a_token_works_and_is_shown_once(team, owner):
    made = owner.post("/settings/tokens", {"name": "reports", "role": "auditor"})

    assert Admin(team.id, secret_in(made)).get("/tenant")["id"] == str(team.id)
    assert made["Cache-Control"] == "no-store"
    assert secret_in(made) not in owner.get("/settings/tokens").text


@pytest.mark.parametrize("format", ["yaml", "toml", "json"])
def test_a_policy_is_shown_and_saved_in_each_format(team, owner, format):
    converted = owner.post(
        "/settings/policy", {"text": "tools: {'get_*': {read_only: yes}}", "base": 0, "format": format}
    )
    assert edited(converted).startswith({"yaml": "tools:", "toml": "[tools", "json": "{"}[format])
    assert team.admin.get("/policy")["version"] == 0

    for _ in range(2):
        saved = save(owner, {"text": edited(converted), "base": 0})
    assert edited(saved) == edited(converted)
    assert team.admin.get("/policy").items() >= {"version": 1, "tools": {"get_*": {"read_only": True}}}.items()


@pytest.mark.parametrize("button", [{"save": ""}, {"try": ""}, {"format": "toml"}])
def test_a_mistake_is_placed_and_the_text_is_kept(team, owner, button):
    written = "\n# </textarea>\ntools:\n  pay:\n    read_onyl: true\n"
    reply = owner.post("/settings/policy", {"text": written.replace("\n", "\r\n"), "base": 0, **button})

    assert (reply.status_code, edited(reply)) == (400, written)
    assert "Line 5, column 5" in reply.text and "Did you mean 'read_only'?" in text(reply)
    assert team.admin.get("/policy")["version"] == 0


def test_a_colleagues_newer_version_is_replaced_only_after_it_was_shown(team, owner):
    team.admin.policy(theirs={"read_only": True})
    mine = {"text": "tools: {mine: {}}", "base": 0}
    refused = save(owner, mine)
    assert (refused.status_code, edited(refused)) == (409, mine["text"])
    assert "<ins><i>+</i>theirs:</ins>" in refused.text and 'name="base" value="0"' in refused.text

    team.admin.policy(later={})
    assert save(owner, {**mine, "overwrite": 1}).status_code == 409
    save(owner, {**mine, "overwrite": 2})
    assert team.admin.get("/policy")["tools"] == {"mine": {}}


def test_going_back_adds_a_version_unless_the_policy_has_moved(team, owner, things):
    path = f"/settings/policy/versions/{things['version']}"
    assert "<del><i>−</i>  approval: always</del><ins><i>+</i>  read_only: true</ins>" in owner.get(path).text

    assert "changed while you were looking" in owner.post(path, {"base": 1}, follow=True).text
    owner.post(path, {"base": 2})
    assert team.admin.get("/policy").items() >= {"version": 3, "tools": {MARKUP: {"read_only": True}}}.items()


def test_a_dry_run_lists_changed_verdicts_and_saves_nothing(team, owner):
    agent = team.admin.agent()
    agent.do("pay", {"to": "Bob"})
    agent.do("mail", {"to": "Bob"}, thread="other")
    reply = owner.post("/settings/policy", {"text": "tools: {pay: {approval: always}}", "base": 0, "try": ""})

    assert "1 of 2 recent verdicts would change" in reply.text and "<code>pay</code>" in reply.text
    assert team.admin.get("/policy")["version"] == 0


def test_a_proposal_is_dismissed_or_becomes_policy(team, owner, things):
    path = f"/settings/policy/proposals/{things['proposal']}"
    assert path in owner.get("/settings/policy").text
    tried = owner.post(path, {"try": ""})
    assert "Nothing has been saved" in tried.text and f"volatile: [{MARKUP}]" in text(tried)
    still_open, _, dismissed = owner.post(path, {"dismiss": ""}, follow=True).text.partition("still yours to accept")
    assert path not in still_open and path in dismissed
    assert "has already dismissed" in owner.post(path, {"dismiss": ""}, follow=True).text

    owner.post(path, {"accept": ""})
    assert team.admin.get("/policy")["tools"]["ship"] == {"volatile": [MARKUP]}


def test_the_analyzers_connection_is_tested_and_its_key_never_shown(team, owner, settings):
    settings.ACRFENCE_OUTBOUND_ALLOW = ("127.0.0.1",)
    with ScriptedModel() as model:
        own = {"mode": "own", "base_url": model.url, "model": "judge"}
        replies = [
            owner.post("/settings/analyzer", {**own, "api_key": "sk-private", "daily_budget": -1}),
            owner.post("/settings/analyzer", {**own, "api_key": "sk-private"}, follow=True),
            owner.post("/settings/analyzer", {**own, "test": ""}, follow=True),
            owner.post("/settings/analyzer", {**own, "daily_budget": 0, "remove_key": "on", "test": ""}, follow=True),
        ]

    said = ["Enter the key again", "A key is stored", "Connected to judge", "The test failed"]
    assert [words for words, reply in zip(said, replies, strict=True) if words in reply.text] == said
    assert not any("sk-private" in reply.text for reply in replies)
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer sk-private"]
    assert not team.admin.get("/analyzer")["has_key"]


def test_an_analyzer_is_shown_as_failing_and_keeps_its_settings_when_turned_off(team, owner, settings):
    settings.ACRFENCE_OUTBOUND_ALLOW = ("127.0.0.1",)
    with ScriptedModel() as model:
        own = {"mode": "own", "base_url": model.url, "model": "judge", "daily_budget": 7}
        owner.post("/settings/analyzer", {**own, "api_key": "sk-private"})

    failing = owner.post("/settings/analyzer", {**own, "test": ""}, follow=True).text
    off = owner.post("/settings/analyzer", {**own, "mode": "off"}, follow=True).text

    assert (">Failing<" in failing, ">Working<" in failing) == (True, False)
    assert [kept in off for kept in (">Off<", model.url, 'value="judge"', 'value="7"', "A key is stored")] == [True] * 5


def test_a_destination_is_added_tested_and_logged(team, owner, receiver):
    hook = {"kind": "webhook", "name": "pager", "address": f"{receiver.url}/private-path"}
    assert "starts with https://" in owner.post("/settings/notices", {**hook, "address": "pager"}).text
    secret = secret_in(owner.post("/settings/notices", hook))
    path = f"/settings/notices/{team.admin.get('/destinations')['results'][0]['id']}"
    receiver.answers.append((404, {}))
    failed, passed = (owner.post(path, {"do": "test"}, follow=True).text for _ in range(2))

    assert "did not reach pager. HTTP 404." in failed and "Failing" in failed
    assert "delivered to pager" in passed and "Working" in passed and "HTTP 404." in passed
    assert secret not in passed and "private-path" not in passed
    assert secret_in(owner.post(path, {"do": "rotate"})) != secret
    assert "Resume" in owner.post(path, {"do": "pause"}, follow=True).text


def test_a_double_click_on_add_destination_still_shows_its_secret(team, owner, receiver):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', owner.get("/settings/notices").text)[1]
    form = urlencode({"kind": "webhook", "name": "pager", "address": receiver.url, "csrfmiddlewaretoken": token})
    first, second = (owner.post("/settings/notices", form, "application/x-www-form-urlencoded") for _ in range(2))

    assert secret_in(first) == secret_in(second)
    assert len(team.admin.get("/destinations")["results"]) == 1


@pytest.mark.parametrize("retry", [{"state": "dropped"}, {"in_hand": True, "attempts": 2}])
def test_a_destination_is_failing_until_something_reaches_it(team, owner, receiver, retry):
    hook = team.admin.send("POST", "/destinations", {"kind": "webhook", "name": "n", "address": receiver.url}).ok()
    receiver.answers += [(204, {}), (500, {})]
    _, failed = (team.admin.send("POST", f"/destinations/{hook['id']}/test").ok() for _ in range(2))
    with acting_for(team.id):
        Delivery.objects.of(team.id).filter(id=failed["id"]).update(**retry)

    assert "Failing" in owner.get("/settings/notices").text


def test_each_tenant_setting_is_saved_by_itself(team, owner):
    assert "Fewer than two members" in owner.post("/settings/tenant", {"approvers": 2}, follow=True).text
    owner.post("/settings/tenant", {"days": 30})
    owner.post("/settings/tenant", {"name": "Acme"})
    for mistake in ({"days": 0}, {"approvers": 3}, {"name": "a\tb"}, {}):
        assert owner.post("/settings/tenant", mistake).status_code == 400

    assert team.admin.get("/tenant").items() >= {"name": "Acme", "approvers": 2}.items()
    assert team.admin.get("/retention") == {"days": 30}
    owner.post("/settings/tenant", {"days": ""})
    assert team.admin.get("/retention") == {"days": None}


def test_every_page_is_accessible_and_fits_a_phone(team, things, visit):
    page = visit(team.person(), viewport={"width": 375, "height": 800})
    for index, path in enumerate(PAGES):
        page.emulate_media(color_scheme=("light", "dark")[index % 2])
        assert page.goto(f"/settings/{path.format(**things)}").status == 200
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert serious_violations(page) == []


def test_the_editor_goes_to_a_mistake_and_guards_unsaved_text(team, visit):
    page, asked = visit(team.person(), "/settings/policy"), []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    editor = page.get_by_label("Rules by tool")
    editor.fill("tools:\n  pay:\n    froks: deny\n")
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator("#mistake")).to_contain_text("Did you mean 'forks'?")
    expect(editor).to_be_focused()
    for key in ["Delete"] * 5 + list("forks"):
        page.keyboard.press(key)
    with page.expect_event("dialog"):
        page.get_by_role("link", name="API tokens").click(no_wait_after=True)

    page.get_by_role("button", name="Dry run").click()
    page.get_by_role("button", name="Save and enforce").click()
    expect(page.get_by_text("Version 1 is in force.")).to_be_visible()
    assert (asked, team.admin.get("/policy")["tools"]) == (["beforeunload"], {"pay": {"forks": "deny"}})
