"""A stdio server behind HTTP: a process for each session, and one that all sessionless requests share."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from acrfence._proxy import headers, messages
from acrfence._proxy.guard import Guard
from acrfence._proxy.http_request import HttpError, HttpRequest, Outbox
from acrfence._proxy.messages import Message, member
from acrfence._proxy.router import Router
from acrfence._proxy.upstream import SESSION, Background, NotSent, Reply, until
from acrfence._proxy.upstream_stdio import StdioUpstream

# Sessions at once, since each is a process. Many clients never end theirs, so the longest idle makes room.
_SESSIONS = 32
_IDLE_SECONDS = 3600
# Messages kept for a session that has no stream open.
_BACKLOG = 1000
_HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATUSES = {messages.METHOD_NOT_FOUND: 404, messages.MISSING_CAPABILITY: 400, messages.UNSUPPORTED_VERSION: 400}


class _Session:
    server: StdioUpstream
    router: Router

    def __init__(self) -> None:
        self.id = secrets.token_urlsafe(24)
        self.over = asyncio.Event()
        self.used = time.monotonic()
        self.posts: list[Outbox] = []
        self.standing: Outbox | None = None
        self._backlog: deque[Message] = deque(maxlen=_BACKLOG)

    @property
    def idle(self) -> bool:
        return not self.posts and self.standing is None

    def emit(self, message: Message) -> None:
        """Stdio does not say which POST a message is about. A request or a log line is likely about the newest."""
        working = self.posts[-1] if self.posts else None
        related = message.is_request or message.method == "notifications/message"
        if outbox := (working or self.standing) if related else (self.standing or working):
            outbox.put_nowait(message)
        else:
            self._backlog.append(message)

    def send_backlog(self) -> None:
        for _ in range(len(self._backlog)):
            self.emit(self._backlog.popleft())


class HttpToStdio:
    def __init__(self, guard: Guard, command: Sequence[str]) -> None:
        self._guard, self._command = guard, command
        self._sessions: dict[str, _Session] = {}
        self._shared: tuple[StdioUpstream, Router] | None = None
        self._starting = asyncio.Lock()
        self._requests, self._supervisors = Background(), Background()

    async def serve(self, http: HttpRequest, body: bytes, parsed: Message | list[Message] | None) -> None:
        revision = http.headers.get(headers.REVISION, _HANDSHAKE_REVISIONS[0])
        try:
            if isinstance(parsed, Message) and parsed.method == "initialize":
                session = await self._open()
                await self._post(http, session, parsed)
            elif isinstance(parsed, Message) and (parsed.sessionless or revision not in _HANDSHAKE_REVISIONS):
                await self._sessionless(http, parsed)
            elif revision not in _HANDSHAKE_REVISIONS:
                raise HttpError(400 if parsed else 405, "This revision takes one message in each POST.")
            elif parsed:
                await self._post(http, self._find(http), parsed)
            elif http.method == "GET":
                await self._standing_stream(http, self._find(http))
            else:
                self._end(self._find(http))
                await http.start(200)
        except NotSent as error:
            request_id = parsed.id if isinstance(parsed, Message) else None
            raise HttpError(502, str(error), request_id, messages.INTERNAL_ERROR) from None

    async def close(self) -> None:
        for session in list(self._sessions.values()):
            self._end(session)
        if self._shared:
            await self._shared[0].close()
        await self._supervisors.finish(10)
        await self._requests.finish(1)

    async def _sessionless(self, http: HttpRequest, message: Message) -> None:
        if message.is_request and not message.sessionless:
            raise HttpError(400, f"params._meta must have {messages.VERSION}.", message.id, messages.INVALID_PARAMS)
        if wrong := headers.mismatch(message, http.headers):
            raise HttpError(400, f"The {wrong} header does not match the body.", message.id, messages.HEADER_MISMATCH)
        async with self._starting:
            if self._shared is None or self._shared[0].ended.is_set():
                if self._shared:
                    self._supervisors.start(self._shared[0].close())
                server = await StdioUpstream.start(self._command, None)
                self._shared = (server, Router(self._guard, server, one_client=False))
        await http.respond(self._shared[1], message, self._requests, Outbox(), _with_status)

    async def _post(self, http: HttpRequest, session: _Session, parsed: Message | list[Message]) -> None:
        outbox = Outbox()
        listens = http.takes_streams and (isinstance(parsed, list) or parsed.is_request)
        if listens:
            session.posts.append(outbox)
            session.send_backlog()
        try:
            await http.respond(session.router, parsed, self._requests, outbox, _streamed, [(SESSION, session.id)])
        finally:
            if listens:
                session.posts.remove(outbox)
            self._requeue(session, outbox)

    async def _standing_stream(self, http: HttpRequest, session: _Session) -> None:
        if not http.takes_streams:
            raise HttpError(406, "A GET must accept text/event-stream.")
        if session.standing:
            raise HttpError(409, "The session already has a standing stream.")
        outbox = session.standing = Outbox()
        try:
            session.send_backlog()
            await http.begin_stream([(SESSION, session.id)])
            await http.stream(outbox)
        finally:
            session.standing = None
            self._requeue(session, outbox)

    def _requeue(self, session: _Session, outbox: Outbox) -> None:
        """What a stream did not get to send goes to another."""
        session.used = time.monotonic()
        while not outbox.empty():
            if message := outbox.get_nowait():
                session.emit(message)

    def _find(self, http: HttpRequest) -> _Session:
        if SESSION not in http.headers:
            raise HttpError(400, "The Mcp-Session-Id header is missing. Begin with initialize.")
        if (session := self._sessions.get(http.headers[SESSION])) is None:
            raise HttpError(404, "There is no such session. Begin again with initialize.")
        return session

    async def _open(self) -> _Session:
        async with self._starting:
            if len(self._sessions) >= _SESSIONS:
                idle = [session for session in self._sessions.values() if session.idle]
                if not idle:
                    raise HttpError(503, f"All {_SESSIONS} sessions are in use.")
                self._end(min(idle, key=lambda session: session.used))
            session = _Session()
            session.server = await StdioUpstream.start(self._command, session.emit)
            session.router = Router(self._guard, session.server, one_client=True)
            self._sessions[session.id] = session
            self._supervisors.start(self._supervise(session))
            return session

    async def _supervise(self, session: _Session) -> None:
        """Stops the session's process once the session is over, has been idle too long, or the process has ended."""
        ended = asyncio.create_task(session.server.ended.wait())
        try:
            while not (await until(session.over, ended, 60) or session.over.is_set()):
                if session.idle and time.monotonic() - session.used > _IDLE_SECONDS:
                    break
        finally:
            ended.cancel()
            self._end(session)
            await session.server.close()

    def _end(self, session: _Session) -> None:
        self._sessions.pop(session.id, None)
        session.over.set()
        if session.standing:
            session.standing.put_nowait(None)


def _streamed(reply: Reply) -> Reply:
    return replace(reply, streamed=reply.status == 200)


def _with_status(reply: Reply) -> Reply:
    code = messages.identifier(member(reply.message.body, "error").get("code"))
    return replace(reply, status=_STATUSES.get(code, reply.status)) if isinstance(code, int) else reply
