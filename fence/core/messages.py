"""What a verdict says to the model that made the call."""

from itertools import islice

from fence.core.jsontext import Json
from fence.core.types import Decision, Reason

_CHARACTERS = 300
_MEMBERS = 16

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
    Reason.IN_FLIGHT: "The same action is running right now, so it was not started again. Wait for its result.",
    Reason.OUTCOME_UNKNOWN: (
        "This action was attempted before, and nobody knows whether it took effect. It was not run again. "
        "A person has been asked to check; do not try to do it another way."
    ),
    Reason.LEDGER_ROLLBACK: (
        "The call was not run: the fence's records are older than this conversation, so it cannot tell what "
        "has already been done. An owner must check and clear this first."
    ),
    Reason.STALE_REQUEST: "This very request was already permitted once, and failed. Ask again with a new nonce.",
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
    Reason.APPROVAL_REQUIRED: "The call was not run: this tool always needs approval. A person has been asked.",
}


def message_for(decision: Decision) -> str:
    return _MESSAGES[decision.reason]


def abridge(value: Json, depth: int = 4) -> Json:
    """Arguments cut down to what is worth a model's attention."""
    if isinstance(value, str) and len(value) > _CHARACTERS:
        return value[:_CHARACTERS] + "…"
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        return "…"
    cut = len(value) > _MEMBERS
    if isinstance(value, list):
        return [abridge(item, depth - 1) for item in value[:_MEMBERS]] + ["…"] * cut
    members = {abridge(name): abridge(item, depth - 1) for name, item in islice(value.items(), _MEMBERS)}
    return members | {"…": "…"} if cut else members
