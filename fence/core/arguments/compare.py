"""Comparing two calls by their profiles. A wrong "same" swallows a real action, so doubt is "unsure"."""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Literal

from fence.core.arguments import paths
from fence.core.arguments.paths import Segment
from fence.core.arguments.policy_paths import place, policy_role
from fence.core.arguments.profile import DEFAULT, DOUBTFUL, EMPTY, FOLDED, Field, Profile, kind_of
from fence.core.arguments.roles import ROLES, FieldRole, Kind
from fence.core.arguments.topics import are_apart, topic_of
from fence.core.arguments.traits import Trait
from fence.core.arguments.walk import leaves
from fence.core.policy import ToolPolicy

__all__ = ["Comparison", "Difference", "FieldRole", "Likeness", "compare", "field_roles", "is_respelt", "leaves"]

Change = Literal["changed", "added", "removed"]

_TOKENS = frozenset({Trait.TOKEN, Trait.BARE_TOKEN, Trait.ACCESS_TOKEN})
# What `compare` may overlook. A denied call stays denied, whatever token it comes back with.
FOR_DENIALS = _TOKENS
# An access token may be refreshed while a call waits for its approval or its safe retry.
FOR_APPROVALS = frozenset({Trait.ACCESS_TOKEN})
# A restored agent fetches a new `token` for the action that it has forgotten.
FOR_FORGOTTEN = frozenset({Trait.BARE_TOKEN})


