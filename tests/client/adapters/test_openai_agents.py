import asyncio
import json
import secrets
from typing import Annotated

import httpx2
import mcp.types
import pytest
from agents import (
    Agent,
    LocalShellTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    ToolOutputText,
    default_tool_error_function,
    function_tool,
    handoff,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServer
from agents.run import ModelInputData
from openai import AsyncOpenAI

from acrfence import ConfigurationError, NoThread
from acrfence.adapter_tests import Contract, Crash, Reply, call_id, next_calls, prompt
from acrfence.adapter_tests._receipts import decorated, notices, returning
from acrfence.adapter_tests._world import pay
from acrfence.openai_agents import fence_agent, hold_of, keep_receipts
from tests.client.adapters.essentials import Essentials
from tests.client.adapters.manual import run_page
from tests.support.server import eventually


def since_prompt(items):
    return items[max(place for place, item in enumerate(items) if item.get("role") == "user") :]


def respond(request):
    """The Responses API, in process. The SDK's own model class talks to it, so this sees what a provider would."""
    assert b'"acrfence"' not in request.content
    body = json.loads(request.content)
    calls, outputs = (
        sorted(item["call_id"] for item in body["input"] if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    assert calls == outputs and all(len(call) <= 40 for call in calls)
    recent = since_prompt(body["input"])
    turns = {item["call_id"].split("_")[1] for item in recent if "call_id" in item}
    turn, told = secrets.token_hex(4), [str(item["output"]) for item in recent if "output" in item]
    schemas = {tool["name"]: tool["parameters"] for tool in body["tools"]}
    assert all(set(each["required"]) == set(each["properties"]) for each in schemas.values())  # They are strict.
    output = [
        {
            "type": "function_call",
            "call_id": call_id(arguments, f"call_{turn}_{place}"),
            "name": name,
            "arguments": json.dumps({"input": arguments["request"]} if name == "delegate" else arguments),
        }
        for place, (name, arguments) in enumerate(
            next_calls(body.get("instructions") or recent[0]["content"], len(turns), told, schemas)
        )
    ]
    text = [{"type": "output_text", "text": "done", "annotations": []}]
    done = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed", "content": text}
    response = {"id": f"resp_{turn}", "object": "response", "status": "completed", "output": output or [done]}
    if not body.get("stream"):
        return httpx2.Response(200, json=response)
    event = json.dumps({"type": "response.completed", "sequence_number": 0, "response": response})
    return httpx2.Response(200, text=f"data: {event}\n\n", headers={"content-type": "text/event-stream"})


HTTP = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
MODEL = OpenAIResponsesModel("scripted", AsyncOpenAI(api_key="none", base_url="http://model.test", http_client=HTTP))


def dying(world):
    """A guardrail runs after the tool, and before the SDK can store its output."""
    return tool_output_guardrail(lambda _: world.passing("after the tool") or ToolGuardrailFunctionOutput.allow())


def unless_crashed(context, error):
    if isinstance(error, Crash) or isinstance(error.__cause__, Crash):
        raise error
    return default_tool_error_function(context, error)


def bank_tools(world, **options):
    @function_tool(failure_error_function=unless_crashed, **options)
    def transfer(
        to: str, amount: int, idempotency_key: str, slip: Annotated[str, "A single-use token."] = "", token: str = ""
    ) -> str:
        return world.transfer(to, amount, idempotency_key)

    @function_tool
    def balance() -> int:
        return 1000

    return [transfer, balance]


class Chat:
    def __init__(self, world, fence, agent=None, **options):
        self.world, self.config = world, RunConfig(call_model_input_filter=self.filtered)
        self.session = SQLiteSession("invoice-42", world.folder / "session")
        subagent = Agent("helper", model=MODEL, tools=bank_tools(world))
        tools = [
            *bank_tools(world, tool_output_guardrails=[dying(world)]),
            subagent.as_tool("delegate", "Hand work to a subagent.", failure_error_function=unless_crashed),
        ]
        self.agent = agent or Agent("payer", model=MODEL, tools=tools)
        if fence:
            fence_agent(fence, self.agent, thread="invoice-42", **options)

    def filtered(self, data):
        is_users, is_models = (lambda item: item.get("role") == "user"), (lambda item: "arguments" in item)
        shown = self.world.filtered(
            data.model_data.input, is_users, is_models, lambda text: {"role": "system", "content": text}
        )
        return ModelInputData(shown, data.model_data.instructions)

    async def invoke(self, given):
        return await Runner.run(self.agent, given, session=self.session, run_config=self.config)

    def run(self, given):
        result = asyncio.run(self.invoke(given))
        outputs = [item for item in result.new_items if item.type == "tool_call_output_item"]
        return Reply(
            [str(item.raw_item["output"]) for item in outputs],
            [(item.custom_data or {}).get("acrfence", {}).get("replayed", False) for item in outputs],
            list(filter(None, map(hold_of, result.interruptions))),
            (result.to_state().to_string(), self.mark()) if result.interruptions else None,
            result.interruptions,
        )

    def say(self, *turns):
        return self.run(prompt(*turns))

    recover = say

    def items(self):
        return asyncio.run(self.session.get_items())

    def mark(self):
        return len(self.items())

    def rewind(self, mark):
        for _ in range(self.mark() - mark):
            asyncio.run(self.session.pop_item())

    def resume(self, reply):
        saved, mark = reply.saved
        self.rewind(mark)
        state = asyncio.run(RunState.from_string(self.agent, saved))
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return self.run(state)

    def summarise(self):
        summary = keep_receipts(self.items(), [{"role": "user", "content": "So far: some payments."}])
        self.rewind(0)
        asyncio.run(self.session.add_items(summary))

    def lose_notes(self):
        items = [{name: part for name, part in item.items() if name != "provider_data"} for item in self.items()]
        self.rewind(0)
        asyncio.run(self.session.add_items(items))

    def receipts(self):
        return self.items()[-1]["provider_data"]["acrfence"]["receipts"]


class StreamedChat(Chat):
    async def invoke(self, given):
        result = Runner.run_streamed(self.agent, given, session=self.session, run_config=self.config)
        async for _ in result.stream_events():
            pass
        return result


class TestOpenAIAgents(Contract):
    Chat = Chat

    def test_calls_with_one_id_and_the_same_arguments_each_stand_for_one_effect(self, world):
        """The SDK keeps only one call for each id, so the model is told of the one that it can no longer see."""
        chat = self.chat(world)
        told = [notices(chat.say(pay(idempotency_key="reused"))) for _ in range(3)]
        assert (told, len(world.effects), world.reviews) == ([[False], [False], [True]], 2, [])


class TestStreamed(Essentials):
    Chat = StreamedChat


def chat_with(world, tools, **options):
    return Chat(world, world.fence, Agent("payer", model=MODEL, tools=tools, **options), catch_up=False)


@pytest.mark.parametrize(("fenced", "payments"), [(False, 2), (True, 1)])
def test_a_saved_state_resumed_twice_pays_again_only_without_the_fence(world, fenced, payments):
    @function_tool(needs_approval=True)
    def transfer(to: str, amount: int, idempotency_key: str) -> str:
        return world.transfer(to, amount, secrets.token_hex(8))

    chat = Chat(world, world.fence if fenced else None, Agent("payer", model=MODEL, tools=[transfer]))
    paused = chat.say(pay())
    chat.resume(paused)
    chat.resume(paused)
    assert (world.paid, paused.holds) == (["Bob"] * payments, [])


@pytest.mark.parametrize(("popped", "payments"), [(1, 2), (2, 1)])
def test_a_receipt_goes_when_its_output_is_popped(world, popped, payments):
    chat = Chat(world, world.fence)
    chat.say(pay())
    chat.rewind(chat.mark() - popped)
    Chat(world, world.fence, catch_up=False).say(pay())
    assert (world.paid, world.reviews) == (["Bob"] * payments, [])


def test_history_passed_by_hand_carries_the_receipts(world):
    agent = fence_agent(
        world.fence, Agent("payer", model=MODEL, tools=bank_tools(world)), thread=lambda ctx: ctx.context
    )
    history = asyncio.run(Runner.run(agent, prompt(pay()), context="chat")).to_input_list()
    history.append({"role": "user", "content": prompt(pay())})
    for _ in range(2):
        asyncio.run(Runner.run(agent, history, context="chat"))
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_after_a_handoff_that_drops_the_tool_calls_a_repeat_is_told_and_other_work_runs(world):
    second = Agent("second", instructions=prompt(pay(), pay("Carol")), model=MODEL, tools=bank_tools(world))
    chat = chat_with(world, bank_tools(world), handoffs=[handoff(second, input_filter=remove_all_tools)])
    chat.say(pay(), ["transfer_to_second", {}])
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])


def test_after_a_handoff_that_sums_up_the_tool_calls_a_repeat_is_told_and_then_runs(world):
    def summed_up(data):
        history = (data.input_history[0], {"role": "assistant", "content": "Bob was paid."})
        return data.clone(input_history=history, pre_handoff_items=(), new_items=())

    second = Agent("second", instructions=prompt(pay(), pay(insist=True)), model=MODEL, tools=bank_tools(world))
    chat = chat_with(world, bank_tools(world), handoffs=[handoff(second, input_filter=summed_up)])
    assert notices(chat.say(pay(), ["transfer_to_second", {}])) == [False, True, False]
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def test_a_hold_in_a_subagent_pauses_the_parent(world):
    world.policy(transfer={"approval": "always"})
    chat = Chat(world, world.fence)
    paused = chat.say(["delegate", {"request": prompt(pay())}])
    assert [hold["reason"] for hold in paused.holds] == ["approval_required"]
    world.decide("approve")
    world.policy()
    chat.resume(paused)
    chat.say(pay())
    assert world.paid == ["Bob", "Bob"]


def test_a_replay_brings_back_structured_output(world):
    @function_tool
    def transfer(to: str, amount: int, idempotency_key: str):
        return [ToolOutputText(text=world.transfer(to, amount, idempotency_key))]

    chat = chat_with(world, [transfer])
    first = chat.say(pay())
    chat.rewind(0)
    assert "input_text" in first.results[0]
    assert (chat.say(pay()).results, world.paid) == (first.results, ["Bob"])


def test_a_result_that_a_guardrail_hid_is_not_remembered(world):
    hide = tool_output_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("Try again."))
    chat_with(world, bank_tools(world, tool_output_guardrails=[hide])).say(pay(), pay())
    assert world.paid == ["Bob"]


