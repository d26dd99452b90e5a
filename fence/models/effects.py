"""What agents did. Ranges of slots are stored as arrays of their bounds."""

import time
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from fence.core.types import State
from fence.models.base import TenantRow, reference

_STATES = [state.value for state in State]

# `State.at` as conditions on effects: for the ORM, and for SQL that has a parameter `now` in Unix seconds.
LAPSED = Q(state=State.RUNNING, lease_until__lte=Now())
UNKNOWN_NOW = Q(state=State.UNKNOWN) | LAPSED
UNKNOWN_NOW_SQL = "(state = 'unknown' OR state = 'running' AND lease_until <= to_timestamp(%(now)s))"
# The effects of calls. The others are undos: see `undo_slot`.
OF_CALLS = Q(slot__gt=0)


class Thread(TenantRow):
    agent = reference("fence.Agent")
    agent_id: UUID
    name = models.TextField()
    created = models.DateTimeField()
    family = models.BigIntegerField(help_text="The lock that it shares with the threads joined to it.")
    effects = models.IntegerField(default=0)
    restored = ArrayField(models.BigIntegerField(), default=list)
    forked = ArrayField(models.BigIntegerField(), default=list)
    rewound = ArrayField(
        models.BigIntegerField(), db_default=[], default=list, help_text="All that a declared restore has ever covered."
    )
    shapes = models.JSONField(default=dict)
    reviewed = models.BooleanField(default=False, help_text="Whether a call need look for reviews at all.")

    class Meta:
        constraints = (models.UniqueConstraint(name="thread_name", fields=("agent", "name")),)
        indexes = (
            models.Index(name="thread_by_family", fields=("family",)),
            models.Index(name="thread_by_tenant", fields=("tenant", "id")),
        )


class Effect(TenantRow):
    id = models.UUIDField(primary_key=True)
    thread = reference("fence.Thread")
    thread_id: int
    slot = models.BigIntegerField(unique=True)
    entry = reference("fence.Entry", help_text="The verdict that admitted it. Its payload has the masked call.")
    entry_id: UUID
    tool = models.TextField()
    state = models.TextField(choices=[(state, state) for state in _STATES])
    started = models.DateTimeField()
    lease_until = models.DateTimeField()
    holder = models.UUIDField(help_text="The answer that is the newest permit.")
    attempts = models.IntegerField()
    forked = ArrayField(models.BigIntegerField())
    shape = models.BigIntegerField()
    match = models.BigIntegerField()
    marks = ArrayField(models.BigIntegerField())
    profile = models.BinaryField(help_text="Encrypted field names and fingerprints. Outlives erasure.")
    arguments = models.BinaryField(null=True, help_text="Encrypted, without credentials. Null once erased.")
    result = models.BinaryField(null=True, help_text="Encrypted and whole. Null if there is none to replay.")
    request = models.BigIntegerField(null=True, help_text="A digest of the name of the request that it answered.")
    by_model = models.BooleanField(db_default=False, help_text="An adapter's model wrote its call.")
    retried = models.DateTimeField(null=True, help_text="When its newest safe retry began.")
    filled_key = models.UUIDField(null=True, help_text="The idempotency key that the fence gave its tool.")
    may_land = models.BooleanField(db_default=False, help_text="A check or a person failed it, with a key to pass on.")
    # On a failed effect, an ending means that only a model said so, and its limits stay charged.
    ending = models.TextField(null=True, help_text="How its newest attempt ended in doubt.")
    own_key = models.BigIntegerField(null=True, help_text="A digest of what the caller wrote for the filled key.")
    repeat = models.UUIDField(null=True, help_text="The notice whose `acrfence_repeat` it ran on.")
    undoable = models.BooleanField(db_default=False, help_text="Its tool had an undo.")

    class Meta:
        constraints = (models.CheckConstraint(name="effect_state", condition=Q(state__in=_STATES)),)
        indexes = (
            models.Index(name="effect_by_match", fields=("thread", "shape", "match")),
            models.Index(name="effect_by_tenant", fields=("tenant", "id")),
            models.Index(name="effect_running", fields=("lease_until",), condition=Q(state="running")),
            models.Index(name="effect_unknown", fields=("tenant", "id"), condition=Q(state="unknown")),
            models.Index(name="effect_may_land", fields=("thread",), condition=Q(may_land=True)),
            models.Index(name="effect_by_repeat", fields=("repeat",), condition=Q(repeat__isnull=False)),
            models.Index(name="effect_forked", fields=("thread",), condition=~Q(forked=[])),
        )

    @property
    def is_undo(self) -> bool:
        return self.slot < 0

    def state_now(self) -> State:
        return State(self.state).at(time.time(), self.lease_until.timestamp())


class Answer(TenantRow):
    """An `execute`, `replay` or `confirm`. Its id comes from the request's bytes, so one body has one answer."""

    id = models.UUIDField(primary_key=True)
    thread = reference("fence.Thread")
    slot = models.BigIntegerField(null=True, help_text="Null for a lost receipt that an owner cleared.")
    replayed = models.BooleanField()
    reason = models.TextField()
    report = models.TextField(null=True, help_text="The first one.")
    memory = models.JSONField()
    path = models.JSONField(null=True, help_text="Digests of each step's turn and call.")
    turn = models.BigIntegerField(null=True, help_text="The innermost.")
    mark = models.BigIntegerField(null=True, help_text="A digest of how an adapter knows the call in a model's input.")
    block = models.BigIntegerField(
        null=True, db_column="connection", help_text="A digest of the name of the caller's block."
    )
    traces = models.BinaryField(null=True, help_text="Encrypted. They find the call's secrets in its report.")

    class Meta:
        indexes = (
            models.Index(name="answer_by_slot", fields=("slot",), condition=Q(turn__isnull=False)),
            models.Index(name="answer_by_turn", fields=("thread", "turn"), condition=Q(turn__isnull=False)),
            models.Index(name="answer_by_mark", fields=("thread", "mark"), condition=Q(mark__isnull=False)),
            models.Index(name="answer_by_connection", fields=("block", "slot"), condition=Q(block__isnull=False)),
        )


class Claim(TenantRow):
    """A fingerprint by which an effect is found from anywhere in the tenant."""

    class Kind(models.TextChoices):
        KEY = "key"  # its business key
        ONE_TIME = "one_time"  # a one-time credential that it spent
        TOKEN = "token"  # any other token that it carried
        SECRET = "secret"  # a secret that it returned

    pk = models.CompositePrimaryKey("tenant_id", "digest", "kind", "slot")
    digest = models.UUIDField(help_text="A 16-byte keyed fingerprint.")
    kind = models.TextField(choices=Kind)
    slot = models.BigIntegerField()
    path = models.TextField(help_text="The field, as a JSON string.")
