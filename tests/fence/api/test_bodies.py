"""A field that is declared in a body is checked as declared."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import get_args

import pytest

from fence.api.agent import bodies
from fence.core import limits
from fence.core.policy import CHOICES
from fence.errors import Refused

LEAST = {"nonce": "n", "thread": "main"}
POSITION = {"receipts": [], "complete": True}
CALL = LEAST | {"tool": "pay", "arguments": {}, "position": POSITION}


def test_a_null_field_reads_as_absent_and_unknown_ones_are_ignored():
    assert bodies.Fork.read({"nonce": "n", "by": None, "other": 1}).given() == {"nonce": "n"}


def test_a_time_is_read_in_utc():
    since = bodies.Restore.read(LEAST | {"since": "2026-03-01t10:30:00+01:00"}).since
    assert (since, since.tzinfo) == (datetime(2026, 3, 1, 9, 30, tzinfo=UTC), UTC)


def test_arguments_pass_through_exactly():
    arguments = {"amount": Decimal("0.10"), "\ud800": ["\udfff\x00", 2**70]}
    call = bodies.Call.read(CALL | {"arguments": arguments, "declared": {"settle": Decimal("1.5")}, "repeat": "\ud800"})
    assert (repr(call.arguments), call.declared.settle) == (repr(arguments), 1.5)


def test_every_way_to_treat_errors_can_be_declared():
    assert set(get_args(bodies.Errors)) == set(CHOICES["errors"])


@pytest.mark.parametrize(
    ("change", "code", "detail"),
    [
        ({"trial": 1}, "invalid_request", "`trial`: Input should be a valid boolean."),
        (
            {"declared": {"key_lasts": True}},
            "invalid_request",
            "`declared.key_lasts`: Input should be a valid integer.",
        ),
        ({"declared": {"settle": "1"}}, "invalid_request", "`declared.settle`: Input should be a valid number."),
        (
            {"declared": {"settle": -1}},
            "invalid_request",
            "`declared.settle`: Input should be greater than or equal to 0.",
        ),
        ({"on_repeat": "no"}, "invalid_request", "`on_repeat`: Input should be 'confirm', 'replay' or 'run'."),
        (
            {"position": POSITION | {"seen": ["a", " "]}},
            "invalid_request",
            "`position.seen` must be a string that is not empty.",
        ),
        (
            {"position": POSITION | {"seen": ["a"] * (limits.VIEW_ITEMS + 1)}},
            "limit_exceeded",
            f"`position.seen` has {limits.VIEW_ITEMS + 1} items; the limit is {limits.VIEW_ITEMS}.",
        ),
        ({"position": []}, "invalid_request", "`position` must be an object."),
        ({"position": {}}, "invalid_request", "`position.receipts` is required."),
        ({"position": {"receipts": [1]}}, "invalid_receipt", "Each of `position.receipts` must be a string."),
    ],
)
def test_a_bad_field_is_refused_by_name(change, code, detail):
    with pytest.raises(Refused) as refused:
        bodies.Call.read(CALL | change)

    assert (refused.value.code, str(refused.value)) == (code, detail)
