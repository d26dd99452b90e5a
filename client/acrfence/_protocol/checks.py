"""A check: the application's function that asks a provider whether an attempt with a lost outcome happened."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from acrfence._errors import ConfigurationError
from acrfence._protocol.offload import in_thread
from acrfence._writes import unwatched

_log = logging.getLogger("acrfence")


@dataclass(frozen=True, slots=True)
class Attempt:
    """The run of a tool whose outcome is unknown.

    `arguments` are as recorded: JSON values, without credentials. `key` is the value that the tool's `key=` parameter
    was given, if it has one. `started` is by the fence's clock.
    """

    tool: str
    effect: str
    arguments: Mapping[str, Any] = field(repr=False)
    key: str | None
    started: datetime


@dataclass(frozen=True, slots=True)
class Happened:
    """The provider has the action. `result` is what the tool would have returned."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class NotHappened:
    """The provider has no trace of the action."""


Finding = Happened | NotHappened | None
Check = Callable[[Attempt], Finding | Awaitable[Finding]]


def run(check: Check, attempt: Attempt, seconds: float) -> Finding:
    """The check's finding, or None if it raises or outlasts `seconds`. It runs in a thread, so that it can be left."""

    def to_the_end() -> Any:
        found = check(attempt)
        return asyncio.run(asyncio.wait_for(found, seconds)) if inspect.isawaitable(found) else found

    try:
        with unwatched():  # What a check sends is no part of an enclosing tool's action.
            found = in_thread(to_the_end, daemon=True).result(seconds)
    except Exception as error:
        return _gave_up(attempt, error)
    return _valid(found, attempt)


async def run_async(check: Check, attempt: Attempt, seconds: float) -> Finding:
    try:
        with unwatched():
            async with asyncio.timeout(seconds):
                found = await asyncio.wrap_future(in_thread(lambda: check(attempt), daemon=True))
                if inspect.isawaitable(found):
                    found = await found
    except Exception as error:
        return _gave_up(attempt, error)
    return _valid(found, attempt)


def _gave_up(attempt: Attempt, error: Exception) -> Finding:
    _log.warning(
        "The check of %s ended with %s, so effect %s stays unknown.", attempt.tool, type(error).__name__, attempt.effect
    )
    return None


def _valid(found: Any, attempt: Attempt) -> Finding:
    if found is None or isinstance(found, Happened | NotHappened):
        return found
    what = f"the class {found.__name__}" if isinstance(found, type) else f"a {type(found).__name__}"
    raise ConfigurationError(
        f"{attempt.tool} was not run: its check returned {what}, and must return Happened(result), NotHappened() or "
        "None."
    )