def test_the_permit_of_a_call_that_a_guardrail_stopped_is_given_back(world, monkeypatch):
    monkeypatch.setattr("acrfence.openai_agents._tool._UNUSED_SECONDS", 3600)
    stop = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("Not allowed."))
    assert chat_with(world, bank_tools(world, tool_input_guardrails=[stop])).say(pay()).results == ["Not allowed."]
    eventually(lambda: world.effects == [("transfer", "failed")])


def test_what_cannot_be_fenced_is_refused(world):
    with pytest.raises(ConfigurationError, match="local_shell"):
        fence_agent(world.fence, Agent("shell", tools=[LocalShellTool(executor=str)]))
    agent = fence_agent(world.fence, Agent("payer", model=MODEL))
    with pytest.raises(NoThread):
        asyncio.run(Runner.run(agent, prompt()))
    with pytest.raises(ConfigurationError, match="transfer"):
        asyncio.run(Runner.run(agent.clone(tools=bank_tools(world)), prompt(pay())))
    assert world.paid == []


def test_the_manual_runs(world):
    assert run_page("openai-agents.md", model=MODEL)["books"] == [("Bob", 500)]


def test_a_structured_output_moves_to_the_decorator(world):
    returning(world, ToolOutputText(text="paid"))
    Chat(world, world.fence).say(pay())
    assert decorated(world, "invoice-42", ToolOutputText) == ToolOutputText(text="paid")
    assert world.paid == ["Bob"]


