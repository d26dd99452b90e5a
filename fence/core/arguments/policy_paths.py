"""What a tool's policy says about each field, at a cost that does not grow with the number of its paths."""

from functools import lru_cache
from typing import NamedTuple

from fence.core.arguments import paths
from fence.core.arguments.paths import Segment
from fence.core.arguments.roles import Kind
from fence.core.policy import ROLE_LISTS, ToolPolicy

_KINDS = dict(zip(ROLE_LISTS, (Kind.INTENT, Kind.VOLATILE, Kind.TEXT, Kind.ONE_TIME, Kind.REUSABLE), strict=True))
# These stand for any key or index that no path mentions. A path can spell neither.
_OTHER_KEY, _OTHER_INDEX = "\0" * 65, -1


class PolicyRole(NamedTuple):
    """What policy says about one field."""

    kind: Kind | None
    exactly: bool  # it names the field itself, not something that holds it
    in_key: bool  # the field is part of the business key

    @property
    def compared_as(self) -> Kind | None:
        """A business key is intent, unless policy gives it another role."""
        return Kind.INTENT if self.kind is None and self.in_key else self.kind


class _Rule(NamedTuple):
    pattern: str
    kind: Kind | None  # None for a path of `unique_by`


class Place:
    """A place in the arguments, as the policy's paths see it. Keys that no path mentions share one next place."""

    def __init__(self, rules: tuple[_Rule, ...], path: tuple[Segment, ...] = ()) -> None:
        left = {rule: rest for rule in rules if (rest := paths.follow(rule.pattern, path))}
        covering = [rule for rule in left if left[rule].steps == 0]
        roles = [rule for rule in covering if rule.kind is not None]
        best = max(roles, key=lambda rule: paths.precision(rule.pattern), default=None)
        self.role = PolicyRole(best and best.kind, bool(best and not left[best].keys), len(roles) < len(covering))
        # The kinds that policy gives to fields inside this one; None stands for a business key.
        self.inside = frozenset(rule.kind for rule in left if left[rule].steps)
        self._rules, self._path = tuple(left), path
        self._mentioned = {paths.wanted(rule.pattern)[-rest.steps] for rule, rest in left.items() if rest.steps}
        self._next: dict[Segment, Place] = {}

    def step(self, step: Segment) -> "Place":
        if not self._rules or not (self.inside or self.role.exactly):
            return self
        if step is not None and step not in self._mentioned and str(step) not in self._mentioned:
            step = _OTHER_INDEX if isinstance(step, int) else _OTHER_KEY
        if step not in self._next:
            self._next[step] = Place(self._rules, (*self._path, step))
        return self._next[step]

    def at(self, path: str) -> "Place":
        found = self
        for step in paths.steps(path) if self.inside else ():
            found = found.step(step)
        return found

    def member(self, key: str) -> "Place":
        return self.step(paths.shown(key)) if self.inside else self

    def any_element(self) -> "Place":
        """A place that stands for every element of a list. If policy tells them apart, it is a credential's."""
        return _CREDENTIAL if any(str(step).isdigit() for step in self._mentioned) else self.step(_OTHER_INDEX)


_CREDENTIAL = Place((_Rule("*", Kind.ONE_TIME),), (_OTHER_KEY,))


def top(rules: ToolPolicy) -> Place:
    return _top(rules.unique_by, rules.intent, rules.volatile, rules.text, rules.single_use, rules.reusable)


def place(rules: ToolPolicy, path: str) -> Place:
    return top(rules).at(path)


def policy_role(rules: ToolPolicy, path: str) -> PolicyRole:
    return place(rules, path).role


@lru_cache(maxsize=1024)
def _top(unique_by: tuple[str, ...], *lists: tuple[str, ...]) -> Place:
    rules = [_Rule(pattern, _KINDS[role]) for role, listed in zip(ROLE_LISTS, lists, strict=True) for pattern in listed]
    rules += (_Rule(pattern, None) for pattern in unique_by)
    return Place(tuple(rule for rule in rules if paths.wanted(rule.pattern)))
