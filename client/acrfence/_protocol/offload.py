"""Threads for the blocking requests of async callers, apart from the event loop's own executor."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from acrfence._protocol.steps import Step

T = TypeVar("T")

# Short requests in flight at once, per Fence.
_WORKERS = 32
# Long polls at once. Each takes a thread and a connection; further waiters poll briefly and sleep.
_LONG_POLLS = 64


class Offload:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pool = ThreadPoolExecutor(_WORKERS, "acrfence")
        self._polls = threading.Semaphore(_LONG_POLLS)

    def close(self) -> None:
        """Wait for the requests under way."""
        pool, self._pool = self._pool, ThreadPoolExecutor(_WORKERS, "acrfence")
        pool.shutdown()

    def start(self, work: Callable[[], T]) -> Future[T]:
        try:
            return self._pool.submit(contextvars.copy_context().run, work)
        except RuntimeError:  # Executors refuse work once the main thread has ended.
            return in_thread(work, daemon=False)

    async def run(self, work: Callable[[], T], abandon: Callable[[Future[T]], None] | None = None) -> T:
        """If the caller is cancelled, `abandon` is given the work's future."""
        future = self.start(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if abandon:
                abandon(future)
            raise

    def step(self, work: Callable[[], T], abandon: Callable[[Future[T]], None] | None = None) -> Step:
        return Step(work, partial(self.run, work, abandon))

    def step_within(self, work: Callable[[], T], seconds: float) -> Step:
        """A step that raises TimeoutError after `seconds`, and leaves the work to end by itself."""
        return Step(lambda: self.start(work).result(seconds), lambda: asyncio.wait_for(self.run(work), seconds))

    async def poll(self, request: Callable[[float], T], seconds: float) -> T:
        if not self._polls.acquire(blocking=False):
            await asyncio.sleep(min(seconds, 2))
            return await self.run(lambda: request(0))
        future = in_thread(lambda: request(seconds), daemon=True)
        future.add_done_callback(lambda _: self._polls.release())
        return await asyncio.wrap_future(future)


def in_thread(work: Callable[[], T], *, daemon: bool) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="acrfence-request", daemon=daemon).start()
    return future
