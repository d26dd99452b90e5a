"""Verifying `review.decided`, against another library's signatures and a real server's deliveries."""

import base64
import json
import os
import re
import threading
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from types import SimpleNamespace

import pytest
import urllib3
from langgraph.checkpoint.memory import InMemorySaver
from standardwebhooks import Webhook

from acrfence import ConfigurationError
from acrfence.webhooks import Decided, InvalidWebhook, verify_decision
from tests.client.world import World
from tests.support.server import ROOT, eventually, free_port

SECRET, OTHER = (f"whsec_{base64.b64encode(os.urandom(32)).decode()}" for _ in range(2))
AT = datetime(2026, 3, 2, 9, 14, 7, tzinfo=UTC)
DATA = {"review": "r-1", "state": "approved", "agent_name": "billing", "tool": "überweisen", "added_later": 1}


def notice(kind="review.decided", at=AT, **data):
    return json.dumps({"type": kind, "timestamp": at.isoformat(), "data": DATA | data}, ensure_ascii=False).encode()


def signed(body, *secrets, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    signatures = " ".join(Webhook(secret).sign("id-1", at, body.decode()) for secret in secrets or [SECRET])
    return {"Webhook-Id": "id-1", "WEBHOOK-TIMESTAMP": str(int(at.timestamp())), "webhook-signature": signatures}


@pytest.mark.parametrize("secrets", [[SECRET], [OTHER, SECRET], [SECRET, OTHER]], ids=["one", "old", "new"])
def test_what_standard_webhooks_signs_is_read(secrets):
    decided = verify_decision(f"{SECRET}\n", notice(), signed(notice(), *secrets, age=280))
    assert decided == Decided("r-1", "approved", "billing", "überweisen", AT)


def test_another_type_is_none_once_it_is_verified():
    body = notice("a.later.type")
    assert verify_decision(SECRET, body, signed(body)) is None
    with pytest.raises(InvalidWebhook):
        verify_decision(SECRET, body, signed(body, OTHER))


def test_a_forged_altered_or_old_request_is_refused_with_its_cause():
    body, good = notice(), signed(notice())
    refused = [
        (body, signed(body, OTHER), "No signature matches"),
        (notice(state="denied"), good, "No signature matches"),
        (body, good | {"Webhook-Id": "id-2"}, "No signature matches"),
        (body, good | {"webhook-signature": good["webhook-signature"].replace("v1,", "v2,")}, "No signature matches"),
        (body, signed(body, age=310), "five minutes"),
        (body, signed(body, age=-310), "five minutes"),
        *((body, good | {"WEBHOOK-TIMESTAMP": stamp}, "five minutes") for stamp in ("nan", "9" * 5_000)),
        *((body, good | {name: value}, name.lower()) for name in good for value in ("", "é")),
        *((text, signed(text), "not one of the fence's") for text in (b"", b"[]", b'{"type": "review.decided"}')),
    ]
    for text, headers, cause in refused:
        with pytest.raises(InvalidWebhook, match=cause):
            verify_decision(SECRET, text, headers)


def test_a_mistake_in_the_application_is_not_taken_for_a_forgery():
    for secret in ("", "whsec_", None, SECRET[:20], "an admin token"):
        with pytest.raises(ConfigurationError, match="whsec_"):
            verify_decision(secret, notice(), signed(notice()))
    with pytest.raises(TypeError, match="raw bytes"):
        verify_decision(SECRET, json.loads(notice()), signed(notice()))


def test_the_manual_s_handler_runs():
    scope, resumed = {"secret": SECRET}, []
    request = SimpleNamespace(body=notice(), headers=signed(notice()))
    scope["paused_runs"] = {"r-1": SimpleNamespace(resume=lambda: resumed.append("r-1"))}
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/notifications.md").read_text(), re.DOTALL)
    exec(example, scope)
    assert scope["on_webhook"](SimpleNamespace(body=notice(), headers={})) == 401
    assert (scope["on_webhook"](request), scope["on_webhook"](request), resumed) == (204, 204, ["r-1"])


def test_a_real_delivery_resumes_the_support_agent_once(start_server, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "support-agent")
    from shop import Shop
    from support import Conversation, build_agent
    from test_support import Scripted
    from webhook import listen

    with World(start_server(ACRFENCE_OUTBOUND_ALLOW="127.0.0.1"), tmp_path) as world:
        world.policy(refund={"approve_when": "args.amount > 500"})
        url, shop, told, fence = f"http://127.0.0.1:{(port := free_port())}", Shop(), [], world.fence()
        secret = world.admin.send("POST", "/destinations", {"kind": "webhook", "name": "app", "address": url})["secret"]
        agent = build_agent(fence, shop, Scripted(), InMemorySaver())
        chats = [Conversation(fence, agent, "customer-1", ticket, lambda _: False) for ticket in ("t-1", "t-2")]

        def post(body, *secrets):
            return urllib3.request("POST", url, body=body, headers=signed(body, *secrets), timeout=60).status

        with listen(port, secret, chats, told.append) as receiver:
            threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
            for chat in chats:
                chat.say("refund A-3 900")
            denied, approved = (chat.waits_for() for chat in chats)
            assert post(notice(review=approved), OTHER) == HTTPStatus.UNAUTHORIZED
            assert (shop.refunds, told) == ({}, [])

            world.decide(approved, "approve")
            assert eventually(lambda: told) == ["Refunded 900 on A-3. Sent."]
            world.decide(denied, "deny", message="Offer a voucher.")
            assert "Offer a voucher." in eventually(lambda: told[1:])[0]

            assert post(notice(review=approved), secret) == HTTPStatus.NO_CONTENT
            assert post(notice(review="not stored yet", at=datetime.now(UTC)), secret) == HTTPStatus.NOT_FOUND
            receiver.shutdown()
        assert (list(shop.refunds.values()), len(shop.outbox), len(told)) == ([("A-3", 900)], 1, 2)
