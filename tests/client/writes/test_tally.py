"""Which tool a write is counted against."""

import asyncio
import http.client
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from acrfence._writes import Watch, unwatched
from tests.client.writes.provider import by_urllib


def post(url):
    with suppress(OSError):
        by_urllib(url)


def test_a_nested_tool_s_writes_count_for_the_tool_around_it(answering):
    with Watch() as outer:
        post(answering(402))
        with Watch() as inner:
            post(answering(200))
    assert (outer.counts(), inner.counts()) == ({"refused": 1, "accepted": 1}, {"accepted": 1})


def test_unwatched_writes_and_those_after_the_tool_do_not_count(answering):
    with Watch() as watch, unwatched():
        post(answering(500))
    post(answering(500))
    assert watch.counts() == {}


def test_a_tool_s_thread_is_followed(answering):
    with Watch() as watch:
        (worker := threading.Thread(target=post, args=(answering(200),))).start()
        worker.join()
    assert watch.counts() == {"accepted": 1}


def test_an_executor_s_job_belongs_to_the_tool_that_submitted_it(answering):
    with ThreadPoolExecutor(1) as pool:
        with Watch() as first:
            pool.submit(post, answering(200)).result()
        with Watch() as second:
            pool.submit(post, answering(402)).result()
    assert (first.counts(), second.counts()) == ({"accepted": 1}, {"refused": 1})


def test_tools_that_run_side_by_side_keep_their_own_counts(answering):
    async def tool(writes, barrier):
        with Watch() as watch:
            await barrier.wait()
            async with httpx.AsyncClient(verify=False) as client:
                await asyncio.gather(*(client.post(answering.url) for _ in range(writes)))
            await asyncio.get_running_loop().run_in_executor(None, post, answering.url)
            await asyncio.to_thread(post, answering.url)
            await barrier.wait()
        return watch.counts()

    async def both():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(tool(1, barrier), tool(3, barrier))

    assert asyncio.run(both()) == [{"accepted": 3}, {"accepted": 5}]


def test_a_write_that_is_still_unanswered_when_the_tool_ends_is_lost(answering):
    with Watch() as watch:
        connection = http.client.HTTPConnection("127.0.0.1", answering.server_port)
        connection.request("POST", "/")
    connection.close()
    assert watch.counts() == {"lost": 1}


def counts_beside_a_worker(url, hand_over):
    """The worker was there before the tool, and posts when `hand_over` or the tool's signal wakes it."""
    jobs, signal = queue.Queue(), threading.Event()
    worker = threading.Thread(target=lambda: (jobs.get() if hand_over else signal.wait(), post(url)))
    worker.start()
    with Watch() as watch:
        jobs.put("job") if hand_over else signal.set()
        worker.join()
    return watch.counts()


def test_a_worker_s_writes_count_for_a_tool_that_used_a_queue(answering):
    assert counts_beside_a_worker(answering(200), hand_over=True) == {"accepted": 1}


def test_a_stray_write_counts_for_any_other_tool_only_if_it_is_lost(answering):
    assert counts_beside_a_worker(answering(200), hand_over=False) == {}
    assert counts_beside_a_worker(answering("hang up"), hand_over=False) == {"lost": 1}
