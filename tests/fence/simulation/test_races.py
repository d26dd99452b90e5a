from collections import Counter

import pytest

from fence.core import decide, memory
from fence.core.deciding import spending
from fence.core.types import Reason
from tests.fence.simulation.races import Race
from tests.fence.simulation.world import Violation

SEEDS = range(50)


def test_no_duplicate_no_second_spend_and_no_false_alarm():
    verdicts = sum((Race(seed).run() for seed in SEEDS), Counter())

    # The run means something only if it reached the cases that matter.
    hard = (Reason.SAME_INTENT, Reason.IN_FLIGHT, Reason.OUTCOME_UNKNOWN, Reason.FORK, Reason.CREDENTIAL_REUSE)
    assert all(verdicts[reason] >= 10 for reason in (*hard, Reason.APPROVED)), verdicts


def test_a_seed_always_gives_the_same_run():
    assert Race(7).run() == Race(7).run() != Race(8).run()


@pytest.mark.parametrize(
    ("owner", "rule", "replacement", "violation"),
    [
        (decide._Case, "same", [], "duplicate"),
        (decide._Case, "_is_safe_to_retry", lambda case, effect: True, "duplicate"),
        (spending, "reuses", lambda case: (), "second spend"),
        (memory, "_beside", lambda one, other: False, "false alarm"),
    ],
)
def test_the_simulation_fails_when_a_rule_is_removed(monkeypatch, owner, rule, replacement, violation):
    monkeypatch.setattr(owner, rule, replacement)

    with pytest.raises(Violation, match=violation):
        for seed in SEEDS:
            Race(seed).run()
