"""LangChain's messages in the adapters' common terms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from acrfence._adapters import notes
from acrfence._adapters.notes import KEY, Note
from acrfence._adapters.transcript import is_placeholder
from acrfence.adapter import (
    Adapter,
    Item,
    ModelMessage,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    Turn,
    UserMessage,
)
from acrfence.langgraph import _results as results
from acrfence.langgraph import _state as state
from acrfence.langgraph._state import Entries
from acrfence.langgraph._task import Task


def describe(message: Any) -> Iterator[Item]:
    if user := _user_message(message):
        yield user
    elif isinstance(message, HumanMessage | SystemMessage):
        yield Summary()
    elif isinstance(message, AIMessage):
        note = message.response_metadata.get(KEY)
        kinds = {block.get("type") for block in message.content if isinstance(block, dict)}
        if "compaction" in kinds:
            yield Summary(compacts=True)
        if _nothing_may_go_before(message, kinds):
            yield SignedThinking()
        if note is None and not message.tool_calls:
            yield Summary()  # The application may have written it.
        yield ModelMessage([as_call(call) for call in message.tool_calls], note)
    elif isinstance(message, ToolMessage):
        entries = message.response_metadata.get(KEY, {}).get("receipts")
        note = notes.without_receipts(max(entries.values(), key=len)) if entries else None
        yield ToolResult(message.tool_call_id, message.status != "error", message.text, note)


def as_call(call: Mapping[str, Any]) -> ToolCall:
    return ToolCall(call["id"] or "", call["name"], call["args"])


class Conversation:
    """A graph's messages and receipts, as one node finds them. `channel` is None if the state has no `FenceState`."""

    def __init__(self, adapter: Adapter, task: Task, thread: str, messages: Sequence[Any], key: str) -> None:
        self._adapter, self._task, self._thread, self._key = adapter, task, thread, key
        self.channel = task.entries()
        self.messages = list(self._with_unstored(messages))
        # The receipts of the results in the history count even if the channel has lost them.
        found: Entries = {}
        for message in self.messages:
            if isinstance(message, ToolMessage):
                found |= message.response_metadata.get(KEY, {}).get("receipts", {})
        self.entries = state.merge(found, self.channel or {})

    def turn(
        self,
        stored: Sequence[Any],
        shown: Sequence[Any] | None = None,
        written: Note | None = None,
        *,
        by_model: bool = True,
    ) -> Turn:
        """Only a run's first turn can tell a redelivered message from one that the run has itself been answering."""
        run, given = self._task.root_run, results.messages(self._task.given, self._key)
        opening = run.opening
        last = given[-1] if isinstance(given, list | tuple) and given else given
        turn = self._adapter.turn(
            self._thread,
            stored,
            shown,
            notes=[*state.as_notes(self.entries), *(opening or ())],
            written=written,
            author=self._task.author if by_model else self._task.namespace,
            redelivered=_user_message(last) if opening is None else None,
            starts_run=opening is None,
            keeps_requests=self._task.is_checkpointed,
        )
        if opening is None and not turn.is_nested:
            # A `FenceToolNode` cannot store a note with the model's message, and its first call may get no receipt.
            run.opening = [notes.without_receipts(turn.note())] if turn.revises else []
        return turn

    def _with_unstored(self, messages: Sequence[Any]) -> Iterator[Any]:
        asked_by = None
        for message in messages:
            if isinstance(message, AIMessage):
                asked_by = message.id
            elif isinstance(message, ToolMessage) and KEY not in message.response_metadata:
                kept = self._adapter.unstored(self._thread, f"{asked_by}/{message.tool_call_id}")
                if kept and not is_placeholder(message.text):  # With a note, it would pass for the tool's own error.
                    yield message.model_copy(update={"response_metadata": {**message.response_metadata, KEY: kept}})
                    continue
            yield message


def _nothing_may_go_before(message: AIMessage, kinds: set[Any]) -> bool:
    """Claude has signed it, or OpenAI may hold it: `use_previous_response_id` sends only the messages after it."""
    thought = not kinds.isdisjoint(("thinking", "redacted_thinking", "reasoning", "reasoning_content"))
    metadata = message.response_metadata
    return (thought and "claude" in str(metadata.get("model_name"))) or str(metadata.get("id")).startswith("resp_")


def _user_message(message: Any) -> UserMessage | None:
    if isinstance(message, Mapping) and (message.get("role") or message.get("type")) in ("user", "human"):
        message = HumanMessage(message.get("content") or "", id=message.get("id"))
    # Middleware names itself as the source of the messages that it writes, such as summaries.
    if not isinstance(message, HumanMessage) or "lc_source" in message.additional_kwargs:
        return None
    blocks = [] if isinstance(message.content, str) else message.content
    media = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
    return UserMessage(message.text + (notes.digest(media) if media else ""), message.id)
