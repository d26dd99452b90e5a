"""`thread.missed()`: a restored loop is shown what it has already done."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from acrfence import Happened, Held, NotHappened, NoThread
from acrfence._protocol import catching_up
from tests.client.world import bank, step
from tests.support.server import eventually, free_port


def missed(fence, **options):
    with fence.thread("job", receipts=[], **options) as thread:
        return thread.missed()


def test_a_restored_loop_learns_what_it_did_and_carries_on(world, fence):
    paid = []

    @fence.tool
    def pay(to: str, api_key: str = "sk_live_51H8aVerySecretKey0123456789") -> Decimal:
        paid.append(to)
        return Decimal(len(paid))

    with fence.thread("job", receipts=[], request="m1"):
        pay("Ann"), pay("Bob")
    with fence.thread("job", receipts=[], request="m1") as thread:
        found = thread.missed()
        assert thread.missed() == []
        pay("Carol")
        pay("Ann")  # It remembers Ann now, so this repeat is deliberate.
    assert [(each.tool, each.arguments["to"], each.result, each.error, each.request) for each in found] == [
        ("pay", "Ann", Decimal(1), None, "m1"),
        ("pay", "Bob", Decimal(2), None, "m1"),
    ]
    assert "VerySecret" not in str(found[0].arguments)
    assert (paid, len(thread.receipts), world.reviews()) == (["Ann", "Bob", "Carol", "Ann"], 1, [])


def test_the_effects_of_an_edited_request_stay_forgotten(fence):
    pay, _ = bank(fence)
    step(fence, pay, "Bob", request="pay Bob")
    with fence.thread("job", receipts=[], request="pay Carol") as thread:
        assert thread.missed() == []
        with pytest.raises(Held, match="Bob"):
            pay("Carol")
        assert [each.result for each in thread.missed(["pay Bob", "pay Carol"])] == [{"payment": 1}]


@pytest.mark.parametrize(
    ("finding", "shown"), [(Happened({"payment": 7}), [("committed", {"payment": 7})]), (NotHappened(), [])]
)
def test_an_unknown_effect_is_checked_first(fence, finding, shown):
    pay, _ = bank(fence, lambda: 1 / 0, check=lambda _: finding, settle=0)
    with pytest.raises(ZeroDivisionError):
        step(fence, pay, "Bob")
    assert [(each.state, each.result) for each in missed(fence)] == shown


def test_an_unknown_effect_is_shown_as_an_error_and_its_repeat_is_held(fence):
    pay, paid = bank(fence, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        step(fence, pay, "Bob")
    with fence.thread("job", receipts=[]) as thread:
        [shown] = thread.missed()
        with pytest.raises(Held):
            pay("Bob")
    assert (shown.state, shown.result, bool(shown.error), paid) == ("unknown", None, True, ["Bob"])


def test_a_result_that_was_not_kept_is_shown_as_done(world, fence):
    step(fence, fence.tool(lambda: object(), name="export"))
    [shown] = missed(world.fence())
    assert shown.state == "committed"
    assert "already carried out" in shown.error


def test_a_running_effect_is_waited_for_but_not_for_ever(world, relay):
    fence, go = world.fence(), threading.Event()
    pay, paid = bank(fence, lambda: go.wait(60))

    async def catch_up():
        async with world.fence(relay.url).thread("job", receipts=[]) as thread:
            return await thread.missed_async()

    with ThreadPoolExecutor() as pool:
        pool.submit(step, fence, pay, "Bob")
        eventually(lambda: paid)
        assert missed(world.fence(wait_timeout=0.1)) == []
        relay.faults["catch-ups"] = [go.set]
        assert [each.result for each in asyncio.run(catch_up())] == [{"payment": 1}]


def test_without_the_fence_the_loop_goes_on_and_can_ask_again(world, fence, relay):
    step(fence, bank(fence)[0], "Ann")
    assert missed(world.fence(f"http://127.0.0.1:{free_port()}")) == []
    relay.faults["catch-ups"] = ["lose answer"]
    with world.fence(relay.url).thread("job", receipts=[]) as thread:
        assert (thread.missed(), thread.receipts) == ([], [])
        assert [each.arguments["to"] for each in thread.missed()] == ["Ann"]
    with pytest.raises(NoThread, match="inside"):
        thread.missed()


def test_a_fence_that_hangs_is_not_waited_for(world, relay, monkeypatch):
    monkeypatch.setattr(catching_up, "_ANSWER_SECONDS", 0.05)
    go = threading.Event()
    relay.faults["catch-ups"] = [lambda: go.wait(3600)] * 2
    with world.fence(relay.url, timeout=3600, retry_for=3600).thread("job", receipts=[]) as thread:
        assert thread.missed() == asyncio.run(thread.missed_async()) == []
    go.set()


def test_any_number_of_effects_of_any_size_come_back_in_one_round_trip(world, fence, relay):
    pay, _ = bank(fence)
    with fence.thread("job", receipts=[], request="m1"):
        for number in range(51):
            pay("Bob", number)
        fence.tool(lambda: "word " * 50_000, name="export")()
    restored = world.fence(relay.url)
    with restored.thread("job", receipts=[], request="m1") as thread:
        found = thread.missed()
        assert ([each.tool for each in found], relay.kinds()) == (["pay"] * 51 + ["export"], ["catch-ups"])
        assert [(each.result, bool(each.error)) for each in found[-2:]] == [({"payment": 51}, False), (None, True)]
        assert bank(restored)[0]("Carol") == {"payment": 1}


def test_an_erased_effect_comes_back_without_its_result_and_holds_nothing(world, fence):
    pay, _ = bank(fence)
    step(fence, pay, "Bob", request="m1")
    world.admin.send("POST", "/erasures", {"thread": int(world.admin.send("GET", "/threads")["results"][0]["id"])})
    with fence.thread("job", receipts=[], request="m1") as thread:
        assert [(each.state, each.result, bool(each.error)) for each in thread.missed()] == [("committed", None, True)]
        assert pay("Carol") == {"payment": 2}
