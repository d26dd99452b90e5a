"""Puts the fence on an agent: on its tools, and around each turn of its model."""

import functools
import inspect
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard, cast
from weakref import WeakKeyDictionary

from agents import Agent, AgentHooks, FunctionTool, Handoff, RunContextWrapper

from acrfence._adapters import notes
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.notes import View
from acrfence._errors import ConfigurationError
from acrfence.adapter import KEY, Summary, takes_missed_calls, with_repeat
from acrfence.openai_agents import _items as items
from acrfence.openai_agents._items import note_of
from acrfence.openai_agents._runs import Fencing, Run, runs, runs_by_key
from acrfence.openai_agents._tool import GuardedTool, McpErrors, is_fenced

_HARMLESS = ("web_search", "file_search", "tool_search", "code_interpreter", "image_generation")


def cover(fencing: Fencing, agent: Agent[Any]) -> None:
    """Fence the agent and those that it leads to. If any cannot be fenced, none is changed."""
    agents = [each for each in _reachable(agent, []) if not isinstance(each.hooks, _Hooks)]
    tools = [[_fenced(fencing, tool) for tool in each.tools] for each in agents]
    for handoff in (handoff for each in agents for handoff in each.handoffs if _has_callback(handoff)):
        fencing.adapter.refuse_unless_read_only(
            handoff.tool_name, "the handoff runs a callback, which is no tool", "Move what it does into a tool"
        )
    for each, fenced in zip(agents, tools, strict=True):
        each.tools, each.hooks = fenced, _Hooks(fencing, each.hooks or AgentHooks())
        if not hasattr(each, "_is_fenced"):
            each.__class__ = _fenced_class(cast(Any, type(each)))


def _reachable(agent: Any, found: list[Agent[Any]]) -> list[Agent[Any]]:
    if isinstance(agent, Agent) and not any(agent is each for each in found):
        found.append(agent)
        for handoff in agent.handoffs:
            target = getattr(handoff, "_agent_ref", None)
            _reachable(target() if target else handoff, found)
        for tool in agent.tools:
            _reachable(getattr(tool, "_agent_instance", None), found)
    return found


def _fenced(fencing: Fencing, tool: Any) -> Any:
    if isinstance(tool, FunctionTool):
        return tool if is_fenced(tool) else GuardedTool(fencing, tool).fenced
    if tool.name not in _HARMLESS:
        fencing.adapter.refuse_unless_read_only(tool.name, "it is not a function tool", "Write it as one")
    return tool


def _has_callback(handoff: Any) -> TypeGuard[Handoff[Any, Any]]:
    """`handoff()` keeps `on_handoff` only in a closure. A `Handoff` that is made by hand is all callback."""
    if not isinstance(handoff, Handoff):
        return False
    invoke = handoff.on_invoke_handoff
    for function in (invoke, *getattr(invoke, "args", ())):
        if inspect.isfunction(function) and function.__module__ == "agents.handoffs":
            return inspect.getclosurevars(function).nonlocals.get("on_handoff", True) is not None
    return True


@functools.cache
def _fenced_class(kind: Any) -> type:
    """No hook is given the tools that a turn offers. `Agent.clone` keeps the class."""

    async def get_all_tools(agent: Any, run_context: RunContextWrapper[Any]) -> list[Any]:
        if not isinstance(agent.hooks, _Hooks):
            raise ConfigurationError(f"The hooks of {agent.name} were replaced. Set them before fence_agent.")
        for server in agent.mcp_servers:
            if not isinstance(own := getattr(server, "custom_data_extractor", None), McpErrors):
                server.custom_data_extractor = McpErrors(own)
        return agent.hooks.prepare(run_context, await kind.get_all_tools(agent, run_context), _runners_locals())

    return type(kind.__name__, (kind,), {"get_all_tools": get_all_tools, "_is_fenced": True})


def _runners_locals() -> Mapping[str, Any]:
    """The variables of the SDK's function that is running this turn.

    Only they show that a run has a `previous_response_id`, a `conversation_id` or a model of its own.
    """
    frame = inspect.currentframe()
    while frame and not (
        "server_conversation_tracker" in frame.f_code.co_varnames and frame.f_globals["__name__"].startswith("agents.")
    ):
        frame = frame.f_back
    return frame.f_locals if frame else {}


@dataclass
class _Prepared:
    """What the runner has made ready for the model's next turn."""

    # This turn's own copies, whose schemas a notice may change.
    tools: list[FunctionTool] = field(default_factory=list)
    # The SDK's record of a conversation that OpenAI holds, if this is one.
    held: Any = None
    model: Any = None


_prepared: WeakKeyDictionary[RunContextWrapper[Any], _Prepared] = WeakKeyDictionary()


