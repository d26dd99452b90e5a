"""Deciding a review."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models.functions import Now
from django.utils import timezone

from fence.actions import limit_amounts, outcomes, review_lifecycle, undos
from fence.actions.policy import proposals
from fence.actions.votes import agreed
from fence.actors import Actor, Attested
from fence.core.arguments.compare import Likeness
from fence.core.jsontext import Json
from fence.core.types import DECISIONS, UNDECIDED, Memory, Reason, ReviewState, State
from fence.db.scope import sweep, transaction_for
from fence.errors import Refused, conflict, invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Answer, Effect, Review, Role, Ruling, Vote
from fence.models.effects import UNKNOWN_NOW
from fence.queries import approvers, listings
from fence.queries.undos import may_be_undone
from fence.store.claims import masked
from fence.store.codecs import stored_memory


@dataclass(frozen=True)
class Choice:
    decision: str
    fingerprint: str  # of what was on screen
    note: str = ""
    effect: UUID | None = None  # with `replay`: which of the effects shown
    result: Json = None  # with `replay` of an unknown outcome: what the action returned
    message: str = ""  # with `deny`: for the agent
    amount: Json = None  # with `approve`: what the call moves, if a limit cannot read that
    undo: bool = False  # with `approve`: first undo what can be undone
    undo_effects: Collection[UUID] | None = None  # with `undo`: those that were shown as to be undone


def decide_review(actor: Actor, review_id: str | UUID, choice: Choice) -> Review:
    """Approve, replay or deny a held call. The review stays open if the tenant needs a second approver."""
    actor.require(Role.REVIEWER, "decide a review")
    if choice.message and choice.decision != "deny":
        raise invalid("A `message` for the agent goes only with a denial.")
    if choice.amount is not None and choice.decision != "approve":
        raise invalid("An `amount` goes only with an approval.")
    if (choice.undo and choice.decision != "approve") or (choice.undo_effects is not None and not choice.undo):
        raise invalid("`undo` goes only with an approval, and `undo_effects` only with `undo`.")
    with transaction_for(actor.tenant_id):
        review, doubtful = _lock(actor.tenant_id, review_id, choice)
        undone = _set_undo(review, choice)
        if choice.decision == "approve":
            role = _check_authority(actor, review, choice.note)
            if doubtful:
                outcomes.check_resolvable(doubtful, State.FAILED)
            _set_amounts(review, limit_amounts.for_approval(review, choice.amount))
            about = review_lifecycle.subject(review) | {"effect": doubtful and doubtful.id}
            about |= {"amounts": review.amounts or None, "undo": undone}
            if not agreed(actor, vote_subject(review, doubtful), about, choice.note, role):
                review_lifecycle.changed(review)
                return review
        same_as = _chosen_effect(review, choice.effect) if choice.decision == "replay" else None
        if same_as and may_be_undone(same_as):
            raise conflict("undone", "That action has been undone, or may have been, so its result cannot be given.")
        _conclude(actor, review, choice, same_as, undone)
        if doubtful and choice.decision != "deny":
            outcome = State.COMMITTED if same_as else State.FAILED
            outcomes.check_resolvable(doubtful, outcome)
            outcomes.resolve(actor, doubtful, outcome, choice.result, choice.note)
        if same_as and review.reason != Reason.OUTCOME_UNKNOWN:
            Ruling.objects.create(
                tenant_id=review.tenant_id, review=review, thread_id=review.thread_id, tool=review.tool,
                profile=review.profile, slot=same_as.slot, likeness=Likeness.SAME, by_person=True,
            )  # fmt: skip
        elif review.reason == Reason.LEDGER_ROLLBACK and choice.decision == "approve":
            _clear_lost_receipts(review)
        proposals.learn_from_decision(actor, review)
        return review


def fork_by_agent(agent: Attested, review_id: str | UUID, by: str | None = None, *, undo: bool = False) -> Review:
    """`by` names the application's own user who agreed, which `forks: caller` needs."""
    with transaction_for(agent.tenant_id):
        own = Review.objects.of(agent.tenant_id).filter(thread__agent_id=agent.agent_id)
        review = listings.one(own.select_for_update(of=("self",)), review_id, "review")
        forker = listings.who_may_fork(review, listings.current_policy(agent.tenant_id))
        if forker is None:
            detail = "An agent may fork only under `forks: agent` or `forks: caller`, with no other reason."
            raise Refused(403, "fork_needs_review", detail)
        if forker == "caller" and by is None:
            raise Refused(403, "fork_needs_review", "Under `forks: caller`, `by` must name the user who agreed.")
        if undo and by is None:
            raise Refused(403, "fork_needs_review", "An undo is never the model's choice: `by` must name the user.")
        if review.state_now() is not ReviewState.APPROVED or undo != bool(review.undo):  # asking twice is a retry
            _check_undecided(review)
            choice = Choice("approve", review.fingerprint, undo=undo)
            _conclude(agent, review, choice, None, _set_undo(review, choice), by)
        return review


def expire_reviews() -> int:
    due = Review.objects.everywhere().filter(state__in=(*UNDECIDED, ReviewState.APPROVED), expires__lte=Now())
    return sweep(due, "expires", lambda review: review_lifecycle.end(review, ReviewState.EXPIRED))


