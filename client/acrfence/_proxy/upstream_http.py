"""A server that is reached over Streamable HTTP."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from acrfence._proxy import messages, upstream
from acrfence._proxy.headers import REVISION, routing
from acrfence._proxy.messages import Message
from acrfence._proxy.upstream import SESSION, Emit, Exchange, NotSent, Reply, ReplyLost, UpstreamError, log

_CONNECT_SECONDS = 10
# Times in a row that a broken stream is asked for again without a new event.
_RESUMPTIONS = 3
_REDIRECTS = 20
_ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_CREDENTIALS = (
    "The server wants credentials, or does not accept those given. The proxy does not sign in with OAuth: "
    "start it with --header 'Authorization: Bearer $TOKEN', and set TOKEN in its environment."
)
# Headers that describe one hop, or a body that is decoded on its way through.
_HOP = re.compile(
    r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host|origin|date|server"
    r"|content-length|content-encoding|accept-encoding|x-(http-)?method(-override)?|x-http-method|acrfence-.*"
)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _HOP.fullmatch(name)}


def headers_of(response: httpx2.Response) -> tuple[tuple[str, str], ...]:
    pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.headers.raw)
    return tuple((name, value) for name, value in pairs if not _HOP.fullmatch(name))


def is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _redirected(response: httpx2.Response) -> httpx2.Request | None:
    """The request to send next, if the redirect keeps the message and its credentials with the same server.

    As in the official client, that allows a move to https on the default ports. A POST survives only a 307 or 308.
    """
    sent, following = response.request, response.next_request
    if following is None or following.method != sent.method or following.url.userinfo not in (b"", sent.url.userinfo):
        return None
    old, new = ((url.host, url.scheme, url.port) for url in (sent.url, following.url))
    upgraded = old[1:] == ("http", None) and new == (old[0], "https", None)
    return following if new == old or upgraded else None


def _complaint(response: httpx2.Response) -> str:
    """What to say of a status that came with no JSON-RPC error."""
    text = f"The server answered HTTP {response.status_code}."
    if response.next_request:
        target = response.next_request.url.copy_with(userinfo=b"", query=None, fragment=None)
        return f"{text} Its redirect to {target} was not followed. If that is the server, give it as --url."
    return text


@dataclass(slots=True)
class _Cursor:
    """How far an event stream has been read."""

    last: str | None = None
    pause: float = 1
    resumption: upstream.Resumption | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"accept": "text/event-stream"} | ({"last-event-id": self.last} if self.last else {})


class HttpUpstream:
    """Keeps no session: each exchange brings its own headers. Nothing is sent again, except on a redirect."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.tool_changes = 0
        self._url, self._headers = url, headers
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            # A server that closes an idle connection as it is reused would leave a call in doubt for nothing.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Clients must not share cookies.
        )

    @asynccontextmanager
    async def open(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> AsyncIterator[httpx2.Response]:
        pairs = [(n.encode(), v.encode("latin-1")) for n, v in (end_to_end(headers) | dict(self._headers)).items()]
        try:
            request = self._client.build_request(method, self._url, headers=pairs, content=body or None)
            for left in range(_REDIRECTS, -1, -1):
                async with aclosing(await self._client.send(request, stream=True)) as response:
                    if not (left and (redirected := _redirected(response))):
                        yield response
                        return
                request = redirected
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NotSent(f"The server cannot be reached ({type(error).__name__}).") from None
        except httpx2.HTTPError as error:
            raise ReplyLost(f"The connection to the server failed ({type(error).__name__}).") from None

    async def request(self, exchange: Exchange) -> Reply:
        if not exchange.message.sessionless:
            return await self._request(exchange)
        if reply := await upstream.unless(exchange.cancelled, self._request(exchange)):  # Hanging up cancels.
            return reply
        raise ReplyLost("The request was cancelled.")

    async def notify(self, exchange: Exchange) -> None:
        async with self.open("POST", _ACCEPT | dict(exchange.headers), exchange.message.raw) as response:
            if not response.is_success:
                log.warning("The server answered a notification with HTTP %d.", response.status_code)

    async def close(self) -> None:
        await self._client.aclose()

    async def _request(self, exchange: Exchange) -> Reply:
        cursor, head = _Cursor(resumption=exchange.resumption), None
        try:
            async with self.open("POST", _ACCEPT | dict(exchange.headers), exchange.message.raw) as response:
                if not is_stream(response):
                    return await self._read_reply(response, exchange)
                head = Reply(exchange.message, response.status_code, headers_of(response), streamed=True)
                if final := await self._follow(response, cursor, exchange.emit, exchange.message.id):
                    return replace(head, message=final)
        except ReplyLost:
            if cursor.last is None:
                raise
        if exchange.resumption:
            exchange.resumption.pause()
        attempts = 0
        while head and cursor.last and (attempts := attempts + 1) <= _RESUMPTIONS:
            before = cursor.last
            await asyncio.sleep(cursor.pause)
            session = {name: value for name, value in head.headers if name == SESSION}
            with suppress(UpstreamError):
                async with self.open("GET", {**exchange.headers, **session, **cursor.headers}) as response:
                    if final := await self._follow(response, cursor, exchange.emit, exchange.message.id):
                        return replace(head, message=final)
            if cursor.last != before:  # A new event starts the count again.
                attempts = 0
        raise ReplyLost("The server's stream ended before it answered.")

    async def _read_reply(self, response: httpx2.Response, exchange: Exchange) -> Reply:
        body, request_id = bytearray(), exchange.message.id
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > messages.MESSAGE_BYTES:
                raise ReplyLost(f"The server sent a message of more than {messages.MESSAGE_BYTES} bytes.")
        for message in messages.from_server(bytes(body)):
            if message.id == request_id and message.method is None:
                return Reply(message, response.status_code, headers_of(response))
            if "code" in messages.member(message.body, "error"):  # refused before its id was read
                refusal = message.changed(id=request_id)
                return Reply(refusal, response.status_code, headers_of(response), names_request=False)
        if response.is_success:
            raise ReplyLost("The server's answer is not JSON-RPC.")
        error = messages.error(request_id, messages.INTERNAL_ERROR, _complaint(response))
        return Reply(error, response.status_code, headers_of(response), names_request=False)

    async def _follow(
        self, response: httpx2.Response, cursor: _Cursor, emit: Emit, request_id: str | int | None
    ) -> Message | None:
        """Pass on a stream's messages until it ends or brings the reply."""
        async for event in httpx2.EventSource(response, max_event_size=messages.MESSAGE_BYTES):
            cursor.last = event.id or cursor.last
            if event.retry is not None:
                cursor.pause = event.retry / 1000
            if cursor.resumption and event.id and not event.data:
                cursor.resumption.offer(event.retry)
            for message in messages.from_server(event.data.encode()) if event.event == "message" else []:
                if message.method is None and message.id == request_id:
                    return message
                if message.method == messages.TOOLS_CHANGED:
                    self.tool_changes += 1
                if message.method is not None:
                    emit(message)
        return None


class HttpSession(HttpUpstream):
    """Does for a client on stdio what one on HTTP does itself: the headers, the session and the standing stream."""

    def __init__(self, url: str, headers: Mapping[str, str], unprompted: Emit) -> None:
        super().__init__(url, headers)
        self.ended = asyncio.Event()
        self.status: int | None = None
        self._unprompted = unprompted
        self._session: dict[str, str] = {}
        self._handshake = asyncio.Lock()
        self._tasks = upstream.Background()

    async def request(self, exchange: Exchange) -> Reply:
        reply = await self._request_in_session(exchange)
        if reply.status != 401:
            return reply
        # A client on stdio never sees the challenge, so it cannot sign in for itself.
        log.error("The server answered HTTP 401. %s", _CREDENTIALS)
        error = messages.member(reply.message.body, "error")
        advised = error | {"message": f"{error.get('message', '')} {_CREDENTIALS}"}
        return replace(reply, message=reply.message.changed(error=advised)) if error else reply

    async def _request_in_session(self, exchange: Exchange) -> Reply:
        message = exchange.message
        async with self._handshake:  # What a client sends without waiting still needs the session.
            if message.method == "initialize":
                reply = await super().request(exchange)
                self._session = {name: value for name, value in reply.headers if name == SESSION}
                if isinstance(revision := messages.member(reply.message.body, "result").get("protocolVersion"), str):
                    self._session[REVISION] = revision
                return reply
            if message.sessionless and not self._session.get(SESSION):
                self._session = {REVISION: routing(message)[REVISION]}
        headers = {**self._session, **routing(message), **exchange.headers}
        reply = await super().request(replace(exchange, headers=headers))
        if reply.status == 404 and SESSION in self._session:
            # Only the client can shake hands again, and on stdio it does so when its server has gone.
            log.error("The server has ended the session.")
            self.status = 1
            self.ended.set()
        return reply

    async def notify(self, exchange: Exchange) -> None:
        async with self._handshake:
            method = exchange.message.method
            if method == messages.CANCELLED and self._session.get(REVISION, "") >= "2026-07-28":
                return
            await super().notify(replace(exchange, headers=self._session))
            if method == "notifications/initialized":
                self._tasks.start(self._listen())

    async def close(self) -> None:
        await self._tasks.finish()
        if SESSION in self._session:
            with suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(1), self.open("DELETE", self._session):
                    pass
        await super().close()

    async def _listen(self) -> None:
        cursor = _Cursor()
        while True:
            with suppress(UpstreamError):
                async with self.open("GET", self._session | cursor.headers) as response:
                    if not is_stream(response):
                        return
                    await self._follow(response, cursor, self._unprompted, None)
            self.tool_changes += 1  # A change may go unheard until the stream is back.
            await asyncio.sleep(max(cursor.pause, 0.1))
