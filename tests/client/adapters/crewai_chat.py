"""A scripted CrewAI agent, and the contract's conversation with it."""

import copy
import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from crewai import Agent, BaseLLM
from crewai.events.event_bus import crewai_event_bus
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, scoped_hooks
from crewai.tools import BaseTool, tool
from pydantic import BaseModel, Field

from acrfence.adapter_tests import Crash, Reply, call_id, next_calls, prompt
from acrfence.adapter_tests._world import REPEAT
from acrfence.crewai import Paused, _executor, fence_crews, resuming

# A forked child has none of the threads that CrewAI's events wait for.
os.register_at_fork(after_in_child=crewai_event_bus._initialize)


def last_request(messages):
    return max(place for place, each in enumerate(messages) if each["role"] == "user")


def follow_the_prompt(messages, schemas):
    asked = last_request(messages)
    taken = sum(bool(each.get("tool_calls")) for each in messages[asked:])
    told = [each["content"] for each in messages[asked:] if each["role"] == "tool"]
    return next_calls(messages[asked]["content"].removeprefix("\nCurrent Task: "), taken, told, schemas)


class Scripted(BaseLLM):
    """`decide` gives a turn's calls. With none, the model answers with what the tools have said."""

    model: str = "scripted"
    decide: Callable[..., Any] = follow_the_prompt

    def supports_function_calling(self):
        return True

    def get_context_window_size(self):
        return 10**6

    def call(self, messages, tools=None, *_, **__):
        assert not any(name.startswith("acrfence") for each in messages for name in each)
        assert sum(len(each.get("tool_calls", ())) for each in messages) == sum(e["role"] == "tool" for e in messages)
        schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools or ()}
        calls = [
            {
                "id": call_id(arguments, f"call_{os.urandom(4).hex()}"),
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in (self.decide(messages, schemas) if tools else ())
        ]
        return calls or " ".join(each["content"] for each in messages if each["role"] == "tool")[-500:] or "done"


def scripted(**options):
    return Scripted(**{"model": "scripted", **options})


class Payment(BaseModel):
    to: str
    amount: int
    idempotency_key: str
    slip: str = Field("", description="A single-use token.")
    token: str = ""


def transfer_tool(world):
    class Transfer(BaseTool):
        name: str = "transfer"
        description: str = "Pay someone."
        args_schema: type[BaseModel] = Payment

        def _run(self, to, amount, idempotency_key, slip, token):
            return world.transfer(to, amount, idempotency_key)

    return Transfer()


def agent_with(*tools, role="Payer", **options):
    return Agent(role=role, goal="Pay.", backstory="Careful.", tools=list(tools), **{"llm": scripted(), **options})


class Chat:
    """`Agent.kickoff`, whose application keeps the history and the block's receipts."""

    def __init__(self, world, fence, **options):
        self.world, self.fence, self.options = world, fence, options
        self.history, self.held = [], []

    def agent(self, role="Payer"):
        @tool
        def balance() -> int:
            """Read the balance."""
            return 1000

        @tool
        def delegate(request: str) -> str:
            """Ask a helper."""
            return self.agent("Helper").kickoff(request).raw

        return agent_with(transfer_tool(self.world), balance, delegate, role=role)

    def filter(self, context):
        """CrewAI's hooks cut the messages themselves, so `unfilter` puts them back for the next turn."""
        if context.agent.role == "Payer":
            self.messages = context.messages
        whole = list(context.messages)
        is_users, is_models = (lambda each: each["role"] == "user"), (lambda each: each["role"] == "assistant")
        kept = self.world.filtered(whole, is_users, is_models, lambda text: {"role": "system", "content": text})
        context.messages[:] = kept
        self.cuts += [(context.messages, len(kept), whole)] * (kept != whole)

    def unfilter(self, _=None):
        with self.lock:
            while self.cuts:
                messages, kept, whole = self.cuts.pop()
                messages[:kept] = whole

    def after_tool(self, context):
        """Only this exception ends a run."""
        if crash := re.search("(in|after) the tool$", context.tool_result):
            raise HookAborted(crash[0])
        try:
            self.world.passing("after the tool")
        except Crash as crash:
            raise HookAborted(str(crash)) from None

    def run(self, saved=None):
        _executor.adapters.clear()
        if self.fence:
            fence_crews(self.fence, **self.options)
        self.cuts, self.lock, self.messages, before, paused = [], threading.Lock(), [], self.mark(), None
        points = InterceptionPoint
        hooks = {
            points.PRE_MODEL_CALL: [self.filter],
            points.PRE_TOOL_CALL: [self.unfilter],
            points.POST_TOOL_CALL: [self.after_tool],
        }
        block = self.fence.thread("invoice-42", receipts=self.held) if self.fence else nullcontext()
        with block as thread, scoped_hooks(hooks), resuming(saved) if saved else nullcontext():
            try:
                self.agent().kickoff(self.history)
            except Paused as error:
                paused = error
        self.unfilter()
        if not paused:
            self.history, self.held = copy.deepcopy(self.messages[1:]), thread.receipts if thread else []
        results = (
            [each for each in self.messages[last_request(self.messages) :] if each["role"] == "tool"]
            if self.messages
            else []
        )
        records = iter(thread.calls if thread else ())
        returned = [not (each["content"].startswith("Error") or REPEAT in each["content"]) for each in results]
        replayed = [
            each["tool_call_id"].startswith("caught_") or (ok and getattr(next(records, None), "replayed", False))
            for each, ok in zip(results, returned, strict=True)
        ]
        holds, saved = (paused.holds, json.loads(json.dumps(paused.saved))) if paused else ([], None)
        return Reply([each["content"] for each in results], replayed, holds, (before, saved))

    def say(self, *turns):
        self.history.append({"role": "user", "content": prompt(*turns)})
        return self.run()

    recover = say

    def resume(self, reply):
        self.rewind(reply.saved[0])
        return self.run(reply.saved[1])

    def mark(self):
        return copy.deepcopy((self.history, self.held))

    def rewind(self, mark):
        self.history, self.held = copy.deepcopy(mark)

    def summarise(self):
        self.history = [{"role": "system", "content": "So far: some payments."}]

    def lose_notes(self):
        self.held = []

    def receipts(self):
        return self.held
