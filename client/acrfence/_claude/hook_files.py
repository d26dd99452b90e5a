"""The private files through which the hooks and the proxy speak. Both know a call by its tool-use id."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acrfence._errors import NoThread
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

# Where a result's `_meta` carries the fence's answer. Claude Code saves it in the transcript, hidden from the model.
ANSWER = "acrfence/answer"
# Where it says which effects a note about a rewind has named, with the receipt for those that it has caught up.
NOTE = "acrfence/note"
TOOL_USE = "claudecode/toolUseId"

_FORMAT = "acrfence-claude-code/2"
# Seconds that a file is kept. A call can wait at a permission prompt over a weekend.
_KEPT_SECONDS = 7 * 24 * 60 * 60


def write(kind: str, name: str, content: dict[str, Json]) -> None:
    path = _path(kind, name)
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(exact_json.dumps({"format": _FORMAT, **content}))
    os.replace(file.name, path)


def read(kind: str, name: str) -> dict[str, Json] | None:
    try:
        content = exact_json.loads(_path(kind, name).read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and content.get("format") == _FORMAT else None


def sweep() -> None:
    for path in _path("calls", "").parents[1].glob("*/*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


@dataclass(frozen=True, slots=True)
class LeftPosition:
    """Where a call stands, as the hook left it for one proxy."""

    conversation: str
    receipts: list[str]
    path: list[tuple[str, str]]
    # The names of the prompts that the model can see, the one being answered first.
    requests: list[str]
    # The rest of the fence's position: the call's `mark`, and the lists of what the model can see.
    view: dict[str, Json]
    # The id of the prompt that the call follows, or None in a subagent; and the effects that notes have named.
    prompt: str | None
    told: list[str]


def position(tool_use: Json, prefix: str) -> LeftPosition:
    """`prefix` is the proxy's `--thread`. Receipts of other proxies' threads are left out."""
    left = read("calls", tool_use) if isinstance(tool_use, str) else None
    if left is None:
        raise NoThread(
            "The call was not run: the ACRFence hook did not say where this conversation stands. Tell the user to run "
            "`acrfence claude-code install` with this server's name, and to start Claude Code again."
        )
    view = left["memory"].get(prefix, left["memory"][""]) | {"mark": left["mark"]}
    receipts, path = view.pop("receipts"), [(step["turn"], step["call"]) for step in left["path"]]
    prompt, told = left.get("prompt"), left.get("told", [])
    return LeftPosition(left["conversation"], receipts, path, left["requests"], view, prompt, told)


def leave_notice(tool_use: str, notice: str) -> None:
    earlier = read("notices", tool_use)
    with suppress(OSError):  # The result itself carries the notice too.
        write("notices", tool_use, {"notice": f"{earlier['notice']}\n{notice}" if earlier else notice})


def take_notice(tool_use: str) -> str | None:
    left = read("notices", tool_use)
    _path("notices", tool_use).unlink(missing_ok=True)
    return left["notice"] if left else None


def _path(kind: str, name: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "acrfence", "claude-code", kind, hashlib.sha256(name.encode(errors="replace")).hexdigest())
