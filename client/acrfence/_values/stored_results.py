"""The format of a tool's stored result: its two writers, and the one reader that takes what either wrote.

Both forms are JSON in which a scalar that JSON lacks is tagged, as in `{"$acrfence1": "decimal", "value": "5.00"}`.
The digit is the format's version. They differ in how they store a record (a dataclass or a pydantic model):

- The declared form is the decorator's, which knows the tool's return type. A record is its fields, with its class's
  bare name under `$acrfence1.class` where that type leaves the class open. Tuples and sets are lists.
- The self-describing form is the adapters', which know no type. A record, enum, tuple or set is
  `{"$acrfence1.kind": "module:qualname", "value": ...}`, and a framework may have put a wrapper around the whole.

Reading imports nothing and unpickles nothing: a class is built only if this process has already loaded it.
"""

import dataclasses
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any
from weakref import WeakValueDictionary

from acrfence._values import decode, encode, exact_json
from acrfence._values.encode import CLASS, KIND, TAG
from acrfence._values.exact_json import Json

# How to build, from its fields, each kind that is no dataclass, model or enum.
Builders = Mapping[str, Callable[..., Any]]

# The wrappers that frameworks put around what a tool returned.
TOOL_MESSAGE = "langchain_core.messages.tool:ToolMessage"
TOOL_RETURN = "pydantic_ai.messages:ToolReturn"
ADK_RESULT = "acrfence.adk.result"
# The field of each wrapper that holds what the tool returned.
_RETURNED = {TOOL_MESSAGE: "content", TOOL_RETURN: "return_value", ADK_RESULT: "result"}
SEND = "langgraph.Send"
# Stands for the call's id in a stored ToolMessage, since a replay is addressed to another call.
THIS_CALL = "$call"

_DEPTH = 40
_PLAIN: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
# Classes defined inside functions, which no module names.
_seen: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Custom:
    """Stands for an instance of one of the kinds in `Builders`."""

    kind: str
    fields: dict[str, Any]


def declared_writer(hint: Any) -> Callable[[Any], Json]:
    """What writes the declared form for a tool that returns `hint`. It raises Unencodable."""
    named = decode.named_in_result(hint)
    return lambda value: encode.result(value, named=named)


def write(value: Any, swap: Callable[[Any], Any] = lambda each: each) -> Json:
    """The self-describing form. `swap` may put something else in the place of each part. Raises Unencodable."""

    def walk(part: Any, depth: int) -> Json:
        if depth > _DEPTH:
            raise encode.Unencodable(f"it is nested more than {_DEPTH} deep, or contains itself")
        part = swap(part)
        if isinstance(part, Enum):
            return {KIND: _name(type(part)), "value": walk(part.value, depth + 1)}
        if isinstance(part, list):
            return [walk(item, depth + 1) for item in part]
        if type(part) in (tuple, set, frozenset):
            return {KIND: type(part).__name__, "value": walk(list(part), depth + 1)}
        if isinstance(part, Mapping):
            if all(type(key) is str and not key.startswith("$acrfence") for key in part):
                return {key: walk(item, depth + 1) for key, item in part.items()}
            return {KIND: "dict", "value": walk([list(pair) for pair in part.items()], depth + 1)}
        if isinstance(part, Custom):
            return {KIND: part.kind, "value": walk(part.fields, depth + 1)}
        if (fields := encode.members(part)) is not None:
            return {KIND: _name(type(part)), "value": walk(fields, depth + 1)}
        return encode.result(part)

    return walk(value, 0)


def read(stored: Json, hint: Any = None, *, wrapper: str = "", builders: Builders | None = None) -> Any:
    """A stored result of either form. Raises Undecodable.

    With a `hint` (Any, if the tool declares no type) the result has that type, and without one, the types that it
    names. `wrapper` is that of the caller's own framework, which is kept. Another framework's is taken off.
    """
    try:
        name = _kind(stored)
        if hint is not None:
            wanted = name is not None and decode.names_class(hint, _loaded(name))
            return _fit(_as_declared(stored if wanted else _unwrapped(stored, name)), hint)
        if has_fields_of(stored, _loaded(wrapper)):  # A decorated tool returned the wrapper itself.
            stored = _unwrapped(stored, wrapper)
        elif name != wrapper:
            stored = _unwrapped(stored, name)
        return _build(stored, builders or {})
    except Exception as error:  # A user's constructor may raise anything.
        raise decode.Undecodable(type(error).__name__) from error


