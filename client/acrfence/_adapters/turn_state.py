"""What the calls of one turn have in common."""

from collections.abc import Iterable
from typing import Any

from acrfence._adapters import notes
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.notes import NotedCall, View
from acrfence._adapters.options import Options

# Calls that one note tells of. An older one that the model cannot see counts as remembered.
NOTED_CALLS = 100


class TurnState:
    """The part of a `Turn` that its calls read. `receipts` are those that they present."""

    def __init__(self, options: Options, thread: str, author: str) -> None:
        self._options, self.thread, self._author = options, thread, author and notes.short_digest(author)
        self._key = (options.fence._client.url, options.fence._client.key_id, thread)
        self._outer = CallFrame.around(options.fence)
        self.receipts: list[str] = []
        self._view, self._noted = View(), list[NotedCall]()
        # For a subagent, the effects of its own calls that its model cannot see.
        self._hidden_inside: list[str] = []

    def memory(self, calls: Iterable[NotedCall] = (), *, whole: bool = False) -> dict[str, Any]:
        """The fields of a note that go beside a receipt of this turn. `whole` is for state that outlives messages."""
        if self._outer:
            return {}
        return notes.memory(self._view.lasting(), [*(self._noted if whole else ()), *calls][-NOTED_CALLS:])
