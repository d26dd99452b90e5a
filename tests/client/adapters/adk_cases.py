"""Run by test_apart.py, in ADK's own environment."""

import asyncio

import pytest
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.adk.workflow import RetryConfig, Workflow
from google.genai import types
from pydantic import Field

from acrfence import ConfigurationError
from acrfence._adapters import notes as receipt_notes
from acrfence.adapter_tests import Contract, Crash, Reply, call_id, next_calls, prompt
from acrfence.adapter_tests._receipts import Paid, decorated
from acrfence.adapter_tests._world import pay
from acrfence.adk import FencePlugin
from tests.client.adapters.manual import run_page

SESSION = {"user_id": "user", "session_id": "invoice-42"}
CONFIRM = "adk_request_confirmation"


class Scripted(BaseLlm):
    model: str = "scripted"
    script: str | None = None

    async def generate_content_async(self, llm_request, stream=False):
        contents = llm_request.contents
        every = [part for each in contents for part in each.parts]
        assert sum(bool(part.function_call) for part in every) == sum(bool(part.function_response) for part in every)
        asked = max(place for place, each in enumerate(contents) if each.role == "user" and each.parts[0].text)
        made = [each for each in contents[0 if self.script else asked :] if each.parts[0].function_call]
        answers = [part.function_response for each in contents[asked:] for part in each.parts if part.function_response]
        told = [str(value) for each in answers for value in each.response.values()]
        declared = [each for tool in llm_request.config.tools or () for each in tool.function_declarations]
        schemas = {
            each.name: each.parameters_json_schema
            or (each.parameters and each.parameters.model_dump(exclude_none=True))
            or {}
            for each in declared
        }
        calls = next_calls(self.script or contents[asked].parts[0].text, len(made), told, schemas)
        written = [types.FunctionCall(id=call_id(args, None), name=name, args=args) for name, args in calls]
        parts = [types.Part(function_call=call) for call in written]
        yield LlmResponse(content=types.Content(role="model", parts=parts or [types.Part(text="done")]))


def bank_tools(world):
    def transfer(
        to: str,
        amount: int,
        idempotency_key: str,
        slip: str = Field("", description="A single-use token."),
        token: str = "",
    ) -> str:
        """Pay someone."""
        return world.transfer(to, amount, idempotency_key)

    def balance() -> int:
        """Read the balance."""
        return 1000

    return [transfer, balance]


def filtering(world):
    def before_model(callback_context, llm_request):
        llm_request.contents = world.filtered(
            llm_request.contents,
            lambda each: each.role == "user" and each.parts[0].text,
            lambda each: each.role == "model",
            types.ModelContent,
        )

    return before_model


def agent_of(world, tools=None, name="payer", script=None, **options):
    return LlmAgent(
        name=name,
        model=Scripted(script=script),
        tools=bank_tools(world) if tools is None else tools,
        after_tool_callback=lambda **_: world.passing("after the tool"),
        on_tool_error_callback=lambda error, **_: None if isinstance(error, Crash) else {"error": str(error)},
        before_model_callback=filtering(world),
        **options,
    )


class Chat:
    def __init__(self, world, fence, agent=None, **options):
        agent = agent or agent_of(world, [*bank_tools(world), AgentTool(agent_of(world, name="delegate"))])
        self.app = App(name="bank", root_agent=agent, plugins=[FencePlugin(fence, **options)] if fence else [])
        # A file is slow, and matters only across a kill.
        self.file = world.folder / "sessions"
        durable = world.die_at or self.file.exists()
        self.sessions = SqliteSessionService(str(self.file)) if durable else InMemorySessionService()

    def using(self, work):
        async def run():
            async with Runner(app=self.app, session_service=self.sessions, auto_create_session=True) as runner:
                return await work(runner)

        return asyncio.run(run())

    def run(self, parts):
        async def work(runner):
            return [event async for event in runner.run_async(**SESSION, new_message=types.UserContent(parts))]

        events = self.using(work)
        asked = [call for event in events for call in event.get_function_calls() if call.name == CONFIRM]
        notes = [note for event in events for key, note in event.actions.state_delta.items() if "acrfence" in key]
        responses = [response for event in events for response in event.get_function_responses()]
        return Reply(
            [str(response.response) for response in responses],
            [any(note["replayed"] and note["call"] == response.id for note in notes) for response in responses],
            [hold for call in asked if (hold := call.args["toolConfirmation"].get("payload"))],
            {"asked": asked},
            asked,
        )

    def say(self, *turns):
        return self.run(prompt(*turns))

    recover = say

    def session(self):
        return asyncio.run(self.sessions.get_session(app_name="bank", **SESSION))

    def mark(self):
        return len(session.events) if (session := self.session()) else 0

    def rewind(self, mark):
        if mark == self.mark():
            return
        first = self.session().events[mark].invocation_id
        self.using(lambda runner: runner.rewind_async(**SESSION, rewind_before_invocation_id=first))

    def resume(self, reply, confirmed=True):
        """A second time, it is from a copy of the session as it stood when it paused."""
        if "sessions" not in reply.saved:
            reply.saved["sessions"] = self.session()
        self.sessions.sessions["bank"]["user"]["invoice-42"] = reply.saved["sessions"].model_copy(deep=True)
        answers = [
            types.FunctionResponse(id=call.id, name=CONFIRM, response={"confirmed": confirmed})
            for call in reply.saved["asked"]
        ]
        return self.run([types.Part(function_response=answer) for answer in answers])

    def summarise(self):
        summariser = LlmEventSummarizer(llm=Scripted(script="[]"))
        self.app.events_compaction_config = EventsCompactionConfig(
            summarizer=summariser, compaction_interval=1, overlap_size=0
        )
        self.say()
        assert any(event.actions.compaction for event in self.session().events)

    def lose_notes(self):
        """As where an application copies only the conversation into a new session store."""
        session = self.sessions.sessions["bank"]["user"]["invoice-42"]
        session.state.clear()
        for event in session.events:
            event.actions.state_delta.clear()

    def receipts(self):
        notes = [note for key, note in self.session().state.items() if key.startswith("acrfence:")]
        assert len(notes) <= 3
        return receipt_notes.receipts_in(notes)


