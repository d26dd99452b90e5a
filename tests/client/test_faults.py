"""Lost requests, lost answers, an absent fence and lapsing leases."""

import os
import stat
import subprocess
import sys
import threading
import time

import pytest

from acrfence import AlreadyDone, FenceUnavailable, Held, InFlight, NotHappened, RequestRefused
from acrfence._protocol import receipts
from acrfence._protocol.call import Call
from acrfence._protocol.steps import follow
from tests.client.relay import Relay
from tests.client.world import World, bank, step
from tests.support.server import environment, eventually, free_port

pytestmark = pytest.mark.usefixtures("one_job")


def test_without_the_fence_nothing_runs(world):
    pay, paid = bank(world.fence(f"http://127.0.0.1:{free_port()}", retry_for=0.2))
    with pytest.raises(FenceUnavailable, match="pay was not run"):
        pay("Bob")
    assert paid == []


@pytest.mark.parametrize(
    "answer", [b"<html>", b"[]", b"{}", b'{"verdict": "maybe"}', b'{"verdict": "execute", "reason": "new"}']
)
def test_an_answer_that_is_not_a_permit_runs_nothing(world, relay, answer):
    relay.faults["calls"] = [(200, {}, answer)] * 2
    pay, paid = bank(world.fence(relay.url, retry_for=0))
    with pytest.raises(FenceUnavailable):
        pay("Bob")
    assert paid == []


def test_a_forged_receipt_is_refused_without_a_retry(world, relay):
    fence = world.fence(relay.url)
    pay, paid = bank(fence)
    with fence.thread("job", receipts=["forged"]), pytest.raises(RequestRefused) as refused:
        pay("Bob")
    assert (refused.value.status, paid, relay.kinds()) == (400, [], ["calls"])


@pytest.mark.parametrize("fault", ["lose request", "lose answer", (503, {}, b""), (429, {"Retry-After": "0"}, b"")])
def test_a_retry_sends_the_very_same_body_and_the_tool_runs_once(world, relay, fault):
    relay.faults = {"calls": [fault], "outcome": [fault]}
    pay, paid = bank(world.fence(relay.url))
    assert pay("Bob") == {"payment": 1}
    assert relay.kinds() == ["calls", "calls", "outcome", "outcome"]
    assert len(set(relay.requests)) == 2
    with pytest.raises(AlreadyDone) as done:
        pay("Bob")
    assert (done.value.result, paid, world.spooled()) == ({"payment": 1}, ["Bob"], [])


def test_a_retry_after_beyond_the_budget_is_not_waited_for(world, relay):
    relay.faults["calls"] = [(429, {"Retry-After": "3600"}, b'{"detail": "Over the rate limit."}')]
    with pytest.raises(FenceUnavailable, match="Over the rate limit"):
        bank(world.fence(relay.url))[0]("Bob")
    assert relay.kinds() == ["calls"]


RESTARTED = """
from acrfence import Fence
fence = Fence(timeout=60)
@fence.tool
def pay(to: str, amount: int = 500, idempotency_key: str = "") -> dict:
    raise SystemExit("paid twice")
with fence.thread("job", receipts=[]):
    print(pay("Bob"))
"""


def test_an_undelivered_report_is_private_and_is_sent_by_the_next_process(world, relay):
    relay.faults["outcome"] = ["lose request"] * 100
    fence = world.fence(relay.url, retry_for=0)
    with fence.thread("job", receipts=[]) as thread:
        assert bank(fence)[0]("Bob") == {"payment": 1}
    [report] = world.spooled()
    assert len(receipts.proper(thread.receipts)) == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in (report, report.parent)] == [0o600, 0o700]
    (report.parent / "0.report").write_bytes(b"from a later version")
    variables = environment(ACRFENCE_URL=world.url, ACRFENCE_KEY=world.key, ACRFENCE_SPOOL_DIR=world.spool)
    done = subprocess.run([sys.executable, "-c", RESTARTED], env=variables, capture_output=True, text=True)
    assert done.stdout == "{'payment': 1}\n", done.stderr
    assert [path.name for path in world.spooled()] == ["0.report"]


def test_with_no_usable_spool_the_report_waits_in_memory(world, relay):
    world.spool.write_text("a file in the way")
    relay.faults["outcome"] = ["lose request"] * 2
    fence = world.fence(relay.url, retry_for=0)
    pay, paid = bank(fence)
    with fence.thread("job", receipts=[], on_repeat="run"):
        pay("Bob")
        pay("Bob")
    assert paid == ["Bob", "Bob"]
    assert relay.kinds() == ["calls", "outcome", "outcome", "outcome", "calls", "outcome"]


