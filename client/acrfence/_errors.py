"""Every exception of the SDK. Their text can be shown to a model, and never holds a key or a receipt."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

OnRepeat = Literal["confirm", "replay", "run"]


class NotPerformed(Exception):
    """Raise this from a tool when it is certain that nothing happened, so that the call may be tried again."""

    _reported = False


class FenceError(Exception):
    """The tool was not run by this call."""

    code = "fence_error"
    # Whether the fence may have acted on a request whose answer never came.
    _received = True


class ConfigurationError(FenceError, ValueError):
    """A setting is missing or malformed."""

    code = "configuration"


class NoThread(FenceError):
    """It is not clear which thread the call belongs to."""

    code = "no_thread"


class InvalidArguments(FenceError, ValueError):
    """An argument cannot be recorded exactly, so a repeat of the call could not be recognised."""

    code = "invalid_arguments"


class FenceUnavailable(FenceError):
    """The fence gave no usable answer in time. `status` is its last HTTP status, if there was one."""

    code = "unavailable"

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RequestRefused(FenceError):
    """The fence rejected the request itself: a revoked key, a forged receipt, a limit. `code` says which."""

    def __init__(self, message: str, status: int = 400, code: str = "refused") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Stopped(FenceError):
    """The fence decided that this call must not run now. `prior` lists the earlier effects that are involved.

    `for_user` is a sentence for an end user, with no raw arguments. `may_fork` says that the model may choose to fork,
    and `caller_may_fork` that the application may, after asking its user. `may_undo` says that some of the forgotten
    effects can be undone.
    """

    code = "stopped"

    def __init__(
        self,
        message: str,
        reason: str = "",
        *,
        effect: str | None = None,
        review: str | None = None,
        review_url: str | None = None,
        may_fork: bool = False,
        prior: Sequence[Mapping[str, Any]] = (),
        for_user: str = "",
        caller_may_fork: bool = False,
        denial_message: str | None = None,
        may_undo: bool = False,
    ) -> None:
        super().__init__(message)
        self.reason, self.effect, self.prior = reason, effect, list(prior)
        self.review, self.review_url, self.may_fork = review, review_url, may_fork
        self.for_user, self.caller_may_fork, self.denial_message = for_user, caller_may_fork, denial_message
        self.may_undo = may_undo


class Held(Stopped):
    """The call waits for a review. Once that is answered, make the same call again."""

    code = "held"


class InFlight(Stopped):
    """The same action is still running elsewhere, and did not finish in time."""

    code = "in_flight"


class Blocked(Stopped):
    """The call is not allowed."""

    code = "blocked"


class Denied(Blocked):
    """A person denied the call. `denial_message` is what they wrote for the agent, if anything."""

    code = "denied"


class AlreadyDone(FenceError):
    """The same action was done before, at the time `when`, and nothing shows whether this call means another.

    To have another, pass this to `thread.acknowledge` and call again. `result` is the earlier one. It is None if that
    cannot be given back, and `result_unavailable` then says why, as the `reason` of a `ResultUnavailable` does.
    """

    code = "already_done"

    def __init__(
        self,
        message: str,
        result: Any = None,
        when: datetime | None = None,
        *,
        result_unavailable: str | None = None,
        effect: str | None = None,
        effects: Sequence[str] = (),
        receipt: str = "",
    ) -> None:
        super().__init__(message)
        self.result, self.when, self.result_unavailable = result, when, result_unavailable
        self.effect, self.effects, self.receipt = effect, list(effects), receipt


class ResultUnavailable(FenceError):
    """The action was already done, but its result cannot be given back.

    `reason` is "omitted", "erased" or "undecodable"; with the last, `recorded` holds the stored JSON.
    """

    code = "result_unavailable"

    def __init__(
        self, message: str, reason: str = "", *, effect: str | None = None, receipt: str = "", recorded: Any = None
    ) -> None:
        super().__init__(message)
        self.reason, self.effect, self.receipt, self.recorded = reason, effect, receipt, recorded
