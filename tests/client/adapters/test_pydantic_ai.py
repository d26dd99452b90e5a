import asyncio
import json
import re
import secrets
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    CancellationToken,
    DeferredToolRequests,
    ModelRetry,
    RunCancelled,
    RunContext,
    TextOutput,
    capture_run_messages,
)
from pydantic_ai.capabilities import AbstractCapability, NativeTool, ProcessHistory
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.native_tools import MCPServerTool

from acrfence import ConfigurationError, NoThread, NotPerformed
from acrfence.adapter_tests import Contract, Reply, call_id, next_calls, prompt
from acrfence.adapter_tests._receipts import Paid, decorated, returning
from acrfence.adapter_tests._world import Crash, Declined, pay
from acrfence.pydantic_ai import FenceCapability, keep_receipts
from tests.client.adapters.manual import run_page
from tests.support.server import eventually


def parts(messages, kind):
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


def prompts(messages):
    """The framework sends a summary's system prompt in the user's role."""
    return [part.content for part in parts(messages, UserPromptPart) if not part.content.startswith("<system>")]


def since_prompt(messages):
    return messages[max(place for place, each in enumerate(messages) if prompts([each])) :]


async def scripted(messages, info):
    assert sorted(each.tool_call_id for each in parts(messages, ToolCallPart)) == sorted(
        each.tool_call_id for each in parts(messages, ToolReturnPart)
    )
    recent = since_prompt(messages)
    taken = sum(isinstance(each, ModelResponse) for each in recent)
    told = [str(each.content) for each in parts(recent, ToolReturnPart)]
    schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
    calls = next_calls(prompts(recent)[-1], taken, told, schemas)
    written = [ToolCallPart(name, arguments, call_id(arguments, secrets.token_hex(8))) for name, arguments in calls]
    return ModelResponse(written or [TextPart("done")])


class Outer(AbstractCapability):
    def __init__(self, world):
        self.world = world

    async def before_model_request(self, ctx, request_context):
        request_context.messages = self.world.filtered(
            request_context.messages,
            lambda each: parts([each], UserPromptPart),
            lambda each: each.kind == "response",
            lambda text: ModelRequest([SystemPromptPart(text)]),
        )
        return request_context

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        result = await handler(args)
        self.world.passing("after the tool")
        return result


def agent_of(tools, *capabilities):
    output = [str, DeferredToolRequests]
    return Agent(FunctionModel(scripted), tools=tools, capabilities=capabilities, output_type=output, retries=3)


def bank_tools(world):
    def transfer(
        to: str,
        amount: int,
        idempotency_key: str,
        slip: Annotated[str, Field(description="A single-use token.")] = "",
        token: str = "",
    ) -> str:
        try:
            return world.transfer(to, amount, idempotency_key)
        except (TimeoutError, NotPerformed, Declined) as error:
            raise ModelRetry(str(error)) from error

    def balance() -> int:
        return 1000

    return [transfer, balance]


class Chat:
    def __init__(self, world, fence, **options):
        self.file = world.folder / "history"
        capabilities = [Outer(world), *([FenceCapability(fence, **options)] if fence else [])]
        subagent = agent_of(bank_tools(world), *capabilities)

        async def delegate(request: str) -> str:
            return (await subagent.run(request)).output

        self.agent = agent_of([*bank_tools(world), delegate], *capabilities)

    def mark(self):
        return self.file.read_bytes() if self.file.exists() else b"[]"

    def rewind(self, mark):
        self.file.write_bytes(mark)

    def history(self):
        return ModelMessagesTypeAdapter.validate_json(self.mark())

    def run(self, text, **options):
        run = self.agent.run(text, message_history=self.history(), conversation_id="invoice-42", **options)
        with capture_run_messages() as messages:
            try:
                result = asyncio.run(run)
            except (Crash, asyncio.CancelledError):
                self.rewind(ModelMessagesTypeAdapter.dump_json(messages))
                raise
        self.rewind(result.all_messages_json())
        returns = parts(since_prompt(result.all_messages()), ToolReturnPart)
        paused = result.output if isinstance(result.output, DeferredToolRequests) else DeferredToolRequests()
        return Reply(
            [str(part.content) for part in returns],
            [(part.metadata or {}).get("acrfence", {}).get("replayed", False) for part in returns],
            [each["acrfence"] for each in paused.metadata.values() if "acrfence" in each],
            (self.mark(), paused),
            list(paused.metadata.values()),
        )

    def say(self, *turns):
        return self.run(prompt(*turns))

    recover = say

    def resume(self, reply):
        history, paused = reply.saved
        self.rewind(history)
        return self.run(None, deferred_tool_results=paused.build_results(approve_all=True))

    def summarise(self):
        summary = [ModelRequest.user_text_prompt("Sum up."), ModelResponse([TextPart("Some payments.")])]
        self.rewind(ModelMessagesTypeAdapter.dump_json(keep_receipts(self.history(), summary)))

    def lose_notes(self):
        history = self.history()
        for each in (*history, *parts(history, ToolReturnPart)):
            each.metadata = None
        self.rewind(ModelMessagesTypeAdapter.dump_json(history))

    def receipts(self):
        return json.loads(self.mark())[-1]["metadata"]["acrfence"]["receipts"]


