"""Catch-up, declarations and an end user's forks: what lets an agent go on with no reviewer."""

import secrets

import pytest

from acrfence import Happened, NotHappened
from acrfence.adapter_tests._receipts import Conversations, returning
from acrfence.adapter_tests._world import Declined, pay

PAYROLL = [pay(to, reworded=True) for to in ("Ann", "Bob", "Carol")]


class Recovery(Conversations):
    def restored(self, world, *turns, **options):
        """A conversation that took these turns, and was put back to its start."""
        chat = self.by_default(world, **options)
        start = chat.mark()
        chat.say(*turns)
        chat.rewind(start)
        return chat

    def killed(self, world, *turns):
        """A conversation whose process was killed after its second payment, restored from before the request."""
        start = self.chat(world).mark()
        world.kill(lambda: self.by_default(world).say(*turns), payments=2)
        assert world.paid == ["Ann", "Bob"]
        chat = self.by_default(world)
        chat.rewind(start)
        return chat

    def test_killed_after_two_payments_of_three_a_model_that_rewords_finishes_with_no_review(self, world):
        chat = self.killed(world, *PAYROLL)
        chat.say(*PAYROLL)
        assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol"], [])
        chat.say(*PAYROLL)
        assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Bob", "Carol", "Carol"], [])

    def test_after_a_kill_an_edited_request_is_still_a_fork(self, world):
        reply = self.killed(world, *PAYROLL).say(pay("Mallory", 70))
        assert (world.paid, [hold["reason"] for hold in reply.holds]) == (["Ann", "Bob"], ["fork"])

    def test_after_a_kill_a_spent_token_is_still_blocked(self, world):
        code = secrets.token_hex(12)
        turns = pay("Ann"), pay("Bob", slip=code), pay("Carol", slip=code)
        assert "already spent" in self.killed(world, *turns).say(*turns).results[-1]
        assert world.paid == ["Ann", "Bob"]

    def test_a_model_that_is_restored_twice_is_caught_up_twice(self, world):
        chat = self.by_default(world)
        chat.say(pay("Dave"))
        start = chat.mark()
        for _ in range(3):
            chat.rewind(start)
            chat.say(*PAYROLL[:2])
        chat.say(pay("Dave"))
        assert (world.paid, world.reviews) == (["Ann", "Bob", "Dave", "Dave"], [])

    def test_a_second_request_in_the_same_words_is_not_caught_up_on_the_first(self, world):
        chat = self.by_default(world)
        for forget in (lambda: None, chat.lose_notes, chat.summarise, chat.summarise, lambda: None):
            chat.say(pay())
            forget()
        assert (world.paid, world.reviews) == (["Bob"] * 5, [])

    def test_a_restore_after_a_summary_is_caught_up(self, world):
        chat = self.by_default(world)
        chat.say(pay("Dave"))
        chat.summarise()
        start = chat.mark()
        chat.say(PAYROLL[0])
        chat.rewind(start)
        chat.say(PAYROLL[0])
        assert (world.paid, world.reviews) == (["Ann", "Dave"], [])

    def test_a_caught_up_history_that_loses_its_notes_is_no_rollback(self, world):
        chat = self.restored(world, PAYROLL[0])
        chat.say(PAYROLL[0])
        chat.lose_notes()
        chat.say(pay("Carol"))
        assert (world.paid, world.reviews) == (["Ann", "Carol"], [])

    def test_what_does_not_fit_in_a_catch_up_goes_back_without_its_result(self, world):
        returning(world, "slip " * 24_000)
        turns = pay("Ann"), pay("Bob")
        self.restored(world, *turns).say(*turns)
        assert (world.paid, world.reviews) == (["Ann", "Bob"], [])
        assert world.replays == ["caught_up"]

    def test_under_forks_deny_nothing_is_caught_up(self, world):
        world.policy(transfer={"forks": "deny"})
        self.restored(world, pay()).say(pay())
        assert (world.paid, world.replays) == (["Bob"], ["same_intent"])

    def test_observe_mode_changes_no_conversation(self, world):
        world.observe()
        reply = self.restored(world, pay()).say(pay())
        assert (world.paid, reply.replayed) == (["Bob", "Bob"], [False])

    def test_without_the_fence_the_model_runs_with_no_catch_up(self, world):
        world.cut_off()
        assert "1000" in self.by_default(world, read_only=["balance"]).say(["balance", {}]).results[0]

    def test_an_unknown_outcome_is_caught_up_as_an_error_and_other_work_goes_on(self, world):
        world.fault = "timeout"
        reply = self.restored(world, *PAYROLL[:2]).say(*PAYROLL[:2])
        assert (world.paid, reply.holds, world.replays) == (["Ann", "Bob"], [], ["caught_up"])
        assert world.effects == [("transfer", "unknown"), ("transfer", "committed")]

    @pytest.mark.parametrize(("found", "payments"), [(Happened("on the statement"), 1), (NotHappened(), 2)])
    def test_a_retry_asks_the_declared_check(self, world, found, payments):
        world.fence.declare("transfer", check=lambda attempt: found, settle=0)
        chat, world.fault = self.chat(world), "timeout"
        chat.say(pay(), pay())
        assert (world.paid, world.reviews) == (["Bob"] * payments, [])

    def test_a_declaration_that_names_no_parameter_runs_nothing(self, world):
        world.fence.declare("transfer", key="request_id")
        assert "request_id" in self.chat(world).say(pay()).results[0]
        assert world.paid == []

    def test_a_private_argument_stays_at_home_and_still_matches(self, world):
        world.fence = world.new_fence(digest_key=secrets.token_hex(32))
        world.fence.declare("transfer", private=["to"])
        chat = self.chat(world)
        start = chat.mark()
        chat.say(pay("Roberta"))
        chat.rewind(start)
        assert "paid Roberta" in chat.say(pay("Roberta")).results[0]
        assert world.paid == ["Roberta"]
        assert "Roberta" not in str(world.admin.send("GET", "/effects?limit=1"))

    def test_what_a_decorator_says_of_a_tool_holds_under_the_adapter(self, world):
        world.fence.tool(lambda: 1000, name="balance", read_only=True)
        world.fence.tool(world.transfer, name="transfer", identity=[], not_performed=(Declined,))
        chat, world.fault = self.chat(world), "declined"
        chat.say(["balance", {}], pay())
        assert world.effects == [("transfer", "failed")]

    def test_a_missed_call_goes_under_its_own_request_and_not_under_the_next(self, world):
        chat, world.crash_at = self.by_default(world), "after the tool"
        with pytest.raises(Exception, match="the tool"):
            chat.say(pay())
        chat.say(pay())
        chat.say(pay("Carol"))
        assert (world.paid, world.reviews) == (["Bob", "Bob", "Carol"], [])

    def test_a_caught_up_model_keeps_what_it_was_shown_across_a_pause(self, world):
        world.policy(transfer={"approval": "always"})
        chat = self.by_default(world)
        start, paused = chat.mark(), chat.say(*PAYROLL[:2])
        world.decide("approve")
        chat.resume(paused)
        world.decide("deny")
        chat.rewind(start)
        paused = chat.say(*PAYROLL[:2])
        world.decide("approve")
        assert not chat.resume(paused).holds
        assert world.paid == ["Ann", "Bob"]

    def test_a_catch_up_checks_an_unknown_outcome_first(self, world):
        world.fence.declare("transfer", check=lambda attempt: Happened("on the statement"))
        world.fault = "timeout"
        self.restored(world, PAYROLL[0]).say(PAYROLL[0])
        assert (world.effects, world.reviews) == ([("transfer", "committed")], [])

    def test_a_declared_key_is_the_fences_and_makes_a_retry_safe(self, world):
        world.fence.declare("trans*", key="idempotency_key")
        chat, world.fault = self.chat(world), "timeout"
        chat.say(pay(idempotency_key="one"), pay(idempotency_key="two"))
        assert (world.paid, world.effects) == (["Bob"], [("transfer", "committed")])
        assert world.keys[0] not in ("one", "two")

    @pytest.mark.parametrize(
        "declared", [{"not_performed": (Declined,)}, {"errors": "refusals"}], ids=["class", "status"]
    )
    def test_a_declared_refusal_leaves_nothing_in_doubt(self, world, declared):
        world.fence.declare("transfer", **declared)
        chat, world.fault = self.chat(world), "declined"
        chat.say(pay(), pay())
        assert (world.effects, world.reviews) == ([("transfer", "failed"), ("transfer", "committed")], [])

    def test_a_tool_that_is_declared_idempotent_runs_again_after_an_error(self, world):
        world.fence.declare("transfer", idempotent=True)
        chat, world.fault = self.chat(world), "timeout"
        assert "paid Bob" in chat.say(pay(), pay()).results[1]
        assert world.reviews == []

    def test_the_application_forks_a_hold_for_its_user(self, world):
        world.policy(transfer={"forks": "caller"})
        chat, paused = self.held(world)
        [hold] = paused.holds
        assert hold["caller_may_fork"] and "transfer" in hold["for_user"]
        world.fence.fork((paused.pauses or [hold])[0], by="user-17")
        world.fence.wait(hold, timeout=5)
        chat.resume(paused)
        assert world.paid == ["Bob", "Carol"]

    def test_a_fork_that_is_approved_with_undo_undoes_once_and_then_runs(self, world):
        undone = []
        world.fence.declare(
            "transfer", undo=lambda done: undone.append((done.arguments["to"], done.result, world.paid))
        )
        chat, paused = self.held(world)
        assert paused.holds[0]["may_undo"]
        world.decide("approve", undo=True)
        chat.resume(paused)
        assert undone == [("Bob", f"paid Bob under {world.keys[0]}", ["Bob"])]
        assert chat.say(pay("Bob")).replayed == [False]
        assert (world.paid, len(undone)) == (["Bob", "Bob", "Carol"], 1)

    def test_a_call_that_is_abandoned_while_held_leaves_a_valid_conversation(self, world):
        world.policy(transfer={"approval": "always"})
        chat = self.chat(world)
        assert chat.say((["balance", {}], pay())).holds
        world.policy()
        chat.say(pay("Carol"))
        chat.say(pay("Dave"))
        assert world.paid == ["Carol", "Dave"]
