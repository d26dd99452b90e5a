"""Under `errors: failed`, a message alone can still say that the request may have arrived."""

import pytest

from fence.core.outcomes import Cause, after_error
from fence.core.policy import ToolPolicy
from fence.core.types import State


def state_after(message):
    return after_error(Cause(message=message), ToolPolicy(errors="failed"))


@pytest.mark.parametrize(
    "message",
    [
        "504 Gateway Time-out",
        "httpx.ReadTimeout",
        "rpc error: DEADLINE_EXCEEDED",
        "520 Server Error: for url: https://bank.example/pay",
        "HTTP Error 599: Unknown",
        "Error code: 529 - overloaded",
        '{"statusCode": 500}',
        "503 Service Temporarily Unavailable",
        "Connection error.",
        "Remote end closed connection without response",
        "Lost connection to MySQL server during query",
        "Connection terminated unexpectedly",
        'Post "https://bank.example/pay": unexpected EOF',
        "This operation was aborted",
        "The request was cancelled",
    ],
)
def test_these_leave_the_outcome_unknown(message):
    assert state_after(message) is State.UNKNOWN


@pytest.mark.parametrize(
    "message",
    [
        "ENOENT: no such file, open 'timeout.py'",
        "The order was cancelled",
        "'timeout' must be a positive number",
        "The amount is over 500",
        "SyntaxError: unexpected EOF while parsing",
        "MCP server error: no such branch",
    ],
)
def test_these_count_as_failed(message):
    assert state_after(message) is State.FAILED
