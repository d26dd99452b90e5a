"""What a tool's error says about its action: what the exception shows, and how the tool's writes were answered.

Libraries' exceptions are known by their attributes and class names, so that none of them has to be imported.
"""

import errno
import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from acrfence._values.exact_json import Json
from acrfence._writes import Watch

_MESSAGE_CHARACTERS = 2000
# Exceptions that only say that a connection failed, and leave the reason to the one beneath them.
_CONNECT_WRAPPERS = frozenset(
    {
        "APIConnectionError",  # stripe, openai
        "ClientConnectorDNSError",  # aiohttp
        "ClientConnectorError",
        "ConnectError",  # httpx, httpcore
        "ConnectionError",  # requests
        "EndpointConnectionError",  # botocore
        "MaxRetryError",  # urllib3
        "NameResolutionError",
        "NewConnectionError",
        "URLError",  # urllib
    }
)
# Class names of timeouts, cancellations and lost connections, in the standard library and in HTTP and database clients.
_DOUBTFUL = re.compile(
    r"Time[dD]?[oO]ut|Deadline|Cancel|Connect|Disconnect|Protocol|Transport|Network|Incomplete|ChunkedEncoding|"
    r"ClientPayload|ClientOSError|ResponseStreaming|BadStatusLine|SSL|EOF|URLError|MaxRetry|RetryError|Unavailable|"
    r"OperationalError|InterfaceError|RpcError"
)
# What the kernel says of a connection whose route has gone. These have no exception classes of their own.
_LOST_ROUTE = (errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH)
_BUGS = (KeyError, IndexError, TypeError, AttributeError, NameError, json.JSONDecodeError, UnicodeError)
_NEVER_CONNECTED = (ConnectionRefusedError, socket.gaierror)
# Answers that look like refusals, although this request or an earlier one with the same key may have acted.
_MAY_HAVE_ACTED = re.compile(
    r"errorCode\W{1,5}704\b|[Rr]equest already processed or in progress"  # Adyen
    # Square's IDEMPOTENCY_KEY_REUSED, Stripe's idempotency_key_in_use, and other providers' words for the same.
    r"|(?i:idempotency[ _-]?key[ _-]?(?:is |was )?(?:reused|already|in[ _]?use|in[ _]?progress|conflict))"
    r"|TransactionInProgressException|IdempotentParameterMismatch"  # AWS
    r"|IdempotencyError|idempotency_error"  # Stripe
    r"|\b(fatal|internal)_error\b"  # Slack
)
_SLACK_OUTAGES = ("request_timeout", "service_unavailable")
# The HTTP status that stands for each of gRPC's refusals. Any other code may follow a partial action.
_GRPC_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
}
# A serialization failure and a deadlock, as SQLSTATEs, and the number of MySQL's deadlock.
_ROLLED_BACK_STATES = ("40001", "40P01")
_MYSQL_DEADLOCK = 1213


class StandIn(Exception):
    """Raised by an adapter from a tool's own exception, which is then the one that is reported."""


class Unfinished(TypeError):
    """A tool returned work that is still going on, so no rule may take this error for a failure."""


def original(error: BaseException) -> BaseException:
    while isinstance(error, StandIn) and error.__cause__ is not None:
        error = error.__cause__
    return error


def describe(error: BaseException, watch: Watch | None = None) -> dict[str, Json]:
    """The `cause` of a report. It has `writes` only if the tool's run was watched."""
    cause: dict[str, Json] = {"type": type(error).__name__[:200]}
    if status := next(filter(None, map(_status, _causes(error))), None):
        cause["status"] = status
    if message := _message(error):
        cause["message"] = message
    if watch and (writes := _writes(error, watch)) is not None:
        cause["writes"] = writes
    if is_lost(cause) or any(_is_doubtful(each) for each in _chain(error)):
        cause["uncertain"] = True
    elif any(_never_connected(each) for each in _causes(error)):
        cause["refused"] = True
    elif any(map(_was_rolled_back, _causes(error))):
        cause["rolled_back"] = True
    if _is_bug(error):
        cause["bug"] = True
    return cause


def is_lost(cause: Mapping[str, Any]) -> bool:
    return bool(cause.get("uncertain") or cause.get("writes", {}).get("lost"))


def _writes(error: BaseException, watch: Watch) -> dict[str, int] | None:
    """The watch reads only statuses. The error may show that the last answer meant something else."""
    if any(map(_may_have_acted, _chain(error))):
        watch.correct_last("lost")
    elif any(map(_slack_error, _causes(error))):  # Slack refuses with a 200.
        watch.correct_last("refused")
    return watch.counts()


