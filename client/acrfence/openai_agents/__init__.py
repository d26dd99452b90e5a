"""OpenAI Agents SDK: `fence_agent(fence, agent)`.

Receipts ride in the history, as `provider_data` on the model's own items. The SDK stores that in sessions and run
states and sends it to no model, so whatever drops an item drops its receipts too. The run's context would not do:
nothing rolls it back with a session.
"""

import asyncio
import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import Agent, AgentHooks, FunctionTool, ModelBehaviorError, RunContextWrapper, ToolApprovalItem
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _FailureHandlingFunctionToolInvoker
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from acrfence._adapters import durable, notes
from acrfence._adapters.frames import CallFrame
from acrfence._errors import ConfigurationError, FenceError
from acrfence._fence import Fence
from acrfence._values import exact_json
from acrfence.adapter import KEY, Adapter, ErrorResult, GuardedCall, Note, OnHold, ToolCall, Turn, summary_note
from acrfence.openai_agents import _items as items
from acrfence.openai_agents._items import note_of, stamp

__all__ = ["fence_agent", "hold_of", "keep_receipts"]

A = TypeVar("A", bound=Agent[Any])

_NAME_IT = "Run the agent inside `with fence.thread(name):`, or pass thread= to fence_agent."
_HARMLESS = ("web_search", "file_search", "tool_search", "code_interpreter", "image_generation")
# Seconds that a permit taken while checking for a hold waits for its tool, which a guardrail may stop.
_UNUSED_SECONDS = 5


def fence_agent(
    fence: Fence,
    agent: A,
    *,
    thread: str | Callable[[RunContextWrapper[Any]], str] | None = None,
    read_only: Collection[str] = (),
    on_hold: OnHold = "pause",
    catch_up: bool = False,
) -> A:
    """Fences, in place, the function tools of this agent and of those that it hands off to or uses as tools.

    Args:
        thread: The thread's name, or a function of the run's context that gives it. By default that of the
            `fence.thread(...)` block around the run.
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call interrupts the run for approval, or is shown to the model as an error.
        catch_up: From each agent's first turn on, give the model the calls that it has missed.
    """
    options: dict[str, Any] = {"read_only": read_only, "on_hold": on_hold, "catch_up": catch_up}
    fencing = _Fencing(Adapter(fence, items.describe, items.show, noted_results=False, **options), thread)
    agents = [each for each in _reachable(agent, []) if not isinstance(each.hooks, _Hooks)]
    tools = [[fencing.fenced(tool) for tool in each.tools] for each in agents]
    for each, fenced in zip(agents, tools, strict=True):
        each.tools, each.hooks = fenced, _Hooks(fencing, each.hooks or AgentHooks())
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


def _reachable(agent: Any, found: list[Agent[Any]]) -> list[Agent[Any]]:
    if isinstance(agent, Agent) and not any(agent is each for each in found):
        found.append(agent)
        for handoff in agent.handoffs:
            target = getattr(handoff, "_agent_ref", None)
            _reachable(target() if target else handoff, found)
        for tool in agent.tools:
            _reachable(getattr(tool, "_agent_instance", None), found)
    return found


@dataclass(eq=False)
class _Run:
    """`stored` is the history as no filter has changed it, and `calls` are those of the latest turn."""

    stored: list[Any]
    usage: object
    turn: Turn | None = None
    calls: list[Any] = field(default_factory=list)
    handed_off: bool = False
    ended: bool = False
    admitted: list[Callable[[], None]] = field(default_factory=list)

    def give_back(self) -> None:
        while self.admitted:
            self.admitted.pop()()


@dataclass
class _Fencing:
    adapter: Adapter
    thread: str | Callable[[RunContextWrapper[Any]], str] | None

    def name(self, context: RunContextWrapper[Any]) -> str:
        return self.adapter.thread(self.thread(context) if callable(self.thread) else self.thread, _NAME_IT)

    def fenced(self, tool: Any) -> Any:
        if isinstance(tool, FunctionTool):
            return tool if _is_fenced(tool) else _Tool(self, tool).fenced
        if tool.name in _HARMLESS or self.adapter.only_reads(tool.name):
            return tool
        raise ConfigurationError(f"{tool.name} is not a function tool, so it cannot be fenced. Is it read_only?")

    def run_key(self, context: RunContextWrapper[Any]) -> object:
        """The hooks at a run's start and end get other context objects, which share only the run's usage."""
        frame = CallFrame.around(self.adapter.fence)
        return id(context.usage), frame and frame.scope.prefix

    def progress(self, context: RunContextWrapper[Any], note: Note) -> None:
        """Keep a subagent's note for `on_end`."""
        if frame := CallFrame.around(self.adapter.fence):
            frame.runs.setdefault(id(context.usage), (context.usage, []))[1].append(note)


