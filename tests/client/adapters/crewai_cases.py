"""Run by test_apart.py, in CrewAI's own environment."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from crewai import LLM, Crew, Process, Task
from crewai.flow.flow import Flow, listen, start
from crewai.lite_agent import LiteAgent
from crewai.tools import tool

from acrfence import ConfigurationError, NoThread
from acrfence.adapter import ToolCall
from acrfence.adapter_tests import Contract, next_calls, prompt
from acrfence.adapter_tests._receipts import both
from acrfence.adapter_tests._world import pay
from acrfence.crewai import Paused, _executor, _messages, fence_crews, resuming
from tests.client.adapters.crewai_chat import Chat, Scripted, agent_with, follow_the_prompt, scripted, transfer_tool
from tests.client.adapters.manual import run_page

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PAYROLL = [pay(to, reworded=True) for to in ("Ann", "Bob", "Carol")]


@pytest.fixture(autouse=True)
def fenced_process(world, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))
    _executor.adapters.clear()
    fence_crews(world.fence)


class TestAgent(Contract):
    Chat = Chat


def task_of(agent, *turns, **options):
    return Task(description=prompt(*turns), expected_output="A slip.", agent=agent, **options)


def crew_of(world, *tasks, agent=None, **options):
    """Each task is a list of turns."""
    agent = agent or agent_with(transfer_tool(world))
    return Crew(agents=[agent], tasks=[task_of(agent, *turns, **options) for turns in tasks])


def job(world, crew, saved=None):
    with world.fence.thread("invoice-42"), resuming(saved) if saved else nullcontext():
        return crew.kickoff().raw


def failing_once(world, after):
    """A model whose provider fails once, after that many payments."""
    outages = [RuntimeError("the provider is overloaded")]

    def decide(messages, schemas):
        if len(world.paid) == after and outages:
            raise outages.pop()
        return follow_the_prompt(messages, schemas)

    return scripted(decide=decide)


def test_killed_after_two_payments_of_three_a_crew_finishes_with_no_review(world):
    tasks = PAYROLL[:1], PAYROLL[1:]
    world.kill(lambda: job(world, crew_of(world, *tasks, agent=dying(world))), payments=2)
    assert world.paid == ["Ann", "Bob"]
    job(world, crew_of(world, *tasks))
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol"], [])


def dying(world):
    def decide(messages, schemas):
        world.passing("after the tool")
        return follow_the_prompt(messages, schemas)

    return agent_with(transfer_tool(world), llm=scripted(decide=decide))


@both
@pytest.mark.parametrize("retry", ["an outage", "a guardrail", "the application"])
def test_a_task_that_is_tried_again_in_new_words_acts_twice_only_without_the_fence(world, retry, fenced, payments):
    verdicts, agent = [True, False], agent_with(transfer_tool(world))
    if not fenced:
        _executor.adapters.clear()
    if retry == "an outage":
        agent = agent_with(transfer_tool(world), llm=failing_once(world, after=2))
    guardrail = (lambda output: (verdicts.pop(), "Say it again.")) if retry == "a guardrail" else None
    with world.fence.thread("invoice-42"):
        for _ in range(2 if retry == "the application" else 1):
            crew_of(world, PAYROLL[:2], agent=agent, guardrail=guardrail).kickoff()
    assert (world.paid, world.reviews) == (["Ann"] * payments + ["Bob"] * payments, [])


def test_a_deliberate_repeat_runs_in_a_task_a_later_task_and_a_later_job(world):
    with world.fence.thread("invoice-42", receipts=[]) as first:
        crew_of(world, [pay(), pay()], [pay(), pay()]).kickoff()
    with world.fence.thread("invoice-42", receipts=first.receipts) as second:
        crew_of(world, [pay(), pay()]).kickoff()
    assert (world.paid, world.reviews, len(second.receipts)) == (["Bob"] * 6, [], 1)


def test_a_replay_from_a_later_task_remembers_the_earlier_ones(world):
    first = crew_of(world, PAYROLL[:1], PAYROLL[1:], agent=agent_with(transfer_tool(world), max_iter=1))
    job(world, first)
    assert world.paid == ["Ann", "Bob"]
    with world.fence.thread("invoice-42"):
        crew_of(world, PAYROLL[:1], PAYROLL[1:]).replay(str(first.tasks[1].id))
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Carol"], [])


def test_a_contradicting_edit_is_held_and_two_resumes_at_once_pay_once(world):
    job(world, crew_of(world, [pay("Bob")]))
    edited = [pay("Carol", 70, reworded=True)]
    with pytest.raises(Paused) as paused:
        job(world, crew_of(world, edited))
    assert (world.paid, [hold["reason"] for hold in paused.value.holds]) == (["Bob"], ["fork"])
    world.decide("approve")
    saved = json.loads(json.dumps(paused.value.saved))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda crew: job(world, crew, saved), [crew_of(world, edited) for _ in range(2)]))
    assert (world.paid, len(world.reviews)) == (["Bob", "Carol"], 1)
    assert answers[0] == answers[1] and "paid Carol" in answers[0]


def test_a_token_that_one_run_has_spent_is_blocked_in_an_edited_one(world):
    job(world, crew_of(world, [pay("Alice", token="tok_4f9a1c7e2b8d6035")]))
    assert "already spent" in job(world, crew_of(world, [pay("Bob", token="tok_4f9a1c7e2b8d6035")]))
    assert world.paid == ["Alice"]


def test_tasks_that_run_side_by_side_hold_nothing_even_after_a_restart(world):
    def crew(steps, callback=None):
        def task(*turns, **options):
            return task_of(agent_with(transfer_tool(world), role=str(turns), max_iter=steps), *turns, **options)

        tasks = [task(pay(to), pay(to, 5), async_execution=True, callback=callback) for to in ("Ann", "Bob")]
        tasks.append(task(pay("Carol")))
        return Crew(agents=[each.agent for each in tasks], tasks=tasks)

    together = threading.Barrier(2)
    with pytest.raises(ZeroDivisionError):
        job(world, crew(steps=1, callback=lambda _: together.wait(30) / 0))
    assert world.paid == ["Ann", "Bob"]
    job(world, crew(steps=9))
    assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Bob", "Carol"], [])


@pytest.mark.parametrize("way", ["kickoff_async", "akickoff", "kickoff_for_each"])
def test_each_way_to_start_a_crew_is_fenced(world, way):
    for _ in range(2):
        with world.fence.thread("invoice-42"):
            method = getattr(crew_of(world, PAYROLL[:1]), way)
            method([{}]) if way == "kickoff_for_each" else asyncio.run(method())
    assert (world.paid, world.replays) == (["Ann"], ["caught_up"])


def test_a_streamed_crew_is_fenced(world):
    for _ in range(2):
        with world.fence.thread("invoice-42"):
            crew = crew_of(world, PAYROLL[:1])
            crew.stream = True
            list(crew.kickoff())
    assert (world.paid, world.replays) == (["Ann"], ["caught_up"])


def test_a_flows_crews_remember_each_other_and_may_run_side_by_side(world):
    class Payroll(Flow):
        @start()
        def first(self):
            crew_of(world, [pay("Ann")]).kickoff()

        @listen(first)
        async def rest(self):
            await asyncio.gather(*(crew_of(world, [pay(to), pay(to, 5)]).kickoff_async() for to in ("Bob", "Carol")))

    for _ in range(2):
        with world.fence.thread("invoice-42"):
            Payroll().kickoff()
    assert (world.paid, world.reviews) == (["Ann", "Bob", "Bob", "Carol", "Carol"], [])


def test_a_managers_coworker_is_fenced_and_its_hold_pauses_the_job(world):
    def manage(messages, _):
        handed = {"coworker": "Payer", "task": prompt(pay("Ann"), pay(amount=9000, reworded=True)), "context": ""}
        return [] if any(each["role"] == "tool" for each in messages) else [("delegate_work_to_coworker", handed)]

    def crew():
        payer, task = agent_with(transfer_tool(world)), Task(description="Pay.", expected_output="A slip.")
        return Crew(agents=[payer], tasks=[task], process=Process.hierarchical, manager_llm=scripted(decide=manage))

    world.policy(transfer={"approval": "always"})
    saved = None
    for paid in ([], ["Ann"]):
        with pytest.raises(Paused) as paused:
            job(world, crew(), saved)
        assert world.paid == paid
        world.decide("approve")
        saved = paused.value.saved
    assert "paid Bob" in job(world, crew(), saved)
    assert world.paid == ["Ann", "Bob"]


def test_a_tool_with_the_decorator_is_fenced_once(world):
    @tool
    @world.fence.tool
    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        """Pay someone."""
        return world.transfer(to, amount, idempotency_key)

    job(world, crew_of(world, [pay(), pay()], agent=agent_with(transfer)))
    assert world.effects == [("transfer", "committed")] * 2


def test_a_crew_with_no_thread_is_refused_unless_it_only_reads(world):
    with pytest.raises(NoThread, match="inside `with fence"):
        crew_of(world, [pay()]).kickoff()
    assert crew_of(world, [], agent=agent_with()).kickoff().raw


class WritesText(Scripted):
    def supports_function_calling(self):
        return False


@pytest.mark.parametrize("options", [{"planning": True}, {"llm": WritesText(model="scripted")}], ids=["plans", "text"])
def test_an_agent_that_would_act_outside_the_native_loop_is_refused(world, options):
    with pytest.raises(ConfigurationError, match="transfer cannot be fenced"):
        job(world, crew_of(world, [pay()], agent=agent_with(transfer_tool(world), **options)))
    assert world.paid == []


def test_a_lite_agent_is_refused(world):
    with pytest.raises(ConfigurationError, match="kickoff instead"):
        LiteAgent(role="a", goal="b", backstory="c", llm=scripted(), tools=[transfer_tool(world)]).kickoff("Pay.")


def test_a_model_that_would_refuse_a_missed_call_is_not_caught_up(world):
    for _ in range(2):
        job(world, crew_of(world, [pay()], agent=agent_with(transfer_tool(world), llm=scripted(model="kimi-k2.5"))))
    assert (world.paid, world.replays) == (["Bob"], ["same_intent"])


def test_gemini_is_sent_a_missed_call_with_the_stand_in_signature():
    llm = LLM(model="gemini/gemini-3-pro-preview", api_key="unused")
    call = ToolCall("caught_1", "transfer", {"to": "Bob"})
    missed = _messages.request("Pay."), _messages.asking([call]), _messages.answer(call, "paid", None, failed=False)
    contents, _ = llm._format_messages_for_gemini([_messages.for_model(each, llm) for each in missed])
    [part] = contents[1].parts
    assert (part.function_call.args, part.thought_signature) == ({"to": "Bob"}, b"skip_thought_signature_validator")


def test_the_manual_runs(world):
    def decide(messages, _):
        to = "Carol" if "Carol" in messages[1]["content"] else "Bob"
        return next_calls(prompt(pay(to)), sum(each["role"] == "tool" for each in messages))

    page = run_page("crewai.md", model=scripted(decide=decide), ask_a_person=lambda hold: world.decide("approve"))
    assert (page["books"], world.replays) == ([("Bob", 500), ("Carol", 500)], ["caught_up"])
