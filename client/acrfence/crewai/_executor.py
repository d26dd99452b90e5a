"""Wraps CrewAI's executor. Its hooks cannot answer for a tool, and CrewAI swallows their exceptions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from crewai import Agent, Task
from crewai import crew as crew_module
from crewai.agents import agent_executor
from crewai.agents.agent_executor import AgentExecutor
from crewai.lite_agent import LiteAgent
from crewai.utilities.agent_utils import is_inside_event_loop
from crewai.utilities.string_utils import sanitize_tool_name

from acrfence._errors import NoThread
from acrfence._fence import Fence
from acrfence._thread import Scope
from acrfence.adapter import Adapter, digest
from acrfence.crewai import _job as jobs
from acrfence.crewai import _messages as messages
from acrfence.crewai._run import Call, Paused, Run, acts

_RECIPE = "Put @fence.tool on its tools, in a process without fence_crews"

# The newest is last.
adapters: dict[Fence, Adapter] = {}
# The tasks of the crew that last started one here. An agent does not know its crew in a replay.
_tasks: ContextVar[Sequence[Any]] = ContextVar("acrfence.crewai.tasks", default=())
_run: ContextVar[Run | None] = ContextVar("acrfence.crewai.run", default=None)
_call: ContextVar[Call | None] = ContextVar("acrfence.crewai.call", default=None)


def install(adapter: Adapter) -> None:
    adapters.pop(adapter.fence, None)
    adapters[adapter.fence] = adapter
    _wrap_all()


@functools.cache
def _wrap_all() -> None:
    _wrap(AgentExecutor, "invoke", _invoke)
    _wrap(AgentExecutor, "_execute_single_native_tool_call", _call_tool)
    _wrap(agent_executor, "get_llm_response", _ask_model)
    _wrap(crew_module, "prepare_task_execution", _next_task)
    for name in ("execute_sync", "execute_async", "aexecute_sync"):
        _wrap(Task, name, _start_task)
    _wrap(LiteAgent, "_invoke_loop", _start_lite_agent)
    invoke_async = AgentExecutor.invoke_async

    @functools.wraps(invoke_async)
    async def fenced(executor: Any, inputs: dict[str, Any]) -> Any:
        with _attempt(executor, inputs):
            return await invoke_async(executor, inputs)

    AgentExecutor.invoke_async = fenced


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the original function, and then its arguments."""
    own = getattr(owner, name)
    setattr(owner, name, functools.wraps(own)(lambda *given, **named: wrapper(own, *given, **named)))


def _here() -> tuple[Adapter | None, Scope | None]:
    """The adapter whose fence has a block open here, and that block. With none open, the newest adapter."""
    for adapter in reversed(list(adapters.values())):
        if scope := adapter.fence._threads.live:
            return adapter, scope
    return next(reversed(adapters.values()), None), None


def _acting(adapter: Adapter, tools: Any) -> list[str]:
    names = ((sanitize_tool_name(tool.name), tool) for tool in tools or ())
    return [name for name, tool in names if acts(adapter, name, tool)]


def _refuse(adapter: Adapter, tools: Any, problem: str, remedy: str) -> None:
    for name in _acting(adapter, tools):
        adapter.refuse_unless_read_only(name, problem, remedy)


def _next_task(own: Any, crew: Any, *more: Any, **named: Any) -> Any:
    _tasks.set(crew.tasks)
    return own(crew, *more, **named)


def _start_task(own: Any, task: Any, agent: Any = None, *more: Any, **named: Any) -> Any:
    adapter, chosen = _here()[0], agent or task.agent
    if adapter and chosen is not None and not isinstance(chosen, Agent):
        adapter.refuse_unless_read_only(chosen.role, "another framework runs its tools", "Call it from a tool")
    return own(task, agent, *more, **named)


def _start_lite_agent(own: Any, agent: Any, *more: Any, **named: Any) -> Any:
    if adapter := _here()[0]:
        _refuse(adapter, agent.tools, "a LiteAgent has a loop of its own", "Use Agent.kickoff instead")
    return own(agent, *more, **named)


