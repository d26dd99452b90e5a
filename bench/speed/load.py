"""The slow measures: long threads, a large ledger, waiting agents, a flood, and memory."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from acrfence import Fence, Held
from bench.speed import bulk, cases, crowd
from bench.speed.figures import CALLERS, Figure, Run, p50s
from bench.speed.testbed import Server
from bench.speed.timing import Sample, interleave

_FLOOD_LIMIT = 20  # requests a second in each web process: about a tenth of what the server can decide

_SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
from fence.actions.access.members import add_member
from fence.actors import Actor
from uuid import UUID
user, client = User.objects.create(username="watcher"), Client()
add_member(Actor.system(UUID({tenant!r}), "bench"), user, "reviewer")
client.force_login(user)
print("; ".join(f"{{name}}={{cookie.value}}" for name, cookie in client.cookies.items()))
"""


def threads(run: Run) -> Iterator[Figure]:
    length = run.count(10_000)
    with run.testbed.server() as server:
        fence = server.tenant().fence()
        long = {kind: cases.Conversation(fence, blind=kind == "blind") for kind in ("with receipts", "blind")}
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda conversation: conversation(length), long.values()))
        new = {f"new {kind}": cases.guarded(fence, blind=kind == "blind") for kind in long}
        samples = interleave({**long, **new}, run.count(8), run.count(50))
    for kind in long:
        yield p50s(f"a thread of {length:,} effects, {kind}, to a new one", samples[kind], samples[f"new {kind}"], 1.5)


def ledger(run: Run) -> Iterator[Figure]:
    sizes, timed = (run.count(1_000_000), run.count(100_000)), {}
    with contextlib.ExitStack() as stack:
        for size in sizes:
            server = stack.enter_context(run.testbed.server())
            admin = stack.enter_context(run.testbed.connect(server.database, superuser=True))
            case = timed[str(size)] = cases.guarded(server.tenant().fence())
            case(1)
            bulk.grow(admin, size)
            bulk.await_chain(admin)
        large, small = interleave(timed, run.count(10), run.count(100)).values()
    yield p50s(f"a ledger of {sizes[0]:,} entries, to one of {sizes[1]:,}", large, small, 1.2)


def _for_seconds(fence: Fence, seconds: float, pause: float) -> list[float]:
    conversation, times, deadline = cases.Conversation(fence), [], time.monotonic() + seconds
    while time.monotonic() < deadline or len(times) < 2:
        times += conversation(1)
        time.sleep(pause)
    return times


def _quiet_and_loaded(
    run: Run, server: Server, measure: Callable[[], list[float]], **plan: object
) -> tuple[Sample, Sample, dict[str, int]]:
    quiet, loaded = Sample(), Sample()
    measure()
    for _ in range(run.count(3)):
        quiet.times += measure()
        with crowd.present(port=urlsplit(server.url).port, **plan) as seen:
            loaded.times += measure()
        if seen["ended early"] or seen["sockets"] != plan.get("consoles", 0):
            raise RuntimeError(f"The crowd did not stay: {seen}")
        time.sleep(2)
    return quiet, loaded, seen


def waiting(run: Run) -> Iterator[Figure]:
    agents, consoles = run.count(500), run.count(100)
    with run.testbed.server() as server:
        tenant = server.tenant()
        tenant.admin.send("PUT", "/policy", {"tools": {"held": {"approval": "always"}}})
        key, reviews = tenant.key(), []
        asking = Fence(server.url, key, spool_dir=tenant.spool)
        for number in range(agents):
            try:
                with asking.thread(f"waiting-{number}"):
                    asking.tool(name="held")(cases.transfer)("Bob", 1, "")
            except Held as held:
                reviews.append(held.review)
        cookie = server.command("shell", "--no-imports", "-c", _SIGN_IN.format(tenant=tenant.id)).strip()
        fence, plan = tenant.fence(), {"reviews": reviews, "consoles": consoles, "tenant": tenant.id, "cookie": cookie}
        quiet, loaded, seen = _quiet_and_loaded(
            run, server, lambda: _for_seconds(fence, 15 * run.scale, 0), key=key, **plan
        )
    if len(reviews) != agents or set(seen) - {"200", "sockets", "ended early"}:
        raise RuntimeError(f"The agents were not waiting: {seen}")
    yield p50s(f"p50 beside {agents} waiting agents and {consoles} consoles", loaded, quiet, 1.5)


def flood(run: Run) -> Iterator[Figure]:
    with run.testbed.server(ACRFENCE_RATE_PER_SECOND=_FLOOD_LIMIT, ACRFENCE_RATE_BURST=_FLOOD_LIMIT) as server:
        fence, key, pause = server.tenant().fence(), server.tenant().key(), 1.2 / _FLOOD_LIMIT
        measure = lambda: _for_seconds(fence, 15 * run.scale, pause)  # noqa: E731
        quiet, loaded, seen = _quiet_and_loaded(run, server, measure, key=key, flooders=32)
    if not seen["429"]:
        raise RuntimeError(f"The flood never reached its limit: {seen}")
    refused = seen["429"] / (seen["429"] + seen["200"])
    detail = f"{loaded.p99:.1f} ms against {quiet.p99:.1f} ms; {refused:.0%} of the flood was refused"
    yield Figure("another tenant's p99 during a flood", loaded.p99 / quiet.p99, detail, 3)


def memory(run: Run) -> Iterator[Figure]:
    sizes, calls = [], run.count(250)
    with run.testbed.server() as server, ThreadPoolExecutor(CALLERS) as pool:
        case = cases.guarded(server.tenant().fence())
        for _ in range(6):
            list(pool.map(case, [calls] * CALLERS))
            sizes.append(run.testbed.megabytes(server))
    for part, bound in (("web", 1.1), ("workers", 1.1), ("Postgres", None)):
        series = [size[part] for size in sizes]
        detail = f"after each {calls * CALLERS:,} calls: {', '.join(map(str, series))} MB"
        yield Figure(f"memory of {part} at the end, to half way", series[-1] / series[2], detail, bound)
    yield Figure("memory under load, in GB", max(size.total() for size in sizes) / 1000, "all three together", 1)
