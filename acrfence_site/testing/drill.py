"""The drill: an agent is run undisturbed, then once for each fault at each effect, and the runs are compared."""

import asyncio
import inspect
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acrfence import AlreadyDone
from acrfence._protocol.client import Client
from acrfence_site.testing import undos
from acrfence_site.testing.findings import (
    DrillFailed,
    Finding,
    Hold,
    Notice,
    Report,
    Unsteady,
    remedy,
    unsteady_arguments,
)
from acrfence_site.testing.trial import Fault, Trial, copy_of

NewTenant = Callable[[], AbstractContextManager[Callable[[Client], None]]]

_UNDISTURBED = "With no fault"
_FORKS = ("fork", "fork_denied")
_KEPT_RECEIPTS = (
    "a call presented a receipt that its checkpoint did not hold, so receipts are kept outside the checkpoint. "
    "Save them with the agent's progress, so that a restore takes back both."
)
_DROPPED_RECEIPTS = (
    "{} was taken for a rollback, since its call lacked the receipt of an earlier one. Save `thread.receipts` in the "
    "checkpoint, and pass them to each `fence.thread`."
)
_RENAMED = "the thread's name changed on restore, {}. Make it from the job or conversation, not from the run."


@dataclass(frozen=True)
class Subject:
    agent: Callable[[Any], object]
    checkpoint: Callable[[], Any]
    reset: Callable[[], object] | None
    books: Callable[[], Iterable[object]] | None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if not callable(given) and (given is not None or name in ("agent", "checkpoint")):
                raise TypeError(f"The drill's {name} must be a function, not a {type(given).__name__}.")


@dataclass(frozen=True, slots=True)
class _Ending:
    trial: Trial
    actions: Counter[str]
    error: BaseException | None


def run(subject: Subject, new_tenant: NewTenant, approve_with_undo: undos.Approve) -> Report:
    __tracebackhide__ = True
    lost: set[str] = set()
    with tempfile.TemporaryDirectory(prefix="acrfence-drill-") as scratch:

        def play(fault: Fault | None = None, at: int = 0, then: Callable[[Trial], None] | None = None) -> _Ending:
            if subject.reset:
                subject.reset()
            with new_tenant() as bring:
                trial = Trial(subject.checkpoint(), fault, at, lost, Path(scratch))
                with trial.watching(bring):
                    ending = _play(subject, trial)
                if then:
                    then(trial)
                return ending

        _check_checkpoint(subject.checkpoint(), Path(scratch))
        usual, again = play(), play()
        unsteady = unsteady_arguments(usual.trial, again.trial)
        report = _judge_undisturbed(usual, again, unsteady)
        if report.safe:
            for at, permit in enumerate(usual.trial.permits):
                for fault in Fault if permit in usual.trial.done else ():
                    name = f"With {fault.value} effect {at + 1} ({permit.call.tool})"
                    _judge(name, play(fault, at), usual, unsteady, report)
            if any(permit.declared.undo for permit in usual.trial.done):
                play(then=lambda trial: undos.abandon(trial, approve_with_undo, report))
    print(report)
    if not report.safe:
        raise DrillFailed(report)
    return report


def _check_checkpoint(checkpoint: Any, scratch: Path) -> None:
    """A checkpoint that is its own copy, such as a file's name, would never go back, and every crash would pass."""
    __tracebackhide__ = True
    advice = "Give it an object that copy.deepcopy can copy, or the pathlib.Path of a folder for the agent's files."
    try:
        copied = copy_of(checkpoint, scratch)
    except (TypeError, OSError) as error:
        raise TypeError(f"The drill cannot copy the checkpoint ({error}). {advice}") from None
    if copied is checkpoint:
        raise TypeError(f"The drill cannot take back a checkpoint that is a {type(checkpoint).__name__}. {advice}")


def _play(subject: Subject, trial: Trial) -> _Ending:
    before = Counter(map(repr, subject.books())) if subject.books else Counter()
    error = _run_agent(subject, trial)
    if trial.crashed:
        trial.restore()
        error = _run_agent(subject, trial)
    elif trial.struck and error and not trial.stops:  # The timeout ended the run, and its owner would start it again.
        error = _run_agent(subject, trial)
    actions = Counter(map(repr, subject.books())) - before if subject.books else _runs(trial)
    return _Ending(trial, actions, error)