_runs: WeakKeyDictionary[RunContextWrapper[Any], _Run] = WeakKeyDictionary()
_runs_by_key: WeakValueDictionary[object, _Run] = WeakValueDictionary()


class _Hooks(AgentHooks[Any]):
    def __init__(self, fencing: _Fencing, own: AgentHooks[Any]) -> None:
        self._fencing, self._own = fencing, own

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]) -> None:
        if late := [tool.name for tool in agent.tools if self._fencing.fenced(tool) is not tool]:
            raise ConfigurationError(f"{late[0]} was added to {agent.name} after fence_agent, so it is not fenced.")
        adapter, thread, run = self._fencing.adapter, self._fencing.name(context), _runs.get(context)
        input_items[:] = items.answered(input_items)
        if run is None or run.ended:
            stored = items.with_results(
                items.so_far(context.turn_input, input_items), partial(adapter.unstored, thread)
            )
            run = _runs[context] = _runs_by_key[self._fencing.run_key(context)] = _Run(stored, context.usage)
        run.give_back()
        run.stored += items.results_of(run.calls, input_items)
        turn = adapter.turn(thread, run.stored, list(input_items), starts_run=run.turn is None)
        missed = []
        if run.turn is None or run.handed_off:  # Each agent is shown the calls of its own tools.
            tools = [tool.qualified_name for tool in agent.tools if isinstance(tool, FunctionTool)]
            missed = await turn.catch_up_async(tools)
        first, run.turn, run.calls, run.handed_off = run.turn is None, turn, [], False
        if first or missed or not items.is_a_delta(input_items):
            # The SDK sends this very list. It stores none of it, so the next item's note keeps the missed calls.
            input_items[:] = turn.put_back(input_items)
        self._fencing.progress(context, notes.note(turn.receipts))
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        run = _runs[context]
        written = [item for item in response.output if item.type in (items.CALL, "message")]
        run.calls = [item for item in written if item.type == items.CALL]
        if turn := run.turn:
            for item in written:
                note = turn.note(whole=not run.calls, with_missed=item is written[0])
                item.provider_data = {**(items.get(item, "provider_data") or {}), KEY: note}
        run.stored += written
        await self._own.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, agent: Any, source: Any) -> None:
        if run := _runs.get(context):
            run.handed_off = True
        await self._own.on_handoff(context, agent, source)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._own.on_end(context, agent, output)
        if frame := CallFrame.around(self._fencing.adapter.fence):
            frame.take_receipts(notes.receipts_in(frame.runs.pop(id(context.usage), (None, []))[1]))

    async def on_start(self, context: Any, agent: Any) -> None:
        """An application may give a second run the context of the first."""
        if (run := _runs_by_key.get(self._fencing.run_key(context))) and not run.handed_off:
            run.ended = True
        await self._own.on_start(context, agent)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self._own.on_tool_end(context, agent, tool, result)


def _is_fenced(tool: FunctionTool) -> bool:
    return isinstance(getattr(tool.custom_data_extractor, "__self__", None), _Tool)


