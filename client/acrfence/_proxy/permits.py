"""A permit is the fence's leave to run one call. It lasts until the outcome is reported, maybe requests later."""

import asyncio
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from acrfence._protocol.call import Outcome, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import follow_async
from acrfence._proxy import error_text, outcomes, results
from acrfence._proxy.catalog import Tool
from acrfence._proxy.messages import Message, member
from acrfence._proxy.upstream import Reply
from acrfence._values.exact_json import Json

# Unfinished calls remembered. Past this the oldest is left unknown.
_MOST_PENDING = 10_000
_ONLY_SETTLED = (
    "An earlier attempt at this action had no known outcome, and has now succeeded. Nothing further was run. "
    "Make the call again to get that result, and the way to ask for another run."
)


@dataclass(slots=True)
class Permit:
    client: Client
    verdict: Verdict
    tool: Tool
    rounds: int = 0  # requests that the server has taken before the present one

    @property
    def only_settled(self) -> bool:
        """Whether this run completed an earlier call's lost attempt, so that its success is not this call's."""
        return self.verdict.settles and self.verdict.outcome == "committed"

    def report_unknown_soon(self, why: str) -> None:
        if self.verdict.outcome is None:
            self.client.report_soon(self.verdict, "unknown", context={"proxy": why}, cause=_no_reply(why))

    async def report_unknown(self, request: Message, why: str) -> Reply:
        if self.verdict.outcome is None:
            await self._report("unknown", context={"proxy": why}, cause=_no_reply(why))
        return Reply(request.response(results.in_doubt(self.verdict, why)))

    async def report_unsent(self) -> None:
        """This request was never sent, so the call failed, unless the server took an earlier round of it."""
        await self._report("unknown" if self.rounds else "failed")

    async def report_reply(self, request: Message, reply: Reply) -> Reply:
        """Report the outcome in the server's final reply, and only then let the client have that reply."""
        outcome = outcomes.outcome_of(reply, self.tool)
        if outcome is None:
            return await self.report_unknown(request, "The server's answer is not a tool's result.")
        if outcome == "failed" and self.rounds:
            outcome = "unknown"  # Refusing this request says nothing of the earlier ones.
        body = reply.message.body
        # `errors: failed` must apply neither to a gateway's 502 nor to the error that follows a cancellation.
        own_error = outcome == "unknown" and outcomes.is_from_tool(reply) and self.verdict.outcome is None
        cause = None if outcome == "committed" else error_text.cause_of(reply, self.tool, self.verdict.arguments)
        said = body.get("result", body.get("error"))
        await self._report(outcome, said, error=own_error, cause=cause)
        if self.only_settled:
            return Reply(request.response(results.failure(_ONLY_SETTLED)))
        if "result" in body:
            stamped = results.stamped(body["result"], self.verdict, outcome=outcome)
            return replace(reply, message=reply.message.changed(result=stamped))
        if outcome == "unknown" and self.verdict.call.complete:
            # A protocol error has no place for the receipt, without which this would look like a rewind.
            why = f"The server failed: {member(body, 'error').get('message')}."
            return Reply(request.response(results.in_doubt(self.verdict, why)))
        return reply

    async def _report(self, outcome: Outcome, result: Json = None, **details: Json) -> None:
        await follow_async(self.client.report(self.verdict, outcome, result, **details))


def _no_reply(why: str) -> dict[str, Json]:
    return {"type": "NoReply", "message": why, "uncertain": True}


class PendingPermits:
    """Permits whose call awaits the client's input, or became a task. One left alone for too long is unknown."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._permits: dict[Hashable, tuple[Permit, asyncio.TimerHandle]] = {}

    def __iter__(self) -> Iterator[Permit]:
        return (permit for permit, _ in self._permits.values())

    def put(self, key: Hashable, permit: Permit) -> None:
        if (other := self.take(key)) and other is not permit:
            other.report_unknown_soon("Another call took its place.")
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self._seconds, permit.report_unknown_soon, "The client did not come back.")
        self._permits[key] = (permit, timer)
        if len(self._permits) > _MOST_PENDING and (oldest := self.take(next(iter(self._permits)))):
            oldest.report_unknown_soon("Too many calls are unfinished.")

    def take(self, key: Hashable) -> Permit | None:
        if key not in self._permits:
            return None
        permit, timer = self._permits.pop(key)
        timer.cancel()
        return permit

    def close(self) -> None:
        for key in list(self._permits):
            if permit := self.take(key):
                permit.report_unknown_soon("The proxy stopped.")
