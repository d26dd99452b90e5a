"""The requests and calls that are read from a list of messages."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from acrfence._adapters import notes
from acrfence._adapters.history import (
    Describe,
    Item,
    ModelMessage,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
    caught_effect,
    mark,
    message_digest,
)
from acrfence._adapters.notes import Note, View, digest, short_digest

# What frameworks and applications put where a call has no result, often without marking it as an error.
_PLACEHOLDER = re.compile(
    r"\W*(cancel+ed|aborted|interrupted|timed out|no result)( by (the )?user)?\W*$"
    r"|.{0,40}\b(tool|function)[ _](call|execution|run)\b.{0,200}"
    r"\b(cancel+ed|aborted|interrupted|rejected|did not (complete|finish)|not (approved|executed|completed))"
    r"|This call has no result: |.{0,300} was already carried out, and was not run again\.",
    re.IGNORECASE | re.DOTALL,
)


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.match(text))


@dataclass(eq=False)
class Request:
    """`text` and `message` are digests, as in a `View`. `place` is None if the user's message is no longer there."""

    name: str = ""
    text: str = ""
    message: str = ""
    place: int | None = None
    # The indexes after which a missed call may go: the user's message, each turn's last result, and a signed answer.
    ends: list[int] = field(default_factory=list)
    answered: bool = False
    summarised: bool = False
    signed: bool = False


@dataclass(eq=False)
class WrittenCall:
    """A call and its result. Calls of one model message share `turn`, and are `stamped` if that message has a note."""

    call: ToolCall
    request: Request
    turn: int
    stamped: bool
    result: ToolResult | None = field(default=None, repr=False)

    @property
    def tool(self) -> str:
        return self.call.tool

    @cached_property
    def id(self) -> str:
        return short_digest(self.call.id) if self.call.id else ""

    @cached_property
    def arguments(self) -> str:
        return short_digest(self.call.arguments)

    @property
    def mark(self) -> str:
        effect = caught_effect(self.call.id)
        return f"effect:{effect}" if effect else mark(self.request.text, self.call)

    @property
    def has_note(self) -> bool:
        return self.result is not None and self.result.note is not None

    @property
    def unanswered(self) -> bool:
        """Whether the tool's own result or error is missing. One with a note is the tool's own, whatever it says."""
        if self.result is None:
            return True
        return not (self.has_note or caught_effect(self.call.id)) and is_placeholder(self.result.text)


class Transcript:
    """The requests, calls and notes in a list of messages or items. `beside` are notes that are kept outside it."""

    def __init__(self, messages: Sequence[Any], describe: Describe, beside: Iterable[Note | None] = ()) -> None:
        self.items = [
            (place, item)
            for place, message in enumerate(messages)
            for item in ([message] if isinstance(message, Item) else describe(message))
        ]
        self._beside = notes.checked(beside)
        within = notes.checked(getattr(item, "note", None) for _, item in self.items)
        self.notes = [*within, *self._beside]
        self.views = sorted(filter(None, map(notes.view_in, self.notes)), key=lambda view: view.number)
        self.noted = notes.calls_in(self.notes)
        self.calls: list[WrittenCall] = []
        # How many of the calls come before a provider's own summary, and so are out of the model's sight.
        self.compacted = 0
        # With no note among the messages, they are what a summary or a trim has left, and follow the newest request.
        start = self.views[-1] if self.views and not any("view" in each for each in within) else View()
        self.requests = [Request(start.request, start.text, start.message)]
        self._read()

    @property
    def request(self) -> Request:
        """The one that is being answered."""
        return self.requests[-1]

    @property
    def receipts(self) -> list[str]:
        """The receipts in hand. A model message's or a summary's note has all so far, so older notes are not read."""
        found: list[Note] = []
        results: list[Note] = []
        for _, item in reversed(self.items):
            if (note := getattr(item, "note", None)) is None:
                continue
            if isinstance(item, ToolResult):
                results.append(note)
            # A framework may store each call of a turn as a message of its own, with results in between.
            elif found and not (note.get("turn") and note["turn"] == found[-1].get("turn")):
                break
            else:
                found, results = [*found, *results, note], []
        return notes.receipts_in([*reversed(found or results), *self._beside])

    @property
    def turns(self) -> int:
        """The number of the latest turn that a note tells of."""
        return max([0, *(view.number for view in self.views), *(call.number for call in self.noted)])

    @property
    def finished(self) -> bool:
        """Whether the model's last message was an answer, with no call."""
        last = next((item for _, item in reversed(self.items) if isinstance(item, ModelMessage)), None)
        return last is not None and not last.calls

    def name_as_in(self, stored: "Transcript") -> None:
        """Name the requests of a model's input after those that it was made from. Any other text is a summary."""
        left = [request for request in stored.requests if request.place is not None]
        later: Request | None = None
        for request in reversed(self.requests[1:]):
            found = next((at for at in reversed(range(len(left))) if left[at].text == request.text), None)
            if found is None:
                request.name = ""
            else:
                request.name, left = left[found].name, left[:found]
            if later and not later.name and later.place is not None:  # The next user's message is really a summary.
                request.summarised = True
            later = request

    def _read(self) -> None:
        known = {call.message: call.request for call in self.noted if call.message}
        known |= {view.message: view.request for view in self.views if view.message}
        turn, signed = 0, False
        previous: Item | None = None
        for place, item in self.items:
            if isinstance(item, SignedThinking):
                signed = True
                continue
            if isinstance(item, UserMessage):
                text, message = short_digest(item.text), message_digest(item)
                name = known.get(message) or digest(item.text, self.request.name)
                self.requests.append(Request(name, text, message, place, [place]))
            elif isinstance(item, Summary):
                self._follow(item.note)
                self.request.summarised = True
                if item.compacts:
                    self.compacted = len(self.calls)
            elif isinstance(item, ModelMessage):
                self._follow(item.note)
                if not isinstance(previous, ModelMessage):
                    turn += 1
                self.calls += [WrittenCall(call, self.request, turn, item.note is not None) for call in item.calls]
                self.request.answered = True
            else:
                self._follow(item.note)
                self._answer(item)
                self.request.answered = True
                if isinstance(previous, ToolResult):  # Nothing may come between the results of one turn.
                    del self.request.ends[-1:]
                self.request.ends.append(place)
            if signed and isinstance(item, ModelMessage | Summary):
                self.request.signed = True
                if isinstance(item, Summary) or not item.calls:
                    self.request.ends.append(place)
            previous, signed = item, False

    def _follow(self, note: Note | None) -> None:
        """A note knows its request's name, even where the messages that the name was made from are gone."""
        if (view := notes.view_in(note)) is None or not view.request:
            return
        if view.text == self.request.text:
            self.request.name = view.request
        else:
            self.requests.append(Request(view.request, view.text, view.message))

    def _answer(self, result: ToolResult) -> None:
        """Ids may be reused or left out, so a result answers the first open call with its id in the newest such turn.

        A result for which no call is left open replaces the last.
        """
        for _, turn in itertools.groupby(reversed(self.calls), lambda written: written.turn):
            if alike := [written for written in turn if written.call.id == result.id]:
                next((written for written in reversed(alike) if written.result is None), alike[0]).result = result
                return
        # Its call is gone, or is on the provider's side. Either way the input does not show all that the model knows.
        self.request.summarised = True
