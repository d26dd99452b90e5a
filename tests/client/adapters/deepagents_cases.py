"""Run by test_apart.py, in the environment of deepagents, which also has the swarm and two providers' clients."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langgraph_swarm import SwarmState, create_handoff_tool, create_swarm

from acrfence.adapter_tests import prompt
from acrfence.adapter_tests._world import pay
from acrfence.langgraph import FenceMiddleware, FenceState
from tests.client.adapters.lang import CONFIG, Scripted, ask, bank_tools, results


def task(*turns, kind="general-purpose"):
    return ["task", {"description": prompt(*turns), "subagent_type": kind}]


def deep(world, read_only=(), **options):
    tools = bank_tools(world)
    tools.append(tools[0].model_copy(update={"name": "wire"}))
    fencing = FenceMiddleware(world.fence, read_only=read_only)
    return create_deep_agent(Scripted(), tools, middleware=[fencing], checkpointer=InMemorySaver(), **options)


def wire(to):
    return ["wire", {"to": to, "amount": 1, "idempotency_key": f"wire-{to}"}]


def before_the_model(graph):
    return [each.config for each in graph.get_state_history(CONFIG) if each.next == ("model",)][-1]


@pytest.mark.parametrize("read_only", [[], ["task"]])
@pytest.mark.parametrize("kind", ["general-purpose", "clerk"])
def test_a_subagent_is_fenced_by_its_parents_middleware(world, kind, read_only):
    agent = deep(world, read_only, subagents=[{"name": "clerk", "description": "Pays.", "system_prompt": "Pay."}])
    agent.invoke(ask(task(pay(), kind=kind)), CONFIG)
    asyncio.run(agent.ainvoke(None, before_the_model(agent)))
    assert world.paid == ["Bob"]
    agent.invoke(ask(task(pay(), kind=kind), pay()), CONFIG)
    assert (world.paid, world.reviews) == (["Bob"] * 3, [])


@pytest.mark.parametrize("read_only", [[], ["task"]])
def test_a_subagent_that_pauses_for_an_approval_beside_another_tool_pays_each_once(world, read_only):
    agent = deep(world, read_only, interrupt_on={"wire": True})
    paused = agent.invoke(ask((task(pay("Ann"), wire("Carol"), pay("Dave")), pay("Bob")), pay("Erin")), CONFIG)
    assert (len(paused["__interrupt__"]), world.paid) == (1, ["Ann", "Bob"])
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol", "Dave", "Erin"], [])


def test_a_subagent_that_is_held_beside_another_tool_goes_on_when_approved(world):
    world.policy(wire={"approval": "always"})
    agent = deep(world)
    [paused] = agent.invoke(ask((task((pay("Ann"), wire("Carol"))), pay("Bob")), pay("Ann")), CONFIG)["__interrupt__"]
    assert paused.value["reason"] == "approval_required"
    world.decide("approve")
    agent.invoke(Command(resume="yes"), CONFIG)
    assert (world.paid, len(world.reviews)) == (["Ann", "Ann", "Bob", "Carol"], 1)


def test_a_call_that_deepagents_marks_as_cancelled_is_no_success(world):
    agent, world.crash_at = deep(world), "in the tool"
    with pytest.raises(Exception, match="the tool"):
        agent.invoke(ask(pay()), CONFIG)
    [paused] = agent.invoke(ask(pay("Carol"), pay()), CONFIG)["__interrupt__"]
    assert (world.paid, paused.value["reason"]) == (["Bob", "Carol"], "outcome_unknown")


def test_reading_files_is_no_effect(world):
    state = deep(world).invoke(ask(["ls", {"path": "/"}], ["read_file", {"file_path": "/none"}]), CONFIG)
    assert (len(results(state)), world.effects) == (2, [])


class Swarm(SwarmState, FenceState):
    pass


def swarm(world, **options):
    def member(name, other):
        tools = [*bank_tools(world), create_handoff_tool(agent_name=other)]
        return create_agent(Scripted(), tools, name=name, middleware=[FenceMiddleware(world.fence, **options)])

    members = [member("a", "b"), member("b", "a")]
    return create_swarm(members, default_active_agent="a", state_schema=Swarm).compile(InMemorySaver())


def test_a_replayed_handoff_does_not_bring_back_a_message_that_was_edited_away(world):
    app, text = swarm(world), prompt(pay(), ["transfer_to_b", {}], pay("Carol"))
    app.invoke({"messages": text}, CONFIG)
    state = app.invoke({"messages": f"{text} In French."}, list(app.get_state_history(CONFIG))[-1].config)
    assert [each.content for each in state["messages"] if each.type == "human"] == [f"{text} In French."]
    assert (world.paid, world.reviews, len(results(state))) == (["Bob", "Carol"], [], 3)


def test_each_agent_of_a_swarm_is_caught_up(world):
    app, turns = swarm(world), (pay(reworded=True), ["transfer_to_b", {}], pay("Carol", reworded=True))
    app.invoke(ask(*turns), CONFIG)
    app.invoke(ask(*turns), list(app.get_state_history(CONFIG))[-1].config)
    app.invoke(ask(pay("Dave")), CONFIG)
    assert (world.paid, world.reviews) == (["Bob", "Carol", "Dave"], [])


def caught_up(world):
    """The model's input after a restore."""
    agent = create_agent(Scripted(), bank_tools(world), middleware=[FenceMiddleware(world.fence)])
    agent.invoke(ask(pay()), CONFIG)
    return agent.invoke(ask(pay()), CONFIG)["messages"][:-1]


def test_gemini_is_sent_a_signature_with_a_missed_call(world):
    request = ChatGoogleGenerativeAI(model="gemini-3-pro-preview", api_key="none")._prepare_request(caught_up(world))
    [part] = request["contents"][1].parts
    assert part.function_call.name == "transfer" and part.thought_signature


def test_anthropic_is_sent_a_missed_call_as_a_tool_use_and_its_result(world):
    sent = ChatAnthropic(model="claude-opus-5", api_key="none")._get_request_payload(caught_up(world))["messages"]
    [[use], [result]] = [each["content"] for each in sent[1:]]
    assert (use["type"], result["type"], result["tool_use_id"]) == ("tool_use", "tool_result", use["id"])
    assert "acrfence" not in str(sent)
