"""Plain nodes and tasks, whose `@fence.tool` functions work in the graph's thread."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from langgraph.config import get_config

from acrfence._adapters import notes
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.guarded_call import describe_hold
from acrfence._adapters.notes import KEY, NotedCall, View
from acrfence._errors import ConfigurationError, Held, NoThread
from acrfence._fence import Fence
from acrfence._thread import Scope
from acrfence.adapter import Adapter, UserMessage
from acrfence.langgraph import _state as state
from acrfence.langgraph._conversation import Conversation, describe
from acrfence.langgraph._task import NAME_IT, Task, pause

Finish = Callable[[Any], Any]


def is_async(node: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(node) or inspect.iscoroutinefunction(type(node).__call__)


@contextmanager
def in_node(adapter: Adapter) -> Iterator[Finish]:
    """Yields what adds the node's receipts to its output."""
    task, outer = Task(get_config()), CallFrame.around(adapter.fence)
    if (entries := task.entries()) is None:
        raise ConfigurationError("The node was not run: its graph's state must include acrfence.langgraph.FenceState.")
    thread, messages = adapter.thread(task.thread, NAME_IT), task.read("messages")
    messages = messages if isinstance(messages, list) else []
    conversation = Conversation(adapter, task, thread, messages, "messages")
    asked = any(isinstance(item, UserMessage) for message in messages for item in describe(message))
    given = None if asked or outer else _input(task, entries)
    turn = conversation.turn([given] if given else conversation.messages, by_model=False)
    held = list(dict.fromkeys([*(outer.scope.receipts if outer else ()), *turn.receipts]))
    path = (*(outer.scope.prefix if outer else ()), *task.path_below(outer.place if outer else ""))
    view, mark, presented = turn._view, outer.mark if outer else None, notes.presentable(held)
    frame = CallFrame.open(adapter.fence, thread, presented, path, view, task.namespace, mark, adapter.on_repeat)

    def finish(output: Any) -> Any:
        added, dropped = notes.changes(held, frame.close())
        if not added:
            return output
        if outer:
            outer.covers.update(dict.fromkeys(added, dropped))
            outer.unfinished.update(dict.fromkeys(added))
            outer.take_effects(frame.effects)
        noted = NotedCall(tuple(frame.effects), number=view.number, request=view.request, message=view.message)
        memory = turn.memory([noted], whole=True) | ({"input": [given.id, given.text]} if given else {})
        written = state.with_memory(task.new_entries(added, dropped, conversation.entries), memory)
        return state.with_update(output, written)

    with _pausing(frame):
        yield finish


@contextmanager
def in_task(fence: Fence) -> Iterator[Finish]:
    """Yields what wraps a task's result with its receipts, so that LangGraph caches the two together."""
    task, outer, scope = Task(get_config()), CallFrame.around(fence), _scope(fence)
    held, thread = list(scope.receipts), scope.thread
    path = (*scope.prefix, *task.path_below(outer.place if outer else ""))
    view = outer.view if outer else View(request=thread.request or "")
    frame = CallFrame.open(
        fence, thread.name, held, path, view, task.namespace, outer.mark if outer else None, thread._on_repeat
    )
    frame.scope.thread._complete, frame.scope.thread._on_hold = thread._complete, thread._on_hold

    def finish(result: Any) -> Any:
        return {KEY: notes.note(*notes.changes(held, frame.close())), "result": result}

    with _pausing(frame):
        yield finish


def unwrapped(fence: Fence, start: Callable[[], Any]) -> Any:
    """The future of a fenced task's own result. The caller's thread gets the receipts first, cached or not."""
    scope, wrapped = _scope(fence), start()
    future: Any = wrapped.get_loop().create_future() if isinstance(wrapped, asyncio.Future) else Future()

    def done(_: Any) -> None:
        if future.cancelled():
            return
        try:
            value = wrapped.result()
            # A result that was cached before the task was fenced has no wrapper.
            if isinstance(value, dict) and value.keys() == {KEY, "result"}:
                with scope._lock:
                    scope.receipts = notes.receipts_in([notes.note(scope.receipts), value[KEY]])
                value = value["result"]
        except asyncio.CancelledError:
            future.cancel()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(value)

    wrapped.add_done_callback(done)
    future.add_done_callback(lambda _: future.cancelled() and wrapped.cancel())
    return future


def _scope(fence: Fence) -> Scope:
    if (scope := fence._threads.live) is None:
        raise NoThread(
            "The task was not run. Call it, and wait for it, inside `with fence.thread(name, receipts=...):`."
        )
    return scope


@contextmanager
def _pausing(frame: CallFrame) -> Iterator[None]:
    try:
        with frame.entered():
            yield
    except Held as hold:
        pause(describe_hold(hold))
    finally:
        frame.close()


def _input(task: Task, entries: state.Entries) -> UserMessage:
    """In a graph with no messages each input is a request, told from an edit by the state at its first effect."""
    name = task.input_name
    for entry in entries.values():
        if entry.get("input", [None])[0] == name:
            return UserMessage(entry["input"][1], name)
    return UserMessage(notes.digest(repr(sorted(task.state().items()))), name)
