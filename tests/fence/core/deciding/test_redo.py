"""Short histories in which a plain success, or a plain run, would be wrong."""

from dataclasses import replace

import pytest

from fence.core import catch_up
from fence.core.arguments.profile import profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.limits import WINDOW_SECONDS
from fence.core.policy import ToolPolicy
from fence.core.ranges import Ranges
from fence.core.types import Ending, Reader, ReviewState, State, View

LATER = WINDOW_SECONDS + 10


def ship(address, *holds, request=1, reader=Reader.CODE, **position):
    profile = profile_call("ship", {"order_id": "O-1", "address": address}, None, bytes(32))
    receipts = tuple(reply.receipt for reply in holds)
    return ProposedCall("chat", profile, {}, receipts, request=request, reader=reader, **position)


def said(reply):
    return f"{reply.decision.verdict} {reply.decision.reason}"


@pytest.fixture
def fence():
    return MemoryHistory()


def run(fence, call, now, outcome=State.COMMITTED, ending=None):
    reply = fence.ask(call, now)
    fence.report(reply.receipt, outcome, ending=ending)
    return reply


def test_a_crash_does_not_turn_on_off_on_into_a_replay(fence):
    oak = run(fence, ship("Oak"), 1, State.UNKNOWN)
    run(fence, ship("Elm", oak), 2)
    fence.resolve(oak.slot, State.COMMITTED)
    elm_again = fence.ask(ship("Elm", oak), 3)

    assert said(elm_again) == "replay same_intent"
    assert said(fence.ask(ship("Oak", elm_again), 4)) == "confirm repeat"


@pytest.mark.parametrize("complete", [True, False], ids=["receipts", "declared restore"])
@pytest.mark.parametrize(
    ("tool", "first", "second", "verdict"),
    [
        ("ship", {"order_id": "O-1", "address": "Oak"}, {"order_id": "O-1", "address": "Elm"}, "confirm repeat"),
        ("light", {"state": "on"}, {"state": "off"}, "confirm repeat"),
        ("set_price", {"sku": "A", "price": 5}, {"sku": "A", "price": 7}, "confirm repeat"),
        ("write_file", {"path": "a.py", "content": "x=1"}, {"path": "a.py", "content": "x=2"}, "confirm repeat"),
        ("write_file", {"path": "a.py", "content": "x=1"}, {"path": "b.py", "content": "x=2"}, "replay same_intent"),
        ("ship", {"order_id": "O-1", "address": "Oak"}, {"order_id": "O-2", "address": "Elm"}, "replay same_intent"),
        ("pay", {"to": "Bob", "amount": 5}, {"to": "Eve", "amount": 5}, "replay same_intent"),
        ("pay", {"account_id": "A", "amount": 5}, {"account_id": "A", "amount": 7}, "replay same_intent"),
    ],
)
def test_a_redo_may_take_another_order_unless_that_changes_a_value(fence, complete, tool, first, second, verdict):
    def call(arguments, *holds):
        receipts = tuple(reply.receipt for reply in holds if complete)
        profile = profile_call(tool, arguments, None, bytes(32))
        return ProposedCall("chat", profile, {}, receipts, complete, request=1, reader=Reader.CODE)

    run(fence, call(second, run(fence, call(first), 1)), 2)
    fence.restore("chat")

    assert said(fence.ask(call(first, fence.ask(call(second), 3)), 4)) == verdict


def test_a_frameworks_retry_in_a_redo_does_not_use_up_the_next_run(fence):
    second = run(fence, ship("Oak", run(fence, ship("Oak"), 1)), 2)
    replayed = fence.ask(ship("Oak", block=7), 3)
    retried = fence.ask(ship("Oak", replayed, block=7), 4)

    assert said(retried) == "confirm repeat"
    for meant in (ship("Oak", replayed, block=8), ship("Oak", retried, block=7)):
        reply = fence.ask(meant, 5)
        assert (said(reply), reply.slot) == ("replay same_intent", second.slot)


