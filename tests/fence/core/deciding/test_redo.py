"""Short histories in which a plain success, or a plain run, would be wrong."""

import pytest

from fence.core import catch_up
from fence.core.arguments.profile import profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.limits import WINDOW_SECONDS
from fence.core.policy import ToolPolicy
from fence.core.types import Ending, Reader, ReviewState, State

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


def test_a_restored_caller_may_redo_its_work_in_another_order(fence):
    run(fence, ship("Elm", run(fence, ship("Oak"), 1)), 2)

    assert said(fence.ask(ship("Oak", fence.ask(ship("Elm"), 3)), 4)) == "replay same_intent"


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


def test_an_error_that_was_returned_as_text_stays_in_doubt_for_its_whole_request(fence):
    oak = run(fence, ship("Oak"), 1, State.UNKNOWN, Ending.RETURNED)

    assert said(fence.ask(ship("Oak", oak), LATER)) == "hold outcome_unknown"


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
