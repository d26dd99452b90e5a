"""The cause that the proxy reads from an error's text, in the words of real HTTP clients."""

import json

import pytest

from acrfence._proxy.catalog import Tool
from acrfence._proxy.error_text import cause_of
from acrfence._proxy.messages import Message
from acrfence._proxy.upstream import Reply

TOOL = Tool("abort_order", {"name": "abort_order"})


def cause(text, arguments=None, **more):
    result = {"isError": True, "content": [{"type": "text", "text": text}], **more}
    return cause_of(Reply(Message.of({"id": 1, "result": result})), TOOL, arguments)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Error executing tool abort_order",
        "Error executing tool abort_order: Error executing tool inner",
        "The read operation timed out",
        "httpx.ReadTimeout",
        "connect ETIMEDOUT 10.0.0.1:443",
        'Post "https://bank.example/pay": context deadline exceeded',
        'Post "https://bank.example/pay": EOF',
        "context canceled",
        "This operation was aborted",
        "read ECONNRESET",
        "socket hang up",
        "fetch failed",
        "Connection error.",
        "Server disconnected without sending a response.",
        "Remote end closed connection without response",
        "Server error '503 Service Unavailable' for url 'https://bank.example/pay'",
        "Request failed with status code 500",
        "the bank returned 502",
        "HTTP 408",
        "HTTP 400: IDEMPOTENCY_KEY_REUSED",
        'HTTP 422: {"errorCode": "704"}',
        "HTTP 429, after a retry that timed out",
        "x" * 5000 + " timed out",
    ],
)
def test_a_request_that_may_have_arrived_is_uncertain(text):
    assert cause(text)["uncertain"]


@pytest.mark.parametrize(
    ("text", "status", "refused"),
    [
        ("Client error '429 Too Many Requests' for url 'https://bank.example/pay'", 429, False),
        ("402 Client Error: Payment Required for url: https://bank.example/pay", 402, False),
        ("HTTP Error 403: Forbidden", 403, False),
        ("Error code: 400 - bad amount", 400, False),
        ("Error executing tool abort_order: Request failed with status code 422", 422, False),
        ("connect ECONNREFUSED 127.0.0.1:9", None, True),
        ("Order 404 has only 500 dollars left.", None, False),
        ("The charge gave HTTP 201, and the receipt HTTP 404.", None, False),
        ("The charge gave HTTP 201, then: connection refused", 201, False),
    ],
)
def test_only_one_number_that_is_called_a_status_is_taken_for_one(text, status, refused):
    found = cause(text)
    assert (found.get("status"), found["refused"], found["uncertain"]) == (status, refused, False)


def test_structured_details_and_protocol_codes_count_too():
    assert cause("Declined.", structuredContent={"status": 402})["status"] == 402
    assert cause("Declined.", structuredContent={"reason": "timeout"})["uncertain"]
    timed_out = Reply(Message.of({"id": 1, "error": {"code": -32001, "message": "Sorry."}}))
    assert cause_of(timed_out, TOOL, {})["uncertain"]


@pytest.mark.parametrize(
    "bug",
    [
        lambda: {}["id"],
        lambda: {}[0],
        lambda: [][0],
        lambda: json.loads("null")["id"],
        lambda: None.get("id"),
        lambda: json.loads('"text"')["id"],
        lambda: 1 + "1",
        lambda: json.loads("<html>"),
        lambda: json.dumps({1}),
        lambda: b"\xff".decode(),
    ],
)
def test_a_python_bug_is_a_crash_with_or_without_its_class_name(bug):
    with pytest.raises((LookupError, TypeError, AttributeError, ValueError)) as raised:
        bug()
    for text in (str(raised.value), raised.exconly(), f"Error executing tool abort_order: {raised.value}"):
        assert cause(text)["uncertain"], text


@pytest.mark.parametrize(
    "text",
    [
        "Cannot read properties of undefined (reading 'id')",
        "response.json is not a function",
        "Unexpected token '<', \"<html>\" is not valid JSON",
        "runtime error: invalid memory address or nil pointer dereference",
        "invalid character '<' looking for beginning of value",
        "Internal error",
        "Output validation error: 'number' is a required property",
    ],
)
def test_a_crash_in_another_language_or_after_the_tool_returned_is_uncertain(text):
    assert cause(text)["uncertain"]


@pytest.mark.parametrize(
    ("text", "argument", "uncertain"),
    [
        ("Could not find exact match for edit:\nTIMEOUT = 30", "TIMEOUT = 30", False),
        ("Could not find exact match for edit:\n    except KeyError:", "    except KeyError:", False),
        ("ENOENT: no such file or directory, open '/app/crash.log'", "/app/crash.log", False),
        ("Ref 'timeout' did not resolve to an object", "timeout", False),
        ("Writing /app/crash.log timed out", "/app/crash.log", True),
        ("Request timeout", "timeout", True),
        ("The request timed out", "timed out", True),
        ("The bank timed out.", "The bank timed out.", True),
    ],
)
def test_words_that_an_error_only_quotes_from_the_call_do_not_make_it_lost(text, argument, uncertain):
    assert cause(text, {"edits": [{"oldText": argument}]})["uncertain"] == uncertain
