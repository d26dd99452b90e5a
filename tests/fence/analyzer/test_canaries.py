"""A secret of each form is planted in calls, results and errors. Nothing that a person or a model reads shows one."""

import json
import logging
import re
import subprocess
from html import unescape
from urllib.parse import quote

import pytest

from acrfence import Fence
from acrfence._cli.admin import Admin
from tests.fence.actions.learning.learning import learn
from tests.fence.actions.notices import receivers
from tests.fence.actions.notices.desk import Desk
from tests.fence.ledger.evidence import export
from tests.support.model import finding

# Every secret has this word or this number, so no spelling or part of one goes unnoticed.
# Its case counts, because a call's context has this process's command line, which may hold `-k canary`.
CANARY = re.compile(r".{0,60}(?:Canary|078-?05-?1120).{0,20}")
PASSWORD, API_KEY, PRIVATE = 'my "Canary" pässword', "c1f9a7e2Canary4e06a3f5d2c8b7e19f40", 'Zoë "Canary"\nOak/7'
BY_FORM = {
    "ssn": "078-05-1120",
    "command": "mysql -u root -pCanary2Hunter prod",
    "check": "curl -u admin:CanaryPassw0rd9 https://api.example.com",
    "argv": ["sshpass", "-p", "Canary3", "ssh", "db"],
    "hook": "https://hooks.slack.com/services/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",
    "link": "https://app.example.com/reset/9fK2mCanary4tL8vB1nZ6cW3yH",
    "vendor": "Use SG.Canary7xR4tL8vB1nZ6cW3.9fK2mQ7xR4tL8vB1nZ6cW3yH9fK2mQ7xR4tL8vB1nZ6, then stop",
}
ORDER = "ord_Zq8vN3xL0pR7tY2wK9mB4cD6"


def plant_through_the_sdk(fence):
    @fence.tool
    def restore(order: str, password: str):
        subprocess.run(["false", order, password], check=True)

    @fence.tool
    def push(order: str, api_key: str, password: str):
        return {"url": f"https://example.com/v1/{api_key}/items?p={quote(password)}", "sent": json.dumps([password])}

    @fence.tool(private=["customer"])
    def ship(order: str, customer: str):
        return {"request": json.dumps({"customer": customer}), "log": repr(customer)}

    @fence.tool
    def onboard(order: str, steps: dict):
        return {"done": steps, "said": "ERROR 1045: Canary2Hunter was refused for 078051120"}

    with fence.thread("planted", receipts=[]):
        push(ORDER, API_KEY, PASSWORD)
        ship(ORDER, PRIVATE)
        onboard(ORDER, BY_FORM)
        with pytest.raises(subprocess.CalledProcessError):
            restore(ORDER, PASSWORD)


def every_page(person):
    """Each page that links lead to. A filter or a search shows no more than the page that it narrows."""
    pages, due = {}, {f"/t/{person.client.tenant_id}/inbox"}
    while due:
        path = due.pop()
        pages[path] = person.client.get(path, follow=True).text
        due |= set(map(unescape, re.findall(r'href="(/t/[^"?#]+)', pages[path]))) - pages.keys()
    return pages


def every_answer(owner):
    lists = {route: owner.get(route) for route in ("/effects", "/reviews", "/findings", "/deliveries", "/limits")}
    rows = [f"{route}/{row['id']}" for route in ("/effects", "/reviews") for row in lists[route]["results"]]
    return {route: json.dumps(found, default=str) for route, found in (lists | {r: owner.get(r) for r in rows}).items()}


def test_no_page_export_notice_log_or_prompt_shows_a_canary(
    owner, live, model, work, settings, monkeypatch, caplog, tmp_path
):
    settings.ACRFENCE_OUTBOUND_ALLOW, desk = ("127.0.0.1",), Desk(monkeypatch)
    caplog.set_level(logging.DEBUG)
    desk.admin.policy(send={"limits": [{"max": 9, "per": "args.ssn"}]})
    admin = Admin(live.url, desk.admin.token)
    fence = Fence(live.url, admin.enroll("planter"), digest_key="d" * 40, spool_dir=tmp_path)
    plant_through_the_sdk(fence)
    fence.close()
    admin.close()

    call = {"order": ORDER, "password": PASSWORD, **BY_FORM}
    model.says(finding("fork"))
    with receivers.web() as receiver:
        desk.add("webhook", receiver.url)
        desk.add("slack", f"{receiver.url}/slack")
        desk.agent.do("send", call | {"body": f"Your order has shipped. Key {API_KEY}"})
        held = desk.agent.ask("send", call | {"body": f"We have shipped your order. Sign in with {PASSWORD}"})
        work()
        desk.send()
        desk.admin.decide(held, "deny", f"Rotate {API_KEY}, and stop running {BY_FORM['command']}").ok()
        desk.send()
    learn(desk.id)

    pages = every_page(desk.person())
    shown = {
        **pages,
        **every_answer(desk.admin),
        **{form: b"".join(export(desk.admin, f"format={form}")).decode() for form in ("bundle", "ocsf", "csv")},
        "notices": "\n".join(each.body.decode() for each in receiver.received),
        "prompt": json.dumps([request.body for request in model.requests]),
        "logs": live.output() + caplog.text,
    }
    assert {place: found[0] for place, text in shown.items() if (found := CANARY.search(text))} == {}
    assert {path.split("/")[3] for path, text in pages.items() if ORDER in text} >= {"effects", "reviews", "ledger"}
    assert all(ORDER in shown[place] for place in ("bundle", "ocsf", "csv", "prompt"))
    assert held["review"] in shown["notices"]
