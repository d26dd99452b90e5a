"""The short form of `python -m bench.day`."""

from contextlib import closing

import pytest

from acrfence._cli.admin import Admin
from bench.day import script
from bench.day.run import MODES, Mode, play

# With this seed, four conversations have every kind of event.
SEED, CONVERSATIONS = 130, 4


@pytest.fixture
def day(live, tmp_path):
    with closing(Admin(live.url, live.new_tenant().admin_token)) as admin:
        yield lambda mode, conversations=CONVERSATIONS: play(mode, admin, tmp_path, SEED, conversations)


def harms(score):
    return score.duplicates + score.swallowed + score.given_up


def test_without_the_fence_the_books_show_duplicates(day):
    assert len(day(MODES["no fence"]).duplicates) >= 4


def test_with_no_option_only_lost_responses_crashes_in_a_tool_and_contradicting_edits_need_a_person(day):
    score = day(MODES["no option"])
    assert score.events.keys() == {*script.EVENTS, script.TOOL_CRASH}
    assert harms(score) == []
    assert score.reviews.keys() == {"contradicting edit", script.TOOL_CRASH, *script.LOST_RESPONSES}
    assert score.notices >= score.events["declined"] + score.events["throttled"]


def test_with_declarations_only_a_contradicting_edit_needs_a_person(day):
    score = day(MODES["declarations"])
    assert (harms(score), score.reviews) == ([], {"contradicting edit": 1})


def test_a_model_that_ignores_notices_needs_a_person_and_doubles_nothing(day):
    score = day(MODES["notices ignored"])
    assert harms(score) == []
    assert {"declined", "throttled", "harmless edit"} <= score.reviews.keys()
    assert score.falls_short(MODES["no option"])


def test_the_books_show_an_action_that_a_wrong_policy_swallows(day):
    one_refund_an_order = Mode(policy={"refund": {"unique_by": ["order"], "volatile": ["reason", "amount"]}})
    assert day(one_refund_an_order, conversations=1).swallowed
