"""Checking a bundle in one pass. The steps are numbered as in docs/reference/ledger-format.md."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from acrfence._audit import Untrue, notes
from acrfence._audit.attestations import AgentKeys
from acrfence._audit.tree import Tree, check_inclusion, leaf_hash

VERSION = 1

Members = dict[str, Any]
Listener = Callable[[Members, Members], None]  # takes each line, and the entry in it, before the whole is known to hold

_CONTEXT = {"type", "position", "entry", "proof", "sum"}
_ENTRY = {"type", "position", "entry", "link", "payload_state", "sum"}
_WITH_PAYLOAD = _ENTRY | {"salt", "payload"}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Verified:
    header: Members
    checkpoint: str
    earlier_size: int | None


def verify(
    lines: Iterable[bytes], trusted: Collection[notes.Key], earlier: str | None = None, listener: Listener | None = None
) -> Verified:
    """Check a bundle against trusted keys and an earlier checkpoint. Raises `Untrue` at the first wrong line."""
    reader, number = _Reader(trusted, earlier, listener), 0
    for number, text in enumerate(lines, start=1):
        if reader.verified and not text.strip():  # editors and mail add blank lines
            continue
        try:
            reader.take(_parse(text))
        except Untrue as flaw:
            raise Untrue(f"{reader.expected_part()} (line {number}): {flaw}") from None
        except _MALFORMED:
            raise Untrue(f"{reader.expected_part()} (line {number}): a value is missing or malformed") from None
    if reader.verified is None:
        raise Untrue(f"{reader.expected_part()} (line {number + 1}): it is missing, so the bundle was cut off")
    return reader.verified


class _Reader:
    def __init__(self, trusted: Collection[notes.Key], earlier: str | None, listener: Listener | None) -> None:
        self._trusted, self._earlier_note, self._listener = trusted, earlier, listener
        self._header: Members = {}
        self._keys: list[notes.Key] = []
        self._earlier: notes.Checkpoint | None = None
        self._earlier_root: bytes | None = None
        self._agents, self._tree = AgentKeys(), Tree()
        self._link = self._sum = b""
        self._context = 0
        self.verified: Verified | None = None

    def expected_part(self) -> str:
        if not self._header:
            return "the header"
        if self._context < self._header["context"]:
            return f"context entry {self._context + 1} of {self._header['context']}"
        if self._tree.size < self._header["stop"]:
            return f"entry {self._tree.size}"
        return "the end" if self.verified else "the trailer"

    def take(self, line: Members) -> None:
        if not self._header:
            self._take_header(line)
        elif self._context < self._header["context"]:
            self._take_context(line)
        elif self._tree.size < self._header["stop"]:
            self._take_entry(line)
        elif self.verified is None:
            self._take_trailer(line)
        else:
            raise Untrue("there is a line after the trailer")

    def _take_header(self, line: Members) -> None:
        # 1. The header is signed by a key that is trusted, or that follows from one.
        _expect(line, "header")
        if line["version"] != VERSION:
            raise Untrue(f"this acrfence reads format version {VERSION} only")
        self._keys = notes.succession(line["key"], line["handovers"], self._trusted)
        self._sum = sha256(self._check_signature(line)).digest()
        if self._keys[-1].name != f"acrfence/{line['tenant']}" or not 0 <= line["start"] <= line["stop"]:
            raise Untrue("it names another ledger, or an impossible range")
        # 2. It gives the chain and the tree as they stood before the first entry.
        self._link = _hex(line["previous"])
        if line["start"] == 0 and self._link != sha256(f"acrfence ledger v1 {line['tenant']}".encode()).digest():
            raise Untrue("the chain does not begin at this tenant's genesis")
        self._tree.skip_to(line["start"], [_hex(digest) for digest in line["before"]])
        if self._earlier_note is not None:
            self._earlier = notes.open_checkpoint(self._earlier_note, self._keys, "the earlier checkpoint")
        self._note_earlier_root()
        if not all(type(line[name]) is int for name in ("stop", "size", "context")):
            raise Untrue("a count is not a whole number")
        self._header = line

    def _take_context(self, line: Members) -> None:
        # 3. Agents' keys from before the range are in that tree.
        _expect(line, "context", _CONTEXT)
        leaf = leaf_hash(line["entry"].encode("ascii"))
        check_inclusion(leaf, line["position"], self._tree.size, self._tree.root(), [_hex(h) for h in line["proof"]])
        self._add_to_sum(line, leaf + b"context")
        entry = self._entry(line)
        if entry["kind"] != "key":
            raise Untrue("it is not about a key")
        self._agents.learn(entry)
        self._context += 1

    def _take_entry(self, line: Members) -> None:
        # 4. Each entry is the next of the chain.
        _expect(line, "entry", _WITH_PAYLOAD if line.get("payload_state") == "present" else _ENTRY)
        if line["position"] != self._tree.size:
            raise Untrue(f"entry {line['position']} stands in its place; a line was dropped, repeated or moved")
        leaf = leaf_hash(line["entry"].encode("ascii"))
        self._link = sha256(b"\x02" + self._link + leaf).digest()
        if line["link"] != self._link.hex():
            raise Untrue("its content does not match its link in the chain")
        entry = self._entry(line)
        # 5. Its payload matches its digest, or is absent by the signer's word.
        self._check_payload(line, entry.get("payload_sha256"))
        self._add_to_sum(line, self._link + line["payload_state"].encode())
        # 6. Its agent signed for it.
        self._agents.check(entry)
        if entry["kind"] == "key":
            self._agents.learn(entry)
        if self._listener:
            self._listener(line, entry)
        self._tree.add(leaf)
        self._note_earlier_root()

    def _take_trailer(self, line: Members) -> None:
        # 7. The trailer is signed, and speaks of these very lines.
        _expect(line, "trailer")
        self._check_signature(line)
        header = self._header
        entries = f"entries {header['start']} to {header['stop'] - 1}"
        if line["sum"] != self._sum.hex():
            raise Untrue(f"it was signed for other lines; one of {entries} was changed along with every hash after it")
        # 8. The checkpoint is signed, and its root is the tree's.
        checkpoint = notes.open_checkpoint(line["checkpoint"], self._keys[-1:])
        if header["stop"] > checkpoint.size:
            raise Untrue(f"the checkpoint does not cover entry {checkpoint.size}")
        self._tree.skip_to(header["size"], [_hex(digest) for digest in header["after"]])
        if checkpoint != notes.Checkpoint(self._tree.size, self._tree.root()):
            raise Untrue(f"{entries} do not lead to the checkpoint's root")
        # 9. The tree still begins as it did at the earlier checkpoint.
        self._note_earlier_root()
        if self._earlier:
            self._check_earlier(self._earlier, entries)
        self.verified = Verified(header, line["checkpoint"], self._earlier.size if self._earlier else None)

    def _check_earlier(self, earlier: notes.Checkpoint, entries: str) -> None:
        if earlier.size > self._tree.size:
            raise Untrue(
                f"the earlier checkpoint has {earlier.size} entries and this ledger only {self._tree.size}: "
                "it was rolled back, unless that checkpoint is the newer one"
            )
        if self._earlier_root is None:
            raise Untrue(
                f"the earlier checkpoint ends at entry {earlier.size - 1}, which {entries} do not reach, "
                "so it cannot be compared; use a wider export, or `acrfence witness`"
            )
        if self._earlier_root != earlier.root:
            raise Untrue(f"history was rewritten: the first {earlier.size} entries are not the earlier checkpoint's")

    def _note_earlier_root(self) -> None:
        if self._earlier and self._earlier.size == self._tree.size:
            self._earlier_root = self._tree.root()

    def _check_signature(self, line: Members) -> bytes:
        members = {name: value for name, value in line.items() if name != "signature"}
        message = b"acrfence bundle v1\n" + json.dumps(members, separators=(",", ":"), sort_keys=True).encode()
        self._keys[-1].check(_hex(line["signature"], 64), message, "this line")
        return message

    def _check_payload(self, line: Members, digest: str | None) -> None:
        if line["payload_state"] == "present" and self._header["payloads"]:
            if sha256(_hex(line["salt"], 16) + line["payload"].encode("ascii")).hexdigest() != digest:
                raise Untrue("its payload does not match its digest")
        elif line["payload_state"] != ("none" if not digest else "erased" if self._header["payloads"] else "withheld"):
            raise Untrue("its `payload_state` cannot be right")

    def _add_to_sum(self, line: Members, data: bytes) -> None:
        self._sum = sha256(self._sum + data).digest()
        if line["sum"] != self._sum.hex():
            raise Untrue("the line is not as it was exported")

    def _entry(self, line: Members) -> Members:
        entry: Members = json.loads(line["entry"])
        if (entry["v"], entry["tenant"]) != (VERSION, self._header["tenant"]):
            raise Untrue("it is another tenant's, or of a newer format")
        return entry


def _expect(line: Members, kind: str, names: set[str] | None = None) -> None:
    if line.get("type") != kind:
        raise Untrue(f"a line of type {str(line.get('type'))[:20]!a} stands in its place")
    if names and (line.keys() != names or type(line["position"]) is not int):
        raise Untrue("the line has a member too many, too few, or of the wrong type")


def _hex(text: str, size: int = 32) -> bytes:
    data = bytes.fromhex(text)
    if len(data) != size or data.hex() != text:
        raise Untrue(f"a value is not {size} bytes in lower-case hexadecimal")
    return data


def _unique(pairs: list[tuple[str, Any]]) -> Members:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise Untrue("the line has a member twice")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _parse(text: bytes) -> Members:
    try:
        line = _DECODER.decode(text.decode())
    except (ValueError, RecursionError):
        raise Untrue("the line is cut off, or is not JSON") from None
    if not isinstance(line, dict):
        raise Untrue("the line is not a JSON object")
    return line
