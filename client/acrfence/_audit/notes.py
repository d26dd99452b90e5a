"""Signed notes, checkpoints, and the way from one of a ledger's keys to the next."""

import base64
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from acrfence._audit import Untrue

_KEY = re.compile(r"([!-*,-~]+)\+([0-9a-f]{8})\+(\S{44})")
_SIGNATURE = re.compile("\N{EM DASH} (\\S+) (\\S+)")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,18})\n(\S{44})\n(?:.+\n)*")
_HANDOVER = re.compile(r"acrfence key handover v1\n(.+)\n(.+)\n")


def decode(text: str) -> bytes:
    """Base64 in its one correct spelling."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise Untrue("a value is not base64") from None
    if base64.b64encode(data).decode() != text:
        raise Untrue("a value is not base64")
    return data


@dataclass(frozen=True)
class Key:
    text: str
    name: str
    id: bytes
    public: bytes

    @classmethod
    def parse(cls, text: str) -> "Key":
        if parts := _KEY.fullmatch(text):
            name, key_id, typed = parts[1], bytes.fromhex(parts[2]), decode(parts[3])
            if len(typed) == 33 and typed[0] == 1 and sha256(f"{name}\n".encode() + typed).digest()[:4] == key_id:
                return cls(text, name, key_id, typed[1:])
        raise Untrue("a key is not an Ed25519 signed-note verifier key")

    def check(self, signature: bytes, message: bytes, what: str) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.public).verify(signature, message)
        except InvalidSignature:
            raise Untrue(f"the signature of {what} is not valid") from None


@dataclass(frozen=True)
class Checkpoint:
    size: int
    root: bytes


def open_note(note: str, keys: Sequence[Key], what: str) -> str:
    """The text, if one of these keys signed it. Other signatures, such as witnesses', are ignored."""
    text, blank, signatures = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in signatures.removesuffix("\n").split("\n")]
    if not (blank and note.endswith("\n") and all(lines) and note.replace("\n", "").isprintable()):
        raise Untrue(f"{what} is not a signed note")
    signed = [(line[1], decode(line[2])) for line in lines if line]
    known = [(key, data[4:]) for key in keys for name, data in signed if (name, data[:4]) == (key.name, key.id)]
    if not known:
        raise Untrue(f"{what} was not signed by this ledger's key")
    for key, signature in known:
        key.check(signature, f"{text}\n".encode(), what)
    return f"{text}\n"


def open_checkpoint(note: str, keys: Sequence[Key], what: str = "the checkpoint") -> Checkpoint:
    parts = _CHECKPOINT.fullmatch(open_note(note, keys, what))
    if parts is None or parts[1] != keys[0].name:
        raise Untrue(f"{what} is not a checkpoint of this ledger")
    return Checkpoint(int(parts[2]), decode(parts[3]))


def succession(current: str, handovers: Sequence[str], trusted: Collection[Key]) -> list[Key]:
    """All of a ledger's keys, oldest first. Each signed a handover with the next, and one is trusted."""
    keys = [Key.parse(current)]
    for note in reversed(handovers):
        parts = _HANDOVER.fullmatch(open_note(note, keys[:1], "a key's handover"))
        if parts is None or parts[2] != keys[0].text:
            raise Untrue("the handovers do not lead to the current key")
        old = Key.parse(parts[1])
        if old in keys or old.name != keys[0].name:
            raise Untrue("a handover goes back to a retired key, or to another ledger")
        open_note(note, [old], "a key's handover")
        keys.insert(0, old)
    if not any(key in trusted for key in keys):
        raise Untrue(f"it is signed by {current}, which is not the trusted key and was not handed over from it")
    return keys
