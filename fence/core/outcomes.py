"""How a report changes an effect."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fence.core import jsontext
from fence.core.jsontext import Json
from fence.core.policy import ErrorRule, ToolPolicy
from fence.core.types import Ending, State

REFUSALS = frozenset({400, 401, 402, 403, 404, 405, 410, 413, 415, 422, 429})

# The provider did not look at the request, so the same request may pass later.
_PASSING_REFUSALS = frozenset({401, 429})

# The names of errors after which a request may have arrived.
_LOST_TYPE = re.compile(
    r"time[d_ ]*out|deadline|cancell?ederror|connection(?!refused)|disconnect|brokenpipe|incompleteread"
    r"|protocolerror|(read|write|network|transport|server|chunkedencoding|eof)error",
    re.IGNORECASE,
)
# These also fit harmless errors such as `SeatUnavailable`. So they count only if nobody watched the tool's writes.
_PERHAPS_LOST_TYPE = re.compile(r"cancel|interrupt|gateway|unavailable", re.IGNORECASE)
# With any status, these say that an earlier request did arrive, or that the provider stopped half way.
_ARRIVED = re.compile(
    r"errorCode\W{1,5}704\b|request already processed or in progress|IDEMPOTENCY_KEY_REUSED|TransactionInProgress"
    r"|IdempotentParameterMismatch|idempotency_(error|key_in_use)|\b(fatal|internal)_error\b"
    r"|StatusCode\.(UNKNOWN|DATA_LOSS)"
)
_BUGS = r"(Key|Index|Type|Attribute|Name|UnboundLocal|ZeroDivision|Reference|JSONDecode|Unicode\w*)Error|ExceptionGroup"
_BUG_TYPE = re.compile(_BUGS)
_CRASH_TEXT = re.compile(
    rf"\b({_BUGS})\b|Traceback \(most recent|(?i:\bpanic(ked)?\b[: ]|segmentation fault|\bcrashed\b|out of memory"
    r"|cannot read propert|is not a function|NullPointerException|internal error)"
)
_LOST_TEXT = re.compile(
    r"\btim(ed|ing)[ -]?out|\b(read|write|gateway)?time-?out(error|exception)?\b"
    r"(?![.=/_-]\w|\W{1,3}(must|should|cannot|is required)\b)|deadline[ _]exceeded"
    r"|\bE(TIMEDOUT|CONNRESET|CONNABORTED|PIPE)\b|socket hang up|broken pipe|\b(server ?|remote)disconnected"
    r"|connection (was )?(reset|closed|lost|aborted|terminated|dropped|broken|error)|\b(lost|closed) (the )?connection"
    r"|\b(context|request|operation) (was )?(cancell?ed|aborted)|\bunexpected EOF\b(?! while)"
    r"|\b(internal|5\d\d) server error|server error '5\d\d|bad gateway|service (temporarily )?unavailable"
    r"|\b(HTTP(/[\d.]+| error)?|status([ _]?code)?|error code)[\"' :=]+5\d\d\b",
    re.IGNORECASE,
)

_ERROR_RESULT = re.compile(r"""(error|exception|fail(ed|ure))\b(?!"\s*:\s*(null|false|0|""))""", re.IGNORECASE)
_RESULT_CHARACTERS = 500


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a tool raised."""

    type: str = ""
    status: int | None = None
    message: str = ""
    refused: bool = False  # the connection was refused
    uncertain: bool = False  # a timeout, a lost connection, a 5xx or a cancellation is in the exception's chain
    writes: Mapping[str, int] | None = None  # how many were refused, accepted and lost; None if nobody watched
    bug: bool = False  # an error such as KeyError is in the chain
    rolled_back: bool = False  # a database undid the transaction
    relayed: bool = False  # it is only the text of an error in another process

    def _wrote(self, how: str) -> bool:
        return bool(self.writes and self.writes.get(how))

    @property
    def is_lost(self) -> bool:
        """Whether the action may have happened, whatever any rule says."""
        if self.uncertain or self._wrote("lost") or self.status == 408 or (self.status or 0) >= 500:
            return True
        if "idempoten" in self.type.lower() or _ARRIVED.search(f"{self.type} {self.message}"):
            return True
        if self.relayed and (_CRASH_TEXT.search(self.message) or _LOST_TEXT.search(self.message)):
            return True
        watched = self.writes is not None
        if self.refused or self.rolled_back or (watched and self.status is not None):
            return False
        named = _LOST_TYPE.search(self.type) or (not watched and _PERHAPS_LOST_TYPE.search(self.type))
        return bool(named or (self.status is None and _LOST_TEXT.search(self.message)))

    @property
    def ending(self) -> Ending:
        if self.is_lost:
            return Ending.LOST
        bug = self.bug or _BUG_TYPE.fullmatch(self.type.rpartition(".")[2])
        unwatched = self.writes is None and not self.relayed
        return Ending.CRASH if bug or unwatched or self._wrote("accepted") else Ending.OWN

    @property
    def is_refusal(self) -> bool:
        """After an accepted write, a refusal is of some later request: the page with the receipt, say."""
        return (self._never_connected or self.status in REFUSALS) and not self._wrote("accepted")

    @property
    def may_pass(self) -> bool:
        """Whether it is a refusal that says nothing against the request itself."""
        return self._never_connected or self.status in _PASSING_REFUSALS

    @property
    def _never_connected(self) -> bool:
        return self.refused or self.type.rpartition(".")[2] == "ConnectionRefusedError"

    def fits(self, rule: ErrorRule) -> bool:
        """A rule's type may be written with or without its module."""
        typed = rule.type is None or rule.type.rpartition(".")[2] == self.type.rpartition(".")[2]
        return typed and rule.status in (None, self.status) and (rule.text or "") in self.message


def after_error(cause: Cause, rules: ToolPolicy) -> State:
    """What an error that the tool itself signalled says of the action."""
    by_errors = rules.errors == "failed" or (rules.errors == "refusals" and cause.is_refusal)
    harmless = by_errors or any(map(cause.fits, rules.failed_when))
    return State.FAILED if harmless and not cause.is_lost else State.UNKNOWN


def ending_of(cause: Cause, *, raised: bool, returned: bool, retried: bool) -> Ending:
    """How an attempt ended that leaves its effect unknown. A retry's own error says nothing of the first attempt."""
    if returned:
        return Ending.RETURNED
    return cause.ending if raised and not retried else Ending.LOST


def reads_as_an_error(result: Json) -> bool:
    """Whether a tool that returned after a lost write says so. "Try again" may then come in any later request."""
    text = jsontext.dumps(result)[:_RESULT_CHARACTERS].decode(errors="ignore")
    return bool(_ERROR_RESULT.search(text) or _LOST_TEXT.search(text))


def settles_in(lease_until: float, settle: float, now: float) -> float:
    """Seconds until a check's "it did not happen" counts. Until then a slow request could still arrive."""
    return max(0.0, lease_until + settle - now)


def settle(state: State, report: State, *, holder: bool, retried: bool) -> State:
    """The effect's state after a report. `holder` says that the reporter has the newest permit."""
    if State.COMMITTED in (state, report):
        return State.COMMITTED
    if not holder or state is State.FAILED:
        # An earlier attempt's failure says nothing of the attempt that followed it.
        return state
    if report is State.FAILED and not retried:
        return State.FAILED
    return State.UNKNOWN
