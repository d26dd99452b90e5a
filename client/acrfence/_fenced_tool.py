"""What `@fence.tool` puts around a function: each call is admitted, and then run or replayed."""

import asyncio
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

from acrfence._errors import InvalidArguments, NoThread
from acrfence._protocol import admitting, running
from acrfence._protocol.call import Verdict
from acrfence._protocol.checks import Check
from acrfence._protocol.client import Client
from acrfence._protocol.declarations import Declaration, check_is_method, not_taken
from acrfence._protocol.offload import in_thread
from acrfence._protocol.steps import Step, Steps, follow, follow_async
from acrfence._protocol.undos import Undo, check_undo
from acrfence._thread import OnHold, Scope, Threads
from acrfence._tool import Tool

_log = logging.getLogger("acrfence")


@dataclasses.dataclass
class FencedTool:
    """A tool, its options, and the fence that it belongs to. `patience` gives the seconds to wait on a hold."""

    tool: Tool
    declared: Declaration
    timeout: float | None
    client: Client
    threads: Threads
    patience: Callable[[OnHold | None], float]

    def wrapper(self) -> Callable[..., Any]:
        self._define(self.declared)

        def fenced(*args: Any, **kwargs: Any) -> Any:
            return follow(self._call(args, kwargs))

        async def fenced_async(*args: Any, **kwargs: Any) -> Any:
            return await follow_async(self._call(args, kwargs))

        wrapper = functools.wraps(self.tool.function)(fenced_async if self.tool.is_async else fenced)
        wrapper.check = self._add_check  # type: ignore[attr-defined]
        wrapper.undo = self._add_undo  # type: ignore[attr-defined]
        return wrapper

    def _add_check(self, check: Check) -> Check:
        """Decorate the function that asks the provider whether an attempt of this tool happened."""
        self._define(Declaration.checked(check=check).over(self.declared))
        return check

    def _add_undo(self, undo: Undo) -> Undo:
        """Decorate the function that takes back a run of this tool."""
        check_undo(undo)
        self._define(Declaration(undo=undo).over(self.declared))
        return undo

    def _define(self, declared: Declaration) -> None:
        if unknown := self.tool.not_taken(declared.parameters):
            raise TypeError(f"key= or private= names {unknown!r}, which {self.tool.name} does not take.")
        self.declared = declared
        if check_is_method(declared.check):  # Outside a call of the tool there is no `self` to give it.
            if not self.tool.is_method:
                raise TypeError(f"The check of {self.tool.name} takes self, but the tool is not a method.")
            declared = dataclasses.replace(declared, check=None)
        self.client.declarations.define(self.tool.name, declared)
        self.threads.tools[self.tool.name] = self.tool

    def _call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Steps[Any]:
        tool, declared = self.tool, self.client.declarations.of(self.tool.name, self.declared)
        if unknown := tool.not_taken(declared.parameters):
            raise not_taken(tool.name, unknown)
        bound = tool.bind(args, kwargs, declared.key)
        if not self.threads.take_permit(tool.name):
            if declared.check and check_is_method(declared.check):
                declared = dataclasses.replace(declared, check=functools.partial(declared.check, args[0]))
            try:
                scope, arguments = self.threads.scope(tool.name), tool.arguments(bound, declared.key)
            except (InvalidArguments, NoThread) as error:
                if not (yield from self.client.excuses()):
                    raise
                _log.debug("%s runs unseen. An enforcing fence would say: %s", tool.name, error)
            else:
                return (yield from self._fenced(scope, bound, arguments, declared))
        tool.fill_key(bound, declared.key, None)
        body = functools.partial(tool.function, *bound.args, **bound.kwargs)
        return running.finished(self.client, tool.name, (yield Step(body, body)))

    def _fenced(
        self, scope: Scope, bound: inspect.BoundArguments, arguments: Mapping[str, Any], declared: Declaration
    ) -> Steps[Any]:
        tool, patience = self.tool, self.patience(scope.thread._on_hold)
        call = scope.enter(tool.name, arguments, schema=tool.schema, declared=declared)
        verdict, inner, returned = None, None, False
        try:
            verdict = yield from admitting.admit(self.client, call, hold_timeout=patience)
            while verdict.settles:  # This run only settles an earlier attempt, so its result is not the caller's.
                yield from self._perform(verdict, Scope(scope.thread, call.receipts, tuple(call.path)), bound)
                verdict = yield from admitting.admit(self.client, call, hold_timeout=patience)
            if verdict.kind == "confirm":
                raise tool.already_done(verdict)
            if verdict.kind == "replay":
                _log.info("%s was replayed from effect %s in thread %r.", tool.name, verdict.effect, call.thread)
                result = tool.replayed(verdict)
            else:
                inner = Scope(scope.thread, call.receipts, tuple(call.path))
                result = yield from self._perform(verdict, inner, bound)
            returned = True
            return result
        finally:
            scope.leave(verdict, inner, returned)

    def _perform(self, verdict: Verdict, inner: Scope, bound: inspect.BoundArguments) -> Steps[Any]:
        try:
            bound = self.tool.revised(bound, verdict)
        except InvalidArguments:
            self.client.report_soon(verdict, "failed")
            raise

        def body() -> Any:
            with self.threads.inside(inner):
                return self.tool.function(*bound.args, **bound.kwargs)

        async def body_async() -> Any:
            with self.threads.inside(inner):
                if self.timeout is None:
                    return await self.tool.function(*bound.args, **bound.kwargs)
                async with asyncio.timeout(self.timeout):
                    return await self.tool.function(*bound.args, **bound.kwargs)

        steps = running.perform(
            self.client, verdict, body_async if self.tool.is_async else body, self.tool.encode_result
        )
        if self.timeout is None or self.tool.is_async:
            return (yield from steps)
        # A thread cannot be stopped, so the tool runs on and is reported. A retry waits for it, and is replayed.
        worker = in_thread(functools.partial(follow, steps), daemon=False)
        if not wait([worker], self.timeout).done:
            raise TimeoutError(f"{self.tool.name} did not finish in {self.timeout} seconds, and may still.")
        return worker.result()
