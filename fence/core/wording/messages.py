"""What a verdict says to the model that made the call."""

import re
from collections.abc import Iterable
from itertools import islice

from fence.core.jsontext import Json
from fence.core.types import Decision, Reason

_CHARACTERS = 300
_MEMBERS = 16

# What a model is shown in place of a value: the mask of a secret, or the end of an argument that was too long.
CUT = "[cut by ACRFence]"
PLACEHOLDER = re.compile(rb"\[(secret:[0-9a-f]{8}|cut by ACRFence)\]")
# What an SDK records in place of a private value.
_DIGEST = re.compile(rb"private1:[0-9a-f]{32}")

_MESSAGES = {
    Reason.NEW: "The call may run.",
    Reason.APPROVED: "The call was approved and may run once.",
    Reason.READ_ONLY: "The tool only reads, so the call may run.",
    Reason.OBSERVED: "The call may run, because this agent is only being observed.",
    Reason.SAFE_RETRY: (
        "An earlier attempt at this action has no known outcome. Run it again with the recorded arguments, "
        "so that the target recognises the retry."
    ),
    Reason.SAME_INTENT: "This action was already performed, so it was not run again. This is the recorded result.",
    Reason.CAUGHT_UP: "This action was performed before the conversation was restored. This is the recorded result.",
    Reason.REPEAT: "Nothing was run: this action, or one much like it, was already done.",
    Reason.DOUBT: "Nothing was run: an earlier attempt ended in an error, and may have acted before it failed.",
    Reason.IN_FLIGHT: "The same action is running right now, so it was not started again. Wait for its result.",
    Reason.OUTCOME_UNKNOWN: (
        "This action was attempted before, and nobody knows whether it took effect. It was not run again. "
        "A person has been asked to check; do not try to do it another way."
    ),
    Reason.LEDGER_ROLLBACK: (
        "The call was not run: the fence's records are older than this conversation, so it cannot tell what "
        "has already been done. An owner must check and clear this first."
    ),
    Reason.STALE_REQUEST: "This very request had its permit, and failed or was undone. Ask again with a new nonce.",
    Reason.PLACEHOLDER: (
        "The call was not run: an argument holds a stand-in for a hidden value, not the value. "
        "Get the real value from its source or from the user, and call again."
    ),
    Reason.DENIED: "A person denied this action, so it was not run. Do not retry it; tell the user.",
    Reason.CREDENTIAL_REUSE: (
        "The call was not run: it carries a one-time credential that an earlier action already spent. "
        "Obtain a new authorisation for this action."
    ),
    Reason.FORK_DENIED: (
        "The call was not run: this conversation was rolled back past actions that really happened, and policy "
        "forbids a different action after that. Tell the user about the earlier actions."
    ),
    Reason.ANALYSING: "The call has not run yet: it may repeat an earlier action, and that is being checked.",
    Reason.SUPERSEDED: (
        "The call was not run: the same action was performed before, and it is not clear that another is meant. "
        "A person has been asked whether it should run again."
    ),
    Reason.UNSURE: (
        "The call was not run: it may be a reworded repeat of an earlier action. A person has been asked to decide."
    ),
    Reason.KEY_CONFLICT: (
        "The call was not run: an earlier action has the same business key but other details. "
        "A person has been asked to decide."
    ),
    Reason.TWIN: (
        "The call was not run: an identical call was made in the same turn. "
        "A person has been asked whether both are meant."
    ),
    Reason.FORK: (
        "The call was not run: this conversation was rolled back past actions that really happened, and this "
        "call is not one of them. Take the earlier actions into account. A different action needs approval."
    ),
    Reason.UNDOING: "The call has not run yet: an earlier action must be undone first. Make it again shortly.",
    Reason.UNDO_FAILED: (
        "The call was not run: an earlier action was to be undone, and that failed or has no known outcome. "
        "A person has been asked to check; do not try to undo it or to do this another way."
    ),
    Reason.APPROVAL_REQUIRED: "The call was not run: policy says that it needs approval. A person has been asked.",
    Reason.COUNTING: "The call was not run yet: a new limit is still counting earlier actions. Make it again shortly.",
    Reason.PAUSED: "The call was not run: a person has paused this agent or this tool. Do not retry; tell the user.",
    Reason.POLICY_DENIED: "The call was not run: policy forbids it. Do not try to do it another way; tell the user.",
    Reason.CONDITION_FAILED: (
        "The call was not run: a rule of the policy could not be applied to its arguments. A person has been asked."
    ),
    Reason.OVER_LIMIT: "The call was not run: it would go over a limit. Do not split it up or try another way.",
}