class Likeness(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    UNSURE = "unsure"


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    role: FieldRole
    change: Change


@dataclass(frozen=True, slots=True)
class Comparison:
    likeness: Likeness
    differences: tuple[Difference, ...] = ()
    ignored: tuple[str, ...] = ()


class _Weight(Enum):
    """What one field says about two calls."""

    EQUAL = auto()
    IGNORED = auto()  # by policy
    GUESSED_AWAY = auto()
    UNSURE = auto()
    DIFFERENT = auto()


def field_roles(profile: Profile, rules: ToolPolicy) -> dict[str, FieldRole]:
    """Each field's role, by the paths that `leaves` gives. A folded subtree has one entry."""
    return {path: ROLES[kind_of(field, path, rules)] for path, field in profile.fields.items()}


def compare(
    recorded: Profile, proposed: Profile, rules: ToolPolicy, *, quiet: bool = False, overlook: Set[Trait] = frozenset()
) -> Comparison:
    """Whether two calls are the same action.

    `quiet` says that the caller is blind, the recorded effect is committed, and there is no sign of a rollback.
    `overlook` holds the kinds of guessed token that may differ; any other might name the target, which makes the calls
    unsure.
    """
    if recorded.tool != proposed.tool:
        return Comparison(Likeness.DIFFERENT)
    old, new = _Side(recorded), _Side(proposed)
    found: list[tuple[Difference, _Weight]] = []
    agreed = False
    for path in sorted(old.given.keys() | new.given.keys()):
        before, after = old.given.get(path), new.given.get(path)
        change: Change = "changed" if before and after else "removed" if before else "added"
        if before and after:
            role, weight = _on_both_sides(path, before, after, rules, overlook)
            agreed = agreed or (weight is _Weight.EQUAL and role in (FieldRole.INTENT, FieldRole.TEXT))
        else:
            role, weight = _on_one_side(path, *((old, new) if before else (new, old)), rules, overlook)
        if weight is not _Weight.EQUAL:
            found.append((Difference(path, role, change), weight))
    found += _cleared(old, new, rules)
    weights = {weight for _, weight in found}
    away = {_Weight.IGNORED, _Weight.GUESSED_AWAY}
    if _Weight.DIFFERENT in weights:
        likeness = Likeness.DIFFERENT
    elif _Weight.UNSURE in weights:
        reworded = any(d.role is FieldRole.TEXT and d.change == "changed" for d, _ in found)
        elsewhere = quiet and reworded and are_apart(topic_of(recorded, rules), topic_of(proposed, rules))
        likeness = Likeness.DIFFERENT if elsewhere else Likeness.UNSURE
    elif _Weight.GUESSED_AWAY in weights and not agreed:
        likeness, away = Likeness.UNSURE, {_Weight.IGNORED}
    else:
        likeness = Likeness.SAME
    return Comparison(likeness, tuple(d for d, _ in found), tuple(d.path for d, weight in found if weight in away))


def is_respelt(recorded: Profile, proposed: Profile, rules: ToolPolicy) -> bool:
    """Whether two calls that are the same action still write a value in two ways, as "Duplicate" and "duplicate"."""
    for path, old in recorded.fields.items():
        new = proposed.fields.get(path)
        counts = ROLES[kind_of(old, path, rules)] in (FieldRole.INTENT, FieldRole.TEXT)
        if new and counts and old.exact != new.exact and not old.flags & new.flags & EMPTY:
            return True
    return False


class _Side:
    def __init__(self, profile: Profile) -> None:
        self.fields = profile.fields
        self.given = {path: field for path, field in profile.fields.items() if not field.flags & EMPTY}

    @cached_property
    def scalars(self) -> dict[tuple[Segment, ...], Field]:
        return {paths.steps(path): field for path, field in self.given.items()}

    @cached_property
    def containers(self) -> dict[tuple[Segment, ...], set[Segment]]:
        """Each object and list that holds something, with its keys or indexes."""
        found: dict[tuple[Segment, ...], set[Segment]] = {}
        for steps in self.scalars:
            for depth in range(len(steps) - 1, -1, -1):
                known = steps[:depth] in found
                found.setdefault(steps[:depth], set()).add(steps[depth])
                if known:
                    break
        return found


def _on_both_sides(
    path: str, old: Field, new: Field, rules: ToolPolicy, overlook: Set[Trait]
) -> tuple[FieldRole, _Weight]:
    by_policy = policy_role(rules, path).compared_as
    kinds = {old.kind, new.kind} if by_policy is None else {by_policy}
    guessed = {ROLES[kind] for kind in kinds}
    # Where the two guesses disagree, the field is not known to be intent.
    role = next(
        role for role in (FieldRole.CREDENTIAL, FieldRole.TEXT, FieldRole.VOLATILE, FieldRole.INTENT) if role in guessed
    )
    if (old.coerced or old.exact) == (new.coerced or new.exact) or old.exact == new.exact:
        return role, _Weight.EQUAL
    if guessed <= {FieldRole.VOLATILE, FieldRole.CREDENTIAL}:
        one_bearer = role is FieldRole.CREDENTIAL and bool(old.sketch) and old.sketch == new.sketch
        doubtful = any(_may_be_target(field, _TOKENS if one_bearer else overlook) for field in (old, new))
        return role, _Weight.IGNORED if by_policy is not None else _Weight.UNSURE if doubtful else _Weight.GUESSED_AWAY
    alike = (old.loose or old.exact) == (new.loose or new.exact)
    if (old.flags | new.flags) & FOLDED:
        firm = role is FieldRole.INTENT and not alike and path != "*" and not _loosened_inside(path, rules)
        return (role, _Weight.DIFFERENT) if firm else (FieldRole.TEXT, _Weight.UNSURE)
    if alike and kinds in ({Kind.TEXT}, {Kind.TITLE}):
        return role, _Weight.EQUAL
    if Kind.LABEL in kinds and role is FieldRole.INTENT and (alike or old.loose == new.exact or old.exact == new.loose):
        return FieldRole.TEXT, _Weight.UNSURE
    respelt = old.gist == new.gist
    return role, _Weight.DIFFERENT if role is FieldRole.INTENT and not respelt else _Weight.UNSURE


def _may_be_target(field: Field, overlook: Set[Trait]) -> bool:
    return bool(field.flags & DOUBTFUL) or (field.trait in _TOKENS and field.trait not in overlook)


def _loosened_inside(path: str, rules: ToolPolicy) -> bool:
    return bool(place(rules, path).inside - {None, Kind.INTENT})


def _on_one_side(
    path: str, side: _Side, other: _Side, rules: ToolPolicy, overlook: Set[Trait]
) -> tuple[FieldRole, _Weight]:
    field = side.given[path]
    by_policy = policy_role(rules, path).compared_as
    role = ROLES[field.kind if by_policy is None else by_policy]
    if role in (FieldRole.VOLATILE, FieldRole.CREDENTIAL):
        doubtful = _may_be_target(field, overlook)
        return role, _Weight.IGNORED if by_policy is not None else _Weight.UNSURE if doubtful else _Weight.GUESSED_AWAY
    if role is FieldRole.INTENT and _conflicts(paths.steps(path), field, side, other):
        return role, _Weight.DIFFERENT
    return role, _Weight.EQUAL if field.flags & DEFAULT else _Weight.UNSURE


def _conflicts(steps: tuple[Segment, ...], field: Field, side: _Side, other: _Side) -> bool:
    """Whether a field that one call lacks is part of a value that both have: a longer list, or another shape."""
    if field.flags & FOLDED or None in other.containers.get((), ()):
        return False
    for depth in range(1, len(steps)):
        holder = steps[:depth]
        if scalar := other.scalars.get(holder):
            # "bob" and ["bob"], or "a, b" and ["a", "b"], may be one value in two shapes; "bob" and ["eve"] are not.
            several = len(side.containers[holder]) > 1
            reshaped = isinstance(steps[depth], int) if several else scalar.exact == field.exact
            return not reshaped and _is_plain(scalar)
        held = other.containers.get(holder)
        if held and isinstance(steps[depth], int) and steps[depth] not in held:
            return all(isinstance(step, int) for step in held)
    return False


def _is_plain(field: Field) -> bool:
    return ROLES[field.kind] is FieldRole.INTENT and not field.flags & FOLDED


def _cleared(old: _Side, new: _Side, rules: ToolPolicy) -> list[tuple[Difference, _Weight]]:
    """A blank is as good as left out, unless it overrides a default, or each call blanks fields of its own."""
    found: list[tuple[Difference, bool]] = []
    sides: tuple[tuple[_Side, _Side, Change], ...] = ((old, new, "removed"), (new, old, "added"))
    for side, other, change in sides:
        for path, field in side.fields.items():
            if not field.flags & EMPTY or (path in other.fields and path not in other.given):
                continue
            role = ROLES[kind_of(field, path, rules)]
            if path in other.given:
                alone = bool(field.flags & DOUBTFUL and other.given[path].flags & DEFAULT)
            else:
                alone = paths.steps(path) not in other.containers
            if alone and role in (FieldRole.INTENT, FieldRole.TEXT):
                found.append((Difference(path, role, change), bool(field.flags & DOUBTFUL)))
    on_each_side = len({difference.change for difference, _ in found}) == 2
    return [(difference, _Weight.UNSURE) for difference, overrides in found if overrides or on_each_side]
