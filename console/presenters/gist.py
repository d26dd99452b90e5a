"""A call in a line: who it is for and how much, then the rest. Arguments arrive here already masked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from console.presenters.calls import shorten, written
from fence.core import limits
from fence.core.arguments.compare import FieldRole, field_roles, leaves
from fence.core.arguments.field_names import Hint, read_name, vocabulary
from fence.core.arguments.paths import steps
from fence.core.arguments.profile import profile_call
from fence.core.deciding.guards import is_private
from fence.core.jsontext import Json
from fence.core.policy import Policy
from fence.core.wording.messages import abridge

_MOST_FIELDS = 3
_VALUE_CHARACTERS = 48
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_DOT = " \N{MIDDLE DOT} "
# Words for the other party, from the most certain to the least.
_PAYEES = (
    vocabulary("to payee recipient recipients beneficiary destination creditor receiver"),
    vocabulary("vendor supplier counterparty customer iban"),
    vocabulary("account email phone"),
)
_NOT_THE_PAYEE = vocabulary("from source sender payer debtor reply date type country currency amount balance")
_SUMS = (vocabulary("amount amt total sum payout"), vocabulary("price cost cents usd eur gbp dollars"))
_NOT_THE_SUM = vocabulary("fee tax tip discount shipping max min limit id")
_FIGURE = re.compile(r'"?\D{0,4}\d[\d.,]{0,30}\D{0,4}')

_Field = tuple[str, Json]


class Difference(NamedTuple):
    """A field that tells a call from the like ones that are listed with it."""

    path: str
    value: str
    at: int  # the first character in which the value differs from the most similar one

    def __str__(self) -> str:
        return f"{self.path}: {self._excerpt(_VALUE_CHARACTERS)}"

    @property
    def in_short(self) -> str:
        """In 34 characters: the field's last name, and the part of its value that differs."""
        name = shorten(self.path.rpartition(".")[2], 10)
        return f"{name}: {self._excerpt(32 - len(name))}"

    def _excerpt(self, most: int) -> str:
        if len(self.value) <= most or self.at < most - 6:
            return shorten(self.value, most)
        return shorten(_ELLIPSIS + self.value[min(self.at - 6, len(self.value) - most + 1) :], most)


@dataclass(frozen=True)
class Gist:
    payee: str = ""  # "to: Bob"
    amount: str = ""  # "amount: 500 USD"
    rest: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # of the amount and the payee, without their names: "500 USD", "Bob"
    apart: tuple[Difference, ...] = ()

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.payee, self.amount, *map(str, self.apart), *self.rest)))

    @property
    def without_amount(self) -> str:
        return ", ".join(filter(None, (self.payee, *self.rest)))

    @property
    def differences(self) -> str:
        return ", ".join(difference.in_short for difference in self.apart)

    @property
    def lines(self) -> tuple[str, str]:
        """For a narrow place. The amount and what sets the call apart each start a line, so neither is cut off."""
        first = _DOT.join(self.values) if len(self.values) == 2 else self.amount or self.payee
        if first and self.apart:
            return first, self.differences
        head, *tail = [*filter(None, (first, self.differences)), *self.rest] or [""]
        return head, ", ".join(tail)


def gists_of(calls: Iterable[tuple[str, Json]], policy: Policy) -> list[Gist]:
    """For calls that are listed together, each a tool and its arguments.

    Two payments of 500 to Acme would read alike, so each also gets the fields that tell it apart, such as its IBAN.
    """
    listed = list(calls)
    gists = [gist_of(tool, arguments, policy) for tool, arguments in listed]
    alike: dict[tuple[str, str, str], list[int]] = {}
    for number, (tool, arguments) in enumerate(listed):
        if isinstance(arguments, dict):
            alike.setdefault((tool, gists[number].payee, gists[number].amount), []).append(number)
    for numbers in (numbers for numbers in alike.values() if len(numbers) > 1):
        fields = [{path: written(value) for path, value in _telling(*listed[number], policy)} for number in numbers]
        for number, own in zip(numbers, fields, strict=True):
            apart = _differences(own, fields)
            named = tuple(f"{difference.path}: " for difference in apart)
            rest = tuple(field for field in gists[number].rest if not field.startswith(named))
            gists[number] = replace(gists[number], apart=apart, rest=rest)
    return gists


