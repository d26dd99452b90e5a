"""Finding a call's secrets again where its result or its error quotes them, without keeping the secrets.

A password may have spaces, or be glued into a URL, so no way of splitting a text is sure to isolate it. A *trace* is
enough to find it anywhere: its length, its fingerprint, and a hint of eight bits that rules out most positions.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from fence.core.arguments import fingerprints
from fence.core.arguments.walk import Edits, Node, edited
from fence.core.jsontext import Json
from fence.core.secrets.escapes import Unescaped
from fence.core.secrets.masks import Hit, with_masks

_VERSION = b"\x01"
_TRACE = struct.Struct("<I4s4s8s")
_SHORTEST = 4  # characters, all of which the hint reads
_MOST_TRACES = 256
_TWO_BITS = bytes(byte % 4 for byte in range(256))
# How many characters one value's search may read, in about half a second. The texts after that are masked whole.
_BUDGET = 200_000_000
_COST_OF_A_TRY = 300  # starting a search, or testing one position, counted in characters


class _Trace(NamedTuple):
    length: int
    hint: bytes
    label: bytes  # what its mask shows
    digest: bytes


class Traces:
    def __init__(self, traces: Iterable[_Trace], key: bytes) -> None:
        self._traces, self._prints = list(traces), fingerprints.Fingerprints(key)
        self._shortest = min((trace.length for trace in self._traces), default=0)
        self._budget = _BUDGET

    @classmethod
    def of(cls, secrets: Mapping[str, str], key: bytes) -> "Traces":
        """`secrets` has the fingerprint that each one's mask shows."""
        prints = fingerprints.Fingerprints(key)
        traces = (
            _Trace(len(form), _hints(form[:_SHORTEST]), bytes.fromhex(label[:8]), _digest(prints, form))
            for secret, label in secrets.items()
            for form in _forms(secret)
            if len(form) >= _SHORTEST
        )
        return cls(islice(traces, _MOST_TRACES), key)

    @classmethod
    def loads(cls, data: bytes, key: bytes) -> "Traces":
        if data[:1] != _VERSION:
            raise ValueError("These traces were written by a newer version of ACRFence.")
        return cls(map(_Trace._make, _TRACE.iter_unpack(data[1:])), key)

    def dumps(self) -> bytes:
        return _VERSION + b"".join(_TRACE.pack(*trace) for trace in self._traces)

    def __bool__(self) -> bool:
        return bool(self._traces)

    def hide(self, value: Json) -> Json:
        """The value with a mask for each quote, in its texts, its keys and its whole numbers."""
        root = Node.root(value)
        values: Edits = {}
        keys: dict[Node, str] = {}
        shown: dict[str, str] = {}

        def changed(text: str) -> bool:
            if text not in shown:
                shown[text] = with_masks(text, hits) if (hits := self.find(text)) else text
            return shown[text] != text

        holders = [root]
        if isinstance(value, str | int) and changed(str(value)):
            return shown[str(value)]
        while holders:
            holder = holders.pop()
            for key, member in _members(holder.value):
                renamed = isinstance(key, str) and changed(key)
                quotes = type(member) in (str, int) and changed(str(member))
                if renamed or quotes or isinstance(member, dict | list):
                    holders.append(node := holder.child(key))
                    if renamed:
                        keys[node] = shown[str(key)]
                    if quotes:
                        values[node] = shown[str(member)]
        return edited(root, values, keys)

    def find(self, text: str) -> list[Hit]:
        if not self._traces or len(text) < self._shortest:
            return []
        hits, plain = list(self._quotes(text)), Unescaped(text)
        if plain.text != text:
            hits += (
                (plain.written_at(at), plain.written_at(end), label) for at, end, label in self._quotes(plain.text)
            )
        return hits if self._budget > 0 else [(0, len(text), self._prints.anywhere(text))]

    def _quotes(self, text: str) -> Iterator[Hit]:
        hints = _hints(text)
        for length, hint, label, digest in self._traces:
            if self._budget <= 0:
                return
            self._budget -= _COST_OF_A_TRY + len(text)
            start, stop = -1, max(len(text) - length + _SHORTEST, 0)
            while self._budget > 0 and (start := hints.find(hint, start + 1, stop)) >= 0:
                self._budget -= _COST_OF_A_TRY + length
                end = start + length
                # The PIN 4829 is not quoted by the order number 1748290.
                glued = length < fingerprints.SHORT and (
                    text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
                )
                if not glued and _digest(self._prints, text[start:end]) == digest:
                    yield start, end, label.hex()


def _forms(secret: str) -> set[str]:
    """A provider may quote the number 078-05-1120 as 078051120."""
    digits = secret.replace("-", "").replace(" ", "")
    return {secret, Unescaped(secret).text, digits if digits.isdigit() else secret}


def _hints(text: str) -> bytes:
    """The lowest two bits of each character."""
    return text.encode("utf-32-le", "surrogatepass")[::4].translate(_TWO_BITS)


def _digest(prints: fingerprints.Fingerprints, text: str) -> bytes:
    return prints.of("q" + text)[:8]


def _members(value: Json) -> Iterable[tuple[str | int, Json]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