def _invoke(own: Any, executor: Any, inputs: dict[str, Any]) -> Any:
    if is_inside_event_loop():  # CrewAI then returns the coroutine of `invoke_async`.
        return own(executor, inputs)
    with _attempt(executor, inputs):
        return own(executor, inputs)


@contextmanager
def _attempt(executor: Any, inputs: dict[str, Any]) -> Iterator[None]:
    adapter, scope = _here()
    if adapter:
        _check(adapter, scope, executor)
    if adapter is None or scope is None:
        yield
        return
    job, task, history = jobs.Job.of(scope), executor.task, inputs.get("history", [])
    earlier = [messages.as_asked(each, executor.prompt) for each in history] or jobs.before(task, _tasks.get())
    asked = messages.request(jobs.text_of(task) if task else inputs["input"])
    # A history names its requests itself.
    named = [messages.request(job.name)] if job.name and not history else []
    stored = [*named, *earlier, messages.as_asked(asked, executor.prompt)]
    texts = [each["content"] for each in stored if each["role"] == "user"]
    # Tasks that run side by side are in the same turn in every process, so a restart forgets none for the others.
    beside = digest(texts[:-1], *map(jobs.text_of, _tasks.get())) if task and task.async_execution else None
    with job.attempt(scope, key := digest(texts), beside) as (receipts, turn):
        run, outer = Run(adapter, executor, scope.thread, stored, receipts, (turn, key)), _call.get()
        token = _run.set(run)
        try:
            yield
        except Paused:
            runs = {**run.paused, key: run.stored}
            if outer:
                outer.holds += run.holds
                outer.run.paused |= runs
            raise Paused(run.holds, runs) from None
        finally:
            _run.reset(token)
        jobs.hand_on(scope, receipts, run.receipts)


def _check(adapter: Adapter, scope: Scope | None, executor: Any) -> None:
    """Refuse an agent that could act where the fence would not see it."""
    agent, tools = executor.agent, executor.original_tools
    if scope is None and (acting := _acting(adapter, tools)):
        raise NoThread(f"{agent.role} has the tool {acting[0]}, so run it inside `with fence.thread(name):`.")
    if agent.planning_enabled:
        _refuse(adapter, tools, f"{agent.role} plans, and runs each step in a conversation of its own", _RECIPE)
    remote = agent.a2a if isinstance(agent.a2a, list) else [agent.a2a]
    if any(hasattr(each, "endpoint") for each in remote):
        adapter.refuse_unless_read_only("a2a", f"{agent.role} hands work to a remote agent", "Call that from a tool")


def _ask_model(own: Any, **named: Any) -> Any:
    executor, run = named["executor_context"], _run.get()
    if run is None or run.executor is not executor:
        return own(**named)
    if not executor.state.use_native_tools:
        _refuse(run.adapter, executor.original_tools, f"{executor.llm.model} writes its calls as text", _RECIPE)
    if not named.get("tools"):
        return own(**named)
    return run.ask(named["tools"], lambda tools: own(**named | {"tools": tools}))


def _gate(tool: Any, /, **arguments: Any) -> Any:
    return cast(Call, _call.get()).through(tool, arguments)


def _call_tool(own: Any, executor: Any, tool_call: Any) -> Any:
    run, written = _run.get(), messages.as_call(tool_call)
    if run is None or run.executor is not executor:
        if adapter := _here()[0]:
            _refuse(adapter, executor.original_tools, "its executor was started directly", "Use the agent's kickoff")
        return own(executor, tool_call)
    if written is None:
        return own(executor, tool_call)
    if tool := executor._tool_name_mapping.get(written.tool):
        executor._available_functions[written.tool] = functools.partial(_gate, tool)
    token = _call.set(call := Call(run, written))
    try:
        result = own(executor, tool_call)
    finally:
        _call.reset(token)
        if call.holds:
            run.holds += call.holds
            raise Paused(call.holds, {})
    call.finish(result["result"], failed=result.get("tool_failure") is not None)
    return result
