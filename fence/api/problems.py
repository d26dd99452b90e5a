"""Errors as RFC 9457 problem documents."""

import logging
from http import HTTPStatus
from typing import NamedTuple

import psycopg
from django.db import InterfaceError, OperationalError

from fence.core import jsontext, limits
from fence.core.jsontext import Json
from fence.errors import Refused, invalid

log = logging.getLogger(__name__)

CONTENT_TYPE = "application/problem+json"


class Problem(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def problem_for(error: Exception, scheme: str = "Attestation") -> Problem:
    refusal = _refusal(error)
    headers = {"Content-Type": CONTENT_TYPE}
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = scheme
    if refusal.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        headers["Retry-After"] = "1"
    title = HTTPStatus(refusal.status).phrase
    document = {"title": title, "status": refusal.status, "code": refusal.code, "detail": str(refusal), **refusal.extra}
    return Problem(refusal.status, headers, jsontext.dumps(document))


def _refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    cause = error.__cause__ or error
    if isinstance(cause, psycopg.errors.DiskFull):
        log.error("The database's disk is full.")
        return Refused(
            503, "storage_full", "The fence's disk is full, so it cannot record anything. Do not run the call."
        )
    away = (OperationalError, InterfaceError, psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
    if isinstance(error, away) or isinstance(cause, away):
        log.warning("The database is unavailable: %s", type(cause).__name__)
        return Refused(503, "database_unavailable", "The fence cannot reach its database. Send the request again.")
    log.error("A request failed.", exc_info=error)
    return Refused(500, "internal_error", "The fence failed. Do not run the call; the server's log has the cause.")


def check_length(declared: str | None) -> int:
    """The length of the body, refused before any of it is read if it is past the limit."""
    text = declared or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise invalid("Content-Length must be a number.")
    if int(text) > limits.BODY_BYTES:
        raise Refused(413, "body_too_large", f"The body is larger than the limit of {limits.BODY_BYTES} bytes (8 MiB).")
    return int(text)


def parse_object(body: bytes) -> dict[str, Json]:
    try:
        document = jsontext.loads(body)
    except jsontext.InvalidJson as error:
        raise invalid(
            str(error), "limit_exceeded" if isinstance(error, jsontext.JsonTooBig) else "invalid_json"
        ) from None
    if not isinstance(document, dict):
        raise invalid("The body must be a JSON object.")
    return document
