"""Making a decision durable, and putting it into words for the caller."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings

from fence.actions import outcomes, review_lifecycle, telling
from fence.actions.positions import Caller, Position
from fence.actors import Attested
from fence.core import jsontext, limits, memory
from fence.core.arguments import match_index
from fence.core.arguments.compare import compare
from fence.core.arguments.profile import Profile
from fence.core.deciding import guards
from fence.core.jsontext import Json
from fence.core.outcomes import settles_in
from fence.core.policy import Declared, Policy, ToolPolicy
from fence.core.ranges import Ranges
from fence.core.recording import as_answered, new_answer, new_effect
from fence.core.secrets.contexts import Context
from fence.core.secrets.credentials import Credential
from fence.core.secrets.survey import Survey
from fence.core.types import (
    NUMBER_BITS,
    Call,
    Charge,
    Condition,
    Decision,
    Effect,
    History,
    OnRepeat,
    Reason,
    State,
    Verdict,
    slot_of,
)
from fence.core.wording.messages import for_user, message_for
from fence.db import sql
from fence.errors import conflict
from fence.ids import new_id
from fence.ledger.call_record import CallRecord
from fence.ledger.entries import Draft, stage
from fence.ledger.kinds import EntryKind
from fence.queries import listings, undos
from fence.store import reads, writes
from fence.store.charges import stage_charges
from fence.store.claims import claims_of, stage_claims
from fence.store.codecs import ThreadRow
from fence.store.traces import stage_secrets
from fence.vault import vault_of


@dataclass(frozen=True, slots=True)
class CallRequest:
    thread: str
    tool: str
    arguments: dict[str, Json]
    position: Position
    schema: dict[str, Json] | None
    context: Context
    declared: Declared
    settle: float  # seconds after an attempt's end from which its check's "it did not happen" counts
    trial: bool  # the client runs its tools when the fence is away, which only observe mode allows
    on_repeat: OnRepeat
    repeat: str | None  # what a model wrote for `acrfence_repeat`
    own_key: str | None  # what the caller wrote for the key that the fence fills


@dataclass(frozen=True, slots=True)
class Reading:
    """A call's arguments, as its tool's rules read them."""

    profile: Profile
    survey: Survey
    kept: bytes  # as JSON, without their credentials
    key: str | None  # the business key
    spends: tuple[Credential, ...]
    has_placeholder: bool
    conditions: tuple[Condition, ...]
    charges: tuple[Charge, ...]


@dataclass(frozen=True, slots=True)
class DecidedCall:
    """A call, what it was decided from, and the decision."""

    caller: Caller
    request: CallRequest
    reading: Reading
    call: Call
    history: History
    decision: Decision
    policy: Policy
    locked: reads.LockedThread
    named: ThreadRow  # the thread that the request names
    answer_id: UUID

    @property
    def agent(self) -> Attested:
        return self.caller.agent

    @property
    def rules(self) -> ToolPolicy:
        return self.policy.for_tool(self.call.tool, self.call.declared)


def record(decided: DecidedCall) -> dict[str, Json]:
    """Write the verdict with its effect, answer and review, and commit. Returns the body of the reply."""
    agent, decision, now, batch = decided.agent, decided.decision, decided.locked.now, sql.Batch()
    entry_id = new_id(now)
    effect_id = new_id(now) if decision.opens_effect else UUID(decision.effect.id) if decision.effect else None
    reply: dict[str, Json] = _reply(decision, effect_id)
    if effect_id is not None and decision.gives_receipt:
        reply |= _give_answer(batch, decided, effect_id, entry_id)

    # Rows are locked in the same order everywhere: the effect (here, or above for a retry), then reviews.
    if effect_id and decision.reason is Reason.OUTCOME_UNKNOWN and not writes.keep_unknown(effect_id, now):
        # The effect was settled after it was read, and so could not close the review that this hold would open.
        raise review_lifecycle.Overtaken
    if decision.clears and not writes.clear([effect.slot for effect in decision.clears]):
        raise review_lifecycle.Overtaken
    review = review_lifecycle.follow(agent, decision, decided.call.profile, decided.named.id, entry_id, now)
    if decision.effect and decision.verdict in (Verdict.REPLAY, Verdict.CONFIRM):
        recalled = decision.covers | Ranges.of([decision.effect.slot])
        review_lifecycle.close_recalled(agent.tenant_id, decided.locked.threads, decided.call, recalled)
    for cleared in decision.clears:
        outcomes.enter_cleared(agent, UUID(cleared.id))
    if decision.verdict in (Verdict.HOLD, Verdict.BLOCK):
        reply |= _why_stopped(decided)
    if review is not None and decision.needs_review:
        reply["review"], reply["review_url"] = str(review.id), listings.review_url(review.id)
        forker = listings.who_may_fork(review, decided.policy)
        reply["may_fork"], reply["caller_may_fork"] = forker == "agent", forker is not None
        reply["may_undo"] = bool(undos.undoable(undos.abandoned_by(review)))
    elif decision.undoes_for:
        reply["review"] = decision.undoes_for.id

    data = entry_data(decided.caller, decided.named, decided.call.tool, decision, decided.history, decided.locked)
    data |= {"effect": effect_id, "review": review.id if review else reply.get("review")}
    data["answer"] = decided.answer_id if decision.gives_receipt else None
    data["settles"] = decision.settles or None
    repeated = (decision.instead_of or decision).effect
    if repeated and memory.standings(decided.call, decided.history).get(repeated.slot) is memory.Standing.FORGOTTEN:
        data["forgotten"] = True
    stage(batch, agent, Draft(EntryKind.VERDICT, data, _payload(decided), _call_record(decided), now, entry_id))
    batch.run_last()
    return reply


def repeat(agent: Attested, earlier: reads.AnswerRow, call: Call, rules: ToolPolicy, now: float) -> dict[str, Json]:
    """The reply to a request body that was answered before, or {} if that answer no longer stands."""
    vault, answer = vault_of(agent.tenant_id), earlier.answer
    effect = reads.effect_at(agent.tenant_id, answer.slot)
    if effect is None:
        detail = "This request was withdrawn, or was answered before the ledger was rolled back. Use a new nonce."
        raise conflict("stale_request", detail)
    if answer.replayed and undos.may_be_undone(effect):
        raise conflict("stale_request", "The effect that answered this request has an undo now. Use a new nonce.")
    answer_id, verdict, reason = UUID(answer.id), Verdict.EXECUTE, earlier.reason
    receipt = vault.receipt(agent.agent_id, answer_id)
    state = State(effect.state).at(now, effect.lease_until.timestamp())
    runs_again = rules.idempotent and reason is Reason.SAFE_RETRY and state is State.COMMITTED and not answer.report
    if answer.notice:
        verdict = Verdict.CONFIRM
        details = telling.of_notice(agent.tenant_id, answer.notice, receipt, now, done=answer.succeeded)
    elif answer.replayed:
        verdict = Verdict.CONFIRM if reason is Reason.REPEAT else Verdict.REPLAY
        differences = compare(reads.open_profile(vault, effect.profile, effect.id), call.profile, rules).differences
        details = {"ignored": [each.path for each in differences], **telling.result_of(agent.tenant_id, effect.id)}
    elif effect.holder == answer_id and (state is State.RUNNING or runs_again):
        # The first reply may never have arrived, so the lease starts afresh.
        if not runs_again and not writes.renew_lease(effect.id):  # reported since it was read
            raise review_lifecycle.Overtaken
        details = _permit(rules, str(effect.filled_key) if effect.filled_key else None)
        if reason is Reason.SETTLING:
            reason, details["settles"] = Reason.SAFE_RETRY, True
        if reason is Reason.SAFE_RETRY:
            details["arguments"] = _recorded_arguments(agent.tenant_id, effect.id, effect.arguments)
    else:
        return {}
    return _reply(Decision(verdict, reason), effect.id) | {"receipt": receipt, **details}


def _reply(decision: Decision, effect_id: UUID | None) -> dict[str, Json]:
    reply: dict[str, Json] = {"verdict": decision.verdict, "reason": decision.reason, "message": message_for(decision)}
    if effect_id is not None:
        reply["effect"] = str(effect_id)
    if decision.settles:
        reply["settles"] = True
    if decision.instead_of:
        reply["observed"] = {"verdict": decision.instead_of.verdict, "reason": decision.instead_of.reason}
    return reply


def _give_answer(batch: sql.Batch, decided: DecidedCall, effect_id: UUID, entry_id: UUID) -> dict[str, Json]:
    """Write the answer behind a receipt, and return the receipt with what goes with it."""
    agent, call, decision, named, now = decided.agent, decided.call, decided.decision, decided.named, decided.locked.now
    carried, thread = memory.carry_on(call, decided.history.thread, decision)
    slot, shapes = decision.effect.slot if decision.effect else slot_of(named.id, named.effects + 1), None
    receipt = decided.caller.vault.receipt(agent.agent_id, decided.answer_id)
    if decision.effect is None:
        key, shapes = _open_effect(batch, decided, effect_id, entry_id, slot, memory.branch(call, carried, thread))
        details = _permit(decided.rules, key)
    elif decision.notice:
        details = telling.of_notice(
            agent.tenant_id, decision.notice, receipt, now, done=decision.reason is Reason.REPEAT
        )
    elif decision.verdict is Verdict.REPLAY:
        details = {"ignored": list(decision.ignored), **telling.result_of(agent.tenant_id, effect_id)}
        if len(decision.covers) > 1:
            details["runs"] = len(decision.covers)
    elif retried := writes.retry(decision.effect, decided.answer_id, now):
        details = _permit(decided.rules, decision.effect.filled_key)
        details["arguments"] = _recorded_arguments(agent.tenant_id, effect_id, retried.arguments)
    else:  # a late report, a heartbeat or a person changed the effect after it was read
        raise review_lifecycle.Overtaken
    if decision.verdict is Verdict.EXECUTE:
        stage_claims(batch, agent.tenant_id, claims_of(slot, decided.reading.key, decided.reading.spends))
    if decision.opens_effect or thread != decided.history.thread:
        writes.stage_thread(batch, named.id, named.effects + decision.opens_effect, thread, shapes)
    answer = new_answer(str(decided.answer_id), slot, call, decision, carried)
    reason = Reason.SETTLING if decision.settles else decision.reason
    writes.stage_answer(batch, agent.tenant_id, named.id, answer, reason, as_answered(call, decision))
    if decision.verdict is Verdict.EXECUTE:
        stage_secrets(batch, agent.tenant_id, decided.answer_id, slot, decided.reading.survey, decided.locked.known)
    return {"receipt": receipt, **details}


def _open_effect(
    batch: sql.Batch, decided: DecidedCall, effect_id: UUID, entry_id: UUID, slot: int, forked: Ranges
) -> tuple[str | None, match_index.Shapes | None]:
    """Returns the key that the fence fills, and the thread's shapes if they change."""
    call, named, now, vault = decided.call, decided.named, decided.locked.now, decided.caller.vault
    if slot >> NUMBER_BITS != named.id:
        raise conflict("thread_full", f"A thread holds at most {2**NUMBER_BITS - 1} effects. Start another.")
    filing, until = match_index.file(call.profile, named.shapes), now + settings.ACRFENCE_LEASE_SECONDS
    # An observed agent's calls run exactly as they were written, with the application's own keys.
    fresh_key = str(uuid4()) if call.declared.key and not decided.locked.observe else ""
    effect = new_effect(str(effect_id), slot, call, decided.decision, now, until, forked, fresh_key)
    writes.stage_effect(
        batch, effect, filing, tenant_id=decided.agent.tenant_id, entry_id=entry_id, holder=decided.answer_id,
        undoable=call.declared.undo,
        profile=vault.encrypt(call.profile.dumps(), "profile", effect_id),
        arguments=vault.encrypt(decided.reading.kept, "arguments", effect_id),
    )  # fmt: skip
    stage_charges(batch, decided.agent.tenant_id, decided.agent.agent_id, named.id, slot, call.charges, now)
    if decided.decision.keeps_key_of:
        writes.stage_key_passed_on(batch, decided.decision.keeps_key_of)
    return effect.filled_key, filing.new_shapes


