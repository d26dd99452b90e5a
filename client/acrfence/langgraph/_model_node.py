"""A graph's own model node, given what `FenceMiddleware` gives an agent's model."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.types import Command

from acrfence.adapter import Adapter
from acrfence.langgraph import _nodes as nodes
from acrfence.langgraph import _results as results
from acrfence.langgraph._model import ModelCall

_MESSAGES = "messages"


def wrapped(adapter: Adapter, tools: Sequence[str], node: Callable[..., Any]) -> Callable[..., Any]:
    def start(state: Any) -> ModelCall | None:
        stored = convert_to_messages(results.messages(state, _MESSAGES))
        return ModelCall.of(adapter, stored, stored, tools)

    def fenced(state: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := start(state)) is None:
            return node(state, *args, **kwargs)
        return _finished(call, node(_with_messages(state, call.input()), *args, **kwargs))

    async def fenced_async(state: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := start(state)) is None:
            return await node(state, *args, **kwargs)
        return _finished(call, await node(_with_messages(state, await call.input_async()), *args, **kwargs))

    return functools.wraps(node)(fenced_async if nodes.is_async(node) else fenced)


def _with_messages(state: Any, messages: list[Any]) -> Any:
    if isinstance(state, Mapping):
        return {**state, _MESSAGES: messages}
    state = copy.copy(state)
    object.__setattr__(state, _MESSAGES, messages)  # The state's class may be frozen.
    return state


def _finished(call: ModelCall, output: Any) -> Any:
    update = output.update if isinstance(output, Command) else output
    if not isinstance(update, Mapping) or _MESSAGES not in update:
        raise TypeError("A model node must return {'messages': ...}, or a Command with that update.")
    answer = update[_MESSAGES] if isinstance(update[_MESSAGES], list) else [update[_MESSAGES]]
    # The graph's reducer may only be able to append.
    messages, writes = call.finish(convert_to_messages(answer), may_insert=False)
    update = {**update, _MESSAGES: messages}
    own = replace(output, update=update) if isinstance(output, Command) else Command(update=update)
    return [Command(update=writes), own] if writes else own
