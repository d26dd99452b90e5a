"""The conditions and limits that stopped a call, in words, from what its verdict recorded."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from console.presenters.calls import one_line
from fence.core.arguments import normalise, paths
from fence.core.deciding.guards import EXACT, amounts_to_state, is_private, problems_in, values_at
from fence.core.jsontext import Json
from fence.core.policy.settings import SCOPES
from fence.core.types import Reason

GUARD_REASONS = {Reason.APPROVAL_REQUIRED, Reason.POLICY_DENIED, Reason.CONDITION_FAILED, Reason.OVER_LIMIT}
_MOST_VALUES = 10
_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


@dataclass(frozen=True)
class Guard:
    heading: str
    rule: str  # the condition as it is written, or the limit in words
    is_code: bool
    facts: list[tuple[str, str]]
    problem: str  # why it could not be worked out
    to_state: str = ""  # the path of an amount that an approver must state

    @property
    def in_a_line(self) -> str:
        return " \N{MIDDLE DOT} ".join(filter(None, (self.rule, self.problem, *map(": ".join, self.facts))))


def guards_in(payload: Json) -> list[Guard]:
    """Values come from the payload's masked arguments, so a condition on a secret does not show it."""
    arguments = payload.get("arguments")
    return [*_conditions(payload.get("conditions", ()), arguments), *_limits(payload.get("limits", ()), arguments)]


def _conditions(conditions: list[Json], arguments: Json) -> Iterator[Guard]:
    for condition in conditions:
        if condition["met"] is not False:
            found = "could not be worked out" if condition["met"] is None else "is true of this call"
            facts = [
                (f"args.{path}" if path else "args", value_in_words(arguments, path)) for path in condition["fields"]
            ]
            yield Guard(f"{condition['setting']} {found}", condition["text"], True, facts, condition["problem"])


def _limits(charges: list[Json], arguments: Json) -> Iterator[Guard]:
    for charge in charges:
        per = [] if charge["per"] in SCOPES else [(charge["per"], value_in_words(arguments, charge["per"], skip=1))]
        used, amount, most = (Decimal(charge[name] or 0) for name in ("used", "amount", "max"))
        if problem := "".join(problems_in({"limits": [charge]})):
            read = [(f"args.{charge['sum']}", value_in_words(arguments, charge["sum"]))] if charge["sum"] else []
            path = "".join(amounts_to_state({"limits": [charge]}))
            room = max(Decimal(0), EXACT.subtract(most, used))
            left = [("Left when it was stopped", normalise.number(room))] if path else []
            facts = read + per + left
            yield Guard("A limit could not be worked out", limit_in_words(charge), False, facts, problem, path)
        if charge["exceeded"]:
            over = EXACT.subtract(EXACT.add(used, amount), most)
            adds = "This call adds, as a reviewer stated" if charge.get("stated") else "This call adds"
            figures = {"Used when it was stopped": used, adds: amount, "Over the limit by": over}
            facts = [(name, normalise.number(figure)) for name, figure in figures.items()]
            yield Guard("The call would go over a limit", limit_in_words(charge), False, per + facts, "")


def limit_in_words(limit: Json) -> str:
    """As in "At most 5000 of amount for transfer, per thread, in any 24 hours"."""
    most = normalise.number(limit["max"])
    calls = "call" if most == "1" else "calls"
    counted = f"{most} of {limit['sum']} for" if limit["sum"] else f"{most} {calls} of"
    per = "in the whole tenant" if limit["per"] == "tenant" else f"per {limit['per'].removeprefix('args.')}"
    period = f", in any {period_in_words(limit['within'])}" if limit["within"] else ""
    return f"At most {counted} {limit['entry']}, {per}{period}"


def period_in_words(seconds: int) -> str:
    count, unit = next((seconds // length, unit) for length, unit in _UNITS if seconds % length == 0)
    return unit if count == 1 else f"{count} {unit}s"


def value_in_words(arguments: Json, path: str, skip: int = 0) -> str:
    found = list(islice(values_at(arguments, paths.steps(path)[skip:]), _MOST_VALUES + 1))
    shown = list(map(_one_value, found[:_MOST_VALUES]))
    return ", ".join(shown + ["\N{HORIZONTAL ELLIPSIS}"] * (len(found) > _MOST_VALUES)) or "[]"


def _one_value(value: Json) -> str:
    return "not given" if value is None else "private" if is_private(value) else one_line(value)
