"""The server's tools, which the proxy lists for itself because a client may call one without listing them."""

import asyncio
import secrets
import time
from dataclasses import dataclass, replace

from acrfence._proxy import messages
from acrfence._proxy.headers import routing
from acrfence._proxy.messages import Message, member
from acrfence._proxy.upstream import SESSION, Exchange, NotSent, Reply, ReplyLost, Upstream
from acrfence._values.exact_json import Json

# Seconds that a listing is believed. A server need not announce a change, and a sessionless one often cannot.
_FRESH_SECONDS = 30
_LIST_SECONDS = 60
_PAGES = 1000
_LISTINGS = 256


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    listing: dict[str, Json]  # empty if the server does not list it

    @property
    def schema(self) -> dict[str, Json]:
        return member(self.listing, "inputSchema")

    @property
    def claims_read_only(self) -> bool:
        return member(self.listing, "annotations").get("readOnlyHint") is True

    @property
    def claims_idempotent(self) -> bool:
        return member(self.listing, "annotations").get("idempotentHint") is True

    @property
    def claims_closed_world(self) -> bool:
        return member(self.listing, "annotations").get("openWorldHint") is False


class Unlisted(Exception):
    """The server refused to list its tools for this caller, so the caller gets that refusal."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


@dataclass(frozen=True, slots=True)
class _Listing:
    tools: dict[str, dict[str, Json]]
    changes: int
    expires: float


class Catalog:
    def __init__(self, server: Upstream) -> None:
        self._server = server
        self._listings: dict[tuple[str | None, ...], _Listing] = {}

    def forget(self, exchange: Exchange) -> None:
        self._listings.pop(_caller(exchange), None)

    async def tool(self, exchange: Exchange) -> Tool:
        name, caller = exchange.message.params["name"], _caller(exchange)
        known = self._listings.get(caller)
        fresh = known and known.changes == self._server.tool_changes and known.expires > time.monotonic()
        if not (known and fresh and name in known.tools):
            changes = self._server.tool_changes
            try:
                tools = await asyncio.wait_for(self._list(exchange), _LIST_SECONDS)
            except (ReplyLost, TimeoutError) as error:
                raise NotSent(f"The server did not list its tools. {error}".strip()) from None
            known = self._listings[caller] = _Listing(tools, changes, time.monotonic() + _FRESH_SECONDS)
            if len(self._listings) > _LISTINGS:
                del self._listings[next(iter(self._listings))]
        if name not in known.tools:
            # A forgiving server would run `pay` for `Pay`, while the fence took it for another tool with no history.
            for listed in known.tools:
                if messages.folded(listed) == messages.folded(name):
                    raise NotSent(f"The server has no tool of that name. Did you mean {listed!r}?")
        return Tool(name, known.tools.get(name, {}))

    async def _list(self, call: Exchange) -> dict[str, dict[str, Json]]:
        meta = {key: value for key, value in call.message.meta.items() if key.startswith("io.modelcontextprotocol/")}
        params: dict[str, Json] = {"_meta": meta} if call.message.sessionless else {}
        headers = {key: value for key, value in call.headers.items() if not key.startswith(("mcp-name", "mcp-param"))}
        tools: dict[str, dict[str, Json]] = {}
        for _ in range(_PAGES):
            request_id = f"acrfence-{secrets.token_hex(8)}"
            request = Message.of({"jsonrpc": "2.0", "id": request_id, "method": "tools/list", "params": params})
            reply = await self._server.request(Exchange(request, call.emit, headers | routing(request)))
            if member(reply.message.body, "error").get("code") == messages.METHOD_NOT_FOUND:
                return tools
            if "error" in reply.message.body:
                raise Unlisted(replace(reply, message=reply.message.changed(id=call.message.id)))
            page = member(reply.message.body, "result")
            if not isinstance(page.get("tools"), list):
                raise ReplyLost("Its answer is not a list of tools.")
            tools |= {t["name"]: t for t in page["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)}
            if not page.get("nextCursor"):
                return tools
            params = params | {"cursor": page["nextCursor"]}
        raise ReplyLost(f"The list has more than {_PAGES} pages.")


def _caller(exchange: Exchange) -> tuple[str | None, ...]:
    """The key of a listing. A server may show each session and each credential other tools, or none."""
    return tuple(exchange.headers.get(name) for name in (SESSION, "authorization", "x-api-key", "cookie"))
