"""Runtime context, which is the same in every request from one process and so is searched only once."""

from collections.abc import Set
from functools import lru_cache

from fence.core import jsontext
from fence.core.jsontext import Json
from fence.core.secrets.credentials import pieces_in
from fence.core.secrets.masking import mask_value
from fence.core.secrets.traces import Traces

_CACHED_BYTES = 4_096


class Context:
    def __init__(self, value: Json, key: bytes) -> None:
        self._value, self._key = value, key
        self.sought = pieces_in(value, key)
        self._masked = mask_value(value, key, ())

    def masked(self, known: Set[str], quoted: Traces | None = None) -> Json:
        """`known` holds the fingerprints of earlier secrets, including any that are in `sought`."""
        if quoted or not self.sought.isdisjoint(known):
            return mask_value(self._value, self._key, known, quoted)
        return self._masked


def context_of(value: Json, key: bytes) -> Context:
    text = jsontext.dumps(value)
    return _cached(text, key) if len(text) <= _CACHED_BYTES else Context(value, key)


@lru_cache(maxsize=1024)
def _cached(text: bytes, key: bytes) -> Context:
    return Context(jsontext.loads_stored(text), key)
