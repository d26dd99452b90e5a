"""A click on a button becomes a decision, or a reply that says why it is none. Nothing here waits on Slack."""

from dataclasses import dataclass
from uuid import UUID

from django.db import OperationalError, connection
from psycopg.errors import LockNotAvailable

from console.slack import links, message
from console.slack.sending import posted_for
from fence.actions import review_decisions
from fence.actions.access import announcements
from fence.actions.notices import owing
from fence.actors import Actor
from fence.db.scope import transaction_for
from fence.errors import Refused, conflict
from fence.models import Delivery, Destination, Review, Role
from fence.queries import decisions

# Slack waits 3 seconds for the acknowledgement, and a decision takes up to two locks.
_LOCK_WAIT = "1s"


@dataclass(frozen=True)
class Click:
    workspace: str
    user: str
    channel: str
    ts: str  # of the message
    action_id: str
    review_id: UUID
    fingerprint: str  # of the review, as the message showed it
    undo_plan: str  # likewise


def handle(app: Destination, click: Click) -> None:
    refusal = _refusal_of(app, click)
    clicked = {"channel": click.channel, "ts": click.ts}
    on_record = clicked == posted_for(app.tenant_id, app.id, click.review_id)
    with transaction_for(app.tenant_id):
        if refusal:
            reply = {"channel": click.channel, "user": click.user, "code": refusal.code, "why": str(refusal)}
            owing.follow_up(app.tenant_id, app.id, Delivery.Event.REPLY, click.review_id, reply)
        # A decision has itself updated the message on record. After a conflict, the one on screen may be out of date.
        out_of_date = refusal.status == 409 if refusal else not on_record
        if out_of_date:
            owing.follow_up(app.tenant_id, app.id, Delivery.Event.UPDATE, click.review_id, {} if on_record else clicked)


def _refusal_of(app: Destination, click: Click) -> Refused | None:
    try:
        with transaction_for(app.tenant_id), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [_LOCK_WAIT])
            _decide(app, click)
    except Refused as refusal:
        return refusal
    except OperationalError as error:
        if not isinstance(error.__cause__, LockNotAvailable):
            raise
        return Refused(503, "busy", "The review is being changed just now. Click again.")
    return None


def _decide(app: Destination, click: Click) -> None:
    actor = links.actor_for(app.tenant_id, f"{click.workspace}/{click.user}")
    actor.require(Role.REVIEWER, "decide a review")
    if app.paused:
        raise Refused(403, "paused", "An owner has paused the Slack app. Decide in the console.")
    drawn = message.draw(app, click.review_id)
    review_decisions.check_current(drawn.case.review, click.fingerprint)
    if click.undo_plan != drawn.undo_plan:
        raise conflict("stale_review", "What can be undone has changed since you read it. Read it again, then decide.")
    button = next((button for button in drawn.buttons if button.action_id == click.action_id), None)
    if button is None:
        raise conflict("not_in_slack", "That cannot be decided from Slack. Decide in the console.")
    is_one_of_two = button.choice.decision == "approve" and drawn.case.takes_two
    others = [word for word in drawn.case.said if word.name != actor.name]
    if is_one_of_two and any(word.slack_user == actor.slack_user for word in others):
        raise conflict("second_approver_needed", "This Slack account has already approved, as another member.")
    review_decisions.decide_review(actor, click.review_id, button.choice)
    if is_one_of_two:
        _tell_approver(actor, drawn.case.review)


def _tell_approver(actor: Actor, review: Review) -> None:
    """The owner who connected the app knows its signing secret, and so could make up a second person's click."""
    entry_id = decisions.on_reviews(actor.tenant_id, [review])[-1].entry
    text = "An approval was given in your name through Slack. If you did not click, unlink your Slack account."
    announcements.tell(Actor.system(actor.tenant_id, "slack"), entry_id, text, {int(actor.id)})
