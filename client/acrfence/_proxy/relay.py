"""Sends each of a client's messages on its way: calls to the gate, and the rest straight to the server."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import replace

from acrfence._proxy import asking, messages, tasks
from acrfence._proxy.catalog import Catalog
from acrfence._proxy.gate import Gate
from acrfence._proxy.link import SESSION, Exchange, Link, LinkError, Reply, log, unless

# The requests whose answers the proxy has to see.
WATCHED = (messages.CALL, "tools/list", *tasks.METHODS)


class Relay:
    """With `one_client`, request ids are unique. Otherwise they are so only within a session."""

    def __init__(self, gate: Gate, link: Link, *, one_client: bool) -> None:
        self._gate, self._link, self._one_client = gate, link, one_client
        self._catalog = Catalog(link)
        self._open: dict[Hashable, Exchange] = {}

    async def handle(self, exchange: Exchange) -> Reply | None:
        """The answer, unless the message needs none or was cancelled."""
        message = exchange.message
        key = (exchange.headers.get(SESSION), message.id)
        try:
            if not message.is_request:
                self.overhear(exchange)
                # Through a task like a request, so that neither overtakes the other.
                await asyncio.create_task(self._link.notify(exchange))
                return None
            self._open.setdefault(key, exchange)
            return await self._request(exchange)
        except LinkError as error:
            log.warning("%s", error)
            failure = Reply(messages.error(message.id, messages.INTERNAL_ERROR, str(error)), 502)
        except Exception:
            log.exception("A message could not be relayed.")
            failure = Reply(messages.error(message.id, messages.INTERNAL_ERROR, "The proxy failed; see its log."), 500)
        finally:
            if self._open.get(key) is exchange:
                del self._open[key]
        return failure if message.is_request else None

    async def handle_batch(self, exchanges: Sequence[Exchange]) -> bytes | None:
        """The members go one by one, so each call is fenced like any other."""
        replies = await asyncio.gather(*map(self.handle, exchanges))
        lines = [reply.message.line for reply in replies if reply]
        return b"[%b]" % b",".join(lines) if lines else None

    def overhear(self, exchange: Exchange) -> None:
        message, session = exchange.message, exchange.headers.get(SESSION)
        if message.method == messages.CANCELLED and (self._one_client or session):
            named = self._open.get((session, messages.identifier(message.params.get("requestId"))))
            if named:
                named.cancelled.set()

    async def _request(self, exchange: Exchange) -> Reply | None:
        method = exchange.message.method
        if method == messages.CALL:
            return await self._gate.call(self._link, self._catalog, exchange)
        if method in tasks.METHODS:
            return await unless(exchange.cancelled, self._gate.tasks.request(self._link, exchange))
        reply = await unless(exchange.cancelled, self._link.request(exchange))
        if reply and method == "tools/list":
            self._catalog.forget(exchange)  # Ours must be no older than the client's.
            listing = asking.advertised(reply.message, self._gate.options)
            return replace(reply, message=listing)
        return reply
