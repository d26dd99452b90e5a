"""Stop a rewound agent from repeating its side effects. Start with `Fence`."""

from acrfence._errors import (
    AlreadyDone,
    Blocked,
    ConfigurationError,
    Denied,
    FenceError,
    FenceUnavailable,
    Held,
    InFlight,
    InvalidArguments,
    NoThread,
    NotPerformed,
    RequestRefused,
    ResultUnavailable,
    Stopped,
)
from acrfence._fence import Fence
from acrfence._protocol.checks import Attempt, Happened, NotHappened
from acrfence._protocol.undos import Done
from acrfence._thread import CallRecord, Missed, Thread

__all__ = [
    "AlreadyDone",
    "Attempt",
    "Blocked",
    "CallRecord",
    "ConfigurationError",
    "Denied",
    "Done",
    "Fence",
    "FenceError",
    "FenceUnavailable",
    "Happened",
    "Held",
    "InFlight",
    "InvalidArguments",
    "Missed",
    "NoThread",
    "NotHappened",
    "NotPerformed",
    "RequestRefused",
    "ResultUnavailable",
    "Stopped",
    "Thread",
]