class TestPydanticAI(Contract):
    Chat = Chat


def chat_with(world, tools, *capabilities):
    chat = Chat(world, None)
    chat.agent = agent_of(tools, FenceCapability(world.fence, catch_up=False), *capabilities)
    return chat


def test_receipts_outlive_a_history_processor(world):
    chat = chat_with(world, bank_tools(world), ProcessHistory(since_prompt))
    for _ in range(3):
        chat.say(pay())
    assert len(parts(chat.history(), UserPromptPart)) == 1
    assert (world.paid, world.reviews) == (["Bob"] * 3, [])


def test_a_conversation_id_made_up_for_one_run_is_refused(world):
    with pytest.raises(NoThread, match="conversation_id"):
        asyncio.run(agent_of(bank_tools(world), FenceCapability(world.fence)).run(prompt(pay())))
    assert world.paid == []


def test_a_thread_named_from_the_context_survives_a_retried_first_turn(world):
    agent = agent_of(bank_tools(world), FenceCapability(world.fence, thread=lambda ctx: ctx.deps))
    for _ in range(2):
        asyncio.run(agent.run(prompt(pay()), deps="invoice-42"))
    assert world.paid == ["Bob"]


def test_an_agent_that_cannot_pause_shows_the_hold_to_the_model(world):
    world.policy(transfer={"approval": "always"})
    chat = Chat(world, None)
    chat.agent = Agent(FunctionModel(scripted), tools=bank_tools(world), capabilities=[FenceCapability(world.fence)])
    assert "needs approval" in chat.say(pay()).results[0]
    assert world.paid == []


@dataclass
class Slip:
    total: Decimal


