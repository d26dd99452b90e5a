"""Finding calls by the value of an argument, however a person spells it.

The search reads what the console shows: each call's masked arguments, decrypted for the moment. So it needs no index,
which would show a thief of the database which calls share a payee, and it cannot find a secret or an erased call.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Length

from fence.core import limits
from fence.core.arguments.compare import leaves
from fence.core.jsontext import Json
from fence.ledger.entries import payloads
from fence.models import Payload

_BATCH_ROWS = 500
_BATCH_BYTES = 4_000_000
_MOST_BYTES = 64_000_000  # that one search decrypts

_SECRET = re.compile(r"\[secret:[0-9a-f]{8}\]")
_CURRENCY = "(?:[$€£¥₹]|usd|eur|gbp|chf|jpy|cad|aud|inr)?"
_FIGURE = re.compile(rf"{_CURRENCY}(-?[0-9][0-9.,']{{0,40}}){_CURRENCY}")
# 12,500.00 (or 12'500.00, or 1,25,000), and 12.500,00. Each with its marks for thousands, and its decimal mark.
_SPELLINGS = (
    (re.compile(r"-?[0-9]+(([,'][0-9]{2,3})*[,'][0-9]{3})?(\.[0-9]+)?"), ",'", "."),
    (re.compile(r"-?[0-9]+(\.[0-9]{3})*,[0-9]{1,2}|-?[0-9]+(\.[0-9]{3}){2,}"), ".", ","),
)
_LONG_NUMBER = re.compile("[0-9]{6,}")  # may be part of an account's number, while 500 is no part of 12500


@dataclass(frozen=True)
class Found:
    ids: list[UUID]
    stopped_at: UUID | None  # the oldest row that was read, if a limit left older ones unread


def with_value(tenant_id: UUID, rows: QuerySet[Any], entry: str, value: str, most: int) -> Found:
    """At least the newest `most` of these rows whose call has the value. The column `entry` has a row's verdict."""
    size = Payload.objects.of(tenant_id).filter(id=OuterRef(entry)).values(size=Length("shown"))
    unread = calls = rows.order_by("-pk").values_list("pk", entry, Subquery(size))
    sought, read_rows, read_bytes = _plain(value), 0, 0
    found: list[UUID] = []
    while batch := list(_fitting(unread[:_BATCH_ROWS])):
        shown = payloads(tenant_id, [verdict for _, verdict, _ in batch])
        found += [key for key, verdict, _ in batch if _has(shown.get(verdict, {}).get("arguments"), sought)]
        read_rows, read_bytes = read_rows + len(batch), read_bytes + sum(size for _, _, size in batch)
        unread = calls.filter(pk__lt=batch[-1][0])
        if len(found) >= most:
            break
        if read_rows >= limits.CALLS_SEARCHED or read_bytes >= _MOST_BYTES:
            return Found(found, batch[-1][0] if unread.exists() else None)
    return Found(found, None)


def _fitting(rows: QuerySet[Any]) -> Iterator[tuple[UUID, UUID, int]]:
    """The first of these rows whose payloads fit in one batch, and always one."""
    total = 0
    for key, verdict, size in rows:
        yield key, verdict, size or 0
        total += size or 0
        if total >= _BATCH_BYTES:
            return


def _has(arguments: Json, sought: str) -> bool:
    """A figure must be equal, in any spelling. In other text a part is enough."""
    amount = _amount(sought)
    for _, leaf in leaves(arguments or {}):
        if leaf is None or isinstance(leaf, list | dict):
            continue
        text = _plain(_SECRET.sub("\0", str(leaf)))
        figure = _amount(text) if amount is not None else None
        if figure is not None and figure == amount:
            return True
        if sought and sought in text and (figure is None or (isinstance(leaf, str) and _LONG_NUMBER.fullmatch(sought))):
            return True
    return False


def _plain(text: str) -> str:
    """Without case, spaces or accents."""
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return "".join(text.casefold().split())


def _amount(text: str) -> Decimal | None:
    if figure := _FIGURE.fullmatch(text):
        for spelling, thousands, point in _SPELLINGS:
            if spelling.fullmatch(figure[1]):
                return Decimal(figure[1].translate({**dict.fromkeys(map(ord, thousands)), ord(point): "."}))
    return None
