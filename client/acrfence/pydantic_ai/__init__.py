"""Pydantic AI: `Agent(..., capabilities=[FenceCapability(fence)])`."""

import copy
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    ModelRequestNode,
    RunContext,
    ToolDefinition,
    UserPromptNode,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturn

from acrfence._adapters import durable
from acrfence._adapters.guarded_call import not_performed
from acrfence._errors import FenceError, NoThread
from acrfence._fence import Fence
from acrfence._values.stored_results import TOOL_RETURN
from acrfence.adapter import KEY, Adapter, ErrorResult, GuardedCall, Note, OnHold, Turn, digest, summary_note
from acrfence.pydantic_ai import _messages as messages

__all__ = ["FenceCapability", "keep_receipts"]

# Marks a conversation id that was made up for one run. A retry would get another, and so miss the earlier effects.
_UNNAMED = "unnamed-"
_WRAPPERS = (ModelRetry, ToolFailed, ToolFailedError, ToolRetryError)
_NAME_IT = "Pass conversation_id= to the run, or thread= to FenceCapability."


@dataclass
class _Progress:
    started: bool = False
    error: Exception | None = None


@dataclass
class _Run:
    # The history before any processor has trimmed it, and the turn that the model is taking.
    stored: list[ModelMessage] = field(default_factory=list)
    turn: Turn | None = None
    running: dict[str, _Progress] = field(default_factory=dict)
    # Notes that no result could carry, by call, and whether they count only once the model is sent a success.
    unattached: dict[str, tuple[Note, bool]] = field(default_factory=dict)
    # Those of them that count, until a response carries them.
    beside: list[Note] = field(default_factory=list)


