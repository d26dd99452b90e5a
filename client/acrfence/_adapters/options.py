"""How one adapter is set up."""

import threading
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Literal

from acrfence._adapters.history import Describe
from acrfence._adapters.missed import Show
from acrfence._adapters.notes import Note
from acrfence._errors import ConfigurationError, OnRepeat
from acrfence._fence import Fence
from acrfence._protocol.declarations import check_on_repeat

OnHold = Literal["pause", "error"]

# Calls whose notes an adapter keeps until the conversation shows that the model saw their results.
_UNSTORED_CALLS = 10_000


class Options:
    """What `Adapter` is made with.

    Args:
        describe: Says what one of the framework's messages holds.
        show: Makes the framework's messages for a missed call and its result.
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        asks_first: Tools that pause only before they act, and so may run again after a pause.
        on_hold: Whether a held call pauses the run, or is shown to the model as an error.
        on_repeat: As for `Fence.thread`. By default that of the block around the run, if there is one.
        catch_up: Whether the model is shown the effects that it has missed.
        noted_results: Whether the framework stores each call's note with its result. If so, a result that lacks one
            is taken for a placeholder.
    """

    def __init__(
        self,
        fence: Fence,
        describe: Describe,
        show: Show,
        *,
        read_only: Collection[str] = (),
        asks_first: Collection[str] = (),
        on_hold: OnHold = "pause",
        on_repeat: OnRepeat | None = None,
        catch_up: bool = True,
        noted_results: bool = True,
    ) -> None:
        if not isinstance(fence, Fence):
            raise TypeError(f"The first argument must be a Fence, not {type(fence).__name__}.")
        if on_hold not in ("pause", "error"):
            raise ConfigurationError(f"on_hold must be 'pause' or 'error', not {on_hold!r}.")
        if not isinstance(catch_up, bool):
            raise ConfigurationError(f"catch_up must be True or False, not {catch_up!r}.")
        check_on_repeat(on_repeat)
        self.fence, self.on_hold, self._on_repeat, self.catch_up = fence, on_hold, on_repeat, catch_up
        self.describe, self.show, self.noted_results = describe, show, noted_results
        self._read_only, self._asks_first = _patterns("read_only", read_only), _patterns("asks_first", asks_first)
        self._unstored: dict[tuple[str, str], Note] = {}
        self._lock = threading.Lock()

    @property
    def on_repeat(self) -> OnRepeat | None:
        scope = self.fence._threads.live
        return self._on_repeat or (scope.thread._on_repeat if scope else None)

    def refuse_unless_read_only(self, name: str, problem: str, remedy: str) -> None:
        """For a way to act that the fence cannot stand in front of."""
        if not self.only_reads(name):
            raise ConfigurationError(
                f"{name} cannot be fenced: {problem}. {remedy}, or if it changes nothing, name it in read_only."
            )

    def only_reads(self, tool: str) -> bool:
        """Whether `read_only` names the tool, here or on its decorator."""
        return tool in self.fence._read_only or any(fnmatchcase(tool, pattern) for pattern in self._read_only)

    def asks_first(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self._asks_first)

    def keep_unstored(self, thread: str, call: str, note: Note) -> None:
        """Keep, for as long as this object lasts, a note that could not be stored with its result."""
        with self._lock:
            self._unstored[thread, call] = note
            if len(self._unstored) > _UNSTORED_CALLS:
                del self._unstored[next(iter(self._unstored))]

    def unstored(self, thread: str, call: str) -> Note | None:
        return self._unstored.get((thread, call))


def _patterns(option: str, names: Collection[str]) -> tuple[str, ...]:
    patterns = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"{option}= takes the names of tools, as strings.")
    return patterns
