"""Google ADK: `App(..., plugins=[FencePlugin(fence)])`."""

import inspect
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext

from acrfence._adapters import notes
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.guarded_call import HOLD
from acrfence._errors import FenceError
from acrfence._fence import Fence
from acrfence._values import stored_results
from acrfence._values.stored_results import ADK_RESULT
from acrfence.adapter import KEY, Adapter, ErrorResult, MissedCall, OnHold, OnRepeat, ToolCall
from acrfence.adk import _events as events
from acrfence.adk import _models as models
from acrfence.adk._events import ResultWithActions
from acrfence.adk._session import Place, Run

__all__ = ["FencePlugin"]

# ADK's own tools that only steer the run or read.
_STEERING = {"transfer_to_agent", "exit_loop", "finish_task", "set_model_response", "load_artifacts", "load_memory"}
_ACTIONS = ("transfer_to_agent", "escalate", "skip_summarization")

# The calls that a plugin has seen, and that their tools' gates must fence.
_expected: "WeakKeyDictionary[ToolContext, FencePlugin]" = WeakKeyDictionary()


class _Gate:
    """Stands in for one tool's `run_async`.

    Between a plugin's two callbacks, other callbacks may change the arguments, answer in the tool's place or turn its
    error into a result. Only here is it certain what ran. In a runner without the plugin, the gate does nothing.
    """

    def __init__(self, tool: BaseTool) -> None:
        own = vars(tool).get("run_async")
        self.tool = tool
        self.own: Any = own.own if isinstance(own, _Gate) else own

    async def __call__(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        run = self.own or type(self.tool).run_async.__get__(self.tool)
        if plugin := _expected.pop(tool_context, None):
            return await _Call(plugin._adapter, self.tool, args, tool_context).through(run)
        return await run(args=args, tool_context=tool_context)


class FencePlugin(BasePlugin):  # type: ignore[misc,unused-ignore]
    """Fences every tool of every agent in an app.

    Args:
        read_only: Names or globs of tools that change nothing themselves, and run without asking the fence.
        on_hold: Whether a held call asks for a confirmation, or is shown to the model as an error.
        on_repeat: As for `Fence.thread`.
        catch_up: From an agent's first turn on, give the model the calls that it has missed.
    """

    def __init__(
        self,
        fence: Fence,
        *,
        read_only: Collection[str] = (),
        on_hold: OnHold = "pause",
        on_repeat: OnRepeat | None = None,
        catch_up: bool = True,
    ) -> None:
        super().__init__(name=KEY)
        choices: dict[str, Any] = {"on_hold": on_hold, "on_repeat": on_repeat, "catch_up": catch_up}
        self._adapter = Adapter(
            fence, events.describe, events.show, read_only=read_only, noted_results=False, **choices
        )

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        models.refuse_unfenced(self._adapter, invocation_context.agent)
        Run.start(invocation_context)

    async def before_agent_callback(self, *, agent: Any, callback_context: CallbackContext) -> None:
        """An agent that is started again, as by a node's retry, is caught up again."""
        models.refuse_unfenced(self._adapter, agent)  # A workflow's agents are not all known when the run starts.
        place = Place(self._adapter, callback_context)
        place.run.inputs.pop(place.author, None)

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        place = Place(self._adapter, callback_context)
        first, turn = place.author not in place.run.inputs, place.next_turn(llm_request)
        model = getattr(callback_context.get_invocation_context().agent, "canonical_model", None)
        held, missed = turn.receipts, []
        if first and models.can_be_caught_up(model, llm_request):
            missed = await turn.catch_up_async(list(llm_request.tools_dict), place.path, _can_be_shown)
        llm_request.contents = turn.put_back(llm_request.contents)
        models.prepare(self._adapter, model, llm_request, turn.noticed)
        for each in missed:
            if isinstance(recorded := events.recorded(each), ResultWithActions):
                callback_context.state.update(recorded.state)
        if missed:
            # A callback cannot add events, so the note keeps the missed calls.
            _, dropped = notes.changes(held, turn.receipts)
            note = turn.note(with_missed=True) | {"replaces": dropped, "replayed": True, "call": None}
            place.store[place.key("caught up")] = note

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        function = getattr(tool, "func", None)
        if tool.name in _STEERING and (function or type(tool)).__module__.startswith("google.adk."):
            return None
        live = tool_context.get_invocation_context().live_request_queue is not None
        if live and inspect.isasyncgenfunction(function) and not self._adapter.only_reads(tool.name):
            return {"error": f"{tool.name} was not run: a streaming tool cannot be fenced, so it must be read-only."}
        gate = vars(tool).get("run_async")
        if not (isinstance(gate, _Gate) and gate.tool is tool):
            vars(tool)["run_async"] = _Gate(tool)
        _expected[tool_context] = self
        return None

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        frame, stored = CallFrame.around(self._adapter.fence), invocation_context.session.events
        if frame and stored and stored[-1].is_final_response() and not stored[-1].error_code:
            frame.take_receipts(notes.receipts_in(frame.runs.pop(invocation_context.session.id, {}).values()))


class _Call:
    """One tool call. Its note goes under one key for each place in a turn, so that parallel calls do not collide."""

    def __init__(self, adapter: Adapter, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> None:
        self._tool, self._context, self._id = tool, context, context.function_call_id or ""
        self._place = place = Place(adapter, context)
        event, calls = events.asking(context.session.events, self._id)
        index = next((at for at, call in enumerate(calls) if call.id == self._id), 0)
        self._state_key, self._turn = place.key(index), place.turn_of(event, self._id)
        written = [(call.id, call.name, call.args) for call in calls]
        name = (
            notes.digest(event.id, written) if event else notes.digest(context.invocation_id, context.function_call_id)
        )
        actual = ToolCall(self._id, tool.name, args)
        self.guarded = self._turn.call(
            events.as_call(calls[index]) if event else actual,
            _schema(tool),
            actual=actual,
            by_model=event is not None,
            path=[*place.path, (name, self._id)],
            place=place.name(self._state_key),
            exempt=isinstance(tool, AgentTool) and tool.include_plugins,
        )

    async def through(self, run: Any) -> Any:
        guarded, confirmation = self.guarded, self._context.tool_confirmation
        if confirmation and not confirmation.confirmed and _is_hold(self._context):
            return {"error": "This tool call is rejected."}
        try:
            await guarded.admit_async()
            if guarded.replayed:
                return self._restore(guarded.recorded(ADK_RESULT, {ADK_RESULT: ResultWithActions}))
            before = dict(self._context.actions.state_delta)
            return await guarded.run_async(lambda: self._run(run), lambda result: self._encode(result, before))
        except FenceError as error:
            if guarded.raised:
                raise
            return self._refuse(error)
        finally:
            note = notes.note(guarded.held, guarded.dropped) | guarded.label | {"call": self._id}
            if guarded.added:
                self._place.store[self._state_key] = note | guarded.memory()
            if self._turn.revises and self._id in self._context.actions.requested_tool_confirmations:
                # Another process may resume the call, and could not know what the model was shown.
                self._place.store[self._state_key] = note | {"view": self._turn.note().get("view", {}), "paused": True}

    async def _run(self, run: Any) -> Any:
        tool, actions = self._tool, self._context.actions
        result = await run(args=self.guarded.arguments, tool_context=self._context)
        if self._id in actions.requested_tool_confirmations or self._id in actions.requested_auth_configs:
            raise ErrorResult(result, performed=False)
        if events.is_error(result):
            invalid = str(result.get("error")).startswith(f"Invoking `{tool.name}()` failed ")
            raise ErrorResult(result, performed=not (invalid and isinstance(tool, FunctionTool)))
        return result

    def _refuse(self, error: FenceError) -> dict[str, Any]:
        # ADK pauses a call only once, and never inside an AgentTool.
        if not (self._place.in_agent_tool or self._context.tool_confirmation) and (
            hold := self.guarded.pause_for(error)
        ):
            self._context.request_confirmation(hint=hold["message"], payload=hold)
            self._context.actions.skip_summarization = True
        return {"result" if self.guarded.done else "error": self.guarded.refusal(error)}

    def _encode(self, result: Any, before: dict[str, Any]) -> Any:
        """What the tool did to the session is part of its result, since a rewind undoes that too."""
        actions = self._context.actions
        changes = actions.state_delta.items()
        state = {key: value for key, value in changes if key not in before or before[key] is not value}
        # A rewind leaves the user's and the app's state alone, so a replay must not set that back.
        state = {key: value for key, value in state.items() if not key.startswith((f"{KEY}:", "user:", "app:"))}
        steering = {name: value for name in _ACTIONS if (value := getattr(actions, name))}
        if state or steering:
            result = stored_results.Custom(ADK_RESULT, {"result": result, "state": state, "steering": steering})
        return stored_results.write(result)

    def _restore(self, recorded: Any) -> Any:
        if not isinstance(recorded, ResultWithActions):
            return recorded
        result, state, steering = recorded
        self._context.state.update(state)
        for name in _ACTIONS:
            if name in steering:
                setattr(self._context.actions, name, steering[name])
        return result


def _can_be_shown(missed: MissedCall) -> bool:
    """Only a tool call can steer the run, so the model must make that call again."""
    recorded = events.recorded(missed)
    return not (isinstance(recorded, ResultWithActions) and recorded.steering.keys() - {"skip_summarization"})


def _is_hold(context: ToolContext) -> bool:
    """Whether the confirmation that was asked for was the fence's, rather than the tool's own."""
    for event in reversed(context.session.events):
        if asked := event.actions.requested_tool_confirmations.get(context.function_call_id):
            return isinstance(asked.payload, dict) and asked.payload.get("type") == HOLD
    return False


def _schema(tool: BaseTool) -> dict[str, Any] | None:
    """Without a schema the fence goes by names and values, so a tool that has none is still fenced."""
    with suppress(Exception):
        declared = tool._get_declaration()
        schema = declared.parameters_json_schema or declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
        return dict(schema)
    return None
