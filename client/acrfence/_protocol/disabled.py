"""The client of `Fence.disabled()`, which asks nobody and admits everything."""

import functools
import logging
from datetime import datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from acrfence._errors import ConfigurationError
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.keys import AgentKey
from acrfence._protocol.steps import Steps

_log = logging.getLogger("acrfence")


class DisabledClient(Client):
    lenient = True

    def __init__(self) -> None:
        key = AgentKey("disabled", Ed25519PrivateKey.generate())
        super().__init__("http://disabled.invalid", key, Path(), timeout=1, retry_for=0, wait_timeout=0)
        _say_so()

    def excuses(self) -> Steps[bool]:
        yield from ()
        return True

    def restored(self, thread: str, since: datetime | None = None) -> Steps[None]:
        yield from ()

    def review(self, review: str, wait: float = 0, *, seen: str = "") -> Steps[dict[str, Any]]:
        raise ConfigurationError("This fence is disabled, so it has no reviews.")

    def fork(self, review: str, by: str | None = None, *, undo: bool = False) -> Steps[None]:
        yield from self.review(review)

    def close(self) -> None:
        self.offload.close()

    def _ask(self, call: Call, retry_until: float) -> Verdict:
        return Verdict.unfenced(call, self.declarations.of(call.tool, call.declared))


@functools.cache
def _say_so() -> None:
    _log.warning("The fence is disabled: tools run as written, and nothing stops a repeated action.")
