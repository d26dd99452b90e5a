"""Refusals of a request. A verdict against a call is not one of these."""

from typing import Any


class Refused(Exception):
    """`code` is stable; the text names the cause and says what to do next."""

    def __init__(self, status: int, code: str, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.status, self.code, self.extra = status, code, extra


def invalid(detail: str, code: str = "invalid_request") -> Refused:
    return Refused(400, code, detail)


def not_found(noun: str) -> Refused:
    return Refused(404, "not_found", f"This tenant has no such {noun}.")


def conflict(code: str, detail: str) -> Refused:
    return Refused(409, code, detail)


def key_revoked() -> Refused:
    return Refused(401, "key_revoked", "This key was revoked. Enrol a new key for the agent.")
