"""The recipe for frameworks with no adapter. Run by test_apart.py, in an environment that has four of them."""

import asyncio
import inspect
import json
import re

import pytest
import smolagents
from agno.models.base import Model as AgnoModel
from agno.models.response import ModelResponse
from autogen_core import FunctionCall
from autogen_core.models import ChatCompletionClient, CreateResult, RequestUsage
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

from acrfence import AlreadyDone
from tests.client.adapters.manual import run_page


class Mind:
    """Pays Bob, in new words each time, unless it can see a payment. `outages` then come before its answer."""

    def __init__(self, outages=0):
        self.outages, self.tries = outages, 0

    def payment(self, messages):
        if not re.search(r"payment \d", str(messages)):
            self.tries += 1
            return {"to": "Bob" + " Smith" * (self.tries - 1), "amount": 500}
        if self.outages:
            self.outages -= 1
            raise ConnectionError("the model's provider is overloaded")
        return None


def autogen(mind):
    class Scripted(ChatCompletionClient):
        model_info = {"function_calling": True, "vision": False, "json_output": False, "family": "unknown"}
        capabilities = create_stream = close = actual_usage = total_usage = count_tokens = remaining_tokens = None

        async def create(self, messages, **_):
            content = [FunctionCall("1", json.dumps(paid), "transfer")] if (paid := mind.payment(messages)) else "done"
            return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(0, 0), cached=False)

    return Scripted()


class Coder(smolagents.Model):
    """Writes these blocks of code, and then follows its mind."""

    def __init__(self, mind, *blocks):
        super().__init__()
        self.mind, self.blocks = mind, list(blocks)

    def generate(self, messages, **_):
        if self.blocks:
            code = self.blocks.pop(0)
        else:
            code = f"print(transfer(**{paid}))" if (paid := self.mind.payment(messages)) else "final_answer('done')"
        return smolagents.ChatMessage("assistant", f"<code>\n{code}\n</code>")


def agno(mind):
    class Scripted(AgnoModel):
        ainvoke = invoke_stream = ainvoke_stream = _parse_provider_response = _parse_provider_response_delta = None

        def invoke(self, messages, **_):
            if (paid := mind.payment([each.content for each in messages])) is None:
                return ModelResponse(role="assistant", content="done")
            function = {"name": "transfer", "arguments": json.dumps(paid)}
            return ModelResponse(role="assistant", tool_calls=[{"id": "1", "type": "function", "function": function}])

    return Scripted(id="scripted")


def llamaindex(mind):
    def answer(messages, **_):
        if (paid := mind.payment([each.content for each in messages])) is None:
            return ChatMessage("done", role="assistant")
        return ChatMessage(
            role="assistant", blocks=[ToolCallBlock(tool_call_id="1", tool_name="transfer", tool_kwargs=paid)]
        )

    return MockFunctionCallingLLM(response_generator=answer, is_chat_model=True)


MODELS = {"autogen": autogen, "smolagents": Coder, "agno": agno, "llamaindex": llamaindex}


@pytest.fixture
def page(world):
    return run_page("other-frameworks.md")


def run(page, framework, mind):
    result = page[f"run_{framework}"]("invoice-42", "Pay Bob $500.", MODELS[framework](mind))
    return asyncio.run(result) if inspect.iscoroutine(result) else result


@pytest.mark.parametrize("framework", MODELS)
def test_a_job_that_is_started_again_pays_once_though_its_model_rewords(world, page, framework):
    mind = Mind()
    for _ in range(2):
        run(page, framework, mind)
    assert (page["books"], world.replays, world.reviews) == ([("Bob", 500)], ["caught_up"], [])


@pytest.mark.parametrize("framework", ["agno", "llamaindex"])
@pytest.mark.parametrize(("catches_up", "payments"), [(True, 1), (False, 2)])
def test_a_frameworks_own_retry_pays_again_only_without_so_far(world, page, framework, catches_up, payments):
    if not catches_up:
        page["so_far"] = lambda thread: []
    run(page, framework, mind := Mind(outages=1))
    assert (len(page["books"]), mind.outages, world.reviews) == (payments, 0, [])


def test_a_block_of_code_that_failed_after_its_payment_is_replayed(world, page):
    coder = Coder(None, "transfer('Ann', 5)['id']", "final_answer(transfer('Ann', 5))")
    assert page["run_smolagents"]("invoice-42", "Pay Ann.", coder) == "payment 1"
    assert (page["books"], world.reviews) == ([("Ann", 5)], [])


def test_an_edited_task_is_held_and_runs_once_approved(world, page):
    run(page, "smolagents", Mind())
    page["so_far"] = lambda thread: [page["fence"].restored(thread.name)][1:]
    edited = "transfer('Carol', 70)", "final_answer('done')"
    page["run_smolagents"]("invoice-42", "Pay Carol.", Coder(None, *edited))
    assert (page["books"], [review["reason"] for review in world.reviews]) == ([("Bob", 500)], ["fork"])
    world.decide("approve")
    page["run_smolagents"]("invoice-42", "Pay Carol.", Coder(None, *edited))
    assert page["books"] == [("Bob", 500), ("Carol", 70)]


@pytest.mark.parametrize("one_job", [True, False])
def test_a_step_that_starts_again_after_waiting_buys_once(page, one_job):
    class Loan(Workflow):
        @step
        async def decide(self, ctx: Context, event: StartEvent) -> StopEvent:
            asking = InputRequiredEvent(prefix=page["transfer"]("Credit bureau", 12))
            return StopEvent((await ctx.wait_for_event(HumanResponseEvent, asking, "officer")).response)

    async def apply():
        with page["job"]("loan-7") if one_job else page["fence"].thread("loan-7", receipts=[]):
            running = Loan().run()
            async for event in running.stream_events():
                if isinstance(event, InputRequiredEvent):
                    running.ctx.send_event(HumanResponseEvent(response="grant"))
            return await running

    if one_job:
        assert asyncio.run(apply()) == "grant"
    else:
        with pytest.raises(AlreadyDone):
            asyncio.run(apply())
    assert page["books"] == [("Credit bureau", 12)]
