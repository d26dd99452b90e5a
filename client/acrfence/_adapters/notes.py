"""Notes: the versioned form in which adapters keep receipts in a framework's own state.

A note has `receipts` and the receipts that it `replaces`. It may also have `view`, what the model could see when it
wrote a message, and `calls`, which say what effects the model's calls had. `missed` keeps the calls of a catch-up.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from acrfence._errors import ConfigurationError

KEY = "acrfence"
_VERSION = 1
# Starts a marker that is kept among the receipts, but never sent: the model was shown this review's forgotten effects.
SHOWN = "shown:"

Note = Mapping[str, Any]


def digest(*parts: Any) -> str:
    """A short name for these values, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def short_digest(*parts: Any) -> str:
    """For what is compared only within one conversation, and is stored with many of its messages."""
    return digest(*parts)[:16]


@dataclass(frozen=True)
class _Record:
    def stored(self) -> dict[str, Any]:
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values if value}

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        values = ((each.name, stored[each.name]) for each in fields(cls) if each.name in stored)
        known: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in values}
        return cls(**known)


@dataclass(frozen=True)
class View(_Record):
    """What the model could see in one turn. The fields from `seen` to `unreceived` are sent as the position's."""

    # Counts the model's turns in the conversation.
    number: int = 0
    request: str = ""
    # Digests of the request's text, and of that text with the id that its message had.
    text: str = ""
    message: str = ""
    seen: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    summarised: bool = False
    unreceived: tuple[str, ...] = ()
    # The effects of an earlier delivery of this request's message. They are sent with `unreceived`, but unlike those
    # they still count in later turns.
    waived: tuple[str, ...] = ()
    # The provider holds a part of the conversation for which there are no receipts.
    blind: bool = False

    def position(self) -> dict[str, Any]:
        """The `view` of a `Call`."""
        names = ("seen", "failed", "unfinished", "dropped", "hidden", "summarised")
        unreceived = tuple(dict.fromkeys((*self.unreceived, *self.waived)))
        return {name: getattr(self, name) for name in names} | {"unreceived": unreceived}

    def without(self, effects: Iterable[str]) -> Self:
        """The view once these effects have been replayed or caught up."""
        back = set(effects)
        lists: dict[str, Any] = {
            name: tuple(each for each in getattr(self, name) if each not in back)
            for name in ("dropped", "hidden", "unreceived", "waived")
        }
        return replace(self, **lists)

    def lasting(self) -> "View":
        """What later turns need to know, once a receipt has been issued under this view."""
        return View(self.number, self.request, self.text, self.message, waived=self.waived, blind=self.blind)


@dataclass(frozen=True)
class NotedCall(_Record):
    """A call that got a receipt, with its own effect and those nested in it. A plain node's has no `tool`."""

    effects: tuple[str, ...] = ()
    # Digests of the call's id, and of its arguments.
    id: str = ""
    arguments: str = ""
    tool: str = ""
    # As in the view of the call's turn.
    number: int = 0
    request: str = ""
    message: str = ""
    author: str = ""
    caught_up: bool = False


def presentable(held: Iterable[str]) -> list[str]:
    return [receipt for receipt in held if not receipt.startswith(SHOWN)]


def changes(before: Sequence[str], after: Sequence[str]) -> tuple[list[str], list[str]]:
    """The receipts that were added, and those that were dropped."""
    return [each for each in after if each not in before], [each for each in before if each not in after]


def note(
    added: Sequence[str], dropped: Sequence[str] = (), view: View | None = None, calls: Iterable[NotedCall] = ()
) -> dict[str, Any]:
    """Receipts as a framework stores them."""
    return {"v": _VERSION, "receipts": list(added), "replaces": list(dropped), **memory(view, calls)}


def memory(view: View | None, calls: Iterable[NotedCall]) -> dict[str, Any]:
    """The fields of a note apart from its receipts."""
    parts = {"view": view and view.stored(), "calls": [call.stored() for call in calls]}
    return {name: part for name, part in parts.items() if part}


def without_receipts(found: Note) -> dict[str, Any]:
    """For a note whose receipts are read from somewhere else."""
    return note([]) | {name: found[name] for name in ("view", "calls", "missed") if name in found}


def view_in(found: Note | None) -> View | None:
    return View.read(found["view"]) if found and "view" in found else None


def calls_in(notes: Iterable[Note]) -> list[NotedCall]:
    """Oldest first."""
    calls = dict.fromkeys(NotedCall.read(call) for each in notes for call in each.get("calls", ()))
    return sorted(calls, key=lambda call: call.number)


def receipts_in(notes: Iterable[Any]) -> list[str]:
    """The receipts that these notes hold and do not replace, in whatever order they were written."""
    found = checked(notes)
    replaced = {receipt for each in found for receipt in each["replaces"]}
    return list(dict.fromkeys(receipt for each in found for receipt in each["receipts"] if receipt not in replaced))


def checked(notes: Iterable[Any]) -> list[Note]:
    found = [each for each in notes if each is not None]
    if not all(isinstance(each, Mapping) and each.get("v") == _VERSION for each in found):
        raise ConfigurationError("The conversation's receipts were not written by this version of acrfence.")
    return found
