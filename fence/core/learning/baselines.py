"""An agent's ordinary behaviour, learnt from its ledger entries, and the five departures from it that raise an alert.

Restores and crashes are judged as a share of the agent's own calls, so a busy hour alone raises nothing.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from math import ceil
from statistics import median_high
from typing import Any, NamedTuple

from fence.core import limits
from fence.core.learning.alerts import AlertKind, Anomaly
from fence.core.learning.odd_runs import Mark, odd_run
from fence.core.types import Reason, State, Verdict

VERSION = 1

_MINUTE, _DAY = 60, 86_400
_WINDOW = 10 * _MINUTE  # for restores and spent credentials
_CRASH_WINDOW = 60 * _MINUTE  # longer, since each crash costs its attacker a restore

_RESTORES_OF_ONE_THREAD = 6
_FEWEST_RESTORES = 10
_FEWEST_CRASHES = 3
_SPENT_TRIES = 3
_FEWEST_CALLS_A_MINUTE, _TIMES_THE_USUAL_RATE = 60, 5
_SETTLED_AGE, _SETTLED_CALLS = _DAY, 100

_GIVEN_BACK = (Verdict.REPLAY, Verdict.CONFIRM)

# These bound what is stored for one agent.
_KEPT_DAYS, _KEPT_MARKS, _KEPT_THREADS, _KEPT_EFFECTS = 14, 60, 2_000, 20
_SLICE_SECONDS = 10  # calls are counted in slices, which make a sliding minute


class Event(NamedTuple):
    """A call, an outcome or a declared restore, as the ledger has it. In observe mode, what would have been decided."""

    entry: str
    at: float
    thread: str
    tool: str = ""
    verdict: str = ""  # empty unless it is a call
    reason: str = ""
    effect: str = ""
    repeats: str = ""  # the earlier effect that the call is the same as
    review: str = ""
    ran: bool = False  # a call that was let through
    rewound: bool = False  # a declared restore, or a call that met an effect which its caller has forgotten
    outcome: str = ""


@dataclass
class _Tool:
    runs: int = 0
    crashes: int = 0
    marks: list[Mark] = field(default_factory=list)  # the recent crashes


@dataclass
class _Thread:
    at: float = 0
    review: str = ""  # the last one that held a call, which a waiting agent meets again and again
    rewound: bool = False  # it was restored, and has run no effect since
    met: list[str] = field(default_factory=list)  # the effects that were replayed to it since that restore
    restores: list[Mark] = field(default_factory=list)  # since a new effect last committed
    # Its last call, until that reports a success.
    tool: str = ""
    effect: str = ""
    call: Mark | None = None


@dataclass
class Baseline:
    first_seen: float
    calls: int = 0
    restores: int = 0
    tools: dict[str, _Tool] = field(default_factory=dict)
    peaks: dict[str, int] = field(default_factory=dict)  # by day, the calls of its busiest minute
    slices: dict[str, int] = field(default_factory=dict)
    rate_noticed: float = 0
    recent_calls: list[str] = field(default_factory=list)
    restore_marks: list[Mark] = field(default_factory=list)
    spent_marks: list[Mark] = field(default_factory=list)
    threads: dict[str, _Thread] = field(default_factory=dict)  # least recently active first

    def document(self) -> dict[str, Any]:
        return {"v": VERSION, **asdict(self)}

    @classmethod
    def parse(cls, document: dict[str, Any]) -> "Baseline":
        stored = dict(document)
        if stored.pop("v") != VERSION:
            raise ValueError("This baseline was written by a newer version of ACRFence.")
        found = cls(**stored)
        found.restore_marks, found.spent_marks = _marks(found.restore_marks), _marks(found.spent_marks)
        found.tools = {name: _Tool(**t | {"marks": _marks(t["marks"])}) for name, t in stored["tools"].items()}
        found.threads = {
            name: _Thread(**t | {"restores": _marks(t["restores"]), "call": t["call"] and Mark(*t["call"])})
            for name, t in stored["threads"].items()
        }
        return found

    def is_settled(self, now: float) -> bool:
        """Whether enough is known to call a tool new or a rate high."""
        return now - self.first_seen >= _SETTLED_AGE and self.calls >= _SETTLED_CALLS

    def usual_rate(self, now: float) -> int | None:
        """Calls in the busiest minute of a typical earlier day. One flood does not move a median."""
        earlier = [peak for day, peak in self.peaks.items() if int(day) < now // _DAY]
        return median_high(earlier) if earlier else None

    def learn(self, event: Event) -> list[Anomaly]:
        """Takes in the agent's next event, and returns what is odd about it."""
        thread = self._thread(event)
        if event.outcome:
            if event.outcome == State.COMMITTED:
                # In observe mode the repeat after a restore runs and commits, which is no progress.
                if not thread.rewound:
                    thread.restores = []
                if event.effect == thread.effect:
                    thread.call = None
            return []
        found: list[Anomaly] = []
        if event.verdict and not _is_asked_again(event, thread):
            found += self._new_tool(event)
            found += self._rate(event)
            found += self._spent_credentials(event)
        if _starts_restore(event, thread):
            found += self._restore(event, thread)
        self._follow(event, thread)
        return found

    def _thread(self, event: Event) -> _Thread:
        thread = self.threads.pop(event.thread, None) or _Thread()
        while self.threads:
            name, oldest = next(iter(self.threads.items()))
            if len(self.threads) < _KEPT_THREADS and oldest.at > event.at - _CRASH_WINDOW:
                break
            del self.threads[name]
        thread.at, self.threads[event.thread] = event.at, thread
        return thread

    def _follow(self, event: Event, thread: _Thread) -> None:
        thread.review = event.review or thread.review
        if event.rewound and event.verdict in _GIVEN_BACK:
            thread.met = [*thread.met, event.repeats][:_KEPT_EFFECTS]
        elif event.ran and event.reason != Reason.READ_ONLY:
            thread.rewound = False
        if event.ran and (tool := self.tools.get(event.tool)):
            tool.runs += 1
            thread.tool, thread.effect, thread.call = event.tool, event.effect, Mark(event.at, event.entry, tool.runs)

    def _new_tool(self, event: Event) -> Iterator[Anomaly]:
        # A pause hides whether the tool only reads, so its first use is judged once the pause is lifted.
        if event.tool in self.tools or len(self.tools) >= limits.SEEN_TOOLS or event.reason == Reason.PAUSED:
            return
        if self.is_settled(event.at) and event.reason != Reason.READ_ONLY:
            history = f"{self.calls:,} calls of other tools in {_span(event.at - self.first_seen)}"
            summary = f"It called this tool for the first time, after {history}. Policy does not mark it read-only."
            yield Anomaly(AlertKind.NEW_TOOL, event.tool, summary, [event.entry])
        self.tools[event.tool] = _Tool()

    def _rate(self, event: Event) -> Iterator[Anomaly]:
        now, day = int(event.at // _SLICE_SECONDS), str(int(event.at // _DAY))
        self.slices = {name: n for name, n in self.slices.items() if int(name) > now - _MINUTE // _SLICE_SECONDS}
        self.slices[str(now)] = self.slices.get(str(now), 0) + 1
        self.calls += 1
        self.recent_calls = [*self.recent_calls, event.entry][-limits.ALERT_EVIDENCE :]
        rate = sum(self.slices.values())
        self.peaks[day] = max(rate, self.peaks.get(day, 0))
        if len(self.peaks) > _KEPT_DAYS:
            del self.peaks[min(self.peaks, key=int)]
        if rate < _FEWEST_CALLS_A_MINUTE or event.at - self.rate_noticed < _MINUTE or not self.is_settled(event.at):
            return
        usual = self.usual_rate(event.at)
        if usual is not None and rate >= usual * _TIMES_THE_USUAL_RATE:
            self.rate_noticed = event.at
            summary = f"It made {rate:,} calls in a minute. On a typical day its busiest minute has {usual:,}."
            yield Anomaly(AlertKind.HIGH_RATE, "", summary, self.recent_calls)

    def _spent_credentials(self, event: Event) -> Iterator[Anomaly]:
        if event.reason != Reason.CREDENTIAL_REUSE:
            return
        tries = self.spent_marks = _recent([*self.spent_marks, Mark(event.at, event.entry)], event.at - _WINDOW)
        if len(tries) >= _SPENT_TRIES:
            self.spent_marks = []
            summary = f"It made {len(tries)} calls with a credential that was already spent, {_during(tries)}."
            yield Anomaly(AlertKind.SPENT_CREDENTIALS, "", summary, _entries(tries))

    def _restore(self, event: Event, thread: _Thread) -> Iterator[Anomaly]:
        mark, since = Mark(event.at, event.entry, self.calls), event.at - _WINDOW
        self.restores += 1
        thread.rewound, thread.met = True, []
        own = thread.restores = _recent([*thread.restores, mark], since)
        self.restore_marks = _recent([*self.restore_marks, mark], since)
        if len(own) >= _RESTORES_OF_ONE_THREAD:
            thread.restores, self.restore_marks = [], []
            summary = f"One thread was restored {len(own)} times {_during(own)}, and finished nothing in between."
            yield Anomaly(AlertKind.RESTORE_STORM, "", summary, _entries(own))
        elif run := odd_run(self.restore_marks, _FEWEST_RESTORES, self.restores, self.calls):
            self.restore_marks = []
            summary = f"It was restored {len(run.marks)} times {_during(run.marks)}, over {run.calls:,} calls."
            yield Anomaly(AlertKind.RESTORE_STORM, "", f"{summary} {run.before}", _entries(run.marks))
        if thread.call is not None:
            yield from self._crash(thread.tool, thread.call, event.at)
            thread.call = None

    def _crash(self, name: str, call: Mark, now: float) -> Iterator[Anomaly]:
        tool = self.tools[name]
        tool.crashes += 1
        tool.marks = _recent(sorted([*tool.marks, call], key=lambda mark: mark.number), now - _CRASH_WINDOW)
        if run := odd_run(tool.marks, _FEWEST_CRASHES, tool.crashes, tool.runs):
            tool.marks = []
            count = f"{len(run.marks)} of {run.calls:,} calls of this tool, {_during(run.marks)},"
            summary = f"{count} reported no success and were followed by a restore. {run.before}"
            yield Anomaly(AlertKind.CRASHING_TOOL, name, summary, _entries(run.marks))


def _is_asked_again(event: Event, thread: _Thread) -> bool:
    """An agent that waits keeps asking. One that was blocked does not, so each block is a try of its own."""
    held_still = event.verdict == Verdict.HOLD and bool(event.review) and event.review == thread.review
    return held_still or event.verdict == Verdict.WAIT


def _starts_restore(event: Event, thread: _Thread) -> bool:
    """One restore may show in many calls, as each forgotten effect is met. The same one twice is two restores."""
    if not event.rewound or event.reason == Reason.APPROVED:  # an approved call was counted when it was held
        return False
    return not (event.verdict and thread.rewound) or (event.verdict in _GIVEN_BACK and event.repeats in thread.met)


def _marks(stored: list[Any]) -> list[Mark]:
    return [Mark(*mark) for mark in stored]


def _recent(marks: list[Mark], since: float) -> list[Mark]:
    return [mark for mark in marks if mark.at > since][-_KEPT_MARKS:]


def _entries(marks: list[Mark]) -> list[str]:
    return [mark.entry for mark in marks[-limits.ALERT_EVIDENCE :]]


def _during(marks: list[Mark]) -> str:
    return f"within {_span(marks[-1].at - marks[0].at)}"


def _span(seconds: float) -> str:
    count, name = (int(seconds // _DAY), "day") if seconds >= _DAY else (max(1, ceil(seconds / _MINUTE)), "minute")
    return f"{count} {name}s" if count > 1 else f"{count} {name}"
