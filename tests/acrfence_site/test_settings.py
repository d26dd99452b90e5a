"""Reading the environment, and what the logs leave out."""

import json
import logging
import runpy

import pytest

from acrfence_site.config import database, environment, logs
from acrfence_site.config.errors import SetupError
from tests.support.server import ROOT


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "1e3", "1_000", "ten", "٣", "9" * 30])
def test_a_number_is_plain_and_in_range(value, monkeypatch):
    monkeypatch.setenv("LEASE", value)
    with pytest.raises(SetupError, match="LEASE must be a whole number"):
        environment.integer("LEASE", 30)


@pytest.mark.parametrize("value", ["fence.example", "ftp://a", "https://a/path", "https://u:p@a", "https://a:port"])
def test_the_public_url_is_an_origin(value, monkeypatch):
    monkeypatch.setenv("PUBLIC", value)
    with pytest.raises(SetupError, match="PUBLIC must look like"):
        environment.origin("PUBLIC", "")


def test_a_secret_comes_from_a_variable_or_a_file_but_not_both(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(SetupError, match="cannot be read"):
        environment.secret("KEY")
    (tmp_path / "key").write_text("value\n")
    assert environment.secret("KEY") == "value"
    monkeypatch.setenv("KEY", "other")
    with pytest.raises(SetupError, match="Both KEY and KEY_FILE"):
        environment.secret("KEY")


@pytest.mark.parametrize(
    ("model", "chosen", "is_open"),
    [(False, "", True), (True, "", False), (True, "true", True), (False, "false", False)],
)
def test_sign_up_is_off_where_a_new_tenant_would_get_the_operators_model(model, chosen, is_open, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me@127.0.0.1:1/fence")
    monkeypatch.setenv("ACRFENCE_MASTER_KEY", "A" * 43)
    monkeypatch.setenv("ACRFENCE_PUBLIC_URL", "http://localhost")
    monkeypatch.setenv("ACRFENCE_ANALYZER_URL", "http://127.0.0.1:1/v1" if model else "")
    monkeypatch.setenv("ACRFENCE_ANALYZER_MODEL", "scripted" if model else "")
    monkeypatch.setenv("ACRFENCE_SIGNUP", chosen)
    assert runpy.run_path(str(ROOT / "acrfence_site" / "settings.py"))["ACRFENCE_SIGNUP"] is is_open


def test_master_keys_keep_their_order_and_a_bad_one_is_not_quoted():
    assert environment.master_keys(f"{'_' * 42}8=, {'A' * 43}", "KEY") == [b"\xff" * 32, bytes(32)]
    with pytest.raises(SetupError, match="Key 2 in KEY") as raised:
        environment.master_keys(f"{'A' * 43},hunter2", "KEY")
    assert "hunter2" not in str(raised.value)


def test_a_database_url_keeps_its_options():
    url = "postgres://me:p%40ss%20word@db:6432/fence?sslmode=verify-full&options=-c%20search_path%3Dmine"
    made = database.configure(url, connections=5, statement_seconds=30)
    assert (made["PASSWORD"], made["PORT"], made["OPTIONS"]["sslmode"]) == ("p@ss word", "6432", "verify-full")
    assert made["OPTIONS"]["options"] == "-c search_path=mine"


def test_a_bad_direct_url_is_named_and_not_quoted():
    with pytest.raises(SetupError, match="ACRFENCE_DATABASE_DIRECT_URL must look like") as raised:
        database.configure("postgres://db/fence", direct_url="hunter2", connections=5, statement_seconds=30)
    assert "hunter2" not in str(raised.value)


def record(message, **extra):
    return logging.makeLogRecord({"name": "test", "levelname": "ERROR", "msg": message, **extra})


@pytest.mark.parametrize(
    "message",
    [
        "Authorization: Bearer s3cr3t-0123456789abcdef",
        "cannot connect to redis://:s3cr3t@cache:6379/0",
        "host=db password='s3cr3t and more' user=me",
        "GET /join/s3cr3t0123456789012345678901234567890123456",
        "violates a constraint\nDETAIL:  Failing row contains (s3cr3t).",
    ],
)
def test_secrets_stay_out_of_messages_fields_and_tracebacks(message):
    entry = record(message, fields={"path": message}, data=message, exc_info=(ValueError, ValueError(message), None))
    line = logs.JsonFormatter().format(entry)
    assert "s3cr3t" not in line
    assert "[hidden]" in json.loads(line)["exception"]


def test_text_from_a_request_cannot_forge_a_log_line():
    assert logs.TextFormatter().format(record("a\nb\x1b[2J")).endswith(r"test: a\nb\x1b[2J")
