"""Answering one call: lock, load, decide, record."""

from dataclasses import replace
from functools import partial
from uuid import UUID

from fence.actions import limit_amounts
from fence.actions.positions import Caller
from fence.actions.verdicts import CallRequest, DecidedCall, Reading, record, repeat
from fence.actors import Attested
from fence.conditions.evaluating import work_out
from fence.core import jsontext
from fence.core.arguments.folding import Unreadable
from fence.core.arguments.profile import business_key, profile_call
from fence.core.decide import decide, observe
from fence.core.deciding.guards import charges_of, is_paused, until_counted
from fence.core.jsontext import Json
from fence.core.policy import Policy, ToolPolicy
from fence.core.secrets.credentials import credentials
from fence.core.secrets.masking import survey_arguments
from fence.core.types import Call, Decision, History, OnRepeat, Reason, Verdict
from fence.core.wording.messages import PLACEHOLDER
from fence.errors import invalid
from fence.queries.findings import analyzer_will_look
from fence.store import charges
from fence.store.history import HistoryReader


def answer_call(agent: Attested, request: CallRequest) -> dict[str, Json]:
    """Decide a call and record the verdict in one transaction. Returns the body of the reply."""
    caller = Caller(agent, request.thread, request.position, request.repeat)
    return caller.transact(partial(_attempt, caller, request, {}))


def _attempt(
    caller: Caller, request: CallRequest, readings: dict[ToolPolicy, Reading], policy: Policy
) -> dict[str, Json]:
    agent, rules = caller.agent, policy.for_tool(request.tool, request.declared)
    if rules not in readings:
        try:
            readings[rules] = _read_arguments(request, rules, caller.vault.fingerprint_key)
        except Unreadable as error:
            caller.lock()  # The policy was a guess. This starts again if it was the wrong one.
            raise invalid(f"{request.tool} was not run: {error}", "limit_exceeded") from None
    reading = readings[rules]
    keys = [reading.key] if reading.key else []
    # Business keys and one-time credentials cross threads, so each has a lock of its own.
    crossing = [*keys, *(credential.fingerprint for credential in reading.spends if credential.one_time)]
    sought = {*keys, *reading.survey.sightings, *request.context.sought}
    locks = [int(digest[:15], 16) for digest in crossing]
    locks += charges.locks_for(agent.tenant_id, agent.agent_id, reading.charges)
    block = caller.block_for(reading.profile, rules)
    stops_repeats = request.position.complete and request.on_repeat is OnRepeat.CONFIRM and not rules.idempotent
    locked = caller.lock(locks, sought, block if stops_repeats else None, request.trial)
    call = Call(
        reading.profile, reading.survey.sightings, declared=request.declared, block=block, on_repeat=request.on_repeat,
        own_key=caller.number(request.own_key), has_placeholder=reading.has_placeholder,
    )  # fmt: skip
    earlier = locked.answers.get(str(caller.answer_id))
    if earlier and (same := repeat(agent, earlier, call, rules, locked.now)):
        return same

    call, named, thread = caller.place(locked, replace(call, opened=earlier.answer.slot if earlier else None))
    family = [row.id for row in locked.threads]
    charged = charges.with_used(agent.tenant_id, agent.agent_id, family, reading.charges, locked.now)
    call = replace(
        call,
        conditions=reading.conditions,
        charges=charged,
        paused=is_paused(request.tool, locked.paused),
    )
    history, decision = _decide(HistoryReader(agent.tenant_id, locked, thread, call, policy, reading.key))
    if stated := limit_amounts.as_approved(agent.tenant_id, call, decision):
        call, decision = stated, decide(stated, history, policy, locked.now)
    decision = until_counted(call, decision)
    if locked.observe and not earlier:
        decision = observe(decision)
    if analyzer_will_look(agent.tenant_id, decision):
        history = replace(history, analyzer=True)
        decision = decide(call, history, policy, locked.now)
    # This body's permit has its id already, so a replay to the same body needs another.
    answer_id = UUID(bytes=caller.vault.digest(caller.answer_id.bytes)) if earlier else caller.answer_id
    return record(DecidedCall(caller, request, reading, call, history, decision, policy, locked, named, answer_id))


def _decide(reader: HistoryReader) -> tuple[History, Decision]:
    """After a long rewind most calls are repeats, which are known by their matches without all that was forgotten."""
    if matches := reader.read_matches():
        history, decision = _decide_on(reader, matches)
        if decision.verdict in (Verdict.REPLAY, Verdict.WAIT):
            return history, decision
    return _decide_on(reader, reader.read())


def _decide_on(reader: HistoryReader, history: History) -> tuple[History, Decision]:
    """Only a call that meets an earlier effect needs to know what has happened since."""
    decision = decide(reader.call, history, reader.policy, reader.locked.now)
    if decision.reason in (Reason.NEW, Reason.READ_ONLY):
        return history, decision
    fuller = reader.with_later(history)
    if len(fuller.effects) == len(history.effects):
        return history, decision
    return fuller, decide(reader.call, fuller, reader.policy, reader.locked.now)


def _read_arguments(request: CallRequest, rules: ToolPolicy, key: bytes) -> Reading:
    """All the work whose cost follows the size of the arguments. It is done before any lock is taken."""
    profile = profile_call(request.tool, request.arguments, request.schema, key, rules)
    survey = survey_arguments(request.arguments, profile, rules, key)
    bare = survey.without_credentials()
    kept = jsontext.dumps(bare)
    has_placeholder = bool(PLACEHOLDER.search(kept if bare is request.arguments else jsontext.dumps(request.arguments)))
    guards = (
        ((), ())
        if rules.read_only
        else (work_out(request.arguments, rules, key), charges_of(request.arguments, rules, key, profile))
    )
    return Reading(
        profile, survey, kept, business_key(profile, rules), credentials(profile, rules), has_placeholder, *guards
    )
