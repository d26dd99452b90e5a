"""A mask or a digest that a catch-up has shown never reaches a tool or a check."""

from contextlib import suppress

import pytest

from acrfence import Blocked, Happened, Held, NotHappened
from tests.client.world import step

IBAN = "DE89370400440532013000"


@pytest.fixture
def fence(world):
    return world.fence(digest_key="a secret of the customer's own, 32+")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"private": ["iban"]}, {"iban": IBAN}),
        ({"private": ["iban"], "key": "key"}, {"iban": IBAN}),
        ({}, {"card": "4242424242424242"}),
        ({}, {"command": "curl -H 'Authorization: Bearer abc123def456ghi789jkl' https://example.com/deploy"}),
    ],
)
def test_a_call_that_copies_what_a_catch_up_showed_is_refused(fence, options, arguments):
    runs = []

    @fence.tool(**options)
    def send(**given) -> None:
        runs.append(given)
        raise TimeoutError

    with fence.thread("job", receipts=[], request="m1"), pytest.raises(TimeoutError):
        send(**arguments)
    with fence.thread("job", receipts=[], request="m1") as thread:
        [shown] = thread.missed()
        with pytest.raises(Blocked, match="real value") as blocked:
            send(**shown.arguments)
    assert (blocked.value.reason, len(runs)) == ("placeholder", 1)


def test_a_mask_inside_a_private_argument_is_refused(world, fence):
    wire = fence.tool(lambda payee: None, name="wire", private=["payee"])
    with pytest.raises(Blocked, match="real value"):
        step(fence, wire, {"cards": ["[secret:1a2b3c4d]"]})
    assert world.states() == []


@pytest.mark.parametrize("first", ["catch-up", "another call"])
def test_a_check_waits_for_a_call_that_has_the_private_value(fence, first):
    books, searched = [], []

    def look_up(attempt):
        searched.append(attempt.arguments["iban"])
        return Happened("sent") if attempt.arguments["iban"] in books else NotHappened()

    @fence.tool(private=["iban"], check=look_up, settle=0)
    def wire(iban: str) -> str:
        books.append(iban)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        step(fence, wire, IBAN, request="m1")
    with fence.thread("job", receipts=[], request="m1") as thread:
        with suppress(Held):
            thread.missed() if first == "catch-up" else wire("FR1420041010050500013M02606")
        assert wire(IBAN) == "sent"
    assert (books, searched) == ([IBAN], [IBAN])
