"""An index that finds the effects a call might match, without reading the rest of a long thread.

Two calls that both have an anchor field, with other values in it however spelt, are different. An effect is filed
under its shape (which anchors it has) and their values, and a thread lists the shapes that it has seen.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import NamedTuple

from fence.core.arguments.profile import Profile, anchors
from fence.core.policy import ToolPolicy

# Filing an effect under fewer anchors is always correct: it is only found more often than needed.
_ANCHORS_PER_EFFECT = 24
_SHAPES_PER_TOOL = 32

Shapes = Mapping[str, list[list[int]]]  # tool -> the field ids of each shape


class Filing(NamedTuple):
    shape: int  # a digest of the tool and of which anchors the effect is filed under
    match: int  # a digest of all of `marks`
    marks: list[int]  # a digest of each anchor's path and value
    new_shapes: Shapes | None  # the thread's shapes, if this effect adds one


class Probe(NamedTuple):
    shape: int
    match: int | None  # None if the call lacks some of the shape's anchors
    marks: list[int]


def file(profile: Profile, shapes: Shapes) -> Filing:
    """Where to file a new effect. Policy plays no part, so that editing it leaves the index valid."""
    marks, known = _marks(profile), shapes.get(profile.tool, [])
    fields = sorted(marks)[:_ANCHORS_PER_EFFECT]
    if fields not in known and len(known) >= _SHAPES_PER_TOOL:
        fields = []
    values = [marks[field] for field in fields]
    new_shapes = None if fields in known else {**shapes, profile.tool: [*known, fields]}
    return Filing(number(f"{profile.tool}{fields}"), number(str(values)), values, new_shapes)


def probes(profile: Profile, rules: ToolPolicy, shapes: Shapes) -> Iterator[Probe]:
    """What to look up for a call: one probe for each shape of its tool that the thread has seen."""
    # The first releases filed effects by their exact values, under field ids of their own.
    marks = _marks(profile, rules) | {
        number(path): number(path + field.exact.hex()) for path, field in anchors(profile, rules).items()
    }
    for fields in shapes.get(profile.tool, []):
        values = [marks[field] for field in fields if field in marks]
        match = number(str(values)) if len(values) == len(fields) else None
        yield Probe(number(f"{profile.tool}{fields}"), match, values)


def number(text: str) -> int:
    """A digest that fits a signed 64-bit column."""
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest(), signed=True)


def _marks(profile: Profile, rules: ToolPolicy | None = None) -> dict[int, int]:
    return {number(f"~{path}"): number(path + field.gist.hex()) for path, field in anchors(profile, rules).items()}
