"""HTTP on both sides. Sessions, authorisation and streams stay a matter between the client and the server."""

import asyncio

from acrfence._proxy import messages, resumable
from acrfence._proxy.guard import Guard
from acrfence._proxy.http_request import HttpError, HttpRequest, Outbox
from acrfence._proxy.messages import Message
from acrfence._proxy.router import WATCHED, Router
from acrfence._proxy.upstream import SESSION, Background, Exchange, Reply, UpstreamError
from acrfence._proxy.upstream_http import HttpUpstream, headers_of

_CHANGE = b"list_changed"
# Seconds after its end that a call's stream can still be resumed.
_RESUMABLE_SECONDS = 120


class HttpToHttp:
    def __init__(self, guard: Guard, server: HttpUpstream) -> None:
        self._server = server
        self._router = Router(guard, server, one_client=False)
        self._tasks = Background()
        self._streams: dict[tuple[str | None, str], resumable.ResumableStream] = {}

    async def serve(self, http: HttpRequest, body: bytes, parsed: Message | list[Message] | None) -> None:
        posted = [parsed] if isinstance(parsed, Message) else parsed or []
        is_call = isinstance(parsed, Message) and parsed.method == messages.CALL
        if is_call and not posted[0].sessionless and http.takes_streams:
            await self._call(http, posted[0])
        elif parsed and any(message.method in WATCHED for message in posted):
            await http.respond(self._router, parsed, self._tasks, Outbox())
        elif http.method == "GET" and http.headers.get("last-event-id", "").startswith(resumable.PREFIX):
            await self._resume(http)
        else:
            for message in posted:
                self._router.note_cancellation(Exchange(message, lambda _: None, http.headers))
            await self._forward(http, body, parsed.id if isinstance(parsed, Message) else None)

    async def _call(self, http: HttpRequest, call: Message) -> None:
        stream = resumable.ResumableStream()
        key = (http.headers.get(SESSION), stream.name)
        self._streams[key] = stream

        def ended(work: asyncio.Task[Reply | None]) -> None:
            stream.finish(work)
            kept_for = _RESUMABLE_SECONDS if stream.offered else 0
            asyncio.get_running_loop().call_later(kept_for, self._streams.pop, key)

        exchange = Exchange(call, stream.emit, http.headers, resumption=stream)
        self._tasks.start(self._router.handle(exchange)).add_done_callback(ended)
        await stream.send(http)

    async def _resume(self, http: HttpRequest) -> None:
        name, _, number = http.headers["last-event-id"].partition("/")
        stream = self._streams.get((http.headers.get(SESSION), name))
        if stream is None or not number[:18].isdecimal():
            raise HttpError(410, "That stream is no longer kept. Make the call again; it will not run twice.")
        await http.begin_stream()
        await stream.send(http, int(number[:18]))

    async def _forward(self, http: HttpRequest, body: bytes, request_id: str | int | None) -> None:
        try:
            async with self._server.open(http.method, http.headers, body) as response:
                await http.start(response.status_code, headers_of(response))
                tail = b""
                async for chunk in response.aiter_bytes():
                    if _CHANGE in tail + chunk:  # The word may span two chunks.
                        self._server.tool_changes += 1
                    tail = chunk[-len(_CHANGE) :]
                    await http.write(chunk)
        except UpstreamError as error:
            if not http.started:
                raise HttpError(502, str(error), request_id, messages.INTERNAL_ERROR) from None

    async def close(self) -> None:
        await self._tasks.finish()
        await self._server.close()
