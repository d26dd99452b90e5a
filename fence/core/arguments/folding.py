"""Cutting arguments into a bounded number of fields. What does not fit is folded into one field for each subtree."""

import re
from collections import deque
from collections.abc import Iterable
from functools import reduce
from itertools import islice
from typing import NamedTuple

from fence.core import limits
from fence.core.arguments import normalise, paths, schemas
from fence.core.arguments.field_names import INTENT_HINTS, SECRET_HINTS, Hint, read_name
from fence.core.arguments.policy_paths import Place
from fence.core.arguments.roles import Kind
from fence.core.arguments.walk import Node, leaves
from fence.core.jsontext import Json

# Distinct names analysed in one fold. Past this, only names like a credential's are, as many again.
_NAMES = 2_000
_LIKE_A_CREDENTIAL = re.compile(r"token|otp|code", re.IGNORECASE)


class Part(NamedTuple):
    """A piece of the arguments that becomes one field of the profile, with what the tool's schema says of it."""

    node: Node
    schema: schemas.Branches = ()


class Unreadable(ValueError):
    """Policy names more fields of a call than a profile can hold, so its rule could not be applied."""


def cut(arguments: dict[str, Json], schema: Json, named: Place) -> list[Part]:
    """The scalars, empty containers and subtrees to fold. What policy names, from `named` down, is not folded."""
    parts = _by_size(arguments, schema)
    if not named.inside:
        return parts
    kept, room = [], limits.NAMED_FIELDS
    places = [(part, reduce(Place.step, paths.steps(part.node.path), named)) for part in parts]
    # Rules that stop a call come first, so that looser ones cannot use up their room.
    queue = deque(sorted(places, key=lambda place: not _stops_calls(*place)))
    while queue:
        part, place = queue.popleft()
        value, needed = part.node.value, _stops_calls(part, place)
        if not (isinstance(value, dict | list) and value and (needed or place.inside)):
            kept.append(part)
        elif len(value) <= room:
            room -= len(value)
            if part.node.path == "*":
                part, place = Part(Node.root(value), _top_schema(schema)), named
            inner = _members(part, schema) if isinstance(value, dict) else _elements(part, schema)
            queue.extendleft((each, place.step(paths.steps(each.node.path)[-1])) for each in reversed(inner))
        elif needed:
            raise Unreadable(
                f"Policy's `unique_by` or `single_use` names fields inside `{part.node.path}`, but the call has more "
                f"than the limit of {limits.NAMED_FIELDS} values there. Nothing ran. Split the call."
            )
        else:
            kept.append(part)  # a difference inside it is unsure
    return kept


def _stops_calls(part: Part, place: Place) -> bool:
    """Whether a business key or a one-time credential would be lost if this part were folded."""
    if place.role.kind is Kind.ONE_TIME or not place.inside.isdisjoint((None, Kind.ONE_TIME)):
        return True
    # A key that is too large for any profile is folded in every call alike, and so still matches.
    return place.role.in_key and next(islice(leaves(part.node.value), limits.PROFILE_FIELDS, None), None) is None


def _top_schema(schema: Json) -> schemas.Branches:
    return schemas.resolve(schema, [schema]) if schema else ()


def _by_size(arguments: dict[str, Json], schema: Json) -> list[Part]:
    """Breadth first, so that shallow fields stay whole."""
    parts: list[Part] = []
    if len(arguments) > limits.PROFILE_FIELDS:
        keys = sorted(arguments, key=lambda key: (len(key), key))
        kept = limits.PROFILE_FIELDS // 2
        parts.append(Part(Node.root({key: arguments[key] for key in keys[kept:]}, "*")))
        arguments = {key: arguments[key] for key in keys[:kept]}
    room = limits.PROFILE_FIELDS - len(arguments)
    queue = deque(_members(Part(Node.root(arguments), _top_schema(schema)), schema))
    while queue:
        part = queue.popleft()
        value = part.node.value
        if isinstance(value, dict) and 0 < len(value) <= room + 1:
            queue.extend(_members(part, schema))
        elif isinstance(value, list) and value and _fits(value, room + 1):
            queue.extend(_elements(part, schema))
        else:
            parts.append(part)
            continue
        room -= len(value) - 1
    return parts


def _members(part: Part, root: Json) -> list[Part]:
    return [Part(node, schemas.member(root, part.schema, node.name)) for node in part.node.sorted_children()]


def _elements(part: Part, root: Json) -> list[Part]:
    """A list's description stands for each element that has none of its own."""
    description = schemas.setting(part.schema, "description")
    inherited = ({"description": description},) if isinstance(description, str) else ()
    return [Part(node, schemas.element(root, part.schema, int(node.key)) + inherited) for node in part.node.children()]


def _fits(items: list[Json], room: int) -> bool:
    return len(items) <= room and sum(len(item) if isinstance(item, dict | list) else 1 for item in items) <= room


class Fold:
    """A subtree's two forms, whole and intent alone, and the fields in it that are named like secrets.

    Stored profiles hold fingerprints of these forms, in which lists are literal. A change would hide earlier effects.
    """

    def __init__(self, top: Node, room: int) -> None:
        self.secrets: list[Node] = []
        self._room = room
        self._names: dict[str, tuple[Hint, str]] = {}  # each with its hint, and as it is written in a form
        self._whole: list[str] = []
        self._intent: list[str] = []
        self._add(Node.root(top.value, "" if top.path == "*" else top.path, top.name), read_name(top.name).hint)
        self.whole = "f" + "".join(self._whole)
        self.intent = "i" + "".join(self._intent if len(self._names) < _NAMES else ())

    def _name(self, name: str) -> tuple[Hint, str]:
        written = f"k{len(name)}:{name}"
        if len(self._names) >= _NAMES and (len(self._names) >= 2 * _NAMES or not _LIKE_A_CREDENTIAL.search(name)):
            return Hint.TEXT, written
        return self._names.setdefault(name, (read_name(name).hint, written))

    def _add(self, node: Node, hint: Hint) -> None:
        """Adds an object or a list. A scalar gets no node unless it is a secret, since a fold may hold very many."""
        whole, intent, names = self._whole, self._intent, self._names
        keyed = isinstance(node.value, dict)
        whole.append("{" if keyed else "[")
        members: Iterable[tuple[Json, Json]] = sorted(node.value.items()) if keyed else enumerate(node.value)
        for key, value in members:
            before = len(intent)
            if keyed:
                hint, written = names.get(key) or self._name(key)
                whole.append(written)
            if isinstance(value, (dict, list)):
                self._add(node.child(key), hint)
            else:
                form = normalise.exact(value, hint)
                form = f"{len(form)}:{form}"
                whole.append(form)
                if hint in INTENT_HINTS:
                    if value is not None and value != "":
                        intent.append(form)
                elif hint in SECRET_HINTS and len(self.secrets) < self._room:
                    secret = node.child(key)
                    self.secrets.append(Node.root(value, secret.path, secret.name, secret.siblings))
            if keyed and len(intent) > before:
                intent.append(written)
        whole.append("}" if keyed else "]")
