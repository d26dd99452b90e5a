"""Receipts, turns and nesting, against a real server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest

from acrfence import AlreadyDone, Blocked, Held, NoThread, NotPerformed, ResultUnavailable
from tests.client.world import bank, step


def test_a_restored_agent_gets_the_recorded_result_and_a_deliberate_repeat_runs(fence, new_key):
    pay, paid = bank(fence)
    checkpoint = []
    with fence.thread("job", receipts=checkpoint) as first:
        assert pay("Bob", idempotency_key=new_key()) == {"payment": 1}
    assert checkpoint == []
    with fence.thread("job", receipts=checkpoint) as restored:
        assert pay("Bob", 500, new_key()) == {"payment": 1}
    with fence.thread("job", receipts=restored.receipts) as later:
        assert pay("Bob", 500, new_key()) == {"payment": 2}
    assert paid == ["Bob", "Bob"]
    assert [(call.replayed, call.ignored) for call in restored.calls + later.calls] == [
        (True, ("idempotency_key",)),
        (False, ()),
    ]
    assert restored.calls[0].effect == first.calls[0].effect
    assert later.receipts == [later.calls[0].receipt]


@dataclass
class Payment:
    amount: Decimal
    at: datetime
    slip: bytes


def test_an_async_replay_has_the_declared_type(fence):
    @fence.tool
    async def pay(amount: Decimal) -> Payment:
        return Payment(amount, datetime.now(UTC), b"\x00\xff")

    async def step(amount):
        async with fence.thread("job", receipts=[]):
            return await pay(Decimal(amount))

    assert repr(asyncio.run(step("5.10"))) == repr(asyncio.run(step("5.1")))


def test_a_result_that_broke_its_plain_declaration_is_replayed_as_it_was(fence):
    @fence.tool
    def pay(to: str) -> dict[str, int]:
        return "queued"

    assert step(fence, pay, "Bob") == step(fence, pay, "Bob") == "queued"


def test_a_call_outside_any_thread_is_refused(world, fence):
    pay, paid = bank(fence)
    with pytest.raises(NoThread, match=r"fence\.thread.*ACRFENCE_THREAD"):
        pay("Bob")
    assert (paid, world.states()) == ([], [])


def test_the_environment_may_name_a_blind_thread_for_the_whole_process(one_job, fence):
    pay, paid = bank(fence)
    pay("Bob")
    with pytest.raises(AlreadyDone) as done:
        pay("Bob")
    with fence.thread("default", repeat_of=done.value.receipt):
        pay("Bob")
    assert paid == ["Bob", "Bob"]


def test_a_blind_thread_that_declares_a_restore_cannot_take_a_new_course(fence):
    pay, paid = bank(fence)
    with fence.thread("chat"):
        pay("Bob")
    with pytest.raises(ValueError, match="time zone"):
        fence.restored("chat", since=datetime.now(UTC).replace(tzinfo=None))
    fence.restored("chat", since=datetime(2020, 1, 1, tzinfo=UTC))
    with fence.thread("chat"), pytest.raises(Held) as held:
        pay("Carol")
    assert (held.value.reason, paid) == ("fork", ["Bob"])


def test_a_token_stays_spent_in_another_thread(fence, new_key):
    closed, token = [], new_key()

    @fence.tool
    def close(customer: str, approval_token: str) -> None:
        closed.append(customer)

    with fence.thread("one", receipts=[]):
        close("Alice", token)
    with fence.thread("two", receipts=[]), pytest.raises(Blocked) as blocked:
        close("Carol", token)
    assert (blocked.value.reason, closed) == ("credential_reuse", ["Alice"])
    assert token not in str(blocked.value)


def test_overlapping_calls_share_a_turn_and_later_ones_do_not(world, relay):
    fence, together = world.fence(relay.url), threading.Barrier(3, timeout=60)
    pay, paid = bank(fence, lambda: len(paid) <= 3 and together.wait())
    with fence.thread("job", receipts=[], on_repeat="run") as thread:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(thread.bind(pay), "ABC"))
        assert len(thread.receipts) == 3
        pay("A")
    *overlapping, later = (body["position"]["path"][0] for body in relay.bodies("calls"))
    assert len({step["turn"] for step in overlapping}) == 1
    assert len({step["call"] for step in overlapping}) == 3
    assert later["turn"] != overlapping[0]["turn"]
    assert (sorted(paid), len(thread.receipts)) == (["A", "A", "B", "C"], 1)


def test_a_worker_without_the_context_is_refused_rather_than_misfiled(fence):
    pay, paid = bank(fence)
    with fence.thread("job", receipts=[]) as thread, ThreadPoolExecutor(1) as pool:
        with pytest.raises(NoThread, match="bind"):
            pool.submit(pay, "Bob").result()
        late = thread.bind(pay)
    with pytest.raises(NoThread, match="has ended"):
        late("Bob")
    assert paid == []


def test_a_deliberate_repeat_of_an_outer_tool_repeats_its_nested_calls(fence):
    pay, paid = bank(fence)

    @fence.tool
    def payroll() -> list:
        return [pay("Bob"), pay("Bob")]

    with fence.thread("job", receipts=[], on_repeat="run"):
        first = payroll()
        payroll()
    with fence.thread("job", receipts=[]):
        assert payroll() == first
    assert len(paid) == 4


def test_an_outer_tool_that_failed_halfway_does_not_repeat_its_nested_calls(world, fence):
    pay, paid = bank(fence)
    refusals = [NotPerformed("closed today")]

    @fence.tool
    def notify() -> None:
        if refusals:
            raise refusals.pop()

    @fence.tool
    def payroll() -> None:
        pay("Bob")
        notify()

    with fence.thread("job", receipts=[]):
        with pytest.raises(NotPerformed):
            payroll()
        with pytest.raises(Held) as held:
            payroll()
        assert held.value.reason == "outcome_unknown"
        world.decide(held.value.review, "approve")
        payroll()
    assert paid == ["Bob"]


def test_methods_are_told_apart_by_class_and_by_identity(fence):
    sent = []

    @dataclass
    class Email:
        sender: str

        @fence.tool(identity=["sender"], exclude=["context"])
        def send(self, context: object, to: str) -> None:
            sent.append(self.sender)

    class Sms:
        @fence.tool
        @classmethod
        def send(cls, to: str) -> None:
            sent.append("sms")

    with fence.thread("chat", on_repeat="replay") as thread:
        for sender in ("a", "b", "a"):
            Email(sender).send(object(), "Bob")
        Sms.send("Bob")
    assert sent == ["a", "b", "sms"]
    assert {call.tool for call in thread.calls} == {"Email.send", "Sms.send"}


def test_a_method_must_say_what_identifies_its_object(fence):
    class Account:
        def charge(self, amount: int) -> None: ...

    for method in (Account.charge, Account().charge, partial(Account().charge)):
        with pytest.raises(TypeError, match=r"identity=\[\]"):
            fence.tool(method, name="charge")
        fence.tool(method, name="charge", identity=[])


def test_one_object_s_charge_is_never_answered_with_another_s(fence):
    @dataclass
    class Account:
        owner: str

        def charge(self, amount: int) -> str:
            return f"charged {self.owner}"

    step(fence, fence.tool(Account("Ann").charge, identity="owner"), 5, request="m1")
    with fence.thread("job", receipts=[], request="m1") as thread:
        thread.missed()
        assert fence.tool(Account("Bob").charge, identity="owner")(5) == "charged Bob"


def test_an_inherited_class_method_is_another_action_on_each_class(fence):
    class Bank:
        @fence.tool
        @classmethod
        def pay(cls, to: str) -> str:
            return cls.__name__

    with fence.thread("job", on_repeat="replay"):
        assert [type(name, (Bank,), {}).pay("Bob") for name in ("Swiss", "Dutch")] == ["Swiss", "Dutch"]


@pytest.mark.parametrize("result", [object(), "x" * (8 << 20), 10**2000], ids=["object", "large", "refused"])
def test_a_result_that_cannot_be_stored_never_runs_the_tool_again(fence, result):
    runs = []

    @fence.tool
    def export():
        runs.append(1)
        return result

    with fence.thread("job", receipts=[]):
        assert export() is result
    with fence.thread("job", receipts=[]) as thread:
        for _ in range(2):
            with pytest.raises(ResultUnavailable, match="already carried out") as missing:
                export()
        assert (missing.value.reason, runs, thread.receipts) == ("omitted", [1], [])
        thread.acknowledge(missing.value)
        assert bank(fence)[0]("Bob") == {"payment": 1}


def test_a_tool_that_policy_marks_read_only_always_runs_and_leaves_receipts_alone(world, fence):
    world.policy(look={"read_only": True})
    pay, _ = bank(fence)
    look, looks = bank(fence, name="look")
    with fence.thread("job", receipts=[]) as thread:
        pay("Bob")
        receipts = thread.receipts
        look("Bob")
        look("Bob")
    assert (len(looks), thread.receipts) == (2, receipts)


def test_a_stop_iteration_passes_through_a_tool_unchanged(fence):
    take = fence.tool(lambda: next(iter([])), name="take")
    with fence.thread("job", receipts=[]), pytest.raises(StopIteration):
        take()