def test_an_approved_tool_that_ends_the_run_is_remembered_by_an_agent_that_is_built_anew(world):
    def chat():
        return chat_with(world, bank_tools(world, needs_approval=True), tool_use_behavior="stop_on_first_tool")

    for _ in range(2):
        paused = chat().say(pay())
        chat().resume(paused)
    assert (world.paid, world.reviews) == (["Bob", "Bob"], [])


def recording(chat):
    """The inputs that the model is sent from now on."""
    sent = []

    def record(request):
        sent.append(json.loads(request.content)["input"])
        return respond(request)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(record))
    chat.agent.model = OpenAIResponsesModel("scripted", MODEL._client.with_options(http_client=http))
    return sent


@pytest.mark.parametrize("lost", [["function_call_output"], ["function_call", "function_call_output"]])
def test_a_result_that_the_session_lost_is_caught_up_once_and_stays_in_its_place(world, lost):
    chat = Chat(world, world.fence)
    [result] = chat.say(pay()).results
    kept = [item for item in chat.items() if item.get("type") not in lost]
    chat.rewind(0)
    asyncio.run(chat.session.add_items(kept))
    chat = Chat(world, world.fence)
    sent = recording(chat)
    chat.say()
    chat.say(pay("Carol"))
    assert sent[0][2]["output"] == result and all(later[: len(sent[0])] == sent[0] for later in sent)
    assert (world.replays, world.reviews) == (["caught_up"], [])