def _is_bug(error: BaseException) -> bool:
    return any(
        isinstance(each, _BUGS) or (isinstance(each, BaseExceptionGroup) and each.subgroup(_BUGS))
        for each in _causes(error)
    )


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return ""
    if len(text) > _MESSAGE_CHARACTERS:
        # Whole words only: the fence could not recognise, and so would not mask, half of a secret.
        text = "".join(text[:_MESSAGE_CHARACTERS].rpartition(" ")[:2]) + "..."
    return text.replace("\0", " ").encode(errors="replace").decode()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised from. One that was merely being handled is not what went wrong."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Every exception that can be reached from this one."""
    seen, todo = set(), [error]
    while todo:
        if id(each := todo.pop()) not in seen:
            seen.add(id(each))
            yield each
            linked = (each.__cause__, each.__context__, _read(each, "reason"), *each.args, *_members(each))
            todo += [other for other in linked if isinstance(other, BaseException)]


def _members(error: BaseException) -> tuple[BaseException, ...]:
    return error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _status(error: object) -> int | None:
    found = (
        _read(error, "status_code"),  # openai
        _read(error, "http_status"),  # stripe
        _read(error, "response", "status_code"),  # httpx, requests
        _read(error, "response", "ResponseMetadata", "HTTPStatusCode"),  # botocore
        _read(error, "status"),  # aiohttp, urllib
        _read(error, "code") if _read(error, "grpc_status_code") else None,  # google-api-core
        _grpc_status(error),
    )
    return next((int(status) for status in found if isinstance(status, int) and 100 <= status <= 599), None)


def _grpc_status(error: object) -> int | None:
    if not any(kind.__name__ == "RpcError" for kind in type(error).__mro__):
        return None
    with suppress(Exception):  # A bare RpcError has no code.
        # The client itself says RESOURCE_EXHAUSTED of a reply that is too large, when the server has acted.
        if "larger than max" not in str(error):
            return _GRPC_STATUSES.get(_read(error, "code")().name)
    return None


def _is_doubtful(error: BaseException) -> bool:
    if not isinstance(error, Exception) or isinstance(error, Unfinished) or _may_have_acted(error):
        return True
    if status := _status(error):
        return status >= 500 or status == 408
    # Django and SQLAlchemy raise an error of the same name from the driver's.
    if _never_connected(error) or _was_rolled_back(error) or _was_rolled_back(error.__cause__ or error):
        return False
    if isinstance(error, OSError) and error.errno in _LOST_ROUTE:
        return True
    return any(_DOUBTFUL.search(kind.__name__) for kind in type(error).__mro__)


def _may_have_acted(error: BaseException) -> bool:
    if _slack_error(error) in _SLACK_OUTAGES or _read(error, "error_code") == "704":
        return True
    # requests and httpx leave the body out of an error's text. Only a body that has been read already is looked at.
    body = _read(error, "response", "_content")
    said = body[:_MESSAGE_CHARACTERS].decode(errors="replace") if isinstance(body, bytes) else ""
    return says_it_may_have_acted(f"{type(error).__name__} {_message(error)} {said}")


def says_it_may_have_acted(text: str) -> bool:
    return _MAY_HAVE_ACTED.search(text) is not None


def _slack_error(error: BaseException) -> object:
    return _read(error, "response", "data", "error") if type(error).__name__ == "SlackApiError" else None


def _was_rolled_back(error: BaseException) -> bool:
    """Drivers raise these as an OperationalError, the class that they also use for a lost connection."""
    if (_read(error, "sqlstate") or _read(error, "pgcode")) in _ROLLED_BACK_STATES:
        return True
    if type(error).__module__ == "sqlite3":
        return re.match(r"database (table |schema )?is locked", _message(error)) is not None
    return "mysql" in type(error).__module__.lower() and error.args[:1] == (_MYSQL_DEADLOCK,)


def _never_connected(error: BaseException, depth: int = 0) -> bool:
    """Whether this is a refused connection or a failed look-up of a name, or a library's wrapping of nothing else."""
    if isinstance(error, _NEVER_CONNECTED):
        return True
    beneath = _members(error)
    # anyio raises a bare OSError from the errors of all the addresses that it tried.
    if type(error) is OSError:
        beneath = (error.__cause__,) if error.__cause__ else ()
    elif type(error).__name__ in _CONNECT_WRAPPERS and type(error) is not ConnectionError:
        beneath = (inner,) if (inner := error.__cause__ or error.__context__) else ()
    return depth < 20 and bool(beneath) and all(_never_connected(each, depth + 1) for each in beneath)


def _read(value: Any, *names: str) -> Any:
    with suppress(Exception):  # A property may raise anything.
        for name in names:
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        return value
    return None
