"""Where a tenant's notices go, and what became of each."""

from uuid import UUID

from django.db import models
from django.db.models import Q
from django.utils import timezone

from fence.ids import new_id
from fence.models.base import TenantRow


class Destination(TenantRow):
    class Kind(models.TextChoices):
        WEBHOOK = "webhook"
        SLACK = "slack"
        EMAIL = "email"
        SLACK_APP = "slack_app", "Slack app"

    id = models.UUIDField(primary_key=True, default=new_id)
    kind = models.TextField(choices=Kind)
    name = models.TextField()
    address = models.BinaryField(help_text="A URL, an email address or a Slack channel's id, encrypted.")
    secret = models.BinaryField(null=True, help_text="A webhook's or a Slack app's signing key, encrypted.")
    old_secret = models.BinaryField(null=True, help_text="The one before it, which also signs for a while.")
    rotated = models.DateTimeField(null=True)
    token = models.BinaryField(null=True, help_text="A Slack app's bot token, encrypted.")
    shows_arguments = models.BooleanField(db_default=False, default=False, help_text="Whether a Slack app is sent any.")
    paused = models.BooleanField(default=False)
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = (
            models.UniqueConstraint(name="destination_name", fields=("tenant", "name")),
            models.UniqueConstraint(name="one_slack_app", fields=("tenant",), condition=Q(kind="slack_app")),
        )


class SlackLink(TenantRow):
    """A member's Slack account. Until they have typed their code in Slack, the row has only the code."""

    id = models.UUIDField(primary_key=True, default=new_id)
    destination = models.ForeignKey(Destination, models.CASCADE, related_name="+")
    destination_id: UUID
    member = models.OneToOneField("fence.Member", models.CASCADE, related_name="+")
    member_id: UUID
    slack_user = models.TextField(null=True, help_text="WORKSPACE/USER, by Slack's ids.")
    slack_name = models.TextField(default="")
    code = models.BinaryField(null=True, help_text="A digest of the one-time code.")
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = (models.UniqueConstraint(name="slack_user_once", fields=("tenant", "slack_user")),)


class Delivery(TenantRow):
    """One notice for one destination. While it is pending, the row is the work to be done."""

    class Event(models.TextChoices):
        WAITING = "review.waiting"
        DECIDED = "review.decided"
        BACKLOG = "review.backlog"  # stands for the notices that a flood held back
        ALERT = "alert.raised"
        TEST = "destination.test"
        UPDATE = "slack.update"  # draws a review's message again, as the review is by then
        REPLY = "slack.reply"  # tells one person why their click decided nothing

    # These follow up a message that is already in Slack, so a pause does not stop them: the message would stay wrong.
    FOLLOW_UPS = (Event.UPDATE, Event.REPLY)

    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"
        DROPPED = "dropped"  # no longer worth sending

    id = models.UUIDField(primary_key=True, default=new_id)
    destination = models.ForeignKey(Destination, models.DO_NOTHING, related_name="+", db_index=False)
    destination_id: UUID
    event = models.TextField(choices=Event)
    review_id = models.UUIDField(null=True)
    agent_id = models.UUIDField(null=True)
    data = models.JSONField(default=dict, help_text="What the notice says, so that every attempt says the same.")
    state = models.TextField(choices=State, default=State.PENDING)
    created = models.DateTimeField(default=timezone.now)
    due = models.DateTimeField(default=timezone.now, help_text="When to try next; in hand, when the lease ends.")
    in_hand = models.BooleanField(default=False)
    attempts = models.PositiveSmallIntegerField(default=0)
    attempted = models.DateTimeField(null=True)
    detail = models.TextField(default="", help_text="How the last attempt ended, in our own words.")
    posted = models.JSONField(null=True, help_text="The `channel` and `ts` by which Slack knows the message.")

    class Meta:
        constraints = (
            models.UniqueConstraint(
                name="delivery_once",
                fields=("destination", "review_id", "event"),
                condition=Q(event__in=["review.waiting", "review.decided"]),
            ),
        )
        indexes = (
            models.Index(name="delivery_by_tenant", fields=("tenant", "id")),
            models.Index(name="delivery_by_event", fields=("destination", "event", "created")),
            models.Index(name="delivery_by_attempt", fields=("destination", "attempted")),
            models.Index(name="delivery_pending", fields=("tenant", "due"), condition=Q(state="pending")),
        )
