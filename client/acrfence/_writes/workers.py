"""Follows a tool's work into threads, executors and queues, which do not carry a context by themselves."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from acrfence._writes import tally


def hook_threading(threading: Any) -> None:
    real_start = threading.Thread.start

    @wraps(real_start)
    def start(thread: Any, *args: Any, **kwargs: Any) -> Any:
        # An executor's thread serves whoever submits a job, so there it is the job that is followed.
        if tally.running and not _is_executors(thread):
            setattr(thread, tally.STARTED_BY, next(tally.owners(), None))
        return real_start(thread, *args, **kwargs)

    threading.Thread.start = start


def _is_executors(thread: Any) -> bool:
    return getattr(getattr(thread, "_target", None), "__module__", None) == "concurrent.futures.thread"


def hook_executor(futures: Any) -> None:
    real_submit = futures.ThreadPoolExecutor.submit

    @wraps(real_submit)
    def submit(executor: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not tally.running or (owner := tally.owner()) is None:
            return real_submit(executor, job, *args, **kwargs)

        def followed() -> Any:
            token = tally.current.set(owner)
            try:
                return job(*args, **kwargs)
            finally:
                tally.current.reset(token)

        return real_submit(executor, followed)

    futures.ThreadPoolExecutor.submit = submit


def hook_queue(queue: Any) -> None:
    queue.Queue.put = _noting_use(queue.Queue.put, queue.LifoQueue)


def hook_asyncio(asyncio: Any) -> None:
    asyncio.Queue.put_nowait = _noting_use(asyncio.Queue.put_nowait, asyncio.LifoQueue)


def _noting_use(real_put: Callable[..., Any], stack: type) -> Callable[..., Any]:
    @wraps(real_put)
    def put(queue: Any, *args: Any, **kwargs: Any) -> Any:
        if tally.running and not isinstance(queue, stack):  # A stack is a pool of connections, as in urllib3.
            for owner in tally.owners():
                owner.used_queue = True
        return real_put(queue, *args, **kwargs)

    return put
