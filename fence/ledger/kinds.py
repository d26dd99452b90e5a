"""What a ledger entry can record. The values are hashed into the chain, so none may change."""

from enum import StrEnum


class EntryKind(StrEnum):
    VERDICT = "verdict"  # the fence decided a call
    OUTCOME = "outcome"  # an agent reported on an effect
    LAPSE = "lapse"  # an effect's lease ended without a report
    RESOLUTION = "resolution"  # a person said what became of an effect
    RESTORE = "restore"  # a blind caller declared a rollback
    UNDO = "undo"  # an agent was permitted to undo an effect
    REVIEW = "review"  # a review was used, closed or expired
    DECISION = "decision"  # a person, or an agent that may fork, decided a review
    VOTE = "vote"  # the first of two approvers agreed
    FINDING = "finding"  # the analyzer compared two calls
    AGENT = "agent"
    ALERT = "alert"
    ANALYZER = "analyzer"
    CHECKPOINT_KEY = "checkpoint_key"
    DESTINATION = "destination"
    ERASURE = "erasure"
    EXPORT = "export"
    INVITATION = "invitation"
    KEY = "key"
    LEGAL_HOLD = "legal_hold"
    MEMBER = "member"
    PAUSE = "pause"
    POLICY = "policy"
    PROPOSAL = "proposal"
    RETENTION = "retention"
    TENANT = "tenant"
    TOKEN = "token"


class Closure(StrEnum):
    """Why a review closed by itself: `because` in its `review` entry."""

    ASKED_AGAIN = "asked_again"  # the call got a new verdict, which `verdict_entry` names
    OUTCOME_KNOWN = "outcome_known"
    EFFECTS_FAILED = "effects_failed"
    UNDONE = "undone"  # so were all the effects that it was held for, or they failed
    RECALLED = "recalled"  # the caller was given back the effects that it had forgotten
    POLICY = "policy"
    ANALYZER = "analyzer"
    ERASED = "erased"
