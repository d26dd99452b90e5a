"""The routes that `app` serves. The URL table, the OpenAPI document and the metrics all follow `ROUTES`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.conf import settings

from fence.actions.calls import answer_call
from fence.actions.catch_ups import Wanted, catch_up
from fence.actions.outcomes import CheckResult, Report, record_check, renew_lease, report_outcome
from fence.actions.positions import Position
from fence.actions.receipts import merge_receipts, withdraw_request
from fence.actions.undos import begin_undo
from fence.actions.verdicts import CallRequest
from fence.actors import Attested
from fence.api.agent import bodies, replies
from fence.api.agent.reading import Body
from fence.api.fields import Shape
from fence.core import limits
from fence.core.arguments import paths
from fence.core.outcomes import Cause
from fence.core.policy import Declared
from fence.core.secrets.contexts import context_of
from fence.core.types import OnRepeat, State
from fence.ids import parse_id
from fence.vault import vault_of

Reply = dict[str, Any]
_NOTHING_DECLARED = bodies.Declaration()


class Route(NamedTuple):
    path: str  # under /api/v1/; each <str:name> is passed to the handler
    operation_id: str
    body: type[Body]
    reply: type[Shape]
    handler: Callable[..., Reply]  # its docstring is published
    reporting: bool = False  # see `rates.charge`

    @property
    def label(self) -> str:
        """The route's name in the metrics."""
        return self.path.rpartition("/")[2]


def _call(agent: Attested, body: bodies.Call) -> Reply:
    """Ask whether a tool call may run."""
    said = body.declared or _NOTHING_DECLARED
    declared = Declared(
        idempotent=bool(said.idempotent),
        key=paths.child("", said.key) if said.key else "",
        check=bool(said.check),
        errors=said.errors or "",
        key_lasts=said.key_lasts,
        undo=bool(said.undo),
    )
    request = CallRequest(
        thread=body.thread,
        tool=body.tool,
        arguments=body.arguments,
        position=_position(body.position),
        schema=body.json_schema,
        context=context_of(body.context, vault_of(agent.tenant_id).fingerprint_key),
        declared=declared,
        settle=_settle(said.settle),
        trial=bool(body.trial),
        on_repeat=body.on_repeat or OnRepeat.CONFIRM,
        repeat=body.repeat,
        own_key=body.own_key,
    )
    return answer_call(agent, request) | _trial(body)


def _trial(body: bodies.Call | bodies.CatchUp) -> Reply:
    """A request that claims a trial is answered only in observe mode."""
    return {"trial_seconds": limits.TRIAL_SECONDS} if body.trial else {}


def _position(sent: bodies.SentPosition) -> Position:
    fields = sent.given()
    fields["path"] = [(step.turn, step.call) for step in sent.path or ()]
    return Position(**fields)


def _settle(seconds: float | None) -> float:
    return limits.SETTLE_SECONDS if seconds is None else seconds


def _catch_up(agent: Attested, body: bodies.CatchUp) -> Reply:
    """Get back the effects that the caller's model cannot see, each with a receipt."""
    switches = {name: bool(getattr(body, name)) for name in ("marked", "any_rule", "final", "trial")}
    wanted = Wanted(body.requests, body.tools, checks=body.checks or {}, idempotent=body.idempotent or (), **switches)
    return catch_up(agent, body.thread, _position(body.position), wanted) | _trial(body)


def _merge(agent: Attested, body: bodies.Merge) -> Reply:
    """Get one receipt that stands for all of these."""
    return {"receipt": merge_receipts(agent, body.thread, body.receipts)}


def _withdraw(agent: Attested, body: bodies.Withdrawal) -> Reply:
    """Take back a call whose reply never came, and for which nothing was run."""
    withdraw_request(agent, body.thread, body.body_sha256)
    return {"withdrawn": True}


def _undo(agent: Attested, body: bodies.Undo) -> Reply:
    """After a `hold undoing`, get the permit for the next undo. The reply is empty if none is due from this caller."""
    return begin_undo(agent, body.thread, body.review)


def _check(agent: Attested, body: bodies.Check, id: str) -> Reply:
    """Say what the provider knows of an unknown effect. A finding that is stale or too early changes nothing."""
    effect_id = parse_id(id, "effect")
    found = CheckResult(body.number, body.happened, body.result, bool(body.result_omitted), _settle(body.settle))
    state, wait = record_check(agent, effect_id, found)
    return {"effect": str(effect_id), "state": state, "settles_in": wait}


def _outcome(agent: Attested, body: bodies.Outcome, id: str) -> Reply:
    """Report what became of a permitted call. A late report still counts; `committed` is final."""
    effect_id = parse_id(id, "effect")
    report = Report(
        receipt=body.receipt,
        outcome=State(body.outcome),
        result=body.result,
        result_omitted=bool(body.result_omitted),
        error=bool(body.error),
        lost_write=bool(body.lost_write),
        context=context_of(body.context, vault_of(agent.tenant_id).fingerprint_key),
        cause=_cause(body.cause) if body.cause else Cause(),
        errors=body.errors or "",
    )
    return {"effect": str(effect_id), "state": report_outcome(agent, effect_id, report)}


def _cause(sent: bodies.Cause) -> Cause:
    fields = sent.given()
    fields["writes"] = sent.writes and sent.writes.given()
    return Cause(**fields)


def _heartbeat(agent: Attested, body: bodies.Heartbeat, id: str) -> Reply:
    """Renew the lease of a running call. A late heartbeat takes it back, unless the effect has been settled."""
    renew_lease(agent, parse_id(id, "effect"), body.receipt)
    return {"lease_seconds": settings.ACRFENCE_LEASE_SECONDS}


ROUTES = (
    Route("calls", "ask", bodies.Call, replies.Answer, _call),
    Route("effects/<str:id>/outcome", "report_outcome", bodies.Outcome, replies.Settled, _outcome, reporting=True),
    Route("effects/<str:id>/heartbeat", "renew_lease", bodies.Heartbeat, replies.Lease, _heartbeat, reporting=True),
    Route("effects/<str:id>/check", "report_check", bodies.Check, replies.Checked, _check, reporting=True),
    Route("catch-ups", "catch_up", bodies.CatchUp, replies.Missed, _catch_up),
    Route("undos", "begin_undo", bodies.Undo, replies.UndoPermit, _undo),
    Route("receipts", "merge_receipts", bodies.Merge, replies.Merged, _merge),
    Route("withdrawals", "withdraw", bodies.Withdrawal, replies.Withdrawn, _withdraw, reporting=True),
)
