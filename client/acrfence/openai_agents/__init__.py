"""OpenAI Agents SDK: `fence_agent(fence, agent)`.

Receipts ride in the history, as `provider_data` on the model's own items. The SDK stores that in sessions and run
states and sends it to no model, so whatever drops an item drops its receipts too. The run's context would not do:
nothing rolls it back with a session.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from agents import Agent, RunContextWrapper, ToolApprovalItem

from acrfence._errors import ConfigurationError
from acrfence._fence import Fence
from acrfence.adapter import KEY, Adapter, OnHold, OnRepeat, summary_note
from acrfence.openai_agents import _items as items
from acrfence.openai_agents._hooks import cover
from acrfence.openai_agents._items import note_of
from acrfence.openai_agents._runs import Fencing

__all__ = ["fence_agent", "hold_of", "keep_receipts"]

A = TypeVar("A", bound=Agent[Any])


def fence_agent(
    fence: Fence,
    agent: A,
    *,
    thread: str | Callable[[RunContextWrapper[Any]], str] | None = None,
    read_only: Collection[str] = (),
    on_hold: OnHold = "pause",
    on_repeat: OnRepeat | None = None,
    catch_up: bool = True,
) -> A:
    """Fences, in place, the function and MCP tools of this agent, and of the agents that it hands off to or calls.

    Args:
        thread: The thread's name, or a function of the run's context that gives it. By default that of the
            `fence.thread(...)` block around the run.
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call interrupts the run for approval, or is shown to the model as an error.
        on_repeat: As for `Fence.thread`.
        catch_up: From each agent's first turn on, give the model the calls that it has missed.
    """
    if not isinstance(agent, Agent):
        raise ConfigurationError(f"A {type(agent).__name__} cannot be fenced. Put @fence.tool on its tools instead.")
    choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up}
    adapter = Adapter(fence, items.describe, items.show, read_only=read_only, noted_results=False, **choices)
    cover(Fencing(adapter, thread), agent)
    return agent


def hold_of(interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """The hold behind an interruption, or None if the tool asked for approval itself."""
    return (note_of(interruption.raw_item) or {}).get("hold")


def keep_receipts(history: Iterable[Any], summary: Sequence[Any]) -> list[Any]:
    """The summary's input items, carrying the receipts of the history that they replace. Never use it for a rewind."""
    if not (summary and isinstance(last := summary[-1], dict) and "role" in last):
        raise ValueError("The summary must end with a message, to carry the receipts.")
    note = summary_note(items.describe, items.with_results(list(history), lambda _: None), summary)
    return [*summary[:-1], {"type": "message", **last, "provider_data": {**last.get("provider_data", {}), KEY: note}}]
