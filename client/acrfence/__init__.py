"""Stop a rewound agent from repeating its side effects. Start with `Fence`."""

from acrfence._errors import (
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
from acrfence._thread import CallRecord, Thread

__all__ = [
    "Blocked",
    "CallRecord",
    "ConfigurationError",
    "Denied",
    "Fence",
    "FenceError",
    "FenceUnavailable",
    "Held",
    "InFlight",
    "InvalidArguments",
    "NoThread",
    "NotPerformed",
    "RequestRefused",
    "ResultUnavailable",
    "Stopped",
    "Thread",
]
