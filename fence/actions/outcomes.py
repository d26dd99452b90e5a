"""What became of an effect: the agent's report, its heartbeats, a lapsed lease, a check, or a person's word."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any
from uuid import UUID

from fence import live
from fence.actions import review_lifecycle
from fence.actions.policy import proposals
from fence.actions.votes import agreed
from fence.actors import Actor, Attested
from fence.core import jsontext, limits
from fence.core.jsontext import Json
from fence.core.outcomes import Cause, after_error, ending_of, reads_as_an_error, settle, settles_in
from fence.core.policy import Declared
from fence.core.secrets.contexts import Context
from fence.core.secrets.masking import secrets_in, survey_value
from fence.core.types import Ending, State
from fence.db import sql
from fence.db.scope import sweep, transaction_for
from fence.errors import Refused, conflict, invalid, not_found
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Role
from fence.models.effects import LAPSED
from fence.queries import listings
from fence.store import reads, writes
from fence.store.charges import stage_return
from fence.store.claims import masked, secrets_of, stage_claims
from fence.store.traces import open_traces, traces_of
from fence.vault import vault_of


@dataclass(frozen=True, slots=True)
class Report:
    receipt: str
    outcome: State
    result: Json
    result_omitted: bool
    error: bool  # the tool raised, and `result` describes the error
    lost_write: bool  # the tool returned, although its last write got no answer
    context: Context
    cause: Cause
    errors: str  # what the agent's code declares of the tool's errors


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What the agent's check learnt from the provider about one attempt."""

    number: int
    happened: bool
    result: Json
    result_omitted: bool
    settle: float


def report_outcome(agent: Attested, effect_id: UUID, report: Report) -> State:
    """Record an agent's report, and return the effect's state after it. Sending a report twice is harmless."""
    vault = vault_of(agent.tenant_id)
    survey, message = (survey_value(value, vault.fingerprint_key) for value in (report.result, report.cause.message))
    secrets, sought = survey.handed_out(), {*survey.sightings, *message.sightings, *report.context.sought}
    with transaction_for(agent.tenant_id):
        effect, answer_id = _lock(agent, effect_id, report.receipt, sought)
        before, (outcome, ending) = State(effect.state), _as_counted(agent, effect, report)
        holder = effect.holder == answer_id
        state = settle(before, outcome, holder=holder, retried=_was_retried(effect))

        # What an unknown outcome returned is kept in case a person finds that it did happen.
        usable = outcome is State.COMMITTED or (outcome is State.UNKNOWN and report.result is not None)
        usable = usable and not (report.result_omitted or report.error)
        successor = _successor_of(agent, effect_id) if (before, state) == (State.FAILED, State.COMMITTED) else None
        if successor:
            state = State.FAILED
            _credit(agent, successor, None if effect.reported else answer_id, report.result, keep=usable)
        commits = state is State.COMMITTED and before is not State.COMMITTED
        replaces = commits or (usable and not effect.has_result and not effect.erased)
        if effect.reported and state is before and not replaces:
            return State.COMMITTED if successor else state  # sent again

        batch = sql.Batch()
        result = vault.encrypt(jsontext.dumps(report.result), "result", effect_id) if usable else None
        writes.stage_report(batch, answer_id, outcome)
        writes.stage_state(batch, effect_id, state, result, set_result=replaces)
        stage_return(batch, effect.slot, before, state)
        if state is State.UNKNOWN and holder and not effect.reported:
            writes.stage_attempt_ended(batch, effect_id, effect.now, ending)
        if state is State.FAILED and before is not state and report.cause.may_pass:
            writes.stage_key_kept(batch, effect_id)
        stage_claims(batch, agent.tenant_id, secrets_of(effect.slot, secrets))
        data = {"agent": agent.agent_id, "thread": str(effect.thread_id), "tool": effect.tool, "effect": effect_id}
        data |= {"answer": answer_id, "outcome": outcome.value, "state": state.value}
        data["counts_as"] = successor and successor.id
        cause = asdict(report.cause).items()
        data["cause"] = {name: value for name, value in cause if (value or value == {}) and name != "message"} or None
        data["ending"] = ending and ending.value
        known, quoted = {*effect.known, *secrets}, open_traces(agent.tenant_id, answer_id, effect.traces)
        shown = {
            "context": report.context.masked(known, quoted),
            "message": message.masked(known, quoted)[: limits.CAUSE_CHARACTERS],
        }
        shown = {name: part for name, part in shown.items() if part}
        payload = None if effect.erased else {"result": survey.masked(known, quoted), **shown}
        entries.stage(batch, agent, entries.Draft(EntryKind.OUTCOME, data, payload, at=effect.now))
        # Only a failure, an undo, or news of an effect that was unknown, can leave a review with nothing to decide.
        was_running = before.at(effect.now, effect.lease_until) is State.RUNNING
        is_undo = effect.slot < 0
        if state is not before and (state is State.FAILED or is_undo or not was_running):
            batch.run()
            review_lifecycle.close_about(Effect(tenant_id=agent.tenant_id, slot=effect.slot, state=state))
        else:
            batch.run_last()
        if State.UNKNOWN in (state, before):
            _announce(agent.tenant_id)
        return State.COMMITTED if successor else state


