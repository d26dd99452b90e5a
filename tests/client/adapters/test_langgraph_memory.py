"""What LangGraph's own ways of changing a conversation mean for what the model remembers."""

import asyncio
import secrets

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from acrfence import ConfigurationError
from acrfence.adapter_tests import Crash, prompt
from acrfence.adapter_tests._world import pay
from acrfence.langgraph import FenceMiddleware, FenceToolNode, fence_node, fence_task
from tests.client.adapters import lang, lang_chats
from tests.client.adapters.lang import CONFIG, Scripted, State, ask, bank_tools, call_model, looping, results

DONE = ()


def graph_of(world, kind, tools=None, **options):
    tools = tools or bank_tools(world)
    if kind == "agent":
        middleware = [lang.Outer(world), FenceMiddleware(world.fence, **options)]
        return create_agent(Scripted(), tools, middleware=middleware, checkpointer=InMemorySaver())
    node = FenceToolNode(world.fence, tools, **options)
    return looping(node, model=node.model_node(call_model) if kind == "model node" else call_model).compile(
        InMemorySaver()
    )


def reasons(state):
    return [each.value["reason"] for each in state.get("__interrupt__", ())]


every_kind = pytest.mark.parametrize("kind", ["agent", "tool node", "model node"])


@every_kind
def test_a_message_that_is_delivered_again_is_replayed_and_one_with_a_new_id_runs(world, kind):
    graph, text = graph_of(world, kind), prompt(pay(), DONE, pay(), DONE, pay())
    for _ in range(3):
        state = graph.invoke({"messages": [HumanMessage(text, id="event-1")]}, CONFIG)
    assert (world.paid, len(results(state))) == (["Bob"], 3)
    graph.invoke({"messages": [HumanMessage(text, id="event-2")]}, CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_resume_is_no_redelivery(world):
    @tool
    def confirm() -> str:
        """Ask the user."""
        return interrupt("Again?")

    graph = graph_of(world, "agent", [*bank_tools(world), confirm], read_only=["confirm"])
    graph.invoke({"messages": [HumanMessage(prompt(pay(), ["confirm", {}], pay()), id="event-1")]}, CONFIG)
    graph.invoke(Command(resume="yes"), CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_plain_node_is_replayed_for_a_message_that_is_delivered_again(world):
    transfer = world.fence.tool(lambda to: world.transfer(to, 500, secrets.token_hex(8)), name="transfer")
    node = fence_node(world.fence)(lambda state: {"messages": [AIMessage(transfer("Bob"))]})
    graph = StateGraph(State).add_node("pay", node).add_edge(START, "pay").compile(InMemorySaver())
    for event in ("event-1", "event-1", "event-2"):
        graph.invoke({"messages": [HumanMessage("Pay Bob.", id=event)]}, CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def regenerate(graph, state):
    """Removes the answer to the last message, and leaves the receipts in the state."""
    asked = max(place for place, each in enumerate(state["messages"]) if each.type == "human")
    return graph.invoke({"messages": [RemoveMessage(each.id) for each in state["messages"][asked + 1 :]]}, CONFIG)


@every_kind
def test_an_answer_that_was_removed_is_forgotten(world, kind):
    graph = graph_of(world, kind, catch_up=False)
    state = regenerate(graph, regenerate(graph, graph.invoke(ask(pay(), pay("Carol")), CONFIG)))
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])
    state = regenerate(graph, graph.invoke(ask(pay("Dave", reworded=True)), CONFIG))
    assert (world.paid, len(reasons(state))) == (["Bob", "Carol", "Dave"], 1)


@pytest.mark.parametrize("kind", ["agent", "model node"])
def test_an_answer_that_was_removed_is_caught_up(world, kind):
    graph = graph_of(world, kind)
    regenerate(graph, regenerate(graph, graph.invoke(ask(pay(reworded=True)), CONFIG)))
    graph.invoke(ask(pay("Carol")), CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])


def test_a_placeholder_for_a_lost_result_is_no_success(world):
    graph, world.crash_at = graph_of(world, "agent", catch_up=False), "after the tool"
    with pytest.raises(Crash):
        graph.invoke(ask(pay()), CONFIG)
    patched = [ToolMessage("cancelled", tool_call_id="call_0"), *ask(pay("Carol"), pay())["messages"]]
    graph.invoke({"messages": patched}, CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])


def test_an_edit_after_an_exception_is_still_a_fork(world):
    chat, world.crash_at = lang_chats.AgentChat(world, world.fence), "in the tool"
    start = chat.mark()
    with pytest.raises(Crash):
        chat.say(pay())
    chat.rewind(start)
    assert [hold["reason"] for hold in chat.say(pay("Carol")).holds] == ["fork"]


def test_a_tool_that_ends_the_run_is_remembered(world):
    graph = graph_of(world, "agent", [bank_tools(world)[0].model_copy(update={"return_direct": True})])
    for _ in range(3):
        graph.invoke(ask(pay()), CONFIG)
    assert (world.paid, world.reviews) == (["Bob"] * 3, [])