def _permit(rules: ToolPolicy, key: str | None) -> dict[str, Json]:
    permit: dict[str, Json] = {"lease_seconds": settings.ACRFENCE_LEASE_SECONDS, "errors": rules.errors or "unknown"}
    return permit | {"key": key} if key else permit


def _recorded_arguments(tenant_id: UUID, effect_id: UUID, encrypted: bytes | memoryview | None) -> Json:
    if encrypted is None:
        raise conflict("erased", "The recorded arguments were erased just now. Ask again with a new nonce.")
    return jsontext.loads_stored(vault_of(tenant_id).decrypt(encrypted, "arguments", effect_id))


def _why_stopped(decided: DecidedCall) -> dict[str, Json]:
    decision, tenant_id = decided.decision, decided.agent.tenant_id
    slots = [ground.slot for ground in decision.grounds if ground.slot is not None]
    priors = listings.priors(tenant_id, slots, limits.PRIOR_EFFECTS)
    why: dict[str, Json] = {"prior": list(map(telling.in_brief, priors))}
    why["for_user"] = for_user(decision.reason, decided.call.tool, (prior.tool for prior in priors))
    if decision.reason is Reason.CONDITION_FAILED:
        why["message"] = " ".join([message_for(decision), *guards.problems_in(guards.describe(decided.call))])
    if decision.to_check:
        why["attempt"] = attempt_of(tenant_id, decision.to_check, decided.request.settle, decided.locked.now)
    if decision.reason is Reason.OUTCOME_UNKNOWN and decided.call.opened is not None:
        why["lapsed_permit"] = True
    if decision.reason is Reason.DENIED and decision.denial:
        why["denial_message"] = decision.denial
    return why


