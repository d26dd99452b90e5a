"""Undoing what a fork abandons, through the decorator."""

import asyncio
import dataclasses
import re
import threading

import pytest
import yaml

from acrfence import Done, Fence, Held, NotPerformed
from tests.client.world import bank, step
from tests.support.server import ROOT, eventually


def held(fence, tool, *args):
    with pytest.raises(Held) as stopped:
        step(fence, tool, *args)
    return stopped.value


def undoing_bank(world, fence, undo, **options):
    """Bob has been paid, and a fork to Eve has been approved with undo."""
    pay, paid = bank(fence, undo=undo, **options)
    step(fence, pay, "Bob")
    world.decide(held(fence, pay, "Eve").review, "approve", undo=True)
    return pay, paid


def test_the_forgotten_effects_are_undone_newest_first_and_then_the_call_runs(world, fence):
    @dataclasses.dataclass
    class Payment:
        number: int

    events, keys, undone = [], [], []

    @fence.tool(key="key")
    def pay(to: str, otp: str, key: str = "") -> Payment:
        events.append(to)
        keys.append(key)
        return Payment(len(events))

    @pay.undo
    def reverse(done: Done) -> None:
        events.append(f"undo {done.result.number}")
        undone.append(done)

    @fence.tool
    def notify(channel: str) -> None:
        events.append("notified")

    with fence.thread("job", receipts=[]):
        pay("Ann", "481902"), notify("ops"), pay("Bob", "730155")
    hold = held(fence, pay, "Eve", "662014")
    world.decide(hold.review, "approve", undo=True)

    assert hold.may_undo and step(fence, pay, "Eve", "662014") == Payment(6)
    assert events == ["Ann", "notified", "Bob", "undo 3", "undo 1", "Eve"]
    assert [(done.arguments, done.tool_key) for done in undone] == [({"to": "Bob"}, keys[1]), ({"to": "Ann"}, keys[0])]
    assert len({*keys, *(done.key for done in undone)}) == 5


@pytest.mark.parametrize("caller", ["sync", "async"])
@pytest.mark.parametrize("undo", ["sync", "async"])
def test_either_kind_of_caller_runs_either_kind_of_undo(world, fence, caller, undo):
    events = []

    async def pay_async(to: str) -> None:
        events.append(to)

    async def reverse_async(done):
        await asyncio.sleep(0)
        events.append("undo")

    pay = fence.tool(pay_async if caller == "async" else lambda to: events.append(to), name="pay")
    fence.declare("p*", undo=reverse_async if undo == "async" else lambda done: events.append("undo"))
    world.policy(pay={"forks": "caller"})

    def call(to):
        return asyncio.run(pay(to)) if caller == "async" else pay(to)

    step(fence, call, "Bob")
    fence.fork(held(fence, call, "Eve"), by="user-17", undo=True)
    step(fence, call, "Eve")
    assert events == ["Bob", "undo", "Eve"]


def test_a_waiting_call_undoes_and_runs_once_it_is_approved(world, fence):
    undone = []
    pay, paid = bank(fence, undo=undone.append, on_hold="wait")
    step(fence, pay, "Bob")
    (waiting := threading.Thread(target=step, args=(fence, pay, "Eve"))).start()
    world.decide(eventually(world.reviews)[0]["id"], "approve", undo=True)
    waiting.join()
    assert (paid, len(undone)) == (["Bob", "Eve"], 1)


@pytest.mark.parametrize(("error", "state"), [(NotPerformed("closed"), "failed"), (ValueError("odd"), "unknown")])
def test_an_undo_that_raises_keeps_the_call_held_whatever_its_tool_says_of_errors(world, fence, error, state):
    tries = []

    def reverse(done):
        tries.append(done)
        raise error

    pay, paid = undoing_bank(world, fence, reverse, errors="failed", not_performed=ValueError)
    assert [held(fence, pay, "Eve").reason for _ in range(2)] == ["undo_failed"] * 2
    assert (paid, len(tries), world.states()) == (["Bob"], 1, ["committed", state])


def test_a_process_without_the_undo_runs_nothing(world, fence):
    undoing_bank(world, fence, print)
    pay, paid = bank(other := world.fence())
    assert held(other, pay, "Eve").reason == "undo_failed"
    assert (paid, world.states()) == ([], ["committed", "failed"])


def test_an_undo_may_call_fenced_tools(world, fence):
    refund, refunded = bank(fence, name="refund")
    pay, paid = undoing_bank(world, fence, lambda done: refund(done.arguments["to"]), name="pay")
    step(fence, pay, "Eve")
    assert (paid, refunded) == (["Bob", "Eve"], ["Bob"])