def _was_retried(row: Any) -> bool:
    """Whether an earlier attempt is still in doubt. An undo gets a new attempt only once the last has failed."""
    return bool(row.attempts > 1 and row.slot > 0)


def _as_counted(agent: Attested, effect: Any, report: Report) -> tuple[State, Ending | None]:
    """The outcome by the tool's rules and, if that is unknown, how the attempt ended."""
    returned = report.outcome is State.COMMITTED and report.lost_write
    if report.outcome is not State.UNKNOWN and not returned:
        return report.outcome, None
    policy = listings.policy_by_id(agent.tenant_id, effect.policy_id).for_agent(agent.name)
    rules = policy.for_tool(effect.tool, Declared(errors=report.errors))
    if report.error and after_error(report.cause, rules) is State.FAILED:
        return State.FAILED, None
    returned = returned and not reads_as_an_error(report.result)
    ending = ending_of(report.cause, raised=report.error, returned=returned, retried=effect.attempts > 1)
    return State.UNKNOWN, None if ending is Ending.OWN and rules.errors == "unknown" else ending


def enter_cleared(agent: Attested, effect_id: UUID) -> None:
    """Enter that an attempt was failed on a model's word. Call it in the transaction that failed it."""
    effect = Effect.objects.of(agent.tenant_id).only(*listings.EFFECT_SUMMARY).get(id=effect_id)
    entries.append(agent, EntryKind.RESOLUTION, _subject(effect) | {"source": "model"}, {})
    review_lifecycle.close_about(effect)
    _announce(agent.tenant_id)


def _successor_of(agent: Attested, failed_id: UUID) -> Effect | None:
    """The later effect that kept a failed one's key, locked. The target does the two as one action."""
    effects = Effect.objects.of(agent.tenant_id)
    key = effects.filter(id=failed_id, may_land=False).values_list("filled_key", flat=True).first()
    if key is None:
        return None
    later = effects.filter(id__gt=failed_id, filled_key=key).exclude(state=State.FAILED)
    return later.select_for_update(no_key=True).order_by("id").first()


def _credit(agent: Attested, successor: Effect, answer_id: UUID | None, result: Json, *, keep: bool) -> None:
    """Count a failed attempt's late success as its successor's, and let the attempt's receipt stand for that."""
    if answer_id:
        writes.remember_too(agent.tenant_id, answer_id, successor.slot)
    if successor.state != State.COMMITTED:
        _settle_by(agent, "earlier_attempt", successor, State.COMMITTED, {"result": result}, keep=keep)


def record_check(agent: Attested, effect_id: UUID, found: CheckResult) -> tuple[State, float]:
    """Returns the effect's state, and how long "it did not happen" must still wait before it counts."""
    with transaction_for(agent.tenant_id):
        row = reads.lock_effect(agent, effect_id, None, ())
        if row is None or not row.own:
            raise not_found("effect")
        if not listings.policy_by_id(agent.tenant_id, row.policy_id).for_agent(agent.name).for_tool(row.tool).checks:
            raise Refused(403, "checks_forbidden", "Policy says `checks: false`, so a person must resolve this.")
        state = State(row.state).at(row.now, row.lease_until)
        if state is not State.UNKNOWN or (found.number != row.attempts and not found.happened):
            return state, 0
        if not found.happened and (wait := settles_in(row.lease_until, found.settle, row.now)):
            return state, wait
        outcome = State.COMMITTED if found.happened else State.FAILED
        effect = Effect.objects.of(agent.tenant_id).get(id=effect_id)
        _settle_by(
            agent, "check", effect, outcome, {"result": found.result}, keep=found.happened and not found.result_omitted
        )
        return outcome, 0


def give_back(agent: Attested, effect_id: UUID, answer_id: UUID) -> None:
    """Void a permit that its agent never received. Call it inside a transaction."""
    row = reads.lock_effect(agent, effect_id, answer_id, ())
    if row.reported:
        return
    state = settle(State(row.state), State.FAILED, holder=row.holder == answer_id, retried=_was_retried(row))
    batch = sql.Batch()
    writes.stage_report(batch, answer_id, State.FAILED)
    batch.run()
    if state != row.state:
        _settle_by(agent, "withdrawal", Effect.objects.of(agent.tenant_id).get(id=effect_id), state, {}, keep=False)


def renew_lease(agent: Attested, effect_id: UUID, receipt: str) -> None:
    """A heartbeat. A late one takes the lease back, unless the effect has been settled or given a new permit."""
    with transaction_for(agent.tenant_id):
        row, answer_id = _lock(agent, effect_id, receipt, ())
        state = State(row.state).at(row.now, row.lease_until)
        # A committed effect of an idempotent tool may be running again.
        settled = state is State.FAILED or (state is State.COMMITTED and row.attempts == 1)
        if row.holder != answer_id or row.reported or settled:
            raise conflict("lease_lapsed", "This permit's lease has ended. Report the outcome when it is known.")
        if state is State.UNKNOWN:
            effect = Effect.objects.of(agent.tenant_id).get(id=effect_id)
            _settle_by(agent, "heartbeat", effect, State.RUNNING, {}, keep=False)
        writes.renew_lease(effect_id)


