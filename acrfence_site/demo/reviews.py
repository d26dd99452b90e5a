"""`demo --serve`: agents that run into each kind of review, and wait for a person to answer in the console."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from acrfence import Blocked, Done, Fence, FenceError
from acrfence._cli.admin import Admin
from acrfence_site.config.errors import SetupError
from acrfence_site.demo.wire import Document

_POLICY = {"tools": {"refund": {"unique_by": ["order_id"]}, "drop_table": {"approval": "always"}}}
_OPENING_SECONDS = 60
_PATIENCE_SECONDS = 86_400


def transfer(to: str, amount: int, currency: str, memo: str, idempotency_key: str) -> Document:
    return {"payment": f"pay_{secrets.token_hex(4)}", "status": "sent"}


def reverse_transfer(done: Done) -> None:
    print(f"  Undone: payment {done.result['payment']} to {done.arguments['to']} was reversed.", flush=True)


def issue_invoice(customer: str, amount: int) -> Document:
    return {"invoice": "INV-2041"}


def request_approval(action: str) -> Document:
    return {"approval_token": secrets.token_urlsafe(24)}


def delete_customer(customer: str, approval_token: str) -> Document:
    return {"deleted": customer}


def send_email(to: str, subject: str, body: str) -> Document:
    return {"queued": True}


def refund(order_id: str, amount: int) -> Document:
    return {"refunded": amount}


def drop_table(database: str, table: str) -> Document:
    return {"dropped": table}


class _Agent:
    def __init__(self, fence: Fence, job: str) -> None:
        self.fence, self.job = fence, job

    def call(self, receipts: list[str], tool: Callable[..., Document], *values: Any) -> tuple[list[str], Document]:
        """Passing older receipts is what a restore from an older checkpoint comes to."""
        with self.fence.thread(self.job, receipts=receipts) as thread:
            result = self.fence.tool(tool)(*values)
        return thread.receipts, result


# Each scenario makes the earlier calls, and returns the call that the fence will stop.
_Stopped = Callable[[], object]


def _fork(agent: _Agent) -> _Stopped:
    agent.fence.declare("transfer", undo=reverse_transfer)
    checkpoint, _ = agent.call([], issue_invoice, "Example Ltd", 500)
    for _attempt in range(2):
        agent.call(checkpoint, transfer, "Bob", 500, "USD", "Invoice 2041, paid in full", str(uuid4()))
    memo = "Invoice 2041, paid to the new account"
    return lambda: agent.call(checkpoint, transfer, "Mallory", 500, "USD", memo, str(uuid4()))


def _credential_reuse(agent: _Agent) -> _Stopped:
    checkpoint, granted = agent.call([], request_approval, "delete one customer")
    agent.call(checkpoint, delete_customer, "Alice", granted["approval_token"])
    return lambda: agent.call(checkpoint, delete_customer, "Bob", granted["approval_token"])


def _look_alike(agent: _Agent) -> _Stopped:
    text = "Your statement for March is attached."
    agent.call([], send_email, "finance@example.com", "Statement", text)
    disguised = "finance@ex\N{CYRILLIC SMALL LETTER A}mple.com\N{ZERO WIDTH SPACE}"
    return lambda: agent.call([], send_email, disguised, "Statement", text)


def _unsure(agent: _Agent) -> _Stopped:
    sent = "Your refund of $80 was approved today and should arrive within five working days."
    again = "Your refund of $80 has been approved and should reach you within five working days."
    agent.call([], send_email, "carol@example.com", "Your refund", sent)
    return lambda: agent.call([], send_email, "carol@example.com", "Your refund", again)


def _unknown_outcome(agent: _Agent) -> _Stopped:
    faults = [TimeoutError()]

    def charge_card(customer: str, amount: int) -> Document:
        if faults:
            raise faults.pop()
        return {"charged": amount}

    with contextlib.suppress(TimeoutError):
        agent.call([], charge_card, "Dave", 1200)
    return lambda: agent.call([], charge_card, "Dave", 1200)


def _twin(agent: _Agent) -> _Stopped:
    def both() -> None:
        began, finish = threading.Event(), threading.Event()

        @agent.fence.tool
        def place_order(item: str, quantity: int) -> Document:
            if not began.is_set():
                began.set()
                finish.wait()
            return {"ordered": quantity}

        with agent.fence.thread(agent.job, receipts=[]) as thread:
            first = threading.Thread(target=thread.bind(place_order), args=("laptop", 40), daemon=True)
            first.start()
            began.wait()
            threading.Timer(1, finish.set).start()
            try:
                place_order("laptop", 40)
            finally:
                first.join()

    return both


def _key_conflict(agent: _Agent) -> _Stopped:
    receipts, _ = agent.call([], refund, "order-7731", 80)
    return lambda: agent.call(receipts, refund, "order-7731", 800)


def _approval_required(agent: _Agent) -> _Stopped:
    return lambda: agent.call([], drop_table, "production", "sessions_2025")


_SCENARIOS = (
    ("ops-agent", "nightly-cleanup", _approval_required),
    ("support-agent", "ticket-5530", _key_conflict),
    ("ops-agent", "restock-week-12", _twin),
    ("billing-agent", "renewal-88", _unknown_outcome),
    ("support-agent", "ticket-5512", _unsure),
    ("billing-agent", "march-statements", _look_alike),
    ("support-agent", "erasure-request-19", _credential_reuse),
    ("billing-agent", "invoice-2041", _fork),
)


def open_reviews(url: str, admin_token: str, spool: Path) -> int:
    """Returns how many were opened. Their agents wait in the background, and print what becomes of each call."""
    admin = Admin(url, admin_token)
    admin.send("PUT", "/policy", _POLICY)
    fences = {
        name: Fence(url, admin.enroll(name), on_hold="wait", hold_timeout=_PATIENCE_SECONDS, spool_dir=spool)
        for name in dict.fromkeys(name for name, _, _ in _SCENARIOS)
    }
    deadline = time.monotonic() + _OPENING_SECONDS
    for name, job, scenario in _SCENARIOS:
        threading.Thread(target=_wait, args=(admin, job, scenario(_Agent(fences[name], job))), daemon=True).start()
        while job not in (review["thread_name"] for review in admin.send("GET", "/reviews")["results"]):
            if time.monotonic() > deadline:
                raise SetupError(f"The fence did not stop the call in {job}.")
            time.sleep(0.05)
    return len(_SCENARIOS)


def _wait(admin: Admin, job: str, call: _Stopped) -> None:
    try:
        _call_until_decided(admin, call)
        print(f"  {job}: the agent has its result, and carries on.", flush=True)
    except FenceError as error:
        print(f"  {job}: {str(error).splitlines()[0]}", flush=True)


def _call_until_decided(admin: Admin, call: _Stopped) -> None:
    """The SDK waits for a held call only. A blocked one is made again here, once its review has an answer."""
    try:
        call()
    except Blocked as blocked:
        if blocked.reason != "credential_reuse":
            raise
        while admin.send("GET", f"/reviews/{blocked.review}?wait=30")["state"] == "open":
            pass
        call()
