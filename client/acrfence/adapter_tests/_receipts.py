"""What must hold in every framework that carries receipts."""

import secrets
from dataclasses import dataclass

import pytest

from acrfence.adapter_tests._world import REPEAT, delegate, pay

both = pytest.mark.parametrize(("fenced", "payments"), [(False, 2), (True, 1)], ids=["bare", "fenced"])


@dataclass
class Paid:
    parts: tuple[int, int]


def decorated(world, thread, hint, result=None):
    """Pays Bob from the start of the thread, with the bank's `transfer` under the decorator and no adapter."""

    @world.fence.tool
    def transfer(to: str, amount: int, idempotency_key: str, slip: str = "") -> hint:
        world.transfer(to, amount, idempotency_key)
        return result

    with world.fence.thread(thread, receipts=[]):
        return transfer("Bob", 500, secrets.token_hex(8))


def returning(world, result):
    """Makes the bank's `transfer` return this."""
    transfer = world.transfer
    world.transfer = lambda *arguments: transfer(*arguments) and result


def notices(reply):
    """For each result, whether it is a notice."""
    return [REPEAT in result for result in reply.results]


class Conversations:
    Chat = None
    thread = "invoice-42"

    def chat(self, world, fenced=True, **options):
        """With no catch-up, so that a restored model writes its calls again."""
        return self.Chat(world, world.fence if fenced else None, catch_up=False, **options)

    def by_default(self, world, **options):
        return self.Chat(world, world.fence, **options)

    def held(self, world, **options):
        """A conversation that paid Bob, was rewound, and now wants to pay Carol."""
        chat = self.chat(world, **options)
        start = chat.mark()
        chat.say(pay("Bob"))
        chat.rewind(start)
        return chat, chat.say(pay("Carol"))


