"""What a drill found, and the declaration that would remove each hold."""

from collections import Counter
from dataclasses import dataclass, field

from acrfence._protocol.call import Call
from acrfence_site.testing.trial import Stop, Trial

Unsteady = set[tuple[str, str]]  # (tool, argument)

_CATCH_UP = "leave the adapter's catch-up on, or call thread.missed() in a loop of your own"


@dataclass(frozen=True, slots=True)
class Finding:
    trial: str
    what: str

    def __str__(self) -> str:
        return f"{self.trial}: {self.what}"


@dataclass(frozen=True, slots=True)
class Hold:
    """A call that was held or blocked. `reason` is the verdict's."""

    trial: str
    tool: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.trial}: {self.tool} was stopped ({self.reason}). To remove this: {self.remedy}."


@dataclass(frozen=True, slots=True)
class Notice:
    """A call that did not run, and whose caller was told why. `reason` is `repeat` or `doubt`."""

    trial: str
    tool: str
    reason: str

    def __str__(self) -> str:
        earlier = "may have acted before it failed" if self.reason == "doubt" else "had succeeded"
        return (
            f"{self.trial}: {self.tool} did not run, and its caller was told that an earlier call {earlier}. "
            "What follows is the caller's choice, and a real model may choose otherwise than a script."
        )


@dataclass(slots=True)
class Report:
    """`mistakes` are those of wiring, and runs that ended in an exception that no hold or notice explains.

    If a tool has an undo, `undone` and `standing` say what became of each effect when the whole run was abandoned.
    """

    effects: int = 0
    trials: int = 0
    duplicates: list[Finding] = field(default_factory=list)
    swallowed: list[Finding] = field(default_factory=list)
    mistakes: list[Finding] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    standing: list[str] = field(default_factory=list)

    @property
    def safe(self) -> bool:
        return not (self.duplicates or self.swallowed or self.mistakes)

    def __str__(self) -> str:
        kinds = {name: getattr(self, name) for name in ("mistakes", "swallowed", "duplicates", "holds", "notices")}
        counts = ", ".join(f"{name}: {len(found)}" for name, found in kinds.items())
        lines = [f"Effects: {self.effects}, trials: {self.trials}, {counts}."]
        for name, found in (kinds | {"undone": self.undone, "standing": self.standing}).items():
            if found:
                lines += [f"{name.capitalize()}:", *(f"  {each}" for each in found)]
        return "\n".join(lines)


class DrillFailed(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report


def remedy(stop: Stop, trial: Trial, unsteady: Unsteady) -> str:
    tool, reason = stop.call.tool, stop.error.reason
    if reason == "outcome_unknown":
        return _settling(stop, trial)
    if reason in ("fork", "fork_denied", "unsure", "analysing", "superseded", "key_conflict", "credential_reuse"):
        if changed := _reworded(stop.call, trial, unsteady):
            rule = f"{tool}: {{volatile: [{', '.join(changed)}]}}"
            in_doubt = any(prior.get("state") == "unknown" for prior in stop.error.prior)
            also = f". For the lost outcome, also {_settling(stop, trial)}" if in_doubt else ""
            return f"{_CATCH_UP}; or set the policy `{rule}`, if that is no part of the action{also}"
        forgotten = sorted({str(prior.get("tool")) for prior in stop.error.prior} - {tool})
        if forgotten and reason == "fork":
            return f"{_CATCH_UP}; or set the policy `forks: ignore` for {', '.join(forgotten)}"
        return _CATCH_UP
    if reason == "twin":
        return f"the policy `{tool}: {{twins: allow}}`, if the same call is meant twice in one turn"
    return "nothing but a change to the policy, which asks for this"


def unsteady_arguments(one: Trial, other: Trial) -> Unsteady:
    """The arguments whose values differ between two undisturbed runs, in whatever order parallel calls came."""

    def values(trial: Trial) -> Counter[tuple[str, str, str]]:
        calls = (permit.call for permit in trial.permits)
        return Counter((call.tool, name, repr(value)) for call in calls for name, value in call.arguments.items())

    return {(tool, name) for tool, name, _ in values(one) - values(other)}


def _settling(stop: Stop, trial: Trial) -> str:
    tool, effects = stop.call.tool, (str(prior.get("effect")) for prior in stop.error.prior)
    ways = (
        "key= if its provider takes an idempotency key, check= if the provider can be asked, "
        "or idempotent=True if a second run does no harm"
    )
    if raised := next((trial.raised[effect] for effect in effects if effect in trial.raised), None):
        return f"give {tool} not_performed=({raised},) if that error always comes before the action; otherwise {ways}"
    return f"give {tool} {ways}"


def _reworded(call: Call, trial: Trial, unsteady: Unsteady) -> list[str]:
    """The arguments in which a call differs from an earlier one, if all of them change from run to run anyway.

    Any other argument may be the payee, and to call that volatile would swallow the second payment.
    """
    for other in (permit.call for permit in trial.permits if permit.call.tool == call.tool):
        names = {*call.arguments, *other.arguments}
        changed = sorted(name for name in names if call.arguments.get(name) != other.arguments.get(name))
        if 0 < len(changed) < len(names) and all((call.tool, name) in unsteady for name in changed):
            return changed
    return []
