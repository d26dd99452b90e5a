"""What agents send. Each class both checks a request and is its component in the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import Field, Strict

from fence.api.agent.reading import Body, Count, Id, Ids, Moment, Name, Names, Receipts, Seconds, about
from fence.core import limits
from fence.core.types import OnRepeat, Reader

Errors = Literal["unknown", "refusals", "failed"]
Object = dict[str, Any]


class Signed(Body):
    nonce: Name = Field(description="Random. The same body sent again is a retry.")


class PathStep(Body):
    turn: Name = Field(description="A digest of the whole model message.")
    call: Name


class SentPosition(Body):
    receipts: Receipts
    complete: bool = Field(description="False for a caller that cannot keep receipts.")
    path: Annotated[list[PathStep], Field(max_length=limits.PATH_STEPS)] | None = None
    request: Name | None = about("Names the user's message or event that the run is answering.")
    mark: Name | None = about("How the caller will know this call in its model's input.")
    reader: Annotated[Reader, Strict(False)] | None = about("Who gets the answer. Without it, a repeat is held.")
    block: Name | None = about("Names a stretch of code in which a retry looks like a deliberate repeat.")
    seen: Names | None = about("Marks seen to succeed, with no receipt.")
    failed: Names | None = about("Marks seen to end in an error, with no receipt.")
    unfinished: Names | None = about("Marks seen with no result or receipt.")
    dropped: Ids | None = about("Effects to forget, despite their receipts.")
    hidden: Ids | None = about("Effects that a filter or a summary hides.")
    summarised: bool | None = about("A summary is what hides `hidden`.")
    unreceived: Ids | None = about("Effects whose result never reached the caller.")
    succeeded: Ids | None = about("Successes whose report is undelivered.")


class Declaration(Body):
    idempotent: bool | None = None
    key: Name | None = about("The parameter that the fence fills.")
    key_lasts: Count | None = about("Seconds for which the provider keeps that key.")
    check: bool | None = about("The caller can ask the provider about an unknown effect.")
    settle: Seconds | None = None
    errors: Errors | None = None
    undo: bool | None = about("The caller can undo an effect of this tool.")


class Call(Signed):
    thread: Name
    tool: Name
    arguments: Object
    position: SentPosition
    json_schema: Object | None = Field(default=None, alias="schema", description="The JSON Schema of the arguments.")
    context: Object | None = None
    declared: Declaration | None = about("What the agent's code says of the tool. Policy wins where it speaks.")
    on_repeat: Annotated[OnRepeat, Strict(False)] | None = about("By default, `confirm`.")
    repeat: str | None = about("A model's `acrfence_repeat`, or empty if it wrote none. Code omits it.")
    own_key: Name | None = about("What the caller wrote for the parameter that `declared.key` names.")
    trial: bool | None = about("Refuse the call unless the agent is in observe mode.")


class CatchUp(Signed):
    thread: Name
    position: SentPosition
    requests: Names | None = about("Those in the model's input. By default, any.")
    tools: Names | None = about("Those that the model has. By default, any.")
    marked: bool | None = about("Only calls that were sent with a mark.")
    checks: Annotated[dict[Name, Seconds], Field(max_length=limits.VIEW_ITEMS)] | None = about(
        "The settling time of each tool glob that has a check."
    )
    idempotent: Names | None = about("Tool globs.")
    any_rule: bool | None = about("Only list, with no receipts, and also under `forks: deny` and in observe mode.")
    final: bool | None = about("The caller will neither check nor wait any more.")
    trial: bool | None = about("Refuse the request unless the agent is in observe mode.")


class Merge(Signed):
    thread: Name
    receipts: Receipts


class Withdrawal(Signed):
    thread: Name
    body_sha256: Name = Field(description="As in the attestation of the call whose reply never came.")


class Heartbeat(Signed):
    receipt: str


class Writes(Body):
    refused: Count | None = None
    accepted: Count | None = None
    lost: Count | None = None


class Cause(Body):
    type: Name | None = about("The exception's class.")
    status: Annotated[int, Field(ge=0, le=999)] | None = about("An HTTP status.")
    message: str | None = None
    refused: bool | None = about("The connection was refused.")
    uncertain: bool | None = about("A timeout, lost connection, 5xx or cancellation.")
    writes: Writes | None = about("How the tool's HTTP writes were answered. Absent if nobody watched.")
    bug: bool | None = about("An error such as KeyError is in the chain.")
    rolled_back: bool | None = about("A database undid the transaction.")
    relayed: bool | None = about("Only the text of another process's error is known.")


class Outcome(Heartbeat):
    outcome: Literal["committed", "failed", "unknown"]
    result: Any = None
    result_omitted: bool | None = about("It could not be sent.")
    error: bool | None = about("The tool raised.")
    lost_write: bool | None = about("The tool returned, but its last write was lost.")
    context: Object | None = None
    cause: Cause | None = None
    errors: Errors | None = about("As declared.")


class Check(Signed):
    number: int = Field(description="Of the attempt that was checked.")
    happened: bool
    result: Any = None
    result_omitted: bool | None = None
    settle: Seconds | None = None


class Fork(Signed):
    by: Name | None = about("The application's user who agreed. `forks: caller` needs it.")
    undo: bool | None = about("First undo what can be undone. It needs `by`.")


class Undo(Signed):
    thread: Name
    review: Id = Field(description="As in the `hold undoing`.")


class Restore(Signed):
    thread: Name
    since: Moment | None = None
