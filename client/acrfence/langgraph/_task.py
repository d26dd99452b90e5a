"""The running node and the run around it, as LangGraph's config shows them."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.errors import ParentCommand
from langgraph.types import Command, interrupt

from acrfence._adapters.notes import KEY, Note, digest
from acrfence.langgraph._state import Entries, entry

NAME_IT = 'Pass config={"configurable": {"thread_id": ...}}.'


@dataclass
class Run:
    """One `invoke` or `stream` of a graph. None of this is checkpointed."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    caught_up: bool = False
    # What the run's first turn found to be redelivered or cut. None until there has been one.
    opening: list[Note] | None = None


_runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()


class Task:
    """The running node."""

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config.get("configurable", {})
        self.thread = self._config.get("thread_id")
        self.namespace: str = self._config.get("checkpoint_ns", "")
        self._graph = self.namespace.rpartition("|")[0]
        self._checkpoints: Mapping[str, str] = self._config.get("checkpoint_map") or {}
        self._loop = self._root = _loop(self._config)
        while self._root and (outer := _loop(self._root.config["configurable"])):
            self._root = outer
        self.run, self.root_run = (
            _runs.setdefault(each, Run()) if each else Run() for each in (self._loop, self._root)
        )

    @property
    def is_nested(self) -> bool:
        return bool(self._graph)

    @property
    def is_checkpointed(self) -> bool:
        return bool(self._root and self._root.checkpointer)

    @property
    def author(self) -> str:
        """The names of the nodes that lead to this graph."""
        return _names(self._graph)

    @property
    def given(self) -> Any:
        """The input of the outermost graph: None, or a `Command`, when it was resumed."""
        return self._root and self._root.input

    @property
    def input_name(self) -> str:
        """Names the latest input of the outermost graph. A resume or time travel keeps the name."""
        if not self.is_checkpointed:
            return self.root_run.name
        return str(self._root.checkpoint["versions_seen"].get("__start__", {}).get("__start__"))

    def read(self, key: str) -> Any:
        """None if the graph has no such channel. Read directly, since a node's input may be narrower, or a `Send`."""
        try:
            return self._config["__pregel_read"](key, False)
        except KeyError:
            return None

    def state(self) -> dict[str, Any]:
        keys = [key for key in self._loop.channels if key != KEY and not key.startswith(("__", "branch:", "join:"))]
        return dict(self._config["__pregel_read"](keys, False))

    def takes_one_write(self, key: str) -> bool:
        return isinstance(self._loop.channels.get(key), LastValue)

    def entries(self) -> Entries | None:
        """None if the graph has no such channel."""
        try:
            return dict(self._config["__pregel_read"](KEY, False) or {})
        except KeyError:
            return None

    def new_entries(self, added: Sequence[str], dropped: Sequence[str], held: Entries) -> Entries:
        """The entries of the added receipts. In a subgraph, `outer` gathers the parent's that they replace."""
        outer: dict[str, None] = {}
        for receipt in dropped if self._graph else ():
            ours = receipt in held and held[receipt]["graph"] == self._graph
            outer.update(dict.fromkeys(held[receipt]["outer"] if ours else [receipt]))
        return {receipt: entry(self._graph, dropped, list(outer)) for receipt in added}

    def path_below(self, within: str) -> list[tuple[str, str]]:
        """A (turn, call) pair for each node from `within` down to this one. The nodes of one superstep share a turn."""
        parts = self.namespace.split("|")
        first = len(within.split("|")) if within and self.namespace.startswith(f"{within}|") else 0
        return [
            (self._checkpoints.get("|".join(parts[:depth])) or "graph", digest(parts[depth]))
            for depth in range(first, len(parts))
            if ":" in parts[depth]
        ]

    def turn(self, message: AIMessage | None) -> str:
        calls = [(call["id"], call["name"], repr(call["args"])) for call in message.tool_calls] if message else []
        return digest((message and message.id) or self._checkpoints.get(self._graph), calls)

    def claim(self, raised: ParentCommand) -> Command[Any]:
        """A graph inside a tool ends the tool by commanding this one. That is the tool's result."""
        command = raised.args[0]
        if command.graph not in (self.namespace, _names(self.namespace)):
            raise raised
        return replace(command, graph=None)


def pause(hold: dict[str, Any]) -> NoReturn:
    """Interrupt the graph. Only the fence lifts a hold, so the values that earlier resumes gave are skipped."""
    while True:
        interrupt(hold)


def _names(namespace: str) -> str:
    return "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())


def _loop(configurable: Mapping[str, Any]) -> Any:
    """The loop that runs a graph. Nothing else tells a node what the run's input was, or that the run is a new one."""
    call = configurable.get("__pregel_call")
    return call and call.keywords["schedule_task"].__self__
