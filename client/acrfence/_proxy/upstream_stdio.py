"""A server that runs as a child process and speaks over its standard input and output."""

import asyncio
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import Popen
from typing import Self

from acrfence._proxy import child, messages
from acrfence._proxy.messages import Message, identifier
from acrfence._proxy.upstream import Emit, Exchange, NotSent, Reply, ReplyLost, log, until

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_BROKEN_REPLY = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(?:(-?\d{1,30})|"([^"\\]*)")\s*,')


@dataclass(frozen=True, slots=True)
class _Pending:
    exchange: Exchange
    token: str | int | None  # for progress, as the server knows it
    reply: asyncio.Future[Message]


class StdioUpstream:
    """`unprompted` takes the server's messages that name no request.

    Without it the process is shared by sessionless clients, whose ids and progress tokens could collide. Those are
    then replaced on the way in, and put back on the way out.
    """

    def __init__(self, process: Popen[bytes], stdin: asyncio.WriteTransport, unprompted: Emit | None) -> None:
        self.tool_changes = 0
        self.ended = asyncio.Event()
        self._process, self._input, self._unprompted = process, stdin, unprompted
        self._pending: dict[str | int | None, _Pending] = {}
        self._numbers = itertools.count(1)
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, command: Sequence[str], unprompted: Emit | None) -> Self:
        try:
            process = child.start(command)
        except OSError as error:
            raise NotSent(f"The server {command[0]!r} cannot be started ({error.strerror}).") from None
        stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, process.stdin)
        return cls(process, stdin, unprompted)

    @property
    def status(self) -> int | None:
        return self._process.returncode

    async def request(self, exchange: Exchange) -> Reply:
        message = exchange.message if self._unprompted else self._renumbered(exchange.message)
        if message.id in self._pending:
            raise NotSent("An unanswered request has the same id.")
        self._write(message)
        reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._pending[message.id] = _Pending(exchange, identifier(message.meta.get("progressToken")), reply)
        try:
            if self._unprompted:
                return Reply(await reply)
            try:
                await until(exchange.cancelled, reply)
            finally:
                if not reply.done():
                    self._cancel(message)
            return Reply(_restored(await reply, exchange.message))
        finally:
            reply.cancel()
            del self._pending[message.id]

    async def notify(self, exchange: Exchange) -> None:
        # A sessionless client cancels by hanging up. The id that it names here could be another client's.
        if self._unprompted or exchange.message.method != messages.CANCELLED:
            self._write(exchange.message)

    async def close(self) -> None:
        self._input.close()
        await child.stop(self._process, self.ended)
        self._reader.cancel()

    def _write(self, message: Message) -> None:
        if self.ended.is_set() or self._input.is_closing():
            raise NotSent("The server has stopped.")
        self._input.write(message.line + b"\n")

    def _cancel(self, request: Message) -> None:
        notice = Message.of({"jsonrpc": "2.0", "method": messages.CANCELLED, "params": {"requestId": request.id}})
        with suppress(NotSent):
            self._write(notice)

    def _renumbered(self, message: Message) -> Message:
        number = next(self._numbers)
        if "progressToken" not in message.meta:
            return message.changed(id=number)
        return message.changed(id=number, params=message.params | {"_meta": message.meta | {"progressToken": number}})

    async def _read(self) -> None:
        output, loop = asyncio.StreamReader(messages.MESSAGE_BYTES), asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), self._process.stdout)
        why = "The server stopped before it answered."
        try:
            while line := await output.readline():
                self._take(line.strip())
        except ValueError:
            why = f"The server sent a message of more than {messages.MESSAGE_BYTES} bytes."
        finally:
            pipe.close()
            self.ended.set()
            for request_id in self._pending:
                self._fail(request_id, why)

    def _take(self, line: bytes) -> None:
        found = messages.from_server(line)
        if line and not found:
            log.warning("The server wrote %d bytes that are not JSON-RPC. They were dropped.", len(line))
            if broken := _BROKEN_REPLY.match(line):
                request_id = int(broken[1]) if broken[1] else broken[2].decode(errors="replace")
                self._fail(request_id, "The server's answer is not JSON-RPC.")
        for message in found:
            if message.method is not None:
                self._pass_on(message)
            elif (pending := self._pending.get(message.id)) and not pending.reply.done():
                pending.reply.set_result(message)
            elif message.id is None and self._unprompted:
                self._unprompted(message)

    def _fail(self, request_id: str | int | None, why: str) -> None:
        if (pending := self._pending.get(request_id)) and not pending.reply.done():
            pending.reply.set_exception(ReplyLost(why))

    def _pass_on(self, message: Message) -> None:
        if message.method == messages.TOOLS_CHANGED:
            self.tool_changes += 1
        if about := self._subject(message):
            about.exchange.emit(message if self._unprompted else _restored(message, about.exchange.message))
        elif self._unprompted:
            self._unprompted(message)

    def _subject(self, message: Message) -> _Pending | None:
        if (token := message.params.get("progressToken")) is not None:
            return next((pending for pending in self._pending.values() if pending.token == token), None)
        if _SUBSCRIPTION in message.meta:
            return self._pending.get(identifier(message.meta[_SUBSCRIPTION]))
        # A log line does not say whose it is, so a shared process's is passed on only if one request is open.
        working = [p for p in self._pending.values() if p.exchange.message.method != "subscriptions/listen"]
        return working[0] if len(working) == 1 and not self._unprompted else None


def _restored(message: Message, request: Message) -> Message:
    """The server's message in terms of the client's own id and progress token."""
    body = message.body | ({} if message.method else {"id": request.id})
    part = "params" if message.method else "result"
    if content := dict(messages.member(body, part)):
        if message.method and "progressToken" in content:
            content["progressToken"] = request.meta.get("progressToken")
        if _SUBSCRIPTION in messages.member(content, "_meta"):
            content["_meta"] = content["_meta"] | {_SUBSCRIPTION: request.id}
        body[part] = content
    return Message.of(body)