def test_a_report_that_breaks_the_fence_does_not_stop_other_calls(world, relay):
    relay.faults["outcome"] = [(500, {}, b"")] * 4
    pay, paid = bank(world.fence(relay.url, retry_for=0))
    pay("Bob")
    pay("Carol")
    assert (paid, len(world.spooled())) == (["Bob", "Carol"], 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_own_connection_and_identity(world, relay):
    fence = world.fence(relay.url)
    pay, _ = bank(fence)
    pay("parent")
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if not fence._client._http._pool._idle and pay("child") == {"payment": 2} else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    pay("parent again")
    assert [body["context"]["process"]["pid"] for body in relay.bodies("calls")] == [os.getpid(), child, os.getpid()]


def test_leases_are_renewed_and_a_lapsed_permit_is_never_used(start_server, tmp_path):
    server = start_server(database="shared", ACRFENCE_LEASE_SECONDS=2)
    with World(server, tmp_path) as world, Relay(server.port) as relay:
        fence, observer = world.fence(relay.url), world.fence()._client

        def seen(to):
            return follow(observer.ask(Call("default", "pay", {"to": to, "amount": 500, "idempotency_key": ""})))

        # A tool that outlasts its lease is still running to everyone else.
        during = []
        slow, _ = bank(fence, lambda: (time.sleep(2.5), during.append(seen("slow").kind)))
        slow("slow")
        assert during == ["wait"]
        assert "heartbeat" in relay.kinds()

        # A permit that was held up until it lapsed is used only once a heartbeat has taken its lease back.
        relay.requests.clear()
        relay.faults["calls"] = [lambda: time.sleep(2.3)]
        pay, paid = bank(fence)
        pay("late")
        assert (list(dict.fromkeys(relay.kinds())), paid) == (["calls", "heartbeat", "outcome"], ["late"])

        # If that heartbeat fails, the permit is given back, and a new one is asked for.
        relay.requests.clear()
        relay.faults |= {"calls": [lambda: time.sleep(2.3)], "heartbeat": [(409, {}, b"{}")] * 2}
        pay("later")
        assert [body["outcome"] for body in relay.bodies("outcome")] == ["failed", "committed"]
        assert paid == ["late", "later"]

        # A permit that was lost, and lapsed before the fence could be reached again, needs no person.
        relay.faults["calls"] = ["lose answer", (503, {"Retry-After": "3"}, b"")]
        patient, paid_later = bank(world.fence(relay.url, retry_for=30))
        patient("lost")
        assert paid_later == ["lost"]
        assert world.admin.send("GET", "/reviews?state=open")["results"] == []

        # An attempt that runs on through an outage is not checked, and its next heartbeat takes the lease back.
        relay.faults["heartbeat"], finish, checked = ["lose request"] * 1000, threading.Event(), []
        check = {"check": lambda attempt: checked.append(attempt) or NotHappened(), "settle": 0}
        payroll, runs = bank(fence, lambda: finish.wait(60), name="payroll", timeout=0.1, **check)
        with pytest.raises(TimeoutError):
            step(fence, payroll, "May")
        impatient = world.fence(wait_timeout=3)
        with pytest.raises(InFlight):
            step(impatient, bank(impatient, name="payroll", **check)[0], "May")
        eventually(lambda: world.states()[-1] == "unknown")
        relay.faults["heartbeat"] = []
        eventually(lambda: world.states()[-1] == "running")
        finish.set()
        assert (step(fence, payroll, "May"), runs, checked) == ({"payment": 1}, ["May"], [])

        # A permit that is dropped without a report is not renewed for ever.
        assert seen("dropped").kind == "execute"
        eventually(lambda: (time.sleep(0.3), seen("dropped").kind)[1] == "hold")
        with pytest.raises(Held):
            pay("dropped")


def test_one_thread_renews_every_lease(world):
    client, before = world.fence()._client, set(threading.enumerate())
    permits = [follow(client.ask(Call("job", "pay", {"to": number}))) for number in range(5)]
    assert [thread.name for thread in set(threading.enumerate()) - before] == ["acrfence-leases"]
    for permit in permits:
        follow(client.report(permit, "failed"))
