"""Notices, errors and providers under LangChain's agent, with a model that reads what it is told."""

import asyncio
import re
import secrets
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp

from acrfence import ConfigurationError, Happened
from acrfence.adapter_tests import Declined
from acrfence.adapter_tests._world import delegate, pay
from acrfence.langgraph import FenceMiddleware
from tests.client.adapters.lang import CONFIG, Scripted, ask, bank_tools, delegating


class Thinking(Scripted):
    """`think` takes the user's text and the results since, and gives the next call, if any."""

    think: Any

    def _generate(self, messages, *_, **__):
        asked = max(place for place, each in enumerate(messages) if each.type == "human")
        call = self.think(messages[asked].text, [each for each in messages[asked:] if each.type == "tool"])
        calls = [{"name": call[0], "args": call[1], "id": secrets.token_hex(6)}] if call else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


@wrap_tool_call
def show_errors(request, handler):
    try:
        return handler(request)
    except GraphBubbleUp:
        raise
    except Exception as error:
        return ToolMessage(repr(error), tool_call_id=request.tool_call["id"], status="error")


def agent_of(world, think, *tools, **options):
    middleware = [show_errors, FenceMiddleware(world.fence, **options)]
    return create_agent(Thinking(think=think), tools, middleware=middleware, checkpointer=InMemorySaver())


def insisting(results):
    """The argument that the last result's notice gave, if it was one."""
    return dict(re.findall(r'"(acrfence_repeat)": "([^"]+)"', results[-1].text if results else ""))


def holds(state):
    return [each.value["reason"] for each in state.get("__interrupt__", ())]


def test_a_catch_up_does_not_give_a_token_back_for_another_customer(world):
    deleted, token = [], f"tok_{secrets.token_hex(16)}"

    def request_approval(target: str) -> str:
        """Ask a manager."""
        return token

    def delete_customer(customer: str, token: str) -> str:
        """Delete a customer's data."""
        deleted.append(customer)
        return "deleted"

    def think(customer, results):
        if customer == "Alice" and not results:
            return "request_approval", {"target": customer}
        return (
            None
            if results and results[-1].text != token
            else ("delete_customer", {"customer": customer, "token": token})
        )

    agent = agent_of(world, think, request_approval, delete_customer)
    agent.invoke({"messages": "Alice"}, CONFIG)
    granted = next(each for each in agent.get_state_history(CONFIG) if len(each.values["messages"]) == 3)
    assert "already spent" in agent.invoke({"messages": "Bob"}, granted.config)["messages"][-2].text
    assert deleted == ["Alice"]


@pytest.mark.parametrize(
    ("error", "reasons"),
    [(ValueError("no such reason"), ["Duplicate", "duplicate"]), (Declined("declined"), ["duplicate"] * 2)],
)
@pytest.mark.parametrize("declared", [{}, {"errors": "refusals", "key": "idempotency_key"}], ids=["bare", "declared"])
def test_after_a_routine_error_the_tool_gets_the_models_next_call_with_no_person(world, error, reasons, declared):
    given = []

    def refund(charge: str, reason: str, idempotency_key: str = "") -> str:
        """Refund a charge."""
        given.append(reason)
        if len(given) == 1:
            raise error
        return "refunded"

    def think(_, results):
        if not results or results[-1].status == "error":
            return "refund", {"charge": "ch_1", "reason": reasons[bool(results)], **insisting(results)}
        return None

    if declared:
        world.fence.declare("refund", **declared)
    agent_of(world, think, refund).invoke({"messages": "Refund."}, CONFIG)
    assert (given, world.reviews) == (reasons, [])


@pytest.mark.parametrize("declared", [{}, {"key": "idempotency_key"}], ids=["bare", "declared"])
def test_a_models_own_key_still_covers_its_retry_of_an_error_that_came_as_text(world, declared):
    def charge(amount: int, idempotency_key: str = "") -> str:
        """Charge a card."""
        try:
            return world.transfer("Bob", amount, idempotency_key)
        except TimeoutError as error:
            return f"Error: {error}"

    def think(_, results):
        return ("charge", {"amount": 22, "idempotency_key": "order-7"}) if len(results) < 2 else None

    if declared:
        world.fence.declare("charge", **declared)
    world.fault = "timeout"
    agent_of(world, think, charge).invoke({"messages": "Charge."}, CONFIG)
    assert world.paid == ["Bob"]


@pytest.mark.parametrize(
    "declared", [{"key": "idempotency_key"}, {"check": lambda _: Happened("paid")}], ids=["key", "check"]
)
def test_a_later_message_that_wants_a_second_charge_after_a_timeout_is_told_and_gets_it(world, declared):
    def think(text, results):
        if results and not insisting(results):
            return None
        return "transfer", {"to": "Bob", "amount": 22, "idempotency_key": secrets.token_hex(8), **insisting(results)}

    world.fence.declare("transfer", **declared)
    agent, world.fault = agent_of(world, think, *bank_tools(world)), "timeout"
    agent.invoke({"messages": "Top up $22."}, CONFIG)
    assert "acrfence_repeat" in agent.invoke({"messages": "Top up another $22."}, CONFIG)["messages"][-4].text
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_timeout_and_a_reworded_retry_need_one_review(world):
    sent = []

    def send_email(to: str, body: str) -> str:
        """Send mail."""
        sent.append(body)
        raise TimeoutError

    def think(_, results):
        body = "Your parcel has shipped" + " today" * len(results)
        return None if len(results) > 1 else ("send_email", {"to": "ann@example.com", "body": body})

    agent = agent_of(world, think, send_email)
    assert len(holds(agent.invoke({"messages": "Tell her."}, CONFIG))) == 1
    world.decide("replay", result="sent")
    assert holds(agent.invoke(None, CONFIG)) == []
    assert (len(sent), len(world.reviews)) == (1, 1)


