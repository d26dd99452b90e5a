"""What the console calls each reason and state, and in which tone."""

from typing import NamedTuple

from fence.core.types import Reason, ReviewState
from fence.models import Review


class Label(NamedTuple):
    text: str
    tone: str


_LABELS = {
    "fork": Label("Fork", "warn"),
    "credential_reuse": Label("Credential reuse", "bad"),
    "outcome_unknown": Label("Unknown outcome", "info"),
    "unsure": Label("Unsure", "info"),
    "superseded": Label("Repeat", "info"),
    "caught_up": Label("Caught up", "info"),
    "repeat": Label("Told it was done", "plain"),
    "doubt": Label("Told of a doubt", "plain"),
    "placeholder": Label("Stand-in for a value", "bad"),
    "check": Label("Settled by a check", "info"),
    "analysing": Label("Analysing", "info"),
    "twin": Label("Twin", "warn"),
    "key_conflict": Label("Key conflict", "warn"),
    "approval_required": Label("Needs approval", "plain"),
    "condition_failed": Label("Rule not worked out", "warn"),
    "over_limit": Label("Over a limit", "warn"),
    "policy_denied": Label("Forbidden by policy", "bad"),
    "paused": Label("Paused", "bad"),
    "ledger_rollback": Label("Ledger rollback", "bad"),
    "fork_denied": Label("Fork denied", "bad"),
    "undoing": Label("Undoing", "info"),
    "undo_failed": Label("Undo did not finish", "bad"),
    "undo_unfinished": Label("Approved; undo did not finish", "warn"),
    "undone": Label("Undone", "good"),
    "open": Label("Waiting", "warn"),
    "approved": Label("Approved", "good"),
    "used": Label("Approved and run", "good"),
    "replayed": Label("Same action", "info"),
    "happened": Label("It happened", "info"),
    "did_not_happen": Label("It did not happen", "plain"),
    "ruled_same": Label("Replayed by the analyzer", "info"),
    "lapsed": Label("Approval lapsed", "plain"),
    "denied": Label("Denied", "bad"),
    "execute": Label("Execute", "good"),
    "replay": Label("Replay", "info"),
    "hold": Label("Hold", "warn"),
    "confirm": Label("Confirm", "plain"),
    "block": Label("Block", "bad"),
    "committed": Label("Committed", "good"),
    "unknown": Label("Unknown", "warn"),
}

WHY = {
    "fork": "It was rewound past an action that really happened, and now wants to do something different.",
    "undo_failed": "An undo that bears on this call failed, could not start, or has no known outcome.",
    "credential_reuse": "The call carries a one-time credential that an earlier action already spent.",
    "outcome_unknown": "It tried this before, and nobody knows whether that attempt took effect.",
    "unsure": "This may be a reworded repeat of an earlier action; the rules cannot tell.",
    "superseded": (
        "It did this before, and nothing shows that it means to do it again: it has ignored two notices, or its "
        "client cannot be told. Approve if another is wanted; otherwise it is the same action."
    ),
    "twin": "It made an identical call in the same turn, and may not mean both.",
    "key_conflict": (
        "An earlier action has other details but the same business key: the fields, such as an invoice number, "
        "that policy says name one action."
    ),
    "approval_required": "Policy says that this tool always needs approval.",
    "condition_failed": "One of policy's conditions or limits could not be worked out for these arguments.",
    "over_limit": "It would go over a limit. Approving lets this one call past, and the limit stays.",
    "ledger_rollback": (
        "It holds a receipt that the ledger has no record of, so the fence's own database was rolled back "
        "and may have forgotten actions."
    ),
}
APPROVAL_BY_CONDITION = "Policy asks for approval of calls like this one."
ALSO_REWOUND = "The agent was rewound past an action that really happened."

# What follows from "Same action", by the state of the earlier effect.
IF_THE_SAME = {
    "committed": "The agent gets the earlier result.",
    "running": "The earlier attempt is still running, so the agent waits for it.",
    "unknown": "It records that the earlier attempt, which is in doubt, did happen.",
    "failed": "The earlier attempt did not happen, so the agent may run the call.",
}

# Why a review closed by itself, by `Closure`.
CLOSED = {
    "asked_again": "The agent asked again",
    "outcome_known": "The earlier attempt's outcome became known",
    "effects_failed": "What it was held for turned out not to have happened",
    "undone": "What it was held for has been undone",
    "recalled": "The agent was given back the actions that it had forgotten",
    "policy": "A new policy no longer holds this call",
    "analyzer": "The analyzer answered",
    "erased": "The call was erased",
}
# What became of a call that was asked again, by its verdict.
ASKED_AGAIN = {
    "execute": "was let run",
    "replay": "was given an earlier action's result",
    "confirm": "was told of the earlier action",
    "hold": "was held afresh",
    "block": "was blocked",
}

# What an earlier effect is to the call under review.
RELATION = {
    "fork": "Forgotten by the agent",
    "credential_reuse": "Where the credential was spent",
    "outcome_unknown": "The earlier attempt",
    "unsure": "Possibly the same action",
    "superseded": "The same call",
    "undo_failed": "Chosen to be undone",
    "twin": "Its twin",
    "key_conflict": "Same business key",
}

# In the ledger's list: reasons whose own name says too little, and what settled an effect.
DETAILS = {"repeat": "not run; told it was done", "doubt": "not run; told an attempt may have acted"}
SOURCES = {
    "check": "found by a check",
    "model": "on the model's word",
    "heartbeat": "after a late heartbeat",
    "withdrawal": "as its permit never arrived",
    "earlier_attempt": "reported by an earlier attempt with the same key",
}

OPINION = {
    "replay": "The same action.",
    "fork": "A different action.",
    "credential_reuse": "A different action that reuses a credential.",
}


def label(word: str) -> Label:
    return _LABELS.get(word) or Label(word.replace("_", " ").capitalize(), "plain")


def meanings(text: str) -> frozenset[str]:
    """The stored words that a person may mean by a text: itself, and those whose label has its words."""
    sought = " ".join(text.lower().split())
    labelled = (word for word, (name, _) in _LABELS.items() if f" {sought} " in f" {name.lower()} ")
    return frozenset([sought.replace(" ", "_"), *labelled])


def ending(review: Review) -> str:
    """The state of a review from `fence.queries`, telling apart endings that are stored alike."""
    state, doubt = review.state_now(), review.reason == Reason.OUTCOME_UNKNOWN
    if state is ReviewState.REPLAYED and doubt:
        return "happened"
    if state in (ReviewState.APPROVED, ReviewState.EXPIRED) and review.decided and doubt:
        return "did_not_happen"  # which, unlike an approval, does not lapse
    if state is ReviewState.EXPIRED and review.decided:
        return "lapsed"
    if state is ReviewState.CLOSED and review.decided:  # only running the call, or a stuck undo, closes an approval
        return "undo_unfinished" if review.undo else ReviewState.USED
    return "ruled_same" if state is ReviewState.CLOSED and review.ruled_same else state  # type: ignore[attr-defined]
