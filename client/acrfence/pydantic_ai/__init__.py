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
from pydantic_ai.output import OutputContext

from acrfence._adapters import durable
from acrfence._adapters.guarded_call import not_performed
from acrfence._adapters.notices import REPEAT, without_repeat
from acrfence._errors import FenceError, NoThread
from acrfence._fence import Fence
from acrfence._values import exact_json
from acrfence._values.stored_results import TOOL_RETURN
from acrfence.adapter import (
    KEY,
    Adapter,
    ErrorResult,
    GuardedCall,
    Note,
    OnHold,
    OnRepeat,
    Turn,
    digest,
    summary_note,
    takes_missed_calls,
)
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
    # The messages that the turn's model was to be sent, before any compaction.
    sent: list[ModelMessage] = field(default_factory=list)
    running: dict[str, _Progress] = field(default_factory=dict)
    # Notes that no result could carry, by call, and whether they count only once the model is sent a success.
    unattached: dict[str, tuple[Note, bool]] = field(default_factory=dict)
    # Those of them that count, until a response carries them.
    beside: list[Note] = field(default_factory=list)
    # The notes of output functions, by call. The framework writes their results only as the run ends.
    outputs: dict[str, Note] = field(default_factory=dict)


class FenceCapability(AbstractCapability[Any]):
    """Fences every tool and output function of an agent.

    Args:
        thread: The thread's name, or a function of the `RunContext` that gives it. By default the `conversation_id`.
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call is deferred for approval, where the agent's output type allows that, or is shown
            to the model as an error.
        on_repeat: As for `Fence.thread`.
        catch_up: Before a run's first turn, put back into the history the calls that the model has missed.
    """

    def __init__(
        self,
        fence: Fence,
        *,
        thread: str | Callable[[RunContext[Any]], str] | None = None,
        read_only: Collection[str] = (),
        on_hold: OnHold = "pause",
        on_repeat: OnRepeat | None = None,
        catch_up: bool = True,
    ) -> None:
        choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up}
        self._adapter = Adapter(fence, messages.describe, messages.show, read_only=read_only, **choices)
        self._thread, self._run = thread, _Run()

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return None if self._thread else _UNNAMED + run_id

    def for_agent(self, agent: Any) -> Self:
        schema = agent._output_schema
        if schema.mode != "auto" and schema.text_processor:
            self._refuse_text_function(schema.text_processor.get_output_context(schema))
        return self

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
        model, parameters = request_context.model, request_context.model_request_parameters
        for server in (tool for tool in parameters.native_tools if tool.kind == "mcp_server"):
            self._adapter.refuse_unless_read_only(
                server.id, "the model's provider calls this MCP server", "Give the agent the server as a toolset"
            )
        with suppress(NoThread):  # A run with no thread is refused only if it calls a tool.
            shown = messages.split(request_context.messages)
            turn = run.turn = self._adapter.turn(self._name(ctx), run.stored, shown, notes=run.beside, starts_run=first)
            catches_up = first and takes_missed_calls(model.model_name, model.system)
            if catches_up and await turn.catch_up_async([tool.name for tool in parameters.function_tools]):
                request_context.messages = turn.put_back(shown)
                ctx.messages[:] = turn.put_back(messages.split(ctx.messages))
                # If the model fails, the history that the application is left with has their receipt.
                ctx.messages[-1].metadata = {**(ctx.messages[-1].metadata or {}), KEY: turn.note()}
            run.sent = list(request_context.messages)
            if noticed := turn.noticed:
                request_context.model_request_parameters = replace(
                    parameters,
                    function_tools=[messages.offered(tool, noticed) for tool in parameters.function_tools],
                    output_tools=[messages.offered(tool, noticed) for tool in parameters.output_tools],
                )
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        """Each response carries every receipt so far, so that the newest survives a trimmed history."""
        run = self._run
        if run.turn is None:
            return response
        if request_context.messages != run.sent:  # Compaction comes after every `before_model_request`.
            run.turn.was_sent(messages.split(request_context.messages))
        run.beside = []
        return messages.stamped(response, run.turn.note(whole=not response.tool_calls))

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        history, run = result.all_messages(), self._run
        messages.note_outputs(history, run.outputs)
        beside = [*run.beside, *(note for note, success in run.unattached.values() if not success)]
        with suppress(NoThread):
            turn = self._adapter.turn(self._name(ctx), history, notes=beside, starts_run=False)
            if history and beside:
                history[-1] = messages.stamped(history[-1], turn.note())
            if not isinstance(result.output, DeferredToolRequests):
                self._adapter.finished(turn.receipts)
        return result

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if self._adapter.only_reads(call.tool_name):
            return args
        return _without_repeat(args)

    async def before_output_validate(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        return _without_repeat(output) if output_context.has_function else output

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        place = _last_response(ctx)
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

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """An output function is a tool that ends the run, but no tool hook is called for it."""
        call, tool_def, name = output_context.tool_call, output_context.tool_def, output_context.function_name
        if call is None or tool_def is None:
            self._refuse_text_function(output_context)
            return await handler(output)
        if name is None or self._adapter.only_reads(name):
            return await handler(output)
        if ctx.partial_output:
            raise ModelRetry("The function runs once, when its arguments are complete.")  # A stream skips this part.
        guarded = self._guarded_call(ctx, call, tool_def, _last_response(ctx), name)

        async def run() -> Any:
            try:
                return await handler(output | guarded.revised if isinstance(output, dict) else output)
            except _WRAPPERS as error:
                raise ErrorResult(error, performed=not not_performed(error)) from _unwrapped(error)

        async def fenced() -> Any:
            await guarded.admit_async()
            return guarded.recorded() if guarded.replayed else await guarded.run_async(run)

        try:
            if isinstance(result := await durable.step(name, fenced), _WRAPPERS):
                raise result
        except FenceError as error:
            if guarded.raised:
                raise
            raise ModelRetry(guarded.refusal(error)) from None
        finally:
            if guarded.note:
                self._run.unattached[call.tool_call_id] = guarded.note, False
                self._run.outputs[call.tool_call_id] = guarded.note
        return result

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

    def _refuse_text_function(self, output: OutputContext) -> None:
        if output.has_function:
            self._adapter.refuse_unless_read_only(
                output.function_name or "output",
                "it is given the model's text, with no call",
                "Pass it as a ToolOutput",
            )

    def _name(self, ctx: RunContext[Any]) -> str:
        name = self._thread(ctx) if callable(self._thread) else self._thread
        if self._thread is None and not (ctx.conversation_id or _UNNAMED).startswith(_UNNAMED):
            name = ctx.conversation_id
        return self._adapter.thread(name, _NAME_IT)

    def _guarded_call(
        self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition, place: int | None, function: str = ""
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
            actual=replace(messages.as_call(call), tool=function or call.tool_name),
            by_model=own is not None,
            path=[(name, call.tool_call_id)],
            pauses=(CallDeferred,),
        )

    async def _through(
        self, guarded: GuardedCall, ctx: RunContext[Any], call: ToolCallPart, args: dict[str, Any], handler: Any
    ) -> Any:
        tool = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(call.tool_name)

        async def run() -> Any:
            progress = self._run.running[call.tool_call_id] = _Progress()
            try:
                result = await handler(_validated(ctx, tool, guarded.arguments) if guarded.revised else args)
            except Exception as error:
                if not progress.started or isinstance(error, ApprovalRequired) or not_performed(error):
                    raise ErrorResult(error, performed=False) from None
                if isinstance(error, _WRAPPERS):
                    raise ErrorResult(error) from _unwrapped(error)
                raise
            finally:
                self._run.running.pop(call.tool_call_id, None)
            if progress.error:
                raise ErrorResult(result, performed=not not_performed(progress.error)) from _unwrapped(progress.error)
            return result

        try:
            await guarded.admit_async()
            if guarded.replayed:
                return guarded.recorded(TOOL_RETURN)
            result = await guarded.run_async(run, in_worker=_runs_in_worker(tool))
        except FenceError as error:
            if guarded.raised:
                raise
            if (hold := guarded.pause_for(error)) and _can_pause(ctx):
                raise ApprovalRequired({KEY: hold}) from None
            if guarded.done:
                return guarded.refusal(error)
            raise ToolFailed(guarded.refusal(error)) from None
        if isinstance(result, Exception):
            raise result
        return result


def keep_receipts(history: Sequence[ModelMessage], summary: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The summary, carrying the receipts of the history that it replaces. Never use it for a rewind."""
    if not summary:
        raise ValueError("The summary needs at least one message to carry the receipts.")
    return [*summary[:-1], messages.stamped(summary[-1], summary_note(messages.describe, history, summary))]


def _last_response(ctx: RunContext[Any]) -> int | None:
    return next((at for at in reversed(range(len(ctx.messages))) if ctx.messages[at].kind == "response"), None)


def _without_repeat(arguments: Any) -> Any:
    """Raw arguments are a dict or JSON text. Text that does not parse is left for the framework to refuse."""
    if isinstance(arguments, str) and REPEAT in arguments:
        with suppress(ValueError, AttributeError):
            return exact_json.dumps(without_repeat(exact_json.loads(arguments))).decode()
    return without_repeat(arguments) if isinstance(arguments, dict) else arguments


def _unwrapped(error: BaseException) -> BaseException:
    """The tool's own exception, which its declarations name, from under those that only tell the model of it."""
    while isinstance(error, _WRAPPERS) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _runs_in_worker(tool: Any) -> bool:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return not getattr(tool, "is_async", True)


def _validated(ctx: RunContext[Any], tool: Any, arguments: dict[str, Any]) -> Any:
    return tool.args_validator.validate_python(arguments, context=ctx.validation_context)


def _can_pause(ctx: RunContext[Any]) -> bool:
    def allows(kind: Any) -> bool:
        parts = kind if isinstance(kind, list | tuple) else getattr(kind, "__args__", ())
        return kind is DeferredToolRequests or any(map(allows, parts))

    return ctx.agent is not None and allows(ctx.agent.output_type)
