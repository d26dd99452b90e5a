"""What agents get back, for the OpenAPI document."""

from rest_framework import serializers

from fence.api.fields import AnyJson, Shape, choice_field
from fence.core.policy import CHOICES
from fence.core.types import UNDONE, Reason, State, Verdict

_TRIAL = "For a `trial`: how long this process may run tools while the fence is away."


class PriorEffect(Shape):
    effect = serializers.UUIDField()
    tool = serializers.CharField()
    arguments = AnyJson(help_text="Masked. Null once erased.")
    state = choice_field((*State, UNDONE))
    at = serializers.DateTimeField()


class Attempt(Shape):
    effect = serializers.UUIDField()
    tool = serializers.CharField()
    number = serializers.IntegerField()
    arguments = serializers.DictField(help_text="As recorded, without credentials.")
    key = serializers.CharField(allow_null=True)
    started = serializers.DateTimeField()
    settles_in = serializers.FloatField(help_text='Seconds until "it did not happen" counts.')


class Observed(Shape):
    verdict = choice_field(Verdict)
    reason = choice_field(Reason)


class Answer(Observed):
    message = serializers.CharField(help_text="Fit to show the model.")
    effect = serializers.UUIDField(required=False)
    receipt = serializers.CharField(required=False)
    lease_seconds = serializers.IntegerField(required=False)
    errors = choice_field(CHOICES["errors"], required=False)  # type: ignore[assignment]
    key = serializers.CharField(required=False, help_text="The value for the parameter that `declared.key` names.")
    arguments = serializers.DictField(required=False, help_text="For a safe retry, without credentials: add your own.")
    settles = serializers.BooleanField(
        required=False, help_text="This safe retry's result is not the caller's. Run it, report it, and ask afresh."
    )
    notice = serializers.CharField(required=False, help_text="Of a `confirm`, for a model: `message` with the result.")
    repeat = serializers.CharField(required=False, help_text="The `acrfence_repeat` that gets past this `confirm`.")
    done = serializers.BooleanField(required=False, help_text="Whether this very action is known to be done.")
    when = serializers.DateTimeField(required=False, help_text="When the effect of a `confirm` began.")
    effects = serializers.ListField(
        child=serializers.UUIDField(), required=False, help_text="All that the receipt of a `confirm` stands for."
    )
    runs = serializers.IntegerField(
        required=False, help_text="Earlier runs of this action that the receipt stands for."
    )
    result = AnyJson(required=False)
    result_unavailable = choice_field(("omitted", "erased"), required=False)
    ignored = serializers.ListField(child=serializers.CharField(), required=False)
    review = serializers.UUIDField(required=False)
    review_url = serializers.CharField(required=False)
    may_fork = serializers.BooleanField(required=False)
    may_undo = serializers.BooleanField(required=False, help_text="Some of what it abandons can be undone.")
    caller_may_fork = serializers.BooleanField(required=False)
    for_user = serializers.CharField(required=False, help_text="Fit to show an end user.")
    denial_message = serializers.CharField(required=False)
    attempt = Attempt(required=False, help_text="Check it and ask again. No review has been opened.")
    lapsed_permit = serializers.BooleanField(
        required=False, help_text="This body had a permit. If it never reached you, withdraw the body and ask afresh."
    )
    prior = PriorEffect(many=True, required=False)
    observed = Observed(required=False, help_text="In observe mode, what the answer would have been.")
    trial_seconds = serializers.IntegerField(required=False, help_text=_TRIAL)


class Done(Shape):
    effect = serializers.UUIDField()
    tool = serializers.CharField()
    arguments = serializers.DictField(help_text="As recorded, without credentials.")
    result = AnyJson()
    key = serializers.CharField(allow_null=True, help_text="The one that its tool was given.")


class UndoPermit(Shape):
    effect = serializers.UUIDField(required=False, help_text="The undo's own, for its heartbeats and its report.")
    receipt = serializers.CharField(required=False, help_text="For those alone. Never present it with a call.")
    lease_seconds = serializers.IntegerField(required=False)
    key = serializers.CharField(required=False, help_text="An idempotency key for the undo's own request.")
    done = Done(required=False, help_text="What to undo.")


class Lease(Shape):
    lease_seconds = serializers.IntegerField()


class Settled(Shape):
    effect = serializers.UUIDField()
    state = choice_field(State)


class Checked(Settled):
    settles_in = serializers.FloatField(help_text="Above 0 if the finding came too early to count.")


class MissedEffect(PriorEffect):
    request = serializers.CharField(allow_null=True)
    form = choice_field(
        ("result", "notice", "no_result", "unknown", "undone"),
        required=False,
        help_text="Unless `result`, show `message`.",
    )
    message = serializers.CharField(required=False)
    receipt = serializers.CharField(required=False, help_text="Keep it only if the model is shown this effect.")
    repeat = serializers.CharField(required=False, help_text="The `acrfence_repeat` that gets past a notice.")
    result = AnyJson(required=False)
    result_unavailable = choice_field(("omitted", "erased"), required=False)


class Missed(Shape):
    effects = MissedEffect(many=True, help_text="Oldest first. Empty while there are `attempts`, or any is `running`.")
    more = serializers.BooleanField(help_text="Some did not fit, and stay forgotten.")
    attempts = Attempt(many=True, required=False, help_text="Check these, and ask again.")
    running = serializers.BooleanField(required=False, help_text="A missed effect is running. Wait, and ask again.")
    trial_seconds = serializers.IntegerField(required=False, help_text=_TRIAL)


class Merged(Shape):
    receipt = serializers.CharField()


class Withdrawn(Shape):
    withdrawn = serializers.BooleanField()


class Restored(Shape):
    forgotten = serializers.IntegerField()
