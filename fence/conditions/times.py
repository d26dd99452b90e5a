"""Dates and times in conditions. They are ISO 8601 text, and are compared as the instants that they name."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_DATE = re.compile(r"\d{4}-\d\d", re.ASCII)
_CLOCK = re.compile(r"\d\d:\d\d", re.ASCII)
_ZONE = re.compile(r" ?(?:UTC|GMT)$| (?=[Z+-])")
_LONGEST = 64
_SOME_DAY = "2000-01-02"
_FURTHEST_ZONE = timedelta(hours=14)


class Time(NamedTuple):
    at: datetime  # in UTC if it is `zoned`, and otherwise as it was written
    zoned: bool
    has_date: bool
    has_clock: bool


def read_time(text: str) -> Time | None:
    """A month, a date, a time of day, or a date with a time. None for any other text."""
    if len(text) > _LONGEST:
        return None
    text = _ZONE.sub(lambda zone: "Z" if zone[0].strip() else "", text.strip().upper())
    has_date = bool(_DATE.match(text))
    if not (has_date or _CLOCK.match(text)):
        return None
    whole = f"{text}-01" if _DATE.fullmatch(text) else text if has_date else f"{_SOME_DAY}T{text}"
    try:
        written = datetime.fromisoformat(whole)
        at = written.astimezone(UTC).replace(tzinfo=None) if written.tzinfo else written
    except (ValueError, OverflowError):
        return None
    if not has_date:  # a zone can move a time of day past midnight
        at = datetime.combine(written.date(), at.time())
    return Time(at, written.tzinfo is not None, has_date, len(whole) > len(_SOME_DAY))


def depends_on_zone(left: Time, right: Time) -> bool:
    """Whether only one names its zone, and the other's could change their order."""
    return left.zoned != right.zoned and (not left.has_date or abs(left.at - right.at) <= _FURTHEST_ZONE)
