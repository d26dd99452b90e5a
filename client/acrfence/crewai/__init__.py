"""CrewAI: `fence_crews(fence)` once, and then each job inside `with fence.thread(name):`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from acrfence._errors import ConfigurationError
from acrfence._fence import Fence
from acrfence.adapter import Adapter, OnHold, OnRepeat
from acrfence.crewai import _executor as executor
from acrfence.crewai import _messages as messages
from acrfence.crewai._run import SAVED_VERSION, Paused, resumed

__all__ = ["Paused", "fence_crews", "resuming"]


def fence_crews(
    fence: Fence,
    *,
    read_only: Collection[str] = (),
    on_hold: OnHold = "pause",
    on_repeat: OnRepeat | None = None,
    catch_up: bool = True,
) -> None:
    """Fences the tools of every CrewAI agent in this process, since CrewAI copies agents and makes some of its own.

    With several fences, a job belongs to the one whose `thread` block is around it.

    Args:
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call ends the job with `Paused`, or is shown to the model as an error.
        on_repeat: As for `Fence.thread`.
        catch_up: When a task starts or is tried again, give the model the calls that it has missed.
    """
    choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up}
    executor.install(Adapter(fence, messages.describe, messages.show, read_only=read_only, **choices))


@contextmanager
def resuming(saved: Mapping[str, Any]) -> Iterator[None]:
    """Around a job that is started again after `Paused`: its paused task goes on from the very call that was held."""
    if not isinstance(saved, Mapping) or saved.get("v") != SAVED_VERSION:
        raise ConfigurationError("resuming() takes the `saved` of a Paused, as this version of acrfence wrote it.")
    token = resumed.set(dict(saved["runs"]))
    try:
        yield
    finally:
        resumed.reset(token)
