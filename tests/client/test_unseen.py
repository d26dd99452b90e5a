"""Results that never reach their caller, and work that outlives the call or the process that began it."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from acrfence import AlreadyDone, NoThread
from acrfence._protocol import request_bodies
from acrfence._protocol.admitting import admit
from acrfence._protocol.call import Call
from acrfence._protocol.running import perform
from acrfence._protocol.steps import follow, follow_async
from tests.client.world import bank, step
from tests.support.server import eventually

pytestmark = pytest.mark.usefixtures("one_job")


@pytest.fixture
def cancelled(world, relay):
    """An async `pay`, its books, and the receipts of a step that was cancelled just after it paid Bob."""
    fence, gone, paid = world.fence(relay.url), threading.Event(), []
    relay.faults["outcome"] = [lambda: gone.wait(60)]

    @fence.tool
    async def pay(to: str) -> int:
        paid.append(to)
        return len(paid)

    async def main():
        async with fence.thread("job", receipts=[]) as thread:
            task = asyncio.create_task(pay("Bob"))
            await asyncio.to_thread(eventually, lambda: not relay.faults["outcome"])
            task.cancel()
            await asyncio.wait([task])
            gone.set()
        return thread.receipts

    receipts = asyncio.run(main())
    with fence.thread("job", receipts=receipts, on_repeat="run"):
        yield lambda to: asyncio.run(pay(to)), paid


def test_after_a_cancellation_the_same_call_is_replayed_once_and_can_then_be_repeated(cancelled):
    pay, paid = cancelled
    assert ([pay("Bob"), pay("Bob")], paid) == ([1, 2], ["Bob", "Bob"])


def test_after_a_cancellation_a_different_call_runs_and_the_old_success_is_not_offered_as_new(cancelled):
    pay, paid = cancelled
    assert pay("Carol") == 2
    with pytest.raises(AlreadyDone) as done:
        pay("Bob")
    assert (done.value.result, paid) == (1, ["Bob", "Carol"])


def test_a_retry_after_the_tool_s_own_timeout_gets_the_first_run_s_result(world, fence):
    go = threading.Event()
    pay, paid = bank(fence, lambda: go.wait(60), timeout=0.1)
    with fence.thread("job", receipts=[]) as thread, pytest.raises(TimeoutError, match="may still"):
        pay("Bob")
    go.set()
    eventually(lambda: world.states() == ["committed"])
    with fence.thread("job", receipts=thread.receipts):
        assert pay("Bob") == {"payment": 1}
    assert (paid, world.reviews()) == (["Bob"], [])


@pytest.mark.parametrize("form", ["unseen1:", "overtaken1:"])
def test_a_saved_note_of_an_unseen_result_is_still_read(fence, form):
    pay, paid = bank(fence)
    with fence.thread("job", receipts=[], request="m1") as first:
        pay("Bob")
    with fence.thread("job", receipts=[*first.receipts, form + first.calls[0].effect], request="m1") as retry:
        assert pay("Bob") == {"payment": 1}
    assert (paid, len(retry.receipts)) == (["Bob"], 1)


def test_a_worker_that_outlasts_its_block_has_its_result_kept_for_the_retry(fence):
    go = threading.Event()
    pay, paid = bank(fence, lambda: go.wait(60))
    with ThreadPoolExecutor(1) as pool:
        with fence.thread("job", receipts=[], request="m1") as thread:
            pool.submit(thread.bind(pay), "Bob")
            eventually(lambda: paid)
        go.set()
    with fence.thread("job", receipts=thread.receipts, request="m1"):
        assert (pay("Bob"), paid) == ({"payment": 1}, ["Bob"])


def test_a_cancelled_call_whose_worker_finishes_reports_that_success_even_as_the_loop_ends(world, fence):
    client, started, go = fence._client, threading.Event(), threading.Event()
    verdict = follow(admit(client, Call("job", "pay", {"to": "Bob"}, complete=True, request="m1")))

    def work():
        started.set()
        go.wait(60)
        return "paid"

    async def main():
        steps = perform(client, verdict, lambda: asyncio.to_thread(work), in_worker=True)
        task = asyncio.create_task(follow_async(steps))
        await asyncio.to_thread(started.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        threading.Timer(0.05, go.set).start()
        return task.cancelled(), verdict.receipts_after([])

    cancelled, receipts = asyncio.run(main())
    assert (cancelled, world.states()) == (True, ["committed"])
    with fence.thread("job", receipts=receipts, request="m1"):
        assert fence.tool(lambda to: "paid twice", name="pay")("Bob") == "paid"


def test_a_tool_with_a_timeout_passes_on_its_result_and_its_error(fence):
    divide = fence.tool(lambda by: 6 // by, name="divide", timeout=60)
    assert divide(2) == 3
    with pytest.raises(ZeroDivisionError):
        divide(0)


@pytest.mark.parametrize("unfinished", [Future, threading.Thread, lambda: map(print, [1])])
def test_unfinished_work_is_neither_a_success_nor_a_failure(world, fence, unfinished):
    pay = fence.tool(lambda: unfinished(), name="pay", errors="failed", not_performed=TypeError)
    with pytest.raises(TypeError, match="unfinished"):
        pay()
    assert world.states() == ["unknown"]


def test_a_task_is_refused_as_an_async_tool_s_result(fence):
    @fence.tool
    async def pay():
        return asyncio.create_task(asyncio.sleep(0))

    with pytest.raises(TypeError, match="unfinished Task"):
        asyncio.run(pay())


_forked = {}


def _in_worker(own_thread):
    if own_thread:
        return step(_forked["fence"], _forked["pay"], "Bob")
    return _forked["pay"]("Bob")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_cannot_use_its_parent_s_thread_but_can_open_its_own(world, fence):
    _forked.update(fence=fence, pay=bank(fence)[0])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, fence.thread("job", receipts=[]):
        with pytest.raises(NoThread, match="forked"):
            pool.submit(_in_worker, False).result()
        assert [pool.submit(_in_worker, True).result() for _ in range(2)] == [{"payment": 1}] * 2
    assert world.states() == ["committed"]


def test_more_receipts_than_a_request_can_carry_are_merged(world, relay, monkeypatch):
    monkeypatch.setattr(request_bodies, "LIST_ITEMS", 3)
    fence, sent, everyone = world.fence(relay.url), [], asyncio.Barrier(7)

    @fence.tool
    async def send(number: int) -> None:
        sent.append(number)
        if len(sent) <= 7:
            await everyone.wait()

    async def main():
        async with fence.thread("mailing", receipts=[], on_repeat="run") as thread:
            await asyncio.gather(*map(send, range(7)))
            await send(0)
        return thread.receipts

    assert (len(asyncio.run(main())), len(sent)) == (1, 8)
    assert len(relay.bodies("calls")[-1]["position"]["receipts"]) <= 3


def test_nested_calls_run_again_when_a_replayed_outer_call_is_repeated_on_purpose(fence):
    pay, paid = bank(fence)
    settle_up = fence.tool(lambda to: pay(to), name="settle_up")
    step(fence, settle_up, "Bob")
    with fence.thread("job", receipts=[], on_repeat="run"):
        assert [settle_up("Bob"), settle_up("Bob")] == [{"payment": 1}, {"payment": 2}]
    assert paid == ["Bob", "Bob"]
