"""Counts the HTTP writes that a tool sends, and how each was answered. No URL, header or body is kept.

An exception cannot show that a library had already tried once. Stripe's library, for one, raises a plain 429 when
its first request was lost and its own retry was turned away.
"""

from collections import Counter

from acrfence._writes import hooks, tally
from acrfence._writes.tally import unwatched

__all__ = ["Watch", "unwatched"]


class Watch(tally.Tally):
    """A `with` block around one run of a tool. The libraries are hooked when the first one begins."""

    def __enter__(self) -> "Watch":
        hooks.install()
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def counts(self) -> dict[str, int] | None:
        """A report's `writes`. None if a library that is in use could not be hooked, since the count may be short."""
        return dict(Counter(self.answers())) if hooks.are_complete() else None
