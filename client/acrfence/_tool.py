"""A function seen as a tool: its name, its arguments as JSON, its schema and its declared result."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import uuid4

from acrfence._errors import AlreadyDone, InvalidArguments, ResultUnavailable
from acrfence._protocol.call import Verdict
from acrfence._values import decode, encode, exact_json, schema, stored_results
from acrfence._values.exact_json import Json

_NAME_CHARACTERS = 256


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A {what}'s name must be a string, not {type(name).__name__}.")
    if not 0 < len(name) <= _NAME_CHARACTERS or any(c < " " or "\x7f" <= c <= "\x9f" for c in name):
        raise ValueError(f"A {what}'s name must have 1 to {_NAME_CHARACTERS} characters, and no control characters.")
    return name


class Tool:
    """A function under `@fence.tool`. Raises TypeError for one that cannot be fenced with these options."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        exclude: Collection[str] = (),
        identity: Collection[str] | None = None,
    ) -> None:
        self.function, self._signature = function, inspect.signature(function)
        self._target = _innermost(function)
        parameters = self._signature.parameters
        first = next(iter(parameters), None)
        self._receiver = first if first in ("self", "cls") else None
        self._identity = (identity,) if isinstance(identity, str) else tuple(identity or ())
        self._excluded = {exclude} if isinstance(exclude, str) else set(exclude)
        self.name = check_name("tool", self._default_name() if name is None else name)
        bodies = (function, self._target, type(function).__call__)
        if any(inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body) for body in bodies):
            raise TypeError(f"{self.name} is a generator, so it has no single result to record. Return a list instead.")
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self.is_method = first == "self"
        self._rest = next((name for name, p in parameters.items() if p.kind is p.VAR_KEYWORD), None)
        if (unknown := self._excluded - set(parameters)) and not self._rest:
            raise TypeError(f"exclude= names {sorted(unknown)}, which {self.name} does not take.")
        # A bound method, such as `account.charge`, has no `self` in its signature.
        self._bound_to = next((each.__self__ for each in (function, self._target) if inspect.ismethod(each)), None)
        if self._identity and self._receiver is None and self._bound_to is None:
            raise TypeError(f"identity= names attributes of self, but {self.name} is not a method.")
        if identity is None and (self.is_method or not isinstance(self._bound_to, type | None)):
            raise TypeError(
                f"{self.name} is a method, so say what tells one of its objects from another, as in "
                'identity=["account_id"]. If it makes no difference which object acts, say identity=[].'
            )
        if self._receiver:
            self._excluded.add(self._receiver)
        self._attested = {name: p for name, p in parameters.items() if name not in self._excluded}
        annotations = [self._signature.return_annotation, *(p.annotation for p in parameters.values())]
        self._local_names = _local_types(self._target) if any(isinstance(a, str) for a in annotations) else {}

    def _default_name(self) -> str:
        if not hasattr(self.function, "__name__"):
            raise TypeError("This callable has no name of its own. Give one with name=.")
        owner = getattr(self.function, "__qualname__", "").split(".")[-2:-1]
        in_class = owner and owner != ["<locals>"]  # Email.send and Sms.send are different tools.
        return f"{owner[0]}.{self.function.__name__}" if in_class else self.function.__name__

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        """Resolved at the first call, when the classes that the annotations name have been defined."""
        annotations = {name: parameter.annotation for name, parameter in self._signature.parameters.items()}
        annotations["return"] = self._signature.return_annotation
        scope = getattr(self._target, "__globals__", None) or getattr(type(self._target).__call__, "__globals__", {})
        return {
            name: Any if hint is inspect.Parameter.empty else decode.resolve(hint, scope, self._local_names)
            for name, hint in annotations.items()
        }

    @functools.cached_property
    def schema(self) -> bytes:
        parameters = list(self._attested.values())
        return exact_json.dumps(schema.of_parameters(parameters, self._hints, inspect.getdoc(self._target) or ""))

    @functools.cached_property
    def encode_result(self) -> Callable[[Any], Json]:
        return stored_results.declared_writer(self._hints["return"])

    @functools.cached_property
    def _encoders(self) -> dict[str, Callable[[str, Any], Json]]:
        return {
            name: functools.partial(encode.argument, named=decode.named_in_argument(self._hints[name]))
            for name in self._attested
        }

    def not_taken(self, names: Iterable[str]) -> str | None:
        """The first of these that is no argument of the tool. `**kwargs` takes any name but its own."""
        for name in names:
            parameter = self._signature.parameters.get(name)
            if name == self._rest or name == self._receiver or (parameter is None and not self._rest):
                return name
        return None

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str | None = None) -> inspect.BoundArguments:
        """The parameter `key` may be left out, since the fence fills it."""
        try:
            signature = self._signature
            if key and key in signature.parameters and key not in signature.bind_partial(*args, **kwargs).arguments:
                kwargs = {**kwargs, key: None}
            return signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None

    def fill_key(self, bound: inspect.BoundArguments, key: str | None, value: str | None) -> None:
        """Without a `value` from the fence, the caller's own stays, and if it gave none, a random one is made."""
        if key is not None:
            named = key in self._signature.parameters or self._rest is None
            holder = bound.arguments if named else bound.arguments.setdefault(str(self._rest), {})
            holder[key] = value or holder.get(key) or str(uuid4())

    def arguments(self, bound: inspect.BoundArguments, key: str | None = None) -> dict[str, Json]:
        """Defaults are filled in, so that leaving one out and spelling it out are the same call."""
        values: dict[str, Json] = {}
        for name, parameter in self._attested.items():
            to_json = self._encoders[name]
            if name == key:
                if (own := bound.arguments.get(name)) and own != parameter.default:
                    values[name] = str(own)
            elif parameter.kind is parameter.VAR_KEYWORD:
                extra = {
                    each: item for each, item in bound.arguments.get(name, {}).items() if each not in self._excluded
                }
                if clash := extra.keys() & values.keys():
                    raise InvalidArguments(f"The call was not run: {min(clash)!r} names two arguments.")
                values.update({each: to_json(each, item) for each, item in extra.items()})
            elif name in bound.arguments:
                values[name] = to_json(name, bound.arguments[name])
            elif parameter.default is not parameter.empty:
                with suppress(InvalidArguments):  # A sentinel: the same on every call that leaves it out.
                    values[name] = to_json(name, parameter.default)
        receiver = bound.arguments[self._receiver] if self._receiver else self._bound_to
        if self._identity:
            values["self"] = encode.arguments({name: getattr(receiver, name) for name in self._identity})
        elif isinstance(receiver, type) and receiver.__name__ not in self._target.__qualname__.split("."):
            values["self"] = receiver.__name__  # `EuBank.pay` and `UsBank.pay` may be one inherited class method.
        return values

    def revised(self, bound: inspect.BoundArguments, verdict: Verdict) -> inspect.BoundArguments:
        """What to run with: the key is filled in, and a safe retry has the arguments of the first attempt."""
        bound = inspect.BoundArguments(self._signature, bound.arguments.copy())
        if self._rest in bound.arguments:
            bound.arguments[self._rest] = dict(bound.arguments[self._rest])
        self.fill_key(bound, verdict.declared.key, verdict.key)
        if verdict.recorded_arguments is None:
            return bound
        own, parameters, rest = verdict.call.arguments, self._signature.parameters, self._rest
        bound.apply_defaults()
        for name, wanted in verdict.arguments.items():
            if name == verdict.declared.key and not verdict.recorded_arguments.get(name):
                continue
            if name in self._excluded or (name == "self" and name not in parameters):
                continue
            if name in parameters and name != rest:
                holder, hint = bound.arguments, self._hints[name]
                hint = Any if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL else hint
            elif rest:
                holder, hint = bound.arguments[rest], self._hints[rest]
            else:
                raise InvalidArguments(f"{self.name} was not retried: it no longer takes the argument {name!r}.")
            try:
                holder[name] = decode.revise(holder.get(name) if name in own else None, own.get(name), wanted, hint)
            except decode.Undecodable:
                raise InvalidArguments(f"{self.name} was not retried: the recorded {name!r} does not fit it.") from None
        return bound

    def replayed(self, verdict: Verdict) -> Any:
        hint = self._hints["return"]
        if hint is type(None) and verdict.result is None:
            return None
        if verdict.result_unavailable:
            raise verdict.no_result(verdict.result_unavailable)
        try:
            return stored_results.read(verdict.result, hint)
        except decode.Undecodable as error:
            raise verdict.no_result("undecodable") from error

    def returned(self, stored: Json) -> Any:
        """A stored result as the type that the tool declares. Raises Undecodable."""
        return stored_results.read_returned(stored, self._hints["return"])

    def already_done(self, verdict: Verdict) -> AlreadyDone:
        """The exception for a `confirm`."""
        try:
            result, unavailable = self.replayed(verdict), None
        except ResultUnavailable as error:
            result, unavailable = None, error.reason
        return AlreadyDone(
            verdict.message,
            result,
            datetime.fromisoformat(verdict.document["when"]),
            result_unavailable=unavailable,
            effect=verdict.effect,
            effects=verdict.effects,
            receipt=verdict.receipt or "",
        )


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, functools.partial) else function


def _local_types(function: Any) -> dict[str, Any]:
    """The classes local to the scopes that are defining this function, which its string annotations may name."""
    found: dict[str, Any] = {}
    scopes = getattr(function, "__qualname__", "").split(".")[:-1]
    frame: Any = sys._getframe()
    while frame and scopes:
        if frame.f_code.co_name in scopes and frame.f_globals is getattr(function, "__globals__", None):
            found = {**{name: item for name, item in frame.f_locals.items() if isinstance(item, type)}, **found}
        frame = frame.f_back
    return found
