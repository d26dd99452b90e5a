"""The stored forms of the core's values. Existing rows hold them, so none may change."""

from typing import Any, NamedTuple

from fence.core.arguments.match_index import Shapes
from fence.core.ranges import Ranges
from fence.core.types import Answer, Memory, Notice, State


class ThreadRow(NamedTuple):
    id: int
    name: str
    family: int
    effects: int
    restored: list[int]
    forked: list[int]
    rewound: list[int]
    shapes: Shapes
    reviewed: bool
    nearby: list[int]  # slots answered in the call's innermost turn, or for the same action in its block


def stored_memory(memory: Memory) -> list[Any]:
    """Four members, or six if the caller was told of any effect."""
    stored = [memory.remembered.bounds, memory.held.bounds, memory.forked.bounds, sorted(memory.pending)]
    if not (memory.secondhand or memory.notices):
        return stored
    notices = sorted(memory.notices, key=lambda notice: (notice.answer, notice.slots.bounds))
    return [*stored, memory.secondhand.bounds, [[getattr(part, "bounds", part) for part in each] for each in notices]]


def memory_from(stored: list[Any]) -> Memory:
    remembered, held, forked, pending, *told = stored
    secondhand, notices = told or ((), ())
    return Memory(
        Ranges(tuple(remembered)), Ranges(tuple(held)), Ranges(tuple(forked)), frozenset(pending),
        secondhand=Ranges(tuple(secondhand)), notices=frozenset(map(_notice_from, notices)),
    )  # fmt: skip


def _notice_from(stored: list[Any]) -> Notice:
    answer, request, about, slots, runs, needs_value, abandoned = stored
    return Notice(answer, request, about, Ranges(tuple(slots)), runs, needs_value, Ranges(tuple(abandoned)))


def answer_from(row: dict[str, Any]) -> Answer:
    report = State(row["report"]) if row["report"] else None
    return Answer(row["id"], row["slot"], row["replayed"], report, memory_from(row["memory"]), row["mark"])
