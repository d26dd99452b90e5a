"""The life of a review apart from people's decisions: opened, joined, used, closed, expired."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from fence import live
from fence.actions import jobs
from fence.actions.notices import owing
from fence.actors import Actor, Attested
from fence.core.arguments.profile import Profile
from fence.core.decide import are_lifted
from fence.core.policy import Policy
from fence.core.ranges import Ranges
from fence.core.types import UNDECIDED, Call, Decision, Ground, Reason, ReviewState, State, undo_slot
from fence.ids import new_id
from fence.ledger import entries
from fence.ledger.kinds import Closure, EntryKind
from fence.models import Effect, Review, Thread
from fence.queries import listings, undos
from fence.store import reads
from fence.store.codecs import ThreadRow
from fence.vault import vault_of


class Overtaken(Exception):
    """Something that the decision rested on changed before it was written. Decide again."""


def follow(
    agent: Attested, decision: Decision, profile: Profile, thread_id: int, entry_id: UUID, now: float
) -> Review | None:
    """Bring the call's reviews into line with its decision, and return the one that it opened, joined or used."""
    touched = {UUID(review.id): review for review in (*decision.moot, decision.review) if review}
    rows = {}
    if touched:
        locked = Review.objects.of(agent.tenant_id).filter(id__in=touched).order_by("id").select_for_update()
        rows = {str(row.id): row for row in locked}
        # People decide without the thread's lock, so one may have done so since the review was read.
        if any(row.state != touched[row.id].state for row in rows.values()):
            raise Overtaken
    for moot in decision.moot:
        close(rows[moot.id], Closure.ASKED_AGAIN, entry_id)
    review = rows[decision.review.id] if decision.review else None
    if not decision.needs_review:
        if review is not None:
            end(review, ReviewState.USED)
        return review
    if review is None:
        created = datetime.fromtimestamp(now, UTC)
        expires = created + timedelta(seconds=settings.ACRFENCE_REVIEW_SECONDS)
        review = Review(
            id=new_id(now), tenant_id=agent.tenant_id, thread_id=thread_id, created=created, expires=expires
        )
        Thread.objects.of(agent.tenant_id).filter(id=thread_id).update(reviewed=True)
    _show(review, decision, profile, entry_id)
    return review


def _show(review: Review, decision: Decision, profile: Profile, entry_id: UUID) -> None:
    state = ReviewState.ANALYSING if decision.reason is Reason.ANALYSING else ReviewState.OPEN
    same_grounds = not review._state.adding and set(review.shown()) == set(decision.grounds)
    if same_grounds and review.state == state:
        return
    starts_waiting = state is ReviewState.OPEN and review.state != state
    review.state = state
    if not same_grounds:
        review.entry_id, review.tool = entry_id, profile.tool
        review.profile = vault_of(review.tenant_id).encrypt(profile.dumps(), "profile", review.id)
        _set_grounds(review, decision.grounds, profile)
    if state is ReviewState.ANALYSING and review.analysis_until is None:
        review.analysis_until = timezone.now() + timedelta(seconds=settings.ACRFENCE_ANALYSIS_SECONDS)
        transaction.on_commit(partial(send_for_analysis, review.tenant_id, review.id))
    review.save(force_insert=review._state.adding)
    changed(review)
    if starts_waiting:
        owing.review_waits(review)


def _set_grounds(review: Review, grounds: tuple[Ground, ...], profile: Profile) -> None:
    review.reason, review.grounds = grounds[0].reason, [list(ground) for ground in grounds]
    review.slots = list(dict.fromkeys(ground.slot for ground in grounds if ground.slot is not None))
    review.fingerprint = sha256(json.dumps([str(review.id), profile.digest, review.grounds]).encode()).hexdigest()


def send_for_analysis(tenant_id: UUID, review_id: UUID) -> None:
    jobs.wake("fence.tasks.analyse", tenant_id, review_id, expires=settings.ACRFENCE_ANALYSIS_SECONDS)


def leave_to_person(review: Review, grounds: tuple[Ground, ...]) -> None:
    """Open a locked review that the analyzer has done with, on the grounds that are left."""
    review.state = ReviewState.OPEN
    _set_grounds(review, grounds, reads.open_profile(vault_of(review.tenant_id), review.profile, review.id))
    review.save()
    changed(review)
    owing.review_waits(review)


