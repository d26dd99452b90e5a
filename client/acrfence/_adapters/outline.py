"""What the model can see: one pure function from an outline of a conversation to the lists of a position.

Receipts say what the agent's state remembers. The model may know less, after a filter or a summary, or more, where a
protocol has dropped the receipts. docs/reference/protocol.md gives the rules, and outline-vectors.json beside it has
examples. An outline is plain JSON, and its strings are only ever compared with each other.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict


class Call(TypedDict):
    """A call in a list of messages. `turn` numbers the model's messages, and `id` is empty if the list has no ids."""

    request: str
    turn: int
    id: str
    tool: str
    arguments: str
    # None if nothing answers the call, or only a placeholder that the tool did not write.
    result: Literal["success", "error"] | None
    # The marks under which the fence knows this call's effects.
    marks: NotRequired[Sequence[str]]


class Record(TypedDict):
    """What was saved beside a call's receipt. `turn` goes on counting when messages are removed."""

    request: str
    turn: int
    id: str
    tool: str
    arguments: str
    effects: Sequence[str]
    # Set if this model did not write the call: "agent" for another model's, and "code" for a plain node's.
    by: NotRequired[Literal["agent", "code"]]


class Previous(TypedDict):
    """The last turn, with two lists of its `Sight`."""

    request: str
    turn: int
    dropped: Sequence[str]
    redelivered: Sequence[str]


class Outline(TypedDict):
    # The request that is being answered.
    request: str
    # The calls of the stored history, oldest first; and those of the model's input, if that differs.
    stored: Sequence[Call]
    shown: NotRequired[Sequence[Call]]
    records: Sequence[Record]
    # The requests whose message the model can see, with no summary under it.
    intact: NotRequired[Sequence[str]]
    # A run is starting, and the stored history ends with the request's message.
    starts_over: NotRequired[bool]
    # The turn of the model's answer that stands just before the request's message, if one does.
    follows_turn: NotRequired[int | None]
    # A request whose message has started a run for a second time, and whether the model had finished its answer.
    redelivered: NotRequired[str | None]
    finished: NotRequired[bool]
    # Marks of calls that ran, but whose run ended before the framework had stored them.
    broken_off: NotRequired[Sequence[str]]
    previous: NotRequired[Previous]


class Sight(TypedDict):
    """Members of a position, and `redelivered`: the part of `unreceived` that the next turn's outline needs."""

    seen: list[str]
    failed: list[str]
    unfinished: list[str]
    dropped: list[str]
    hidden: list[str]
    summarised: bool
    unreceived: list[str]
    redelivered: list[str]


def sight(outline: Outline) -> Sight:
    """Where the model's input and the receipts disagree."""
    request, records, stored = outline["request"], outline["records"], outline["stored"]
    shown = outline.get("shown", stored)
    in_stored = pair(records, stored)
    in_shown = in_stored if shown is stored else pair(records, shown)
    previous = outline.get("previous") or Previous(request="", turn=0, dropped=(), redelivered=())
    answered_since = _effects(each for each in records if each["turn"] >= previous["turn"])

    # The agent still holds a receipt that covers the dropped effects, until a later call gets it a new one. Until
    # then each turn must list them again, or the fence would take a repeat of one for deliberate, and run it.
    dropped = [] if answered_since else list(previous["dropped"])
    if outline.get("starts_over"):
        gone = _unmatched(records, in_stored)
        cut_at = min((each["turn"] for each in gone if each["request"] == request), default=None)
        dropped += _effects(each for each in gone if cut_at is not None and each["turn"] >= cut_at)
        # Trimming takes the oldest messages. Where an older answer is left and newer turns are gone, it was an edit.
        if (follows := outline.get("follows_turn")) is not None:
            dropped += _effects(each for each in gone if each["turn"] > follows)

    # When a message is delivered again, its earlier calls will be made again if the model had finished its answer,
    # or if code made them. A model that was broken off sees its calls in the history, and goes on after them.
    again = (each for each in records if each["request"] == outline.get("redelivered"))
    redelivered = _effects(each for each in again if outline.get("finished") or each.get("by") == "code")
    if not redelivered and previous["request"] == request:
        redelivered = [each for each in previous["redelivered"] if each not in answered_since]

    # A call of this request is hidden if the model's input lacks it. For an earlier request that is ordinary
    # trimming, so such a call counts as lost only if the stored history lacks it too.
    intact = set(outline.get("intact", ()))
    unseen = (each for each in _unmatched(records, _answered(in_shown, shown)) if each["request"] == request)
    hidden = [each for each in _effects(unseen) if each not in dropped]
    earlier = intact - {request}
    lost = _effects(each for each in _unmatched(records, _answered(in_stored, stored)) if each["request"] in earlier)

    marks = _marks(request, stored, shown, set(in_stored.values()))
    return Sight(
        seen=marks["success"],
        failed=marks["error"],
        unfinished=[*marks[None], *(each for each in outline.get("broken_off", ()) if each not in marks[None])],
        dropped=list(dict.fromkeys(dropped)),
        hidden=hidden,
        summarised=bool(hidden) and request not in intact,
        unreceived=list(dict.fromkeys([*(each for each in lost if each not in dropped), *redelivered])),
        redelivered=redelivered,
    )