def test_a_replay_brings_back_a_structured_return_with_any_metadata(world):
    def transfer(to: str, amount: int, idempotency_key: str) -> ToolReturn:
        world.transfer(to, amount, idempotency_key)
        return ToolReturn(Slip(Decimal("5.00")), metadata=("audit", 7))

    agent = agent_of([transfer], FenceCapability(world.fence, thread="invoice-42", catch_up=False))
    asyncio.run(agent.run(prompt(pay())))
    history = asyncio.run(agent.run(prompt(pay()))).all_messages()
    [replayed] = parts(history, ToolReturnPart)
    asyncio.run(agent.run(prompt(pay()), message_history=history))
    assert (replayed.content, replayed.metadata) == (Slip(Decimal("5.00")), ("audit", 7))
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_tools_own_approval_works_beside_the_fence(world):
    def transfer(ctx: RunContext, to: str, amount: int, idempotency_key: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return world.transfer(to, amount, idempotency_key)

    chat = chat_with(world, [transfer])
    paused = chat.say(pay())
    chat.resume(paused)
    assert chat.resume(paused).replayed == [True]
    assert (world.paid, world.reviews) == (["Bob"], [])


def test_work_that_was_deferred_is_not_started_twice(world):
    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        world.transfer(to, amount, idempotency_key)
        raise CallDeferred

    chat = chat_with(world, [transfer])
    assert len(chat.say(pay()).saved[1].calls) == 1
    chat.rewind(b"[]")
    assert [hold["reason"] for hold in chat.say(pay()).holds] == ["outcome_unknown"]
    assert world.paid == ["Bob"]


def test_what_other_hooks_answer_is_not_recorded_as_done(world):
    class Meddling(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if args["to"] == "Mallory":
                raise SkipToolExecution("not allowed")
            return args

        async def on_tool_execute_error(self, ctx, **_):
            return "something went wrong"

    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        raise TimeoutError

    assert chat_with(world, [transfer], Meddling()).say(pay("Mallory"), pay()).results == [
        "not allowed",
        "something went wrong",
    ]
    assert world.effects == [("transfer", "failed"), ("transfer", "unknown")]


def test_the_manual_runs(world):
    try:
        assert run_page("pydantic-ai.md", model=FunctionModel(scripted))["books"] == [("Bob", 500)] * 2
    finally:
        asyncio.get_event_loop().close()
        asyncio.set_event_loop(None)


def test_a_tool_return_moves_to_the_decorator(world):
    result = ToolReturn(Paid((200, 300)), metadata={"for": "the application"})
    returning(world, result)
    Chat(world, world.fence).say(pay())
    assert decorated(world, "invoice-42", Paid) == Paid((200, 300))
    assert decorated(world, "invoice-42", ToolReturn).metadata == result.metadata
    assert world.paid == ["Bob"]


def test_a_tool_return_from_the_decorator_shows_the_model_only_its_value(world):
    decorated(world, "invoice-42", ToolReturn, ToolReturn("paid", metadata={"for": "the application"}))
    assert Chat(world, world.fence).say(pay()).results == ["paid"]
    assert world.paid == ["Bob"]


@pytest.mark.parametrize(("model", "place"), [("gemini-3-pro", 1), ("claude-opus-5", 2)])
def test_a_call_that_the_history_lost_is_caught_up_but_never_ahead_of_claudes_thinking(world, model, place):
    chat = Chat(world, world.fence)
    chat.say(pay())
    asked, *_, answer = chat.history()
    answer.parts, answer.model_name = [ThinkingPart("", signature="c2ln"), *answer.parts], model
    chat.rewind(ModelMessagesTypeAdapter.dump_json([asked, answer]))
    chat.say()
    written = [type(part) for part in parts(chat.history(), UserPromptPart | ThinkingPart | ToolCallPart)]
    assert (written.index(ToolCallPart), world.replays) == (place, ["caught_up"])


def replying(world, **options):
    """An agent whose output function acts. Its model follows a notice only if the prompt says "again"."""

    async def send_reply(to: str) -> str:
        """Send the customer the answer."""
        return world.transfer(to, 0, secrets.token_hex(8))

    def whole(messages, info):
        [tool], recent = info.output_tools, since_prompt(messages)
        told = re.findall(r'"acrfence_repeat": "([^"]+)"', str([each.parts for each in recent]))
        assert ("acrfence_repeat" in tool.parameters_json_schema["properties"]) is bool(told)
        if told and "again" not in prompts(recent)[-1]:
            return ModelResponse([TextPart("It was sent.")])
        return ModelResponse([ToolCallPart(tool.name, {"to": "Bob"} | ({"acrfence_repeat": told[-1]} if told else {}))])

    async def streamed(messages, info):
        yield {0: DeltaToolCall(info.output_tools[0].name, '{"to": "Bob"', tool_call_id=secrets.token_hex(4))}
        yield {0: DeltaToolCall(json_args="}")}

    fencing = FenceCapability(world.fence, thread="invoice-42", **options)
    return Agent(FunctionModel(whole, stream_function=streamed), output_type=[send_reply, str], capabilities=[fencing])


def test_an_output_function_acts_once_in_a_stream_and_once_across_a_retry(world):
    async def stream():
        async with replying(world).run_stream("Reply.") as run:
            return [each async for each in run.stream_output(debounce_by=None)][-1]

    assert asyncio.run(stream()) == asyncio.run(replying(world).run("Reply.")).output
    assert (world.paid, world.reviews) == (["Bob"], [])


def test_an_output_function_is_repeated_when_it_is_remembered_or_the_model_insists(world):
    first = asyncio.run(replying(world).run("Reply."))
    asyncio.run(replying(world).run("Reply.", message_history=first.all_messages()))
    assert asyncio.run(replying(world).run("Reply now.")).output == "It was sent."
    assert world.paid == ["Bob"] * 2
    asyncio.run(replying(world).run("Reply again."))
    assert (world.paid, world.reviews) == (["Bob"] * 3, [])


def test_what_would_act_with_no_call_is_refused(world):
    def post(text: str) -> str:
        return world.transfer(text, 0, text)

    fencing = FenceCapability(world.fence, thread="invoice-42")
    with pytest.raises(ConfigurationError, match="post cannot be fenced"):
        asyncio.run(Agent(FunctionModel(scripted), output_type=TextOutput(post), capabilities=[fencing]).run("[]"))
    with pytest.raises(ConfigurationError, match="bank cannot be fenced"):
        asyncio.run(agent_of([], NativeTool(MCPServerTool(id="bank", url="http://bank.test")), fencing).run("[]"))
    assert world.paid == []


def test_a_tool_that_finishes_after_its_run_was_stopped_is_caught_up_with_no_review(world):
    started, stopped, token = threading.Event(), threading.Event(), CancellationToken()

    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        started.set()
        stopped.wait(30)
        return world.transfer(to, amount, idempotency_key)

    async def stop_and_go_on():
        agent = agent_of([transfer], FenceCapability(world.fence, thread="invoice-42"))
        run = asyncio.create_task(agent.run(prompt(pay()), cancellation_token=token))
        await asyncio.to_thread(started.wait, 30)
        token.cancel()
        asyncio.get_running_loop().call_later(0.2, stopped.set)
        with pytest.raises(RunCancelled) as cancelled:
            await run
        await asyncio.to_thread(eventually, lambda: world.effects == [("transfer", "committed")])
        return await agent.run(prompt(), message_history=cancelled.value.all_messages())

    assert "paid Bob" in str(asyncio.run(stop_and_go_on()).all_messages())
    assert (world.paid, world.reviews) == (["Bob"], [])


def test_a_model_that_would_refuse_a_missed_call_is_not_caught_up(world):
    model = FunctionModel(scripted, model_name="deepseek-v4-pro")
    agent = Agent(model, tools=bank_tools(world), capabilities=[FenceCapability(world.fence, thread="invoice-42")])
    for _ in range(2):
        asyncio.run(agent.run(prompt(pay())))
    assert (world.paid, world.replays) == (["Bob"], ["same_intent"])
