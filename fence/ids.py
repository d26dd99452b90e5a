"""Identifiers, and the text form of bytes."""

import base64
import binascii
import os
import time
from datetime import datetime
from uuid import UUID

from fence.errors import not_found


def new_id(now: float | None = None) -> UUID:
    """A version 7 UUID with sub-millisecond time, so that ids sort in order of creation."""
    milliseconds, fraction = divmod(int((time.time() if now is None else now) * 1000 * 4096), 4096)
    random = int.from_bytes(os.urandom(8)) >> 2
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | random)


def parse_id(text: str | UUID, noun: str) -> UUID:
    try:
        return text if isinstance(text, UUID) else UUID(text)
    except ValueError:
        raise not_found(noun) from None


def b64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def unb64(text: str) -> bytes:
    """Decode unpadded base64url. Raises ValueError for any spelling but the one that `b64` writes."""
    try:
        data = base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
    except binascii.Error as error:
        raise ValueError("not base64url") from error
    if b64(data) != text:
        raise ValueError("not base64url")
    return data


def first_id_at(at: datetime) -> UUID:
    """No id that is made at this time or later sorts before it."""
    milliseconds, fraction = divmod(int(max(at.timestamp(), 0) * 1000 * 4096), 4096)
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64)