class TestADK(Contract):
    Chat = Chat
    thread = "bank/user/invoice-42"


def test_an_early_yes_is_an_error_and_the_approval_covers_the_next_call(world):
    world.policy(transfer={"approval": "always"})
    chat = Chat(world, world.fence)
    assert "needs approval" in chat.resume(chat.say(pay())).results[0]
    world.decide("approve")
    chat.say(pay())
    assert world.paid == ["Bob"]


def test_a_no_in_the_framework_stops_an_approved_call(world):
    world.policy(transfer={"approval": "always"})
    chat = Chat(world, world.fence)
    paused = chat.say(pay())
    world.decide("approve")
    assert "rejected" in chat.resume(paused, confirmed=False).results[0]
    assert world.paid == []


def test_a_tools_own_confirmation_works_beside_the_fence(world):
    chat = Chat(world, world.fence, agent_of(world, [FunctionTool(bank_tools(world)[0], require_confirmation=True)]))
    paused = chat.say(pay())
    chat.resume(paused)
    assert chat.resume(paused).replayed == [True]
    assert (world.effects, world.reviews) == ([("transfer", "committed")], [])


def test_a_replay_brings_back_the_tools_changes_to_the_state(world):
    def transfer(to: str, amount: int, idempotency_key: str, tool_context: ToolContext) -> dict:
        """Pay someone."""
        tool_context.state["paid"] = world.transfer(to, amount, idempotency_key)
        tool_context.actions.skip_summarization = True
        return {"ok": True}

    chat = Chat(world, world.fence, agent_of(world, [transfer]), catch_up=False)
    chat.say(pay())
    paid = chat.session().state["paid"]
    chat.rewind(0)
    assert chat.session().state["paid"] is None
    assert chat.say(pay()).results == ["{'ok': True}"]
    assert (chat.session().state["paid"], world.paid) == (paid, ["Bob"])


def test_what_a_callback_answers_in_the_tools_place_is_not_recorded(world):
    guarded = agent_of(world, before_tool_callback=lambda **_: {"result": "not allowed"})
    Chat(world, world.fence, guarded).say(pay())
    assert world.effects == []


def test_a_tool_shared_with_an_unfenced_app_runs_there_as_before(world):
    agent = agent_of(world, [FunctionTool(bank_tools(world)[0])])
    Chat(world, world.fence, agent).say(pay())
    Chat(world, None, agent).say(pay())
    assert (world.paid, len(world.effects)) == (["Bob", "Bob"], 1)


def test_parallel_agents_run_with_no_hold(world):
    branches = [agent_of(world, name=to, script=prompt(pay(to), pay(to))) for to in ("Ann", "Bob")]
    Chat(world, world.fence, ParallelAgent(name="both", sub_agents=branches)).say()
    assert (world.paid, world.reviews) == (["Ann", "Ann", "Bob", "Bob"], [])


def test_a_transfer_to_another_agent_is_no_effect(world):
    second = agent_of(world, name="second", script=prompt(pay()))
    chat = Chat(world, world.fence, agent_of(world, sub_agents=[second]))
    chat.say(pay(), ["transfer_to_agent", {"agent_name": "second"}])
    assert (world.effects, world.reviews) == ([("transfer", "committed")] * 2, [])


def test_the_manual_runs(world):
    assert run_page("adk.md", model=Scripted())["books"] == [("Bob", 500)]


def test_a_tool_that_set_state_moves_to_the_decorator(world):
    def transfer(to: str, amount: int, idempotency_key: str, tool_context: ToolContext, slip: str = "") -> Paid:
        tool_context.state["last"] = world.transfer(to, amount, idempotency_key)
        return Paid((200, 300))

    Chat(world, world.fence, agent_of(world, [transfer])).say(pay())
    assert decorated(world, "bank/user/invoice-42", Paid) == Paid((200, 300))
    assert world.paid == ["Bob"]