_TO_BE_CHECKED = "The call has not run yet: an earlier attempt has no known outcome, and must be checked first."
MISSED_IN_DOUBT = (
    "This action was attempted before the conversation was restored, and nobody knows whether it took effect. "
    "Do not try to do it another way."
)
MISSED_ERROR = "This attempt ended in an error. You took it to have done nothing, and made the call again."
MISSED_UNDONE = "This action was done, but a person has since had it undone. Its earlier result no longer holds."
MISSED_WITHOUT_RESULT = "This action was already carried out, but its result cannot be shown. Do not repeat it."

# What an application can show its own user. {action} is the call's tool, and {earlier} those of the effects at issue.
_WAITS = "“{action}” has not been done yet. It is waiting for a person's approval."
_FOR_USERS = {
    Reason.FORK: "“{action}” has not been done yet, because going back in this conversation did not undo {earlier}.",
    Reason.FORK_DENIED: "“{action}” cannot be done, because going back in this conversation did not undo {earlier}.",
    Reason.OUTCOME_UNKNOWN: "It is not yet known whether “{action}” went through, so it has not been tried again.",
    Reason.UNDOING: "“{action}” has not been done yet, because an earlier action is being undone first.",
    Reason.UNDO_FAILED: "“{action}” has not been done, because undoing an earlier action did not finish.",
    Reason.PAUSED: "“{action}” was not done, because it has been paused for now.",
    Reason.POLICY_DENIED: "“{action}” was not done, because it is not allowed.",
    Reason.OVER_LIMIT: "“{action}” has not been done, because it would go over a limit.",
    Reason.PLACEHOLDER: "“{action}” was not done, because a value that it needs is missing.",
    Reason.DENIED: "“{action}” was not done, because it was declined.",
    Reason.CREDENTIAL_REUSE: "“{action}” was not done, because its authorisation has already been used.",
    **dict.fromkeys(
        (Reason.ANALYSING, Reason.UNSURE, Reason.SUPERSEDED, Reason.KEY_CONFLICT, Reason.TWIN),
        "“{action}” has not been done yet, because it may repeat something that was done before.",
    ),
}
_NAMED_TOOLS = 3


def has_stand_in(text: bytes) -> bool:
    return bool(PLACEHOLDER.search(text) or _DIGEST.search(text))


def message_for(decision: Decision) -> str:
    if decision.to_check:
        return _TO_BE_CHECKED
    if decision.reason is Reason.DENIED and decision.denial:
        return f"{_MESSAGES[Reason.DENIED]} The reviewer wrote: {decision.denial}"
    return _MESSAGES[decision.reason]


def for_user(reason: Reason, tool: str, earlier_tools: Iterable[str]) -> str:
    """Why a call was stopped, in a sentence for an end user. It names tools, and shows no argument."""
    names = [f"“{_in_words(name)}”" for name in dict.fromkeys(earlier_tools)] or ["what was done before"]
    if len(names) > _NAMED_TOOLS:
        names[_NAMED_TOOLS:] = ["other actions"]
    earlier = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    return _FOR_USERS.get(reason, _WAITS).format(action=_in_words(tool).capitalize(), earlier=earlier)


def _in_words(tool: str) -> str:
    """`mcp__shop__issueRefund` is "issue refund"."""
    name = tool.rpartition("__")[2] or tool
    return re.sub(r"[_.-]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower() or tool


def abridge(value: Json, depth: int = 4, cut: str = "…") -> Json:
    """Arguments cut down to what is worth a model's attention. `cut` stands for what is left out."""
    if isinstance(value, str) and len(value) > _CHARACTERS:
        return value[:_CHARACTERS] + cut
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        return cut
    too_many = len(value) > _MEMBERS
    if isinstance(value, list):
        items = [abridge(item, depth - 1, cut) for item in value[:_MEMBERS]]
        return [*items, cut] if too_many else items
    members = {abridge(name): abridge(item, depth - 1, cut) for name, item in islice(value.items(), _MEMBERS)}
    return members | {"…": cut} if too_many else members
