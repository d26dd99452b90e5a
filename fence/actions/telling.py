"""What a caller is told of earlier effects: their results, and the notice of a `confirm`."""

from datetime import UTC, datetime
from uuid import UUID

from fence.core import jsontext, limits
from fence.core.jsontext import Json
from fence.core.types import UNDONE, Notice, State
from fence.core.wording import notice_text
from fence.core.wording.messages import abridge
from fence.ledger.entries import timestamp
from fence.queries import listings
from fence.store import reads
from fence.vault import vault_of


def result_of(tenant_id: UUID, effect_id: UUID) -> dict[str, Json]:
    row = reads.result_of(effect_id)
    return opened_result(tenant_id, effect_id, row.result, erased=row.erased)


def opened_result(tenant_id: UUID, effect_id: UUID, encrypted: bytes | None, *, erased: bool) -> dict[str, Json]:
    if encrypted is None:
        return {"result": None, "result_unavailable": "erased" if erased else "omitted"}
    return {"result": jsontext.loads_stored(vault_of(tenant_id).decrypt(encrypted, "result", effect_id))}


def in_brief(prior: listings.Prior) -> dict[str, Json]:
    """An earlier effect, as a model is told of it."""
    shown = {"effect": str(prior.effect), "tool": prior.tool, "arguments": abridge(prior.arguments)}
    return shown | {"state": prior.state, "at": timestamp(prior.at)}


def moment(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))


def of_notice(tenant_id: UUID, notice: Notice, receipt: str, now: float, *, done: bool) -> dict[str, Json]:
    """The members of a `confirm`'s reply. `done` says that the effect which it is about had committed."""
    newest = sorted(notice.slots, reverse=True)
    priors = listings.priors(tenant_id, [notice.about, *newest], limits.PRIOR_EFFECTS)
    about = next(prior for prior in priors if prior.slot == notice.about)
    others = [_earlier(prior, prior.state is State.COMMITTED) for prior in priors if prior is not about]
    value = receipt if notice.needs_value else None
    message = notice_text.message(_earlier(about, done), others, notice.runs, value, now)
    effects = [prior.effect for prior in priors]
    if len(newest) > len(priors):
        effects = listings.effect_ids(tenant_id, [notice.about, *newest[: limits.VIEW_ITEMS - 1]])
    whole = done and notice.runs > 0 and not any(other.undone for other in others)
    told: dict[str, Json] = {"message": message, "done": whole, "when": timestamp(about.at)}
    told |= {"effects": list(map(str, effects)), "prior": list(map(in_brief, priors)), "runs": notice.runs}
    if done:
        told |= result_of(tenant_id, about.effect)
    if value:
        told |= {"repeat": value, "notice": with_result(message, told) if done else message}
    return told


def with_result(message: str, reply: dict[str, Json]) -> str:
    return notice_text.with_result(message, reply["result"], is_kept="result_unavailable" not in reply)


def _earlier(prior: listings.Prior, done: bool) -> notice_text.Earlier:
    return notice_text.Earlier(prior.tool, prior.arguments, prior.at.timestamp(), done, prior.state == UNDONE)
