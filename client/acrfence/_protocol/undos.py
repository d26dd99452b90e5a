"""An undo: the application's function that takes back an action which a fork has abandoned."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from acrfence._values import stored_results
from acrfence._values.exact_json import Json

# The annotations under which a parameter can be meant for a Done.
_FOR_DONE = re.compile(r"\b(Done|Any|object|_empty)\b")


@dataclass(frozen=True, slots=True)
class Done:
    """The run of a tool that is to be undone.

    `arguments` are as recorded: JSON values, without credentials or private arguments. `result` is what the tool
    returned. `key` is an idempotency key for the undo's own request. `tool_key` is the one that the tool's `key=`
    parameter was given, if it has one.
    """

    tool: str
    effect: str
    arguments: Mapping[str, Any] = field(repr=False)
    result: Any = field(repr=False)
    key: str
    tool_key: str | None = None


Undo = Callable[[Done], object]


class Tools:
    """What an undo needs of the layers above the protocol. A `Fence` has a subclass that knows its tools."""

    def returned(self, tool: str, stored: Json) -> Any:
        """What the tool returned, from its stored result. Raises Undecodable."""
        return stored_results.read_returned(stored)

    def undoing(self, effect: str) -> AbstractContextManager[None]:
        """Around the undo of this effect."""
        return nullcontext()


def check_undo(undo: Any) -> None:
    """Raises TypeError for a function that could not be called with a Done when the time comes."""
    if inspect.isfunction(undo) and next(iter(inspect.signature(undo).parameters), None) == "self":
        raise TypeError(
            "undo= takes a function or a bound method, not one that still needs its self: the object that acted may "
            'be gone by then. done.arguments["self"] has its identity.'
        )
    if inspect.isgeneratorfunction(undo) or inspect.isasyncgenfunction(undo):
        raise TypeError("undo= cannot take a generator, which does nothing when it is called.")
    try:
        signature = inspect.signature(undo)
        [name] = signature.bind(None).arguments
    except (TypeError, ValueError):
        raise TypeError(f"undo= takes a function whose one argument is a Done, not {undo!r}.") from None
    if not _FOR_DONE.search(str(signature.parameters[name].annotation)):
        raise TypeError(
            f"undo= takes a function whose one argument is a Done, not `{signature.parameters[name]}`. "
            "Read what it needs from done.arguments or done.result."
        )
