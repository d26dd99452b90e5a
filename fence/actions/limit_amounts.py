"""The amount that a reviewer states, for a call whose own amount a limit cannot read."""

from collections.abc import Mapping
from dataclasses import replace
from uuid import UUID

from fence.core.arguments import normalise
from fence.core.deciding import guards
from fence.core.jsontext import Json
from fence.core.policy.amounts import read_amount
from fence.core.types import Call, Decision, Reason
from fence.errors import invalid
from fence.ledger.entries import payloads
from fence.models import Review


def for_approval(review: Review, given: Json) -> dict[str, str]:
    """The amounts, by path, that approving this review charges. `given` is one amount, or an object of them."""
    may_need = any(ground.reason is Reason.CONDITION_FAILED for ground in review.shown())
    described = payloads(review.tenant_id, [review.entry_id]).get(review.entry_id, {}) if may_need else {}
    wanted = guards.amounts_to_state(described)
    if not isinstance(given, Mapping):
        if given is not None and len(wanted) != 1:
            several = f"Give `amount` as an object with one for each of {_listed(wanted)}."
            raise invalid(several if wanted else "This call has no amount to state. Leave `amount` out.")
        given = {} if given is None else {wanted[0]: given}
    if missing := [path for path in wanted if given.get(path) in (None, "")]:
        detail = f"A limit cannot read {_listed(missing)}. To approve the call, state the amount that it really moves."
        raise invalid(detail, "amount_required")
    if given.keys() - wanted:
        raise invalid(f"The amounts to state are: {_listed(wanted) or 'none'}.")
    return guards.amounts_stated(described) | {path: _checked(path, given[path]) for path in wanted}


def as_approved(tenant_id: UUID, call: Call, decision: Decision) -> Call | None:
    """The call with the amounts that its approval states, to be decided again. None if it needs none."""
    if decision.opens_effect and decision.review and any(charge.unread for charge in call.charges):
        amounts = Review.objects.of(tenant_id).values_list("amounts", flat=True).get(id=decision.review.id)
        return replace(call, charges=guards.with_stated(call.charges, amounts))
    return None


def _checked(path: str, written: Json) -> str:
    amount = read_amount(written)
    if amount is None or amount < 0:
        raise invalid(f"State the amount of `{path}` as a number of 0 or more, such as 1500.25.")
    return normalise.number(amount)


def _listed(paths: list[str]) -> str:
    return ", ".join(f"`{path}`" for path in paths)
