"""Checking RFC 6962 trees and proofs."""

from collections.abc import Sequence
from hashlib import sha256

from acrfence._audit import Untrue


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Tree:
    """A tree that is built from left to right, and keeps only its complete subtrees' hashes."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def add(self, digest: bytes, width: int = 1) -> None:
        """Append a leaf, or a complete subtree of `width` leaves."""
        carry = width
        while self.size & carry:
            digest, carry = _parent(self._peaks.pop(), digest), carry << 1
        self._peaks.append(digest)
        self.size += width

    def skip_to(self, size: int, hashes: Sequence[bytes]) -> None:
        """Append the fewest complete subtrees that bring the tree to this size."""
        for digest in hashes:
            if self.size >= size:
                raise Untrue("it has too many subtree hashes")
            fits = 1 << (size - self.size).bit_length() - 1
            self.add(digest, min(fits, self.size & -self.size) if self.size else fits)
        if self.size != size:
            raise Untrue("its subtree hashes do not add up to the size of the tree")

    def root(self) -> bytes:
        root = self._peaks[-1] if self._peaks else sha256().digest()
        for peak in self._peaks[-2::-1]:
            root = _parent(peak, root)
        return root


def check_inclusion(leaf: bytes, position: int, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    if not 0 <= position < size or _climb(leaf, position, size - 1, proof)[1] != root:
        raise Untrue("its inclusion proof does not lead to the tree's root")


def check_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    if old_size == 0:
        holds = not proof and old_root == sha256().digest()
    elif old_size >= size:
        holds = not proof and (old_size, old_root) == (size, root)
    else:
        width = old_size & -old_size  # of the largest subtree that ends where the old tree does
        hashes = [old_root, *proof] if width == old_size else proof
        node, last = (old_size - 1) // width, (size - 1) // width
        holds = bool(hashes) and _climb(hashes[0], node, last, hashes[1:]) == (old_root, root)
    if not holds:
        raise Untrue(f"the first {old_size} entries are no longer those of the earlier checkpoint")


def _climb(digest: bytes, node: int, last: int, proof: Sequence[bytes]) -> tuple[bytes | None, bytes | None]:
    """The roots of the tree that ends at this node, and of the whole one. None if the proof has the wrong length."""
    prefix = whole = digest
    siblings = list(reversed(proof))
    while last:
        if node & 1 or node < last:
            if not siblings:
                return None, None
            sibling = siblings.pop()
            if node & 1:
                prefix, whole = _parent(sibling, prefix), _parent(sibling, whole)
            else:
                whole = _parent(whole, sibling)
        node, last = node >> 1, last >> 1
    return (None, None) if siblings else (prefix, whole)
