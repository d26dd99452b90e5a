"""Whether a run of restores or crashes is too dense for chance, given how often the agent has had them."""

from math import comb, exp, log
from typing import NamedTuple

# A run of restores or crashes is odd if it has this many times the agent's usual share of them, and chance would give
# it less often than this.
_TIMES_THE_USUAL_SHARE, _CHANCE = 3, 2e-6
# Every history starts with this many such events in this many calls, so that a few quiet calls prove nothing.
_ASSUMED, _ASSUMED_CALLS = 5, 50
# However clean the history, a usual share is taken to be at least this, so that one bad moment is not a pattern.
_LEAST_SHARE = 0.01


class Mark(NamedTuple):
    """A restore, a crash or a blocked try."""

    at: float
    entry: str
    number: int = 0  # of the call that it fell on, counted for the agent or for the tool


class Run(NamedTuple):
    marks: list[Mark]
    calls: int  # from its first mark to its last
    before: str  # a sentence about the time before it


def odd_run(marks: list[Mark], fewest: int, total: int, calls: int) -> Run | None:
    """The shortest run of the newest marks that is too dense for chance, given `total` marks in `calls` ever."""
    for count in range(fewest, len(marks) + 1):
        spanned = max(count, marks[-1].number - marks[-count].number + 1)
        earlier, earlier_calls = total - count, max(calls - spanned, total - count)
        share = max((earlier + _ASSUMED) / (earlier_calls + _ASSUMED_CALLS), _LEAST_SHARE)
        if count >= spanned * share * _TIMES_THE_USUAL_SHARE and _chance_of(count, spanned, share) <= _CHANCE:
            before = f"Before, that was {earlier:,} in {earlier_calls:,}."
            return Run(marks[-count:], spanned, before if earlier_calls else "These were its first calls.")
    return None


def _chance_of(count: int, tries: int, share: float) -> float:
    """Of at least `count` hits in `tries`, if each hits with the chance `share`."""
    fewer = (exp(log(comb(tries, k)) + k * log(share) + (tries - k) * log(1 - share)) for k in range(count))
    return 1 - sum(fewer)