def attempt_of(tenant_id: UUID, effect: Effect, settle: float, now: float) -> dict[str, Json]:
    """What a check needs in order to ask the provider about an unknown effect."""
    row = reads.attempt_of(UUID(effect.id))
    return {
        "effect": effect.id,
        "tool": effect.tool,
        "number": row.attempts,
        "arguments": _recorded_arguments(tenant_id, UUID(effect.id), row.arguments),
        "key": effect.filled_key,
        "started": telling.moment(effect.started),
        "settles_in": settles_in(effect.lease_until, settle, now),
    }


def entry_data(
    caller: Caller, named: ThreadRow, tool: str, decision: Decision, history: History, locked: reads.LockedThread
) -> dict[str, Any]:
    basis = decision.instead_of or decision
    ids = {effect.slot: effect.id for effect in history.effects}
    grounds: dict[str, list[str]] = {}
    for ground in basis.grounds:
        grounds.setdefault(ground.reason, []).extend([] if ground.slot is None else [ids[ground.slot]])
    observed = {"verdict": basis.verdict, "reason": basis.reason, "effect": basis.effect and basis.effect.id}
    return {
        "agent": caller.agent.agent_id,
        "thread": str(named.id),
        "thread_name": named.name,
        "tool": tool,
        "verdict": decision.verdict.value,
        "reason": decision.reason.value,
        "policy": locked.policy_id,
        "grounds": grounds or None,
        "observed": observed if decision.instead_of else None,
        "checking": decision.to_check and decision.to_check.id,
    }


def _payload(decided: DecidedCall) -> dict[str, Json]:
    known = decided.locked.known | {credential.fingerprint for credential in decided.reading.spends}
    shown = decided.reading.survey.masked(known)
    # Arguments with nothing to mask were written before the lock was taken, and are not written again under it.
    payload = {"arguments": decided.reading.kept if shown is decided.request.arguments else shown}
    if context := decided.request.context.masked(known):
        payload["context"] = context
    if decided.decision.ignored:
        payload["ignored"] = decided.decision.ignored
    return payload | guards.describe(decided.call)


def _call_record(decided: DecidedCall) -> CallRecord:
    call, few = decided.call, len(decided.call.sightings) <= limits.SIGHTINGS_KEPT
    sightings = call.sightings if few else {d: call.sightings[d] for d in decided.locked.known if d in call.sightings}
    schema = decided.request.schema if decided.decision.needs_review else None
    receipts, extras = list(map(str, decided.caller.presented)), decided.caller.extras(call)
    return CallRecord(receipts, call.complete, call.path, dict(sightings), schema, call.profile.dumps(), extras)
