"""Real libraries in fenced tools: an error that hides an earlier request never leads to a second action."""

import sqlite3
from contextlib import closing, suppress

import pytest
import stripe

from acrfence import Held
from tests.client.world import step
from tests.client.writes.provider import LIBRARIES, RETRYING, by_requests


def assert_held_after_one_attempt(world, fence, provider, post, *answers):
    url = provider(*answers)
    pay = fence.tool(lambda order: post(url), name="pay", errors="refusals")
    with pytest.raises(Exception, match=r"no|404|429"):
        step(fence, pay, "A-7")
    sent = provider.posts()
    with pytest.raises(Held):
        step(fence, pay, "A-7")
    assert (world.states(), provider.posts()) == (["unknown"], sent)


@pytest.mark.parametrize("library", RETRYING)
def test_a_429_after_a_lost_response_is_no_refusal(world, fence, answering, library):
    assert_held_after_one_attempt(world, fence, answering, RETRYING[library], "hang up", 429)


@pytest.mark.parametrize("library", ["aiohttp", "httpx", "requests", "urllib"])
def test_a_404_after_a_303_is_no_refusal(world, fence, answering, library):
    assert_held_after_one_attempt(world, fence, answering, LIBRARIES[library], 303, 404)


def test_a_refusal_after_an_accepted_write_is_no_refusal(world, fence, answering):
    assert_held_after_one_attempt(world, fence, answering, lambda url: (by_requests(url), by_requests(url)), 200, 404)


def test_stripe_s_own_retry_and_the_fence_s_use_one_key(world, fence, answering):
    options = {"max_network_retries": 1, "base_addresses": {"api": answering("hang up", 429, (200, b'{"id": "ch_1"}'))}}

    @fence.tool(errors="refusals", key="key")
    def charge(amount: int, key: str) -> str:
        return (
            stripe.StripeClient("sk_test_12345", **options)
            .v1.charges.create({"amount": amount}, {"idempotency_key": key})
            .id
        )

    with pytest.raises(stripe.RateLimitError):
        step(fence, charge, 500)
    assert step(fence, charge, 500) == "ch_1"
    keys = [dict(headers)["Idempotency-Key"] for _, _, headers, _ in answering.requests]
    assert (len(keys), len(set(keys)), world.reviews()) == (3, 1, [])


def test_a_lost_write_that_the_tool_made_into_text_is_not_sent_again(world, fence, answering):
    url = answering("hang up")

    @fence.tool
    def pay(order: str) -> str:
        with suppress(OSError):
            by_requests(url)
            return "Paid."
        return "Could not pay."

    with fence.thread("job", receipts=[]):
        assert pay("A-7") == "Could not pay."
        with pytest.raises(Held):
            pay("A-7")
    assert answering.posts() == 1


def test_a_nested_tool_s_requests_to_the_fence_are_not_writes(world, fence, answering):
    url, note = answering(402), fence.tool(lambda order: None, name="note")
    pay = fence.tool(lambda order: (note(order), by_requests(url)), name="pay", errors="refusals")
    with pytest.raises(OSError, match="402"):
        step(fence, pay, "A-7")
    assert world.states() == ["failed", "committed"]


def test_errors_failed_covers_a_locked_database(world, fence, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as holder, closing(sqlite3.connect(tmp_path / "db", 0)) as other:

        @fence.tool(errors="failed")
        def create(table: str) -> None:
            other.execute("CREATE TABLE orders (id)")

        holder.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError):
            step(fence, create, "orders")
        holder.rollback()
        step(fence, create, "orders")
    assert (world.states(), world.reviews()) == (["failed", "committed"], [])
