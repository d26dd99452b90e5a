"""The things that are timed. Each runs `count` calls and returns how long each one took."""

import contextlib
import itertools
import queue
import time
from collections.abc import Callable, Iterator
from uuid import uuid4

from dbos import DBOS

from acrfence import Fence
from bench.speed.testbed import Testbed

Case = Callable[[int], list[float]]


def timed(call: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return times


def transfer(to: str, amount: int, ref: str) -> dict[str, object]:
    """The tool does nothing, so all of the time is the guard's."""
    return {"to": to, "amount": amount, "status": "sent"}


class Conversation:
    """One thread of an agent that makes a new payment in each step."""

    def __init__(self, fence: Fence, *, blind: bool = False, tool: str = "transfer") -> None:
        self.fence, self.name, self.amounts, self.ran = fence, str(uuid4()), itertools.count(1), 0
        self.receipts: list[str] | None = None if blind else []

        @fence.tool(name=tool)
        def guarded(to: str, amount: int, ref: str) -> dict[str, object]:
            self.ran += 1
            return transfer(to, amount, ref)

        self.tool = guarded

    def step(self) -> None:
        before = self.ran
        with self.fence.thread(self.name, receipts=self.receipts) as thread:
            self.tool("Bob", next(self.amounts), str(uuid4()))
        self.receipts = None if self.receipts is None else thread.receipts
        if self.ran != before + 1:
            raise RuntimeError("A new payment did not run.")

    def replay(self) -> None:
        with self.fence.thread(self.name, receipts=[]):
            self.tool("Bob", 1, str(uuid4()))
        if self.ran != 1:
            raise RuntimeError("A replay ran the tool.")

    def redo(self, count: int) -> list[float]:
        """The first payments again, from no receipts."""
        before, amounts = self.ran, itertools.count(1)
        with self.fence.thread(self.name, receipts=[]):
            times = timed(lambda: self.tool("Bob", next(amounts), str(uuid4())), count)
        if self.ran != before:
            raise RuntimeError("A replay ran the tool.")
        return times

    def __call__(self, count: int) -> list[float]:
        return timed(self.step, count)


def guarded(fence: Fence, *, blind: bool = False, tool: str = "transfer") -> Case:
    return lambda count: Conversation(fence, blind=blind, tool=tool)(count)


def in_new_threads(fence: Fence) -> Case:
    """Each call is the first of its thread, so the server knows nothing of it beforehand."""

    def case(count: int) -> list[float]:
        conversation = Conversation(fence)

        def first_step() -> None:
            conversation.name, conversation.receipts = str(uuid4()), []
            conversation.step()

        return timed(first_step, count)

    return case


def caught_up(fence: Fence, missed: int) -> Case:
    """What a run asks before the model's first turn, having lost the last `missed` effects of its thread."""

    def case(count: int) -> list[float]:
        conversation = Conversation(fence)
        conversation(3)
        saved = conversation.receipts
        conversation(missed)

        def catch_up() -> None:
            with fence.thread(conversation.name, receipts=saved) as thread:
                if len(thread.missed()) != missed:
                    raise RuntimeError("The catch-up did not give back what was missed.")

        return timed(catch_up, count)

    return case


def replayed(fence: Fence) -> Case:
    def case(count: int) -> list[float]:
        times: list[float] = []
        while len(times) < count:  # an agent is restored a few times, not thousands
            conversation = Conversation(fence)
            conversation.step()
            times += timed(conversation.replay, min(25, count - len(times)))
        return times

    return case


@contextlib.contextmanager
def two_commits(testbed: Testbed, callers: int) -> Iterator[Case]:
    """The least that a durable "about to" and "done" can cost."""
    database = testbed.database()
    with contextlib.ExitStack() as stack:
        idle = queue.SimpleQueue()  # type: ignore[var-annotated]
        for _ in range(callers):
            idle.put(connection := stack.enter_context(testbed.connect(database)))
        connection.execute("CREATE TABLE calls (id uuid PRIMARY KEY, result text)")

        def case(count: int) -> list[float]:
            mine = idle.get()

            def call() -> None:
                mine.execute("INSERT INTO calls VALUES (%s)", [key := uuid4()], prepare=True)
                mine.execute("UPDATE calls SET result = 'sent' WHERE id = %s", [key], prepare=True)

            try:
                return timed(call, count)
            finally:
                idle.put(mine)

        yield case


class Durable:
    """DBOS with its defaults: a workflow of one step, and one step inside a running workflow."""

    def workflow(self) -> Case:
        return lambda count: timed(lambda: _pay("Bob", 5, str(uuid4())), count)

    def step(self) -> Case:
        return lambda count: _pay_many(count)


_step = DBOS.step()(transfer)


@DBOS.workflow()
def _pay(to: str, amount: int, ref: str) -> dict[str, object]:
    return _step(to, amount, ref)


@DBOS.workflow()
def _pay_many(count: int) -> list[float]:
    return timed(lambda: _step("Bob", 5, str(uuid4())), count)


@contextlib.contextmanager
def durable_workflows(database_url: str) -> Iterator[Durable]:
    DBOS(config={"name": "bench", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield Durable()
    finally:
        DBOS.destroy()