def _differences(own: dict[str, str], others: list[dict[str, str]]) -> tuple[Difference, ...]:
    """The first few fields of `own` that each tell it from some of the `others`."""
    found = []
    for path, value in own.items():
        if unlike := [other.get(path, "") for other in others if other.get(path) != value]:
            found.append(Difference(path, value, max(_shared_start(value, other) for other in unlike)))
            others = [other for other in others if other.get(path) == value]
    return tuple(found[:_MOST_FIELDS])


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def names_payee_or_amount(path: str) -> bool:
    return _rank(path, _PAYEES, _NOT_THE_PAYEE) is not None or _rank(path, _SUMS, _NOT_THE_SUM) is not None


def brief(tool: str, arguments: Json, policy: Policy) -> str:
    """What a call does, without its references and credentials: "to: Bob, amount: 500"."""
    return str(gist_of(tool, arguments, policy))


def gist_of(tool: str, arguments: Json, policy: Policy) -> Gist:
    if not isinstance(arguments, dict):
        return Gist(rest=("arguments erased",))
    given = [field for field in islice(leaves(arguments), limits.PROFILE_FIELDS) if _is_shown(field[1])]
    amount = _best([field for field in given if _FIGURE.fullmatch(written(field[1]))], _SUMS, _NOT_THE_SUM)
    payee = _best([field for field in given if field is not amount], _PAYEES, _NOT_THE_PAYEE)
    currency = amount and _currency_of(amount[0], given)
    named = [field[0] for field in (payee, amount, currency) if field]
    telling = _telling(tool, abridge(arguments, 3), policy)
    others = [field for field in telling if field[0] not in named and not _is_hidden(field[1])]
    room = _MOST_FIELDS - bool(payee) - bool(amount)
    figure = amount and _value(amount).strip('"') + (f" {shorten(written(currency[1]), 8)}" if currency else "")
    return Gist(
        _shown(payee) if payee else "",
        f"{amount[0]}: {figure}" if amount else "",
        (*map(_shown, others[:room]), *([_ELLIPSIS] if len(others) > room else [])),
        tuple(filter(None, (figure, payee and _value(payee)))),
    )


def _best(fields: list[_Field], names: tuple[frozenset[str], ...], never: frozenset[str]) -> _Field | None:
    ranked = [(rank, number) for number, (path, _) in enumerate(fields) if (rank := _rank(path, names, never))]
    return fields[min(ranked)[1]] if ranked else None


def _rank(path: str, names: tuple[frozenset[str], ...], never: frozenset[str]) -> tuple[int, int, int] | None:
    """Lowest for the path with a word from the earliest of `names`, then the fewest other words, then fewest steps.

    So `beneficiary.name` comes before `beneficiary.iban`, and an order's `total` before a line's.
    """
    read = [read_name(step) for step in steps(path) if isinstance(step, str)]
    # In the middle of a name, as in `end_to_end_id`, "to" names nobody.
    said = {word for name in read for word in name.words if word != "to" or "to" not in name.words[1:-1]}
    sureness = next((rank for rank, wanted in enumerate(names) if said & wanted), None)
    if sureness is None or said & never or read[-1].hint not in (Hint.PLAIN, Hint.AMOUNT, Hint.LABEL):
        return None
    return sureness, len(said - names[sureness] - {"name"}), len(steps(path))


def _currency_of(amount: str, fields: list[_Field]) -> _Field | None:
    """The only currency that stands beside the amount."""
    beside = [field for field in fields if steps(field[0])[:-1] == steps(amount)[:-1]]
    found = [field for field in beside if "currency" in read_name(str(steps(field[0])[-1])).words]
    return found[0] if len(found) == 1 else None


def _telling(tool: str, arguments: dict[str, Json], policy: Policy) -> list[_Field]:
    """The fields that are intent, then those that are text. A masked card is one: its mask tells it from another."""
    roles = field_roles(profile_call(tool, arguments, None, bytes(32)), policy.for_tool(tool))
    fields = [field for field in islice(leaves(arguments), limits.PROFILE_FIELDS) if _has_value(field[1])]
    wanted = (FieldRole.INTENT, FieldRole.TEXT)
    return [field for role in wanted for field in fields if roles.get(field[0], FieldRole.INTENT) is role]


def _shown(field: _Field) -> str:
    return f"{field[0]}: {_value(field)}"


def _value(field: _Field) -> str:
    return shorten(written(field[1]), _VALUE_CHARACTERS)


def _is_shown(value: Json) -> bool:
    return _has_value(value) and not _is_hidden(value) and not isinstance(value, bool)


def _has_value(value: Json) -> bool:
    return value not in (None, [], {}) and not (isinstance(value, str) and not value.strip(" "))


def _is_hidden(value: Json) -> bool:
    return is_private(value) or (isinstance(value, str) and value.startswith("[secret:") and value.endswith("]"))
