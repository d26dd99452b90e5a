"""The overview's numbers, and the geometry of its chart."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.utils import timezone

from fence.queries import activity

# name: (label, the length of a bar, how many bars)
PERIODS = {
    "day": ("24 hours", timedelta(hours=1), 24),
    "week": ("7 days", timedelta(hours=6), 28),
    "month": ("30 days", timedelta(days=1), 30),
}
_STOPS = ("replay", "confirm", "wait", "hold", "block")


@dataclass(frozen=True)
class Bar:
    """In percent of the plot."""

    x: str
    at: datetime
    counts: list[tuple[str, int]]
    parts: list[tuple[str, str, str]]  # verdict, top, height


@dataclass(frozen=True)
class Chart:
    top: int
    width: str
    bars: list[Bar]


def overview(tenant_id: UUID, period: str) -> dict[str, Any]:
    _, bar, bars = PERIODS[period]
    epoch = datetime.fromtimestamp(0, UTC)
    start = epoch + ((timezone.now() - epoch) // bar - bars + 1) * bar
    verdicts, observed, replayed, waits = activity.counts(tenant_id, start, bar)
    counts = {(row.bar, row.verdict): row.calls for row in verdicts}
    totals: Counter[str] = Counter()
    for (_, verdict), count in counts.items():
        totals[verdict] += count
    times = [start + number * bar for number in range(bars)]
    prevented = sum(row.calls for row in replayed)
    return {
        "counted": urlencode({"since": f"{start:%Y-%m-%dT%H:%M}", "counted": "on"}),  # a filter of the ledger
        "calls": totals.total(),
        "totals": {name: totals[name] for name in ("execute", *_STOPS) if totals[name] or name != "confirm"},
        # Two charts, because stopped calls would be a sliver beside those that ran.
        "ran": _chart(times, counts, ("execute",)),
        "stopped": _chart(times, counts, _STOPS),
        "ticks": times[:: bars // 6 if bars % 6 == 0 else 4],
        "waits": next(wait for wait in waits if wait.reason is None),
        "reasons": [wait for wait in waits if wait.reason is not None],
        "replayed": replayed[:8],
        "prevented": prevented,
        "caught_up": totals["replay"] - prevented,
        "observed": observed[:8],
        "observed_total": sum(row.calls for row in observed),
    }


def _chart(times: list[datetime], counts: dict[tuple[datetime, str], int], verdicts: tuple[str, ...]) -> Chart:
    highest = max(sum(counts.get((at, verdict), 0) for verdict in verdicts) for at in times)
    top = next(lead * 10**power for power in range(19) for lead in (2, 4, 6, 10) if lead * 10**power >= highest)
    bars, pitch = [], 100 / len(times)
    for number, at in enumerate(times):
        own = [(verdict, counts[at, verdict]) for verdict in verdicts if (at, verdict) in counts]
        parts, level = [], 100.0
        for verdict, count in own:
            level -= 100 * count / top
            parts.append((verdict, f"{level:.2f}", f"{100 * count / top:.2f}"))
        bars.append(Bar(f"{(number + 0.14) * pitch:.2f}", at, own, parts))
    return Chart(top, f"{pitch * 0.72:.2f}", bars)
