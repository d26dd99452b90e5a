"""Calls that a catch-up has fetched, and where in a conversation they go."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from acrfence._adapters import notes
from acrfence._adapters.history import ToolCall, caught_id
from acrfence._adapters.notes import Note, NotedCall, short_digest
from acrfence._adapters.transcript import Request, Transcript
from acrfence._protocol.catching_up import MissedEffect
from acrfence._values import decode, exact_json, stored_results

_NOT_SHOWN = "{tool} was carried out, but its result cannot be shown. Do not repeat it."


@dataclass(frozen=True)
class MissedCall:
    """A call to put back into the conversation. `ok` is false if its outcome is unknown.

    `note` goes with its result. It is put back under `request`, after that request's first `after` turns. DBOS stores
    this class under its module's name.
    """

    call: ToolCall
    ok: bool
    note: Note
    request: str
    after: int
    # The stored result as JSON text, which any framework's state can hold; or else what the model is told.
    _stored: str | None
    _message: str

    @classmethod
    def of(cls, missed: MissedEffect, number: int, author: str, under: Request | None = None) -> "MissedCall":
        verdict, ok = missed.verdict, missed.state == "committed"
        call = ToolCall(caught_id(missed.effect), missed.tool, _plain(missed.arguments))
        request = missed.request or ""
        noted = NotedCall(
            (missed.effect,), id=short_digest(call.id), arguments=short_digest(call.arguments), tool=call.tool,
            number=number, request=request, author=author, caught_up=True,
        )  # fmt: skip
        note = notes.note([], calls=[noted]) | {"effect": missed.effect, "replayed": True, "caught_up": True}
        stored = exact_json.dumps(verdict.result).decode() if missed.notice is None else None
        message = missed.notice or _NOT_SHOWN.format(tool=call.tool)
        after = max(len(under.ends) - 1, 0) if under else 0
        return cls(call, ok, note, (under and under.name) or request, after, stored, message)

    def result(self, wrapper: str = "", builders: stored_results.Builders | None = None) -> Any:
        """What a replay would return, or else the fence's words: a notice, or why there is no result."""
        if self._stored is None:
            return self._message
        try:
            return stored_results.read(exact_json.loads(self._stored), wrapper=wrapper, builders=builders)
        except decode.Undecodable:
            return self._message

    def stored(self) -> dict[str, Any]:
        call = {"id": self.call.id, "tool": self.call.tool, "arguments": self.call.arguments}
        rest = {"ok": self.ok, "note": self.note, "request": self.request, "after": self.after}
        return {**call, **rest, "result": self._stored, "message": self._message}

    @classmethod
    def read(cls, kept: Mapping[str, Any]) -> "MissedCall":
        call = ToolCall(kept["id"], kept["tool"], kept["arguments"])
        return cls(call, kept["ok"], kept["note"], kept["request"], int(kept["after"]), kept["result"], kept["message"])


Show = Callable[[MissedCall], Iterable[Any]]


def kept_in(found: Iterable[Note], author: str) -> list[MissedCall]:
    """The calls that this agent was caught up on earlier, where its framework could not store them as messages."""
    kept = {each["id"]: each for note in found for each in note.get("missed", ())}
    return [MissedCall.read(each) for each in kept.values() if notes.calls_in([each["note"]])[0].author == author]


def request_in(history: Transcript, name: str, current: str) -> Request | None:
    """The request of this name. The `current` one is found even if the history has its message in other words."""
    found = (each for each in reversed(history.requests) if each.name == name and each.ends)
    return next(found, history.request if name == current else None)


def place_for(history: Transcript, name: str, current: str) -> Request | None:
    """The request that a missed call goes under: its own, unless there is signed thinking after that."""
    if (own := request_in(history, name, current)) is None:
        return None
    later = history.requests[history.requests.index(own) :]
    return next((each for each in reversed(later) if each.signed and each.name), own)


def put_back(
    messages: Sequence[Any], history: Transcript, missed: Iterable[MissedCall], show: Show, current: str
) -> list[Any]:
    """Each call goes under its own request. After a later message, the model would take it for that one's answer."""
    present = {each.call.id for each in history.calls}
    added: dict[int, list[Any]] = {}  # by the index of the message that they follow, or -1 if there is none
    for call in missed:
        if call.call.id not in present and (request := request_in(history, call.request, current)):
            ends = request.ends or [len(messages) - 1]
            added.setdefault(ends[min(call.after, len(ends) - 1)], []).extend(show(call))
    merged = added.get(-1, [])
    for at, message in enumerate(messages):
        merged += [message, *added.get(at, ())]
    return merged


def _plain(value: Any) -> Any:
    """Arguments as a model writes them, since frameworks pass them to `json.dumps`."""
    return json.loads(exact_json.dumps(value))
