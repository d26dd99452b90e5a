"""Dates and times in conditions. They are ISO 8601 text, and are compared as the instants that they name."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

_DATE = re.compile(r"\d{4}-\d\d", re.ASCII)
_CLOCK = re.compile(r"\d\d:\d\d", re.ASCII)
_ZONE = re.compile(r" ?(?:UTC|GMT)$| (?=[Z+-])")
_LONGEST = 64
_SOME_DAY = "2000-01-02"
_FURTHEST_ZONE = timedelta(hours=14)


class Time(NamedTuple):
    at: datetime  # in UTC if it names a zone, and otherwise as it was written
    offset: timedelta | None  # of its zone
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
    whole = text if has_date else f"{_SOME_DAY}T{text}"
    if _DATE.fullmatch(text):  # a month
        whole += "-01"
    try:
        written = datetime.fromisoformat(whole)
        at = written.astimezone(UTC).replace(tzinfo=None) if written.tzinfo else written
    except (ValueError, OverflowError):
        return None
    return Time(at, written.utcoffset(), has_date, len(whole) > len(_SOME_DAY))


def on_the_clock_of(other: Time, time: Time) -> Time:
    """A time of day as a clock in the other's zone shows it. In UTC, 01:00+02:00 would come after 09:00+02:00."""
    shown = (time.at + (other.offset or timedelta())).time()
    return time._replace(at=datetime.combine(date.fromisoformat(_SOME_DAY), shown))


def depends_on_zone(left: Time, right: Time) -> bool:
    """Whether only one names its zone, and the other's could change their order."""
    only_one = (left.offset is None) != (right.offset is None)
    return only_one and (not left.has_date or abs(left.at - right.at) <= _FURTHEST_ZONE)
