"""What the customers ask for, and what goes wrong meanwhile. A seed fixes all of it."""

import random
from dataclasses import dataclass, replace

_TURNS = 6
_STREETS = ("1 Oak Street", "2 Elm Street")

# What happens in a turn, and how often. The first group strikes one request to the provider.
PROVIDER_FAULTS = {"declined": 3, "throttled": 3, "lost before": 2, "lost after": 3, "lands late": 1, "502 after": 1}
EVENTS = {
    "nothing": 24,
    **PROVIDER_FAULTS,
    "crash": 4,
    "regenerate": 4,
    "harmless edit": 2,
    "contradicting edit": 2,
    "repeat": 4,
}
# The provider acts, and its reply lacks a field that the tool reads. This befalls one in twelve untroubled messages.
TOOL_CRASH = "crash inside a tool"
LOST_RESPONSES = frozenset({"lost before", "lost after", "lands late", "502 after"})


@dataclass(frozen=True)
class Wish:
    """One action that a customer wants done once. `name` goes to the provider's books, and never to the fence."""

    name: str
    tool: str
    order: str
    value: int | str


@dataclass(frozen=True)
class Turn:
    """One message. The event strikes the wish at `struck`; `edited` are the wishes of the message after an edit."""

    wishes: tuple[Wish, ...]
    event: str
    struck: int
    edited: tuple[Wish, ...]


def conversation(seed: int, number: int) -> list[Turn]:
    chance, turns = random.Random(f"{seed} {number}"), list[Turn]()
    for place in range(_TURNS):
        name = f"{number}.{place}"
        event = chance.choices(list(EVENTS), list(EVENTS.values()))[0]
        if event == "repeat" and turns:
            wishes = tuple(replace(wish, name=f"{name}.{wish.tool}") for wish in turns[-1].edited)
        else:
            event = "nothing" if event == "repeat" else event
            tools = chance.sample(["refund", "notify", "set_address"], chance.choice([1, 1, 2, 3]))
            wishes = tuple(_wish(chance, name, tool, f"A-{number}") for tool in tools)
        struck, edited = chance.randrange(len(wishes)), list(wishes)
        if event == "lands late" and wishes[struck].tool == "set_address":
            event = "lost before"  # A late write could undo a later one, with or without a fence.
        if event == "nothing" and random.Random(f"{seed} {name}").randrange(12) == 0:
            event = TOOL_CRASH
        if event == "contradicting edit":
            edited[struck] = _contradicted(wishes[struck])
        turns.append(Turn(wishes, event, struck, tuple(edited)))
    return turns


def _wish(chance: random.Random, turn: str, tool: str, order: str) -> Wish:
    values: dict[str, int | str] = {
        "refund": chance.randrange(5, 200),
        "notify": chance.choice(["delay", "refund", "delivery", "invoice"]),
        "set_address": chance.choice(_STREETS),
    }
    return Wish(f"{turn}.{tool}", tool, order, values[tool])


def _contradicted(wish: Wish) -> Wish:
    other = wish.value + 10 if isinstance(wish.value, int) else "9 Ash Lane" if wish.tool == "set_address" else "recall"
    return replace(wish, name=f"{wish.name}.edited", value=other)
