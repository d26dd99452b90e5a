import json
import secrets
import tempfile
import threading
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from acrfence import Fence, Happened
from acrfence.langgraph import FenceMiddleware
from acrfence_site.testing.findings import DrillFailed
from tests.client.adapters.lang import Scripted, ask


class Bank:
    def __init__(self):
        self.payments = {}

    def pay(self, to: str, amount: int, idempotency_key: str = "", memo: str = "") -> str:
        """Pay someone."""
        self.payments.setdefault(idempotency_key or secrets.token_hex(8), to)
        return f"paid {to}"

    def books(self):
        return self.payments.values()


def loop(fence, pay, *, name=lambda: "job", store=None, payees=("Bob", "Carol"), memo=lambda: ""):
    """A hand-written agent. With `store`, it keeps its receipts there and not in its checkpoint."""

    def agent(checkpoint):
        kept, thread_name = checkpoint if store is None else store, name()
        for to in payees[checkpoint.get("done", 0) :]:
            with fence.thread(thread_name, kept.get("receipts", [])) as thread:
                pay(to, 5, memo=memo())
            kept["receipts"] = thread.receipts
            checkpoint["done"] = checkpoint.get("done", 0) + 1

    return agent


def tool(fence, bank, **options):
    @fence.tool(**options)
    def pay(to: str, amount: int, idempotency_key: str = "", memo: str = "") -> str:
        return bank.pay(to, amount, idempotency_key)

    return pay


def failure(fence, agent, **options):
    with pytest.raises(DrillFailed) as failed:
        fence.drill(agent, **options)
    return failed.value.report


def test_a_sound_agent_passes_and_each_hold_names_its_declaration(fence):
    report = fence.drill(loop(fence, tool(fence, Bank()), payees=("Bob", "Bob")))
    assert (report.effects, report.trials, report.safe, fence.effects()) == (2, 8, True, [])
    assert [(hold.tool, hold.reason) for hold in report.holds] == [("pay", "outcome_unknown")] * 4
    assert all(name in str(report) for name in ("key=", "check=", "a lost response to effect 2 (pay)"))


def test_the_declarations_that_it_names_remove_those_holds(fence):
    bank = Bank()
    keyed = tool(fence, bank, key="idempotency_key")
    assert fence.drill(loop(fence, keyed, payees=("Bob",)), books=bank.books).holds == []
    checked = tool(fence, bank, check=lambda attempt: Happened("paid"))
    assert fence.drill(loop(fence, checked, payees=("Bob",))).holds == []


@pytest.mark.parametrize("reset", [True, False])
def test_receipts_outside_the_checkpoint_fail(fence, reset):
    store = {}
    report = failure(fence, loop(fence, tool(fence, Bank()), store=store), reset=store.clear if reset else None)
    assert {"outside the checkpoint" in mistake.what for mistake in report.mistakes} == {True}
    assert len(report.duplicates) == (2 if reset else 0)


def test_a_thread_name_that_changes_on_restore_fails(fence):
    report = failure(fence, loop(fence, tool(fence, Bank()), name=lambda: f"run-{secrets.token_hex(4)}"))
    assert {"name changed on restore" in mistake.what for mistake in report.mistakes} == {True}
    assert str(report.duplicates[0]) == "With a crash after effect 1 (pay): pay was done 3 times, not 2."


def test_receipts_that_are_never_saved_fail(fence):
    pay = tool(fence, Bank())

    def agent(checkpoint):
        for to in ("Bob", "Carol"):
            with fence.thread("job", receipts=[]):
                pay(to, 5)

    report = failure(fence, agent)
    assert (["lacked the receipt" in mistake.what for mistake in report.mistakes], report.holds) == ([True], [])


def test_an_argument_that_is_steady_from_run_to_run_is_never_called_volatile(fence):
    pay, starts = tool(fence, Bank()), []

    def changes_its_mind(checkpoint):
        starts.append(1)
        loop(fence, pay, payees=("Bob" if len(starts) == 1 else "Carol",))(checkpoint)

    holds = fence.drill(changes_its_mind, reset=starts.clear).holds
    assert {(hold.reason, "volatile" in hold.remedy) for hold in holds} == {("fork", False)}


def test_a_hold_after_the_tools_own_error_names_not_performed(fence):
    tries = []

    def agent(**options):
        @fence.tool(**options)
        def charge(amount: int) -> None:
            tries.append(amount)
            if len(tries) == 1:
                raise PermissionError

        def job(checkpoint):
            with fence.thread("job", []):
                try:
                    charge(5)
                except PermissionError:
                    charge(5)

        return job

    [hold] = failure(fence, agent(), reset=tries.clear).holds
    assert "give charge not_performed=(PermissionError,)" in hold.remedy
    report = fence.drill(agent(not_performed=(PermissionError,)), reset=tries.clear)
    assert [hold.trial for hold in report.holds if "no fault" in hold.trial or "not_performed" in hold.remedy] == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"checkpoint": {}}, "checkpoint must be a function, not a dict"),
        ({"books": []}, "books must be a function, not a list"),
        ({"checkpoint": lambda: "state.db"}, "cannot take back a checkpoint that is a str"),
        ({"checkpoint": lambda: Path(__file__)}, "cannot copy the checkpoint"),
        ({"checkpoint": threading.Lock}, "cannot copy the checkpoint"),
    ],
)
def test_a_checkpoint_that_cannot_go_back_is_refused_before_any_tool_runs(fence, options, complaint):
    bank = Bank()
    with pytest.raises(TypeError, match=complaint):
        fence.drill(loop(fence, tool(fence, bank)), **options)
    assert bank.payments == {}


