"""What single rows of Claude Code's transcript say."""

import json
import re
from collections.abc import Iterator, Sequence

from acrfence._values.exact_json import Json

Row = dict[str, Json]

# What Claude Code puts in the place of a slow MCP call's result. The result follows in a notification, with no `_meta`.
_MOVED = re.compile(r"moved to the background as task (\w[\w-]*)")


def blocks(row: Row, kind: str) -> Iterator[Row]:
    content = (row.get("message") or {}).get("content")
    return (block for block in (content if isinstance(content, list) else []) if block.get("type") == kind)


def meta(row: Row) -> Row:
    match row:
        case {"mcpMeta": {"_meta": dict(found)}}:
            return found
    return {}


def is_prompt(row: Row) -> bool:
    written_by_claude_code = row.get("isMeta") or row.get("isCompactSummary") or any(blocks(row, "tool_result"))
    return row.get("type") == "user" and not written_by_claude_code and not notified(row)


def is_compaction(row: Row) -> bool:
    return row.get("subtype") == "compact_boundary"


def preserved(compaction: Row) -> list[str]:
    """The ids of the earlier rows that a compaction leaves in the model's input."""
    return list(compaction.get("compactMetadata", {}).get("preservedMessages", {}).get("uuids", []))


def summarised(branch: Sequence[Row]) -> set[str]:
    """The ids of the rows that the branch's last compaction took from the model."""
    for at in reversed(range(len(branch))):
        if is_compaction(branch[at]):
            return {row["uuid"] for row in branch[:at]}.difference(preserved(branch[at]))
    return set()


def shows(row: Row, line: str) -> bool:
    """Whether the row gives the model this line of ASCII, in a tool's result or as a hook's added context."""
    attachment = row.get("attachment") or {}
    added = attachment.get("content") if attachment.get("type") == "hook_additional_context" else None
    return line in json.dumps([*blocks(row, "tool_result"), added])


def moved(row: Row) -> str | None:
    """The background task that an MCP call became, if this row stands in for its result."""
    match row:
        case {"toolUseResult": [{"text": str(text)}]} if not meta(row) and any(blocks(row, "tool_result")):
            return found[1] if (found := _MOVED.search(text)) else None
    return None


def notified(row: Row, status: str | None = None) -> list[str]:
    """The background tasks whose end this row announces. A resumed session announces lost ones, with no report."""
    if row.get("type") not in ("user", "attachment") or "toolUseResult" in row or row.get("isCompactSummary"):
        return []
    ends = re.findall(r"<task-id>([\w-]+)</task-id>.*?<status>(\w+)</status>", json.dumps(row))
    return [agent for agent, how in ends if status in (None, how)]
