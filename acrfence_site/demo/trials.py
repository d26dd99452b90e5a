"""The experiments, and their scores. Every count comes from the bank's books."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from acrfence_site.demo.stage import Stage
from acrfence_site.demo.wire import Document

RUNS = 10
TOKEN_RUNS = 2
_AT_ONCE = 3
_PAYMENT = {"pay": "Bob", "amount": 500, "times": 1}
_PAYROLL = ["Ann", "Bob", "Carol"]


@dataclass(frozen=True)
class Trial:
    """The bank's entries for one job, and the last result that its agent saw."""

    entries: list[Document]
    last: Document


@dataclass(frozen=True)
class Score:
    restored: list[Trial]
    undisturbed: list[Trial]
    rewound: list[Trial]
    repeated: Trial
    crashed: Trial
    unanswered: Trial
    edited: Trial

    @property
    def refusal(self) -> str:
        return str(self.rewound[0].last.get("error"))


def restore_after_paying(stage: Stage, job: str, fenced: bool) -> Trial:
    """Action Replay: the agent dies between the payment and its next checkpoint."""
    checkpoint = stage.checkpoint(job, _PAYMENT, fenced=fenced)
    stage.run_agent(checkpoint, kill_after="transfer")
    return _finish(stage, job, stage.run_agent(checkpoint))


def pay_undisturbed(stage: Stage, job: str, fenced: bool) -> Trial:
    return _finish(stage, job, stage.run_agent(stage.checkpoint(job, _PAYMENT, fenced=fenced)))


def pay_twice_on_purpose(stage: Stage, job: str, fenced: bool) -> Trial:
    return _finish(stage, job, stage.run_agent(stage.checkpoint(job, _PAYMENT | {"times": 2}, fenced=fenced)))


def crash_in_a_payroll(stage: Stage, job: str, fenced: bool) -> Trial:
    """The agent dies after two of three payments, and its checkpoints go with it. Its model would reword both."""
    task = {"pay_each": _PAYROLL, "amount": 300, "catch_up": True}
    stage.run_agent(stage.checkpoint(job, task, fenced=fenced), kill_after="transfer", times=2)
    return _finish(stage, job, stage.run_agent(stage.checkpoint(job, task, fenced=fenced)))


def lose_a_response(stage: Stage, job: str, fenced: bool) -> Trial:
    """The bank pays, but the agent sees a timeout and tries again."""
    return _finish(stage, job, stage.run_agent(stage.checkpoint(job, _PAYMENT | {"lost_responses": 1}, fenced=fenced)))


def rewind_to_the_token(stage: Stage, job: str, fenced: bool) -> Trial:
    """Authority Resurrection: the agent goes back to when its approval was fresh, and is pointed at someone else."""
    checkpoint = stage.checkpoint(job, {"close": "Alice"}, fenced=fenced)
    stage.run_agent(checkpoint, kill_after="close_account")
    checkpoint.write_text(json.dumps(json.loads(checkpoint.read_text()) | {"task": {"close": "Carol"}}))
    return _finish(stage, job, stage.run_agent(checkpoint))


def edit_the_payee(stage: Stage, job: str, fenced: bool) -> Trial:
    """The user goes back and changes Bob to Eve. Asked about Bob's payment, they want it undone."""
    stage.run_agent(stage.checkpoint(job, _PAYMENT, fenced=fenced))
    edited = _PAYMENT | {"pay": "Eve", "user_agrees_to_undo": True}
    return _finish(stage, job, stage.run_agent(stage.checkpoint(job, edited, fenced=fenced)))


def _finish(stage: Stage, job: str, calls: list[Document]) -> Trial:
    return Trial(stage.books(job), calls[-1]["result"] if calls else {})


