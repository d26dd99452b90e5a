"""What agents send. Each class is both the OpenAPI component and, through `reading.reader`, the check."""

from rest_framework import serializers

from fence.api.agent.reading import OPTIONAL, Id, Items, Moment, Name, Seconds, SecondsByName
from fence.api.fields import AnyJson, Shape, choice_field
from fence.core import limits
from fence.core.policy import CHOICES
from fence.core.types import OnRepeat, Reader, State


class Signed(Shape):
    nonce = Name(help_text="Random. The same body sent again is a retry.")


class PathStep(Shape):
    turn = Name(help_text="A digest of the whole model message.")
    call = Name()


class Position(Shape):
    receipts = Items(serializers.CharField(), limits.RECEIPTS, code="invalid_receipt")
    complete = serializers.BooleanField(help_text="False for a caller that cannot keep receipts.")
    path = Items(PathStep(), limits.PATH_STEPS, **OPTIONAL)
    request = Name(help_text="Names the user's message or event that the run is answering.", **OPTIONAL)
    mark = Name(help_text="How the caller will know this call in its model's input.", **OPTIONAL)
    reader = choice_field(Reader, help_text="Who gets the answer. Without it, a repeat is held.", **OPTIONAL)
    block = Name(help_text="Names a stretch of code in which a retry looks like a deliberate repeat.", **OPTIONAL)
    seen = Items(Name(), limits.VIEW_ITEMS, help_text="Marks seen to succeed, with no receipt.", **OPTIONAL)
    failed = Items(Name(), limits.VIEW_ITEMS, help_text="Marks seen to end in an error, with no receipt.", **OPTIONAL)
    unfinished = Items(Name(), limits.VIEW_ITEMS, help_text="Marks seen with no result or receipt.", **OPTIONAL)
    dropped = Items(Id(), limits.VIEW_ITEMS, help_text="Effects to forget, despite their receipts.", **OPTIONAL)
    hidden = Items(Id(), limits.VIEW_ITEMS, help_text="Effects that a filter or a summary hides.", **OPTIONAL)
    summarised = serializers.BooleanField(help_text="A summary is what hides `hidden`.", **OPTIONAL)
    unreceived = Items(Id(), limits.VIEW_ITEMS, help_text="Effects whose result never reached the caller.", **OPTIONAL)
    succeeded = Items(Id(), limits.VIEW_ITEMS, help_text="Successes whose report is undelivered.", **OPTIONAL)


class Declaration(Shape):
    idempotent = serializers.BooleanField(**OPTIONAL)
    errors = choice_field(CHOICES["errors"], **OPTIONAL)  # type: ignore[assignment]
    key = Name(help_text="The parameter that the fence fills.", **OPTIONAL)
    key_lasts = serializers.IntegerField(min_value=0, help_text="Seconds for which the provider keeps it.", **OPTIONAL)
    check = serializers.BooleanField(help_text="The caller can ask the provider about an unknown effect.", **OPTIONAL)
    settle = Seconds(**OPTIONAL)
    undo = serializers.BooleanField(help_text="The caller can undo an effect of this tool.", **OPTIONAL)


class Call(Signed):
    thread = Name()
    tool = Name()
    arguments = serializers.DictField()
    position = Position()
    schema = serializers.DictField(help_text="The JSON Schema of the arguments.", **OPTIONAL)
    context = serializers.DictField(**OPTIONAL)  # type: ignore[assignment]
    declared = Declaration(help_text="What the agent's code says of the tool. Policy wins where it speaks.", **OPTIONAL)
    on_repeat = choice_field(OnRepeat, help_text="By default, `confirm`.", **OPTIONAL)
    repeat = serializers.CharField(
        allow_blank=True, help_text="A model's `acrfence_repeat`, or empty if it wrote none. Code omits it.", **OPTIONAL
    )
    own_key = Name(help_text="What the caller wrote for the parameter that `declared.key` names.", **OPTIONAL)
    trial = serializers.BooleanField(help_text="Refuse the call unless the agent is in observe mode.", **OPTIONAL)