def read_returned(stored: Json, hint: Any = Any) -> Any:
    """What the tool itself returned, whichever framework ran it. Raises Undecodable."""
    if hint is not Any:
        return read(stored, hint)
    value = read(stored)
    # LangChain has made JSON text of a dict or a list, and no type says so.
    if _kind(stored) == TOOL_MESSAGE and isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def has_fields_of(stored: Json, kind: Any) -> bool:
    """Whether this is a record of that class in the declared form, which need not name it."""
    fields = decode.field_hints(kind) if isinstance(stored, dict) else None
    return fields is not None and stored.keys() - {CLASS} == fields.keys()


def _kind(stored: Json) -> str | None:
    return stored[KIND] if isinstance(stored, dict) and stored.keys() == {KIND, "value"} else None


def _unwrapped(stored: Json, name: str | None) -> Json:
    """What the tool returned, if `stored` is the wrapper `name` in either form."""
    if name is None or name not in _RETURNED:
        return stored
    fields = stored["value"] if _kind(stored) else stored
    returned = fields[_RETURNED[name]]
    # A LangChain tool with an artifact returned the pair.
    return returned if fields.get("artifact") is None else [returned, fields["artifact"]]


def _fit(stored: Json, hint: Any) -> Any:
    try:
        return decode.value(stored, hint)
    except decode.Undecodable:
        if isinstance(stored, str):  # LangChain makes JSON text of a result before its adapter sees it.
            with suppress(ValueError, decode.Undecodable):
                return decode.value(exact_json.loads(stored), hint)
        if decode.is_plain(hint):  # A tool declared `-> dict` may well have returned an error string.
            return decode.value(stored)
        raise


def _as_declared(stored: Json) -> Json:
    """Either form as the declared one."""
    if isinstance(stored, list):
        return [_as_declared(item) for item in stored]
    if not isinstance(stored, dict) or TAG in stored:
        return stored
    if (name := _kind(stored)) is None:
        return {key: _as_declared(item) for key, item in stored.items()}
    value = _as_declared(stored["value"])
    if name == SEND or (name == TOOL_MESSAGE and value["tool_call_id"] == THIS_CALL):
        raise decode.Undecodable("only the LangGraph adapter can address this result")
    if name == "dict":
        return {TAG: "map", "value": value}
    if getattr(_loaded(name), "__pydantic_root_model__", False):
        return value["root"]
    return {**value, CLASS: name.partition(":")[2].rpartition(".")[2]} if isinstance(value, dict) else value


def _build(stored: Json, builders: Builders) -> Any:
    """Either form as the classes that it names in full. A record of any other class becomes its fields."""
    if isinstance(stored, list):
        return [_build(item, builders) for item in stored]
    if not isinstance(stored, dict) or TAG in stored:
        return decode.value(stored)
    if (name := _kind(stored)) is None:
        return {key: _build(item, builders) for key, item in stored.items() if key != CLASS}
    value = _build(stored["value"], builders)
    if name in _PLAIN:
        return _PLAIN[name](value)
    if name in builders:
        return builders[name](**value)
    kind = _loaded(name)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    if encode.is_model(kind):
        return kind.model_construct(**value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        record = object.__new__(kind)
        for field in dataclasses.fields(kind):
            object.__setattr__(record, field.name, value[field.name] if field.name in value else _default(field))
        return record
    return value


def _default(field: "dataclasses.Field[Any]") -> Any:
    """For a field that the class has gained since the result was recorded."""
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise decode.Undecodable(field.name)
    return field.default


def _name(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    _seen[name] = kind
    return name


def _loaded(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # A module's own __getattr__ might import something.
    return found or _seen.get(name)
