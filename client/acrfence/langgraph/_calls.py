"""A node's tool calls, each taken through the fence."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from acrfence._adapters.frames import CallFrame
from acrfence._adapters.notes import KEY
from acrfence._adapters.notices import without_repeat
from acrfence._errors import ConfigurationError, FenceError
from acrfence._values import stored_results
from acrfence.adapter import Adapter, ErrorResult, ToolCall
from acrfence.langgraph import _results as results
from acrfence.langgraph import _state as state
from acrfence.langgraph import _tools as tools
from acrfence.langgraph._conversation import Conversation, as_call
from acrfence.langgraph._deepagents import runs_fenced_subagent
from acrfence.langgraph._task import NAME_IT, Task, pause

_Output = ToolMessage | Command[Any]

# The frameworks' own tools that only read, or write to the graph's state, by the module that defines them.
_HARMLESS = {
    "langchain.agents.middleware.todo": ("write_todos",),
    "deepagents.middleware.filesystem": ("ls", "read_file", "glob", "grep"),
}


class ToolCalls:
    """Fences a node's tool calls. Under `middleware`, receipts go to a parent only when the graph has finished."""

    def __init__(self, adapter: Adapter, messages_key: str, middleware: Any = None) -> None:
        self.adapter, self.messages_key, self.middleware = adapter, messages_key, middleware
        # True while a `FenceToolNode` that is to catch up has no model node to do it in.
        self.lacks_model_node = False

    def only_reads(self, request: ToolCallRequest) -> bool:
        name, function = request.tool_call["name"], getattr(request.tool, "func", None)
        return self.adapter.only_reads(name) or name in _HARMLESS.get(getattr(function, "__module__", ""), ())

    def wrap(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Output]) -> _Output:
        if invalid := self._invalid(request):
            return invalid
        call = _Call(self, request)

        def run() -> Any:
            try:
                return call.checked(handler(call.request()))
            except ParentCommand as command:
                return call.task.claim(command)

        try:
            call.guarded.admit()
            return call.replay() if call.guarded.replayed else call.finish(call.guarded.run(run, call.encode))
        except Exception as error:
            return call.after_error(error)

    async def wrap_async(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Output]]
    ) -> _Output:
        if invalid := self._invalid(request):
            return invalid
        call, in_worker = _Call(self, request), tools.runs_in_worker(request.tool)

        async def run() -> Any:
            try:
                return call.checked(await handler(call.request()))
            except ParentCommand as command:
                return call.task.claim(command)

        try:
            await call.guarded.admit_async()
            if call.guarded.replayed:
                return call.replay()
            return call.finish(await call.guarded.run_async(run, call.encode, in_worker=in_worker))
        except Exception as error:
            return call.after_error(error)

    def _invalid(self, request: ToolCallRequest) -> ToolMessage | None:
        if request.tool is None or self.only_reads(request):
            return None
        problem = tools.invalid(request.tool, without_repeat(request.tool_call["args"]))
        return None if problem is None else _reply(request, problem)


