"""Answering several reviews or unknown outcomes at once. Each is decided by itself, on what was shown of it."""

from collections.abc import Mapping
from uuid import UUID

from fence.actions.resolutions import resolve_attempt
from fence.actions.review_decisions import Choice, decide_review
from fence.actors import Actor
from fence.core import limits
from fence.core.types import UNDECIDED, Reason, State
from fence.db.scope import acting_for
from fence.errors import Refused, conflict, invalid
from fence.models import Effect, Review, Role
from fence.queries import inbox, listings

_APPROVED_ALONE = {
    Reason.CREDENTIAL_REUSE: "Overriding a spent credential is never done in bulk.",
    Reason.LEDGER_ROLLBACK: "Clearing a rollback of the ledger is never done in bulk.",
    Reason.UNDO_FAILED: "Running a call although an undo did not finish is decided on its own page.",
    Reason.OUTCOME_UNKNOWN: "Whether an attempt happened is said on its own page, or under Unknown outcomes.",
}
_NO_PLAIN_MATCH = "In bulk, “Same action” is only for a possible repeat of one earlier call in its own thread."

# For each review or effect: True if it is decided, False if a second person must agree, or why it was refused.
Results = dict[UUID, bool | Refused]


def decide_reviews(actor: Actor, fingerprints: Mapping[UUID, str], decision: str, note: str, message: str) -> Results:
    """Call it outside a transaction: a review that is refused does not hold up the others."""
    _check(actor, fingerprints)
    results: Results = {}
    for key, fingerprint in fingerprints.items():
        try:
            # The grounds are read unlocked. They are part of the fingerprint, which is compared again under the lock.
            with acting_for(actor.tenant_id):
                review = listings.one(inbox.reviews(actor.tenant_id), key, "review")
                earlier = inbox.earlier_effects(review, 2)
            if review.fingerprint != fingerprint:
                raise conflict("stale_review", "The review has changed since you read it. Read it again, then decide.")
            if obstacle := why_not(decision, review, earlier):
                raise invalid(obstacle, "not_in_bulk")
            choice = Choice(decision, fingerprint, note, message=message)
            results[key] = decide_review(actor, key, choice).state not in UNDECIDED
        except Refused as refusal:
            results[key] = refusal
    return results


def resolve_effects(actor: Actor, attempts: Mapping[UUID, int], outcome: State, note: str) -> Results:
    """Like `decide_reviews`. `attempts` has the number of the attempt that was shown of each effect."""
    _check(actor, attempts)
    results: Results = {}
    for key, attempt in attempts.items():
        try:
            results[key] = resolve_attempt(actor, key, attempt, outcome, None, note) is outcome
        except Refused as refusal:
            results[key] = refusal
    return results


def why_not(decision: str, review: Review, earlier: list[Effect]) -> str:
    """Why a review cannot get this decision along with others; empty if it can. `earlier` are the effects it shows."""
    if decision == "deny":
        return ""
    if alone := next((_APPROVED_ALONE[g.reason] for g in review.shown() if g.reason in _APPROVED_ALONE), ""):
        return alone
    if decision == "replay" and any(effect.state_now() is State.UNKNOWN for effect in earlier):
        return _APPROVED_ALONE[Reason.OUTCOME_UNKNOWN]
    plain = len(earlier) == 1 and earlier[0].tool == review.tool and not is_foreign(earlier[0], review)
    # Where the rules found the calls different, "same action" swallows one of them, so it takes a look at each.
    alike = review.reason in (Reason.UNSURE, Reason.TWIN)
    return "" if decision == "approve" or (plain and alike) else _NO_PLAIN_MATCH


def is_foreign(effect: Effect, review: Review) -> bool:
    """Whether an effect is of another conversation than the held call, so that its result may be another customer's."""
    return bool(effect.thread.family != review.thread.family)


def _check(actor: Actor, shown: Mapping[UUID, object]) -> None:
    actor.require(Role.REVIEWER, "decide reviews")
    if not 1 <= len(shown) <= limits.BATCH_DECISIONS:
        raise invalid(f"Tick from 1 to {limits.BATCH_DECISIONS} rows.")
