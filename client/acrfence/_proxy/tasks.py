"""Calls that run as MCP tasks: the effect stays running until the client fetches how the task ended."""

import secrets
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime

from acrfence._proxy.messages import INVALID_PARAMS, Message, error, identifier, member
from acrfence._proxy.permits import PendingPermits, Permit
from acrfence._proxy.results import RELATED_TASK, Result
from acrfence._proxy.upstream import SESSION, Exchange, Reply, Upstream
from acrfence._values.exact_json import Json

METHODS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update")

# Results kept for clients that have yet to fetch them.
_OWN_TASKS = 256


class TaskWatch:
    def __init__(self, seconds: float) -> None:
        self._pending = PendingPermits(seconds)
        self._own: dict[Json, tuple[Result, Result]] = {}

    def close(self) -> None:
        self._pending.close()

    def own_reply(self, call: Message, result: Result) -> Reply:
        """A result of the proxy's own. A client that asked for a task gets one that has already ended."""
        if "task" not in call.params or call.sessionless:
            return Reply(call.response(result))
        task_id, now = f"acrfence-{secrets.token_urlsafe(16)}", datetime.now(UTC).isoformat()
        task: Result = {"taskId": task_id, "status": "completed", "createdAt": now, "lastUpdatedAt": now, "ttl": None}
        if result.get("isError"):
            task |= {"status": "failed", "statusMessage": result["content"][-1]["text"]}
        self._own[task_id] = (task, result | {"_meta": member(result, "_meta") | {RELATED_TASK: {"taskId": task_id}}})
        if len(self._own) > _OWN_TASKS:
            del self._own[next(iter(self._own))]
        return Reply(call.response({"task": task}))

    def adopt(self, server: Upstream, exchange: Exchange, result: Result, permit: Permit) -> bool:
        """Whether the result announces a task, which then keeps the permit."""
        task = result if result.get("resultType") == "task" else member(result, "task")
        if not isinstance(task.get("taskId"), str):
            return False
        self._pending.put(_key(server, exchange, task["taskId"]), permit)
        return True

    async def request(self, server: Upstream, exchange: Exchange) -> Reply:
        request = exchange.message
        task_id = identifier(request.params.get("taskId"))
        if own := self._own.get(task_id):
            if request.method in ("tasks/get", "tasks/result"):
                task, its_result = own
                return Reply(request.response(task if request.method == "tasks/get" else its_result))
            return Reply(error(request.id, INVALID_PARAMS, "The task has already ended."))
        reply = await server.request(exchange)
        key = _key(server, exchange, task_id)
        if (permit := self._pending.take(key)) is None:
            return reply
        result = member(reply.message.body, "result")
        if request.method == "tasks/result" and result:
            return await permit.report_reply(request, reply)
        if result.get("status") == "completed" and "result" in result:  # From 2026-07-28 the task holds its result.
            settled = await permit.report_reply(request, Reply(reply.message.changed(result=result["result"])))
            whole = result | {"result": settled.message.body["result"]}
            return replace(reply, message=reply.message.changed(result=whole))
        if result.get("status") in ("failed", "cancelled") or request.method == "tasks/result":
            await permit.report_unknown(request, "The task failed or was cancelled.")
        self._pending.put(key, permit)
        return reply


def _key(server: Upstream, exchange: Exchange, task_id: Json) -> Hashable:
    return (id(server), exchange.headers.get(SESSION), task_id)
