"""What stops a call whatever its thread has done: a pause, its tool's conditions, and limits."""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Context, Decimal
from fnmatch import fnmatchcase
from functools import reduce
from hashlib import blake2b

from fence.core import jsontext, limits
from fence.core.arguments import normalise, paths
from fence.core.arguments.paths import Segment
from fence.core.arguments.profile import EMPTY, Profile
from fence.core.jsontext import Json
from fence.core.policy import Limit, ToolPolicy
from fence.core.policy.amounts import read_amount
from fence.core.policy.settings import CONDITIONS, SCOPES, as_amount
from fence.core.types import Call, Charge, Decision, Ground, Reason, Verdict

# Wide enough that no sum of amounts is rounded.
EXACT = Context(prec=5 * limits.AMOUNT_DIGITS)

_PRIVATE_DIGEST = re.compile(r"private[0-9]+:[0-9a-f]{32}")


def applies_to(pattern: str, name: str) -> bool:
    """Whether a tool or an agent is the one that `pattern` names, or one that it matches as a glob."""
    return pattern == name or fnmatchcase(name, pattern)


def is_paused(tool: str, paused: Iterable[str]) -> bool:
    """`paused` has the names and globs of the pauses over an agent. An empty one stands for every tool."""
    return any(not pattern or applies_to(pattern, tool) for pattern in paused)


def is_private(value: Json) -> bool:
    """Whether this is the digest that a client sends in place of a `private` argument."""
    return isinstance(value, str) and _PRIVATE_DIGEST.fullmatch(value) is not None


def private_problem(path: str) -> str:
    return f"{f'`{path}`' if path else 'A field'} is private, so the fence has only its digest and cannot read it."


def field_of(limit: Limit) -> str:
    """The path of the field for each of whose values a limit is kept. Empty for a thread, an agent or the tenant."""
    return "" if limit.per in SCOPES else limit.per.removeprefix("args").removeprefix(".")


def charges_of(arguments: Json, rules: ToolPolicy, key: bytes, profile: Profile | None = None) -> tuple[Charge, ...]:
    return tuple(charge_of(arguments, limit, key, profile) for limit in rules.limits)


def charge_of(arguments: Json, limit: Limit, key: bytes, profile: Profile | None = None) -> Charge:
    charge = _summed(arguments, limit, key) if limit.sum else Charge(limit, Decimal(1))
    if not (field := field_of(limit)):
        return charge
    charge = charge._replace(fingerprint=_fingerprint(profile, field) if profile else "")
    found = list(values_at(arguments, paths.steps(field)))
    if len(found) != 1 or found[0] in (None, "") or isinstance(found[0], dict):
        # Such calls share one allowance, so that approving them does not make them free.
        return charge._replace(problem=f"{charge.problem} `{limit.per}` is missing, or is not one value.".strip())
    # Another spelling of one customer, such as "C-1 " or "c-1", must not get a fresh allowance.
    number = as_amount(found[0])
    spelling = str(found[0]).strip().casefold() if number is None else normalise.number(number)
    value = blake2b(spelling.encode("utf-8", "surrogatepass"), key=key, digest_size=8, person=b"limit").hexdigest()
    return charge._replace(value=value, private=is_private(found[0]))


def _summed(arguments: Json, limit: Limit, key: bytes) -> Charge:
    steps = paths.steps(limit.sum)
    found = list(values_at(arguments, steps))
    amounts = list(map(read_amount, found))
    if any(map(is_private, found)):
        problem = private_problem(limit.sum)
    elif None in amounts or not (amounts or None in steps):  # an empty list is 0 only where the path expects a list
        problem = f"`{limit.sum}` is missing, or is not a number that can be read in only one way."
    elif any(amount and amount < 0 for amount in amounts):
        problem = f"`{limit.sum}` is negative."
    else:
        return Charge(limit, reduce(EXACT.add, filter(None, amounts), Decimal(0)))
    unread = blake2b(jsontext.dumps(found), key=key, digest_size=8, person=b"amount").hexdigest()
    return Charge(limit, Decimal(0), problem=problem, unread=unread)


def _fingerprint(profile: Profile, path: str) -> str:
    """What a profile keeps of the one value at this path. Unlike the value, it outlives erasure and masking."""
    at_path = (f for name, f in profile.fields.items() if paths.follow(path, paths.steps(name)) == paths.Left(0, 0))
    found = [field for field in at_path if not field.flags & EMPTY]
    return (found[0].loose or found[0].exact).hex() if len(found) == 1 else ""


def with_stated(charges: Iterable[Charge], amounts: Mapping[str, str]) -> tuple[Charge, ...]:
    """Charge what a reviewer stated, by the path of each amount, where the amount could not be read."""
    return tuple(
        c._replace(amount=Decimal(amounts[c.limit.sum]), stated=True) if c.unread and c.limit.sum in amounts else c
        for c in charges
    )


def values_at(value: Json, steps: tuple[Segment, ...]) -> Iterator[Json]:
    """The values at a field path, which may leave out list indexes.

    Each place that lacks the field gives None. A path into a private value gives that value's digest.
    """
    step = steps[0] if steps else None
    if isinstance(value, list):
        if isinstance(step, str) and re.fullmatch("[0-9]{1,9}", step):  # `items.0.price`
            step = int(step)
        if isinstance(step, int):
            yield from values_at(value[step] if step < len(value) else None, steps[1:])
        else:
            yield from (found for item in value for found in values_at(item, steps[1:] if step is None else steps))
    elif not steps or is_private(value):
        yield value
    elif isinstance(value, dict):
        members = value.values() if step is None else [value.get(str(step))]
        yield from (found for member in members for found in values_at(member, steps[1:]))
    else:
        yield None


