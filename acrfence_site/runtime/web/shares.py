"""Which waiting request gets the next free thread, so that no tenant can take them all."""

from collections import Counter, deque
from collections.abc import Hashable
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

_Request = TypeVar("_Request")


class Lane(Enum):
    """A tenant's lanes queue apart, so that its heartbeats never wait behind its own calls."""

    ORDINARY = auto()
    REPORTS = auto()
    LARGE = auto()


class Share(NamedTuple):
    owner: Hashable = None
    lane: Lane = Lane.ORDINARY


class Shares(Generic[_Request]):
    """An owner gets another thread only while it has fewer than are free: of 8, the first busy owner has 4, the next 2.

    A lane with nothing running may go beyond that, but never takes the last thread. Large requests run one at a time
    for each owner, since they share one interpreter and would all finish late. The caller must hold a lock.
    """

    def __init__(self, threads: int) -> None:
        self._free = threads
        self._waiting: dict[Share, deque[_Request]] = {}
        self._by_owner: Counter[Hashable] = Counter()
        self._by_share: Counter[Share] = Counter()

    def add(self, share: Share, request: _Request) -> None:
        self._waiting.setdefault(share, deque()).append(request)

    def start_next(self) -> _Request | None:
        """The owner with the fewest threads goes first, and equals take turns."""
        if not self._free:
            return None
        unserved = next((share for share in self._waiting if share.owner not in self._by_owner), None)
        ready = filter(self._may_start, self._waiting)
        share = unserved or min(ready, key=lambda share: self._by_owner[share.owner], default=None)
        if share is None:
            return None
        queue = self._waiting.pop(share)
        request = queue.popleft()
        if queue:
            self._waiting[share] = queue
        self._count(share, 1)
        return request

    def finish(self, share: Share) -> None:
        self._count(share, -1)

    def _may_start(self, share: Share) -> bool:
        within = self._by_owner[share.owner] < self._free
        if not self._by_share[share]:  # Nothing runs in this lane.
            return within or self._free > 1
        return within and share.lane is not Lane.LARGE

    def _count(self, share: Share, change: int) -> None:
        self._free -= change
        self._by_owner[share.owner] += change
        self._by_share[share] += change
        if not self._by_owner[share.owner]:
            del self._by_owner[share.owner]
        if not self._by_share[share]:
            del self._by_share[share]