def test_a_message_that_is_delivered_again_is_replayed_and_one_with_a_new_id_runs(world):
    chat = Chat(world, world.fence)
    for event in ("msg_1", "msg_1", "msg_2"):
        chat.run([{"type": "message", "id": event, "role": "user", "content": prompt(pay(), pay("Carol"))}])
    assert (world.paid, world.reviews) == (["Bob", "Bob", "Carol", "Carol"], [])


def test_the_agent_that_a_run_is_handed_to_is_caught_up(world):
    second = Agent("second", model=MODEL, tools=bank_tools(world))
    chat = Chat(world, world.fence, Agent("triage", model=MODEL, handoffs=[second]))
    for _ in range(2):
        chat.rewind(0)
        chat.say(["transfer_to_second", {}], pay(reworded=True))
    chat.say(["transfer_to_second", {}], pay("Carol"))
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])


@pytest.mark.parametrize(("model", "signed"), [("gemini-3-pro", True), ("gpt-5", False)])
def test_only_gemini_is_sent_a_signature_with_a_missed_call(world, model, signed):
    sent = []

    def complete(request):
        sent.append(request.content)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "done"}}
        return httpx2.Response(200, json={"id": "1", "choices": [choice]})

    chat = Chat(world, world.fence)
    chat.say(pay())
    chat.rewind(0)
    client = MODEL._client.with_options(http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(complete)))
    chat.agent.model = OpenAIChatCompletionsModel(model, client)
    chat.say(pay())
    assert b"paid Bob" in sent[0] and (b"skip_thought_signature_validator" in sent[0]) is signed


@pytest.mark.parametrize("name", ["kimi-k2.5", "deepseek-v4-pro", "mistral-large-2411"])
def test_a_model_that_would_refuse_a_missed_call_is_not_caught_up(world, name):
    chat = Chat(
        world, world.fence, Agent("payer", model=OpenAIResponsesModel(name, MODEL._client), tools=bank_tools(world))
    )
    for _ in range(2):
        chat.rewind(0)
        chat.say(pay())
    assert (world.paid, world.replays) == (["Bob"], ["same_intent"])


class Provider:
    """The Responses API with the history on its own side."""

    def __init__(self, world):
        self.world, self.held = world, {}
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.respond))
        self.model = OpenAIResponsesModel("scripted", MODEL._client.with_options(http_client=http))

    def respond(self, request):
        body = json.loads(request.content)
        whole = [*self.held.get(body.get("previous_response_id") or body.get("conversation"), ()), *body["input"]]
        response = respond(httpx2.Request("POST", request.url, json=body | {"input": whole})).json()
        self.held[response["id"]] = self.held[body.get("conversation", "")] = [*whole, *response["output"]]
        return httpx2.Response(200, json=response)

    def agent(self, **options):
        agent = Agent("payer", model=self.model, tools=bank_tools(self.world))
        return fence_agent(self.world.fence, agent, thread="invoice-42", **options)

    def say(self, agent, *turns, **held):
        result = asyncio.run(
            Runner.run(agent, prompt(*turns), auto_previous_response_id="conversation_id" not in held, **held)
        )
        told = ["acrfence_repeat" in item.output for item in result.new_items if item.type == "tool_call_output_item"]
        return result.last_response_id, told