@pytest.mark.parametrize(("catch_up", "replays"), [(False, []), (True, ["caught_up"])])
def test_a_node_that_is_retried_with_an_empty_prompt_pays_once(world, catch_up, replays):
    errors = [ConnectionError("503")]

    def stumble(callback_context, llm_response):
        if errors and llm_response.content.parts[0].text:
            raise errors.pop()

    retrying = RetryConfig(max_attempts=2, initial_delay=0.01)
    agent = agent_of(world, retry_config=retrying, after_model_callback=stumble)
    Chat(world, world.fence, Workflow(name="flow", edges=[("START", agent)]), catch_up=catch_up).say(pay())
    assert (errors, world.paid, world.reviews, world.replays) == ([], ["Bob"], [], replays)


def test_an_invocation_that_is_run_again_is_replayed_and_a_new_one_runs(world):
    def deliver(event):
        async def work(runner):
            message = types.UserContent(prompt(pay()))
            return [each async for each in runner.run_async(**SESSION, invocation_id=event, new_message=message)]

        pays.append(types.Part.from_function_call(name="transfer", args=next_calls(prompt(pay()), 0)[0][1]))
        chat.using(work)

    def pay_once(callback_context, llm_response):
        return LlmResponse(content=types.ModelContent(pays.pop() if pays else "done"))

    pays, chat = [], Chat(world, world.fence, agent_of(world, after_model_callback=pay_once))
    for event in ("event-1", "event-1", "event-2"):
        deliver(event)
    assert (world.paid, world.reviews, len(world.replays)) == (["Bob", "Bob"], [], 1)


def test_an_edit_after_an_exception_is_still_a_fork(world):
    chat, world.crash_at = Chat(world, world.fence), "in the tool"
    with pytest.raises(Exception, match="the tool"):
        chat.say(pay())
    chat.rewind(0)
    assert [hold["reason"] for hold in chat.say(pay("Carol")).holds] == ["fork"]


class LiteLlm(Scripted):
    """Known by its name, since ADK's own needs a package that is not installed."""


@pytest.mark.parametrize(
    ("model", "signature"),
    [
        (Scripted(model="gemini-3-pro"), SKIP_THOUGHT_SIGNATURE_VALIDATOR),
        (LiteLlm(model="gemini/gemini-3-pro"), SKIP_THOUGHT_SIGNATURE_VALIDATOR),
        (LiteLlm(model="openai/gpt-5"), None),
    ],
)
def test_a_missed_call_is_signed_for_gemini(world, model, signature):
    agent, sent = agent_of(world), []
    agent.model, agent.before_model_callback = model, lambda llm_request, **_: sent.append(llm_request.contents)
    chat = Chat(world, world.fence, agent)
    chat.say(pay())
    chat.rewind(0)
    chat.say(pay())
    [part] = sent[-1][1].parts
    assert (part.function_call.id[:7], part.thought_signature) == ("caught_", signature)


def test_the_agent_that_a_run_is_transferred_to_is_caught_up(world):
    second = agent_of(world, name="second", script=prompt(pay(reworded=True)))
    chat = Chat(world, world.fence, agent_of(world, [], sub_agents=[second]))
    for _ in range(2):
        chat.rewind(0)
        chat.say(["transfer_to_agent", {"agent_name": "second"}])
    assert (world.paid, world.reviews) == (["Bob"], [])


class Interactions(Scripted):
    use_interactions_api: bool = True


@pytest.mark.parametrize(
    "model", [Interactions(), LiteLlm(model="mistral/mistral-large-2411")], ids=["held", "refusing"]
)
def test_a_model_that_a_missed_call_would_not_reach_is_replayed_or_told_instead(world, model):
    agent = agent_of(world)
    agent.model = model
    chat = Chat(world, world.fence, agent)
    for _ in range(2):
        chat.rewind(0)
        chat.say(pay())
    assert (world.paid, world.replays) == (["Bob"], ["same_intent"])
    chat.rewind(0)
    chat.say(pay(), pay(insist=True))
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


class RemoteA2aAgent(LlmAgent):
    """Known by its name, since ADK's own needs a package that is not installed."""


@pytest.mark.parametrize("refused", ["code_executor", "remote"])
def test_what_would_act_with_no_tool_call_is_refused_unless_it_only_reads(world, refused):
    def agent():
        if refused == "remote":
            return agent_of(world, sub_agents=[RemoteA2aAgent(name="remote")])
        return agent_of(world, code_executor=UnsafeLocalCodeExecutor())

    with pytest.raises((ConfigurationError, RuntimeError), match=f"{refused} cannot be fenced"):
        Chat(world, world.fence, agent()).say(pay())
    Chat(world, world.fence, agent(), read_only=[refused]).say(pay())
    assert world.paid == ["Bob"]
