"""Running the undos that a person chose, before the call that they approved."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from acrfence._errors import NotPerformed
from acrfence._protocol import running, stand_ins
from acrfence._protocol.call import Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.offload import in_thread
from acrfence._protocol.steps import Step, Steps, follow, follow_async
from acrfence._protocol.undos import Done
from acrfence._values import decode, stored_results

_log = logging.getLogger("acrfence")


def run(client: Client, permit: Verdict) -> Steps[None]:
    """Run one undo and report it. An error is not raised: the fence tells of it when the held call is made again."""
    effect = permit.document["done"]["effect"]

    def blocking() -> Any:
        with client.tools.undoing(effect):
            ended = _prepare(client, permit)()
            if not inspect.isawaitable(ended):
                return ended
            return in_thread(lambda: asyncio.run(_awaited(ended)), daemon=False).result()

    async def awaitable() -> Any:
        with client.tools.undoing(effect):
            ended = await asyncio.wrap_future(in_thread(_prepare(client, permit), daemon=False))
            return await ended if inspect.isawaitable(ended) else ended

    performing = partial(running.perform, client, permit, to_json=stored_results.write)
    try:
        yield Step(lambda: follow(performing(blocking)), lambda: follow_async(performing(awaitable, in_worker=True)))
    except Exception:
        _log.exception("The undo of effect %s raised, so the approved call stays held.", effect)
    else:
        _log.info("Effect %s was undone in thread %r.", effect, permit.call.thread)


def _prepare(client: Client, permit: Verdict) -> Callable[[], object]:
    """The undo, bound to its Done. Raises NotPerformed if it is missing, or would be given less than the truth."""
    recorded = permit.document["done"]
    tool = recorded["tool"]
    if (undo := client.declarations.of(tool).undo) is None:
        raise NotPerformed(f"The process that made the held call has no undo for {tool}.")
    if stand_ins.has_digest(recorded["result"]):
        raise NotPerformed(f"The result of {tool} quotes a private argument, which was not recorded.")
    try:
        result = client.tools.returned(tool, recorded["result"])
    except decode.Undecodable:
        raise NotPerformed(f"The recorded result no longer fits the type that {tool} returns.") from None
    arguments = {name: value for name, value in recorded["arguments"].items() if not stand_ins.has_digest(value)}
    return partial(undo, Done(tool, recorded["effect"], arguments, result, permit.document["key"], recorded["key"]))


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