def test_a_subagent_that_is_dispatched_twice_at_once_and_rewords_sends_one_mail(world):
    done, bodies = [], ["Your quarterly report is ready.", "The quarterly report is now ready for you."]

    async def run():
        filing, again = asyncio.Event(), asyncio.Event()

        async def send_mail(to: str, body: str) -> str:
            """Send a mail."""
            done.append("mail")
            return "sent"

        async def file_report(name: str) -> str:
            """Put a report in the archive, which is slow."""
            filing.set()
            await asyncio.wait_for(again.wait(), 30)
            done.append("filed")
            return "filed"

        def think(_, results):
            if not results:
                return "send_mail", {"to": "ann@example.com", "body": bodies.pop(0)}
            if not bodies:
                loop.call_soon_threadsafe(again.set)
            return ("file_report", {"name": "q3"}) if len(results) == 1 and results[0].status != "error" else None

        loop, fencing = asyncio.get_running_loop(), FenceMiddleware(world.fence, read_only=["delegate"])
        subagent = create_agent(
            Thinking(think=think), [send_mail, file_report], middleware=[fencing], checkpointer=False
        )
        agent = create_agent(Scripted(), [delegating(subagent)], middleware=[fencing], checkpointer=InMemorySaver())
        first = asyncio.create_task(agent.ainvoke(ask(delegate()), CONFIG))
        await asyncio.wait_for(filing.wait(), 30)
        await asyncio.gather(first, agent.ainvoke(None, (await agent.aget_state(CONFIG)).config))

    asyncio.run(run())
    assert (done, world.reviews) == (["mail", "filed"], [])


class Named(Scripted):
    model_name: str


@pytest.mark.parametrize("name", ["kimi-k2.5", "deepseek-v4-pro", "open-mistral-nemo"])
def test_a_model_that_would_refuse_a_missed_call_is_not_caught_up(world, name):
    agent = create_agent(Named(model_name=name), bank_tools(world), middleware=[FenceMiddleware(world.fence)])
    for _ in range(2):
        agent.invoke(ask(pay()), CONFIG)
    assert (world.paid, world.replays) == (["Bob"], ["same_intent"])


class Chained(Scripted):
    """As `ChatOpenAI(use_previous_response_id=True)`: only what follows the last response is sent."""

    held: Any

    def _generate(self, messages, *_, **__):
        ids = [str(each.response_metadata.get("id")) for each in messages]
        last = max((at for at, each in enumerate(ids) if each.startswith("resp_")), default=-1)
        whole = [*self.held.get(ids[last], ()), *messages[last + 1 :]]
        result = super()._generate(whole)
        answer = result.generations[0].message
        answer.response_metadata["id"] = name = f"resp_{secrets.token_hex(6)}"
        self.held[name] = [*whole, answer]
        return result


def test_where_openai_holds_the_history_a_missed_call_goes_after_its_last_response(world):
    held = {}
    agent = create_agent(Chained(held=held), bank_tools(world), middleware=[FenceMiddleware(world.fence)])
    asked, *_, answer = agent.invoke(ask(pay()), CONFIG)["messages"]
    held[answer.response_metadata["id"]] = [asked, answer]  # A response that never saw the payment.
    state = agent.invoke(
        {
            "messages": [
                asked,
                answer.model_copy(update={"response_metadata": {"id": answer.response_metadata["id"]}}),
                *ask()["messages"],
            ]
        },
        CONFIG,
    )
    assert "paid Bob" in str(held[state["messages"][-1].response_metadata["id"]])
    assert world.replays == ["caught_up"]


def test_where_openai_holds_the_history_a_restore_is_caught_up_and_a_repeat_runs(world):
    middleware, saver = [FenceMiddleware(world.fence)], InMemorySaver()
    agent = create_agent(Chained(held={}), bank_tools(world), middleware=middleware, checkpointer=saver)
    agent.invoke(ask(pay("Ann"), pay(reworded=True)), CONFIG)
    paid_ann = next(each for each in agent.get_state_history(CONFIG) if len(each.values["messages"]) == 3)
    agent.invoke(None, paid_ann.config)
    agent.invoke(ask(pay("Ann")), CONFIG)
    assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob"], [])


def test_an_mcp_server_that_the_provider_would_call_is_refused(world):
    hosted = {"type": "mcp", "server_label": "bank", "server_url": "http://bank.test"}
    with pytest.raises(ConfigurationError, match="bank cannot be fenced"):
        create_agent(Scripted(), [hosted], middleware=[FenceMiddleware(world.fence)]).invoke(ask(), CONFIG)


def test_an_error_that_the_model_went_past_is_caught_up_with_the_rest_and_only_once(world):
    middleware = [show_errors, FenceMiddleware(world.fence)]
    agent, world.fault = create_agent(Scripted(), bank_tools(world), middleware=middleware), "declined"
    asked = ask(pay(), pay(), pay(insist=True))["messages"]
    agent.invoke({"messages": asked}, CONFIG)
    agent = create_agent(Thinking(think=lambda *_: None), bank_tools(world), middleware=middleware)
    restored = agent.invoke({"messages": asked}, CONFIG)
    later = agent.invoke({**restored, "messages": restored["messages"] + ask()["messages"]}, CONFIG)
    assert [each.status for each in later["messages"] if each.type == "tool"] == ["error", "success"]
    assert (world.paid, world.replays) == (["Bob"], ["caught_up"])
