"""What an ADK agent's model is sent, and the ways in which an agent could act with no tool call."""

from collections.abc import Collection, Sequence
from typing import Any

from google.genai import types

from acrfence._adapters.history import caught_effect
from acrfence._adapters.notices import REPEAT
from acrfence.adapter import Adapter, takes_missed_calls, with_repeat

# Agents whose tools run where no plugin is called.
_REMOTE_AGENTS = {"ManagedAgent", "RemoteA2aAgent", "LangGraphAgent"}


def refuse_unfenced(adapter: Adapter, agent: Any) -> None:
    """Refuse an agent, or one beneath it, that can act where the plugin would not see it."""
    if _classes_of(agent) & _REMOTE_AGENTS:
        adapter.refuse_unless_read_only(
            agent.name, "its tools run outside this app", "Wrap it in AgentTool(agent, include_plugins=False)"
        )
    if (executor := getattr(agent, "code_executor", None)) and "BuiltInCodeExecutor" not in _classes_of(executor):
        adapter.refuse_unless_read_only(
            "code_executor", f"{agent.name} runs the model's code with no tool call", "Run the code from a tool instead"
        )
    for each in getattr(agent, "sub_agents", ()):
        refuse_unfenced(adapter, each)


def can_be_caught_up(model: Any, request: Any) -> bool:
    """The Interactions API is sent only the last contents in the user's role, which a missed result would displace."""
    holds_history = request.previous_interaction_id or getattr(model, "use_interactions_api", False)
    return not holds_history and takes_missed_calls(request.model)


def prepare(adapter: Adapter, model: Any, request: Any, noticed: Collection[str]) -> None:
    """Give the noticed tools `acrfence_repeat`, and fit the missed calls to the model's provider."""
    for tool in request.config.tools or ():
        for server in getattr(tool, "mcp_servers", None) or ():
            adapter.refuse_unless_read_only(
                server.name or "mcp", "the model's provider calls this MCP server", "Use an McpToolset instead"
            )
        if noticed and (declared := getattr(tool, "function_declarations", None)):
            tool.function_declarations = [_with_repeat(each) if each.name in noticed else each for each in declared]
    if "LiteLlm" in _classes_of(model) and "gemini" not in (request.model or ""):
        _unsign(request.contents)


def _with_repeat(declared: Any) -> Any:
    """A copy, since a tool may give every request the same declaration."""
    if declared.parameters is None:
        return declared.model_copy(update={"parameters_json_schema": with_repeat(declared.parameters_json_schema)})
    added = types.Schema.model_validate(with_repeat(None)["properties"][REPEAT])
    properties = {**(declared.parameters.properties or {}), REPEAT: added}
    return declared.model_copy(update={"parameters": declared.parameters.model_copy(update={"properties": properties})})


def _unsign(contents: Sequence[Any]) -> None:
    """Take Gemini's stand-in signature off the missed calls. LiteLLM would send it on to any provider."""
    for part in (part for content in contents for part in content.parts or ()):
        if part.function_call and caught_effect(part.function_call.id or ""):
            part.thought_signature = None


def _classes_of(value: Any) -> set[str]:
    """By name, since importing some of ADK's classes needs packages that the application may not have."""
    return {kind.__name__ for kind in type(value).__mro__}