class CatchUp(Signed):
    thread = Name()
    position = Position()
    requests = Items(Name(), limits.VIEW_ITEMS, help_text="Those in the model's input. By default, any.", **OPTIONAL)
    tools = Items(Name(), limits.VIEW_ITEMS, help_text="Those that the model has. By default, any.", **OPTIONAL)
    marked = serializers.BooleanField(help_text="Only calls that were sent with a mark.", **OPTIONAL)
    checks = SecondsByName(help_text="The settling time of each tool glob that has a check.", **OPTIONAL)
    idempotent = Items(Name(), limits.VIEW_ITEMS, help_text="Tool globs.", **OPTIONAL)
    any_rule = serializers.BooleanField(
        help_text="Only list, with no receipts, and also under `forks: deny` and in observe mode.", **OPTIONAL
    )
    final = serializers.BooleanField(help_text="The caller will neither check nor wait any more.", **OPTIONAL)
    trial = serializers.BooleanField(help_text="Refuse the request unless the agent is in observe mode.", **OPTIONAL)


class Merge(Signed):
    thread = Name()
    receipts = Items(serializers.CharField(), limits.RECEIPTS, code="invalid_receipt")


class Withdrawal(Signed):
    thread = Name()
    body_sha256 = Name(help_text="As in the attestation of the call whose reply never came.")


class Heartbeat(Signed):
    receipt = serializers.CharField()


class Writes(Shape):
    refused = serializers.IntegerField(min_value=0, max_value=2**31, **OPTIONAL)
    accepted = serializers.IntegerField(min_value=0, max_value=2**31, **OPTIONAL)
    lost = serializers.IntegerField(min_value=0, max_value=2**31, **OPTIONAL)


class Cause(Shape):
    type = Name(help_text="The exception's class.", **OPTIONAL)
    status = serializers.IntegerField(min_value=0, max_value=999, help_text="An HTTP status.", **OPTIONAL)
    message = serializers.CharField(**OPTIONAL)
    refused = serializers.BooleanField(help_text="The connection was refused.", **OPTIONAL)
    uncertain = serializers.BooleanField(help_text="A timeout, lost connection, 5xx or cancellation.", **OPTIONAL)
    writes = Writes(help_text="How the tool's HTTP writes were answered. Absent if nobody watched.", **OPTIONAL)
    bug = serializers.BooleanField(help_text="An error such as KeyError is in the chain.", **OPTIONAL)
    rolled_back = serializers.BooleanField(help_text="A database undid the transaction.", **OPTIONAL)
    relayed = serializers.BooleanField(help_text="Only the text of another process's error is known.", **OPTIONAL)


class Outcome(Heartbeat):
    outcome = choice_field((State.COMMITTED, State.FAILED, State.UNKNOWN))
    result = AnyJson(required=False)
    result_omitted = serializers.BooleanField(help_text="It could not be sent.", **OPTIONAL)
    error = serializers.BooleanField(help_text="The tool raised.", **OPTIONAL)
    lost_write = serializers.BooleanField(help_text="The tool returned, but its last write was lost.", **OPTIONAL)
    context = serializers.DictField(**OPTIONAL)  # type: ignore[assignment]
    cause = Cause(**OPTIONAL)
    errors = choice_field(CHOICES["errors"], help_text="As declared.", **OPTIONAL)  # type: ignore[assignment]


class Check(Signed):
    number = serializers.IntegerField(help_text="Of the attempt that was checked.")
    happened = serializers.BooleanField()
    result = AnyJson(required=False)
    result_omitted = serializers.BooleanField(**OPTIONAL)
    settle = Seconds(**OPTIONAL)


class Fork(Signed):
    by = Name(help_text="The application's user who agreed. `forks: caller` needs it.", **OPTIONAL)
    undo = serializers.BooleanField(help_text="First undo what can be undone. It needs `by`.", **OPTIONAL)


class Undo(Signed):
    thread = Name()
    review = Id(help_text="As in the `hold undoing`.")


class Restore(Signed):
    thread = Name()
    since = Moment(**OPTIONAL)
