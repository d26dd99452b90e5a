"""The settings of a policy's entry, and the check of each. What passes is kept as plain JSON."""

import re
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple

from fence.core import limits
from fence.core.jsontext import Json

ROLE_LISTS = ("intent", "volatile", "text", "single_use", "reusable")
CHOICES = {
    "errors": ("unknown", "refusals", "failed"),
    "twins": ("hold", "allow"),
    "approval": ("never", "always"),
    "forks": ("ignore", "agent", "caller", "review", "deny"),  # from the most lenient to the strictest
}
CONDITIONS = ("deny_when", "approve_when")
SCOPES = ("thread", "agent", "tenant")
_NUMERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_A_LIMIT = '{"sum": "amount", "max": 5000, "per": "thread"}'
SWITCHES = ("read_only", "retry_safe", "idempotent", "checks")


class ErrorRule(NamedTuple):
    """An item of `failed_when`. Each part that is given must fit."""

    type: str | None = None
    status: int | None = None
    text: str | None = None


class Limit(NamedTuple):
    """An item of `limits`. All the tools that its entry matches share it."""

    entry: str
    max: Decimal
    sum: str = ""  # a field path; with none, effects are counted
    per: str = "tenant"  # one of SCOPES, or `args.` and a field path
    within: int | None = None
    over: str = "hold"

    @property
    def counter(self) -> str:
        """Names what is counted. A limit keeps its charges through any edit that leaves this the same."""
        return repr((self.entry, self.sum, self.per))


def as_amount(value: Json) -> Decimal | None:
    """A number, or a string that spells one, exactly. None for anything else, and for an absurd number of digits."""
    spelt = isinstance(value, str) and len(value) <= 4 * limits.AMOUNT_DIGITS and _NUMERAL.fullmatch(value.strip())
    if not spelt and (isinstance(value, bool) or not isinstance(value, int | float | Decimal)):
        return None
    amount = Decimal(str(value) if isinstance(value, float) else value)
    exponent = amount.as_tuple().exponent
    fits = isinstance(exponent, int) and exponent >= -limits.AMOUNT_DIGITS and amount.adjusted() < limits.AMOUNT_DIGITS
    return amount if fits else None


class InvalidPolicy(ValueError):
    """A mistake in a policy. `place` is the way to it from the top of the document."""

    def __init__(self, place: tuple[str | int, ...], problem: str) -> None:
        self.place, self.problem = place, problem
        where = ".".join(ascii(part)[1:-1] if isinstance(part, str) else str(part) for part in place)
        super().__init__(f"{where or 'The policy'}: {problem}")


def parse_entry(place: tuple[str, ...], name: object, rules: Json, settings: tuple[str, ...]) -> dict[str, Any]:
    if not is_name(name):
        raise InvalidPolicy(
            place, f"a tool's name is 1 to {limits.NAME_CHARACTERS} printable characters, with no space at either end."
        )
    if not isinstance(rules, dict):
        raise InvalidPolicy(place, 'expected an object of rules, such as {"read_only": true}.')
    check_names(place, rules, settings)
    parsed: dict[str, Any] = {key: _parse_setting((*place, key), key, value) for key, value in rules.items()}
    roles: dict[str, str] = {}
    for role in ROLE_LISTS:
        for path in parsed.get(role, ()):
            if roles.setdefault(path, role) != role:
                raise InvalidPolicy((*place, role), f"{path!r} is also in {roles[path]}. Give a field one role.")
    return parsed


def _parse_setting(place: tuple[str, ...], key: str, value: Json) -> object:
    if key in CHOICES:
        if value not in CHOICES[key]:
            raise InvalidPolicy(place, f"{value!a} is not allowed. {_suggest(value, CHOICES[key])}")
    elif key in SWITCHES:
        if not isinstance(value, bool):
            raise InvalidPolicy(place, f"expected true or false, without quotes, not {value!a}.")
    elif key in ("window", "key_lasts"):
        _check_seconds(place, value)
    elif key in CONDITIONS:
        return _parse_condition(place, value)
    elif key == "limits":
        if not isinstance(value, list) or len(value) > limits.POLICY_LIMITS:
            raise InvalidPolicy(place, f"expected a list of at most {limits.POLICY_LIMITS}, such as [{_A_LIMIT}].")
        return tuple(_parse_limit((*place, index), limit) for index, limit in enumerate(value))
    elif key == "failed_when":
        return _parse_error_rules(place, value)
    else:
        return _parse_paths(place, value)
    return value


