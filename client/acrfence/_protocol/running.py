"""Running an admitted tool, and telling the fence how it ended."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar

from acrfence._context import tracing
from acrfence._errors import NotPerformed
from acrfence._protocol import causes
from acrfence._protocol.call import Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.declarations import Declaration
from acrfence._protocol.request_bodies import ToJson
from acrfence._protocol.steps import Step, Steps, follow, follow_async
from acrfence._values import encode
from acrfence._writes import Watch

_log = logging.getLogger("acrfence")

# Results that stand for work yet to be done. Some are known by name, which saves importing them.
_UNFINISHED = (Future, threading.Thread, map, filter)
_UNFINISHED_NAMES = ("multiprocessing.pool.ApplyResult", "multiprocessing.process.BaseProcess")


class _Outliving(asyncio.Task[Any]):
    """A task that waits for a worker thread. `asyncio.run` waits for it at its end, where it would cancel any other."""

    # The event loop holds its tasks only weakly.
    kept: ClassVar[set["_Outliving"]] = set()

    def cancel(self, msg: Any = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


def perform(
    client: Client,
    verdict: Verdict,
    tool: Callable[[], Any],
    to_json: ToJson = encode.result,
    *,
    in_worker: bool = False,
) -> Steps[Any]:
    """Run the tool and report what happened. An async caller awaits what `tool` returns.

    `in_worker` says that `tool` hands its work to a thread, which no cancellation can stop. The caller then leaves,
    and the tool's real outcome is still reported.
    """
    steps = _run_and_report(client, verdict, tool, to_json)
    try:
        if in_worker:
            return (yield Step(partial(follow, steps), partial(_despite_cancellation, steps)))
        return (yield from steps)
    except BaseException:
        verdict.abandoned = verdict.outcome in (None, "committed")
        raise


def _run_and_report(client: Client, verdict: Verdict, tool: Callable[[], Any], to_json: ToJson) -> Steps[Any]:
    watch = Watch()
    with tracing.span("execute", verdict.call.thread, verdict.call.tool) as notes:
        try:
            begin(client, verdict)
            with watch if verdict.lease else nullcontext():
                result = finished(client, verdict.call.tool, (yield Step(tool, tool)))
        except (asyncio.CancelledError, GeneratorExit) as error:
            client.report_soon(verdict, **_after(error, verdict.declared, watch))
            raise
        except BaseException as error:
            yield from client.report(verdict, **_after(error, verdict.declared, watch))
            raise
        else:
            yield from client.report(verdict, "committed", result, to_json=to_json, lost_write=watch.ended_lost)
        finally:
            notes.update(effect=verdict.effect, outcome=verdict.outcome)
        return result


async def _despite_cancellation(steps: Steps[Any]) -> Any:
    task = _Outliving(follow_async(steps))
    _Outliving.kept.add(task)
    task.add_done_callback(_Outliving.kept.discard)
    return await asyncio.shield(task)


def begin(client: Client, verdict: Verdict) -> None:
    """Mark the start of the tool's run for the monitor, if there is one."""
    if verdict.kind != "execute":
        raise verdict.stopped()
    if client.monitor and verdict.lease and not verdict.observed:
        try:
            verdict.observed = client.monitor()
        except Exception:
            _log.exception("The runtime monitor failed; the call goes on without it.")


def finished(client: Client, tool: str, result: Any) -> Any:
    """Refuse a result whose work is yet to be done, and so must not be committed."""
    if _is_unfinished(result) and not client.lenient:
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
        raise causes.Unfinished(
            f"{tool} returned an unfinished {type(result).__name__}. "
            "Put @fence.tool directly on the function that does the work, or wait for that work inside the tool."
        )
    return result


def _is_unfinished(result: Any) -> bool:
    if type(result) in (dict, list, str, int, type(None)):
        return False
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        return True
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(result).__mro__)
    return isinstance(result, _UNFINISHED) or any(name in _UNFINISHED_NAMES for name in names)


def _after(raised: BaseException, declared: Declaration, watch: Watch) -> dict[str, Any]:
    """The arguments of `Client.report` for a tool that raised."""
    error = causes.original(raised)
    cause = causes.describe(error, watch)
    report = {"context": {"exception": type(error).__name__}, "cause": cause}
    if isinstance(error, NotPerformed) and not error._reported:
        error._reported = True  # A tool around the one that raised it may have acted, so must report `unknown`.
        return {**report, "outcome": "failed"}
    # A library that retries by itself raises its last refusal, although an earlier request may have acted.
    may_have_acted = isinstance(error, causes.Unfinished) or cause.get("writes", {}).get("lost")
    if isinstance(error, declared.not_performed or ()) and not may_have_acted:
        return {**report, "outcome": "failed"}
    # An interruption is not the tool's own error, so `errors: failed` must not apply to it.
    return {**report, "outcome": "unknown", "error": isinstance(error, Exception)}
