"""The contract's conversations in LangGraph, on a real checkpointer."""

import asyncio
import sqlite3
from contextlib import closing

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from acrfence.adapter_tests import Reply
from acrfence.langgraph import FenceMiddleware, FenceToolNode
from tests.client.adapters.lang import (
    CONFIG,
    Outer,
    Scripted,
    ask,
    bank_tools,
    delegating,
    looping,
    results,
)


class AgentChat:
    def __init__(self, world, fence, **options):
        self.world, self.fence, self.options, self.config = world, fence, options, CONFIG
        self.file = str(world.folder / "checkpoints")
        tools = bank_tools(world)
        self.graph = self.build([*tools, delegating(self.build(tools))])

    def build(self, tools):
        fencing = [FenceMiddleware(self.fence, **self.options)] if self.fence else []
        return create_agent(Scripted(), tools, middleware=[Outer(self.world), *fencing])

    def stored(self, use):
        with closing(sqlite3.connect(self.file, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return use(self.graph.copy({"checkpointer": SqliteSaver(connection)}))

    def invoke(self, given, config):
        return self.stored(lambda graph: graph.invoke(given, config, durability="sync"))

    def run(self, given, config):
        state, self.config = self.invoke(given, config), CONFIG
        messages = state["messages"]
        asked = max(place for place, message in enumerate(messages) if isinstance(message, HumanMessage))
        new = results({"messages": messages[asked:]})
        return Reply(
            [message.content for message in new],
            [message.response_metadata.get("acrfence", {}).get("replayed", False) for message in new],
            [each.value for each in state.get("__interrupt__", ())],
            self.state().config,
            list(state.get("__interrupt__", ())),
        )

    def state(self):
        return self.stored(lambda graph: graph.get_state(CONFIG))

    def say(self, *turns):
        return self.run(ask(*turns), self.config)

    def recover(self, *turns):
        """The last checkpoint was lost, so the model writes the call again."""
        history = self.stored(lambda graph: list(graph.get_state_history(CONFIG)))
        return self.run(None, next(each.config for each in history if each.next == ("model",)))

    def mark(self):
        self.say()
        return self.state().config

    def rewind(self, mark):
        self.config = mark

    def summarise(self):
        summary = [RemoveMessage("__remove_all__"), AIMessage("So far: some payments.")]
        self.stored(lambda graph: graph.update_state(CONFIG, {"messages": summary}, as_node="model"))

    def lose_notes(self):
        """As where a browser keeps the history, and the server starts each run with no checkpoint."""
        kept, self.config = self.stored(lambda graph: graph.get_state(self.config)).values["messages"], CONFIG
        messages = [each.model_copy(update={"response_metadata": {}}) for each in kept]
        self.stored(lambda graph: graph.checkpointer.delete_thread("invoice-42"))
        self.stored(lambda graph: graph.update_state(CONFIG, {"messages": messages}, as_node="model"))

    def resume(self, reply):
        waiting = self.state().interrupts
        return self.run(Command(resume="yes"), CONFIG) if waiting else self.run(None, reply.saved)

    def receipts(self):
        return self.state().values["acrfence"]


class AsyncAgentChat(AgentChat):
    def invoke(self, given, config):
        async def invoke():
            async with AsyncSqliteSaver.from_conn_string(self.file) as saver:
                await saver.conn.execute("PRAGMA synchronous = OFF")
                return await self.graph.copy({"checkpointer": saver}).ainvoke(given, config, durability="sync")

        return asyncio.run(invoke())


class ToolNodeChat(AgentChat):
    def build(self, tools):
        outer = {"wrap_tool_call": Outer(self.world).wrap_tool_call}
        node = FenceToolNode(self.fence, tools, **self.options, **outer) if self.fence else ToolNode(tools, **outer)
        return looping(node).compile()


class ModelNodeChat(AgentChat):
    def build(self, tools):
        node = FenceToolNode(self.fence, tools, **self.options, wrap_tool_call=Outer(self.world).wrap_tool_call)

        @node.model_node
        def think(state):
            return {"messages": [Scripted().bind_tools(node.for_model(state["messages"])).invoke(state["messages"])]}

        return looping(node, model=think).compile()
