"""CEL's operators and functions over JSON: every number is exact, and a string that spells one counts as one."""

import json
import operator
import re
import unicodedata
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

import re2
from celpy.celtypes import BoolType, StringType

from fence.conditions.times import Time, depends_on_zone, on_the_clock_of, read_time
from fence.core import limits
from fence.core.arguments import normalise
from fence.core.deciding.guards import EXACT, is_private
from fence.core.policy.amounts import read_amount


class Stuck(Exception):
    """The condition cannot be worked out for these arguments."""


class Missing(Stuck):
    pass


class Private(Stuck):
    """The condition needs a value of which the fence was sent only a digest."""


def kind_of(value: Any) -> str:
    """Every operator asks this of what it reads, so none of them can mistake a digest for the value."""
    if is_private(value):
        raise Private
    kinds: tuple[tuple[Any, str], ...] = (
        (bool | BoolType, "true or false"), (int | Decimal, "a number"), (str, "text"), (list, "a list"),
        (dict, "an object"),
    )  # fmt: skip
    return next((name for kind, name in kinds if isinstance(value, kind)), "null")


def truth(value: Any) -> BoolType:
    if not isinstance(value, BoolType):
        raise Stuck(f"True or false was needed, and {kind_of(value)} was found.")
    return value


def _amount(value: Any) -> Decimal | None:
    """The library's own integers and strings refuse to meet plain ones, so they are unwrapped first."""
    if isinstance(value, bool | BoolType):
        return None
    return read_amount(int(value) if isinstance(value, int) else value)


def _number(sign: str, value: Any) -> Decimal:
    if (amount := _amount(value)) is None:
        found = "one with too many digits" if kind_of(value) == "a number" else kind_of(value)
        raise Stuck(f"`{sign}` needs a number, and {found} was found.")
    return amount


def _text(name: str, value: Any) -> str:
    if kind_of(value) != "text":
        raise Stuck(f"`{name}` needs text, and {kind_of(value)} was found.")
    return unicodedata.normalize("NFC", str(value))  # An accent has two encodings, and nobody can see which.


def _equal(left: Any, right: Any) -> bool:
    """Two strings are compared as text, so that "007" is not "7", unless both are times. 7 equals "7"."""
    if left is None or right is None:
        return left is right
    kinds = {kind_of(left), kind_of(right)}
    if (times := _times(left, right)) and times[0].has_clock and times[1].has_clock:
        return bool(operator.eq(*_instants("==", *times)))
    if "a number" in kinds:
        return _number("==", left) == _number("==", right)
    if kinds == {"a list"}:
        return len(left) == len(right) and all(map(_equal, left, right))
    if kinds == {"an object"}:
        left, right = ({str(key): value for key, value in side.items()} for side in (left, right))
        return left.keys() == right.keys() and all(_equal(value, right[key]) for key, value in left.items())
    if kinds not in ({"text"}, {"true or false"}):
        raise Stuck(f"`==` cannot compare {kind_of(left)} with {kind_of(right)}.")
    return _text("==", left) == _text("==", right) if kinds == {"text"} else bool(left) == bool(right)


def _ordered(sign: str, test: Callable[[Any, Any], bool], left: Any, right: Any) -> BoolType:
    if times := _times(left, right):
        return BoolType(test(*_instants(sign, *times)))
    if all(kind_of(side) == "text" and not _DIGIT.search(side) for side in (left, right)):
        return BoolType(test(str(left), str(right)))
    return BoolType(test(_number(sign, left), _number(sign, right)))


def _times(left: Any, right: Any) -> tuple[Time, Time] | None:
    """Both sides, if they are two dates or two times of day. Times of day are read in the zone that the rule wrote."""
    if not (isinstance(left, str) and isinstance(right, str) and (first := read_time(str(left)))):
        return None
    second = read_time(str(right))
    if second is None or first.has_date != second.has_date:
        return None
    if first.has_date:
        return first, second
    in_the_rule = first if isinstance(left, StringType) else second  # an argument is a plain `str`
    return on_the_clock_of(in_the_rule, first), on_the_clock_of(in_the_rule, second)