@pytest.mark.parametrize("kind", ["agent", "model node"])
def test_a_request_that_is_removed_from_the_end_and_sent_anew_is_an_edit(world, kind):
    graph = graph_of(world, kind)
    kept = len(graph.invoke(ask(), CONFIG)["messages"])
    asked, *answer = graph.invoke(ask(pay()), CONFIG)["messages"][kept:]
    removed = [RemoveMessage(each.id) for each in (asked, *answer)]
    state = graph.invoke({"messages": [*removed, HumanMessage(f"{asked.content} ")]}, CONFIG)
    assert (world.paid, world.reviews) == (["Bob"], [])
    assert "already done" in results(state)[-1].content


def test_a_result_that_the_history_lost_is_caught_up(world):
    graph = graph_of(world, "agent")
    [result] = results(graph.invoke(ask(pay()), CONFIG))
    state = graph.invoke({"messages": [RemoveMessage(result.id), *ask()["messages"]]}, CONFIG)
    assert result.content in [each.content for each in results(state)]


def test_a_missed_call_never_goes_in_ahead_of_claudes_thinking(world):
    asked, thought = ask(pay())["messages"], {"type": "thinking", "thinking": "", "signature": "c2ln"}
    graph_of(world, "agent").invoke({"messages": asked}, CONFIG)
    answers = [AIMessage([thought], response_metadata={"model_name": "claude-opus-5"}) for _ in range(2)]
    history = [*asked, answers[0], HumanMessage("Thanks."), answers[1]]
    state = graph_of(world, "agent").invoke({"messages": [*history, *ask()["messages"]]}, CONFIG)
    assert [each.type for each in state["messages"]] == ["human", "ai", "human", "ai", "ai", "tool", "human", "ai"]


def test_a_to_do_list_is_no_effect(world):
    middleware = [TodoListMiddleware(), FenceMiddleware(world.fence)]
    agent = create_agent(Scripted(), bank_tools(world), middleware=middleware)
    state = agent.invoke(ask(["write_todos", {"todos": [{"content": "Pay", "status": "pending"}]}]), CONFIG)
    assert (len(state["todos"]), world.effects) == (1, [])


def test_catch_up_with_no_model_node_is_refused(world):
    with pytest.raises(ConfigurationError, match="model_node"):
        graph_of(world, "tool node", catch_up=True).invoke(ask(pay()), CONFIG)
    assert world.paid == []


def test_an_async_model_node_catches_up_a_state_of_messages_alone(world):
    node = FenceToolNode(world.fence, bank_tools(world))

    @node.model_node
    async def think(state, config):
        return Command(update={"messages": await Scripted().ainvoke(state["messages"], config)})

    graph = looping(node, MessagesState, think).compile()
    for _ in range(2):
        state = asyncio.run(graph.ainvoke(ask(pay("Ann", reworded=True)), CONFIG))
    asyncio.run(graph.ainvoke({"messages": state["messages"] + ask(pay("Carol"))["messages"]}, CONFIG))
    assert (world.paid, world.reviews) == (["Ann", "Carol"], [])


def transfer_of(world):
    return world.fence.tool(lambda to: world.transfer(to, 500, secrets.token_hex(8)), name="transfer")


def test_a_cached_task_keeps_its_receipt_and_a_held_one_interrupts(world):
    transfer = transfer_of(world)
    step = fence_task(world.fence, name="step")(lambda to: transfer(to))

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_, *, previous):
        with world.fence.thread("invoice-42", receipts=previous or []) as thread:
            transfer("Ann")
            step("Bob").result()
            interrupt("Go on?")
            step("Carol").result()
        return entrypoint.final(value={}, save=thread.receipts)

    flow.invoke("go", CONFIG)
    flow.invoke(Command(resume="yes"), CONFIG)
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol"], [])
    flow.invoke("go", CONFIG)
    world.policy(transfer={"approval": "always"})
    assert reasons(flow.invoke(Command(resume="yes"), CONFIG)) == ["approval_required"]
    world.decide("approve")
    flow.invoke(None, CONFIG)
    assert world.paid == ["Ann", "Ann", "Bob", "Bob", "Carol", "Carol"]


def test_async_tasks_run_side_by_side_across_a_pause(world):
    transfer = transfer_of(world)

    @fence_task(world.fence)
    async def step(to):
        return await asyncio.to_thread(transfer, to)

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        async with world.fence.thread("invoice-42", receipts=[]):
            await asyncio.gather(step("Ann"), step("Bob"))
            interrupt("Go on?")
            return await step("Bob")

    asyncio.run(flow.ainvoke("go", CONFIG))
    assert "paid Bob" in asyncio.run(flow.ainvoke(Command(resume="yes"), CONFIG))
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Bob"], [])
