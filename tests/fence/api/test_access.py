"""Every route, as another tenant, as each role, as an agent and as nobody."""

import json
import re

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.contrib.auth.models import User

from fence import outbound
from fence.actions.access.members import add_member
from fence.actions.access.tokens import create_token
from fence.actors import Actor
from fence.api import urls
from fence.db.scope import acting_for
from fence.models import Alert, Proposal, Role
from tests.support.members import member_token
from tests.support.wire import Admin, Agent, in_process, jwk

ROLES = ["auditor", "reviewer", "owner"]
NOWHERE = "https://127.0.0.1"


@pytest.fixture(autouse=True)
def no_requests_leave(monkeypatch):
    """Where notices may go, and how they get there, is tested with the notices."""
    monkeypatch.setattr(outbound.Guard, "check", lambda *_: None)
    monkeypatch.setattr(outbound.Guard, "post", lambda *_, **__: outbound.Reply(204, {}, b""))


# Method and route -> the lowest role that may use it ("agent" for a signature), and a body that it accepts.
ROUTES = {
    "POST /calls": ("agent", lambda t: Agent.body("read", {}, thread="fresh")),
    "POST /restores": ("agent", lambda t: {"thread": "main"}),
    "POST /effects/{running}/outcome": ("agent", lambda t: {"receipt": t["receipt"], "outcome": "failed"}),
    "POST /effects/{running}/heartbeat": ("agent", lambda t: {"receipt": t["receipt"]}),
    "POST /effects/{running}/check": ("agent", lambda t: {"number": 1, "happened": False}),
    "POST /catch-ups": ("agent", lambda t: {"thread": "main", "position": {"receipts": [], "complete": True}}),
    "POST /receipts": ("agent", lambda t: {"thread": "main", "receipts": []}),
    "POST /undos": ("agent", lambda t: {"thread": "main", "review": t["review"]}),
    "POST /withdrawals": ("agent", lambda t: {"thread": "main", "body_sha256": "unsent"}),
    "POST /reviews/{review}/fork": ("agent", lambda t: {}),
    "GET /effects": ("auditor", None),
    "GET /effects/{effect}": ("auditor", None),
    "POST /effects/{effect}/resolution": ("reviewer", lambda t: {"outcome": "committed"}),
    "GET /threads": ("auditor", None),
    "GET /reviews": ("auditor", None),
    "GET /reviews/{review}": ("auditor", None),
    "POST /reviews/{review}/decision": ("reviewer", lambda t: {"decision": "deny", "fingerprint": t["fingerprint"]}),
    "GET /policy": ("auditor", None),
    "PUT /policy": ("owner", lambda t: {"tools": {}}),
    "POST /policy/parse": ("auditor", lambda t: {"text": "tools: {}"}),
    "POST /policy/dry-run": ("auditor", lambda t: {"tools": {"pay": {"approval": "always"}}}),
    "GET /policy/versions": ("auditor", None),
    "GET /limits": ("auditor", None),
    "GET /pauses": ("auditor", None),
    "POST /pauses": ("reviewer", lambda t: {"tool": "ship"}),
    "DELETE /pauses/{pause}": ("owner", None),
    "GET /alerts": ("auditor", None),
    "POST /alerts/{alert}/dismissal": ("reviewer", None),
    "GET /analyzer": ("auditor", None),
    "PUT /analyzer": ("owner", lambda t: {"mode": "off"}),
    "POST /analyzer/test": ("owner", None),
    "GET /findings": ("auditor", None),
    "POST /reviews/{review}/proposals": ("reviewer", None),
    "GET /proposals": ("auditor", None),
    "POST /proposals/{proposal}/accept": ("owner", None),
    "POST /proposals/{proposal}/dismiss": ("owner", None),
    "GET /agents": ("auditor", None),
    "POST /agents": ("owner", lambda t: {"name": "new", "public_key": jwk(Ed25519PrivateKey.generate())}),
    "GET /agents/{agent}": ("auditor", None),
    "PATCH /agents/{agent}": ("owner", lambda t: {"observe": True}),
    "POST /agents/{agent}/keys": ("owner", lambda t: {"public_key": jwk(Ed25519PrivateKey.generate())}),
    "DELETE /agents/{agent}/keys/{key}": ("owner", None),
    "GET /destinations": ("auditor", None),
    "POST /destinations": ("owner", lambda t: {"kind": "slack", "name": "new", "address": f"{NOWHERE}/new"}),
    "PATCH /destinations/{destination}": ("owner", lambda t: {"paused": False}),
    "DELETE /destinations/{destination}": ("owner", None),
    "POST /destinations/{destination}/secret": ("owner", None),
    "POST /destinations/{destination}/test": ("owner", None),
    "GET /deliveries": ("auditor", None),
    "GET /tenant": ("auditor", None),
    "PATCH /tenant": ("owner", lambda t: {"name": "renamed"}),
    "GET /tokens": ("auditor", None),
    "POST /tokens": ("owner", lambda t: {"name": "new", "role": "auditor"}),
    "DELETE /tokens/{token}": ("owner", None),
    "GET /members": ("auditor", None),
    "PATCH /members/{member}": ("owner", lambda t: {"role": "auditor"}),
    "DELETE /members/{member}": ("owner", None),
    "GET /export": ("auditor", None),
    "POST /erasures": ("owner", lambda t: {"before": "2020-01-01T00:00:00Z"}),
    "POST /erasures/preview": ("owner", lambda t: {"value": "Bob"}),
    "GET /legal-holds": ("auditor", None),
    "POST /legal-holds": ("owner", lambda t: {"thread": t["thread"]}),
    "DELETE /legal-holds/{hold}": ("owner", None),
    "GET /retention": ("auditor", None),
    "PUT /retention": ("owner", lambda t: {"days": 30}),
    "GET /ledger": ("auditor", None),
    "GET /ledger/key": ("auditor", None),
    "POST /ledger/key/rotation": ("owner", None),
    "GET /ledger/checkpoint": ("auditor", None),
    "GET /ledger/proofs/inclusion?position=0&size=2": ("auditor", None),
    "GET /ledger/proofs/consistency?old=1&size=2": ("auditor", None),
    "GET /ledger/entries": ("auditor", None),
}


