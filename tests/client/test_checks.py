"""A check asks the provider about a lost outcome, so that no person has to."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from acrfence import ConfigurationError, Happened, Held, NotHappened
from tests.client.world import step


@dataclass
class Payment:
    number: int
    amount: Decimal


class Provider:
    """Its first response is lost: "after" the payment, or "before" it."""

    def __init__(self, fence, lost, **options):
        self.books, self.attempts, losses = [], [], [lost]

        @fence.tool(**{"check": self.check, "settle": 0} | options)
        def pay(to: str) -> Payment:
            loss = losses.pop() if losses else None
            if loss != "before":
                self.books.append(to)
            if loss:
                raise TimeoutError
            return Payment(len(self.books), Decimal("5.00"))

        self.pay = pay
        with pytest.raises(TimeoutError):
            step(fence, pay, "Bob")

    def check(self, attempt):
        self.attempts.append(attempt)
        return Happened(Payment(1, Decimal("5.00"))) if attempt.arguments["to"] in self.books else NotHappened()


@pytest.mark.parametrize("lost", ["before", "after"])
def test_a_lost_response_ends_with_one_payment_and_no_review(world, fence, lost):
    provider = Provider(fence, lost)
    assert step(fence, provider.pay, "Bob") == Payment(1, Decimal("5.00"))
    assert (provider.books, world.reviews()) == (["Bob"], [])
    attempt = provider.attempts[0]
    assert (attempt.tool, attempt.arguments, attempt.key) == ("pay", {"to": "Bob"}, None)
    assert abs((datetime.now(UTC) - attempt.started).total_seconds()) < 120


def test_a_retry_in_wholly_other_words_is_held_even_after_the_check_found_the_first_message(world, fence):
    sent = []

    @fence.tool(check=lambda attempt: Happened("sent"))
    def notify(to: str, text: str) -> str:
        sent.append(text)
        raise TimeoutError

    with fence.thread("job", receipts=[]):
        with pytest.raises(TimeoutError):
            notify("Bob", "Sorry for the trouble. We have looked into it.")
        with pytest.raises(Held) as held:
            notify("Bob", "Good news. Your parcel left the depot.")
    assert (held.value.reason, len(sent), world.states()) == ("unsure", 1, ["committed"])


def test_a_request_that_lands_late_is_found_by_the_check_after_the_settling_time(world, fence):
    provider = Provider(fence, "before", settle=2)

    @provider.pay.check
    def lands_after_the_first_look(attempt):
        found = provider.check(attempt)
        provider.books[:] = ["Bob"]
        return found

    step(fence, provider.pay, "Bob")
    assert (provider.books, len(provider.attempts), world.states()) == (["Bob"], 2, ["committed"])


def test_of_several_racing_callers_one_runs(world, fence):
    provider = Provider(fence, "before")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: step(fence, provider.pay, "Bob"), range(4)))
    assert (provider.books, [each.number for each in results]) == (["Bob"], [1] * 4)


@pytest.mark.parametrize("trouble", ["says nothing", "raises", "hangs", "settles too late", "is forbidden"])
def test_a_check_that_gives_no_finding_leaves_the_hold(world, trouble):
    fence, released = world.fence(wait_timeout=60), threading.Event()
    fence._client.timeout = 0.3
    world.policy(pay={"checks": trouble != "is forbidden"})
    checks = {"says nothing": lambda _: None, "raises": lambda _: 1 / 0, "hangs": lambda _: released.wait(60)}
    settle = 3600 if trouble == "settles too late" else 0
    provider = Provider(fence, "before", check=checks.get(trouble, lambda _: NotHappened()), settle=settle)
    with pytest.raises(Held) as held:
        step(fence, provider.pay, "Bob")
    released.set()
    assert (held.value.reason, provider.books) == ("outcome_unknown", [])
    assert [review["id"] for review in world.reviews()] == [held.value.review]


@pytest.mark.parametrize("returned", [False, {"number": 1}, NotHappened])
def test_a_check_that_returns_something_else_fails_clearly_and_runs_nothing(world, fence, returned):
    provider = Provider(fence, "before", check=lambda _: returned)
    with pytest.raises(ConfigurationError, match=r"must return Happened\(result\), NotHappened\(\) or None"):
        step(fence, provider.pay, "Bob")
    assert (provider.books, world.states()) == ([], ["unknown"])


def test_an_async_check_serves_a_sync_tool(fence):
    provider = Provider(fence, "after")

    @provider.pay.check
    async def look_up(attempt):
        await asyncio.sleep(0)
        return provider.check(attempt)

    assert (step(fence, provider.pay, "Bob").number, provider.books) == (1, ["Bob"])


def test_an_async_method_s_check_is_given_its_self_and_the_key(fence):
    class Bank:
        def __init__(self):
            self.books = {}

        @fence.tool(key="key", timeout=0.1, identity=[])
        async def pay(self, to: str, key: str = "") -> str:
            self.books[key] = to
            await asyncio.sleep(60)

        @pay.check
        async def find(self, attempt):
            return Happened(f"paid {self.books[attempt.key]}")

    async def main(bank):
        async with fence.thread("job", receipts=[]):
            with pytest.raises(TimeoutError):
                await bank.pay("Bob")
            return await bank.pay("Bob"), len(bank.books)

    assert asyncio.run(main(Bank())) == ("paid Bob", 1)


def test_a_check_that_blocks_does_not_block_the_event_loop(fence):
    ticked = threading.Event()

    @fence.tool(check=lambda _: Happened(ticked.wait(30)))
    async def pay() -> bool:
        raise TimeoutError

    async def main():
        async with fence.thread("job"):
            with pytest.raises(TimeoutError):
                await pay()
            asyncio.get_running_loop().call_at(time.monotonic() + 0.5, ticked.set)
            return await pay()

    assert asyncio.run(main()) is True