def pair(wanted: Sequence[Record] | Sequence[Call], calls: Sequence[Call]) -> dict[int, int]:
    """For each wanted call that is among `calls`, its index there. A call stands for one at most.

    Providers reuse ids, a filter may shorten arguments, and a framework may leave the ids out of the model's input.
    """
    pairs: dict[int, int] = {}
    for fields in _LIKENESSES:
        taken, free = set(pairs.values()), dict[tuple[object, ...], list[int]]()
        for at, call in enumerate(calls):
            # A call with an id is found only by that id: a deliberate repeat has the same arguments, and a new id.
            if at not in taken and bool(call["id"]) == ("id" in fields):
                free.setdefault(tuple(map(call.get, fields)), []).append(at)
        for at in reversed(range(len(wanted))):  # Trimming keeps the newest of several that are alike.
            if at not in pairs and (alike := free.get(tuple(map(wanted[at].get, fields)))):
                pairs[at] = alike.pop()
    return pairs


# The fields that two calls must share, closest likeness first.
_LIKENESSES = (
    ("tool", "id", "arguments", "request"),
    ("tool", "id", "arguments"),
    ("tool", "id", "request"),
    ("tool", "arguments", "request"),
    ("tool", "arguments"),
)


def _marks(
    request: str, stored: Sequence[Call], shown: Sequence[Call], recorded: set[int]
) -> dict[str | None, list[str]]:
    """The marks of the calls that have no record, by the result that the model has seen.

    Turns before the newest record are left out: their marks were sent with that call, and its receipt covers them.
    """
    newest = max((stored[at]["turn"] for at in recorded), default=0)
    bare = [call for at, call in enumerate(stored) if call["turn"] >= newest and at not in recorded]
    visible = _answered(pair(bare, shown), shown)
    marks: dict[str | None, list[str]] = {"success": [], "error": [], None: []}
    for at, call in enumerate(bare):
        saw_result = at in visible or call["request"] != request
        marks[call["result"] if saw_result else None] += call.get("marks", ())
    return marks


def _answered(pairs: dict[int, int], calls: Sequence[Call]) -> dict[int, int]:
    return {wanted: at for wanted, at in pairs.items() if calls[at]["result"]}


def _unmatched(records: Sequence[Record], pairs: dict[int, int]) -> list[Record]:
    """This model's records whose effects no paired call stands for. A replay or a notice stands for its effect too.

    Only an effect's newest record counts. A model that sees a timeout, but not the replay after it, would pay again.
    """
    newest = {effect: at for at, each in enumerate(records) if "by" not in each for effect in each["effects"]}
    there = {effect for at in pairs for effect in records[at]["effects"] if at >= newest.get(effect, 0)}
    return [each for each in records if "by" not in each and there.isdisjoint(each["effects"])]


def _effects(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(effect for each in records for effect in each["effects"]))