def furnish(owner, agent):
    """One of everything that a route can name."""
    owner.policy(**{"*": {"forks": "agent"}, f"tool-{owner.tenant_id}": {}})
    unknown = agent.do("pay", {"to": "Bob"}, then="unknown")
    held = agent.ask("pay", {"to": "Eve"})
    running = agent.ask("pay", {"to": "Ann"}, thread="other")
    user = User.objects.create(username=str(owner.tenant_id))
    with acting_for(owner.tenant_id):
        proposal = Proposal.objects.create(tenant_id=owner.tenant_id, tool="ship", path="batch", role="volatile")
        alert = Alert.objects.create(tenant_id=owner.tenant_id, agent_id=agent.id, kind="high_rate", evidence=[])
    hook = owner.send("POST", "/destinations", {"kind": "webhook", "name": "hook", "address": NOWHERE}).ok()["id"]
    thread = owner.get("/threads?name=main")["results"][0]["id"]
    return {
        "thread": thread,
        "hold": owner.send("POST", "/legal-holds", {"thread": thread}).ok()["id"],
        "destination": hook,
        "alert": str(alert.id),
        "pause": owner.send("POST", "/pauses", {"tool": "drop"}).ok()["id"],
        "delivery": owner.send("POST", f"/destinations/{hook}/test").ok()["id"],
        "proposal": str(proposal.id),
        "effect": unknown["effect"],
        "running": running["effect"],
        "receipt": running["receipt"],
        "review": held["review"],
        "fingerprint": owner.get(f"/reviews/{held['review']}")["fingerprint"],
        "agent": agent.id,
        "key": agent.key_id,
        "token": owner.send("POST", "/tokens", {"name": "spare", "role": "auditor"}).ok()["id"],
        "member": str(add_member(Actor.system(owner.tenant_id, "test"), user, Role.REVIEWER).id),
    }


