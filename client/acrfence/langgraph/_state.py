"""Receipts in a graph's state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langgraph.types import Command, Send
from typing_extensions import TypedDict

from acrfence._adapters import notes
from acrfence._adapters.notes import KEY, Note
from acrfence._errors import ConfigurationError

_VERSION = 1

# By receipt: the format's version `v`, the `graph` that got it, and the receipts that it `replaces`. A subgraph gives
# its parent only its final state, so `outer` names those of the parent's that its earlier receipts replaced.
# An entry may also have a note's `view` and `calls`.
Entries = dict[str, dict[str, Any]]


def merge(old: Entries, new: Entries) -> Entries:
    entries = {**(old or {}), **(new or {})}
    if any(not isinstance(entry, dict) or entry.get("v") != _VERSION for entry in entries.values()):
        raise ConfigurationError(f"The state's {KEY!r} was not written by this version of acrfence.")
    replaced = {receipt for entry in entries.values() for receipt in (*entry["replaces"], *entry["outer"])}
    return {receipt: entry for receipt, entry in entries.items() if receipt not in replaced}


Receipts = Annotated[Entries, merge]


class FenceState(TypedDict):
    """Mix into a graph's state. A dataclass or pydantic state takes the field `acrfence: Receipts` instead."""

    acrfence: NotRequired[Receipts]


def entry(graph: str, replaces: Sequence[str], outer: Sequence[str]) -> dict[str, Any]:
    return {"v": _VERSION, "graph": graph, "replaces": list(replaces), "outer": list(outer)}


def with_memory(entries: Entries, memory: Mapping[str, Any]) -> Entries:
    """Only the last entry gets it. A catch-up has an entry for each effect, and the next call replaces them all."""
    last = next(reversed(entries), None)
    return {receipt: {**each, **memory} if receipt == last else each for receipt, each in entries.items()}


def as_notes(entries: Entries) -> list[Note]:
    return [notes.note(list(entries)), *map(notes.without_receipts, entries.values())]


def with_update(output: Any, entries: Entries) -> Any:
    """A node's or a tool's output, which now also writes the receipts."""
    if output is None:
        return {KEY: entries}
    if isinstance(output, dict):
        return {**output, KEY: {**(output.get(KEY) or {}), **entries}}
    if isinstance(output, Command) and (output.update is None or isinstance(output.update, dict)):
        return replace(output, update=with_update(output.update, entries))
    if isinstance(output, Command) and output.graph is not None:
        return replace(output, update=[*output._update_as_tuples(), (KEY, entries)])
    if isinstance(output, Send):
        return Command(update={KEY: entries}, goto=output)
    return [*(output if isinstance(output, list | tuple) else [output]), Command(update={KEY: entries})]
