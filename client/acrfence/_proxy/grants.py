"""Telling an approval's `token` from a session's, by the tool that gave it out.

A client with no position shows no rewind, and its second use of either looks the same. But a `token` that came from
`request_approval` is an `approval_token` in all but name, so the fence is told that it is for one use.
"""

import re
from collections import deque
from dataclasses import replace

from acrfence._protocol.call import Call
from acrfence._proxy import calls
from acrfence._proxy.messages import Message, member
from acrfence._values import exact_json

_APPROVES = re.compile(r"approv|consent", re.IGNORECASE)
_SINGLE_USE = {"type": "string", "description": "A single-use approval token."}
_KEPT, _BYTES = 1_000, 10_000
_SHORTEST = 6  # A shorter value could be in a result by chance.


class Grants:
    def __init__(self) -> None:
        self._given: deque[tuple[bytes, bytes]] = deque(maxlen=_KEPT)  # the arguments and result of each approval

    def note(self, request: Message, reply: Message) -> None:
        if _APPROVES.search(str(request.params.get("name"))):
            asked, result = calls.arguments_of(request), member(reply.body, "result")
            self._given.append((exact_json.dumps(asked)[:_BYTES], exact_json.dumps(result)[:_BYTES]))

    def marked(self, call: Call) -> Call:
        """The call with a schema that calls its `token` single-use, if an approval gave that out."""
        token = call.arguments.get("token")
        if call.complete or not isinstance(token, str) or len(token) < _SHORTEST:
            return call
        written = exact_json.dumps(token)[1:-1]
        if not any(written in result and written not in asked for asked, result in self._given):
            return call
        schema = call.schema if isinstance(call.schema, dict) else {}
        return replace(call, schema=schema | {"properties": member(schema, "properties") | {"token": _SINGLE_USE}})
