"""Log lines as JSON or text, each with the id of its request, and with secrets kept out."""

import json
import logging
import re
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from acrfence_site.config import environment as env

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

# A second line of defence: the first is that headers, queries, bodies and task arguments are never logged.
_SECRETS = [
    (re.compile(r"\b(Bearer|Attestation) +[\w.~+/=-]{16,}"), r"\1 [hidden]"),
    (re.compile(r"(://[^/\s:@]*:)[^/\s]+@"), r"\1[hidden]@"),
    (re.compile(r"(?i)(password|secret|token|key)=('[^']*'|[^\s&]+)"), r"\1=[hidden]"),
    # Tokens, receipts, keys and one-time links are long and unbroken. A UUID, at 36 characters, stays.
    (re.compile(r"[A-Za-z0-9_-]{40,}"), "[hidden]"),
    # Postgres quotes the values of the row or the statement that it refused.
    (re.compile(r"(?m)^(DETAIL|CONTEXT|LINE \d+): .*$"), r"\1: [hidden]"),
]


def scrub(line: str) -> str:
    for pattern, replacement in _SECRETS:
        line = pattern.sub(replacement, line)
    return line


def _entry(record: logging.LogRecord) -> dict[str, Any]:
    """Of a record's extras only `fields` is read: Django and Celery attach whole requests and task arguments."""
    entry: dict[str, Any] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "pid": record.process,
        "message": scrub(record.getMessage()),
    }
    if current := request_id.get():
        entry["request_id"] = current
    for name, value in getattr(record, "fields", {}).items():
        entry.setdefault(name, value if isinstance(value, int | float) else scrub(str(value)))
    if record.exc_info and record.exc_info[0]:
        entry["exception"] = scrub("".join(traceback.format_exception(*record.exc_info)).rstrip())
    return entry


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_entry(record))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record)
        del entry["pid"]
        head = "{} {} {}: {}".format(*(entry.pop(name) for name in ("time", "level", "logger", "message")))
        exception = entry.pop("exception", "")
        line = " ".join([head, *(f"{name}={value}" for name, value in entry.items())])
        # A path or a name from a request must not forge a line or drive the terminal.
        line = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], line)
        return f"{line}\n{exception}".rstrip()


def configuration() -> dict[str, Any]:
    """For `logging.config.dictConfig`."""
    formatter = {"json": JsonFormatter, "text": TextFormatter}[env.choice("ACRFENCE_LOG_FORMAT", "json", "text")]
    level = env.choice("ACRFENCE_LOG_LEVEL", "info", "debug", "warning", "error").upper()
    # At lower levels these libraries log task arguments, SQL parameters and a line for every sweep.
    libraries = "_granian asyncio celery django httpcore2 httpx2 kombu openai pgmq psycopg urllib3"
    levels = dict.fromkeys(libraries.split(), "WARNING")
    # Refusals belong in the access log.
    levels["django.request"] = "ERROR"
    # The pool would report each attempt to reconnect, many times a second. Its callers report the outage.
    levels["psycopg.pool"] = "ERROR"
    levels["acrfence.access"] = "INFO" if env.flag("ACRFENCE_ACCESS_LOG") else "WARNING"
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": formatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
        "root": {"handlers": ["stderr"], "level": level},
        "loggers": {name: {"handlers": [], "level": least, "propagate": True} for name, least in levels.items()},
    }
