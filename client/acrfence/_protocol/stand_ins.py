"""Stand-ins for hidden values: the fence's masks, and the digests of private arguments.

A catch-up shows them to a model, which may copy one into a call. Neither a tool nor a check must ever be given one.
"""

import re
from collections.abc import Collection, Mapping

from acrfence._errors import Blocked
from acrfence._protocol.privacy import DIGEST
from acrfence._values.exact_json import Json

# What the fence shows in place of a secret, and of the end of a long value.
_MASK = re.compile(r"\[secret:[0-9a-f]{8}\]|\[cut by ACRFence\]")


def has_digest(value: Json) -> bool:
    return DIGEST.search(repr(value)) is not None


def refuse(arguments: Mapping[str, Json], private: Collection[str]) -> None:
    """The fence refuses its own masks, but it cannot see inside a private argument, nor tell who made a digest."""
    if has_digest(arguments) or any(_MASK.search(repr(arguments.get(name))) for name in private):
        raise Blocked(
            "The call was not run: an argument holds a stand-in for a hidden value, not the value. "
            "Get the real value from its source or from the user, and call again.",
            "placeholder",
        )
