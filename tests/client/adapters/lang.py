"""LangChain's side of the tests: the scripted model, the tools and the graphs."""

from typing import Annotated

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from acrfence import NotPerformed
from acrfence.adapter_tests import Declined, next_calls, prompt
from acrfence.langgraph import FenceState

CONFIG = {"configurable": {"thread_id": "invoice-42"}}


class Scripted(BaseChatModel):
    schemas: dict | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        functions = [convert_to_openai_function(each) for each in tools]
        return self.model_copy(update={"schemas": {each["name"]: each.get("parameters", {}) for each in functions}})

    def _generate(self, messages, *_, **__):
        # As providers do, it refuses a call that is not followed by its result.
        for place, message in enumerate(messages):
            ids = {call["id"] for call in getattr(message, "tool_calls", ())}
            assert {getattr(each, "tool_call_id", None) for each in messages[place + 1 :][: len(ids)]} == ids
        asked = max(place for place, message in enumerate(messages) if isinstance(message, HumanMessage))
        taken = sum(isinstance(message, AIMessage) for message in messages[asked:])
        told = [message.text for message in messages[asked:] if isinstance(message, ToolMessage)]
        calls = [  # The ids are reused from turn to turn, as some providers do.
            {"name": name, "args": arguments, "id": f"call_{place}"}
            for place, (name, arguments) in enumerate(next_calls(messages[asked].content, taken, told, self.schemas))
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


def ask(*turns):
    return {"messages": [HumanMessage(prompt(*turns))]}


def results(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def bank_tools(world):
    @tool
    def transfer(
        to: str, amount: int, idempotency_key: str, slip: Annotated[str, "A single-use token."] = "", token: str = ""
    ) -> str:
        """Pay someone."""
        return world.transfer(to, amount, idempotency_key)

    @tool
    def balance() -> int:
        """Read the balance."""
        return 1000

    return [transfer, balance]


def delegating(subagent):
    def delegate(request: str) -> str:
        return subagent.invoke({"messages": [HumanMessage(request)]})["messages"][-1].content

    async def delegate_async(request: str) -> str:
        return (await subagent.ainvoke({"messages": [HumanMessage(request)]}))["messages"][-1].content

    return StructuredTool.from_function(delegate, delegate_async, description="Hand work to a subagent.")


class Outer(AgentMiddleware):
    """Shows the bank's errors to the model, and is where the process dies: after the tool, before the checkpoint."""

    def __init__(self, world):
        self.world = world

    def wrap_model_call(self, request, handler):
        shown = self.world.filtered(
            request.messages, lambda each: each.type == "human", lambda each: each.type == "ai", SystemMessage
        )
        return handler(request.override(messages=shown))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except (TimeoutError, NotPerformed, Declined) as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")
        finally:
            self.world.passing("after the tool")

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except (TimeoutError, NotPerformed, Declined) as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")
        finally:
            self.world.passing("after the tool")


class State(MessagesState, FenceState):
    pass


def call_model(state):
    return {"messages": [Scripted().invoke(state["messages"])]}


def looping(tool_node, state=State, model=call_model):
    graph = StateGraph(state)
    graph.add_node("model", model)
    graph.add_node("tools", tool_node)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph
