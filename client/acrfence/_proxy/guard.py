"""One `tools/call`: ask the fence, run it if it may run, and report."""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import replace

from acrfence._claude import hook_files
from acrfence._errors import FenceError, FenceUnavailable, Held
from acrfence._protocol import admitting, running
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import follow_async
from acrfence._proxy import calls, headers, messages, results, rewinds
from acrfence._proxy.calls import Options
from acrfence._proxy.catalog import Catalog, Tool, Unlisted
from acrfence._proxy.grants import Grants
from acrfence._proxy.messages import Malformed, Message, member
from acrfence._proxy.permits import PendingPermits, Permit
from acrfence._proxy.tasks import TaskWatch
from acrfence._proxy.upstream import Background, Exchange, NotSent, Reply, ReplyLost, Upstream, log, unless, until
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

# Seconds for which a call that was cancelled or timed out can still be settled by the server's reply.
_LATE_SECONDS = 3600


class Guard:
    def __init__(self, client: Client, options: Options) -> None:
        self.options = options
        self._client = client
        self._pending = PendingPermits(options.call_timeout)
        self.tasks = TaskWatch(options.call_timeout)
        self._background = Background()
        self._rewinds = rewinds.RewindNotes(client, options)
        self._grants = Grants()
        self._policy_reads: set[str] = set()  # Tools that the policy calls read-only run with the fence away.
        self._restored: set[str] = set()
        self._restoring = asyncio.Lock()

    async def call(self, server: Upstream, catalog: Catalog, exchange: Exchange) -> Reply | None:
        """The server's reply, a replay or a refusal. None if the client cancelled the call."""
        rewind = await self._rewinds.find(exchange) if self.options.claude_code else None
        # A call waits for no review if the note on its result may clear the hold.
        hold_timeout = 0 if rewind and rewind.can_catch_up else self.options.hold_timeout
        reply = await self._call(server, catalog, exchange, hold_timeout)
        if reply:
            self._grants.note(exchange.message, reply.message)
        return await self._rewinds.noted(exchange, reply, rewind) if reply and rewind else reply

    async def close(self) -> None:
        await self._background.finish()
        self._pending.close()
        self.tasks.close()

    async def _call(self, server: Upstream, catalog: Catalog, exchange: Exchange, hold_timeout: float) -> Reply | None:
        try:
            tool = await unless(exchange.cancelled, catalog.tool(exchange))
            if tool is None:
                return None
            _check_headers(exchange, tool)
            admitted = None if self.options.reads(tool) else await self._admit(exchange, tool, hold_timeout)
            if admitted is None:
                if exchange.cancelled.is_set():
                    return None
                return await unless(exchange.cancelled, server.request(calls.for_server(exchange, tool)))
            if isinstance(admitted, Permit):
                reply = await self._run(server, exchange, admitted)
                return await self._call(server, catalog, exchange, hold_timeout) if admitted.only_settled else reply
            if admitted.kind == "confirm":
                return self.tasks.own_reply(exchange.message, results.confirm(admitted))
            result = results.replay(admitted, tool, sessionless=exchange.message.sessionless)
            if self.options.claude_code:
                hook_files.leave_notice(exchange.message.meta[hook_files.TOOL_USE], result["content"][-1]["text"])
        except Malformed as error:
            return Reply(error.reply, 400 if exchange.message.sessionless else 200)
        except Unlisted as refused:
            return refused.reply
        except NotSent as error:
            result = results.failure(f"The call was not run. {error}")
        except FenceError as error:
            log.info("%r was not run (%s).", exchange.message.params["name"], getattr(error, "reason", error))
            result = results.refusal(error)
        return self.tasks.own_reply(exchange.message, result)

    async def _admit(self, exchange: Exchange, tool: Tool, hold_timeout: float) -> Permit | Verdict | None:
        """A permit, a `replay` or `confirm`, or None for a call that leaves no effect or was cancelled."""
        message = exchange.message
        call = self._grants.marked(calls.for_fence(exchange, tool, self.options))
        if message.params.keys() & {"requestState", "inputResponses"} and (permit := await self._resume(call, message)):
            return permit
        try:
            verdict = await unless(exchange.cancelled, self._ask(call, message, hold_timeout))
        except FenceUnavailable:
            if tool.name in self._policy_reads:
                return None
            raise
        except FenceError:
            self._policy_reads.discard(tool.name)
            raise
        if verdict is None:
            return None
        if verdict.reason == "read_only":
            self._policy_reads.add(tool.name)
        else:
            self._policy_reads.discard(tool.name)
        if verdict.kind != "execute":
            return verdict
        running.begin(self._client, verdict)
        return Permit(self._client, verdict, tool) if verdict.lease else None

    async def _resume(self, call: Call, message: Message) -> Permit | None:
        """The permit of the call that asked for this input. It is taken, so the same state sent again is a new call."""
        permit = self._pending.take(_round_key(call, message.params))
        if permit is None:
            waiting = (_round_key(other.verdict.call, {}) for other in self._pending if other.verdict.outcome is None)
            if _round_key(call, {}) in waiting:
                text = "This call awaits input, but with another requestState. It was not continued."
                raise Malformed(text, message.id, messages.INVALID_PARAMS)
            return None
        if permit.verdict.outcome is None and permit.verdict.lease and not permit.verdict.lease.lapsed:
            return permit
        await permit.report_unknown(message, "The client came back too late.")
        return None

    async def _ask(self, call: Call, message: Message, hold_timeout: float) -> Verdict:
        fork_code, callers_fork = calls.citation(message, calls.FORK), calls.callers_fork(message)
        if self.options.restart_is_restore and not call.complete:
            async with self._restoring:
                if call.thread not in self._restored:
                    await follow_async(self._client.restored(call.thread))
                    self._restored.add(call.thread)
        try:
            return await follow_async(admitting.admit(self._client, call))
        except Held as held:
            if held.may_fork and held.review and fork_code == calls.fork_code(held):
                await follow_async(self._client.fork(held.review))
            elif (held.may_fork or held.caller_may_fork) and callers_fork and callers_fork[0] == held.review:
                await follow_async(self._client.fork(*callers_fork))
            elif held.may_fork or not hold_timeout:
                raise
        return await follow_async(admitting.admit(self._client, call, hold_timeout=hold_timeout))

    async def _run(self, server: Upstream, exchange: Exchange, permit: Permit) -> Reply | None:
        if exchange.cancelled.is_set():
            await permit.report_unsent()
            return None
        heard = time.monotonic()

        def emit(message: Message) -> None:
            nonlocal heard
            heard = time.monotonic()
            exchange.emit(message)

        recorded = None if permit.verdict.recorded_arguments is None else permit.verdict.arguments
        outbound = replace(calls.for_server(exchange, permit.tool, recorded), emit=emit)
        # The task outlives this request, so that a reply which nobody waits for any more is still recorded.
        performing = self._background.start(self._perform(server, outbound, permit))
        while not await until(exchange.cancelled, performing, heard + self.options.call_timeout - time.monotonic()):
            cancelled = exchange.cancelled.is_set()
            if cancelled or time.monotonic() >= heard + self.options.call_timeout:
                asyncio.get_running_loop().call_later(_LATE_SECONDS, performing.cancel)
                why = "The call was cancelled." if cancelled else "The server did not answer in time."
                reply = await permit.report_unknown(exchange.message, why)
                return None if cancelled else reply
        return performing.result()

    async def _perform(self, server: Upstream, exchange: Exchange, permit: Permit) -> Reply:
        request = exchange.message
        try:
            reply = await server.request(exchange)
        except NotSent:
            await permit.report_unsent()
            raise
        except ReplyLost as error:
            return await permit.report_unknown(request, str(error))
        except BaseException:
            permit.report_unknown_soon("The proxy stopped.")
            raise
        result = member(reply.message.body, "result")
        if result.get("resultType") == "input_required":
            self._pending.put(_round_key(permit.verdict.call, result), permit)
        elif not self.tasks.adopt(server, exchange, result, permit):
            return await permit.report_reply(request, reply)
        permit.rounds += 1
        return reply


def _check_headers(exchange: Exchange, tool: Tool) -> None:
    """Check the headers against the body here, since the server never sees a call that is replayed or held."""
    message = exchange.message
    if exchange.headers and message.sessionless and (wrong := headers.mismatch(message, exchange.headers, tool.schema)):
        raise Malformed(f"The {wrong} header does not match the body.", message.id, messages.HEADER_MISMATCH)


def _round_key(call: Call, carrier: dict[str, Json]) -> Hashable:
    """The key of a call that awaits input: what the client must send again to continue it."""
    return (call.thread, call.tool, _canonical(dict(call.arguments)), _canonical(carrier.get("requestState")))


def _canonical(value: Json) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _canonical(item)) for name, item in value.items())
    return tuple(map(_canonical, value)) if isinstance(value, list) else exact_json.dumps(value)
