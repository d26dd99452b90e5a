"""Choosing what an approval undoes, and giving the agent's process the permit for each undo.

An undo is a row among the effects, so its lease, its report and a person's word on it are those of any effect.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial
from uuid import UUID, uuid4

from django.conf import settings

from fence.actions import review_lifecycle
from fence.actions.positions import NO_TOOL, Caller, Position
from fence.actors import Attested
from fence.core import jsontext
from fence.core.deciding.guards import is_paused
from fence.core.deciding.undoing import Stage, next_undo
from fence.core.jsontext import Json
from fence.core.policy import Policy
from fence.core.types import UNDO_TOOL, Answer, Memory, Reason, ReviewState, State, undo_slot
from fence.db import sql
from fence.errors import conflict
from fence.ids import new_id
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Review
from fence.queries import listings, undos
from fence.store import reads, writes
from fence.store.traces import stage_traces, traces_of


def choose(review: Review, shown: Collection[UUID] | None = None) -> list[Effect]:
    """What an approval with undo is for, newest first. `shown` is what the person was told would be undone."""
    abandoned = undos.abandoned_by(review)
    for each in abandoned:
        if each.undo and each.status is undos.Status.IN_DOUBT:
            detail = f"An undo may have taken effect. First say whether it did, by resolving effect {each.undo.id}."
            raise conflict("undo_in_doubt", detail)
    chosen = undos.undoable(abandoned)
    if shown is not None and set(shown) != {effect.id for effect in chosen}:
        raise conflict("stale_review", "What can be undone has changed since you read it. Read it again, then decide.")
    if not chosen:
        why = " ".join(dict.fromkeys(f"{each.effect.tool}: {each.why}" for each in abandoned[:3]))
        raise conflict("nothing_to_undo", f"Nothing can be undone. {why or 'The call is not a fork.'}")
    # An undo that another approval began must end too before this call runs.
    return [each.effect for each in abandoned if each.status in (undos.Status.UNDOABLE, undos.Status.UNDOING)]


def begin_undo(agent: Attested, thread: str, review_id: UUID) -> dict[str, Json]:
    """The permit for the approval's next undo, or {} if none is due. Returns the body of the reply."""
    caller = Caller(agent, thread, Position())
    return caller.transact(partial(_begin, caller, review_id))


def _begin(caller: Caller, review_id: UUID, _: Policy) -> dict[str, Json]:
    tenant_id, locked = caller.agent.tenant_id, caller.lock()
    own = Review.objects.of(tenant_id).filter(thread_id__in=[row.id for row in locked.threads])
    chosen = listings.one(own, review_id, "review").undo
    # Effects are locked before their review, as everywhere.
    rows = Effect.objects.of(tenant_id).filter(slot__in=[*chosen, *map(undo_slot, chosen)])
    effects = {e.slot: e for e in rows.defer("arguments", "result").order_by("id").select_for_update(no_key=True)}
    review = own.select_for_update().get(id=review_id)
    if earlier := locked.answers.get(str(caller.answer_id)):
        return _again(caller, effects, earlier.answer, locked.now)
    if review.state_now() is not ReviewState.APPROVED or review.undo != chosen:
        return {}
    states = {undo_slot(slot): _state(row, locked.now) for slot, row in effects.items() if row.is_undo}
    due = next_undo(chosen, review.undo_tried, states)
    if due is None or due.stage is not Stage.DUE:
        return {}
    review.undo_tried, effect = due.slot, effects[due.slot]
    review.save(update_fields=["undo_tried"])
    paused = any(is_paused(tool, locked.paused) for tool in (effect.tool, review.tool))
    if paused or undos.obstacle(effect, erased=effect.arguments is None):
        return {}  # It counts as tried, so the call is held for a person.
    undo = _open(caller, effect, effects.get(undo_slot(effect.slot)), locked.now)
    _enter(caller, review, effect, undo, locked)
    return _permit(caller, effect, undo)


def _state(undo: Effect, now: float) -> State:
    return State(undo.state).at(now, undo.lease_until.timestamp())


def _again(caller: Caller, effects: dict[int, Effect], answer: Answer, now: float) -> dict[str, Json]:
    """The same body gets the same permit while that holds, and never another."""
    undo = effects.get(answer.slot or 0)
    if undo is None or undo.holder != caller.answer_id or _state(undo, now) is not State.RUNNING:
        return {}
    effect = effects[undo_slot(undo.slot)]
    if effect.arguments is None:
        return {}
    writes.renew_lease(undo.id)
    return _permit(caller, effect, undo)


def _open(caller: Caller, effect: Effect, failed: Effect | None, now: float) -> Effect:
    """An effect has one undo at most. After a failure, that same one is given a new attempt."""
    vault, started = caller.vault, datetime.fromtimestamp(now, UTC)
    if (undo := failed) is None:
        undo_id, profile = new_id(now), vault.decrypt(effect.profile, "profile", effect.id)
        # It shares the entry of the call that it undoes, and is erased with that. No call is ever matched with it.
        undo = Effect(
            id=undo_id, tenant_id=effect.tenant_id, thread_id=effect.thread_id, slot=undo_slot(effect.slot),
            entry_id=effect.entry_id, tool=UNDO_TOOL + effect.tool, started=started, attempts=0, forked=[], shape=0,
            match=0, marks=[], may_land=False, profile=vault.encrypt(profile, "profile", undo_id),
            arguments=vault.encrypt(b"{}", "arguments", undo_id),
        )  # fmt: skip
    if not undo.may_land:  # If an earlier request could still arrive, the provider must see the two as one.
        undo.filled_key = uuid4()
    undo.state, undo.holder, undo.attempts = State.RUNNING, caller.answer_id, undo.attempts + 1
    undo.lease_until = datetime.fromtimestamp(now + settings.ACRFENCE_LEASE_SECONDS, UTC)
    undo.save(force_insert=failed is None)
    return undo


def _enter(caller: Caller, review: Review, effect: Effect, undo: Effect, locked: reads.LockedThread) -> None:
    agent, batch = caller.agent, sql.Batch()
    answer = Answer(str(caller.answer_id), undo.slot, False, None, Memory())
    writes.stage_answer(batch, agent.tenant_id, effect.thread_id, answer, Reason.UNDOING, NO_TOOL)
    if traces := traces_of(agent.tenant_id, effect.holder):  # The undo may quote that call's arguments.
        stage_traces(batch, agent.tenant_id, caller.answer_id, traces)
    thread = next(row for row in locked.threads if row.id == effect.thread_id)
    data = {"agent": agent.agent_id, "thread": str(thread.id), "thread_name": thread.name, "tool": undo.tool}
    about = {"effect": undo.id, "undoes": effect.id, "review": review.id, "answer": caller.answer_id}
    entries.stage(batch, agent, entries.Draft(EntryKind.UNDO, data | about, at=locked.now))
    batch.run()
    review_lifecycle.announce(review)


def _permit(caller: Caller, effect: Effect, undo: Effect) -> dict[str, Json]:
    done: dict[str, Json] = {"effect": str(effect.id), "tool": effect.tool}
    done["key"] = str(effect.filled_key) if effect.filled_key else None
    for name in ("arguments", "result"):
        done[name] = jsontext.loads_stored(caller.vault.decrypt(getattr(effect, name), name, effect.id))
    return {
        "effect": str(undo.id),
        "receipt": caller.vault.receipt(caller.agent.agent_id, caller.answer_id),
        "lease_seconds": settings.ACRFENCE_LEASE_SECONDS,
        "key": str(undo.filled_key),
        "done": done,
    }
