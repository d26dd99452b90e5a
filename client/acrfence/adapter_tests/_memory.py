"""Memory is what the model can see, whatever the receipts say."""

import asyncio
from contextlib import suppress

import pytest

from acrfence._adapters import broken_off
from acrfence.adapter_tests._receipts import Conversations, notices
from acrfence.adapter_tests._world import delegate, pay


def ended(chat, *turns):
    """A run that an exception ends. Frameworks wrap it in their own."""
    with pytest.raises(Exception, match="the tool"):
        chat.say(*turns)


class Memory(Conversations):
    def test_a_history_that_lost_its_notes_is_no_rollback(self, world):
        chat = self.chat(world, read_only=["delegate"])
        for turns in ([pay()], [pay(), delegate(pay("Ann"))], [pay()], [pay("Carol")]):
            chat.say(*turns)
            chat.lose_notes()
        assert (world.paid, world.reviews) == (["Ann", "Bob", "Bob", "Bob", "Carol"], [])

    @pytest.mark.parametrize("notes", ["kept", "lost"])
    def test_calls_with_one_id_and_the_same_arguments_each_stand_for_one_effect(self, world, notes):
        chat = self.chat(world)
        for _ in range(3):
            last = chat.mark()
            chat.say(pay(idempotency_key="reused"))
            if notes == "lost":
                chat.lose_notes()
        assert (len(world.effects), world.reviews) == (3, [])
        if notes == "kept":
            chat.rewind(last)
            chat.say(pay(idempotency_key="reused"))
            assert (len(world.effects), world.reviews) == (3, [])

    def test_an_error_in_a_history_that_lost_its_notes_holds_a_retry_but_not_other_work(self, world):
        chat, world.fault = self.chat(world), "timeout"
        chat.say(pay())
        chat.lose_notes()
        broken_off._started.clear()  # As in another process.
        reply = chat.say(pay("Carol"), pay())
        assert (world.paid, [hold["reason"] for hold in reply.holds]) == (["Bob", "Carol"], ["outcome_unknown"])

    def test_a_history_that_lost_its_notes_still_shows_a_rewind(self, world):
        chat = self.chat(world)
        chat.say(pay("Ann"))
        middle = chat.mark()
        chat.say(pay("Bob"))
        chat.rewind(middle)
        chat.lose_notes()
        chat.say(pay("Bob"), pay("Ann"))
        assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob"], [])

    @pytest.mark.parametrize("point", ["in the tool", "after the tool"])
    def test_a_cancelled_run_holds_no_other_work_and_is_not_repeated(self, world, point):
        chat, world.crash_at, world.crash = self.chat(world), point, asyncio.CancelledError
        with suppress(asyncio.CancelledError, Exception):  # Frameworks pass it on, wrap it or swallow it.
            chat.say(pay())
        assert world.crash_at is None
        assert not chat.say(pay("Carol")).holds
        chat.say(pay())
        assert world.paid == ["Bob", "Carol"]

    def test_an_exception_that_ends_a_run_holds_a_retry_but_not_other_work(self, world):
        chat, world.crash_at = self.chat(world), "in the tool"
        ended(chat, pay())
        reply = chat.say(pay("Carol"), pay())
        assert (world.paid, [hold["reason"] for hold in reply.holds]) == (["Bob", "Carol"], ["outcome_unknown"])

    def test_a_run_that_ends_after_its_tool_returned_is_replayed_and_holds_nothing(self, world):
        chat, world.crash_at = self.chat(world), "after the tool"
        ended(chat, pay())
        chat.say(pay("Carol"), pay())
        assert (world.paid, world.reviews) == (["Bob", "Carol"], [])

    def test_an_exception_in_a_subagent_is_no_rollback(self, world):
        chat, world.crash_at = self.chat(world, read_only=["delegate"]), "in the tool"
        ended(chat, delegate(pay()))
        chat.say(pay("Carol"))
        assert (world.paid, world.reviews) == (["Bob", "Carol"], [])

    def test_a_call_that_a_filter_hides_gets_a_notice(self, world):
        chat, world.hiding = self.chat(world), [0, 1, 1, 1]
        assert notices(chat.say(pay(), pay(insist=True))) == [False, True, False]
        assert (world.paid, world.reviews) == (["Bob", "Bob"], [])

    def test_a_hidden_call_is_not_replayed_over_a_later_one_that_the_model_sees(self, world):
        # The model pays Ann, Bob and Carol. Then it sees only the last, and takes it for its first turn.
        chat, world.hiding = self.chat(world), [0, 0, 0, 2]
        assert notices(chat.say(pay("Ann"), pay("Bob"), pay("Carol"))) == [False, False, False, True]
        assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol"], [])

    def test_the_same_idempotency_key_is_a_retry_only_within_one_request(self, world):
        chat, call = self.chat(world), pay(idempotency_key="order-7")
        assert chat.say(call, call).replayed == [False, True]
        assert chat.say(call, call).replayed == [False, True]

    def test_a_value_that_is_set_back_after_an_edit_is_not_answered_with_its_old_success(self, world):
        chat, paused = self.held(world)
        world.decide("approve")
        chat.resume(paused)
        assert notices(chat.say(pay("Bob"), pay("Bob", insist=True))) == [True, False]
        assert world.paid == ["Bob", "Bob", "Carol"]
