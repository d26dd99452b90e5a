"""What Claude remembers at one call: the receipts on its branch of the transcript, and which calls it can still see."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from acrfence._adapters.outline import Call, Outline, Record, sight
from acrfence._claude import rows
from acrfence._claude.hook_files import ANSWER, NOTE
from acrfence._claude.rows import Row
from acrfence._claude.transcript import Transcript, started_by, subagent_file
from acrfence._values.exact_json import Json

# An outline only compares requests with the one that is being answered, so two names are enough.
_NOW, _EARLIER = "now", "earlier"
_LISTS: tuple[Literal["seen", "failed", "unfinished", "hidden"], ...] = ("seen", "failed", "unfinished", "hidden")
# How many of the latest prompts a catch-up covers.
_REQUESTS = 20


@dataclass(frozen=True, slots=True)
class _Branch:
    """Rows that one model was given, oldest first. The request being answered begins at index `asked`."""

    rows: list[Row]
    asked: int
    # The ids of the rows that a compaction has replaced with a summary.
    summarised: set[str]

    def request_at(self, index: int) -> str:
        return _NOW if index >= self.asked else _EARLIER

    def inherit(self, theirs: list[Row]) -> "_Branch":
        """A subagent's rows. Its calls are out of sight if it reported in this request, before a compaction."""
        times = [row.get("timestamp", "") for row in self.rows[self.asked :] if row["uuid"] in self.summarised]
        if times and min(times) <= theirs[-1].get("timestamp", "") <= max(times):
            return _Branch(theirs, asked=0, summarised={row["uuid"] for row in theirs})
        return _Branch(theirs, asked=len(theirs), summarised=set())


@dataclass(slots=True)
class HookPosition:
    conversation: str
    # The names of the prompts that the model can see, the one being answered first.
    requests: list[str]
    mark: str = ""
    path: list[dict[str, str]] = field(default_factory=list)
    branches: list[_Branch] = field(default_factory=list)

    def told(self) -> list[str]:
        """The effects that a note about a rewind has named on this branch."""
        return [effect for branch in self.branches for _, note in _notes(branch) for effect in note["told"]]

    def by_prefix(self) -> dict[str, dict[str, Json]]:
        """The receipts and lists for each proxy's `--thread`. The empty name is for a proxy with no receipt yet."""
        prefixes = {_prefix(answer) for branch in self.branches for answer in _answers(branch)}
        return {prefix: self._memory(prefix) for prefix in {"", *prefixes}}

    def _memory(self, prefix: str) -> dict[str, Json]:
        answers = [each for branch in self.branches for each in _answers(branch) if _prefix(each) == prefix]
        replaced = {receipt for answer in answers for receipt in answer["replaces"]}
        issued = (receipt for answer in answers for receipt in (answer["receipt"], *answer.get("also_keep", ())))
        sights = [sight(_outline(branch, prefix)) for branch in self.branches]
        lists: dict[str, Json] = {name: [each for found in sights for each in found[name]] for name in _LISTS}
        receipts = [receipt for receipt in dict.fromkeys(issued) if receipt not in replaced]
        return {"receipts": receipts, **lists, "summarised": any(found["summarised"] for found in sights)}


def position_of(session: Path, agent: str | None, tool_use: str, *, unanswered: bool = True) -> HookPosition:
    """A call's position. A subagent's call inherits the position of the call that started the subagent."""
    transcript = Transcript(subagent_file(session, agent) if agent else session, session)
    call = transcript.call(tool_use, unanswered=unanswered)
    turn = transcript.turn(call)
    given, *inherited = transcript.branches(turn)
    given = [row for row in given if row is not turn]
    prompts = [at for at, row in enumerate(given) if rows.is_prompt(row)]
    branch = _Branch(given, max(prompts, default=0), rows.summarised(given))
    if agent:
        position = position_of(session, *started_by(session, agent), unanswered=False)
    else:
        visible = 1 + sum(given[at]["uuid"] not in branch.summarised for at in prompts[:-1])
        position = HookPosition(transcript.conversation(), _request_names([given[at] for at in prompts], visible))
    position.branches += [branch, *(branch.inherit(each) for each in inherited if each)]
    position.path += [*transcript.alongside(turn), {"turn": turn["uuid"], "call": tool_use}]
    position.mark = _mark(call, tool_use)
    return position