def _instants(sign: str, left: Time, right: Time) -> tuple[datetime, datetime]:
    if depends_on_zone(left, right):
        raise Stuck(f"Only one side of `{sign}` names its time zone, and the answer depends on the other's.")
    return left.at, right.at


def _arithmetic(sign: str, work: Callable[[Decimal, Decimal], Decimal], left: Any, right: Any) -> Decimal:
    try:
        result = work(_number(sign, left), _number(sign, right))
    except DecimalException:
        raise Stuck(f"The result of `{sign}` is out of range.") from None
    # Only a quotient such as 1 / 3, or a product of very fine amounts, has more decimals than an amount may.
    return EXACT.quantize(result, _FINEST) if int(result.as_tuple().exponent) < -limits.AMOUNT_DIGITS else result


def _within(item: Any, container: Any) -> BoolType:
    if not isinstance(container, list | dict):
        raise Stuck(f"`in` needs a list or an object, and {kind_of(container)} was found.")
    stuck = None
    for member in container:
        try:
            if _equal(item, member):
                return BoolType(True)
        except Stuck as error:  # A member of another type matters only if none is equal.
            stuck = error
    if stuck:
        raise stuck
    return BoolType(False)


def index(holder: Any, key: Any, *, named: bool = False) -> Any:
    if (kind_of(holder), kind_of(key)) == ("an object", "text"):
        if str(key) not in holder:
            raise Missing(f"There is no field {json.dumps(key)}." if named else "There is no such field.")
        return holder[str(key)]
    position = None if isinstance(key, str) else _amount(key)
    if not isinstance(holder, list) or position is None or position != int(position):
        raise (Missing if holder is None else Stuck)(f"A field or item was wanted of {kind_of(holder)}.")
    if not 0 <= position < len(holder):
        raise Stuck("The list has no such item.")
    return holder[int(position)]


def _size(value: Any) -> int:
    if kind_of(value) not in ("text", "a list", "an object"):
        raise Stuck(f"`size` needs text, a list or an object, and {kind_of(value)} was found.")
    return len(value)


def _search(name: str, test: Callable[[str, str], Any], text: Any, sought: Any) -> BoolType:
    return BoolType(bool(test(_text(name, text), _text(name, sought))))


_DIGIT = re.compile(r"\d")  # text with one is never ordered as text, or "1.5k" would be less than "900"
_FINEST = Decimal(1).scaleb(-limits.AMOUNT_DIGITS)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SUMS = {"+": EXACT.add, "-": EXACT.subtract, "*": EXACT.multiply, "/": EXACT.divide, "%": EXACT.remainder}
_SEARCHES: dict[str, Callable[[str, str], Any]] = {
    "contains": operator.contains,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "matches": lambda text, pattern: re2.search(pattern, text),
}
OPERATORS: dict[str, Any] = {
    **{f"_{sign}_": partial(_ordered, sign, test) for sign, test in _ORDERS.items()},
    **{f"_{sign}_": partial(_arithmetic, sign, work) for sign, work in _SUMS.items()},
    **{name: partial(_search, name, test) for name, test in _SEARCHES.items()},
    "_==_": lambda left, right: BoolType(_equal(left, right)),
    "_!=_": lambda left, right: BoolType(not _equal(left, right)),
    "_in_": _within,
    "_[_]": index,
    "!_": lambda value: BoolType(not truth(value)),
    "-_": lambda value: EXACT.minus(_number("-", value)),
    "_?_:_": lambda test, left, right: left if truth(test) else right,
    "size": _size,
    "lowerAscii": lambda text: _text("lowerAscii", text).encode().lower().decode(),
    "int": lambda value: _number("int", value).to_integral_value("ROUND_DOWN"),
    "double": partial(_number, "double"),
    "string": lambda value: value if kind_of(value) == "text" else normalise.number(_number("string", value)),
}