def _run_agent(subject: Subject, trial: Trial) -> BaseException | None:
    """The exception that ended the run, if one did."""
    try:
        running = subject.agent(trial.checkpoint)
        if inspect.iscoroutine(running):
            with ThreadPoolExecutor(1) as pool:  # An async test already has a loop in this thread.
                pool.submit(asyncio.run, running).result()
    except Exception as error:
        return error
    except BaseException as error:
        # A framework may wrap the crash in a group, or turn it into a cancellation.
        if isinstance(error, KeyboardInterrupt) or not trial.crashed:
            raise
    return None


def _runs(trial: Trial) -> Counter[str]:
    """A safe retry belongs to the effect that it retries. An idempotent tool's repeated call counts once."""
    actions = {
        (call.tool, repr(call.arguments) if verdict.declared.idempotent else verdict.effect)
        for verdict in trial.done
        if (call := verdict.call)
    }
    return Counter(tool for tool, _ in actions)


def _judge_undisturbed(usual: _Ending, again: _Ending, unsteady: Unsteady) -> Report:
    """The second run shows whether the first left something behind, and whether runs can be compared at all."""
    __tracebackhide__ = True
    trial = usual.trial
    if usual.error and not trial.stops:
        raise usual.error
    report = Report(effects=len(trial.done), trials=2)
    forks = {(stop.call.tool, stop.error.reason) for stop in trial.stops if stop.error.reason in _FORKS}
    report.mistakes += [Finding(_UNDISTURBED, _DROPPED_RECEIPTS.format(tool)) for tool, _ in sorted(forks)]
    _add_holds(_UNDISTURBED, trial, forks, unsteady, report)
    report.notices += [Notice(_UNDISTURBED, *notice) for notice in sorted(_notices(trial))]
    for replay in trial.replays:
        what = f"{replay.call.tool} did not run, and got an earlier call's result. Pass each call the newest receipts."
        report.swallowed.append(Finding(_UNDISTURBED, what))
    if again.trial.kept_receipts:
        report.mistakes.append(Finding(_UNDISTURBED, _KEPT_RECEIPTS))
    elif again.actions != usual.actions or (again.error and not again.trial.stops):
        what = (
            f"one run did {dict(usual.actions)} and the next {dict(again.actions)}, ending in {again.error!r}. Keep "
            "all of the agent's progress in its checkpoint, pass reset=, and leave random values out of books=."
        )
        report.mistakes.append(Finding(_UNDISTURBED, what))
    elif not trial.done:
        what = "no fenced tool ran to its end in this process, so there is nothing to drill."
        report.mistakes.append(Finding(_UNDISTURBED, what))
    return report


def _judge(name: str, ending: _Ending, usual: _Ending, unsteady: Unsteady, report: Report) -> None:
    trial = ending.trial
    report.trials += 1
    _add_holds(name, trial, {(stop.call.tool, stop.error.reason) for stop in usual.trial.stops}, unsteady, report)
    notices = _notices(trial) - _notices(usual.trial)
    report.notices += [Notice(name, *notice) for notice in sorted(notices)]
    explained = trial.stops or isinstance(ending.error, AlreadyDone)
    mistakes = [
        trial.kept_receipts and _KEPT_RECEIPTS,
        trial.renamed and _RENAMED.format(trial.renamed),
        not trial.struck and "the run did not reach that effect.",
        ending.error and not explained and f"the agent ended in {ending.error!r}.",
    ]
    report.mistakes += [Finding(name, what) for what in mistakes if isinstance(what, str)]
    for action in ending.actions - usual.actions:
        what = f"{action} was done {ending.actions[action]} times, not {usual.actions[action]}."
        report.duplicates.append(Finding(name, what))
    # An agent that was shown a hold, a notice or a timeout, and stopped there, was not told that the rest was done.
    told = trial.stops or notices or ending.error or (trial.fault is Fault.LOST and not trial.replays)
    if told:
        return
    for action in usual.actions - ending.actions:
        what = f"{action} was done {ending.actions[action]} times, not {usual.actions[action]}, and nothing said so."
        report.swallowed.append(Finding(name, what))


def _notices(trial: Trial) -> set[tuple[str, str]]:
    return {(verdict.call.tool, verdict.reason) for verdict in trial.notices}


def _add_holds(name: str, trial: Trial, expected: set[tuple[str, str]], unsteady: Unsteady, report: Report) -> None:
    for (tool, reason), stop in {(stop.call.tool, stop.error.reason): stop for stop in trial.stops}.items():
        if (tool, reason) not in expected:
            report.holds.append(Hold(name, tool, reason, remedy(stop, trial, unsteady)))
