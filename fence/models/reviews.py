"""Held calls that wait for a person, and the votes and rulings on them."""

from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from fence.core.types import UNDECIDED, Ground, Reason, ReviewState
from fence.ids import new_id
from fence.models.base import TenantRow, reference

_STATES = [state.value for state in ReviewState]
_UNDECIDED = [state.value for state in UNDECIDED]


class Review(TenantRow):
    id = models.UUIDField(primary_key=True, default=new_id)
    thread = reference("fence.Thread")
    thread_id: int
    entry = reference("fence.Entry", help_text="The verdict that is on show. Its payload has the masked call.")
    entry_id: UUID
    tool = models.TextField()
    profile = models.BinaryField()
    state = models.TextField(choices=[(state, state) for state in _STATES])
    reason = models.TextField(help_text="The first of its grounds.")
    grounds = models.JSONField(help_text="[reason, slot, subject] for each.")
    slots = ArrayField(models.BigIntegerField(), help_text="The effects that its grounds name.")
    fingerprint = models.TextField(help_text="Changes whenever what is on show does.")
    created = models.DateTimeField()
    expires = models.DateTimeField(help_text="Of the question; after a decision, of the approval or denial.")
    decided = models.DateTimeField(null=True)
    decided_by = models.TextField(default="")
    note = models.TextField(default="")
    message = models.TextField(db_default="", default="", help_text="For the agent, with a denial.")
    amounts = models.JSONField(db_default={}, default=dict, help_text="By path, what its approvers stated for a limit.")
    undo = ArrayField(
        models.BigIntegerField(), db_default=[], default=list, help_text="What its approvers chose to undo."
    )
    undo_tried = models.BigIntegerField(null=True, help_text="The last of those whose undo was asked for.")
    analysis_until = models.DateTimeField(null=True, help_text="When the analyzer's one turn ends. Null before it.")
    analysis_lease = models.DateTimeField(null=True, help_text="Until when a worker has it in hand.")

    class Meta:
        constraints = (models.CheckConstraint(name="review_state", condition=Q(state__in=_STATES)),)
        indexes = (
            models.Index(name="review_by_thread", fields=("thread", "expires")),
            models.Index(name="review_by_tenant", fields=("tenant", "id")),
            models.Index(name="review_undecided", fields=("tenant", "id"), condition=Q(state__in=_UNDECIDED)),
            models.Index(name="review_analysing", fields=("tenant", "id"), condition=Q(state="analysing")),
            models.Index(name="review_expiring", fields=("expires",), condition=Q(state__in=[*_UNDECIDED, "approved"])),
        )

    def shown(self) -> tuple[Ground, ...]:
        return tuple(Ground(Reason(reason), slot, subject) for reason, slot, subject in self.grounds)

    def state_now(self) -> ReviewState:
        """Past its time an undecided review or an approval has expired, whether or not the sweep has noticed yet."""
        lapsed = self.state in (*UNDECIDED, ReviewState.APPROVED) and self.expires <= timezone.now()
        if not lapsed and self.state == ReviewState.ANALYSING and self.analysis_is_over():
            return ReviewState.OPEN
        return ReviewState.EXPIRED if lapsed else ReviewState(self.state)

    def analysis_is_over(self) -> bool:
        """Whether the analyzer has finished or run out of time. The clock decides, even with every worker down."""
        if self.analysis_until is None:
            return False
        return self.state != ReviewState.ANALYSING or self.analysis_until <= timezone.now()


class Vote(TenantRow):
    """One person's agreement, where the tenant needs two."""

    subject = models.TextField(help_text="What exactly was agreed to.")
    holder = models.TextField()
    name = models.TextField()
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = (models.UniqueConstraint(name="vote_once", fields=("tenant", "subject", "holder")),)


class Ruling(TenantRow):
    """A person's or the analyzer's word on how a review's call compares with one earlier effect."""

    id = models.UUIDField(primary_key=True, default=new_id)
    review = models.ForeignKey(Review, models.PROTECT, related_name="+")
    thread = reference("fence.Thread")
    tool = models.TextField()
    profile = models.BinaryField(help_text="The call's, encrypted as on its review.")
    slot = models.BigIntegerField()
    likeness = models.TextField()
    by_person = models.BooleanField()

    class Meta:
        indexes = (models.Index(name="ruling_by_thread", fields=("thread", "tool")),)