def test_where_openai_holds_the_history_a_repeat_runs_in_the_process_that_made_the_first(world):
    provider = Provider(world)
    agent, last = provider.agent(), None
    for _ in range(2):
        last, _ = provider.say(agent, pay(), pay(), previous_response_id=last)
    assert (world.paid, world.reviews) == (["Bob"] * 4, [])


@pytest.mark.parametrize("held", ["previous_response_id", "conversation_id"])
def test_where_openai_holds_the_history_another_process_is_told_and_holds_nothing(world, held):
    provider = Provider(world)
    last, _ = provider.say(provider.agent(), pay(), **({held: "conv_1"} if held == "conversation_id" else {}))
    again = {held: last if held == "previous_response_id" else "conv_1"}
    assert provider.say(provider.agent(), pay("Carol", 7), pay(), pay(insist=True), **again)[1] == [False, True, False]
    assert (world.paid, world.reviews) == (["Bob", "Bob", "Carol"], [])


@pytest.mark.parametrize("process", ["the same", "another"])
@pytest.mark.parametrize("catch_up", [True, False])
def test_a_run_that_is_tried_again_after_the_same_response_pays_once(world, process, catch_up):
    provider = Provider(world)
    agent = provider.agent(catch_up=catch_up)
    last, _ = provider.say(agent, pay("Ann"))
    for _ in range(2):
        provider.say(
            agent if process == "the same" else provider.agent(catch_up=catch_up), pay(), previous_response_id=last
        )
    assert (world.paid, world.reviews) == (["Ann", "Bob"], [])


def test_the_tools_of_an_mcp_server_are_fenced(world):
    class Bank(MCPServer):
        name, connect, cleanup, list_prompts, get_prompt = "bank", None, None, None, None

        async def list_tools(self, *_):
            schema = bank_tools(world)[0].params_json_schema
            return [mcp.types.Tool(name="transfer", input_schema=schema)]

        async def call_tool(self, name, arguments, **_):
            try:
                text, failed = world.transfer(arguments["to"], arguments["amount"], arguments["idempotency_key"]), False
            except TimeoutError as error:
                text, failed = f"timed out: {error}", True
            return mcp.types.CallToolResult(content=[mcp.types.TextContent(text=text)], is_error=failed)

    chat = chat_with(world, [], mcp_servers=[Bank()])
    for _ in range(2):
        chat.rewind(0)
        chat.say(pay())
    world.fault = "timeout"
    chat.say(pay("Carol"))
    assert (world.paid, world.effects) == (["Bob", "Carol"], [("transfer", "committed"), ("transfer", "unknown")])


def test_a_handoff_with_a_callback_is_refused_unless_it_only_reads(world):
    def triage():
        return Agent("triage", handoffs=[handoff(Agent("second"), on_handoff=lambda _: None)])

    with pytest.raises(ConfigurationError, match="transfer_to_second"):
        fence_agent(world.fence, triage())
    fence_agent(world.fence, triage(), read_only=["transfer_to_*"])


def test_a_missed_call_never_goes_in_ahead_of_claudes_thinking(world):
    chat = Chat(world, world.fence)
    chat.say(pay())
    asked, *_ = chat.items()
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "provider_data": {"thinking_blocks": [{}]}}
    chat.rewind(0)
    asyncio.run(chat.session.add_items([asked, thought, {"role": "assistant", "content": "One moment."}]))
    sent = recording(chat)
    chat.say(pay("Carol"))
    assert [item.get("role") or item["type"] for item in sent[0]][-4:] == [
        "assistant",
        "function_call",
        "function_call_output",
        "user",
    ]
    assert sent[1][: len(sent[0])] == sent[0]
