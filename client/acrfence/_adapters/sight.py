"""Memory is what the model can see: where its input and its receipts disagree, as the fence is to be told."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from acrfence._adapters.history import ModelMessage, UserMessage, within
from acrfence._adapters.notes import NotedCall, View, view_in
from acrfence._adapters.transcript import Transcript, WrittenCall

C = TypeVar("C", NotedCall, WrittenCall)

# The most that the fence takes in each list of a position.
_LISTED = 1_000


class Sight:
    """A stored history laid beside the model's input, which filters may have made from it.

    `author` names the agent whose turn it is. `noted_results` says that the framework stores a note with every real
    result, so that one without a note, after a model message with one, was put there by something else.
    """

    def __init__(
        self, stored: Transcript, shown: Transcript, author: str, only_reads: Callable[[str], bool], noted_results: bool
    ) -> None:
        self._stored, self._shown, self._author = stored, shown, author
        self._only_reads, self._noted_results = only_reads, noted_results

    def view(self, redelivered: str, broken_off: Sequence[str], starts_run: bool) -> View:
        """`redelivered` is the digest of a message that has started a run. `broken_off` are more unfinished marks."""
        stored, request = self._stored, self._stored.request
        seen, unfinished = self._marks()
        dropped = self._dropped(starts_run)
        hidden = [effect for effect in self._hidden() if effect not in dropped]
        return View(
            number=stored.turns + 1,
            request=request.name,
            text=request.text,
            message=request.message,
            seen=tuple(seen[-_LISTED:]),
            unfinished=tuple([*unfinished, *(each for each in broken_off if each not in unfinished)][-_LISTED:]),
            dropped=_listed(dropped),
            hidden=_listed(hidden, _LISTED // 2),
            overtaken=self._overtaken(_listed(hidden, _LISTED // 2)),
            waived=_listed(self._waived(redelivered), _LISTED // 2),
        )

    def lost(self) -> list[str]:
        """Effects with receipts, whose results the stored history has lost while keeping their request."""
        intact = {each.name for each in self._shown.requests if each.place is not None and not each.summarised}
        answered = {call: written for call, written in self._in_stored.items() if not written.unanswered}
        calls = [call for call in self._absent(answered) if call.request in intact]
        return list(_listed(_effects(calls), _LISTED // 2))

    def told(self) -> set[NotedCall]:
        """The calls that the model sees, and whose own results have their notes."""
        own = {call for call, written in self._in_stored.items() if written.result and written.result.note}
        return own & self._in_shown.keys()

    @cached_property
    def _in_stored(self) -> dict[NotedCall, WrittenCall]:
        return _pair(self._stored.noted, self._stored.calls)

    @cached_property
    def _in_shown(self) -> dict[NotedCall, WrittenCall]:
        return self._in_stored if self._shown is self._stored else _pair(self._stored.noted, self._shown.calls)

    def _absent(self, present: dict[NotedCall, WrittenCall]) -> list[NotedCall]:
        """This model's calls whose effects no call in `present` stands for. Any agent may have been caught up."""
        there = set(_effects(present))
        own = (
            call
            for call in self._stored.noted
            if call.tool and call.request and (call.caught_up or call.author == self._author)
        )
        return [call for call in own if there.isdisjoint(call.effects)]

    def _marks(self) -> tuple[list[str], list[str]]:
        """The marks of the calls that have no note: those that succeeded, and the others.

        The newest receipt stands for all that the fence was told before it, so earlier turns are left out.
        """
        calls = self._stored.calls
        noted = {*self._in_stored.values(), *(call for call in calls if call.result and call.result.note)}
        first = max((call.turn for call in noted), default=0)
        bare = [call for call in calls if call.turn >= first and call not in noted]
        shown = _pair(bare, self._shown.calls) if bare and self._shown is not self._stored else bare
        seen: list[str] = []
        unfinished: list[str] = []
        for call in bare:
            reads = self._only_reads(call.tool)
            if reads and call.stamped and call.succeeded:
                continue
            filtered = call not in shown and call.request is self._stored.request and not self._summarised
            real = call.succeeded and not (call.stamped and self._noted_results) and not filtered
            (seen if real else unfinished).extend([within(call.mark)] if reads else [call.mark, within(call.mark)])
        return seen, unfinished

    def _dropped(self, starts_run: bool) -> list[str]:
        """The effects of a request whose answer was cut from the history, and of the requests after it."""
        stored, request = self._stored, self._stored.request
        if not starts_run or request.place is None or request.answered or request.summarised or self._returned:
            cut = []
        else:
            absent = self._absent(self._in_stored)
            first = min((call.number for call in absent if call.request == request.name), default=None)
            cut = [] if first is None else [call for call in absent if call.number >= first]
        # Until a receipt has been issued without them, the one that is held still stands for them.
        last = stored.views[-1] if stored.views else View()
        return [*_effects(cut), *(() if self._noted_since(last) else last.dropped)]

    def _hidden(self) -> list[str]:
        """This request's effects that a filter or a retry keeps from the model."""
        calls = [call for call in self._absent(self._in_shown) if call.request == self._stored.request.name]
        if self._summarised:
            calls = [call for call in calls if call.author != self._author]
        return _effects(calls)

    def _overtaken(self, hidden: Sequence[str]) -> tuple[str, ...]:
        # A replay is no later action, so an effect keeps the turn in which it was first noted.
        turns = {effect: call.number for call in reversed(self._stored.noted) for effect in call.effects}
        visible = _effects(call for call, written in self._in_shown.items() if written.succeeded)
        latest = max((turns[effect] for effect in visible), default=0)
        return tuple(effect for effect in hidden if turns[effect] < latest)

    def _waived(self, redelivered: str) -> list[str]:
        stored = self._stored
        if message := redelivered or (self._returned and stored.request.message):
            # A model that was broken off sees its calls and goes on. Plain nodes start again from the first.
            calls = [call for call in stored.noted if call.message == message and (stored.finished or not call.tool)]
            if calls:
                return _effects(calls)
        if not stored.views or (last := stored.views[-1]).request != stored.request.name:
            return []
        answered = set(_effects(self._noted_since(last)))
        return [effect for effect in last.waived if effect not in answered]

    def _noted_since(self, view: View) -> list[NotedCall]:
        return [call for call in self._stored.noted if call.number >= view.number and not call.caught_up]

    @cached_property
    def _returned(self) -> bool:
        """Whether the history ends with a message that the model has answered further up, under the same id."""
        items, message = [item for _, item in self._stored.items], self._stored.request.message
        if not (message and items and isinstance(items[-1], UserMessage)):
            return False
        views = (view_in(item.note) for item in items if isinstance(item, ModelMessage))
        return any(view and view.message == message for view in views)

    @cached_property
    def _summarised(self) -> bool:
        """Whether something in the input may tell of this request's calls. In doubt it does, and a repeat runs."""
        requests, name = self._shown.requests, self._stored.request.name
        places = [at for at, each in enumerate(requests) if each.name == name and each.place is not None]
        since = requests[places[-1] :] if places else requests
        return any(each.summarised or (each.place is not None and each.name != name) for each in since)


