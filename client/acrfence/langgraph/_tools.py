"""LangChain's tools: their schemas, their invalid arguments, and what happens when one is run."""

import copy
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt.tool_node import ToolInvocationError
from pydantic import BaseModel, ValidationError

from acrfence._errors import ConfigurationError, NotPerformed
from acrfence.adapter import Adapter, with_repeat


def schema_of(tool: BaseTool | None) -> dict[str, Any] | None:
    """Without a schema the fence goes by names and values, so a tool that has none is still fenced."""
    with suppress(Exception):
        schema: Any = tool and tool.tool_call_schema
        return cast("dict[str, Any] | None", schema if schema is None or isinstance(schema, dict) else _of(schema))
    return None


@functools.lru_cache(maxsize=512)
def _of(model: Any) -> Any:
    return model.model_json_schema() if issubclass(model, BaseModel) else model.schema()


def for_model(tools: Sequence[Any], noticed: Collection[str]) -> list[Any]:
    """The tools to bind, with `acrfence_repeat` on the noticed ones. A strict binding makes it required by itself."""
    return [
        tool.model_copy(update={"args_schema": with_repeat(convert_to_openai_function(tool).get("parameters"))})
        if isinstance(tool, BaseTool) and tool.name in noticed
        else tool
        for tool in tools
    ]


def refuse_hosted(adapter: Adapter, model: Any, tools: Sequence[Any]) -> None:
    """Refuse the MCP servers that OpenAI or Anthropic would call from their own side."""
    hosted = [each for each in tools if isinstance(each, dict) and str(each.get("type")).startswith("mcp")]
    for each in [*hosted, *(getattr(model, "mcp_servers", None) or ())]:
        name = each.get("server_label") or each.get("mcp_server_name") or each.get("name") or "mcp"
        adapter.refuse_unless_read_only(
            name, "the model's provider calls this MCP server", "Load its tools into the agent instead"
        )


def invalid(tool: BaseTool, arguments: Mapping[str, Any]) -> str | None:
    """The error for bad arguments. Found later, it could not be told from a ValidationError in the tool's body."""
    if not (isinstance(tool.args_schema, type) and issubclass(tool.args_schema, BaseModel)):
        return None
    try:
        tool.args_schema.model_validate(copy.deepcopy(arguments))
    except ValidationError as error:
        injected = tool.args_schema.model_fields.keys() - (schema_of(tool) or {}).get("properties", {}).keys()
        errors = [each for each in error.errors() if (each["loc"][0] not in injected if each["loc"] else not injected)]
        if errors:
            return ToolInvocationError(tool.name, error, dict(arguments), errors).message
    except Exception:  # A validator that needs an injected argument may raise anything.
        return None
    return None


def runs_in_worker(tool: BaseTool | None) -> bool:
    """Whether an async graph hands this tool to a thread."""
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is None
    return tool is not None and type(tool)._arun is BaseTool._arun


class WatchedTool:
    """Stands for a tool under one permit, beneath everything that could retry it or make its exception into text.

    `error` is the exception of its last run. It runs again only after `NotPerformed`, or if it is `safe_to_retry`.
    """

    def __init__(self, tool: BaseTool, safe_to_retry: bool) -> None:
        self._tool, self._safe_to_retry, self._has_run = tool, safe_to_retry, False
        self.error: Exception | None = None
        # A copy of any other class would lose what the tool writes to its own attributes.
        if tool.handle_tool_error and type(tool) in (StructuredTool, Tool):
            handler = functools.partial(self._handled, tool.handle_tool_error)
            self._tool = tool.model_copy(update={"handle_tool_error": handler})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Later middleware may ask what kind of tool this is."""
        return type(self._tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        with self._running():
            return self._tool.invoke(*args, **kwargs)

    async def ainvoke(self, *args: Any, **kwargs: Any) -> Any:
        with self._running():
            return await self._tool.ainvoke(*args, **kwargs)

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self._has_run and not (self._safe_to_retry or isinstance(self.error, NotPerformed)):
            raise self.error or ConfigurationError(f"{self._tool.name} was not run twice: list FenceMiddleware last.")
        self._has_run, self.error = True, None
        try:
            yield
        except Exception as error:
            self.error = error
            raise

    def _handled(self, handler: Any, error: ToolException) -> Any:
        """What the tool's own `handle_tool_error` makes of an exception."""
        self.error = error
        if callable(handler):
            return handler(error)
        return handler if isinstance(handler, str) else next(iter(error.args), "Tool execution error")