class _Tool:
    def __init__(self, fencing: _Fencing, tool: FunctionTool) -> None:
        self._fencing, self._tool, self._invoke = fencing, tool, tool.on_invoke_tool
        self._admitted: dict[tuple[str, str], tuple[GuardedCall, FenceError | None]] = {}
        self._finished: WeakKeyDictionary[ToolContext[Any], tuple[str, Note | None, list[Any]]] = WeakKeyDictionary()
        self._exempt = tool._agent_instance is not None or fencing.adapter.only_reads(tool.qualified_name)
        self.fenced = fenced = copy.copy(tool)
        if isinstance(invoker := fenced.on_invoke_tool, _FailureHandlingFunctionToolInvoker):
            # Beneath the SDK's handler, which makes an exception into text that could not be told from a success.
            self._invoke, invoker._invoke_tool_impl = invoker._invoke_tool_impl, self.invoke
        else:
            fenced.on_invoke_tool = self.invoke
        fenced.custom_data_extractor = self.finish
        if callable(tool.needs_approval) or (self._pauses and not tool.needs_approval):
            fenced.needs_approval = self.needs_approval

    @property
    def _pauses(self) -> bool:
        return self._fencing.adapter.on_hold == "pause" and not self._exempt

    async def needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        """The SDK can pause only here, so the fence is asked now, and its verdict is kept for `invoke`."""
        calls = _runs[context].calls if context in _runs else []
        call = next((each for each in calls if each.call_id == call_id), None)
        text = call.arguments if call else exact_json.dumps(arguments).decode()
        if (await evaluate_function_tool_approval(self._tool, context, text, call_id)).outcome != "invoke":
            return True
        # A workflow that is recovered must take the same course, so there the fence is asked inside the tool's step.
        if call is None or not self._pauses or durable.in_workflow():
            return False
        guarded, key = self._guarded_call(context, call, text), self._place(call)
        if key in self._admitted:
            return False
        stopped = None
        try:
            await guarded.admit_async()
        except FenceError as error:
            if hold := guarded.pause_for(error):
                stamp(call, hold=hold)
                return True
            stopped = error
        self._admitted[key] = guarded, stopped
        _runs[context].admitted.append(partial(self._unused, key))
        asyncio.get_running_loop().call_later(_UNUSED_SECONDS, self._unused, key)
        return False

    def _unused(self, key: tuple[str, str]) -> None:
        if admitted := self._admitted.pop(key, None):
            admitted[0].give_back()

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        call = context.tool_call or {"call_id": context.tool_call_id}
        admitted = self._admitted.pop(self._place(call), None)
        guarded, stopped = admitted or (self._guarded_call(context, call, text), None)

        async def fenced() -> tuple[Any, bool, Note | None]:
            try:
                if admitted is None:
                    await guarded.admit_async()
                if stopped:
                    raise stopped
                if guarded.replayed:
                    return guarded.recorded(), True, guarded.note
            except FenceError as error:
                return guarded.refusal(error), False, guarded.note
            revised = (
                exact_json.dumps(exact_json.loads(text or "{}") | guarded.revised).decode() if guarded.revised else text
            )
            result = await guarded.run_async(partial(self._run, context, revised))
            if isinstance(result, ModelBehaviorError):
                raise result
            return result, True, guarded.note

        try:
            result, returned, note = await (fenced() if self._exempt else durable.step(self._tool.name, fenced))
        except BaseException:
            self._finished[context] = guarded.thread, guarded.note, []
            raise
        self._finished[context] = guarded.thread, note, [result] if returned else []
        if not returned:
            setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # An error need not fit the tool's output schema.
        return result

    async def _run(self, context: ToolContext[Any], text: str) -> Any:
        try:
            return await self._invoke(context, text)
        except ModelBehaviorError as error:
            if error.message.partition(":")[0] == f"Invalid JSON input for tool {context.tool_name}":
                raise ErrorResult(error, performed=False) from None
            raise

    async def finish(self, data: Any) -> Any:
        """Called with the output that the model will get. If a guardrail replaced it, the call is not remembered."""
        own = self._tool.custom_data_extractor
        extracted = own(data) if own else None
        extracted = await extracted if inspect.isawaitable(extracted) else extracted
        context = data.tool_context
        thread, note, returned = self._finished.pop(context, ("", None, []))
        if returned and returned[0] is not data.output:
            note, returned = None, []
        call, key = context.tool_call, items.output_key(context.tool_call, data.raw_item["output"])
        if note_of(call) and (note or not returned):
            stamp(call, answer=key, **({"result": note} if note else {}))
        if note is None:
            return extracted
        # A session may have stored the call before it ran.
        self._fencing.adapter.keep_unstored(thread, key, note)
        self._fencing.progress(context, note)
        return {**(extracted or {}), KEY: {name: note[name] for name in ("effect", "replayed")}}

    def _place(self, call: Any) -> tuple[str, str]:
        call_id = items.get(call, "call_id")
        return (note_of(call) or {}).get("turn") or notes.digest(call_id, items.get(call, "arguments")), call_id

    def _guarded_call(self, context: RunContextWrapper[Any], call: Any, text: str) -> GuardedCall:
        written, note = items.as_call(call), note_of(call)
        return self._fencing.adapter.turn(self._fencing.name(context), [], written=note).call(
            written,
            self._tool.params_json_schema,
            actual=ToolCall(written.id, self._tool.qualified_name, items.arguments_in(text)),
            by_model=note is not None,
            path=[self._place(call)],
            exempt=self._exempt,
        )
