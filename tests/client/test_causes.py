"""What the exceptions of gRPC, Slack and databases say. Those of HTTP libraries are in writes/test_libraries.py."""

import errno
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import psycopg
import pytest
import slack_sdk
import sqlalchemy

from acrfence._protocol.causes import describe
from acrfence._writes import Watch
from tests.client.writes.provider import Provider


def facts(action):
    with Watch() as watch, pytest.raises(Exception) as raised:
        action()
    return {name: part for name, part in describe(raised.value, watch).items() if name not in ("type", "message")}


def test_an_error_that_was_not_watched_has_no_writes():
    assert describe(ValueError("no")) == {"type": "ValueError", "message": "no"}


def test_a_bug_is_known_beneath_a_wrapper_and_in_a_group_but_not_where_the_tool_handled_it():
    wrapped, handled = ValueError(), ValueError("No such order.")
    wrapped.__cause__ = handled.__context__ = KeyError("id")
    errors = (wrapped, ExceptionGroup("tasks", [IndexError()]), handled)
    assert [describe(error).get("bug") for error in errors] == [True, True, None]


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EHOSTUNREACH, "no route"),
        ExceptionGroup("both", [ValueError(), TimeoutError()]),
        psycopg.OperationalError(),
        psycopg.errors.StatementCompletionUnknown(),
        sqlite3.OperationalError("disk I/O error"),
    ],
)
def test_a_lost_route_a_lost_database_or_a_timeout_in_a_group_is_uncertain(error):
    assert describe(error)["uncertain"]


@pytest.mark.parametrize("error", [psycopg.errors.SerializationFailure(), psycopg.errors.DeadlockDetected()])
def test_a_transaction_that_was_rolled_back_leaves_no_doubt(error):
    wrapped = sqlalchemy.exc.OperationalError("UPDATE", (), error)
    wrapped.__cause__ = error
    for cause in (describe(error), describe(wrapped)):
        assert cause["rolled_back"] and "uncertain" not in cause


def test_a_locked_database_leaves_no_doubt(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as holder, closing(sqlite3.connect(tmp_path / "db", 0)) as other:
        holder.execute("BEGIN EXCLUSIVE")
        assert facts(lambda: other.execute("CREATE TABLE orders (id)")) == {"writes": {}, "rolled_back": True}


@pytest.fixture(scope="module")
def grpc_call():
    """Its server ends a call with the code that the request names."""

    def handle(request, context):
        return b"x" * 2000 if request == b"large" else context.abort(grpc.StatusCode[request.decode()], "no")

    handler = grpc.method_handlers_generic_handler("shop", {"Buy": grpc.unary_unary_rpc_method_handler(handle)})
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 1000)]
        with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
            yield lambda code: facts(lambda: channel.unary_unary("/shop/Buy")(code.encode()))
        server.stop(None).wait()


@pytest.mark.parametrize(
    ("code", "status"),
    [("INVALID_ARGUMENT", 400), ("UNAUTHENTICATED", 401), ("NOT_FOUND", 404), ("RESOURCE_EXHAUSTED", 429)],
)
def test_a_grpc_refusal_has_the_matching_status(grpc_call, code, status):
    assert grpc_call(code) == {"status": status, "writes": {}}


@pytest.mark.parametrize("code", ["UNKNOWN", "DATA_LOSS", "INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED", "large"])
def test_a_grpc_error_that_may_follow_an_action_is_uncertain(grpc_call, code):
    assert grpc_call(code) == {"uncertain": True, "writes": {}}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("channel_not_found", {"writes": {"refused": 1}}),
        ("fatal_error", {"writes": {"lost": 1}, "uncertain": True}),
        ("internal_error", {"writes": {"lost": 1}, "uncertain": True}),
    ],
)
def test_slack_s_errors_come_with_a_200(monkeypatch, code, expected):
    monkeypatch.setenv("no_proxy", "*")
    with Provider() as provider:
        url = provider((200, json.dumps({"ok": False, "error": code}).encode()))
        slack = slack_sdk.WebClient("xoxb-test", base_url=url + "/")
        slack.proxy = None
        assert facts(lambda: slack.chat_postMessage(channel="C1", text="hello")) == {"status": 200, **expected}
