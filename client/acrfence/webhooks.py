"""Reading the `review.decided` webhook, which tells an application to resume a paused run."""

import base64
import hmac
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from acrfence._errors import ConfigurationError

__all__ = ["Decided", "InvalidWebhook", "verify_decision"]

_TOLERANCE_SECONDS = 300


class InvalidWebhook(Exception):
    """The request is not the fence's, or is too old. Answer it with 401, and resume nothing."""


@dataclass(frozen=True, slots=True)
class Decided:
    """A review has stopped waiting. This permits nothing: the call is made again, and the fence decides it afresh."""

    review: str  # as in `Held.review`
    state: str  # "approved", "replayed", "denied", "closed" or "expired"
    agent: str  # its name
    tool: str
    at: datetime  # when the review stopped waiting. A notice that is sent again has the same.


def verify_decision(secret: str, body: bytes, headers: Mapping[str, str]) -> Decided | None:
    """Check a webhook's signature and age, as Standard Webhooks specifies. None for a webhook of another type.

    Args:
        secret: The destination's signing secret, `whsec_…`.
        body: The request's body, exactly as it arrived.
        headers: The request's headers, in any letter case.

    Raises:
        InvalidWebhook: If it is forged or altered, or was signed over five minutes from now.
    """
    key = _key_of(secret)
    if not isinstance(body, bytes):
        raise TypeError(f"The body must be the request's raw bytes, not {type(body).__name__}.")
    given = {name.lower(): value for name, value in headers.items()}
    notice_id, stamp, signatures = (_header(given, f"webhook-{name}") for name in ("id", "timestamp", "signature"))
    if not re.fullmatch(r"[0-9]{1,12}", stamp) or abs(time.time() - int(stamp)) > _TOLERANCE_SECONDS:
        raise InvalidWebhook("The webhook-timestamp is not within five minutes of this machine's clock.")
    expected = base64.b64encode(hmac.digest(key, f"{notice_id}.{stamp}.".encode() + body, "sha256")).decode()
    if not any(hmac.compare_digest(f"v1,{expected}", signature) for signature in signatures.split()):
        raise InvalidWebhook("No signature matches. Check the secret, and that the body was not parsed or changed.")
    try:
        notice = json.loads(body)
        if notice["type"] != "review.decided":
            return None
        data, at = notice["data"], datetime.fromisoformat(notice["timestamp"])
        return Decided(data["review"], data["state"], data["agent_name"], data["tool"], at)
    except (ValueError, KeyError, TypeError):
        raise InvalidWebhook("The body is signed, but is not one of the fence's notifications.") from None


def _key_of(secret: str) -> bytes:
    """An empty key would accept a signature that anyone can make."""
    if not (isinstance(secret, str) and re.fullmatch(r"whsec_[A-Za-z0-9+/]{43}=", secret.strip())):
        raise ConfigurationError("The secret must be the whsec_… that was shown when the webhook was added.")
    return base64.b64decode(secret.strip().removeprefix("whsec_"))


def _header(headers: Mapping[str, str], name: str) -> str:
    value = headers.get(name, "")
    if not (value and value.isascii()):
        raise InvalidWebhook(f"The {name} header is missing or malformed.")
    return value
