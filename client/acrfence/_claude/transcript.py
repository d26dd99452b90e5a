"""Claude Code's transcript, and the rows of it that lead to one call.

A transcript is a tree of rows, and a rewind leaves the abandoned branch in the file. So only the rows above the
call count. Where a row's place is in doubt its receipt is left out, which can cost a replay or a hold but no duplicate.
"""

import glob
import json
import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from acrfence._claude.rows import Row, blocks, is_compaction, moved, notified, preserved
from acrfence._values.exact_json import Json

_AGENT_ID = re.compile(r"[\w-]+")
# Overlapping starts of background work that one path accounts for. The fence allows 32 steps in all.
_ALONGSIDE = 12


class MissingRow(Exception):
    """The row is not in the transcript, or not yet."""


class Transcript:
    def __init__(self, file: Path, session: Path) -> None:
        self._file, self._session = file, session
        self._rows: list[Row] = []
        with suppress(FileNotFoundError), file.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # The last line may be half written.
                    if isinstance(row := json.loads(line), dict) and "uuid" in row:
                        self._rows.append(row)
        self._places: dict[str, int] = {}
        for place, row in enumerate(self._rows):
            self._places.setdefault(row["uuid"], place)

    def call(self, tool_use: str, *, unanswered: bool = False) -> Row:
        for row in reversed(self._rows):
            if unanswered and any(block.get("tool_use_id") == tool_use for block in blocks(row, "tool_result")):
                break  # Some providers reuse ids, and this one's new row is still to come.
            if any(block.get("id") == tool_use for block in blocks(row, "tool_use")):
                return row
        raise MissingRow(f"{self._file} does not have the call")

    def turn(self, call: Row) -> Row:
        """The first row of the model's message. Each block of a message has a row."""
        first = call
        for row in self._above(call):
            if row.get("type") == "assistant":
                if row["message"].get("id") != call["message"].get("id"):
                    break
                first = row
            elif row.get("type") == "user" and not any(blocks(row, "tool_result")):
                break
        return first

    def conversation(self) -> str:
        """The first row's id, which a rewind and a forked session both keep."""
        original = self._original(self._rows[0])
        return original.conversation() if original else str(self._rows[0]["uuid"])

    def branches(self, leaf: Row, until: str | None = None) -> Iterator[list[Row]]:
        """The rows that lead to this one, oldest first. Then those that they stand on, from other files: the session
        that this one was copied from, and each subagent up to its last report.
        """
        chain = list(self._above(leaf))
        rows = sorted((*chain, *self._beside(chain)), key=lambda row: self._places[row["uuid"]])
        rows = [row for row in rows if until is None or row.get("timestamp", "") <= until]
        yield rows
        if original := self._original(chain[-1]):
            yield from original.branches(original._rows[original._places[chain[-1]["uuid"]]])
        for agent, reported in _reports(rows).items():
            with suppress(MissingRow):
                subagent = Transcript(subagent_file(self._session, agent), self._session)
                if subagent._rows and subagent._file != self._file:
                    yield from subagent.branches(subagent._rows[-1], reported)

    def alongside(self, leaf: Row) -> list[dict[str, str]]:
        """Steps that put what follows the start of a background subagent or call beside it, while one is at work.

        The fence then takes their effects for parallel ones, not for forgotten ones.
        """
        chain = list(self._above(leaf))[::-1]
        beside = list(self._beside(chain[::-1]))
        steps: list[dict[str, str]] = []
        working: set[str] = set()
        for row in sorted((*chain, *beside), key=lambda row: self._places[row["uuid"]]):
            working.difference_update(notified(row) if working else ())
            if not working:
                steps = []
            task = self._background_task(row)
            if task and not self._reported_elsewhere(task, chain):
                step = {"turn": self._turn_answered_by(row)["uuid"], "call": "meanwhile"}
                if step not in steps:
                    steps.append(step)
                working.add(task)
        return steps[:_ALONGSIDE]

    def _background_task(self, row: Row) -> str | None:
        """The subagent or MCP call that this result leaves at work, unless its report will go to another session."""
        match row:
            case {"toolUseResult": {"isAsync": True, "agentId": str(agent)}}:
                files = self._session.with_suffix("").glob(f"subagents/**/agent-{glob.escape(agent)}.jsonl")
                return agent if any(files) else None
        return moved(row)

    def _reported_elsewhere(self, task: str, chain: list[Row]) -> bool:
        reports = self._notifications.get(task, set())
        return bool(reports) and reports.isdisjoint(row["uuid"] for row in chain)

    def _turn_answered_by(self, result: Row) -> Row:
        """The turn of the call that a row answers, or the row itself if that call is not above it."""
        tool_use = next(blocks(result, "tool_result"))["tool_use_id"]
        for row in self._above(result):
            if any(block.get("id") == tool_use for block in blocks(row, "tool_use")):
                return self.turn(row)
        return result

    @cached_property
    def _notifications(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for row in self._rows:
            for agent in notified(row):
                found.setdefault(agent, set()).add(row["uuid"])
        return found

    def _above(self, leaf: Row) -> Iterator[Row]:
        row: Row | None = leaf
        seen = set()
        while row is not None and row["uuid"] not in seen:
            seen.add(row["uuid"])
            yield row
            row = self._parent(row)

    def _parent(self, row: Row) -> Row | None:
        if not is_compaction(row):
            place = self._places.get(row.get("parentUuid") or "")
            return None if place is None else self._rows[place]
        # A compaction names the row that it follows, but that may be one that was never saved.
        here = self._places[row["uuid"]]
        for uuid in (row.get("logicalParentUuid", ""), *reversed(preserved(row))):
            if self._places.get(uuid, here) < here:
                return self._rows[self._places[uuid]]
        return None

    def _beside(self, chain: list[Row]) -> Iterator[Row]:
        """Results of parallel calls hang off their own calls, and the chain goes on from the last of them."""
        turns = {block.get("id"): row["message"].get("id") for row in self._rows for block in blocks(row, "tool_use")}
        answered, last = set(), dict[Json, Row]()
        for row in chain:
            for block in blocks(row, "tool_result"):
                answered.add(block.get("tool_use_id"))
                last.setdefault(turns.get(block.get("tool_use_id")), row)
        for row in self._rows:
            for block in blocks(row, "tool_result"):
                end = last.get(turns.get(block.get("tool_use_id"), ""))
                # A result that a resumed session made up for a cut-off call belongs to another prompt.
                together = end and end.get("promptId") == row.get("promptId") and "toolUseResult" in end
                earlier = end and self._places[row["uuid"]] < self._places[end["uuid"]]
                if together and earlier and block.get("tool_use_id") not in answered:
                    yield row

    def _original(self, row: Row) -> "Transcript | None":
        """A session forked after a compaction begins at the boundary. The rest is in the one it was copied from."""
        if row is not self._rows[0] or not is_compaction(row):
            return None
        others = sorted(self._file.parent.glob("*.jsonl"), key=lambda file: file.stat().st_mtime, reverse=True)
        for file in others:
            if file != self._file and _mentions(file, row["uuid"]):
                other = Transcript(file, file)
                if other._places.get(row["uuid"], 0) > 0:
                    return other
        return None


def _reports(rows: list[Row]) -> dict[str, str]:
    """When the model last heard from each subagent. One that runs in the background reports in a later row."""
    results = (row.get("toolUseResult") for row in rows)
    agents = {result["agentId"] for result in results if isinstance(result, dict) and "agentId" in result}
    reported: dict[str, str] = {}
    for row in rows if agents else []:
        result = row.get("toolUseResult")
        named = [result.get("agentId")] if isinstance(result, dict) else notified(row, status="completed")
        for agent in agents.intersection(named):
            reported[agent] = max(reported.get(agent, ""), row.get("timestamp", ""))
    return reported


def subagent_file(session: Path, agent: str) -> Path:
    """In this session's folder, or in that of the session it was forked from."""
    if _AGENT_ID.fullmatch(agent):
        for folder, pattern in ((session.with_suffix(""), "subagents/**"), (session.parent, "*/subagents")):
            if file := next(folder.glob(f"{pattern}/agent-{agent}.jsonl"), None):
                return file
    raise MissingRow(f"subagent {agent} has no transcript")


def started_by(session: Path, agent: str) -> tuple[str | None, str]:
    """Who started a subagent (None for the main conversation), and with which tool-use id."""
    try:
        tool_use = json.loads(subagent_file(session, agent).with_suffix(".meta.json").read_bytes())["toolUseId"]
    except (OSError, ValueError, KeyError):
        raise MissingRow(f"nothing says which call started subagent {agent}") from None
    return _caller_of(session, tool_use, agent), tool_use


def _caller_of(session: Path, tool_use: str, child: str) -> str | None:
    """The subagent that made a call, or None if the main conversation did."""
    for file in session.with_suffix("").glob("subagents/**/agent-*.jsonl"):
        agent = file.stem.removeprefix("agent-")
        if agent != child and _mentions(file, tool_use) and not _mentions(session, f'"id":"{tool_use}"'):
            with suppress(MissingRow):
                Transcript(file, session).call(tool_use)
                return agent
    return None


def _mentions(file: Path, text: str) -> bool:
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(text.encode()) >= 0
    return False
