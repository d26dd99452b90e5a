"""The drill's last trial: the whole run is abandoned, as by an edit, and each undo is run on its record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from acrfence import Stopped
from acrfence._protocol import admitting, running
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.client import Client
from acrfence._protocol.steps import Steps, follow
from acrfence_site.testing.findings import Finding, Report
from acrfence_site.testing.trial import Trial

# Approves a hold with undo, and returns the `abandoned` of its review.
Approve = Callable[[object], list[dict[str, Any]]]

_TRIAL = "With the run abandoned and undone"
_NOT_REACHED = "Its undo was not reached, or policy allows no fork over it."


def abandon(trial: Trial, approve: Approve, report: Report) -> None:
    report.trials += 1
    names = {permit.effect: f"effect {at + 1} ({permit.call.tool})" for at, permit in enumerate(trial.permits)}
    reasons: dict[str | None, str] = {}
    with _noting_undos() as endings:
        for thread, client in trial.clients.items():
            if (held := _change_course(client, thread)) and held.may_undo:
                reasons |= {each["effect"]: each["why"] for each in approve(held) if each["status"] == "stands"}
                _change_course(client, thread)
    for effect, error in endings.items():
        if error is None:
            report.undone.append(names[effect])
        else:
            report.mistakes.append(Finding(_TRIAL, f"the undo of {names[effect]} ended in {error!r}."))
    for permit in trial.done:
        if permit.effect not in endings:
            why = _NOT_REACHED if permit.declared.undo else "It has no undo."
            report.standing.append(f"{names[permit.effect]}: {reasons.get(permit.effect, why)}")


def _change_course(client: Client, thread: str) -> Stopped | None:
    """Ask for a new action, as an agent that remembers nothing would. It is never run."""
    try:
        verdict = follow(admitting.admit(client, Call(thread, "acrfence_drill_edit", {}, complete=True)))
    except Stopped as stopped:
        return stopped
    follow(client.report(verdict, "failed"))
    return None


@contextmanager
def _noting_undos() -> Iterator[dict[str | None, Exception | None]]:
    """Yields, by the effect that each undo was for, the error that it ended in."""
    endings: dict[str | None, Exception | None] = {}
    perform = running.perform

    def performed(client: Client, permit: Verdict, *more: Any, **options: Any) -> Steps[Any]:
        if "done" not in permit.document:  # a fenced tool that an undo calls
            return (yield from perform(client, permit, *more, **options))
        effect = permit.document["done"]["effect"]
        try:
            endings[effect] = None
            return (yield from perform(client, permit, *more, **options))
        except Exception as error:
            endings[effect] = error
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "perform", performed)
        yield endings
