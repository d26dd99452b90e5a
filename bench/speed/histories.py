"""Calls that have a long past to be compared with, and the bytes that a call leaves behind."""

import random
import string
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from acrfence import Fence
from bench.speed import bulk, cases
from bench.speed.figures import Figure, Run, p50s
from bench.speed.timing import interleave

_BYTES = """
SELECT sum(pg_total_relation_size(oid))::float8, sum(pg_indexes_size(oid))::float8 FROM pg_class
WHERE relkind = 'r' AND relname LIKE 'fence%'
"""


class _Channel:
    """A blind thread that posts to one channel. Each message has 8 words, and shares one with any other."""

    def __init__(self, fence: Fence) -> None:
        self._fence, self._name, self._chance = fence, str(uuid4()), random.Random(0)
        self._post = fence.tool(lambda channel, text: "sent", name="post_message")
        self._stems: set[str] = set()

    def _word(self) -> str:
        while (stem := "".join(self._chance.choices(string.ascii_lowercase.replace("s", ""), k=4))) in self._stems:
            pass
        self._stems.add(stem)
        return stem + "ing"

    def _step(self) -> None:
        with self._fence.thread(self._name):
            self._post("general", " ".join(["update", *(self._word() for _ in range(7))]))

    def __call__(self, count: int) -> list[float]:
        return cases.timed(self._step, count)


def _rewound(fence: Fence, effects: int) -> cases.Case:
    """An agent that has lost this many effects does them again, in order. At the end it is rewound again."""
    conversation = cases.Conversation(fence)
    conversation(effects)
    # Only the first ten are done again, so that all but a few stay forgotten.
    return lambda count: [each for _ in range(0, count, 10) for each in conversation.redo(10)]


def histories(run: Run) -> Iterator[Figure]:
    length, fence = max(run.count(2_000), 50), run.tenant.fence()
    channel = _Channel(fence)
    with ThreadPoolExecutor() as pool:
        posting, long = pool.submit(channel, length), _rewound(fence, length)
        posting.result()
    everything = {
        "old channel": channel,
        "new channel": lambda count: _Channel(fence)(count),
        "long rewind": long,
        "short rewind": _rewound(fence, 10),
    }
    samples = interleave(everything, run.count(5), 10)
    name = f"a blind call after {length:,} messages to one channel, to a new thread's"
    yield p50s(name, samples["old channel"], samples["new channel"], 2)
    yield p50s(
        f"a replay after rewinding {length:,} effects, to 10", samples["long rewind"], samples["short rewind"], 2
    )


def limits(run: Run) -> Iterator[Figure]:
    limit = {"sum": "amount", "max": 10**12, "per": "tenant", "within": 86_400}
    charged, tenant = {"many": run.count(100_000), "few": 100}, run.server.tenant()
    tools = {tool: {"approve_when": "args.amount > 1000000", "limits": [limit]} for tool in charged}
    tenant.admin.send("PUT", "/policy", {"tools": tools})
    everything = {tool: cases.guarded(tenant.fence(), tool=tool) for tool in (*charged, "plain")}
    with run.testbed.connect(run.server.database, superuser=True) as admin:
        for tool, count in charged.items():
            everything[tool](1)
            bulk.charge(admin, count - 1)
    samples = interleave(everything, run.count(8), 50)
    yield p50s("a call with one condition and one limit, to a plain one", samples["few"], samples["plain"], 1.25)
    yield p50s(f"the same with {charged['many']:,} charged effects, to 100", samples["many"], samples["few"], 1.1)


def storage(run: Run) -> Iterator[Figure]:
    threads, sizes = run.count(200), []
    with run.testbed.server() as server, run.testbed.connect(server.database, superuser=True) as admin:
        case = cases.guarded(server.tenant().fence())
        for count in (10, threads):
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(case, [10] * count))
            bulk.await_chain(admin)
            sizes.append(admin.execute(_BYTES).fetchall()[0])
    whole, indexes = ((after - before) / (10 * threads) / 1000 for before, after in zip(*sizes, strict=True))
    yield Figure("database for a small call, in KB", whole, f"{indexes:.1f} KB of it indexes; threads of 10 calls", 4)