def vote_subject(review: Review, doubtful: Effect | None) -> str:
    """What a first approval is filed under. If what is on show changes, it no longer counts."""
    if doubtful:
        return outcomes.failure_of(doubtful)
    amounts = (amount for _, amount in sorted(review.amounts.items()))
    return " ".join(["approve", review.fingerprint, *amounts, *(f"undo:{slot}" for slot in review.undo)])


def _set_undo(review: Review, choice: Choice) -> list[str] | None:
    """Two approvers must choose the same, as with amounts. Returns the ids of the effects to undo, if any."""
    chosen = undos.choose(review, choice.undo_effects) if choice.undo else []
    if (slots := [effect.slot for effect in chosen]) != review.undo:
        Vote.objects.of(review.tenant_id).filter(subject=vote_subject(review, None)).delete()
        review.undo = slots
        review.save(update_fields=["undo"])
    return [str(effect.id) for effect in chosen] or None


def _set_amounts(review: Review, amounts: dict[str, str]) -> None:
    """Two approvers must state the same. Whoever states another amount is the first to approve that one."""
    if amounts != review.amounts:
        Vote.objects.of(review.tenant_id).filter(subject=vote_subject(review, None)).delete()
        review.amounts = amounts
        review.save(update_fields=["amounts"])


def _lock(tenant_id: UUID, review_id: str | UUID, choice: Choice) -> tuple[Review, Effect | None]:
    """The review, and the effect in doubt that the decision settles, if any. An effect is locked before a review.

    To say that a call is the same action as an unknown effect, and must not run, is to say that the effect happened.
    """
    reviews = Review.objects.of(tenant_id)
    seen = listings.one(reviews, review_id, "review")
    effects, doubtful = Effect.objects.of(tenant_id).select_for_update(no_key=True), None
    if seen.reason == Reason.OUTCOME_UNKNOWN:
        doubtful = effects.get(slot=seen.slots[0])
    elif choice.decision == "replay":
        _check_undecided(seen)
        doubtful = effects.filter(UNKNOWN_NOW, id=_chosen_effect(seen, choice.effect).id).first()
    review = reviews.select_for_update().get(id=seen.id)
    check_current(review, choice.fingerprint)
    check_current(review, seen.fingerprint)
    return review, doubtful


def check_current(review: Review, fingerprint: str) -> None:
    """Refuses a review that has ended, or that no longer shows what had this fingerprint."""
    _check_undecided(review)
    if fingerprint != review.fingerprint:
        raise conflict("stale_review", "The review has changed since you read it. Read it again, then decide.")


def _check_undecided(review: Review) -> None:
    state = review.state_now()
    if state not in UNDECIDED:
        by = f" {review.decided_by} decided it." if review.decided_by else ""
        raise conflict("already_decided", f"The review is already {state}.{by}")


def _check_authority(actor: Actor, review: Review, note: str) -> Role:
    """Returns the role that each approver of this review must have."""
    reasons = {ground.reason for ground in review.shown()}
    if Reason.LEDGER_ROLLBACK in reasons:
        actor.require(Role.OWNER, "clear a rollback of the ledger")
    if Reason.CREDENTIAL_REUSE in reasons:
        actor.require(Role.OWNER, "let a spent credential be used again")
        if not note.strip():
            raise invalid("Write in the note why this credential may be used again.", "note_required")
    return Role.REVIEWER if reasons.isdisjoint(approvers.OWNERS_ONLY) else Role.OWNER


def _chosen_effect(review: Review, effect_id: UUID | None) -> Effect:
    shown = Effect.objects.of(review.tenant_id).filter(slot__in=review.slots).only(*listings.EFFECT_SUMMARY)
    effect = (shown.filter(id=effect_id) if effect_id else shown).order_by("started", "slot").first()
    if effect is None:
        raise invalid("A replay needs one of the earlier effects that the review shows.", "effect_not_shown")
    return effect


def _conclude(
    actor: Actor | Attested,
    review: Review,
    choice: Choice,
    same_as: Effect | None,
    undone: list[str] | None,
    by: str | None = None,
) -> None:
    lasts = {"approve": settings.ACRFENCE_APPROVAL_SECONDS, "deny": settings.ACRFENCE_DENIAL_SECONDS}
    review.state, review.decided = DECISIONS[choice.decision], timezone.now()
    review.decided_by = f"{by}, through {actor.name}" if by else actor.name
    review.note, review.message = masked(review.tenant_id, [choice.note, choice.message])
    review.expires = review.decided + timedelta(seconds=lasts.get(choice.decision, 0))
    review.save(update_fields=["state", "decided", "decided_by", "note", "message", "expires"])
    data = {"decision": choice.decision, "fingerprint": review.fingerprint, "effect": same_as and same_as.id}
    if choice.decision == "approve" and review.amounts:
        data["amounts"] = review.amounts
    words = {"note": review.note, **({"message": review.message} if review.message else {})}
    entries.append(
        actor, EntryKind.DECISION, review_lifecycle.subject(review) | data | {"by": by, "undo": undone}, words
    )
    review_lifecycle.changed(review)


def _clear_lost_receipts(review: Review) -> None:
    """Give each lost receipt an empty answer, so that what it covered counts as forgotten rather than as done."""
    blank = {"tenant_id": review.tenant_id, "thread_id": review.thread_id, "reason": review.reason, "replayed": True}
    nothing = stored_memory(Memory())
    answers = [Answer(id=ground.subject, memory=nothing, **blank) for ground in review.shown()]
    Answer.objects.of(review.tenant_id).bulk_create(answers, ignore_conflicts=True)
