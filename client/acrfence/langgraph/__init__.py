"""LangGraph and LangChain: `FenceMiddleware` for agents, `FenceToolNode`, and `fence_node` and `fence_task`."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeVar, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.func import task
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command

from acrfence._adapters.notices import noticed_tools
from acrfence._adapters.transcript import Transcript
from acrfence._errors import ConfigurationError
from acrfence._fence import Fence
from acrfence.adapter import KEY, Adapter, OnHold, OnRepeat
from acrfence.langgraph import _model_node as model_node
from acrfence.langgraph import _nodes as nodes
from acrfence.langgraph._calls import ToolCalls
from acrfence.langgraph._conversation import describe
from acrfence.langgraph._model import ModelCall, show
from acrfence.langgraph._state import FenceState, Receipts
from acrfence.langgraph._tools import for_model, refuse_hosted

__all__ = ["FenceMiddleware", "FenceState", "FenceToolNode", "Receipts", "fence_node", "fence_task"]

F = TypeVar("F", bound=Callable[..., Any])
_Output = ToolMessage | Command[Any]


class _AgentState(AgentState[Any], FenceState):
    pass


class FenceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Fences every tool of an agent. List it last, so that it sees each retry and the final arguments.

    Args:
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        asks_first: Tools that call `interrupt()` only before they act, and so may run again after a pause.
        on_hold: Whether a held call interrupts the graph, or is shown to the model as an error.
        on_repeat: As for `Fence.thread`.
        catch_up: Before a run's first turn, put back into the conversation the calls that the model has missed.
    """

    state_schema = _AgentState

    def __init__(
        self,
        fence: Fence,
        *,
        read_only: Collection[str] = (),
        asks_first: Collection[str] = (),
        on_hold: OnHold = "pause",
        on_repeat: OnRepeat | None = None,
        catch_up: bool = True,
    ) -> None:
        choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up}
        self._adapter = Adapter(fence, describe, show, read_only=read_only, asks_first=asks_first, **choices)
        self._calls = ToolCalls(self._adapter, "messages", self)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        if (call := self._model_call(request)) is None:
            return handler(request)
        return _response(call, handler(_request(request, call, call.input())))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> Any:
        if (call := self._model_call(request)) is None:
            return await handler(request)
        return _response(call, await handler(_request(request, call, await call.input_async())))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Output]) -> _Output:
        return self._calls.wrap(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Output]]
    ) -> _Output:
        return await self._calls.wrap_async(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._adapter.finished(state.get(KEY) or ())

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self.after_agent(state, runtime)

    def _model_call(self, request: ModelRequest[Any]) -> ModelCall | None:
        refuse_hosted(self._adapter, request.model, request.tools)
        tools = [tool.name for tool in request.tools if isinstance(tool, BaseTool)]
        return ModelCall.of(self._adapter, request.state["messages"], request.messages, tools, request.model)


def _request(request: ModelRequest[Any], call: ModelCall, messages: list[Any]) -> ModelRequest[Any]:
    return request.override(messages=messages, tools=for_model(request.tools, call.noticed))


def _response(call: ModelCall, response: ModelResponse[Any]) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    messages, writes = call.finish(response.result, may_insert=True)
    response = replace(response, result=messages)
    return ExtendedModelResponse(response, Command(update=writes)) if writes else response


class FenceToolNode(ToolNode):
    """A `ToolNode` whose tools are fenced. It takes `ToolNode`'s options, and `FenceMiddleware`'s.

    The model is caught up if its node goes through `model_node`. `catch_up=True` makes it an error if it does not.
    """

    def __init__(
        self,
        fence: Fence,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        read_only: Collection[str] = (),
        asks_first: Collection[str] = (),
        on_hold: OnHold = "pause",
        on_repeat: OnRepeat | None = None,
        catch_up: bool | None = None,
        **options: Any,
    ) -> None:
        choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up in (None, True)}
        adapter = Adapter(fence, describe, show, read_only=read_only, asks_first=asks_first, **choices)
        calls = ToolCalls(adapter, options.get("messages_key", "messages"))
        calls.lacks_model_node = catch_up is True
        outer, outer_async = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)

        def wrap(request: ToolCallRequest, handler: Any) -> Any:
            fenced = functools.partial(calls.wrap, handler=handler)
            return outer(request, fenced) if outer else fenced(request)

        async def wrap_async(request: ToolCallRequest, handler: Any) -> Any:
            fenced = functools.partial(calls.wrap_async, handler=handler)
            return await (outer_async(request, fenced) if outer_async else fenced(request))

        only_sync = outer and not outer_async  # ToolNode then uses the sync wrapper for async runs too.
        super().__init__(tools, wrap_tool_call=wrap, awrap_tool_call=None if only_sync else wrap_async, **options)
        self._calls = calls

    def for_model(self, messages: Sequence[Any]) -> list[BaseTool]:
        """The tools to bind for a turn after these messages. One that has a notice there takes `acrfence_repeat`."""
        read = Transcript(convert_to_messages(messages), describe)
        noticed = noticed_tools(call for call in read.calls if call.request is read.request)
        return for_model(list(self.tools_by_name.values()), noticed)

    def model_node(self, node: F) -> F:
        """Wraps the node that calls the model with these tools, and returns `{"messages": ...}`.

        The messages in its state then have the calls that the model has missed, and a result for each abandoned one.
        """
        if self._calls.messages_key != "messages":
            raise ConfigurationError("model_node needs the conversation under the state's key 'messages'.")
        self._calls.lacks_model_node = False
        return cast(F, model_node.wrapped(self._calls.adapter, list(self.tools_by_name), node))


def fence_node(fence: Fence, *, on_repeat: OnRepeat | None = None) -> Callable[[F], F]:
    """Runs a node in its graph's thread, so that the `@fence.tool` functions that it calls carry receipts.

    The graph's state must include `FenceState`. A `Held` that leaves the node interrupts the graph.
    `on_repeat` is as for `Fence.thread`.
    """
    adapter = Adapter(fence, describe, show, on_repeat=on_repeat)
    return lambda node: _within(node, lambda: nodes.in_node(adapter))


def fence_task(fence: Fence, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """LangGraph's `@task`, with its options, for a task that calls `@fence.tool` functions.

    Its receipts are cached with its result, and join those of the `fence.thread(...)` block that calls it.
    """
    if not isinstance(fence, Fence):
        raise TypeError(f"The first argument must be a Fence, not {type(fence).__name__}.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        fenced = task(**options)(_within(function, lambda: nodes.in_task(fence)))

        def start(*args: Any, **kwargs: Any) -> Any:
            return nodes.unwrapped(fence, lambda: fenced(*args, **kwargs))

        return functools.wraps(function)(start)

    return decorate


def _within(function: F, enter: Callable[[], AbstractContextManager[nodes.Finish]]) -> F:
    def fenced(*args: Any, **kwargs: Any) -> Any:
        with enter() as finish:
            return finish(function(*args, **kwargs))

    async def fenced_async(*args: Any, **kwargs: Any) -> Any:
        with enter() as finish:
            return finish(await function(*args, **kwargs))

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A fenced node must return its update, not yield it.")
    return cast(F, functools.wraps(function)(fenced_async if nodes.is_async(function) else fenced))
