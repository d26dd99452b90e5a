"""A job is one `fence.thread` block, or one tool call. Its receipts pass from each finished task to those after it."""

import itertools
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from acrfence._thread import Scope
from acrfence.adapter import digest
from acrfence.crewai._messages import Message, request


class Job:
    def __init__(self, scope: Scope) -> None:
        # Tells this job's requests from those in the same words that an earlier job of the thread has answered.
        self.name = scope.thread.request or (digest(scope.receipts) if scope.receipts else "")
        # By request: the receipts and the turn with which its first attempt started.
        self._starts: dict[str, tuple[list[str], str]] = {}
        self._turn, self._running = "", 0

    @classmethod
    def of(cls, scope: Scope) -> "Job":
        with _lock:
            return _jobs.setdefault(scope, cls(scope))

    @contextmanager
    def attempt(self, scope: Scope, key: str, turn: str | None) -> Iterator[tuple[list[str], str]]:
        """Yields the receipts that an attempt starts with, and the turn that it shares with the tasks beside it.

        CrewAI starts every attempt with a blank conversation, also after one that finished but failed its guardrail.
        So a later attempt has forgotten whatever the first one did.
        """
        with _lock, scope._lock:
            self._turn = turn or (self._turn if self._running else secrets.token_hex(16))
            self._running += 1
            start = self._starts.setdefault(key, (list(scope.receipts), self._turn))
            if scope.prefix:  # Inside a tool, every call presents the scope's receipts too.
                scope.receipts = list(start[0])
        try:
            yield start
        finally:
            with _lock:
                self._running -= 1


_jobs: WeakKeyDictionary[Scope, Job] = WeakKeyDictionary()
_lock = threading.Lock()


def hand_on(scope: Scope, before: Sequence[str], after: Sequence[str]) -> None:
    """Give the job the receipts of a task that has finished."""
    with scope._lock:
        scope.receipts = list(dict.fromkeys([*(each for each in scope.receipts if each not in before), *after]))


def text_of(task: Any) -> str:
    """Without the task's context, which holds the words of earlier tasks and of guardrails."""
    return f"{task.description}\n{task.expected_output}"


def before(task: Any, crew: Sequence[Any]) -> list[Message]:
    """The crew's earlier tasks and their calls. After a replay or a checkpoint, only their outputs tell of them."""
    tasks = list(itertools.takewhile(lambda each: each is not task, crew))
    if len(tasks) == len(crew):  # A coworker's task is not one of the crew's.
        return []
    while task.async_execution and tasks and tasks[-1].async_execution:
        tasks.pop()
    return [
        message
        for each in tasks
        for message in (request(text_of(each)), *filter(_tells_of_a_call, each.output.messages if each.output else ()))
    ]


def _tells_of_a_call(message: Message) -> bool:
    return message["role"] == "tool" or bool(message.get("tool_calls"))
