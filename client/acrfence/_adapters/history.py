"""A conversation's messages, in terms that every framework shares. DBOS stores `ToolCall` under this module's name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from acrfence._adapters.notes import Note, digest, short_digest
from acrfence._values import exact_json

# Starts the id of a call that was caught up. The effect's id follows, as hex: providers allow 40 characters.
CAUGHT_UP = "caught_"
# What the model is told of a call that was abandoned.
NO_RESULT = "This call has no result: it was held, or cut short, and the conversation went on without it."


@dataclass(frozen=True)
class UserMessage:
    """A user's message, or an event, that the agent answers. `id` is the application's or the framework's, if any."""

    text: str
    id: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """A call as the model wrote it."""

    id: str
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class ModelMessage:
    """What the model wrote in one turn. `note` is the `Turn.note` that was stored with it."""

    calls: Sequence[ToolCall] = ()
    note: Note | None = None


@dataclass(frozen=True)
class ToolResult:
    """The answer to a call. `note` is the `GuardedCall.note` that was stored with it."""

    id: str
    ok: bool = True
    text: str = ""
    note: Note | None = None


@dataclass(frozen=True)
class Summary:
    """Text that may tell the model of calls that it can no longer see.

    `compacts` is for a provider's own summary: the earlier messages stay in the list, but the model is not given them.
    """

    note: Note | None = None
    compacts: bool = False


@dataclass(frozen=True)
class SignedThinking:
    """Goes before a `ModelMessage` ahead of which nothing may be put in.

    Anthropic refuses Claude's thinking if anything earlier has changed. A provider that holds the history up to that
    message would never be sent the addition.
    """


Item = UserMessage | ModelMessage | ToolResult | Summary | SignedThinking
Describe = Callable[[Any], Iterable[Item]]


def arguments_in(text: str | None) -> dict[str, Any]:
    """A call's arguments from the JSON text that the model wrote, which may be broken."""
    try:
        arguments = exact_json.loads(text or "{}")
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}


def message_digest(message: UserMessage) -> str:
    return short_digest(message.id, message.text) if message.id else ""


def mark(text: str, call: ToolCall) -> str:
    """How the fence knows a call in a history that has lost its notes. `text` is the digest of the user's text."""
    return digest(text, call.id, call.tool, call.arguments)


def within(outer: str) -> str:
    """The mark of every call that is nested in one with no effect of its own."""
    return f"within:{outer}"


def caught_id(effect: str) -> str:
    return CAUGHT_UP + effect.replace("-", "")


def caught_effect(call: str) -> str | None:
    parts = re.fullmatch(CAUGHT_UP + r"(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})", call)
    return "-".join(parts.groups()) if parts else None