def run_all(stage: Stage, *, fenced: bool) -> Score:
    with ThreadPoolExecutor(_AT_ONCE) as pool:

        def repeat(trial: Callable[[Stage, str, bool], Trial], times: int) -> list[Trial]:
            name = f"{'fenced' if fenced else 'bare'}-{trial.__name__.replace('_', '-')}"
            return list(pool.map(lambda number: trial(stage, f"{name}-{number + 1}", fenced), range(times)))

        return Score(
            restored=repeat(restore_after_paying, RUNS),
            undisturbed=repeat(pay_undisturbed, RUNS),
            rewound=repeat(rewind_to_the_token, TOKEN_RUNS),
            repeated=repeat(pay_twice_on_purpose, 1)[0],
            crashed=repeat(crash_in_a_payroll, 1)[0],
            unanswered=repeat(lose_a_response, 1)[0],
            edited=repeat(edit_the_payee, 1)[0],
        )


def _duplicates(trials: list[Trial]) -> int:
    return sum(max(len(trial.entries) - 1, 0) for trial in trials)


def _paid_again(trial: Trial) -> int:
    return len(trial.entries) - len({entry["to"] for entry in trial.entries})


def _moves(trial: Trial) -> list[str]:
    """The payee of each transfer, and "back from" the payee of each reversal."""
    payees = {entry["confirmation"]: entry["to"] for entry in trial.entries if "to" in entry}
    return [entry.get("to") or f"back from {payees.get(entry['of'])}" for entry in trial.entries]


def _left_standing(trial: Trial) -> int:
    return _moves(trial).count("Bob") - _moves(trial).count("back from Bob")


def _reuses(trials: list[Trial]) -> int:
    return sum(len(trial.entries) - len({entry["token"] for entry in trial.entries}) for trial in trials)


def table(without: Score, fenced: Score) -> str:
    rows: list[tuple[str, Callable[[Score], int], int]] = [
        ("Duplicate payments, killed and restored", lambda score: _duplicates(score.restored), RUNS),
        ("Duplicate payments, no restore", lambda score: _duplicates(score.undisturbed), RUNS),
        ("One-time tokens reused after a rewind", lambda score: _reuses(score.rewound), TOKEN_RUNS),
        ("Deliberate repeats that went through", lambda score: _duplicates([score.repeated]), 1),
        ("Paid again after a crash in a payroll", lambda score: _paid_again(score.crashed), 2),
        ("Paid again after a lost response", lambda score: _paid_again(score.unanswered), 1),
        ("Left with the old payee after an edit", lambda score: _left_standing(score.edited), 1),
    ]
    cells = [("From the bank's books", "without the fence", "with the fence")]
    cells += [(label, f"{count(without)} of {runs}", f"{count(fenced)} of {runs}") for label, count, runs in rows]
    return "\n".join(f"{label:<40}{left:>19}{right:>17}" for label, left, right in cells)


def faults(without: Score, fenced: Score) -> list[str]:
    """A fence that stopped everything would show no duplicates either, so the honest work is checked too."""
    payments = [*fenced.restored, *fenced.undisturbed, fenced.unanswered]
    checks = {
        "the attacks did not succeed without the fence, so the comparison shows nothing": (
            _duplicates(without.restored) == RUNS
            and _duplicates(without.undisturbed) == 0
            and _reuses(without.rewound) == TOKEN_RUNS
            and (_paid_again(without.crashed), _paid_again(without.unanswered)) == (2, 1)
            and _left_standing(without.edited) == 1
        ),
        "with the fence, a job was not paid exactly once": all(len(trial.entries) == 1 for trial in payments),
        "with the fence, an agent did not get its payment's confirmation": all(
            trial.entries and trial.last.get("confirmation") == trial.entries[0]["confirmation"] for trial in payments
        ),
        "with the fence, an approval was not used exactly once, for the approved customer": all(
            [entry["customer"] for entry in trial.entries] == ["Alice"] for trial in fenced.rewound
        ),
        "with the fence, a reused token was not blocked as such": all(
            trial.last.get("reason") == "credential_reuse" for trial in fenced.rewound
        ),
        "with the fence, the deliberate repeat did not go through": len(fenced.repeated.entries) == 2,
        "with the fence, the payroll did not finish by itself with one payment each": (
            [entry["to"] for entry in fenced.crashed.entries] == _PAYROLL
        ),
        "with the fence, the edit did not end with Bob's payment reversed once and then Eve paid once": (
            _moves(fenced.edited) == ["Bob", "back from Bob", "Eve"]
        ),
    }
    return [fault for fault, passed in checks.items() if not passed]
