"""A repeat gets a silent success only with proof that it is a retry. Otherwise the caller is told."""

import asyncio
import pickle
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from acrfence import AlreadyDone, ConfigurationError, FenceError, Happened, Held, NoThread
from tests.client.world import bank, raising, step
from tests.support.server import eventually

complete_or_blind = pytest.mark.parametrize("receipts", [[], None], ids=["with receipts", "blind"])


def told(tool, *args):
    with pytest.raises(AlreadyDone) as raised:
        tool(*args)
    return raised.value


@complete_or_blind
def test_a_repeat_inside_one_block_runs_once_for_each_acknowledgement(world, fence, new_key, receipts):
    pay, paid = bank(fence)
    with fence.thread("job", receipts=receipts) as thread:
        pay("Bob", 5, new_key())
        done = [told(pay, "Bob", 5, new_key()) for _ in range(3)][-1]
        assert (done.result, paid) == ({"payment": 1}, ["Bob"])
        thread.acknowledge(done)
        assert pay("Bob", 5, new_key()) == {"payment": 2}
        thread.acknowledge(done)
        told(pay, "Bob", 5, new_key())
    assert (paid, world.reviews()) == (["Bob", "Bob"], [])
    assert abs((datetime.now(UTC) - done.when).total_seconds()) < 120
    assert isinstance(done, FenceError)
    assert done.receipt not in str(done)
    assert vars(pickle.loads(pickle.dumps(done))) == vars(done)


@complete_or_blind
def test_on_off_on_is_never_a_false_success(fence, receipts):
    states = []
    light = fence.tool(lambda state: states.append(state), name="light")
    with fence.thread("room", receipts=receipts) as thread:
        light("on"), light("off")
        thread.acknowledge(told(light, "on"))
        light("on")
    assert states == ["on", "off", "on"]


@complete_or_blind
@pytest.mark.parametrize(
    ("of_thread", "of_tool", "payments"),
    [("replay", {}, 1), ("run", {}, 2), ("run", {"on_repeat": "replay"}, 1), (None, {"idempotent": True}, 2)],
)
def test_a_thread_or_a_tool_may_say_what_a_repeat_means(fence, receipts, of_thread, of_tool, payments):
    pay, paid = bank(fence, **of_tool)
    with fence.thread("job", receipts=receipts, on_repeat=of_thread):
        assert [pay("Bob"), pay("Bob")] == [{"payment": 1}, {"payment": payments}]
    assert len(paid) == payments


def test_mistakes_about_repeats_are_named(fence):
    with pytest.raises(ConfigurationError, match="on_repeat must be"):
        fence.thread("job", on_repeat="again")
    with pytest.raises(TypeError, match="not Held"):
        fence.thread("job").acknowledge(Held("held"))
    with pytest.raises(NoThread, match="belongs inside"):
        fence.acknowledge(AlreadyDone("done"))


def test_a_repeat_inside_one_tool_call_is_acknowledged_through_the_fence(fence):
    pay, paid = bank(fence)

    @fence.tool
    def payroll() -> None:
        pay("Bob")
        fence.acknowledge(told(pay, "Bob"))
        pay("Bob")

    step(fence, payroll)
    assert paid == ["Bob", "Bob"]


def test_a_blind_thread_s_later_block_is_told(fence):
    pay, paid = bank(fence)
    with fence.thread("chat"):
        pay("Bob")
    with fence.thread("chat") as thread:
        thread.acknowledge(told(pay, "Bob"))
        pay("Bob")
    assert (paid, thread.receipts) == (["Bob", "Bob"], [])


def test_the_caller_is_told_even_if_the_result_was_not_kept(fence):
    export = fence.tool(lambda: object(), name="export")
    with fence.thread("job", receipts=[]):
        export()
        done = told(export)
    assert (done.result, done.result_unavailable) == (None, "omitted")


def test_a_retry_after_a_timeout_around_a_worker_thread_pays_once(world, fence):
    go = threading.Event()
    pay, paid = bank(fence, lambda: go.wait(60))

    async def main():
        async with fence.thread("job", receipts=[], request="m1") as thread:
            first = asyncio.create_task(asyncio.to_thread(pay, "Bob"))
            await asyncio.to_thread(eventually, lambda: paid)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(first, 0)
            with pytest.raises(Held, match="identical call"):
                await asyncio.to_thread(pay, "Bob")
            go.set()
            await asyncio.to_thread(eventually, lambda: thread.calls)
            return await asyncio.to_thread(told, pay, "Bob")

    assert (asyncio.run(main()).result, paid) == ({"payment": 1}, ["Bob"])
    assert world.admin.send("GET", "/reviews?state=open")["results"] == []


