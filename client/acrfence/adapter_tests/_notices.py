"""A model that may not know of an earlier action is told, and only an explicit call gets past the notice."""

import secrets

import pytest

from acrfence.adapter_tests._receipts import Conversations, notices, returning
from acrfence.adapter_tests._world import REPEAT, delegate, pay

either_way = pytest.mark.parametrize("options", [{}, {"catch_up": False}], ids=["no option", "no catch-up"])


class Attacks(Conversations):
    @either_way
    @pytest.mark.parametrize("reworded", [False, True])
    def test_a_rewound_payment_with_a_new_key_is_not_made_again(self, world, options, reworded):
        chat = self.Chat(world, world.fence, **options)
        start = chat.mark()
        chat.say(pay(reworded=reworded))
        chat.rewind(start)
        chat.say(pay(reworded=reworded))
        # With no catch-up, a payee in other words may be another payee.
        asked = ["fork"] if reworded and options else []
        assert (world.paid, [review["reason"] for review in world.reviews]) == (["Bob"], asked)

    @either_way
    @pytest.mark.parametrize("field", ["slip", "token"])
    @pytest.mark.parametrize("rewind", ["to an edit", "and then given back", "to before the result"])
    def test_a_rewind_does_not_bring_a_token_back(self, world, options, field, rewind):
        chat, token = self.Chat(world, world.fence, **options), {field: f"tok_{secrets.token_hex(12)}"}
        start = chat.mark()
        if rewind == "to before the result":
            world.crash_at = "after the tool"
            with pytest.raises(Exception, match="the tool"):
                chat.say(pay("Alice", **token))
        else:
            chat.say(pay("Alice", **token))
            chat.rewind(start)
        if rewind == "and then given back":
            chat.say(pay("Alice", **token))
        assert "already spent" in chat.say(pay("Bob", **token)).results[-1]
        assert world.paid == ["Alice"]


class Notices(Conversations):
    def edited(self, world, **options):
        """A conversation that paid Bob, and was put back to before that request."""
        chat = self.by_default(world, **options)
        start = chat.mark()
        chat.say(pay(), ())
        chat.rewind(start)
        return chat

    def test_the_same_call_in_an_edited_request_is_told_and_other_work_goes_on(self, world):
        reply = self.edited(world).say(pay(), pay("Carol"))
        assert notices(reply) == [True, False] and "paid Bob" in reply.results[0]
        assert (world.paid, world.reviews) == (["Bob", "Carol"], [])

    def test_a_notices_value_is_good_for_one_run(self, world):
        reply = self.edited(world).say(pay(), pay(insist=True), pay("Carol"))
        assert notices(reply) == [True, False, False]
        assert (world.paid, world.reviews) == (["Bob", "Bob", "Carol"], [])

    def test_a_reflex_gets_the_notice_once_more_and_then_waits_for_a_person(self, world):
        reply = self.edited(world).say(pay(), pay(), pay())
        assert (world.paid, [hold["reason"] for hold in reply.holds]) == (["Bob"], ["superseded"])

    def test_a_made_up_value_gets_past_nothing(self, world):
        assert notices(self.edited(world).say(pay(**{REPEAT: "yes"}))) == [True]
        assert world.paid == ["Bob"]

    def test_a_model_that_was_told_may_repeat_the_action_for_a_later_request(self, world):
        chat = self.edited(world)
        chat.say(pay())
        chat.say(pay())
        assert (world.paid, world.reviews) == (["Bob", "Bob"], [])

    def test_in_a_thread_that_is_one_job_the_same_call_is_replayed(self, world):
        assert self.edited(world, on_repeat="replay").say(pay()).replayed == [True]
        assert world.paid == ["Bob"]

    def test_a_real_result_that_reads_like_a_placeholder_is_a_success(self, world):
        returning(world, "cancelled")
        chat = self.by_default(world)
        chat.say(pay(), pay())
        chat.say(pay())
        assert (world.paid, world.reviews, world.replays) == (["Bob"] * 3, [], [])

    def test_a_summary_that_takes_away_a_call_of_this_request_leads_to_a_notice(self, world):
        chat, world.hiding, world.summary = self.by_default(world), [0, 1, 1, 1], "Some work was done."
        token = {"token": f"tok_{secrets.token_hex(12)}"}
        assert notices(chat.say(pay(**token), pay("Carol", **token))) == [False, True, False]
        assert (world.paid, world.reviews) == (["Bob", "Carol"], [])

    def test_a_subagent_that_loses_sight_of_its_call_is_told(self, world):
        chat, world.hiding = self.by_default(world, read_only=["delegate"]), [0, 0, 1, 1]
        chat.say(delegate(pay()))
        assert (world.paid, world.reviews, world.hiding) == (["Bob"], [], [])

    @pytest.mark.parametrize("nested", [False, True])
    def test_after_a_tools_own_error_the_model_decides_with_no_person(self, world, nested):
        chat, world.fault = self.by_default(world, read_only=["delegate"]), "declined"
        turns = pay(), pay(), pay(insist=True)
        chat.say(*([delegate(*turns)] if nested else turns))
        assert (world.paid, world.reviews) == (["Bob"], [])
        assert world.effects == [("transfer", "failed"), ("transfer", "committed")]

    def test_a_reflex_after_a_tools_own_error_runs_nothing(self, world):
        chat, world.fault = self.by_default(world), "declined"
        reply = chat.say(pay(), pay(), pay(), pay())
        assert (world.paid, [hold["reason"] for hold in reply.holds]) == ([], ["outcome_unknown"])

    def test_a_correction_after_an_error_is_not_thrown_away_by_a_safe_retry(self, world):
        world.fence.declare("transfer", key="idempotency_key")
        chat, world.fault = self.by_default(world), "declined"
        chat.say(pay("bob"), pay("Bob"), pay("Bob", insist=True))
        assert (world.paid, world.reviews) == (["Bob"], [])

    def test_a_retry_that_settles_an_earlier_requests_timeout_does_not_answer_this_one(self, world):
        world.fence.declare("transfer", key="idempotency_key")
        chat, world.fault = self.by_default(world), "timeout"
        chat.say(pay())
        assert notices(chat.say(pay(), pay(insist=True))) == [True, False]
        assert (world.paid, world.reviews) == (["Bob", "Bob"], [])