def test_the_books_show_a_key_that_the_tool_does_not_pass_on(fence):
    bank = Bank()

    @fence.tool(key="idempotency_key")
    def pay(to: str, amount: int, idempotency_key: str = "", memo: str = "") -> str:
        return bank.pay(to, amount)

    report = failure(fence, loop(fence, pay, payees=("Bob",)), books=bank.books)
    assert [finding.what for finding in report.duplicates] == ["'Bob' was done 2 times, not 1."] * 2


def test_a_swallowed_action_fails_whether_or_not_a_fault_causes_it(fence):
    pay = tool(fence, Bank())

    def forgetful(checkpoint):
        for _ in range(2):
            with fence.thread("job", []):
                pay("Bob", 5)

    assert "did not run" in failure(fence, forgetful).swallowed[0].what

    def hasty(checkpoint):
        if not checkpoint:
            checkpoint["begun"] = True
            loop(fence, pay)({})

    assert "pay was done 1 times, not 2, and nothing said so" in str(failure(fence, hasty))


def test_a_reworded_call_names_catch_up_and_its_field_and_the_policy_is_kept_for_each_trial(fence):
    agent = loop(fence, tool(fence, Bank(), key="idempotency_key"), payees=("Bob",), memo=lambda: secrets.token_hex(2))
    holds = fence.drill(agent).holds
    assert {"thread.missed()" in hold.remedy and "[memo]" in hold.remedy for hold in holds} == {True}
    assert ["For the lost outcome" in hold.remedy for hold in holds] == [False, True, True]
    fence.set_policy({"tools": {"pay": {"volatile": ["memo"]}}})
    assert fence.drill(agent).holds == []


def test_code_that_is_told_after_a_restore_gets_a_notice_and_no_mistake(fence):
    bank = Bank()
    pay = tool(fence, bank, key="idempotency_key")

    def blind(checkpoint):
        with fence.thread("job"):
            pay("Bob", 5)

    report = fence.drill(blind, books=bank.books)
    assert ([(notice.tool, notice.reason) for notice in report.notices], report.holds) == ([("pay", "repeat")] * 3, [])
    assert "notices: 3" in str(report)


def test_an_agent_that_cannot_be_drilled_is_told_why(fence):
    assert "nothing to drill" in str(failure(fence, lambda checkpoint: None))
    with pytest.raises(ZeroDivisionError):
        fence.drill(lambda checkpoint: 1 / 0)
    other = Fence("http://127.0.0.1:1")
    with pytest.raises(LookupError, match=r"fence\.adopt"):
        fence.drill(loop(other, tool(other, Bank())))


def test_an_async_agent_with_its_own_fence_and_a_folder_for_a_checkpoint(fence, tmp_path):
    async def agent(folder):
        own, file = Fence(), folder / "state.json"

        @own.tool(idempotent=True)
        async def put(value: int) -> None:
            pass

        state = json.loads(file.read_text()) if file.exists() else {"next": 0, "receipts": []}
        for value in range(state["next"], 2):
            async with own.thread("job", state["receipts"]) as thread:
                await put(value)
            file.write_text(json.dumps(state := {"next": value + 1, "receipts": thread.receipts}))

    report = fence.drill(agent, checkpoint=lambda: Path(tempfile.mkdtemp(dir=tmp_path)))
    assert (report.effects, report.holds) == (2, [])


@pytest.mark.parametrize("renamed", [False, True])
def test_a_langgraph_agent_is_drilled_on_its_own_checkpointer(fence, renamed):
    bank = Bank()

    def agent(saver):
        graph = create_agent(Scripted(), [bank.pay], middleware=[FenceMiddleware(fence)], checkpointer=saver)
        config = {"configurable": {"thread_id": secrets.token_hex(4) if renamed else "job"}}
        bob, carol, dan = (("pay", {"to": to, "amount": 5}) for to in ("Bob", "Carol", "Dan"))
        turns = [(bob,), (carol, dan)]
        graph.invoke(None if graph.get_state(config).values else ask(*turns), config)

    if renamed:
        assert failure(fence, agent, checkpoint=InMemorySaver, books=bank.books).duplicates
    else:
        report = fence.drill(agent, checkpoint=InMemorySaver, books=bank.books)
        assert (report.effects, {hold.reason for hold in report.holds}) == (3, {"outcome_unknown"})


def test_the_drill_runs_each_undo_and_fails_one_that_raises(fence):
    undone, notify = [], fence.tool(lambda channel: None, name="notify")
    pay = tool(fence, Bank(), undo=lambda done: undone.append(done.result))

    def agent(checkpoint):
        with fence.thread("job", []):
            pay("Bob", 5), notify("ops")

    report = fence.drill(agent)
    assert (undone, report.undone) == (["paid Bob"], ["effect 1 (pay)"])
    assert report.standing == ["effect 2 (notify): Its tool had no undo when it ran."]
    pay.undo(lambda done: done.arguments["payee"])
    [mistake] = failure(fence, agent).mistakes
    assert mistake.what == "the undo of effect 1 (pay) ended in KeyError('payee')."
