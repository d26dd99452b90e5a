"""Holds a run's evidence to the promises. It reads files only: the books, the agents' journals and the export."""

import json
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.faults.agent import FUND_LIMIT, steps_of
from bench.faults.bank import Record
from bench.faults.service import spawn

# With keys and checks, at most this share of the interrupted effects may need a person.
_REVIEWED_SHARE = 0.01


@dataclass(frozen=True)
class Findings:
    figures: dict[str, object]
    broken: dict[str, list[str]]  # for each promise, the cases against it


class _Ledger:
    """Each effect's idempotency key and last state, as the export has them."""

    def __init__(self, export: Path, filled_keys: Mapping[str, str]) -> None:
        self._filled_keys = filled_keys
        self.keys: dict[str, str] = {}
        self.states: dict[str, str] = {}
        self.reported: set[str] = set()
        self.counts_as: dict[str, str] = {}  # a failed attempt that succeeded late -> the effect that kept its key
        # Effects whose permit's holder did not report in time, and those of them that the reviewer had to settle.
        self.interrupted: set[str] = set()
        self.reviewed: set[str] = set()
        self.counts: Counter[str] = Counter()
        for line in _records(export):
            if line["type"] == "entry":
                entry = json.loads(line["entry"])
                self._take(entry["kind"], entry["data"], line.get("payload", "{}"))

    def _take(self, kind: str, data: Record, payload: str) -> None:
        if kind == "verdict":
            self.counts[f"{data['verdict']} {data['reason']}"] += 1
            if data["verdict"] == "execute" and data.get("effect"):
                written = json.loads(payload)["arguments"].get("idempotency_key", data["effect"])
                self.keys[data["effect"]] = self._filled_keys.get(data["effect"], written)
                self.interrupted |= {data["effect"]} if data["reason"] == "safe_retry" else set()
                self.states[data["effect"]] = "running"
        elif kind in ("outcome", "resolution", "lapse"):
            self.counts[f"{data.get('source') or kind} {data['state']}"] += 1
            self.states[data["effect"]] = data["state"]
            if kind == "outcome":
                self.reported.add(data["effect"])
                self.counts_as |= {data["effect"]: data["counts_as"]} if "counts_as" in data else {}
            else:
                self.interrupted.add(data["effect"])
            if kind == "resolution" and not data.get("source"):
                self.reviewed.add(data["effect"])


def check(folder: Path) -> Findings:
    notes = json.loads((folder / "notes.json").read_text())
    ledger = _Ledger(folder / "export.jsonl", notes["keys"])
    books = list(_records(folder / "books"))
    seen = [record for journal in sorted(folder.glob("*.journal")) for record in _records(journal)]
    done = Counter(line["step"] for line in books)
    spent = Counter(line["token"] for line in books if "token" in line)
    granted: Counter[str] = Counter()
    for line in books:
        granted.update({line["fund"]: line["amount"]} if "fund" in line else {})
    # A paused process that wakes may begin a job beyond its replacement's last. It is killed, and nobody ends that job.
    jobs = [job for agent in notes["agents"] for job in json.loads((folder / f"{agent}.finished").read_text())]
    planned = {step.name for job in jobs for step in steps_of(notes["seed"], job)}
    results = {(line["step"], json.dumps(line["result"], sort_keys=True)) for line in books}
    committed = {effect for effect, state in ledger.states.items() if state == "committed"}
    acknowledged = {record["effect"] for record in seen if record["effect"]} | set(notes["commits"])
    committed_keys = Counter(ledger.keys.get(effect, effect) for effect in committed)
    booked_keys = Counter(line["key"] for line in books)
    verifier = spawn(
        ["acrfence", "verify", folder / "export.jsonl", "--key", notes["key"], "--quiet"], subprocess.PIPE, {}
    )
    verifier.communicate()
    too_many_reviews = len(ledger.reviewed) > _REVIEWED_SHARE * len(ledger.interrupted)
    broken = {
        "duplicates": [step for step, times in done.items() if times > 1],
        "credentials spent twice": [token for token, times in spent.items() if times > 1],
        "limits exceeded": [fund for fund, total in granted.items() if total > FUND_LIMIT],
        "steps never done": planned - done.keys(),
        "wrong results": {
            record["step"]
            for record in seen
            if (record["step"], json.dumps(record["result"], sort_keys=True)) not in results
        },
        "acknowledged effects lost": (
            ({ledger.counts_as.get(effect, effect) for effect in acknowledged} - committed)
            | (set(notes["permits"]) - ledger.keys.keys())
            | (set(notes["commits"]) - ledger.reported)
        ),
        "disagreements of ledger and books": (committed_keys - booked_keys) | (booked_keys - committed_keys),
        "effects unsettled": [effect for effect, state in ledger.states.items() if state in ("running", "unknown")],
        "reviews despite keys and checks": ledger.reviewed if notes["declared"] and too_many_reviews else [],
        "reviews stuck": notes["waiting"],
        "server errors": [name for name in notes["responses"] if name.startswith("HTTP 500")],
        "flaws in the export": [f"acrfence verify ended with {verifier.returncode}"] if verifier.returncode else [],
    }
    figures = {
        "effects": len(books),
        "credentials": len(spent),
        "funds": len(granted),
        "faults": sum(notes["faults"].values()),
        "interrupted effects": len(ledger.interrupted),
        "landed after a check had failed them": len(ledger.counts_as),
        "settled by the reviewer": len(ledger.reviewed),
        "seconds": notes["seconds"],
        "by kind": notes["faults"],
        "ledger": dict(ledger.counts),
        "responses": notes["responses"],
    }
    return Findings(figures, {promise: sorted(cases) for promise, cases in broken.items()})


def _records(path: Path) -> Iterator[Record]:
    """A line that a kill cut short is left out."""
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)