def is_over(charge: Charge) -> bool:
    has_amount = charge.stated or not charge.unread
    return has_amount and EXACT.add(charge.used or 0, charge.amount) > charge.limit.max


def problem_of(charge: Charge) -> str:
    """Why a person must look at a call although it is not known to be over this limit. Empty if there is no reason."""
    # "Kim" and "kim" have two digests. So a call runs only while it would fit if all the values were the same.
    if_all_were_one = charge._replace(used=EXACT.add(charge.used or 0, charge.others))
    if charge.problem or is_over(charge) or not is_over(if_all_were_one):
        return charge.problem
    return f"{private_problem(field_of(charge.limit))} Earlier calls may have had the same value in another spelling."


def until_counted(call: Call, decision: Decision) -> Decision:
    """While a new limit is being given the earlier effects, a new action waits. No review is opened for that."""
    is_new_action = decision.opens_effect or (decision.needs_review and decision.effect is None)
    if is_new_action and any(charge.counting for charge in call.charges):
        return Decision(Verdict.WAIT, Reason.COUNTING)
    return decision


def grounds_of(call: Call) -> Iterator[Ground]:
    """A subject names the rule and the values that it read, so an approval covers neither another rule nor more."""
    if call.paused:
        yield Ground(Reason.PAUSED)
    for condition in call.conditions:
        subject = f"{_name_of(condition.text)} {condition.digest}"
        if condition.met is None:
            yield Ground(Reason.CONDITION_FAILED, subject=subject)
        elif condition.met:
            yield Ground(
                Reason.POLICY_DENIED if condition.setting == "deny_when" else Reason.APPROVAL_REQUIRED, None, subject
            )
    for charge in call.charges:
        subject = f"{_name_of(charge.limit)} {_name_of((normalise.number(charge.amount), charge.value))}"
        if is_over(charge):
            yield Ground(Reason.OVER_LIMIT, subject=f"{charge.limit.over} {subject}")
        if charge.unread:  # named by what was written, so that it is the same ground once the amount is stated
            yield Ground(Reason.CONDITION_FAILED, subject=f"{_name_of(charge.limit)} {charge.unread}{charge.value}")
        elif problem_of(charge):
            yield Ground(Reason.CONDITION_FAILED, subject=subject)


def describe(call: Call) -> dict[str, Json]:
    """The conditions and limits as they were worked out, for the verdict's payload. Values stay in its arguments."""
    conditions = [
        {"setting": c.setting, "text": c.text, "met": c.met, "problem": c.problem, "fields": c.fields}
        for c in call.conditions
    ]
    charges = list(map(_describe_charge, call.charges))
    return {name: found for name, found in (("conditions", conditions), ("limits", charges)) if found}


def _describe_charge(charge: Charge) -> dict[str, Json]:
    usual = {"amount": charge.amount, "used": charge.used, "problem": problem_of(charge), "exceeded": is_over(charge)}
    rare = {"unread": bool(charge.unread), "stated": charge.stated, "others": charge.others}
    return charge.limit._asdict() | usual | {name: value for name, value in rare.items() if value}


def problems_in(described: Mapping[str, Json]) -> list[str]:
    """Why rules could not be applied, from what `describe` gave. They quote none of the call's values."""
    rules = (*described.get("conditions", ()), *described.get("limits", ()))
    return list(dict.fromkeys(rule["problem"] for rule in rules if rule["problem"] and not rule.get("stated")))


def amounts_to_state(described: Mapping[str, Json]) -> list[str]:
    """The paths of the amounts that an approval of this call must state."""
    unread = (limit for limit in described.get("limits", ()) if limit.get("unread") and not limit.get("stated"))
    return list(dict.fromkeys(limit["sum"] for limit in unread))


def amounts_stated(described: Mapping[str, Json]) -> dict[str, str]:
    """Those that an earlier approval of this call stated."""
    stated = (limit for limit in described.get("limits", ()) if limit.get("stated"))
    return {limit["sum"]: normalise.number(limit["amount"]) for limit in stated}


def as_recorded(charges: Iterable[Charge], described: Mapping[str, Json]) -> Iterator[Charge]:
    """Give charges what their verdict recorded: the amounts that were stated, and what each limit had used."""
    known = {(c["entry"], c["sum"], c["per"], c["within"]): c for c in described.get("limits", ())}
    for charge in with_stated(charges, amounts_stated(described)):
        limit = charge.limit
        then = known.get((limit.entry, limit.sum, limit.per, limit.within), {})
        used, others = then.get("used"), Decimal(then.get("others", 0))
        yield charge if used is None else charge._replace(used=Decimal(used), others=others)


def is_in_force(ground: Ground, rules: ToolPolicy) -> bool:
    """Whether the condition or limit behind one of these grounds is still among the rules, unchanged."""
    names = {_name_of(rule) for rule in (*(getattr(rules, setting) for setting in CONDITIONS), *rules.limits)}
    return not names.isdisjoint(ground.subject.split())


def _name_of(rule: object) -> str:
    return blake2b(ascii(rule).encode(), digest_size=8).hexdigest()