def _pair(wanted: Sequence[C], calls: Sequence[WrittenCall]) -> dict[C, WrittenCall]:
    """Finds each wanted call among `calls`, each of which stands for one at most. The closest likeness goes first."""

    def request(call: NotedCall | WrittenCall) -> str:
        return call.request if isinstance(call, NotedCall) else call.request.name

    likenesses: list[Callable[[NotedCall | WrittenCall], Hashable]] = [
        lambda call: (call.tool, call.id, call.arguments, request(call)),
        lambda call: (call.tool, call.id, call.arguments),
        # A filter may shorten the arguments, and a framework may leave the ids out of the model's input.
        lambda call: (call.tool, call.id or object(), request(call)),
        lambda call: (call.tool, call.arguments, request(call)),
        lambda call: (call.tool, call.arguments),
    ]
    pairs: dict[C, WrittenCall] = {}
    for likeness in likenesses:
        if len(pairs) == len(wanted):
            break
        taken, free = set(pairs.values()), dict[Hashable, list[WrittenCall]]()
        for call in calls:
            # Without its id, a call is found only where the input has none: a repeat has an id of its own.
            if call not in taken and (likeness not in likenesses[3:] or not call.id):
                free.setdefault(likeness(call), []).append(call)
        # Trims keep the newest.
        for each in reversed(wanted):
            if each not in pairs and (alike := free.get(likeness(each))):
                pairs[each] = alike.pop()
    return pairs


def _effects(calls: Iterable[NotedCall]) -> list[str]:
    return list(dict.fromkeys(effect for call in calls for effect in call.effects))


def _listed(effects: Sequence[str], most: int = _LISTED) -> tuple[str, ...]:
    return tuple(dict.fromkeys(effects))[-most:]