def _lock(agent: Attested, effect_id: UUID, receipt: str, sought: Iterable[str]) -> tuple[Any, UUID]:
    """The effect's row, and the id of the answer that permitted this agent to run it."""
    answer_id = vault_of(agent.tenant_id).read_receipt(agent.agent_id, receipt)
    effect = reads.lock_effect(agent, effect_id, answer_id, sought)
    if effect is None:
        raise not_found("effect")
    if answer_id is None or not effect.permitted:
        raise invalid("The receipt is not this agent's permit to run this effect.", "invalid_receipt")
    return effect, answer_id


def resolve_effect(actor: Actor, effect_id: str | UUID, outcome: State, result: Json, note: str) -> State:
    """Record what a person found at the target. Returns the effect's state, unchanged if a second must agree."""
    actor.require(Role.REVIEWER, "resolve an effect")
    with transaction_for(actor.tenant_id):
        effect = lock_for(actor, effect_id)
        check_resolvable(effect, outcome)
        about = _subject(effect) | {"state": None}  # a first vote settles nothing
        if outcome is State.FAILED and not agreed(actor, failure_of(effect), about, note):
            return effect.state_now()
        resolve(actor, effect, outcome, result, note)
        return outcome


def lock_for(actor: Actor, effect_id: str | UUID) -> Effect:
    return listings.one(Effect.objects.of(actor.tenant_id).select_for_update(no_key=True), effect_id, "effect")


def failure_of(effect: Effect) -> str:
    """What two people must agree on before an attempt counts as failed, since that lets the call run again."""
    return f"failed {effect.id} {effect.attempts}"


def check_resolvable(effect: Effect, outcome: State) -> None:
    state = effect.state_now()
    if state in (State.COMMITTED, outcome):
        raise conflict("already_settled", f"The effect is already {state}.")
    if state is State.RUNNING and outcome is State.FAILED:
        raise conflict("still_running", "The effect is still running. Wait for its report, or for its lease to lapse.")


def resolve(actor: Actor, effect: Effect, outcome: State, result: Json, note: str) -> None:
    """Settle a locked effect."""
    keep = outcome is State.COMMITTED and result is not None
    _settle_by(actor, None, effect, outcome, {"result": result, "note": note}, keep=keep)
    if outcome is State.FAILED and not effect.is_undo:
        proposals.learn_from_failure(actor, effect)


def _settle_by(
    actor: Actor | Attested, source: str | None, effect: Effect, outcome: State, words: dict[str, Json], *, keep: bool
) -> None:
    """`source` names what settled it, unless a person did. `keep` makes the result in `words` the one to replay."""
    vault, batch, result = vault_of(actor.tenant_id), sql.Batch(), words.get("result")
    stage_return(batch, effect.slot, State(effect.state), outcome)
    effect.state, effect.ending = outcome, None
    effect.may_land = outcome is State.FAILED and effect.filled_key is not None
    if keep and effect.arguments is not None:
        effect.result = vault.encrypt(jsontext.dumps(result), "result", effect.id)
    effect.save(update_fields=["state", "result", "may_land", "ending"])
    stage_claims(batch, actor.tenant_id, secrets_of(effect.slot, secrets_in(result, vault.fingerprint_key)))
    kept = words | {"result": None if effect.arguments is None else result}
    payload = masked(actor.tenant_id, kept, traces_of(actor.tenant_id, effect.holder))
    entries.stage(batch, actor, entries.Draft(EntryKind.RESOLUTION, _subject(effect) | {"source": source}, payload))
    batch.run()
    review_lifecycle.close_about(effect)
    _announce(actor.tenant_id)


def lapse_leases() -> int:
    """Enter the effects whose agents went silent as unknown."""
    return sweep(Effect.objects.everywhere().filter(LAPSED).only(*listings.EFFECT_SUMMARY), "lease_until", _lapse)


def _lapse(effect: Effect) -> None:
    effect.state = State.UNKNOWN
    effect.save(update_fields=["state"])
    entries.append(Actor.system(effect.tenant_id, "sweep"), EntryKind.LAPSE, _subject(effect))
    _announce(effect.tenant_id)


def _announce(tenant_id: UUID) -> None:
    """Refresh open inboxes, which list the unknown outcomes."""
    live.announce(live.tenant_group(tenant_id), "effect.changed")


def _subject(effect: Effect) -> dict[str, object]:
    about = {"agent": effect.thread.agent_id, "thread": str(effect.thread_id), "tool": effect.tool}
    return {**about, "thread_name": effect.thread.name, "effect": effect.id, "state": str(effect.state)}