def close(review: Review, because: Closure, verdict_entry: UUID | None = None) -> None:
    """End a locked review that has nothing left to decide."""
    end(review, ReviewState.CLOSED, because=because.value, verdict_entry=verdict_entry)


def end(review: Review, state: ReviewState, **details: object) -> None:
    """Close, use or expire a locked review. `details` go into its entry."""
    review.state, review.expires = state, min(review.expires, timezone.now())
    review.save(update_fields=["state", "expires"])
    data = subject(review) | {"state": state.value} | details
    entries.append(Actor.system(review.tenant_id, "fence"), EntryKind.REVIEW, data)
    changed(review)


def close_about(effect: Effect) -> None:
    """Close the reviews that this effect's new state makes moot. An agent that waits on one then asks afresh."""
    if effect.is_undo:
        _follow_undo(effect)
    undecided = Review.objects.of(effect.tenant_id).filter(state__in=UNDECIDED, slots__contains=[effect.slot])
    for review in undecided.order_by("id").select_for_update():
        if review.reason == Reason.OUTCOME_UNKNOWN and effect.state != State.UNKNOWN:
            close(review, Closure.OUTCOME_KNOWN)
        elif effect.state == State.FAILED and {ground.slot for ground in review.shown()} <= _failed(review):
            close(review, Closure.EFFECTS_FAILED)


def _follow_undo(undo: Effect) -> None:
    about = Review.objects.of(undo.tenant_id).filter(slots__contains=[undo_slot(undo.slot)])
    for review in about.filter(state__in=(*UNDECIDED, ReviewState.APPROVED)).order_by("id").select_for_update():
        undone = (
            slot for slot, e in undos.undos_of(undo.tenant_id, review.slots).items() if e.state == State.COMMITTED
        )
        gone = {*undone, *_failed(review)}
        # A credential stays spent.
        moot = all(ground.slot in gone and not ground.blocks for ground in review.shown())
        if moot and review.state in UNDECIDED:
            close(review, Closure.UNDONE)
        else:
            announce(review)


def close_recalled(tenant_id: UUID, family: list[ThreadRow], call: Call, slots: Ranges) -> None:
    """Close the reviews that were only about effects which the caller had lost, now that it is given the last back."""
    reviewed = [row.id for row in family if row.reviewed]
    if not reviewed:
        return
    undecided = Review.objects.of(tenant_id).filter(thread_id__in=reviewed, state__in=UNDECIDED)
    for review in undecided.filter(slots__overlap=list(slots)).order_by("id").select_for_update():
        known = {*_failed(review), *filter((call.remembered | slots).__contains__, review.slots)}
        if all(ground.reason in (Reason.FORK, Reason.UNSURE) and ground.slot in known for ground in review.shown()):
            close(review, Closure.RECALLED)


def close_lifted(tenant_id: UUID, policy: Policy) -> None:
    """Close the reviews that a new policy leaves with no ground."""
    for review in Review.objects.of(tenant_id).filter(state__in=UNDECIDED).order_by("id").select_for_update():
        tools = dict(Effect.objects.of(tenant_id).filter(slot__in=review.slots).values_list("slot", "tool"))
        own = listings.policy_in(review, policy)
        rules = {slot: own.for_tool(tool) for slot, tool in tools.items()}
        if are_lifted(review.shown(), own.for_tool(review.tool), rules):
            close(review, Closure.POLICY)


def _failed(review: Review) -> set[int | None]:
    effects = Effect.objects.of(review.tenant_id).filter(slot__in=review.slots, state=State.FAILED)
    return set(effects.values_list("slot", flat=True))


def subject(review: Review) -> dict[str, object]:
    """How a ledger entry names a review."""
    about = {"review": review.id, "agent": review.thread.agent_id, "thread": str(review.thread_id)}
    return {**about, "thread_name": review.thread.name, "tool": review.tool, "reason": str(review.reason)}


def changed(review: Review) -> None:
    """Every change to a review passes through here, inside its transaction."""
    announce(review)
    owing.review_changed(review)


def announce(review: Review) -> None:
    """Refresh the pages that show the review."""
    for group in (live.review_group(review.id), live.tenant_group(review.tenant_id)):
        live.announce(group, "review.changed", review=str(review.id), state=str(review.state))
