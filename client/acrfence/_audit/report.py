"""A short plain-text report for an auditor."""

import json
import shutil
from collections import Counter
from typing import Any, TextIO

from acrfence._audit.bundle import Members, Verified

CHECKPOINT_HEADING = "Checkpoint"

_ACTS = ("decision", "vote", "undo", "resolution", "erasure", "legal_hold", "retention", "policy", "checkpoint_key")
_NAMES_KEPT = 10_000


class Report:
    """Lines on who did what wait in `spool`, so memory stays small and a bad bundle gets no report."""

    def __init__(self, spool: TextIO) -> None:
        self._spool = spool
        self._counts: dict[str, Counter[str]] = {
            title: Counter() for title in ("Entries", "Verdicts", "Outcomes", "Payloads", "Decisions")
        }
        self._first = self._last = ""
        self._attested = 0
        self._undos: set[str] = set()  # their own effects, whose outcomes are listed too
        self._thread_names: dict[str, str] = {}  # of the latest verdicts, for an entry that has only its thread's id

    def add(self, line: Members, entry: Members) -> None:
        kind, data, at = entry["kind"], entry["data"], entry["at"]
        self._first, self._last = min(self._first or at, at), max(self._last, at)
        self._attested += "attestation" in entry
        self._counts["Entries"][kind] += 1
        self._counts["Payloads"][line["payload_state"]] += 1
        if kind == "verdict":
            self._counts["Verdicts"][f"{data['verdict']} ({data['reason']})"] += 1
            self._note_thread(data)
        elif kind == "outcome":
            self._counts["Outcomes"][data["outcome"]] += 1
            if data["effect"] in self._undos:
                self._write_act(line, entry, f"reported the undo as {data['outcome']}: (effect {data['effect']})")
        elif kind in _ACTS or (kind == "tenant" and data["action"] == "restored"):
            if kind == "decision":
                self._counts["Decisions"][f"{data['decision']} by {_who(entry)}"] += 1
            elif kind == "undo":
                self._undos.add(data["effect"])
            self._write_act(line, entry, _act(kind, self._with_thread_name(data)))

    def _write_act(self, line: Members, entry: Members, act: str) -> None:
        self._spool.write(_printable(f"  {entry['at'][:19]}Z  entry {line['position']}  {_who(entry)}  {act}") + "\n")
        if note := json.loads(line.get("payload", "{}")).get("note"):
            self._spool.write(_printable(f"      note: {_quoted(note)}") + "\n")

    def _note_thread(self, data: Members) -> None:
        self._thread_names.pop(data["thread"], None)
        self._thread_names[data["thread"]] = data["thread_name"]
        if len(self._thread_names) > _NAMES_KEPT:
            del self._thread_names[next(iter(self._thread_names))]

    def _with_thread_name(self, data: Members) -> Members:
        name = data.get("thread_name") or self._thread_names.get(data.get("thread", ""))
        return {**data, "thread": f"{data['thread']} {_quoted(name)}"} if name else data

    def write(self, out: TextIO, verified: Verified) -> None:
        header, earlier = verified.header, verified.earlier_size
        facts = {
            "Result": "the bundle is whole",
            "Tenant": header["tenant"],
            "Signed by": header["key"],
            "Asked for": f"{header['since'] or 'the beginning'} to {header['until'] or 'the time of export'}",
            "Period": f"{self._first} to {self._last}" if self._first else "no entries",
            "Entries": f"{header['stop'] - header['start']} of {header['size']}, from position {header['start']}",
            "Agent signatures": f"{self._attested} checked",
            "Earlier checkpoint": "none was given" if earlier is None else f"its {earlier} entries are unchanged",
        }
        out.write("ACRFence audit report\n\n")
        out.writelines(_printable(f"{name:<20}{value}") + "\n" for name, value in facts.items())
        for title, counts in self._counts.items():
            out.write(f"\n{title}\n" if counts else "")
            out.writelines(_printable(f"{count:>10}  {name}") + "\n" for name, count in sorted(counts.items()))
        out.write("\nWho did what\n" + ("" if self._spool.tell() else "  nothing in this period\n"))
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, out)
        out.write(f"\n{CHECKPOINT_HEADING}\n{verified.checkpoint}")


def _who(entry: Members) -> str:
    actor = entry["actor"]
    return f"{actor['type']} {_quoted(actor['name'])} ({actor['id']})"


def _act(kind: str, data: Members) -> str:
    about = ", ".join(f"{name} {data[name]}" for name in ("reason", "thread", "review", "effect") if name in data)
    call = f"{_quoted(data['tool'])} " if "tool" in data else ""
    if kind in ("decision", "vote"):
        stated = "".join(f", stating {_quoted(path)} as {amount}" for path, amount in data.get("amounts", {}).items())
        undo = f", with the undo of {', '.join(data['undo'])}" if "undo" in data else ""
        vote = "said first that it did not happen" if "effect" in data else "first approval"
        return f"{data.get('decision', vote)}: {call}({about}){stated}{undo}"
    if kind == "undo":
        return f"began to undo effect {data['undoes']}: {call}({about})"
    if kind == "resolution":
        return f"resolved as {data['state']}: {call}({about})"
    if kind == "tenant":
        return "restored the database from a backup; entries made after that backup are lost"
    if kind == "erasure":
        return f"erased {data['payloads']} payloads {_scope_of_erasure(data)}"
    if kind == "legal_hold":
        return f"{data['action']} a legal hold on thread {data['thread']}"
    if kind == "retention":
        return f"set retention to {data['days']} days" if "days" in data else "turned retention off"
    return f"put policy version {data['version']} in force" if kind == "policy" else "rotated the checkpoint key"


def _scope_of_erasure(data: Members) -> str:
    if "thread" not in data:
        return f"from before {data['before']}"
    if data.get("scope") == "value":
        return f"of the calls in thread {data['thread']} that held one value"
    return f"of thread {data['thread']}" + (" and its copies" if "copies" in data else "")


def _quoted(text: Any) -> str:
    return json.dumps(text, ensure_ascii=False)


def _printable(text: str) -> str:
    """A name or a note must not pass for a line of the report, or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
