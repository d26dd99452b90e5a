"""What the application has said about its tools: which errors are harmless, which key to fill, how to check."""

import dataclasses
import inspect
import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, TypedDict, Unpack, get_args

from acrfence._errors import ConfigurationError, OnRepeat
from acrfence._protocol.checks import Check
from acrfence._protocol.undos import Undo, check_undo
from acrfence._values.exact_json import Json

Errors = Literal["refusals", "failed", "unknown"]
ExceptionTypes = type[BaseException] | tuple[type[BaseException], ...]

# Seconds after an attempt ended in which its request may still reach the provider.
DEFAULT_SETTLE = 30


class Options(TypedDict, total=False):
    """What `Fence.tool` and `Fence.declare` can say about a tool."""

    idempotent: bool | None
    not_performed: ExceptionTypes | None
    errors: Errors | None
    key: str | None
    key_lasts: float | None
    check: Check | None
    settle: float | None
    undo: Undo | None
    private: Collection[str] | None
    on_repeat: OnRepeat | None


@dataclasses.dataclass(frozen=True, slots=True)
class Declaration:
    """A tool's `Options`. None leaves one unsaid."""

    idempotent: bool | None = None
    not_performed: ExceptionTypes | None = None
    errors: Errors | None = None
    key: str | None = None
    key_lasts: float | None = None
    check: Check | None = None
    settle: float | None = None
    undo: Undo | None = None
    private: Collection[str] | None = None
    on_repeat: OnRepeat | None = None

    @classmethod
    def checked(cls, **options: Unpack[Options]) -> "Declaration":
        """Raises TypeError or ValueError for options that a user got wrong."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{min(unknown)}= is not an option of a tool.")
        if (private := options.get("private")) is not None:
            options["private"] = (private,) if isinstance(private, str) else tuple(private)
        if isinstance(kinds := options.get("not_performed"), list | set):
            options["not_performed"] = tuple(kinds)
        declaration = cls(**options)
        declaration._validate()
        return declaration

    def _validate(self) -> None:
        if not isinstance(self.idempotent, bool | None):
            raise TypeError(f"idempotent= takes True or False, not {self.idempotent!r}.")
        kinds = self.not_performed if isinstance(self.not_performed, tuple) else (self.not_performed,)
        if self.not_performed is not None and not all(_is_exception_type(kind) for kind in kinds):
            raise TypeError(f"not_performed= takes a tuple of exception classes, not {self.not_performed!r}.")
        if self.errors not in (None, *get_args(Errors)):
            raise ValueError(f"errors= must be 'refusals', 'failed' or 'unknown', not {self.errors!r}.")
        if self.key is not None and not (isinstance(self.key, str) and self.key):
            raise TypeError(f"key= takes the name of a parameter, not {self.key!r}.")
        if not all(isinstance(name, str) for name in self.private or ()):
            raise TypeError(f"private= takes the names of parameters, not {self.private!r}.")
        if self.check is not None and not _takes_an_attempt(self.check):
            raise TypeError(f"check= takes a function whose one argument is an Attempt, not {self.check!r}.")
        if self.undo is not None:
            check_undo(self.undo)
        for name, seconds in (("settle", self.settle), ("key_lasts", self.key_lasts)):
            if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < math.inf):
                raise ValueError(f"{name}= must be a number of seconds that is not negative, not {seconds!r}.")
        check_on_repeat(self.on_repeat)

    def over(self, other: "Declaration") -> "Declaration":
        """These options, and those of `other` where these are unsaid."""
        if other is NOTHING:
            return self
        said = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        said["private"] = (*(self.private or ()), *(other.private or ())) or None  # Nothing makes a field public again.
        return dataclasses.replace(other, **{name: value for name, value in said.items() if value is not None})

    @property
    def parameters(self) -> list[str]:
        """The parameters that this declaration names."""
        return [*([self.key] if self.key else []), *(self.private or ())]

    @property
    def settle_seconds(self) -> float:
        return DEFAULT_SETTLE if self.settle is None else self.settle

    def require_in(self, schema: object, tool: str) -> None:
        """A decorator has checked its function's signature. Of any other tool, only the schema tells."""
        if isinstance(schema, Mapping) and "properties" in schema and not schema.get("additionalProperties"):
            for name in self.parameters:
                if name not in schema["properties"]:
                    raise not_taken(tool, name)

    def as_sent(self) -> dict[str, Json]:
        sent: dict[str, Json] = {"idempotent": True} if self.idempotent else {}
        if self.errors == "unknown":  # The other choices bear only on a report, which has them.
            sent["errors"] = self.errors
        if self.key:
            sent["key"] = self.key
        if self.key_lasts is not None:
            sent["key_lasts"] = int(self.key_lasts)
        if self.check:
            sent |= {"check": True, "settle": self.settle_seconds}
        if self.undo:
            sent["undo"] = True
        return sent


NOTHING = Declaration()


class Declarations:
    """One agent's declarations. A tool's own options come before `declare`, and a later `declare` before an earlier."""

    def __init__(self) -> None:
        self._by_pattern: list[tuple[str, Declaration]] = []
        # What decorators said, so that it also holds when an adapter asks for the tool by name.
        self._by_name: dict[str, Declaration] = {}

    def declare(self, pattern: str, declaration: Declaration) -> None:
        self._by_pattern = [*self._by_pattern, (pattern, declaration)]

    def define(self, tool: str, declaration: Declaration) -> None:
        self._by_name[tool] = declaration

    def of(self, tool: str, own: Declaration | None = None) -> Declaration:
        merged = NOTHING
        for pattern, declaration in self._by_pattern:
            if fnmatchcase(tool, pattern):
                merged = declaration.over(merged)
        own = own or self._by_name.get(tool)
        return own.over(merged) if own else merged

    def for_catch_up(self) -> Mapping[str, Json]:
        """The tools that have a check or are idempotent. A catch-up has no call of theirs to say so."""
        known = {_as_pattern(tool): self.of(tool) for tool in self._by_name.copy()}
        for pattern, declaration in reversed(self._by_pattern):
            known.setdefault(pattern, self.of(pattern).over(declaration))
        return {
            "checks": {pattern: each.settle_seconds for pattern, each in known.items() if each.check},
            "idempotent": [pattern for pattern, each in known.items() if each.idempotent],
        }


def check_on_repeat(choice: OnRepeat | None) -> OnRepeat | None:
    if choice not in (None, *get_args(OnRepeat)):
        raise ConfigurationError(f"on_repeat must be 'confirm', 'replay' or 'run', not {choice!r}.")
    return choice


def not_taken(tool: str, name: str) -> ConfigurationError:
    return ConfigurationError(f"{tool} was not run: it is declared with {name!r}, which it does not take.")


def check_is_method(check: Check | None) -> bool:
    """Whether the check was written in a class, and has yet to be given its `self`."""
    return inspect.isfunction(check) and check.__code__.co_varnames[: check.__code__.co_argcount][:1] == ("self",)


def _takes_an_attempt(check: Check) -> bool:
    try:
        inspect.signature(check).bind(*[None] * (2 if check_is_method(check) else 1))
    except TypeError:
        return False
    return True


def _as_pattern(tool: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in tool)


def _is_exception_type(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)
