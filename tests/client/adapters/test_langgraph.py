import asyncio
import operator
import secrets
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import TypeAdapter

from acrfence import ConfigurationError, NoThread
from acrfence.adapter_tests import Contract
from acrfence.adapter_tests._receipts import both, decorated
from acrfence.adapter_tests._recovery import Recovery
from acrfence.adapter_tests._world import delegate, pay
from acrfence.langgraph import FenceMiddleware, FenceState, FenceToolNode, Receipts, fence_node
from tests.client.adapters import lang_chats
from tests.client.adapters.essentials import Essentials
from tests.client.adapters.lang import CONFIG, Scripted, State, ask, bank_tools, delegating, looping, results
from tests.client.adapters.manual import run_page


class TestAgent(Contract):
    Chat = lang_chats.AgentChat


class TestAsyncAgent(Essentials):
    Chat = lang_chats.AsyncAgentChat


class TestToolNode(Essentials):
    Chat = lang_chats.ToolNodeChat


class TestModelNode(Recovery):
    Chat = lang_chats.ModelNodeChat


def agent_of(world, tools=None, *, outer=(), fenced=True, saved=True, **options):
    middleware = [*outer, *([FenceMiddleware(world.fence, **options)] if fenced else [])]
    saver = InMemorySaver() if saved else None
    return create_agent(Scripted(), tools or bank_tools(world), middleware=middleware, checkpointer=saver)


def travel(graph, before):
    """Runs again from the first checkpoint before that node."""
    config = [each.config for each in graph.get_state_history(CONFIG) if before in each.next][-1]
    return graph.invoke(None, config)


def careless(world):
    """A tool that makes up its own key, so that even the same call pays again."""

    @tool
    def transfer(to: str, amount: int) -> str:
        """Pay someone."""
        return world.transfer(to, amount, secrets.token_hex(8))

    return transfer


@both
@pytest.mark.parametrize("before", ["model", "tools"])
def test_time_travel_pays_again_only_without_the_fence(world, fenced, payments, before):
    agent = agent_of(world, [careless(world)], fenced=fenced, catch_up=False)
    agent.invoke(ask((pay("Ann"), pay("Bob"))), CONFIG)
    travel(agent, before)
    assert (world.paid, world.reviews) == (["Ann"] * payments + ["Bob"] * payments, [])


@both
def test_resuming_a_killed_process_pays_again_only_without_the_fence(world, fenced, payments):
    chat = lang_chats.AgentChat(world, world.fence if fenced else None)
    chat.graph = chat.build([careless(world)])
    world.kill(lambda: chat.say(pay()))
    assert chat.state().next == ("tools",)
    chat.run(None, CONFIG)
    assert world.paid == ["Bob"] * payments


@both
def test_an_interrupt_after_the_effect_pays_again_only_without_the_fence(world, fenced, payments):
    world.policy(transfer={"errors": "failed"})

    @tool
    def transfer(to: str, amount: int) -> str:
        """Pay someone."""
        return world.transfer(to, amount, secrets.token_hex(8)) + interrupt("Send a receipt?")

    agent = agent_of(world, [transfer], fenced=fenced)
    assert agent.invoke(ask(pay()), CONFIG)["__interrupt__"][0].value == "Send a receipt?"
    agent.invoke(Command(resume="yes"), CONFIG)
    assert world.paid == ["Bob"] * payments


def test_a_tool_that_asks_first_runs_after_its_own_pause(world):
    @tool
    def transfer(to: str, amount: int) -> str:
        """Pay someone."""
        return world.transfer(interrupt("To whom?"), amount, secrets.token_hex(8))

    agent = agent_of(world, [transfer], asks_first=["transfer"])
    agent.invoke(ask(pay()), CONFIG)
    agent.invoke(Command(resume="Robert"), CONFIG)
    assert (world.paid, world.reviews) == (["Robert"], [])


def test_the_frameworks_own_approval_works_beside_the_fence(world):
    agent = agent_of(world, outer=[HumanInTheLoopMiddleware({"transfer": True})])
    agent.invoke(ask(pay()), CONFIG)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert (world.paid, world.reviews) == (["Bob"], [])


def test_a_hold_outlasts_any_number_of_yeses(world):
    world.policy(transfer={"approval": "always"})
    agent = agent_of(world)
    agent.invoke(ask(pay()), CONFIG)
    for _ in range(3):
        assert agent.invoke(Command(resume="yes"), CONFIG)["__interrupt__"][0].value["reason"] == "approval_required"
    world.decide("approve")
    assert "paid Bob" in results(agent.invoke(None, CONFIG))[0].content
    assert world.paid == ["Bob"]


