"""HTTP on both sides. Sessions, authorisation and streams stay a matter between the client and the server."""

from acrfence._proxy import messages
from acrfence._proxy.gate import Gate
from acrfence._proxy.link import Exchange, LinkError, Tasks
from acrfence._proxy.messages import Message
from acrfence._proxy.relay import WATCHED, Relay
from acrfence._proxy.remote import RemoteLink, headers_of
from acrfence._proxy.web import Outbox, Refusal, Visit

_CHANGE = b"list_changed"


class Passage:
    def __init__(self, gate: Gate, link: RemoteLink) -> None:
        self._link = link
        self._relay = Relay(gate, link, one_client=False)
        self._tasks = Tasks()

    async def serve(self, visit: Visit, body: bytes, parsed: Message | list[Message] | None) -> None:
        posted = [parsed] if isinstance(parsed, Message) else parsed or []
        if parsed and any(message.method in WATCHED for message in posted):
            await visit.relay(self._relay, parsed, self._tasks, Outbox())
            return
        for message in posted:
            self._relay.overhear(Exchange(message, lambda _: None, visit.headers))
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
                request_id = parsed.id if isinstance(parsed, Message) else None
                raise Refusal(502, str(error), request_id, messages.INTERNAL_ERROR) from None

    async def close(self) -> None:
        await self._tasks.finish()
        await self._link.close()