def test_the_table_and_the_openapi_document_have_every_route():
    def shape(route):
        return re.sub(r"[{<].*?[}>]", "_", route.partition("?")[0])

    served = {
        shape(f"{method.upper()} /{url.pattern}")
        for url in urls.urlpatterns
        for method in ("get", "post", "put", "patch", "delete")
        if hasattr(getattr(url.callback, "cls", None), method)
    }
    paths = in_process("GET", "/api/v1/openapi.json", "", b"").ok()["paths"]
    documented = {shape(f"{method.upper()} {path.removeprefix('/api/v1')}") for path in paths for method in paths[path]}

    assert served == documented == set(map(shape, ROUTES))


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_right_caller_of_the_right_tenant_gets_through(owner, agent, route):
    things, (needed, make_body) = furnish(owner, agent), ROUTES[route]
    method, path = route.format(**things).split()
    stranger = Admin.of_new_tenant()
    holders = {role: owner.with_role(role) for role in ROLES}
    before = owner.entries()

    def send(caller):
        return caller.send(method, path, make_body and make_body(things))

    assert in_process(method, f"/api/v1{path}", "", json.dumps({}).encode()).refusal[0] == 401
    assert send(Admin(owner.tenant_id, "acrf1_guessed")).refusal[0] == 401
    if needed == "agent":
        assert [send(holder).refusal[0] for holder in holders.values()] == [401] * 3
    else:
        assert send(agent).status == (200 if route == "GET /reviews/{review}" else 401)
        for role in ROLES[: ROLES.index(needed)]:
            assert send(holders[role]).refusal == (403, "forbidden")

    foreign = send(stranger.agent() if needed == "agent" else stranger)
    if "{" in route:
        assert foreign.refusal == (404, "not_found")
    else:
        marks = (mark for name, mark in things.items() if name != "thread")  # A thread's id is a small number.
        assert not any(str(mark).encode() in foreign.body for mark in (owner.tenant_id, *marks))
        assert route != "POST /legal-holds" or foreign.refusal == (404, "not_found")
    assert owner.entries() == before

    allowed = [agent] if needed == "agent" else [holders[role] for role in ROLES[ROLES.index(needed) :]]
    for caller in allowed if method == "GET" else allowed[:1]:
        assert send(caller).status in (200, 201, 204)


def test_a_revoked_token_is_refused_and_the_last_owner_stays(owner):
    second = owner.with_role("owner")
    newest, oldest = (token["id"] for token in owner.get("/tokens")["results"])
    owner.send("DELETE", f"/tokens/{newest}").ok()

    assert second.send("GET", "/tenant").refusal == (401, "invalid_token")
    assert owner.send("DELETE", f"/tokens/{oldest}").refusal == (409, "last_owner")


def test_a_members_tokens_go_with_their_role(owner):
    user = User.objects.create(username=str(owner.tenant_id))
    member = add_member(Actor.system(owner.tenant_id, "test"), user, Role.OWNER)
    strong = Admin(owner.tenant_id, create_token(Actor.of_member(member), "strong", Role.OWNER).secret)
    weak = strong.with_role("auditor")
    member_token(owner, "remaining owner")

    owner.send("PATCH", f"/members/{member.id}", {"role": "reviewer"}).ok()
    assert [strong.send("GET", "/tenant").status, weak.send("GET", "/tenant").status] == [401, 200]
    owner.send("DELETE", f"/members/{member.id}").ok()
    assert weak.send("GET", "/tenant").status == 401


def test_pages_cover_a_listing_once(owner):
    names = [owner.agent().id for _ in range(5)]
    seen, query = [], ""
    for _ in range(3):
        found = owner.get(f"/agents?limit=2{query}")
        seen += [agent["id"] for agent in found["results"]]
        query = f"&cursor={found['next']}"

    assert (seen, found["next"]) == (names[::-1], None)
