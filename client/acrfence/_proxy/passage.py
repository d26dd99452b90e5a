"""HTTP on both sides. Sessions, authorisation and streams stay a matter between the client and the server."""

import asyncio

from acrfence._proxy import messages, resuming
from acrfence._proxy.gate import Gate
from acrfence._proxy.link import SESSION, Exchange, LinkError, Reply, Tasks
from acrfence._proxy.messages import Message
from acrfence._proxy.relay import WATCHED, Relay
from acrfence._proxy.remote import RemoteLink, headers_of
from acrfence._proxy.web import Outbox, Refusal, Visit

_CHANGE = b"list_changed"
# Seconds after its end that a call's stream can still be resumed.
_RESUMABLE_SECONDS = 120


class Passage:
    def __init__(self, gate: Gate, link: RemoteLink) -> None:
        self._link = link
        self._relay = Relay(gate, link, one_client=False)
        self._tasks = Tasks()
        self._streams: dict[tuple[str | None, str], resuming.Resumable] = {}

    async def serve(self, visit: Visit, body: bytes, parsed: Message | list[Message] | None) -> None:
        posted = [parsed] if isinstance(parsed, Message) else parsed or []
        is_call = isinstance(parsed, Message) and parsed.method == messages.CALL
        if is_call and not posted[0].sessionless and visit.takes_streams:
            await self._call(visit, posted[0])
        elif parsed and any(message.method in WATCHED for message in posted):
            await visit.relay(self._relay, parsed, self._tasks, Outbox())
        elif visit.method == "GET" and visit.headers.get("last-event-id", "").startswith(resuming.PREFIX):
            await self._resume(visit)
        else:
            for message in posted:
                self._relay.overhear(Exchange(message, lambda _: None, visit.headers))
            await self._forward(visit, body, parsed.id if isinstance(parsed, Message) else None)

    async def _call(self, visit: Visit, call: Message) -> None:
        stream = resuming.Resumable()
        key = (visit.headers.get(SESSION), stream.name)
        self._streams[key] = stream

        def ended(work: asyncio.Task[Reply | None]) -> None:
            stream.finish(work)
            asyncio.get_running_loop().call_later(_RESUMABLE_SECONDS * stream.offered, self._streams.pop, key)

        exchange = Exchange(call, stream.emit, visit.headers, resumption=stream)
        self._tasks.start(self._relay.handle(exchange)).add_done_callback(ended)
        await stream.send(visit)

    async def _resume(self, visit: Visit) -> None:
        name, _, number = visit.headers["last-event-id"].partition("/")
        stream = self._streams.get((visit.headers.get(SESSION), name))
        if stream is None or not number[:18].isdecimal():
            raise Refusal(410, "That stream is no longer kept. Make the call again; it will not run twice.")
        await visit.begin_stream()
        await stream.send(visit, int(number[:18]))

    async def _forward(self, visit: Visit, body: bytes, request_id: str | int | None) -> None:
        try:
            async with self._link.open(visit.method, visit.headers, body) as response:
                await visit.start(response.status_code, headers_of(response))
                tail = b""
                async for chunk in response.aiter_bytes():
                    self._link.tool_changes += _CHANGE in tail + chunk
                    tail = chunk[-len(_CHANGE) :]
                    await visit.write(chunk)
        except LinkError as error:
            if not visit.started:
                raise Refusal(502, str(error), request_id, messages.INTERNAL_ERROR) from None

    async def close(self) -> None:
        await self._tasks.finish()
        await self._link.close()
