"""One turn of the model: what it can see, what it has missed, and the calls that it then makes."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from acrfence._adapters import broken_off, durable, missed, notes
from acrfence._adapters.guarded_call import GuardedCall
from acrfence._adapters.history import (
    Describe,
    ToolCall,
    UserMessage,
    caught_effect,
    message_digest,
)
from acrfence._adapters.missed import MissedCall
from acrfence._adapters.notes import Note, View
from acrfence._adapters.options import Options
from acrfence._adapters.sight import Sight
from acrfence._adapters.transcript import Transcript
from acrfence._adapters.turn_state import NOTED_CALLS, TurnState
from acrfence._protocol.call import Call
from acrfence._protocol.catching_up import CaughtUp, MissedEffect
from acrfence._values.exact_json import Json

# Requests that a catch-up asks about, from the newest back.
_REQUESTS = 200

Path = Sequence[tuple[str, str]]


class Turn(TurnState):
    """Made by `Adapter.turn`. `receipts` are those that the turn's calls present."""

    def __init__(
        self,
        options: Options,
        thread: str,
        stored: Sequence[Any],
        shown: Sequence[Any] | None,
        beside: Iterable[Note | None],
        written: Note | None,
        author: str,
        redelivered: UserMessage | None,
        starts_run: bool,
        keeps_requests: bool,
    ) -> None:
        super().__init__(options, thread, author)
        self._name: str = (written or {}).get("turn") or secrets.token_hex(16)
        self._input, self._missed = stored if shown is None else shown, list[MissedCall]()
        beside = list(beside)
        self._stored = Transcript(stored, self._options.describe, beside)
        self.receipts = self._stored.receipts if written is None else notes.receipts_in([written, *beside])
        self._kept = [] if self._outer else missed.kept_in(self._stored.notes, self._author)
        if self._kept:
            self._stored = Transcript(self.put_back(stored), self._options.describe, beside)
        self._shown = self._stored if shown is None else self._read(self.put_back(shown))
        self._sight = Sight(self._stored, self._shown, self._author, options.only_reads, options.noted_results)
        if self._outer:
            self._view = self._outer.view
        elif view := notes.view_in(written):
            self._view = view
        else:
            unfinished = broken_off.unfinished(self._key, self._stored, keeps_requests)
            self._view = self._sight.view(message_digest(redelivered) if redelivered else "", unfinished, starts_run)
        dropped = set(self._view.dropped)
        self._noted = [call for call in self._stored.noted if dropped.isdisjoint(call.effects)]

    @property
    def is_nested(self) -> bool:
        """Whether this is a subagent's turn, which has its parent's request and view."""
        return self._outer is not None

    @property
    def revises(self) -> bool:
        """Whether the model's input takes back something that the receipts say, so that `note` must not be lost."""
        return bool(self._view.dropped or self._view.hidden or self._view.waived)

    def catch_up(
        self, tools: Collection[str] | None = None, path: Path = (), usable: Callable[[MissedCall], bool] | None = None
    ) -> list[MissedCall]:
        """Fetch what the model has missed, if the adapter's `catch_up` is on. Call it before a run's first turn.

        The turn takes their receipts, so the model must be given `put_back(messages)`. `tools` are the agent's own,
        `path` leads to the agent, and it stops at the first call that is not `usable`.
        """
        if not self._catches_up:
            return []
        position, options = self._asking(tools, path, usable)
        return self._take(*self._fetched(self._options.fence._client.catch_up(position, **options)))

    async def catch_up_async(
        self, tools: Collection[str] | None = None, path: Path = (), usable: Callable[[MissedCall], bool] | None = None
    ) -> list[MissedCall]:
        if not self._catches_up:
            return []
        position, options = self._asking(tools, path, usable)

        async def fetch() -> tuple[list[MissedCall], list[str]]:
            return self._fetched(await self._options.fence._client.catch_up_async(position, **options))

        return self._take(*await durable.step("catch_up", fetch))

    def put_back(self, messages: Sequence[Any]) -> list[Any]:
        """The messages with the missed calls that they lack, each under its own request."""
        if not (calls := [*self._kept, *self._missed]):
            return list(messages)
        return missed.put_back(messages, self._read(messages), calls, self._options.show, self._stored.request.name)

    def note(self, *, whole: bool = False, with_missed: bool = False) -> dict[str, Any]:
        """What to store with the model's message.

        Args:
            whole: Tell of all this request's calls, in case the history loses them. For a message with no call.
            with_missed: Keep the missed calls, for a framework whose stored history cannot take them.
        """
        if self._outer:
            return notes.note(self.receipts) | {"turn": self._name}
        numbers = [view.number for view in (*self._stored.views, self._view) if view.request == self._view.request]
        told = set() if whole else self._sight.told()
        recent = (call for call in self._noted if call.request == self._view.request or call.number >= min(numbers))
        calls = [call for call in recent if call not in told]
        kept = {"missed": [call.stored() for call in self._missed]} if with_missed and self._missed else {}
        return notes.note(self.receipts, (), self._view, calls[-NOTED_CALLS:]) | {"turn": self._name, **kept}

    def call(
        self,
        call: ToolCall,
        schema: Mapping[str, Json] | None = None,
        *,
        actual: ToolCall | None = None,
        by_model: bool = True,
        path: Path | None = None,
        place: str = "",
        pauses: tuple[type[BaseException], ...] = (),
        exempt: bool = False,
    ) -> GuardedCall:
        """One of the calls that the model wrote in this turn.

        Args:
            schema: The JSON Schema of the tool's arguments.
            actual: What will run, if hooks have changed what the model wrote.
            by_model: False for a call that is in no message, so that no model will ever see it.
            path: (turn, call) pairs down to this call. By default the turn's note names it.
            place: The adapter's own name for where the call stands, for the subagents inside it.
            pauses: The framework's exceptions that suspend a tool, to run it again from its start.
            exempt: The tool is no effect: it only reads, or runs a subagent that is fenced itself.
        """
        steps = [(self._name, call.id)] if path is None else path
        return GuardedCall(self, call if by_model else None, actual or call, schema, steps, place, pauses, exempt)

    @property
    def _catches_up(self) -> bool:
        return self._options.catch_up and self._outer is None and bool(self._view.request)

    def _asking(
        self, tools: Collection[str] | None, path: Path, usable: Callable[[MissedCall], bool] | None
    ) -> tuple[Call, dict[str, Any]]:
        view = self._view
        names = [each.name for each in self._shown.requests if each.name and each.place is not None]
        requests = list(dict.fromkeys([view.request, *reversed(names)]))[:_REQUESTS]
        present = {caught_effect(each.call.id) for each in self._shown.calls}
        # A redelivery's calls are waived, but the model can see them.
        asked = replace(view, hidden=(*view.hidden, *self._sight.lost()), waived=()).position()
        position = Call(self.thread, "", {}, notes.presentable(self.receipts), True, tuple(path), **asked)

        def wanted(listed: Mapping[str, Any]) -> bool:
            return listed["effect"] not in present and (tools is None or listed["tool"] in tools)

        def can_be_shown(effect: MissedEffect) -> bool:
            return usable is None or usable(MissedCall.of(effect, view.number, self._author))

        return position, {"requests": requests, "marked": True, "wanted": wanted, "usable": can_be_shown}

    def _fetched(self, caught: CaughtUp) -> tuple[list[MissedCall], list[str]]:
        view, given = self._view, self._read(self._input if caught.effects else [])
        calls = [
            MissedCall.of(
                effect, view.number, self._author, missed.place_for(given, effect.request or "", view.request)
            )
            for effect in caught.effects
        ]
        return calls, caught.receipts

    def _take(self, calls: list[MissedCall], receipts: list[str]) -> list[MissedCall]:
        if calls:
            view = self._view.without(call.note["effect"] for call in calls)
            # With no result to go by, the model may write the call again, and that must stay a replay.
            unshown = [call.note["effect"] for call in calls if call.ok and not call.has_result]
            # The new receipt stands for what was seen, unfinished and dropped.
            self._view = replace(view, seen=(), unfinished=(), dropped=(), waived=(*view.waived, *unshown))
            broken_off.forget(self._key, view.unfinished)
            self.receipts, self._missed = receipts, calls
            self._noted += notes.calls_in(call.note for call in calls)
        return calls

    def _read(self, messages: Sequence[Any]) -> Transcript:
        history = Transcript(messages, self._options.describe)
        history.name_as_in(self._stored)
        return history


def summary_note(describe: Describe, history: Sequence[Any], summary: Sequence[Any]) -> dict[str, Any]:
    """The note for the last message of a summary that takes the place of this history."""
    old = Transcript(history, describe)
    number = max((view.number for view in old.views), default=0)
    receipts = Transcript([*history, *summary], describe).receipts
    return notes.note(
        list(dict.fromkeys([*old.receipts, *receipts])), view=View(number, old.request.name, old.request.text)
    )
