"""Reports in the background, reports that cannot get through, and requests whose answer never came."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from acrfence import FenceUnavailable
from acrfence._protocol.spool import Entry, Kind
from tests.client.world import bank, step
from tests.support.server import environment, eventually

pytestmark = pytest.mark.usefixtures("one_job")


def test_a_background_report_does_not_delay_the_result_and_is_never_overtaken(world, relay):
    fence, go = world.fence(relay.url, report="background"), threading.Event()
    relay.faults["outcome"] = [lambda: go.wait(60)]
    pay, paid = bank(fence)
    with fence.thread("job", receipts=[]) as thread:
        assert pay("Bob") == {"payment": 1}
    assert len(world.spooled()) == 1
    eventually(lambda: not relay.faults["outcome"])

    def repeat(name):
        with fence.thread(name, receipts=thread.receipts):
            return pay("Bob", 500 if name == "job" else 7)

    with ThreadPoolExecutor() as pool:
        later = [pool.submit(repeat, name) for name in ("job", "a copy of the job")]
        with fence.thread("another job", receipts=[]):
            pay("Carol")
        assert not wait(later, 0.2).done
        assert paid == ["Bob", "Carol"]
        go.set()
        assert later[0].exception() is None or later[1].exception() is None
    fence.close()
    assert (world.spooled(), set(world.states())) == ([], {"committed"})


KILLED = """
import os, signal
from acrfence import Fence
fence = Fence(timeout=60, report="background")
pay = fence.tool(lambda to, amount=500, idempotency_key="": {"payment": "by the killed process"}, name="pay")
with fence.thread("job", receipts=[]):
    pay("Bob")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_background_report_survives_a_kill_straight_after_the_call(world, relay, fence):
    relay.faults["outcome"] = ["lose request"] * 100
    variables = environment(ACRFENCE_URL=relay.url, ACRFENCE_KEY=world.key, ACRFENCE_SPOOL_DIR=world.spool)
    assert subprocess.run([sys.executable, "-c", KILLED], env=variables).returncode == -signal.SIGKILL
    pay, paid = bank(fence)
    assert (step(fence, pay, "Bob"), paid) == ({"payment": "by the killed process"}, [])


def test_with_no_usable_spool_a_background_report_is_waited_for(world):
    world.spool.write_text("a file in the way")
    bank(world.fence(report="background"))[0]("Bob")
    assert world.states() == ["committed"]


def test_an_outcome_goes_ahead_of_a_result_that_the_link_cannot_carry(world, relay):
    relay.largest = 50_000
    fence = world.fence(relay.url, retry_for=0)
    export = fence.tool(lambda: "word " * 20_000, name="export")
    assert len(step(fence, export)) == 100_000
    assert world.states() == ["committed"]
    restarted = world.fence(relay.url, retry_for=0)
    assert bank(restarted)[0]("Bob") == {"payment": 1}

    relay.largest = None
    eventually(lambda: (world.fence(relay.url).close(), not list(world.spool.glob("*/*.result")))[1])
    assert len(step(fence, export)) == 100_000
    assert world.states() == ["committed"] * 2


def test_a_report_that_cannot_get_through_stops_only_its_own_thread(world, relay):
    relay.faults["outcome"] = ["lose request"] * 6
    fence = world.fence(relay.url, retry_for=0)
    pay, paid = bank(fence)
    step(fence, pay, "Bob")
    with pytest.raises(FenceUnavailable):
        step(fence, pay, "Bob")
    with fence.thread("another job", receipts=[]):
        pay("Carol")
    assert paid == ["Bob", "Carol"]


@pytest.mark.parametrize("fault", ["lose answer", (200, {}, b'{"verdict": "maybe"}'), (504, {}, b"")])
def test_a_request_whose_answer_never_came_is_withdrawn(world, relay, fault):
    relay.faults = {"calls": ["lose answer", fault], "withdrawals": ["lose request"] * 2}
    fence = world.fence(relay.url, retry_for=0)
    pay, paid = bank(fence)
    with pytest.raises(FenceUnavailable):
        step(fence, pay, "Bob")
    eventually(lambda: not relay.faults["withdrawals"])
    assert world.states() == ["running"]

    restarted = world.fence()
    pay, paid = bank(restarted)
    step(restarted, pay, "Carol")
    assert (paid, world.states(), world.reviews()) == (["Carol"], ["failed", "committed"], [])


def test_a_spooled_file_s_name_tells_its_thread_and_a_released_one_belongs_to_any():
    entry = Entry.new("job", Kind.REPORT, sending=True)
    assert (entry.may_be_of("job"), entry.may_be_of("other"), entry.sending, entry.age < 60) == (
        True,
        False,
        True,
        True,
    )
    assert Entry("01798220117826521544-fb63969b.report").may_be_of("other")
