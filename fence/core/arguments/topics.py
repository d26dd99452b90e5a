"""What a call's texts are about, and an index that finds the earlier calls which may be about the same."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fence.core.arguments.profile import AMOUNT, EMPTY, Field, Profile, kind_of
from fence.core.arguments.roles import ROLES, FieldRole, Kind
from fence.core.policy import ToolPolicy

# Two texts are plainly about different things when each has this many topic words...
_FEWEST_WORDS = 2
# ...and they share at most this part of the shorter one's.
_MOST_SHARED = 0.2
# The index reads as much of a word's fingerprint as every version of the profile has. A collision only finds more.
_INDEXED_BYTES = 3


class Topic(NamedTuple):
    texts: dict[str, Field]  # the fields that the words come from
    words: frozenset[bytes]
    word_bytes: int


def topic_of(profile: Profile, rules: ToolPolicy) -> Topic | None:
    """None for a call that says too little, or that mentions an amount: its words alone never tell it from another."""
    given = {path: field for path, field in profile.fields.items() if not field.flags & EMPTY}
    if any(field.flags & AMOUNT for field in given.values()):
        return None
    texts = {path: f for path, f in given.items() if f.sketch and ROLES[kind_of(f, path, rules)] is FieldRole.TEXT}
    size = profile.word_bytes
    words = frozenset(f.sketch[at : at + size] for f in texts.values() for at in range(0, len(f.sketch), size))
    return Topic(texts, words, size) if len(words) >= _FEWEST_WORDS else None


def are_apart(one: Topic | None, other: Topic | None) -> bool:
    return bool(one and other and _few(_shared(one, other), len(one.words), len(other.words)))


def _shared(one: Topic, other: Topic) -> int:
    """A profile of an earlier release has shorter fingerprints, and is compared with the start of the other's."""
    size = min(one.word_bytes, other.word_bytes)
    return len({word[:size] for word in one.words} & {word[:size] for word in other.words})


def _few(shared: int, *sizes: int) -> bool:
    return shared <= _MOST_SHARED * min(sizes)


class TopicIndex:
    """Effects by their topic words.

    `near` leaves out only effects that `compare` never finds the same as the call, and finds different when `quiet`.
    That takes topics that are apart, and the same text fields in both calls, so that one of them is reworded.
    """

    def __init__(self) -> None:
        self.size = 0  # of its lists together
        self._by_fields: dict[frozenset[str] | None, list[int]] = {}
        self._by_word: dict[bytes, list[int]] = {}
        self._word_counts: dict[int, int] = {}

    def add(self, slot: int, topic: Topic | None) -> None:
        self._by_fields.setdefault(fields := _plain_fields(topic), []).append(slot)
        self.size += 1
        if topic and fields:
            self._word_counts[slot] = len(topic.words)
            self.size += len(topic.words)
            for word in topic.words:
                self._by_word.setdefault(word[:_INDEXED_BYTES], []).append(slot)

    def near(self, topic: Topic) -> Iterator[int]:
        """A slot may come twice."""
        own, shared = _plain_fields(topic), Counter[int]()
        for fields, slots in self._by_fields.items():
            if fields is None or fields != own:
                yield from slots
        for word in topic.words:
            shared.update(self._by_word.get(word[:_INDEXED_BYTES], ()))
        # Most effects share a common word or none, so each count is judged once for the shortest text that has it.
        shortest = min(self._word_counts.values(), default=0)
        enough = {count for count in set(shared.values()) if not _few(count, len(topic.words), shortest)}
        for slot, count in shared.items():
            if count in enough and not _few(count, len(topic.words), self._word_counts[slot]):
                yield slot


def _plain_fields(topic: Topic | None) -> frozenset[str] | None:
    """None if a field's words could differ while its value counts as equal, as a link's or a token's can."""
    plain = (Kind.TEXT, Kind.VERBATIM, Kind.INTENT)
    if topic is None or any(field.coerced or field.kind not in plain for field in topic.texts.values()):
        return None
    return frozenset(topic.texts)
