"""The hook that Claude Code runs before and after each call of a fenced server."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from acrfence._claude import hook_files
from acrfence._claude.position import HookPosition, position_of
from acrfence._claude.transcript import MissingRow
from acrfence._values.exact_json import Json

# Seconds to wait for the call's row, which is written a moment after the hook starts.
_ROW_SECONDS = 15
# The exit status that stops the call and shows the model why.
_BLOCK = 2


def run() -> int:
    """Handle the event on standard input: before a call leave its position, and after it show its notice."""
    try:
        event = json.load(sys.stdin.buffer)
        if event["hook_event_name"] == "PreToolUse":
            _leave_position(event)
        else:
            _show_notice(event)
    except BaseException as error:
        cause = str(error) if isinstance(error, MissingRow | OSError) else repr(error)
        print(f"[ACRFence] Cannot tell where this conversation stands, so no call may run: {cause}", file=sys.stderr)
        return _BLOCK
    return 0  # With no decision, so the user's own permission rules still apply.


def _leave_position(event: dict[str, Json]) -> None:
    position = _wait_for_position(event)
    content: dict[str, Json] = {"conversation": position.conversation, "memory": position.by_prefix()}
    content |= {"path": position.path, "requests": position.requests, "mark": position.mark}
    if not event.get("agent_id"):  # A note for a subagent would be lost to the conversation that was rewound.
        content |= {"prompt": event.get("prompt_id") or position.path[-1]["turn"], "told": position.told()}
    hook_files.write("calls", event["tool_use_id"], content)
    hook_files.sweep()


def _wait_for_position(event: dict[str, Json]) -> HookPosition:
    where = (Path(event["transcript_path"]).expanduser(), event.get("agent_id"), event["tool_use_id"])
    deadline, pause = time.monotonic() + _ROW_SECONDS, 0.02
    while time.monotonic() < deadline:
        with suppress(MissingRow):
            return position_of(*where)
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return position_of(*where)


def _show_notice(event: dict[str, Json]) -> None:
    """Claude Code shows the model only a result's structured content, if any, so the proxy's notices go this way."""
    notice = hook_files.take_notice(event["tool_use_id"])
    if notice and json.dumps(notice.partition("\n")[0])[1:-1] not in json.dumps(event.get("tool_response")):
        print(json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": notice}}))
