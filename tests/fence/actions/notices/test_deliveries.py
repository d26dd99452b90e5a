"""When a notice is owed, and that it is sent once, or again until it arrives."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.db import connection
from standardwebhooks import Webhook

from fence.actions import review_lifecycle
from fence.actions.analyzer import analyses
from fence.actions.notices import deliveries, owing
from fence.actions.notices.owing import wake_worker
from fence.core import limits
from fence.db.scope import transaction_for
from fence.ids import new_id
from fence.models import Review
from tests.support.server import eventually
from tests.support.wire import Admin, over_http


def in_threads(count, work):
    start = threading.Barrier(count)

    def run(_):
        start.wait()
        try:
            work()
        finally:
            connection.close()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(run, range(count)))


def test_a_real_worker_sends_a_signed_notice_and_retries_it(start_server, receiver):
    server = start_server(ACRFENCE_OUTBOUND_ALLOW="127.0.0.1")
    owner = Admin(*server.new_tenant(), over_http(server.url))
    added = owner.send("POST", "/destinations", {"kind": "webhook", "name": "pager", "address": receiver.url}).ok()
    receiver.answers.append((503, {}))
    agent = owner.agent()
    agent.do("pay", {"to": "Bob"})
    held = agent.ask("pay", {"to": "Eve"})

    (entry,) = eventually(lambda: owner.get("/deliveries?state=delivered")["results"])
    first, second = receiver.received
    said = Webhook(added["secret"]).verify(second.body, second.headers)
    assert (said["data"]["reason"], said["data"]["url"]) == ("fork", f"{server.url}/reviews/{held['review']}")
    assert (entry["attempts"], entry["detail"]) == (2, "HTTP 204.")
    assert first.body == second.body
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == entry["id"]
    assert int(first.headers["webhook-timestamp"]) < int(second.headers["webhook-timestamp"])


def test_a_review_is_announced_once_however_many_calls_join_it(desk, receiver):
    desk.add("webhook", receiver.url)
    held, *_ = (desk.agent.ask("pay", {"to": "Bob"}) for _ in range(3))
    desk.send()
    desk.send()

    assert [request.json()["data"]["review"] for request in receiver.received] == [held["review"]]
    assert desk.woken == [desk.id]


@pytest.mark.parametrize("cleared", [True, False])
def test_a_review_under_analysis_is_announced_only_if_it_is_left_to_a_person(desk, receiver, monkeypatch, cleared):
    monkeypatch.setattr(review_lifecycle, "send_for_analysis", lambda *_: None)
    monkeypatch.setattr(analyses, "_grounds_left", lambda review, _: () if cleared else review.shown())
    desk.admin.policy()
    desk.admin.send("PUT", "/analyzer", {"mode": "own", "base_url": receiver.url, "model": "m"}).ok()
    desk.add("webhook", receiver.url)
    desk.agent.do("mail", {"to": "Bob", "body": "Your order has shipped"})

    with transaction_for(desk.id):  # one transaction, or a live server's sweep could take the review
        held = desk.agent.ask("mail", {"to": "Bob", "body": "We have shipped your order"})
        assert (held["reason"], desk.log()) == ("analysing", [])
        analyses._finish(Review.objects.of(desk.id).get())

    assert [row["event"] for row in desk.log()] == ["review.decided" if cleared else "review.waiting"]


def test_a_review_that_is_rolled_back_leaves_no_notice(desk, receiver):
    desk.add("webhook", receiver.url)
    with pytest.raises(InterruptedError), transaction_for(desk.id):
        desk.hold()
        assert len(desk.log()) == 1
        raise InterruptedError

    assert (desk.log(), desk.woken) == ([], [])


def test_a_flood_is_cut_to_a_summary_and_hides_no_other_agent(desk, receiver):
    desk.add("slack", receiver.url)
    in_threads(limits.NOTICES_TO_PEOPLE + 4, desk.hold)
    desk.hold(agent=desk.admin.agent("quiet"))
    desk.send()
    texts = [request.json()["text"] for request in receiver.received]

    assert sum("`billing`" in text for text in texts) == limits.NOTICES_TO_PEOPLE
    assert sum("`quiet`" in text for text in texts) == 1
    (summary,) = (text for text in texts if "too fast" in text)
    assert f": {limits.NOTICES_TO_PEOPLE + 5}." in summary

    receiver.received.clear()
    desk.hold()
    desk.hold()
    desk.send()
    assert receiver.received == []
    desk.wait(limits.NOTICE_WINDOW_SECONDS)
    desk.hold()
    desk.send()
    titles = [request.json()["text"].partition(":")[0] for request in receiver.received]
    assert titles == ["More reviews are waiting", "Approval required"]


def test_many_flooding_agents_fill_a_destination(desk, receiver, monkeypatch):
    monkeypatch.setattr(limits, "NOTICES_TO_PROGRAMS", 1)
    desk.add("webhook", receiver.url)
    for _ in range(limits.FLOODING_AGENTS + 2):
        desk.hold(agent=desk.admin.agent())

    assert [row["event"] for row in desk.log()] == ["review.waiting"] * limits.FLOODING_AGENTS + ["review.backlog"]


def test_racing_workers_send_each_notice_once(desk, receiver):
    for index in range(3):
        desk.add("webhook", f"{receiver.url}/{index}")
    for _ in range(4):
        desk.hold()
    in_threads(8, desk.send)

    assert sorted(request.headers["webhook-id"] for request in receiver.received) == [row["id"] for row in desk.log()]
    assert desk.outcomes() == [("delivered", 1)] * 12


def test_a_slow_receiver_holds_one_thread_and_no_lock(desk, receiver):
    desk.add("webhook", receiver.url)
    desk.hold()
    receiver.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(in_threads, 1, desk.send)
        eventually(lambda: receiver.received)
        desk.hold()
        desk.send()
        assert desk.outcomes() == [("pending", 1), ("pending", 0)]
        receiver.may_answer.set()
        sending.result()
    desk.send()

    assert desk.outcomes() == [("delivered", 1)] * 2


def test_the_sweep_finds_what_a_dead_worker_held(desk, receiver):
    desk.add("webhook", receiver.url)
    desk.hold()
    with transaction_for(desk.id):
        abandoned = deliveries._claim(desk.id)
    desk.woken.clear()
    deliveries.sweep()
    assert desk.id not in desk.woken

    desk.wait(200)
    deliveries.sweep()
    assert desk.id in desk.woken
    desk.send()
    deliveries._record(abandoned, deliveries.Result("Too late."))
    assert desk.outcomes() == [("delivered", 2)]


def test_retries_back_off_and_end(desk, receiver):
    desk.add("webhook", receiver.url)
    receiver.answers += [(500, {})] * 20
    desk.hold()
    desk.send()
    for attempts, seconds in enumerate(deliveries._BACKOFF, 1):
        if seconds > 100:  # a shorter wait could pass by itself on a busy machine
            desk.wait(seconds * 0.5)
            desk.send()
            assert desk.outcomes() == [("pending", attempts)]
        desk.wait(seconds * (0.7 if seconds > 100 else 1.2))
        desk.send()

    assert desk.outcomes() == [("failed", 9)]
    assert len(receiver.received) == 9


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(desk, receiver, as_date):
    desk.add("webhook", receiver.url)
    later = format_datetime(desk.now() + timedelta(seconds=900), usegmt=True) if as_date else "900"
    receiver.answers.append((429, {"Retry-After": later}))
    desk.hold()
    for seconds, expected in [(0, ("pending", 1)), (600, ("pending", 1)), (301, ("delivered", 2))]:
        desk.wait(seconds)
        desk.send()
        assert desk.outcomes() == [expected]


def test_retries_stop_once_the_review_is_decided(desk, receiver):
    desk.add("webhook", receiver.url)
    receiver.answers.append((302, {"Location": f"{receiver.url}/elsewhere", "Retry-After": "soon"}))
    held = desk.hold()
    desk.send()
    desk.admin.decide(held, "deny").ok()
    desk.wait(60)
    desk.send()

    sent = [(request.path, request.json()["type"]) for request in receiver.received]
    assert sent == [("/", "review.waiting"), ("/", "review.decided")]
    assert desk.outcomes() == [("dropped", 1), ("delivered", 1)]
    assert "redirects are not followed" in desk.log()[0]["detail"]


def test_a_receiver_that_is_gone_pauses_its_destination(desk, receiver):
    added = desk.add("webhook", receiver.url)
    receiver.answers.append((410, {}))
    desk.hold()
    desk.hold()
    desk.send()
    desk.hold()
    assert desk.outcomes() == [("failed", 1), ("dropped", 0)]

    desk.admin.send("PATCH", f"/destinations/{added['id']}", {"paused": False}).ok()
    desk.hold()
    desk.send()
    assert desk.outcomes()[2:] == [("delivered", 1)]


def test_a_broker_that_is_away_does_not_fail_the_call(desk, receiver, monkeypatch, caplog):
    desk.add("webhook", receiver.url)
    monkeypatch.setattr(owing, "wake_worker", wake_worker)
    monkeypatch.setattr("celery.Celery.send_task", lambda *_, **__: 1 / 0)
    desk.hold()

    assert desk.outcomes() == [("pending", 0)]
    assert "wait for the sweep" in caplog.text


def test_the_log_is_pruned_after_thirty_days(desk, receiver):
    desk.add("webhook", receiver.url)
    desk.hold()
    desk.send()
    desk.change_rows(id=new_id((desk.now() - timedelta(days=31)).timestamp()))
    kept = desk.hold()
    deliveries.prune()

    assert [row["review"] for row in desk.log()] == [kept["review"]]