@pytest.mark.parametrize("fault", ["lose request", "lose answer"])
@pytest.mark.parametrize("route", ["undos", "outcome"])
def test_a_lost_message_neither_doubles_nor_drops_the_undo(world, relay, route, fault):
    fence, undone = world.fence(relay.url), []
    pay, paid = undoing_bank(world, fence, undone.append)
    relay.faults[route] = [fault]
    step(fence, pay, "Eve")
    assert (paid, len(undone), relay.faults[route]) == (["Bob", "Eve"], 1, [])


def test_an_undo_never_gets_the_digest_of_a_private_value(world):
    fence, undone = world.fence(digest_key="a secret of the customer's own, long enough"), []

    @fence.tool(private="iban", undo=undone.append)
    def pay(to: str, iban: str) -> dict:
        return {"sent": iban if to == "Ann" else True}

    with fence.thread("job", receipts=[]):
        pay("Ann", "DE02120300000000202051"), pay("Bob", "DE02500105170137075030")
    world.decide(review := held(fence, pay, "Eve", "DE02100500000054540402").review, "approve", undo=True)
    step(fence, pay, "Eve", "DE02100500000054540402")

    assert [(done.arguments, done.result) for done in undone] == [({"to": "Bob"}, {"sent": True})]
    assert [each["status"] for each in world.admin.send("GET", f"/reviews/{review}")["abandoned"]] == [
        "undone",
        "stands",
    ]


@pytest.mark.parametrize("result", [{"id": 7}, '{"id": 7}'])
def test_an_undo_gets_what_a_langchain_tool_returned_and_not_the_text_that_the_model_saw(world, fence, result):
    from langchain.agents import create_agent

    from acrfence.langgraph import FenceMiddleware
    from tests.client.adapters.lang import Scripted, ask

    def pay(to: str) -> type(result):
        """Pay someone."""
        return result

    undone, config = [], {"configurable": {"thread_id": "job"}}
    fence.declare("pay", undo=lambda done: undone.append(done.result))
    agent = create_agent(Scripted(), [pay], middleware=[FenceMiddleware(fence, on_hold="error")])
    said = [agent.invoke(ask((("pay", {"to": to}),)), config)["messages"][2].content for to in ("Bob", "Bob", "Eve")]
    assert said[:2] == ['{"id": 7}'] * 2  # the second is given back
    world.decide(world.reviews()[0]["id"], "approve", undo=True)
    agent.invoke(ask((("pay", {"to": "Eve"}),)), config)
    assert undone == [result]


def by_id(payment: str): ...


def generator(done):
    yield


class Bank:
    def reverse(self, done): ...


@pytest.mark.parametrize(
    ("undo", "said"),
    [
        ("reverse", "one argument is a Done"),
        (lambda: None, "one argument is a Done"),
        (lambda to, amount: None, "one argument is a Done"),
        (by_id, "not `payment: str`"),
        (generator, "generator"),
        (Bank.reverse, "needs its self"),
    ],
)
def test_an_undo_that_is_declared_wrongly_fails_at_once(undo, said):
    fence = Fence.disabled()
    for declare in (
        lambda: fence.tool(undo=undo),
        lambda: fence.declare("pay", undo=undo),
        lambda: bank(fence)[0].undo(undo),
    ):
        with pytest.raises(TypeError, match=said):
            declare()


def test_other_misuses_fail_at_once():
    fence = Fence.disabled()
    with pytest.raises(TypeError, match="read_only"):
        fence.tool(read_only=True, undo=Bank().reverse)
    with pytest.raises(ValueError, match="needs by="):
        fence.fork({"review": "r"}, undo=True)
    with pytest.raises(TypeError, match="declared on its tool"):
        fence.fork({"review": "r"}, by="user-17", undo=print)


def test_the_examples_in_the_manual_run(world, monkeypatch):
    monkeypatch.setenv("ACRFENCE_URL", world.url)
    monkeypatch.setenv("ACRFENCE_KEY", world.key)
    monkeypatch.setenv("ACRFENCE_SPOOL_DIR", str(world.spool))
    text, names = (ROOT / "docs/how-to/undo.md").read_text(), {}
    [policy] = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    world.admin.send("PUT", "/policy", yaml.safe_load(policy))
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert names["books"] == [("Bob", 500), ("Bob", -500), ("Eve", 500)]
