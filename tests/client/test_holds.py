"""Holds, waits, errors and retries, against a real server."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID, uuid4

import pytest

from acrfence import Denied, Held, InFlight, NotPerformed, RequestRefused
from acrfence._protocol import admitting, offload, steps
from acrfence._protocol.call import Call, Verdict
from tests.client.world import bank, raising, step
from tests.support.server import eventually

pytestmark = pytest.mark.usefixtures("one_job")


def test_a_new_course_after_a_restore_is_held_until_a_person_approves(world, fence):
    pay, paid = bank(fence)
    step(fence, pay, "Bob")
    with pytest.raises(Held) as held:
        step(fence, pay, "Carol")
    assert (held.value.reason, held.value.may_fork, paid) == ("fork", False, ["Bob"])
    assert "Bob" in str(held.value)
    assert held.value.review in held.value.review_url
    with pytest.raises(RequestRefused):
        fence.fork(held.value)
    world.decide(held.value.review, "approve")
    step(fence, pay, "Carol")
    assert paid == ["Bob", "Carol"]


def test_the_agent_forks_by_itself_where_policy_allows(world, fence):
    world.policy(pay={"forks": "agent"})
    pay, paid = bank(fence)
    step(fence, pay, "Bob")
    with pytest.raises(Held) as held:
        step(fence, pay, "Carol")
    assert held.value.may_fork
    fence.fork(held.value)
    step(fence, pay, "Carol")
    assert paid == ["Bob", "Carol"]


@pytest.mark.parametrize("decision", ["approve", "deny"])
def test_a_waiting_call_follows_the_decision(world, relay, decision):
    world.policy(pay={"approval": "always"})
    fence = world.fence(relay.url, hold_timeout=60)
    pay, paid = bank(fence)
    relay.faults["poll"] = ["lose request"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step, fence, pay, "Bob", on_hold="wait")
        eventually(lambda: relay.kinds().count("poll") >= 2)
        world.decide(relay.review(), decision)
    if decision == "approve":
        assert (waiting.result(), paid) == ({"payment": 1}, ["Bob"])
    else:
        assert (type(waiting.exception()), paid) == (Denied, [])


def test_waiting_for_a_review_is_bounded(world):
    world.policy(pay={"approval": "always"})
    pay, paid = bank(world.fence(on_hold="wait", hold_timeout=0.2))
    with pytest.raises(Held):
        pay("Bob")
    assert paid == []


def test_analysis_is_waited_out_even_by_a_caller_that_raises_on_holds(world, relay):
    relay.faults["calls"] = [(200, {}, b'{"verdict": "hold", "reason": "analysing", "review": "r"}')]
    relay.faults["poll"] = [(200, {}, b'{"state": "analysing"}'), (200, {}, b'{"state": "closed"}')]
    assert bank(world.fence(relay.url, on_hold="raise"))[0]("Bob") == {"payment": 1}
    assert relay.kinds() == ["calls", "poll", "poll", "calls", "outcome"]


def test_many_waiting_tasks_do_not_keep_other_calls_from_running(world, relay, monkeypatch):
    monkeypatch.setattr(offload, "_WORKERS", 2)
    monkeypatch.setattr(offload, "_LONG_POLLS", 4)
    world.policy(held={"approval": "always"})
    fence = world.fence(relay.url, on_hold="wait")

    async def work(number: int) -> int:
        return number

    held, free = fence.tool(work, name="held"), fence.tool(work, name="free")

    async def main():
        waiting = [asyncio.create_task(held(number)) for number in range(6)]
        await asyncio.to_thread(eventually, lambda: relay.kinds().count("poll") >= 4 and len(relay.answers) >= 6)
        assert await asyncio.wait_for(asyncio.gather(*map(free, range(10))), 40) == list(range(10))
        assert not any(task.done() for task in waiting)
        for review in {answer["review"] for answer in relay.answers if answer.get("verdict") == "hold"}:
            await asyncio.to_thread(world.decide, review, "approve")
        assert await asyncio.wait_for(asyncio.gather(*waiting), 40) == list(range(6))

    asyncio.run(main())


def test_a_second_caller_waits_for_the_first_and_gets_its_result(world, relay):
    fence, finish = world.fence(relay.url), threading.Event()
    pay, paid = bank(fence, lambda: finish.wait(60))
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(step, fence, pay, "Bob")
        eventually(lambda: paid)
        second = pool.submit(step, fence, pay, "Bob")
        eventually(lambda: any(answer.get("verdict") == "wait" for answer in relay.answers))
        with pytest.raises(InFlight):
            impatient = world.fence(wait_timeout=0)
            step(impatient, bank(impatient)[0], "Bob")
        finish.set()
    assert (first.result(), second.result(), paid) == ({"payment": 1}, {"payment": 1}, ["Bob"])


@pytest.mark.parametrize(
    ("error", "errors", "runs_again"),
    [
        (TimeoutError(), "unknown", False),
        (ValueError(), "failed", True),
        (TimeoutError(), "failed", False),
        (KeyboardInterrupt(), "failed", False),
        (NotPerformed(), "unknown", True),
    ],
)
def test_a_tool_that_raised_runs_again_only_if_it_certainly_did_nothing(world, fence, error, errors, runs_again):
    world.policy(pay={"errors": errors})
    pay, paid = bank(fence, raising(error))
    with fence.thread("job", receipts=[]):
        with pytest.raises(type(error)):
            pay("Bob")
        pay("Carol")  # An error is no sign of a rollback.
        if runs_again:
            pay("Bob")
        else:
            with pytest.raises(Held, check=lambda held: held.reason == "outcome_unknown"):
                pay("Bob")
    assert paid.count("Bob") == 1 + runs_again


def test_a_cancelled_tool_is_unknown(fence):
    runs = []

    @fence.tool
    async def pay(to: str) -> None:
        runs.append(to)
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    async def main():
        async with fence.thread("job", receipts=[]):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(pay("Bob"))
            with pytest.raises(Held, check=lambda held: held.reason == "outcome_unknown"):
                await pay("Bob")

    asyncio.run(main())
    assert runs == ["Bob"]


@pytest.mark.parametrize("during", ["calls", "outcome"])
def test_a_task_cancelled_while_talking_to_the_fence_pays_once_on_retry(world, relay, during):
    fence, cancelled, runs = world.fence(relay.url), threading.Event(), []
    relay.faults[during] = [lambda: cancelled.wait(60)]

    @fence.tool
    async def pay(to: str) -> int:
        runs.append(to)
        return len(runs)

    async def main():
        async with fence.thread("job", receipts=[]):
            task = asyncio.create_task(pay("Bob"))
            await asyncio.to_thread(eventually, lambda: not relay.faults[during])
            task.cancel()
            await asyncio.wait([task])
            cancelled.set()
            await asyncio.to_thread(fence.close)
            return await pay("Bob")

    assert (asyncio.run(main()), runs) == (1, ["Bob"])


def test_a_function_that_only_returns_a_coroutine_is_not_recorded_as_done(fence):
    pay = fence.tool(lambda: asyncio.sleep(0), name="pay")
    with pytest.raises(TypeError, match="unfinished coroutine"):
        pay()
    with pytest.raises(Held):
        pay()


@dataclass(frozen=True)
class Order:
    total: Decimal
    idempotency_key: UUID
    api_key: str


def test_a_safe_retry_uses_the_recorded_values_and_the_callers_credentials(world, fence):
    world.policy(place={"retry_safe": True})
    seen, fail = [], raising(TimeoutError())

    @fence.tool
    def place(orders: list[Order], nonce: UUID, **headers) -> None:
        seen.append((orders, nonce, headers))
        fail()

    def attempt(secret):
        with fence.thread("job", receipts=[]):
            place([Order(Decimal("1.10"), uuid4(), secret)], uuid4(), client_token=str(time.time_ns()), api_key=secret)

    with pytest.raises(TimeoutError):
        attempt("the-old-secret-0123456789")
    attempt(new := "the-new-secret-0123456789")
    ([order], nonce, headers), retry = seen
    assert retry == ([Order(Decimal("1.10"), order.idempotency_key, new)], nonce, headers | {"api_key": new})


def test_a_call_cancelled_before_its_permit_arrives_does_not_hold_the_next(world, relay):
    fence, cancelled = world.fence(relay.url), threading.Event()
    relay.faults["calls"] = [lambda: cancelled.wait(60) and time.sleep(0.3)]

    @fence.tool
    async def pay(to: str) -> str:
        return to

    async def main():
        async with fence.thread("job", receipts=[]):
            task = asyncio.create_task(pay("Bob"))
            await asyncio.to_thread(eventually, lambda: relay.answers)
            task.cancel()
            await asyncio.wait([task])
            cancelled.set()
            return await pay("Carol")

    assert asyncio.run(main()) == "Carol"


def test_a_call_that_stays_held_keeps_watching_but_asks_ever_less_often(world, monkeypatch):
    clock, asked, polls = SimpleNamespace(now=0.0), [], []
    client = world.fence()._client

    def sleep(seconds):
        clock.now += seconds

    def ask(call):
        asked.append(round(clock.now / 50) * 50)
        yield from ()
        return Verdict(call, {"verdict": "hold", "reason": "fork", "review": "r"})

    def review(review, seconds, seen):
        polls.append(seconds)
        yield steps.sleep(seconds)
        return {"state": "open"}

    client.ask, client.review = ask, review
    monkeypatch.setattr(admitting, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(steps, "time", SimpleNamespace(sleep=sleep))
    with pytest.raises(Held):
        steps.follow(admitting.admit(client, Call("job", "pay", {}), hold_timeout=3600))
    assert asked == [0, 50, 150, 350, 750, 1550, 2350, 3150, 3600]
    assert max(polls) == 50