def test_a_model_whose_replay_was_filtered_out_is_told_of_both_runs(fence):
    run(fence, ship("Oak", run(fence, ship("Oak"), 1)), 2)
    replayed = fence.ask(ship("Oak"), 3)

    view = View(hidden=Ranges.of([replayed.slot]))
    again = fence.ask(ship("Oak", replayed, reader=Reader.MODEL, repeat="", view=view), 4)

    assert (said(again), again.decision.notice.runs) == ("confirm repeat", 2)


@pytest.mark.parametrize(("first", "edited", "now"), [(1, 2, LATER), (None, None, 4)], ids=["old", "no request"])
def test_a_model_that_rewords_an_abandoned_action_is_told(fence, first, edited, now):
    def mail(body, *holds, **position):
        profile = profile_call("mail", {"to": "bob@example.com", "body": body}, None, bytes(32))
        return replace(ship("", *holds, reader=Reader.MODEL, repeat="", **position), profile=profile)

    run(fence, mail("Your table is booked.", request=first), 1)
    fence.decide_review(fence.ask(ship("Elm", request=edited), 2).review, ReviewState.APPROVED)
    fork = run(fence, ship("Elm", request=edited), 3)

    assert said(fence.ask(mail("We have booked your table.", fork, request=edited), now)) == "confirm repeat"


def test_a_blind_callers_abandoned_action_ages_out_only_once_it_was_told(fence):
    run(fence, ship("Oak", complete=False), 1)
    fence.restore("chat")
    fence.decide_review(fence.ask(ship("Elm", complete=False), LATER).review, ReviewState.APPROVED)
    run(fence, ship("Elm", complete=False), LATER)

    notice = fence.ask(ship("Oak", complete=False), LATER)

    assert said(notice) == "confirm repeat"
    assert said(run(fence, ship("Oak", notice, complete=False), LATER)) == "execute new"
    assert said(fence.ask(ship("Oak", complete=False), 3 * LATER)) == "execute new"


def test_a_model_that_was_told_of_another_requests_later_effect_has_moved_on(fence):
    run(fence, ship("Elm", run(fence, ship("Oak"), 1), request=2), 2)
    notice = fence.ask(ship("Elm", reader=Reader.MODEL, repeat=""), 3)

    assert said(notice) == "confirm repeat"
    assert said(fence.ask(ship("Oak", notice, reader=Reader.MODEL, repeat=""), 4)) == "confirm repeat"


def test_an_effect_that_was_forked_over_is_caught_up_as_a_notice(fence):
    oak = run(fence, ship("Oak"), 1)

    def is_stale():
        _, history = fence.lay_out(ship("Oak"))
        return catch_up.is_stale(fence.effects[oak.slot], history, ToolPolicy(), {1}, 4)

    assert not is_stale()
    fence.decide_review(fence.ask(ship("Elm", request=2), 2).review, ReviewState.APPROVED)
    run(fence, ship("Elm", request=2), 3)
    assert is_stale()


@pytest.mark.parametrize("named", [1, None])
def test_an_error_that_was_returned_as_text_stays_in_doubt_for_its_whole_request(fence, named):
    oak = run(fence, ship("Oak", request=named), 1, State.UNKNOWN, Ending.RETURNED)

    assert said(fence.ask(ship("Oak", oak, request=named), LATER)) == "hold outcome_unknown"


def test_a_blind_retry_of_an_old_replay_does_not_run(fence):
    run(fence, ship("Oak", complete=False), 1)
    fence.restore("chat")

    verdicts = [said(fence.ask(ship("Oak", complete=False, block=7), LATER)) for _ in range(2)]

    assert verdicts == ["replay same_intent", "confirm repeat"]


def test_a_blind_retry_after_a_notice_of_an_old_effect_runs_only_past_that_notice(fence):
    run(fence, ship("Oak", complete=False), 1)
    fence.restore("chat")

    notices = [fence.ask(ship("Oak", complete=False, request=2), LATER) for _ in range(2)]

    assert [said(notice) for notice in notices] == ["confirm repeat"] * 2
    assert said(run(fence, ship("Oak", notices[1], complete=False, request=2), LATER)) == "execute new"
    assert said(fence.ask(ship("Elm", complete=False, request=2), LATER)) == "execute new"