class _Hooks(AgentHooks[Any]):
    def __init__(self, fencing: Fencing, own: AgentHooks[Any]) -> None:
        self._fencing, self._own = fencing, own

    def prepare(self, context: RunContextWrapper[Any], tools: list[Any], runner: Mapping[str, Any]) -> list[Any]:
        """The turn's tools, with those of MCP servers fenced too."""
        model = getattr(runner.get("run_config"), "model", None)
        prepared = _prepared[context] = _Prepared([], runner.get("server_conversation_tracker"), model)
        tools = [_fenced(self._fencing, tool) for tool in tools]
        for at, tool in enumerate(tools):
            if isinstance(tool, FunctionTool) and tool._agent_instance is None:
                tools[at] = object.__new__(type(tool))  # `copy.copy` would check and copy the schema in every turn.
                vars(tools[at]).update(vars(tool))
                prepared.tools.append(tools[at])
        return tools

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]) -> None:
        if late := [tool.name for tool in agent.tools if isinstance(tool, FunctionTool) and not is_fenced(tool)]:
            raise ConfigurationError(f"{late[0]} was added to {agent.name} after fence_agent, so it is not fenced.")
        adapter, thread, run = self._fencing.adapter, self._fencing.name(context), runs.get(context)
        prepared = _prepared.get(context, _Prepared())
        input_items[:] = items.answered(input_items)
        if run is None or run.ended:
            given = items.so_far(context.turn_input, input_items)
            stored = items.with_results(given, partial(adapter.unstored, thread))
            stored[:0] = self._held_by_provider(prepared.held, thread, given, input_items)
            run = runs[context] = runs_by_key[self._fencing.run_key(context)] = Run(stored, context.usage)
        run.give_back()
        run.stored += items.results_of(run.calls, input_items)
        # A provider that holds the history is sent only what is new, and its model sees the whole.
        turn = adapter.turn(
            thread, run.stored, None if prepared.held else list(input_items), starts_run=run.turn is None
        )
        missed, model = [], prepared.model or agent.model
        if (run.turn is None or run.handed_off) and takes_missed_calls(model, getattr(model, "model", None)):
            # Each agent is shown the calls of its own tools.
            missed = await turn.catch_up_async([tool.qualified_name for tool in prepared.tools])
        first, run.turn, run.calls, run.handed_off = run.turn is None, turn, [], False
        if first or missed or not prepared.held:
            # The SDK sends this very list. It stores none of it, so the next item's note keeps the missed calls.
            input_items[:] = turn.put_back(input_items)
        noticed = turn.noticed
        for tool in (tool for tool in prepared.tools if not noticed.isdisjoint((tool.name, tool.qualified_name))):
            tool.params_json_schema = with_repeat(tool.params_json_schema, strict=tool.strict_json_schema)
        self._fencing.progress(context, notes.note(turn.receipts))
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    def _held_by_provider(self, held: Any, thread: str, given: list[Any], sent: list[Any]) -> list[Summary]:
        """Stands for the part of the conversation that only OpenAI has, unless the input carries its receipts.

        Without them the run is blind: it cannot show a rewind, so a repeat of an earlier action gets a notice.
        """
        if held is None or not (held.previous_response_id or held.conversation_id):
            return []
        resumed = items.is_a_delta(sent)
        if not resumed and any(map(note_of, given)):
            return []
        previous = None if resumed or held.conversation_id else held.previous_response_id
        kept = previous and self._fencing.adapter.unstored(thread, previous)
        # A retry follows the same response, and so answers the same request. Nothing else shows that a run is one.
        start = View(request=notes.digest(previous or secrets.token_hex(16)), text="held", blind=True)
        return [Summary(kept or notes.note([], view=start))]

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        run = runs[context]
        written = [item for item in response.output if item.type in (items.CALL, "message")]
        run.calls = [item for item in written if item.type == items.CALL]
        if turn := run.turn:
            for item in written:
                note = turn.note(whole=not run.calls, with_missed=item is written[0])
                item.provider_data = {**(items.get(item, "provider_data") or {}), KEY: note}
            if response.response_id and not run.calls:  # For a run that has it as its `previous_response_id`.
                self._fencing.adapter.keep_unstored(turn.thread, response.response_id, turn.note(whole=True))
        run.stored += written
        await self._own.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, agent: Any, source: Any) -> None:
        if run := runs.get(context):
            run.handed_off = True
        cover(self._fencing, agent)  # A handoff that was made by hand names its agent only now.
        await self._own.on_handoff(context, agent, source)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._own.on_end(context, agent, output)
        if frame := CallFrame.around(self._fencing.adapter.fence):
            frame.take_receipts(notes.receipts_in(frame.runs.pop(id(context.usage), (None, []))[1]))

    async def on_start(self, context: Any, agent: Any) -> None:
        """An application may give a second run the context of the first."""
        if (run := runs_by_key.get(self._fencing.run_key(context))) and not run.handed_off:
            run.ended = True
        await self._own.on_start(context, agent)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self._own.on_tool_end(context, agent, tool, result)