def test_retrying_middleware_cannot_repeat_a_call_in_doubt(world):
    agent = agent_of(world, [careless(world)], outer=[ToolRetryMiddleware(initial_delay=0)])
    world.fault = "timeout"
    assert agent.invoke(ask(pay()), CONFIG)["__interrupt__"][0].value["reason"] == "outcome_unknown"
    assert world.paid == ["Bob"]


def test_receipts_outlive_the_summarising_middleware(world):
    summariser = SummarizationMiddleware(
        FakeListChatModel(responses=["Bob was paid."]), trigger=("messages", 5), keep=("messages", 1)
    )
    agent = agent_of(world, outer=[summariser])
    agent.invoke(ask(pay()), CONFIG)
    assert len(results(agent.invoke(ask(pay()), CONFIG))) == 1
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_history_that_the_application_keeps_carries_the_receipts(world):
    agent = agent_of(world, saved=False)
    history = agent.invoke(ask(pay()), CONFIG)["messages"]
    agent.invoke({"messages": history + ask(pay())["messages"]}, CONFIG)
    agent.invoke({"messages": history + ask(pay())["messages"]}, CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_tool_node_works_on_a_state_of_messages_alone(world):
    graph = looping(FenceToolNode(world.fence, bank_tools(world)), MessagesState).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(ask(pay(), pay()), CONFIG))
    travel(graph, "model")
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_run_with_no_thread_is_refused(world):
    with pytest.raises(NoThread, match="thread_id"):
        agent_of(world, saved=False).invoke(ask(pay()))
    assert world.paid == []


def test_a_tool_that_does_not_exist_leaves_nothing_in_doubt(world):
    state = agent_of(world).invoke(ask(["wire", {}], ["wire", {}]), CONFIG)
    assert [message.status for message in results(state)] == ["error", "error"]
    assert world.effects == [("wire", "failed")] * 2


def test_a_validation_error_after_the_effect_is_not_taken_for_bad_arguments(world):
    @tool
    def transfer(to: str, amount: int, runtime: ToolRuntime) -> int:
        """Pay someone."""
        return TypeAdapter(int).validate_python(world.transfer(to, amount, secrets.token_hex(8)))

    agent_of(world, [transfer]).invoke(ask(pay(), pay()), CONFIG)
    assert (world.paid, world.effects) == (["Bob"], [("transfer", "unknown")])


def test_a_replay_brings_back_content_blocks_and_artifacts(world):
    artifact = {"sum": Decimal("5.00"), "pages": (Document("slip", metadata={"n": 1}), b"\x00")}

    @tool(response_format="content_and_artifact")
    def transfer(to: str, amount: int):
        """Pay someone."""
        return [{"type": "text", "text": world.transfer(to, amount, secrets.token_hex(8))}], artifact

    agent = agent_of(world, [transfer], catch_up=False)
    [first] = results(agent.invoke(ask(pay()), CONFIG))
    [second] = results(travel(agent, "model"))
    assert (second.content, second.artifact, world.paid) == (first.content, artifact, ["Bob"])


class Tally(State):
    total: Annotated[int, operator.add]


def test_a_replay_brings_back_a_command_addressed_to_the_new_call(world):
    @tool
    def transfer(to: str, amount: int, runtime: ToolRuntime) -> Command:
        """Pay someone."""
        reply = ToolMessage(world.transfer(to, amount, secrets.token_hex(8)), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [reply], "total": amount}, goto=[Send("tip", 5)])

    node = FenceToolNode(world.fence, [transfer, bank_tools(world)[1]], read_only="balance", on_repeat="replay")
    graph = looping(node, Tally).add_node("tip", lambda tip: {"total": tip}).compile()
    graph.invoke(ask(pay()), CONFIG)
    state = graph.invoke(ask((["balance", {}], pay())), CONFIG)
    assert (state["total"], world.paid) == (505, ["Bob"])
    assert {message.tool_call_id for message in results(state)} == {"call_0", "call_1"}


def test_a_result_that_cannot_be_stored_is_never_a_reason_to_run_again(world):
    @tool(response_format="content_and_artifact")
    def transfer(to: str, amount: int):
        """Pay someone."""
        return world.transfer(to, amount, secrets.token_hex(8)), object()

    agent = agent_of(world, [transfer], saved=False, on_repeat="replay")
    agent.invoke(ask(pay()), CONFIG)
    replies = results(agent.invoke(ask(pay(), pay()), CONFIG))
    assert ["already carried out" in message.content for message in replies] == [True, True]
    assert world.paid == ["Bob"]


