"""One function tool, with the fence in front of it."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _SYNC_FUNCTION_TOOL_MARKER, _FailureHandlingFunctionToolInvoker
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from acrfence._adapters import durable, notes
from acrfence._adapters.history import arguments_in
from acrfence._adapters.notices import without_repeat
from acrfence._errors import FenceError
from acrfence._values import exact_json
from acrfence.adapter import (
    KEY,
    ErrorResult,
    GuardedCall,
    Note,
    ToolCall,
)
from acrfence.openai_agents import _items as items
from acrfence.openai_agents._items import note_of, stamp
from acrfence.openai_agents._runs import Fencing, runs

# Seconds that a permit taken while checking for a hold waits for its tool, which a guardrail may stop.
_UNUSED_SECONDS = 5
# The attribute of a ToolContext that says that an MCP server marked the call's result as an error.
_MCP_ERROR = "_acrfence_mcp_error"


class McpErrors:
    """An MCP server's `custom_data_extractor`. Nowhere else does the SDK tell an error's text from a result."""

    def __init__(self, own: Callable[[Any], Any] | None) -> None:
        self._own = own

    def __call__(self, data: Any) -> Any:
        setattr(data.run_context, _MCP_ERROR, bool(data.is_error))
        return self._own(data) if self._own else None


def is_fenced(tool: FunctionTool) -> bool:
    return isinstance(getattr(tool.custom_data_extractor, "__self__", None), GuardedTool)


class GuardedTool:
    def __init__(self, fencing: Fencing, tool: FunctionTool) -> None:
        self._fencing, self._tool, self._invoke = fencing, tool, tool.on_invoke_tool
        self._admitted: dict[tuple[str, str], tuple[GuardedCall, FenceError | None]] = {}
        self._finished: WeakKeyDictionary[ToolContext[Any], tuple[str, Note | None, list[Any]]] = WeakKeyDictionary()
        self._exempt = tool._agent_instance is not None or fencing.adapter.only_reads(tool.qualified_name)
        self._in_worker = getattr(tool.on_invoke_tool, _SYNC_FUNCTION_TOOL_MARKER, False)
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
        calls = runs[context].calls if context in runs else []
        call = next((each for each in calls if each.call_id == call_id), None)
        text = call.arguments if call else exact_json.dumps(arguments).decode()
        if (
            await evaluate_function_tool_approval(self._tool, context, self._for_tool(text), call_id)
        ).outcome != "invoke":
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
        runs[context].admitted.append(partial(self._unused, key))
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
                running = partial(self._run, context, text, guarded)
                result = await guarded.run_async(running, in_worker=self._in_worker)
            except FenceError as error:
                if guarded.raised:
                    raise
                return guarded.refusal(error), False, guarded.note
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

    def _for_tool(self, text: str, revised: Mapping[str, Any] | None = None) -> str:
        """The arguments that the tool gets. Unless they must change, they stay as the model spelt them."""
        given = arguments_in(text)
        own = (given if self._exempt else without_repeat(given)) | dict(revised or {})
        return text if own == given else exact_json.dumps(own).decode()

    async def _run(self, context: ToolContext[Any], text: str, guarded: GuardedCall) -> Any:
        try:
            result = await self._invoke(context, self._for_tool(text, guarded.revised))
        except ModelBehaviorError as error:
            if error.message.partition(":")[0] == f"Invalid JSON input for tool {context.tool_name}":
                raise ErrorResult(error, performed=False) from None
            raise
        if getattr(context, _MCP_ERROR, False):
            raise ErrorResult(result)
        return result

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
            actual=ToolCall(written.id, self._tool.qualified_name, arguments_in(text)),
            by_model=note is not None,
            path=[self._place(call)],
            exempt=self._exempt,
        )