class Receipts(Conversations):
    @both
    def test_a_killed_process_pays_again_only_without_the_fence(self, world, fenced, payments):
        world.kill(lambda: self.chat(world, fenced).say(pay()))
        assert world.paid == ["Bob"]
        reply = self.chat(world, fenced).recover(pay())
        assert world.paid == ["Bob"] * payments
        assert "paid Bob" in reply.results[-1]

    def test_a_process_killed_inside_the_tool_is_not_given_a_second_permit(self, world):
        world.kill(lambda: self.chat(world).say(pay()), at="in the tool")
        world.fence = world.new_fence(wait_timeout=0)
        reply = self.chat(world).recover(pay())
        assert world.paid == ["Bob"]
        assert reply.holds or "still running" in reply.results[-1]

    @both
    def test_a_rewind_pays_again_only_without_the_fence(self, world, fenced, payments):
        chat = self.chat(world, fenced)
        start = chat.mark()
        first = chat.say(pay())
        chat.rewind(start)
        second = chat.say(pay())
        assert world.paid == ["Bob"] * payments
        assert (first.replayed, second.replayed) == ([False], [fenced])
        assert (second.results == first.results) is fenced

    def test_a_rewind_replays_only_what_it_passed_and_the_agent_goes_on(self, world):
        chat = self.chat(world)
        chat.say(pay("Ann"))
        middle = chat.mark()
        chat.say(pay("Bob"), pay("Carol"))
        chat.rewind(middle)
        assert chat.say(pay("Bob"), pay("Carol")).replayed == [True, True]
        assert chat.say(pay("Ann")).replayed == [False]
        assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Carol"], [])

    def test_a_tool_that_moves_to_the_decorator_replays_as_its_declared_type(self, world):
        returning(world, {"parts": (200, 300)})
        self.chat(world).say(pay())
        assert decorated(world, self.thread, Paid) == Paid((200, 300))
        assert world.paid == ["Bob"]

    def test_a_tool_that_moves_from_the_decorator_replays_as_its_fields(self, world):
        decorated(world, self.thread, Paid | str, Paid((200, 300)))
        reply = self.chat(world).say(pay())
        assert [result.replace('"', "'") for result in reply.results] == ["{'parts': [200, 300]}"]
        assert (world.paid, reply.replayed) == (["Bob"], [True])

    def test_deliberate_repeats_run_and_few_receipts_are_kept(self, world):
        chat = self.chat(world)
        chat.say(pay(), pay())
        chat.say(pay())
        assert (world.paid, world.reviews) == (["Bob"] * 3, [])
        assert len(chat.receipts()) == 1

    def test_parallel_calls_run_and_are_all_remembered(self, world):
        chat = self.chat(world)
        everyone = (pay("Ann"), pay("Bob"), pay("Carol"))
        chat.say(everyone, everyone)
        chat.say(pay("Dave"))
        assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Bob", "Carol", "Carol", "Dave"], [])

    def test_identical_parallel_calls_pay_once(self, world):
        self.chat(world).say((pay(), pay()))
        assert world.paid == ["Bob"]
        assert [review["reason"] for review in world.reviews] == ["twin"]

    @pytest.mark.parametrize("read_only", [[], ["delegate"]])
    def test_subagents_run_with_no_hold(self, world, read_only):
        chat = self.chat(world, read_only=read_only)
        chat.say(pay(), delegate(pay(), pay()), delegate(pay()), (delegate(pay("Ann")), delegate(pay("Carol"))))
        chat.say(pay("Ann"))
        assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Bob", "Bob", "Bob", "Carol"], [])
        assert len(chat.receipts()) == 1

    @pytest.mark.parametrize("read_only", [[], ["delegate"]])
    def test_a_rewind_past_a_subagent_pays_once(self, world, read_only):
        chat = self.chat(world, read_only=read_only)
        start = chat.mark()
        chat.say(delegate(pay()))
        chat.rewind(start)
        chat.say(delegate(pay()), pay("Carol"))
        assert (world.paid, world.reviews) == (["Bob", "Carol"], [])

    def test_summarised_history_runs_with_no_hold(self, world):
        chat = self.chat(world)
        chat.say(pay())
        chat.summarise()
        chat.say(pay(), pay("Carol"))
        assert (world.paid, world.reviews) == (["Bob", "Bob", "Carol"], [])

    def test_a_new_course_pauses_and_only_the_fence_lets_it_run(self, world):
        chat, paused = self.held(world)
        assert [hold["review"] for hold in paused.holds] == [review["id"] for review in world.reviews]
        assert "Bob" in paused.holds[0]["message"]
        chat.resume(paused)
        assert world.paid == ["Bob"]

    def test_one_approval_resumed_twice_runs_once(self, world):
        chat, paused = self.held(world)
        world.decide("approve")
        first, second = chat.resume(paused), chat.resume(paused)
        assert world.paid == ["Bob", "Carol"]
        assert first.results[-1] == second.results[-1]
        assert not chat.say(pay("Dave")).holds
        assert world.paid == ["Bob", "Carol", "Dave"]

    def test_a_denial_reaches_the_model(self, world):
        chat, paused = self.held(world)
        world.decide("deny")
        assert "denied" in chat.resume(paused).results[-1]
        assert world.paid == ["Bob"]

    def test_a_hold_can_be_shown_to_the_model_instead(self, world):
        _, reply = self.held(world, on_hold="error")
        assert not reply.holds
        assert "rolled back" in reply.results[0] and "Bob" in reply.results[0]
        assert world.paid == ["Bob"]

    def test_where_policy_allows_the_model_forks_by_insisting(self, world):
        world.policy(transfer={"forks": "agent"})
        chat, reply = self.held(world)
        assert "Bob" in reply.results[0] and world.paid == ["Bob"]
        chat.say(pay("Carol"))
        assert world.paid == ["Bob", "Carol"]

    def test_a_token_that_the_schema_calls_single_use_stays_spent(self, world):
        chat, code = self.chat(world), secrets.token_hex(12)
        reply = chat.say(pay("Bob", slip=code), pay("Carol", slip=code))
        assert world.paid == ["Bob"]
        assert "already spent" in reply.results[1]

    def test_without_the_fence_reads_go_on_and_payments_do_not(self, world):
        world.cut_off()
        reply = self.chat(world, read_only=["bal*"]).say(["balance", {}], pay())
        assert "1000" in reply.results[0] and "was not run" in reply.results[1]
        assert world.paid == []

    def test_invalid_arguments_leave_nothing_in_doubt(self, world):
        self.chat(world).say(["transfer", {"to": "Bob"}], pay())
        assert (world.paid, world.reviews) == (["Bob"], [])
        assert [state for _, state in world.effects if state != "failed"] == ["committed"]

    def test_an_error_that_the_model_saw_holds_a_retry_but_not_other_work(self, world):
        chat, world.fault = self.chat(world), "timeout"
        reply = chat.say(pay(), pay("Carol"), pay())
        assert world.paid == ["Bob", "Carol"]
        assert [hold["reason"] for hold in reply.holds] == ["outcome_unknown"]
        world.decide("replay", result={"found": "on the statement"})
        assert "on the statement" in chat.resume(reply).results[-1]
        assert world.paid == ["Bob", "Carol"]

    def test_a_call_that_certainly_did_nothing_runs_again(self, world):
        chat, world.fault = self.chat(world), "refused"
        chat.say(pay(), pay())
        assert world.effects == [("transfer", "failed"), ("transfer", "committed")]

    def test_a_safe_retry_uses_the_first_key(self, world):
        world.policy(transfer={"retry_safe": True})
        chat, world.fault = self.chat(world), "timeout"
        assert "paid Bob" in chat.say(pay(), pay()).results[1]
        assert (world.paid, world.effects) == (["Bob"], [("transfer", "committed")])