class _Call:
    """One tool call: its receipts are read from the graph's state, and written back with its output."""

    def __init__(self, calls: ToolCalls, request: ToolCallRequest) -> None:
        if calls.lacks_model_node:
            raise ConfigurationError("No tool was run: with catch_up=True, wrap the model's node in model_node(...).")
        self._calls, self._request, adapter, reads = calls, request, calls.adapter, calls.only_reads(request)
        self.task = task = Task(request.runtime.config)
        given = as_call(request.tool_call)
        self._given, self._id, self._outer = given, given.id, CallFrame.around(adapter.fence)
        messages = results.messages(request.state, calls.messages_key)
        self._conversation = Conversation(
            adapter, task, adapter.thread(task.thread, NAME_IT), messages, calls.messages_key
        )
        place, written = _written(messages, given)
        self._message = message = messages[place] if place < len(messages) else None
        turn = self._conversation.turn(
            self._conversation.messages[:place], written=message and message.response_metadata.get(KEY)
        )
        self._watched: tools.WatchedTool | None = None
        delegates = bool(calls.middleware) and runs_fenced_subagent(request.tool, given.arguments, calls.middleware)
        self.guarded = turn.call(
            written,
            None if reads else tools.schema_of(request.tool),
            actual=given,
            by_model=message is not None,
            path=[*task.path_below(self._outer.place if self._outer else "")[:-1], (task.turn(message), self._id)],
            place=task.namespace,
            pauses=(GraphBubbleUp,),
            exempt=reads or delegates,
        )

    def request(self) -> ToolCallRequest:
        request, verdict = self._request, self.guarded.verdict
        request = request.override(tool_call={**request.tool_call, "args": self.guarded.arguments})
        if request.tool is None or verdict is None:
            return request
        self._watched = tools.WatchedTool(request.tool, bool(verdict.declared.idempotent or verdict.declared.key))
        return request.override(tool=cast(BaseTool, self._watched))

    def checked(self, output: Any) -> Any:
        """Raises ErrorResult if the output stands for an error, whether or not it is marked as one."""
        error = self._watched.error if self._watched is not None else None
        if error or any(reply.status == "error" for reply in self._replies(output)):
            if self._request.tool is None and self._is_unknown_tool(output):
                raise ErrorResult(output, performed=False)
            raise ErrorResult(output) from error
        return output

    def _is_unknown_tool(self, output: Any) -> bool:
        """Other middleware may supply a tool that the node lacks, so only the node's own words show that none ran."""
        return str(getattr(output, "content", "")).startswith(f"Error: {self.guarded.tool} is not a valid tool")

    def encode(self, output: Any) -> Any:
        # An undo is given what the tool returned, so the record must show if LangChain has made that into text.
        undoable = self.guarded.verdict is not None and self.guarded.verdict.declared.undo is not None
        whole = undoable and not results.returns_text(self._request.tool)
        return results.stored(output, self._id, self._request.state, self._calls.messages_key, whole=whole)

    def replay(self) -> _Output:
        if (verdict := self.guarded.verdict) and stored_results.has_fields_of(verdict.result, Command):
            raise verdict.no_result("undecodable")  # The decorator stored it, so its messages address another call.
        key = self._calls.messages_key
        output = self.guarded.recorded(stored_results.TOOL_MESSAGE, results.builders(self._request.state, key))
        return self.finish(results.readdress(output, self._given, self._request.tool, key))

    def after_error(self, error: Exception) -> _Output:
        """Answers the fence's refusal. Any other exception goes on."""
        guarded = self.guarded
        if isinstance(error, FenceError) and not guarded.raised:
            if hold := guarded.pause_for(error):
                pause(hold | {"tool_call_id": self._id})
            return self.finish(_reply(self._request, guarded.refusal(error), ok=guarded.done))
        if self._message and self._message.id and guarded.added:
            # Outer middleware may make the exception into a message, which then has no receipt.
            call = f"{self._message.id}/{self._id}"
            self._calls.adapter.keep_unstored(guarded.thread, call, self._note(self._entries()))
        raise error

    def finish(self, output: Any) -> _Output:
        guarded, channel = self.guarded, self._conversation.channel
        if self._outer and not self._calls.middleware:
            self._outer.unfinished.update(dict.fromkeys([*self._conversation.entries, *guarded.added]))
        if not guarded.added:
            return cast(_Output, output)
        entries = self._entries()
        for reply in self._replies(output):
            reply.response_metadata = {**reply.response_metadata, KEY: self._note(entries)}
        if isinstance(output, ToolMessage):
            if channel is None:
                return output
            output = Command(update={self._calls.messages_key: [output]})
        elif isinstance(output, Command) and channel is None and output.graph is None:
            return output
        return cast(_Output, state.with_update(output, state.with_memory(entries, guarded.memory(whole=True))))

    def _entries(self) -> state.Entries:
        return self.task.new_entries(self.guarded.added, self.guarded.dropped, self._conversation.entries)

    def _note(self, entries: state.Entries) -> dict[str, Any]:
        return {**self.guarded.label, "receipts": state.with_memory(entries, self.guarded.memory())}

    def _replies(self, output: Any) -> list[ToolMessage]:
        return [each for each in results.replies(output, self._calls.messages_key) if each.tool_call_id == self._id]


def _written(messages: Sequence[Any], given: ToolCall) -> tuple[int, ToolCall]:
    """The place of the model's message that made this call, and the call as it stands there."""
    for place in reversed(range(len(messages))):
        for call in messages[place].tool_calls if isinstance(messages[place], AIMessage) else ():
            if call["id"] == given.id:
                return place, as_call(call)
    return len(messages), given


def _reply(request: ToolCallRequest, text: str, *, ok: bool = False) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="success" if ok else "error")
