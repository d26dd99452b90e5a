"""Calls that ran in this process, but whose run ended before the framework stored them.

Some frameworks store nothing of a turn in which a tool raised or was cancelled. That is no rollback, so the next
request names those calls as unfinished. Losing this record can only cause a hold.
"""

import os
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from acrfence._adapters.history import within
from acrfence._adapters.transcript import Transcript

_THREADS = 10_000
_CALLS = 100


@dataclass(frozen=True)
class _Started:
    request: str
    raised: bool


# By thread and then by mark. Not kept on an adapter, since a web worker builds its agent anew for each request.
_started: dict[Hashable, dict[str, _Started]] = {}
_lock = threading.Lock()


def record(thread: Hashable, mark: str, request: str, *, raised: bool = False) -> None:
    with _lock:
        calls = _started[thread] = _started.pop(thread, {})
        calls[mark] = _Started(request, raised)
        if len(calls) > _CALLS:
            del calls[next(iter(calls))]
        if len(_started) > _THREADS:
            del _started[next(iter(_started))]


def forget(thread: Hashable, marks: Iterable[str]) -> None:
    with _lock:
        calls = _started.get(thread, {})
        for mark in marks:
            calls.pop(mark, None)
        if not calls:
            _started.pop(thread, None)


def unfinished(thread: Hashable, stored: Transcript, keeps_requests: bool) -> list[str]:
    """The marks of earlier requests' calls that this history lacks, although nothing shows that it was rewound.

    Some frameworks also lose the request's message when a tool raises. That looks like an edit, but is taken for none.
    """
    with _lock:
        requests = {call.request for call in _started.get(thread, {}).values()}
    forget(thread, [call.mark for call in stored.calls if call.request.name in requests and call.result])
    with _lock:
        calls = dict(_started.get(thread, {}))
    earlier = {request.name for request in stored.requests}
    return [
        each
        for mark, call in calls.items()
        if call.request != stored.request.name and (call.request in earlier or (call.raised and not keeps_requests))
        for each in (mark, within(mark))
    ]


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