def landlord(fence, recovery, *errors):
    """A `pay` that can settle a lost response by a key or by a check, and its books."""
    books, before = {}, raising(*errors)
    options = {"key": "key"} if recovery == "key" else {"check": lambda _: Happened(1)}

    @fence.tool(**options)
    def pay(to: str, key: str = "") -> int:
        number = books.setdefault(key or len(books), len(books) + 1)
        before()
        return number

    return pay, books


@complete_or_blind
@pytest.mark.parametrize("recovery", ["key", "check"])
def test_a_retry_after_an_error_gets_the_first_attempt_s_result(fence, receipts, recovery):
    pay, books = landlord(fence, recovery, TimeoutError())
    with fence.thread("rent", receipts=receipts):
        with pytest.raises(TimeoutError):
            pay("Landlord")
        assert (pay("Landlord"), len(books)) == (1, 1)


@pytest.mark.parametrize("recovery", ["key", "check"])
def test_february_s_rent_is_not_answered_with_january_s(world, fence, recovery):
    pay, books = landlord(fence, recovery, TimeoutError())
    with fence.thread("rent", receipts=[], request="January") as thread, pytest.raises(TimeoutError):
        pay("Landlord")
    with fence.thread("rent", receipts=thread.receipts, request="February") as thread:
        done = told(pay, "Landlord")
        assert (done.result, len(books), thread.calls) == (1, 1, [])
        thread.acknowledge(done)
        assert pay("Landlord") == 2
    assert world.reviews() == []


@pytest.mark.parametrize("report", ["wait", "background"])
def test_a_lost_report_does_not_turn_a_deliberate_repeat_on_another_machine_into_a_retry(
    world, relay, tmp_path, report
):
    relay.faults["outcome"] = ["lose request"] * 100
    first = world.fence(relay.url, retry_for=0, report=report)
    with first.thread("rent", receipts=[], request="m1") as thread:
        bank(first)[0]("Bob")
    other = world.fence(spool_dir=tmp_path / "another disk", wait_timeout=0)
    pay, paid = bank(other)
    with other.thread("rent", receipts=thread.receipts, request="m2") as later:
        assert later.missed() == []
        pay("Bob")
    assert (paid, len(later.receipts)) == (["Bob"], 1)


@pytest.mark.parametrize("request_name", [None, "m1"])
def test_a_value_that_is_set_back_after_an_edit_is_not_answered_with_the_old_success(world, fence, request_name):
    world.policy(ship={"forks": "agent"})
    addresses = []
    ship = fence.tool(lambda to: addresses.append(to), name="ship")
    step(fence, ship, "Oak", request=request_name)
    with fence.thread("job", receipts=[], request=request_name) as thread:
        with pytest.raises(Held) as fork:
            ship("Elm")
        fence.fork(fork.value)
        ship("Elm")
    with fence.thread("job", receipts=thread.receipts, request=request_name) as thread:
        thread.acknowledge(told(ship, "Oak"))
        ship("Oak")
    assert addresses == ["Oak", "Elm", "Oak"]


def test_an_idempotent_tool_s_redo_leaves_the_value_that_it_reports(fence):
    states = []
    set_state = fence.tool(lambda state: states.append(state), name="set_state", idempotent=True)
    with fence.thread("job", receipts=[], request="m1"):
        set_state("open"), set_state("closed")
    step(fence, set_state, "open", request="m1")
    assert states == ["open", "closed", "open"]


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize(
    ("first", "again"),
    [
        (("Bob", "1,500"), ("Bob", "1500")),
        (("Bob", "20 USD"), ("Bob", "$20")),
        (("Bob", "20"), ("bob", "20")),
        (("Bob", "20"), ("Bob ", "20")),
    ],
)
def test_a_retry_in_another_spelling_pays_once(fence, restored, first, again):
    pay, paid = bank(fence, raising(TimeoutError()))
    with fence.thread("job", receipts=[], request="m1") as thread, suppress(TimeoutError):
        pay(*first)
    with fence.thread("job", receipts=[] if restored else thread.receipts, request="m1") as thread:
        thread.missed()
        with pytest.raises(Held):
            pay(*again)
    assert paid == ["Bob"]
