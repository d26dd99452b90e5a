"""A procedure that waits is written once, as a generator of steps. Sync and async callers each follow it.

A step's result is sent back into the generator, and its exception is thrown into it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Step(NamedTuple):
    """One piece of work, in a form that blocks and in one that does not."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


Steps = Generator[Step, Any, T]


def sleep(seconds: float) -> Step:
    return Step(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))


def follow(steps: Steps[T]) -> T:
    resume: Callable[[Any], Step] = steps.send
    stop: StopIteration | None = None
    value = None
    while True:
        try:
            step = resume(value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except RuntimeError as error:
            if stop is None or error.__cause__ is not stop:
                raise
            break
        try:
            resume, value = steps.send, step.blocking()
        except BaseException as error:
            resume, value = steps.throw, error
            stop = error if isinstance(error, StopIteration) else stop
    raise stop  # A tool raised StopIteration, which Python turns into a RuntimeError as it leaves a generator.


async def follow_async(steps: Steps[T]) -> T:
    resume: Callable[[Any], Step] = steps.send
    value = None
    while True:
        try:
            step = resume(value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume, value = steps.send, await step.awaitable()
        except BaseException as error:
            resume, value = steps.throw, error
