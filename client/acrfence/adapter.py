"""What an adapter for a framework is built from. docs/how-to/write-an-adapter.md shows how."""

from acrfence._adapters.adapter import Adapter
from acrfence._adapters.guarded_call import ErrorResult, GuardedCall
from acrfence._adapters.history import (
    NO_RESULT,
    Item,
    ModelMessage,
    SignedThinking,
    Summary,
    ToolCall,
    ToolResult,
    UserMessage,
)
from acrfence._adapters.missed import MissedCall
from acrfence._adapters.notes import KEY, Note, digest
from acrfence._adapters.notices import with_repeat, without_repeat
from acrfence._adapters.options import OnHold
from acrfence._adapters.providers import takes_missed_calls
from acrfence._adapters.turn import Turn, summary_note
from acrfence._errors import OnRepeat

__all__ = [
    "KEY",
    "NO_RESULT",
    "Adapter",
    "ErrorResult",
    "GuardedCall",
    "Item",
    "MissedCall",
    "ModelMessage",
    "Note",
    "OnHold",
    "OnRepeat",
    "SignedThinking",
    "Summary",
    "ToolCall",
    "ToolResult",
    "Turn",
    "UserMessage",
    "digest",
    "summary_note",
    "takes_missed_calls",
    "with_repeat",
    "without_repeat",
]
