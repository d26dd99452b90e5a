"""One turn of the model: what it can see, what it has missed, and the calls that it then makes."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from acrfence._adapters import broken_off, durable, missed, notes, sight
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
from acrfence._adapters.notices import noticed_tools
from acrfence._adapters.options import Options
from acrfence._adapters.transcript import Transcript
from acrfence._adapters.turn_state import NOTED_CALLS, TurnState
from acrfence._protocol import catching_up
from acrfence._protocol.call import Call
from acrfence._protocol.steps import Steps, follow, follow_async
from acrfence._values.exact_json import Json

# Requests that a catch-up asks about, from the newest back.
_REQUESTS = 200

Path = Sequence[tuple[str, str]]


class RunStart(NamedTuple):
    """How a turn stands to the start of its run. `Adapter.turn` explains the fields."""

    redelivered: UserMessage | None
    starts_run: bool
    keeps_requests: bool


class Turn(TurnState):
    """Made by `Adapter.turn`. `receipts` are those that the turn's calls present."""

    def __init__(
        self,
        options: Options,
        thread: str,
        stored: Sequence[Any],
        shown: Sequence[Any] | None,
        beside: Sequence[Note | None],
        written: Note | None,
        author: str,
        start: RunStart,
    ) -> None:
        super().__init__(options, thread, author)
        self._name: str = (written or {}).get("turn") or secrets.token_hex(16)
        self._input, self._missed = stored if shown is None else shown, list[MissedCall]()
        self._stored = Transcript(stored, options.describe, beside)
        self.receipts = self._stored.receipts if written is None else notes.receipts_in([written, *beside])
        self._kept = [] if self._outer else missed.kept_in(self._stored.notes, self._author)
        if self._kept:
            self._stored = Transcript(self.put_back(stored), options.describe, beside)
        self._shown = self._stored if shown is None else self._read(self.put_back(shown))
        if self._outer:
            self._view = self._outer.view
            self._hidden_inside = written.get("hidden", []) if written else self._hidden_from_subagent()
        else:
            self._view = notes.view_in(written) or sight.view_of(
                options,
                self._stored,
                self._shown,
                self._author,
                redelivered=message_digest(start.redelivered) if start.redelivered else "",
                starts_run=start.starts_run,
                broken_off=broken_off.unfinished(self._key, self._stored, start.keeps_requests),
            )
        dropped = set(self._view.dropped)
        self._noted = [call for call in self._stored.noted if dropped.isdisjoint(call.effects)]

    @property
    def noticed(self) -> set[str]:
        """The tools whose schema needs `with_repeat` in this turn, because the model can see a notice about them."""
        shown = self._read(self.put_back(self._input)) if self._missed else self._shown
        current = self._stored.request.name
        first = next((at for at, call in enumerate(shown.calls) if call.request.name == current), 0)
        # A summary in the user's role starts a request with no name.
        return noticed_tools(call for call in shown.calls[first:] if call.request.name in (current, ""))

    @property
    def is_nested(self) -> bool:
        """Whether this is a subagent's turn, which has its parent's request and view."""
        return self._outer is not None

    @property
    def revises(self) -> bool:
        """Whether the receipts cover effects that the model cannot see. If so, the turn's `note` must not be lost."""
        return bool(self._view.dropped or self._view.hidden or self._view.unreceived)

    def catch_up(
        self, tools: Collection[str] | None = None, path: Path = (), usable: Callable[[MissedCall], bool] | None = None
    ) -> list[MissedCall]:
        """Fetch what the model has missed, unless the adapter's `catch_up` is off. Call it before a run's first turn.

        The turn takes their receipts, so the model must be given `put_back(messages)`. `tools` are the agent's own,
        `path` leads to the agent, and it stops at the first call that is not `usable`.
        """
        return self._take(*follow(self._fetch(tools, path, usable))) if self._catches_up(tools) else []

    async def catch_up_async(
        self, tools: Collection[str] | None = None, path: Path = (), usable: Callable[[MissedCall], bool] | None = None
    ) -> list[MissedCall]:
        if not self._catches_up(tools):
            return []
        return self._take(*await durable.step("catch_up", lambda: follow_async(self._fetch(tools, path, usable))))

    def was_sent(self, messages: Sequence[Any]) -> None:
        """Give the model's real input, if anything may have cut it after `put_back`."""
        self._shown = self._read(messages)
        if self._outer:
            self._hidden_inside = self._hidden_from_subagent()
            return
        hidden = sight.hidden_in(self._noted, self._stored, self._shown, self._author, self._view.request)
        if more := [each for each in hidden if each not in self._view.hidden]:
            intact = self._view.request in sight.intact(self._shown)
            self._view = replace(self._view, hidden=(*self._view.hidden, *more), summarised=not intact)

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
            return notes.note(self.receipts) | {"turn": self._name, "hidden": self._hidden_inside}
        numbers = [view.number for view in (*self._stored.views, self._view) if view.request == self._view.request]
        told = set() if whole else sight.recorded_in_sight(self._stored, self._shown)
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

    def _hidden_from_subagent(self) -> list[str]:
        own = [call for call in (self._outer.noted if self._outer else ()) if call.author == self._author]
        return sight.hidden_in(own, self._stored, self._shown, self._author)

    def _catches_up(self, tools: Collection[str] | None) -> bool:
        can_act = tools is None or not all(map(self._options.only_reads, tools))
        return self._options.catch_up and can_act and self._outer is None and bool(self._view.request)

    def _fetch(
        self, tools: Collection[str] | None, path: Path, usable: Callable[[MissedCall], bool] | None
    ) -> Steps[tuple[list[MissedCall], list[str]]]:
        view, held = self._view, notes.presentable(self.receipts)
        visible = [each.name for each in self._shown.requests if each.name and each.place is not None]
        requests = list(dict.fromkeys([view.request, *reversed(visible)]))[:_REQUESTS]
        present = {caught_effect(each.call.id) for each in self._shown.calls}
        # After a redelivery the model can still see the calls, so they need not be put back.
        asked = view.without(view.waived).position()
        position = Call(
            self.thread, "", {}, held, not view.blind, tuple(path), request=view.request, reader="model", view=asked
        )
        caught = yield from catching_up.catch_up(
            self._options.fence._client,
            position,
            requests,
            marked=True,
            tools=tools,
            wanted=lambda listed: listed["effect"] not in present,
            usable=lambda effect: usable is None or usable(MissedCall.of(effect, view.number, self._author)),
        )
        given = self._read(self._input if caught.effects else [])
        places = (missed.place_for(given, effect.request or "", view.request) for effect in caught.effects)
        calls = [
            MissedCall.of(effect, view.number, self._author, place)
            for effect, place in zip(caught.effects, places, strict=True)
        ]
        return calls, caught.receipts

    def _take(self, calls: list[MissedCall], receipts: list[str]) -> list[MissedCall]:
        if calls:
            view = self._view.without(call.note["effect"] for call in calls)
            # The new receipts stand for all that the marks and `dropped` told the fence.
            self._view = replace(view, seen=(), failed=(), unfinished=(), dropped=())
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
    view = View(old.turns, old.request.name, old.request.text, blind=any(each.blind for each in old.views))
    receipts = dict.fromkeys([*old.receipts, *Transcript([*history, *summary], describe).receipts])
    # If the request goes on after the summary, a repeat of one of its calls must get a notice.
    calls = [call for call in old.noted if call.request == old.request.name]
    return notes.note(list(receipts), view=view, calls=calls[-NOTED_CALLS:])
