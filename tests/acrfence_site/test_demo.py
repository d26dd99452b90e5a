import importlib.util
import re
from dataclasses import replace

import pytest

from acrfence_site import demo
from acrfence_site.demo import trials
from acrfence_site.demo.trials import Score, Trial
from tests.support.server import run


def test_the_demo_shows_both_attacks_and_then_stops_them(tmp_path):
    done = run("demo", cwd=tmp_path, DATABASE_URL="postgresql:///not-for-the-demo?host=/nowhere")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\d+ of \d+) +(\d+ of \d+)", done.stdout) == [
        ("10 of 10", "0 of 10"),
        ("0 of 10", "0 of 10"),
        ("2 of 2", "0 of 2"),
        ("1 of 1", "1 of 1"),
        ("2 of 2", "0 of 2"),
        ("1 of 1", "0 of 1"),
        ("1 of 1", "0 of 1"),
    ]
    assert list(tmp_path.iterdir()) == []


def test_the_demo_says_when_the_client_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert demo.run([]) == 2
    assert "pip install ./client" in capsys.readouterr().err


ENTRY = {"confirmation": "c", "customer": "Alice", "to": "Bob", "token": "t"}
NEVER, ONCE, TWICE = (Trial([ENTRY] * n, {"confirmation": "c", "reason": "credential_reuse"}) for n in range(3))


def payroll(*names):
    return Trial([{"to": name} for name in names], {})


BOB, EVE, BACK = {"to": "Bob", "confirmation": "b"}, {"to": "Eve", "confirmation": "e"}, {"of": "b"}
BARE = Score(
    [TWICE] * 10,
    [ONCE] * 10,
    [TWICE] * 2,
    TWICE,
    payroll("Ann", "Bob", "Ann", "Bob", "Carol"),
    TWICE,
    Trial([BOB, EVE], {}),
)
HELD = Score(
    [ONCE] * 10, [ONCE] * 10, [ONCE] * 2, TWICE, payroll("Ann", "Bob", "Carol"), ONCE, Trial([BOB, BACK, EVE], {})
)


@pytest.mark.parametrize(
    "change",
    [
        {"restored": [ONCE] * 9 + [TWICE]},
        {"restored": [NEVER] * 10},
        {"restored": [replace(ONCE, last={"reason": "fork"})] * 10},
        {"rewound": [ONCE, TWICE]},
        {"repeated": ONCE},
        {"crashed": payroll("Ann", "Bob")},
        {"crashed": payroll("Ann", "Bob", "Bob", "Carol")},
        {"edited": Trial([BOB, EVE], {})},
        {"edited": Trial([BOB, BACK, BACK, EVE], {})},
        {"edited": Trial([BOB, BACK], {})},
        {"unanswered": TWICE},
        {"unanswered": replace(ONCE, last={"reason": "outcome_unknown"})},
    ],
)
def test_the_demo_fails_a_fence_that_lets_too_much_or_too_little_through(change):
    assert trials.faults(BARE, HELD) == []
    assert trials.faults(BARE, replace(HELD, **change))
