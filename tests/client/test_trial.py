"""Running without enforcement: a disabled fence, and a trial that cannot cause an outage."""

import asyncio
import logging
import time
from types import SimpleNamespace

import pytest

from acrfence import Fence, FenceUnavailable, Held, NoThread, RequestRefused
from acrfence._protocol import disabled, trial
from tests.client.world import bank, step
from tests.support.server import free_port

pytestmark = pytest.mark.usefixtures("one_job")


def test_a_disabled_fence_needs_no_settings_runs_tools_as_written_and_says_so_once(caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    disabled._say_so.cache_clear()
    with Fence.disabled() as fence, Fence.disabled():
        pay, paid = bank(fence, key="idempotency_key", private=["to"])

        @fence.tool(key="key")
        async def send(anything: object, key: str) -> tuple:
            return anything, key

        with fence.thread("job", receipts=[]) as thread:
            assert [pay("Bob"), pay("Bob"), thread.missed()] == [{"payment": 1}, {"payment": 2}, []]
            assert asyncio.run(send(tmp_path.iterdir, "mine")) == (tmp_path.iterdir, "mine")
            assert asyncio.run(send(1))[1]
        fence.restored("job")
    assert (paid, thread.receipts, thread.calls[0].replayed) == (["Bob", "Bob"], [], False)
    assert [(each.levelno, "disabled" in each.message) for each in caplog.records] == [(logging.WARNING, True)]
    assert list(tmp_path.iterdir()) == []


def test_a_trial_is_recorded_while_the_fence_answers(world):
    world.observe()
    with world.fence(trial=True) as fence:
        pay, paid = bank(fence)
        step(fence, pay, "Bob")
        step(fence, pay, "Bob")
        pay(object())  # An enforcing fence would refuse this argument.
    assert (len(paid), world.states()) == (3, ["committed"] * 2)


def test_a_new_process_asks_whether_a_call_with_no_thread_may_run(world, monkeypatch):
    monkeypatch.delenv("ACRFENCE_THREAD")
    with pytest.raises(NoThread):
        bank(world.fence(trial=True))[0]("Bob")
    world.observe()
    assert bank(world.fence(trial=True))[0]("Bob") == {"payment": 1}


@pytest.fixture
def observed(world, relay):
    """A trial that has had the fence's word that it only observes, with its `pay` and its books."""
    world.observe()
    fence = world.fence(relay.url, trial=True, retry_for=0)
    pay, paid = bank(fence)
    step(fence, pay, "Bob")
    fence.close()
    return fence, pay, paid


def cut_off(relay):
    relay.faults = {kind: ["lose request"] * 100 for kind in ("calls", "catch-ups", "restores")}
    relay.requests.clear()


def test_a_trial_runs_its_tools_when_the_fence_goes_down_and_leaves_it_alone_for_a_while(observed, relay):
    fence, pay, paid = observed
    cut_off(relay)
    with fence.thread("job", receipts=[]) as thread:
        assert (thread.missed(), pay("Carol"), pay("Dave")) == ([], {"payment": 2}, {"payment": 3})
    fence.restored("job")
    assert (paid, {body["arguments"]["to"] for body in relay.bodies("calls")}) == (["Bob", "Carol", "Dave"], {"Carol"})


def test_the_fence_s_word_runs_out(observed, relay, monkeypatch):
    _, pay, paid = observed
    cut_off(relay)
    monkeypatch.setattr(trial, "time", SimpleNamespace(time=lambda: time.time() + 301))
    with pytest.raises(FenceUnavailable):
        pay("Carol")
    assert paid == ["Bob"]


@pytest.mark.parametrize("enforced", [True, False])
def test_a_new_container_never_fails_open(world, enforced):
    world.observe(not enforced)
    pay, paid = bank(world.fence(f"http://127.0.0.1:{free_port()}", trial=True, retry_for=0))
    with pytest.raises(FenceUnavailable):
        pay("Bob")
    assert paid == []


def test_a_slow_answer_is_waited_for_and_a_refusal_ends_the_trial(world, observed, relay):
    fence, pay, paid = observed
    world.observe(False)
    relay.faults["calls"] = [lambda: time.sleep(1.2)]
    assert step(fence, pay, "Bob") == {"payment": 1}
    with pytest.raises(Held):
        step(fence, pay, "Carol")
    cut_off(relay)
    with pytest.raises(FenceUnavailable):
        pay("Dave")
    assert paid == ["Bob"]


def test_a_revoked_key_stops_a_trial_too(observed, relay):
    _, pay, paid = observed
    relay.faults["calls"] = [(401, {}, b'{"code": "key_revoked"}')]
    with pytest.raises(RequestRefused):
        pay("Carol")
    assert paid == ["Bob"]


def test_an_observed_agent_that_did_not_ask_for_a_trial_fails_closed(world):
    world.observe()
    with pytest.raises(FenceUnavailable):
        bank(world.fence(f"http://127.0.0.1:{free_port()}", retry_for=0))[0]("Bob")