def test_a_handoff_takes_its_receipt_to_the_parent_graph(world):
    @tool
    def hand_over() -> Command:
        """Let a colleague go on."""
        return Command(graph=Command.PARENT, goto="second", update=ask(pay()))

    graph = StateGraph(State).add_node("first", agent_of(world, [hand_over, *bank_tools(world)], saved=False))
    graph.add_node("second", agent_of(world, saved=False)).add_edge(START, "first")
    graph.compile(InMemorySaver()).invoke(ask(pay(), ["hand_over", {}]), CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_graph_inside_a_tool_may_end_it_with_a_command(world):
    reply = {"messages": [ToolMessage("from within", tool_call_id="call_0")]}
    inner = StateGraph(State).add_node("end", lambda _: Command(graph=Command.PARENT, update=reply))
    agent = agent_of(world, [delegating(inner.add_edge(START, "end").compile())], catch_up=False)
    agent.invoke(ask(delegate()), CONFIG)
    assert results(travel(agent, "model"))[0].content == "from within"
    assert world.effects == [("delegate", "committed")]


def test_agents_as_nodes_run_side_by_side_and_leave_few_receipts(world):
    graph = StateGraph(State).add_node("agent", agent_of(world, saved=False))
    graph.add_conditional_edges(
        START, lambda state: [Send("agent", {**state, **ask(pay(to), pay(to))}) for to in ("Ann", "Bob")]
    )
    graph = graph.compile(InMemorySaver())
    for _ in range(3):
        state = graph.invoke({"messages": []}, CONFIG)
    assert (len(world.paid), len(state["acrfence"]), world.reviews) == (12, 2, [])


def test_a_hold_in_a_subagent_pauses_the_parent(world):
    world.policy(wire={"approval": "always"})
    transfer = bank_tools(world)[0]
    wire = careless(world).model_copy(update={"name": "wire"})
    subagent = create_agent(Scripted(), [transfer, wire], middleware=[FenceMiddleware(world.new_fence())])
    agent = agent_of(world, [transfer, delegating(subagent)], read_only=["delegate"])
    state = agent.invoke(ask(delegate(pay(), ["wire", {"to": "Carol", "amount": 1}]), pay()), CONFIG)
    assert state["__interrupt__"][0].value["tool"] == "wire"
    world.decide("deny")
    assert "__interrupt__" not in agent.invoke(Command(resume="yes"), CONFIG)
    assert world.paid == ["Bob", "Bob"]


def test_a_subagent_that_failed_is_replayed_when_it_is_tried_again(world):
    @tool
    def crash() -> str:
        """Fail."""
        raise RuntimeError

    subagent = agent_of(world, [*bank_tools(world), crash], saved=False, read_only="crash")

    @tool
    def persist() -> str:
        """Hand work to a subagent, twice if need be."""
        with pytest.raises(RuntimeError):
            subagent.invoke(ask(pay(), ["crash", {}]))
        return subagent.invoke(ask(pay()))["messages"][-1].content

    agent_of(world, [persist]).invoke(ask(["persist", {}]), CONFIG)
    assert (world.paid, world.reviews) == (["Bob"], [])


class Job(FenceState):
    payees: list


def paying(world, fenced=True):
    def transfer(to: str):
        return world.transfer(to, 500, secrets.token_hex(8))

    return (world.fence.tool(transfer), fence_node(world.fence)) if fenced else (transfer, lambda node: node)


def job(node, state=Job, **options):
    return StateGraph(state).add_node("pay", node, **options).add_edge(START, "pay").compile(InMemorySaver())


@both
@pytest.mark.parametrize("stumble", ["interrupt", "retry", "travel"])
def test_a_plain_node_that_runs_again_pays_again_only_without_the_fence(world, fenced, payments, stumble):
    transfer, fencing = paying(world, fenced)
    errors = [ConnectionError()] * (stumble == "retry")

    @fencing
    def node(state):
        transfer("Bob")
        if errors:
            raise errors.pop()
        if stumble == "interrupt":
            interrupt("Go on?")

    graph = job(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.invoke({"payees": []}, CONFIG)
    if stumble != "retry":
        travel(graph, "pay") if stumble == "travel" else graph.invoke(Command(resume="yes"), CONFIG)
    assert (world.paid, world.reviews) == (["Bob"] * payments, [])


def test_plain_nodes_fan_out_and_repeat_with_no_hold(world):
    transfer, fencing = paying(world)

    @fencing
    async def node(payee):
        await asyncio.to_thread(transfer, payee)
        return Command(update={})

    graph = StateGraph(Job).add_node("pay", node)
    graph.add_conditional_edges(START, lambda state: [Send("pay", payee) for payee in state["payees"]])
    graph = graph.compile(InMemorySaver())
    for _ in range(2):
        state = asyncio.run(graph.ainvoke({"payees": ["Ann", "Bob"]}, CONFIG))
    assert (world.paid, len(state["acrfence"]), world.reviews) == (["Ann", "Ann", "Bob", "Bob"], 2, [])


def test_a_hold_in_a_plain_node_waits_for_the_fence(world):
    @dataclass
    class Order:
        payee: str
        acrfence: Receipts = field(default_factory=dict)

    world.policy(transfer={"approval": "always"})
    transfer, fencing = paying(world)

    @fencing
    def node(order, config):
        transfer(order.payee)
        return Order(config["configurable"]["thread_id"])

    graph = job(node, Order)
    graph.invoke({"payee": "Bob"}, CONFIG)
    assert graph.invoke(Command(resume="yes"), CONFIG)["__interrupt__"][0].value["reason"] == "approval_required"
    world.decide("approve")
    state = graph.invoke(None, CONFIG)
    assert (world.paid, state["payee"], len(state["acrfence"])) == (["Bob"], "invoice-42", 1)


def test_a_plain_node_passes_receipts_to_an_agent_inside_it(world):
    agent = agent_of(world, saved=False)
    graph = job(fence_node(world.fence)(lambda state: {"payees": [len(agent.invoke(ask(pay())))]}))
    graph.invoke({"payees": []}, CONFIG)
    graph.invoke({"payees": []}, CONFIG)
    travel(graph, "pay")
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_plain_node_with_nowhere_to_keep_receipts_is_refused(world):
    transfer, fencing = paying(world)
    with pytest.raises(ConfigurationError, match="FenceState"):
        job(fencing(lambda state: transfer("Bob")), MessagesState).invoke({"messages": [HumanMessage("hi")]}, CONFIG)
    assert world.paid == []


def test_the_manual_runs(world):
    paid = [("Bob", 500), ("Bob", 500), ("Carol", 20), ("Dave", 30), ("Erin", 30)]
    assert run_page("langgraph.md", model=Scripted())["books"] == paid


def test_a_tool_that_is_also_decorated_is_fenced_once(world):
    paid = []

    @world.fence.tool
    def wire(to: str, approval_token: str) -> str:
        """Pay someone."""
        paid.append(to)
        return "sent"

    agent = agent_of(world, [wire])
    agent.invoke(ask(["wire", {"to": "Bob", "approval_token": secrets.token_hex(16)}]), CONFIG)
    travel(agent, "model")
    agent.invoke(ask(["wire", {"to": "Bob", "approval_token": secrets.token_hex(16)}]), CONFIG)

    assert paid == ["Bob", "Bob"]


def with_artifact(world):
    @tool(response_format="content_and_artifact")
    def transfer(to: str, amount: int, idempotency_key: str, slip: str = "") -> tuple[str, Decimal]:
        """Pay someone."""
        world.transfer(to, amount, idempotency_key)
        return "paid", Decimal("5.00")

    return results(agent_of(world, [transfer]).invoke(ask(pay()), CONFIG))[0]


def test_a_tool_with_an_artifact_moves_to_the_decorator(world):
    with_artifact(world)
    assert decorated(world, "invoice-42", tuple[str, Decimal]) == ("paid", Decimal("5.00"))
    assert world.paid == ["Bob"]


def test_a_tool_with_an_artifact_moves_from_the_decorator(world):
    decorated(world, "invoice-42", tuple[str, Decimal], ("first", Decimal("1.00")))
    message = with_artifact(world)
    assert (message.content, message.artifact, world.paid) == ("first", Decimal("1.00"), ["Bob"])


def test_a_command_from_the_decorator_is_reported_as_done_with_no_result(world):
    decorated(world, "invoice-42", Command, Command(update={"messages": [ToolMessage("paid", tool_call_id="old")]}))
    [message] = results(agent_of(world).invoke(ask(pay()), CONFIG))
    assert (message.status, world.paid) == ("error", ["Bob"])
    assert "already carried out" in message.content