def _request_names(prompts: list[Row], visible: int) -> list[str]:
    """A name stands for a prompt and all before it. A prompt sent again after a rewind keeps it, unless edited."""
    texts = [row["message"].get("content") for row in reversed(prompts)]
    return [_digest(texts[skipped:]) for skipped in range(min(visible, _REQUESTS))]


def _outline(branch: _Branch, prefix: str) -> Outline:
    """The branch as an outline, in which a turn is the index of a row.

    A call with a receipt has the row at which its message began, since the receipt covers only what was known then.
    A call without one has the row at which the model learnt how it ended, which can be much later.
    """
    stored: list[Call] = []
    shown: list[Call] = []
    records: list[Record] = []
    waiting: dict[str, Call] = {}  # by tool-use id, or by task id once the call has moved to the background
    message, began = None, 0
    for at, row in enumerate(branch.rows):
        if row.get("type") == "assistant" and row["message"].get("id") != message:
            message, began = row["message"].get("id"), at
        for use in rows.blocks(row, "tool_use"):
            if str(use.get("name")).startswith("mcp__"):
                waiting[use["id"]] = _call(branch.request_at(at), began, row, use)
                stored.append(waiting[use["id"]])
                if row["uuid"] not in branch.summarised:
                    shown.append(waiting[use["id"]])
        for result in rows.blocks(row, "tool_result"):
            if (call := waiting.pop(result.get("tool_use_id", ""), None)) is None:
                continue
            if task := rows.moved(row):
                waiting[task] = call
            elif not result.get("is_error"):
                call["result"] = "success"
            elif rows.meta(row):  # An error without it is Claude Code's own word for a call that was interrupted.
                call["result"] = "error"
            if _has_receipt(answer := rows.meta(row).get(ANSWER, {})) and _prefix(answer) == prefix:
                records.append(_record(call["request"], call["turn"], answer, call["id"], call["tool"]))
            else:
                call["turn"] = at
        for task in rows.notified(row) if waiting else ():
            if call := waiting.pop(task, None):
                call["turn"], call["result"] = at, "success" if task in rows.notified(row, "completed") else "error"
    # A note is no call that the model wrote. Its record pairs with none, so in this request its effects are hidden,
    # and a model that overlooks the note and repeats one gets a notice instead of a second run.
    for at, note in _notes(branch):
        if _has_receipt(note) and _prefix(note) == prefix:
            records.append(_record(branch.request_at(at), at, note))
    # No request is listed as `intact`: only a summary or a note hides an effect here, and both tell the model of it.
    return Outline(request=_NOW, stored=stored, shown=shown, records=records)


def _call(request: str, turn: int, row: Row, use: Row) -> Call:
    marks = [_mark(row, use["id"])]
    return Call(request=request, turn=turn, id=use["id"], tool=use["name"], arguments="", result=None, marks=marks)


def _record(request: str, turn: int, answer: Row, tool_use: str = "", tool: str = "") -> Record:
    effects = [effect for effect in answer.get("effects") or [answer.get("effect")] if isinstance(effect, str)]
    return Record(request=request, turn=turn, id=tool_use, tool=tool, arguments="", effects=effects)


def _answers(branch: _Branch) -> Iterator[Row]:
    """The fence's answers, and the notes that carry a receipt."""
    answers = (rows.meta(row).get(ANSWER, {}) for row in branch.rows)
    return filter(_has_receipt, (*answers, *(note for _, note in _notes(branch))))


def _notes(branch: _Branch) -> Iterator[tuple[int, Row]]:
    """The notes about a rewind that reached the model. Claude Code cuts a long result, and still keeps its `_meta`."""
    for at, row in enumerate(branch.rows):
        match note := rows.meta(row).get(NOTE, {}):
            case {"told": list(), "last_line": str(line)} if any(rows.shows(each, line) for each in branch.rows[at:]):
                yield at, note


def _has_receipt(answer: Json) -> bool:
    """The shape is checked, since an unfenced tool can put anything in `_meta`."""
    match answer:
        case {"receipt": str(), "thread": str(), "replaces": list(replaced)}:
            more, effects = answer.get("also_keep", []), answer.get("effects", [])
            lists = isinstance(more, list) and isinstance(effects, list)
            return lists and all(isinstance(receipt, str) for receipt in (*replaced, *more))
    return False


def _prefix(answer: Row) -> str:
    return str(answer["thread"].rpartition("/")[0])


def _mark(call: Row, tool_use: str) -> str:
    """The row's id is part of it, because some providers use one tool-use id again on another branch."""
    return _digest([call["uuid"], tool_use])


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