class FenceCapability(AbstractCapability[Any]):
    """Fences every tool of an agent.

    Args:
        thread: The thread's name, or a function of the `RunContext` that gives it. By default the `conversation_id`.
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call is deferred for approval, where the agent's output type allows that, or is shown
            to the model as an error.
        catch_up: Before a run's first turn, put back into the history the calls that the model has missed.
    """

    def __init__(
        self,
        fence: Fence,
        *,
        thread: str | Callable[[RunContext[Any]], str] | None = None,
        read_only: Collection[str] = (),
        on_hold: OnHold = "pause",
        catch_up: bool = False,
    ) -> None:
        self._adapter = Adapter(
            fence, messages.describe, messages.show, read_only=read_only, on_hold=on_hold, catch_up=catch_up
        )
        self._thread, self._run = thread, _Run()

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return None if self._thread else _UNNAMED + run_id

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        mine = copy.copy(self)
        mine._run = _Run()
        return mine

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Reads the history and the newest results before any processor can trim them."""
        if isinstance(node, UserPromptNode) and node.user_prompt is not None and node.deferred_tool_results is None:
            ctx.messages.extend(messages.closing(ctx.messages))
        run, sent = self._run, [node.request] if isinstance(node, ModelRequestNode) else []
        succeeded = {part.tool_call_id for part in messages.returns(sent) if part.outcome == "success"}
        run.beside += [note for call, (note, success) in run.unattached.items() if call in succeeded or not success]
        run.unattached.clear()
        run.stored = [*ctx.messages, *sent]
        return node

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        run, first = self._run, self._run.turn is None
        with suppress(NoThread):  # A run with no thread is refused only if it calls a tool.
            shown = messages.split(request_context.messages)
            turn = run.turn = self._adapter.turn(self._name(ctx), run.stored, shown, notes=run.beside, starts_run=first)
            tools = [tool.name for tool in request_context.model_request_parameters.function_tools]
            if first and await turn.catch_up_async(tools):
                request_context.messages = turn.put_back(shown)
                ctx.messages[:] = turn.put_back(messages.split(ctx.messages))
                # If the model fails, the history that the application is left with has their receipt.
                ctx.messages[-1].metadata = {**(ctx.messages[-1].metadata or {}), KEY: turn.note()}
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        """Each response carries every receipt so far, so that the newest survives a trimmed history."""
        if self._run.turn is None:
            return response
        self._run.beside = []
        return messages.stamped(response, self._run.turn.note(whole=not response.tool_calls))

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        history, run = result.all_messages(), self._run
        beside = [*run.beside, *(note for note, success in run.unattached.values() if not success)]
        with suppress(NoThread):
            turn = self._adapter.turn(self._name(ctx), history, notes=beside, starts_run=False)
            if history and beside:
                history[-1] = messages.stamped(history[-1], turn.note())
            if not isinstance(result.output, DeferredToolRequests):
                self._adapter.finished(turn.receipts)
        return result

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        place = next((at for at in reversed(range(len(ctx.messages))) if ctx.messages[at].kind == "response"), None)
        guarded = self._guarded_call(ctx, call, tool_def, place)

        async def fenced() -> tuple[Any, Note | None]:
            return await self._through(guarded, ctx, call, args, handler), guarded.note

        try:
            result, note = await (
                fenced() if self._adapter.only_reads(call.tool_name) else durable.step(call.tool_name, fenced)
            )
        except Exception as error:
            if guarded.note:
                self._run.unattached[call.tool_call_id] = guarded.note, False
            if isinstance(error, ApprovalRequired) and KEY in (error.metadata or {}) and place is not None:
                messages.note_hold(ctx.messages[place])
            raise
        if note is None:
            return result
        result = result if isinstance(result, ToolReturn) else ToolReturn(result)
        if not isinstance(result.metadata, dict | None):
            self._run.unattached[call.tool_call_id] = note, True
            return result
        return replace(result, metadata={**(result.metadata or {}), KEY: note})

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """The last of these hooks to run. If another one stopped the call, the tool never started."""
        self._run.running.get(call.tool_call_id, _Progress()).started = True
        return args

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """The first of these hooks to run. Another may turn the error into a result, which is no success."""
        self._run.running.get(call.tool_call_id, _Progress()).error = error
        raise error

    def _name(self, ctx: RunContext[Any]) -> str:
        name = self._thread(ctx) if callable(self._thread) else self._thread
        if self._thread is None and not (ctx.conversation_id or _UNNAMED).startswith(_UNNAMED):
            name = ctx.conversation_id
        return self._adapter.thread(name, _NAME_IT)

    def _guarded_call(
        self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition, place: int | None
    ) -> GuardedCall:
        asked: Any = None if place is None else ctx.messages[place]
        written = asked and (asked.metadata or {}).get(KEY)
        turn = self._adapter.turn(self._name(ctx), ctx.messages[:place], notes=self._run.beside, written=written)
        parts = asked.tool_calls if asked else []
        calls = [(each.tool_call_id, each.tool_name, each.args_as_json_str()) for each in parts]
        name = digest(asked and (asked.provider_response_id, asked.timestamp.timestamp()), calls)
        own = next((each for each in parts if each.tool_call_id == call.tool_call_id), None)
        return turn.call(
            messages.as_call(own or call),
            tool_def.parameters_json_schema,
            actual=messages.as_call(call),
            by_model=own is not None,
            path=[(name, call.tool_call_id)],
            pauses=(CallDeferred,),
        )

    async def _through(
        self, guarded: GuardedCall, ctx: RunContext[Any], call: ToolCallPart, args: dict[str, Any], handler: Any
    ) -> Any:
        try:
            await guarded.admit_async()
            if guarded.replayed:
                return guarded.recorded(TOOL_RETURN)
        except FenceError as error:
            if (hold := guarded.pause_for(error)) and _can_pause(ctx):
                raise ApprovalRequired({KEY: hold}) from None
            raise ToolFailed(guarded.refusal(error)) from None
        progress = self._run.running[call.tool_call_id] = _Progress()

        async def run() -> Any:
            try:
                result = await handler(_revised(ctx, call, guarded) if guarded.revised else args)
            except Exception as error:
                if not progress.started or isinstance(error, ApprovalRequired) or not_performed(error):
                    raise ErrorResult(error, performed=False) from None
                if isinstance(error, _WRAPPERS):
                    raise ErrorResult(error) from _unwrapped(error)
                raise
            if progress.error:
                raise ErrorResult(result, performed=not not_performed(progress.error)) from _unwrapped(progress.error)
            return result

        try:
            result = await guarded.run_async(run)
        finally:
            self._run.running.pop(call.tool_call_id, None)
        if isinstance(result, Exception):
            raise result
        return result


def keep_receipts(history: Sequence[ModelMessage], summary: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The summary, carrying the receipts of the history that it replaces. Never use it for a rewind."""
    if not summary:
        raise ValueError("The summary needs at least one message to carry the receipts.")
    return [*summary[:-1], messages.stamped(summary[-1], summary_note(messages.describe, history, summary))]


def _unwrapped(error: BaseException) -> BaseException:
    """The tool's own exception, which its declarations name, from under those that only tell the model of it."""
    while isinstance(error, _WRAPPERS) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _revised(ctx: RunContext[Any], call: ToolCallPart, guarded: GuardedCall) -> Any:
    tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
    validator = tools[call.tool_name].args_validator
    return validator.validate_python(call.args_as_dict() | guarded.revised, context=ctx.validation_context)


def _can_pause(ctx: RunContext[Any]) -> bool:
    def allows(kind: Any) -> bool:
        parts = kind if isinstance(kind, list | tuple) else getattr(kind, "__args__", ())
        return kind is DeferredToolRequests or any(map(allows, parts))

    return ctx.agent is not None and allows(ctx.agent.output_type)
