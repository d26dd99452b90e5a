"""A guarded call beside DBOS on the same Postgres: on loopback, over one hop, and behind a pooler."""

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

import psycopg

from acrfence import Fence
from acrfence_site.local.postgres import ROLE
from bench import pooler
from bench.speed import balancer, cases, network
from bench.speed.figures import CALLERS, Figure, Run, p50s
from bench.speed.timing import interleave

_STEP, _WORKFLOW, _CALL = "DBOS step", "DBOS one-step workflow", "guarded call"
_FIRST, _BACKGROUND = "guarded call in a new thread", "reported in background"


def loopback(run: Run) -> Iterator[Figure]:
    testbed, fence, background = run.testbed, run.tenant.fence(), run.tenant.fence(report="background")
    with (
        cases.two_commits(testbed, CALLERS) as floor,
        cases.durable_workflows(testbed.cluster.url(testbed.database())) as dbos,
    ):
        everything = {
            "two bare commits": floor,
            _STEP: dbos.step(),
            _WORKFLOW: dbos.workflow(),
            _CALL: cases.guarded(fence),
            _FIRST: cases.in_new_threads(fence),
            _BACKGROUND: cases.guarded(background),
            "replay": cases.replayed(fence),
        }
        alone = run.alone = interleave(everything, run.count(6), run.count(150))
        together = run.together = interleave(everything, run.count(4), run.count(40), CALLERS)
    yield p50s("loopback, to a DBOS workflow", alone[_CALL], alone[_WORKFLOW], 1.75)
    yield p50s("the same, with a new thread for each call", alone[_FIRST], alone[_WORKFLOW], 1.75)
    yield p50s("the same, in one thread with background reports", alone[_BACKGROUND], alone[_WORKFLOW])
    ours, theirs = together[_CALL].rate, together[_WORKFLOW].rate
    name = f"calls a second with {CALLERS} callers, to that workflow's"
    yield Figure(name, ours / theirs, f"{ours:.0f} against {theirs:.0f}", at_least=0.8)
    yield p50s("a replay, to a guarded call", alone["replay"], alone[_CALL], 1)


def catch_up(run: Run) -> Iterator[Figure]:
    fence = run.tenant.fence()
    everything = {_CALL: cases.guarded(fence), "none": cases.caught_up(fence, 0), "many": cases.caught_up(fence, 50)}
    samples = interleave(everything, run.count(5), run.count(30))
    yield p50s("a run's catch-up with nothing missed, to a guarded call", samples["none"], samples[_CALL], 0.4)
    yield p50s("a catch-up of 50 effects, to a guarded call", samples["many"], samples[_CALL], 5)


def hop(run: Run) -> Iterator[Figure]:
    """The hop lies between each caller and its server or balancer, and between the fence and Postgres."""
    testbed = run.testbed
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(network.hop(f"{(testbed.folder / 'run').resolve()}/socket/.s.PGSQL.5432"))
        ours, theirs = (f"postgresql://{ROLE}@127.0.0.1:{port}/{testbed.database()}?sslmode=disable" for _ in range(2))
        server = stack.enter_context(testbed.server(DATABASE_URL=ours))
        balanced = stack.enter_context(balancer.round_robin([server.url, stack.enter_context(server.second_node())]))

        def fence_behind_a_hop(url: str) -> Fence:
            front = stack.enter_context(network.hop(urlsplit(url).port or 0))
            return replace(server, url=f"http://127.0.0.1:{front}").tenant().fence()

        one_node, two_nodes = fence_behind_a_hop(server.url), fence_behind_a_hop(balanced)
        everything = {
            _WORKFLOW: stack.enter_context(cases.durable_workflows(theirs)).workflow(),
            _FIRST: cases.in_new_threads(one_node),
            _CALL: cases.guarded(one_node),
            "first of two": cases.in_new_threads(two_nodes),
            "two": cases.guarded(two_nodes),
        }
        samples = interleave(everything, run.count(5), run.count(40))
        with psycopg.connect(ours, autocommit=True) as link:
            round_trip = statistics.median(cases.timed(lambda: link.execute("SELECT"), 50)) * 1000
    workflow = samples[_WORKFLOW]
    yield Figure("the hop's round trip, in ms", round_trip, "an empty query")
    yield p50s("one hop, a new thread each call, to a DBOS workflow", samples[_FIRST], workflow, 0.7)
    yield p50s("the same in one long thread", samples[_CALL], workflow)
    yield p50s("one hop and two nodes, a new thread each call, to a DBOS workflow", samples["first of two"], workflow)
    yield p50s("the same in one long thread", samples["two"], workflow)


def pooled(run: Run) -> Iterator[Figure]:
    testbed, database = run.testbed, run.testbed.database()
    with (
        pooler.running(testbed.cluster, {"fence": f"dbname={database}"}) as urls,
        testbed.server(
            DATABASE_URL=urls["fence"], ACRFENCE_DATABASE_DIRECT_URL=testbed.cluster.url(database)
        ) as server,
    ):
        both = {"pooled": cases.guarded(server.tenant().fence()), "direct": cases.guarded(run.tenant.fence())}
        behind, direct = interleave(both, run.count(4), run.count(150)).values()
    yield p50s("a call behind PgBouncer, to a direct one", behind, direct)
    spent, usual = (sample.cpu_ms_by_part["Postgres"] for sample in (behind, direct))
    yield Figure("its CPU time in Postgres, to a direct one's", spent / usual, f"{spent:.2f} ms against {usual:.2f} ms")