def _check_seconds(place: tuple[str | int, ...], value: Json) -> None:
    if type(value) is not int or not 0 < value <= limits.LONGEST_WINDOW_SECONDS:
        raise InvalidPolicy(place, f"expected a whole number of seconds, such as 3600 for an hour, not {value!a}.")


def _parse_condition(place: tuple[str, ...], value: Json) -> str:
    """Only its form. `fence.conditions` checks what it says."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str) or not 0 < len(value.strip()) <= limits.CONDITION_CHARACTERS:
        most = limits.CONDITION_CHARACTERS
        raise InvalidPolicy(place, f'expected a condition of at most {most} characters, such as "args.amount > 1000".')
    return value.strip()


def _parse_limit(place: tuple[str | int, ...], limit: Json) -> dict[str, Any]:
    if not isinstance(limit, dict):
        raise InvalidPolicy(place, f"expected a limit such as {_A_LIMIT}.")
    check_names(place, limit, Limit._fields[1:])
    most = as_amount(limit.get("max"))
    if most is None or most < 0 or ("sum" not in limit and most != int(most)):
        wanted = "a number" if "sum" in limit else "a whole number"
        raise InvalidPolicy((*place, "max"), f"expected {wanted} of 0 or more, with no commas or currency sign.")
    if "sum" in limit and not is_name(limit["sum"]):
        raise InvalidPolicy((*place, "sum"), 'expected the path of the field to add up, such as "amount".')
    per = limit.get("per", "tenant")
    if per not in SCOPES and not (is_name(per) and re.match(r"args[.\[].", per)):
        raise InvalidPolicy((*place, "per"), "expected thread, agent, tenant, or a field as in args.customer_id.")
    if "within" in limit:
        _check_seconds((*place, "within"), limit["within"])
    if limit.get("over", "hold") not in ("hold", "block"):
        raise InvalidPolicy((*place, "over"), "expected hold or block.")
    # A fraction is kept as text, which every format and reader leaves exact.
    return limit | {"max": int(most) if most == int(most) and most < 2**53 else format(most, "f")}


def _parse_error_rules(place: tuple[str, ...], value: Json) -> tuple[dict[str, Any], ...]:
    if not isinstance(value, list):
        raise InvalidPolicy(place, 'expected a list such as [{"type": "CardError"}, {"status": 409}].')
    if len(value) > limits.POLICY_FIELDS:
        raise InvalidPolicy(place, f"more than the limit of {limits.POLICY_FIELDS} rules.")
    for index, rule in enumerate(value):
        if not isinstance(rule, dict) or not rule:
            raise InvalidPolicy((*place, index), 'expected a `type`, a `status` or a `text`, as in {"status": 409}.')
        check_names((*place, index), rule, ErrorRule._fields)
        for part, given in rule.items():
            if part == "status" and not (type(given) is int and 100 <= given <= 599):
                raise InvalidPolicy((*place, index, part), f"expected an HTTP status such as 409, not {given!a}.")
            if part != "status" and not is_name(given):
                problem = f"expected 1 to {limits.NAME_CHARACTERS} characters on one line, with no space at either end."
                raise InvalidPolicy((*place, index, part), problem)
    return tuple(value)


def _parse_paths(place: tuple[str, ...], value: Json) -> tuple[str, ...]:
    if not isinstance(value, list):
        example = value if is_name(value) else "order_id"
        raise InvalidPolicy(place, f'expected a list of field paths, such as ["{example}"].')
    if len(value) > limits.POLICY_FIELDS:
        raise InvalidPolicy(place, f"more than the limit of {limits.POLICY_FIELDS} fields.")
    for index, path in enumerate(value):
        if not is_name(path):
            raise InvalidPolicy((*place, index), f'expected a field path such as "payee.account", not {path!a}.')
    return tuple(dict.fromkeys(value))


def is_name(value: object) -> bool:
    return (
        isinstance(value, str)
        and 0 < len(value) <= limits.NAME_CHARACTERS
        and value.isprintable()
        and value == value.strip()
    )


def check_names(place: tuple[str | int, ...], given: Mapping[Any, Json], known: tuple[str, ...]) -> None:
    for name in given:
        if name not in known:
            raise InvalidPolicy((*place, str(name)), f"unknown setting. {_suggest(name, known)}")


def _suggest(given: object, known: tuple[str, ...]) -> str:
    close = get_close_matches(str(given)[:80].lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(known)}."
