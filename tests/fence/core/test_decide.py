"""One row for each rule of `decide`, on histories written by hand."""

from dataclasses import replace

import pytest

from fence.core.arguments.compare import Likeness
from fence.core.arguments.profile import profile_call
from fence.core.decide import decide, grounds_left, observe
from fence.core.memory import may_overlap
from fence.core.policy import Policy
from fence.core.ranges import Ranges
from fence.core.types import (
    Call,
    Effect,
    Ground,
    History,
    Memory,
    PathStep,
    Reader,
    Reason,
    Review,
    ReviewState,
    Ruling,
    State,
    Thread,
    Use,
    slot_of,
)

NOW, SLOT = 1_000_000.0, slot_of(1, 1)
EARLIER = Ranges.of([SLOT])
BOB, EVE, WORDED, REWORDED = (
    profile_call("act", arguments, None, bytes(32))
    for arguments in (
        {"to": "Bob", "amount": 5},
        {"to": "Eve", "amount": 5},
        {"to": "Bob", "body": "Your table is booked."},
        {"to": "Bob", "body": "We have booked your table."},
    )
)
FORK, UNSURE = Ground(Reason.FORK, SLOT), Ground(Reason.UNSURE, SLOT)
REMEMBERS = Memory(remembered=EARLIER)


def path(*steps):
    return tuple(PathStep(*step.split("/")) for step in steps)


def after(profile=BOB, state=State.COMMITTED, age=10, lease=60, uses=(), reviews=(), rulings=(), **effect):
    """A thread with one effect, started `age` seconds ago."""
    earlier = Effect("e", SLOT, "act", state, profile, NOW - age, NOW - age + lease, **effect)
    return History(Thread(own=EARLIER), (earlier,), uses, reviews, rulings)


def call(profile=BOB, **position):
    return Call(profile, {"t": "token"}, **position)


def review(state, *grounds, expires=NOW + 1):
    return (Review("r", state, EVE, frozenset(grounds), expires),)


def reworded(likeness, state=State.COMMITTED):
    return after(WORDED, state, rulings=(Ruling(REWORDED, SLOT, likeness, by_person=False),))


def spent(one_time):
    return after(uses=(Use("t", SLOT, one_time, "token"),))


UNKNOWN, SAFE = after(state=State.UNKNOWN), {"retry_safe": True}
APPROVED, LEFT = ReviewState.APPROVED, {"memory": REMEMBERS}
TABLE = {
    "a first call": (call(), History(), {}, "execute new"),
    "a read is never replayed": (call(), after(), {"read_only": True}, "execute read_only"),
    "a lost receipt outranks a match": (call(lost=("a",)), after(), {}, "block ledger_rollback"),
    "a forgotten repeat": (call(), after(), {}, "replay same_intent"),
    "a remembered repeat is meant": (call(**LEFT), after(), {}, "execute new"),
    "a repeat of a failure": (call(), after(state=State.FAILED), {}, "execute new"),
    "a repeat within the lease": (call(), after(state=State.RUNNING), {}, "wait in_flight"),
    "a repeat as the lease ends": (call(), after(state=State.RUNNING, age=60), {}, "hold outcome_unknown"),
    "a repeat of an unknown": (call(), UNKNOWN, {}, "hold outcome_unknown"),
    "a safe retry": (call(), UNKNOWN, SAFE, "execute safe_retry"),
    "no retry once the key is gone": (call(), after(state=State.UNKNOWN, age=301), SAFE, "hold outcome_unknown"),
    "no retry once erased": (call(), after(state=State.UNKNOWN, erased=True), SAFE, "hold outcome_unknown"),
    "no retry for a resent body": (call(opened=SLOT), UNKNOWN, SAFE, "hold outcome_unknown"),
    "a resent body that failed": (call(opened=SLOT), after(state=State.FAILED), {}, "block stale_request"),
    "a blind repeat": (call(complete=False, reader=Reader.CODE), after(), {}, "confirm repeat"),
    "a blind repeat that cannot be told": (call(complete=False), after(), {}, "hold superseded"),
    "a blind redo of its request": (call(complete=False, request=1), after(request=1), {}, "replay same_intent"),
    "a blind repeat past the window": (call(complete=False), after(age=90_000), {}, "execute new"),
    "a blind caller's next call": (call(EVE, complete=False), after(), {}, "execute new"),
    "another call after a rewind": (call(EVE), after(), {}, "hold fork"),
    "a fork that policy denies": (call(EVE), after(), {"forks": "deny"}, "block fork_denied"),
    "an approved fork": (call(EVE), after(reviews=review(APPROVED, FORK)), {}, "execute approved"),
    "an expired approval": (call(EVE), after(reviews=review(APPROVED, FORK, expires=NOW)), {}, "hold fork"),
    "an approval of other grounds": (call(EVE), after(reviews=review(APPROVED, UNSURE)), {}, "hold fork"),
    "a denied call": (call(EVE), after(reviews=review(ReviewState.DENIED, FORK)), {}, "block denied"),
    "a person's 'same'": (
        call(EVE),
        after(rulings=(Ruling(EVE, SLOT, Likeness.SAME, True),)),
        {},
        "replay same_intent",
    ),
    "a one-time credential": (call(EVE, **LEFT), spent(one_time=True), {}, "block credential_reuse"),
    "a token after a rewind": (call(EVE), spent(one_time=False), {}, "block credential_reuse"),
    "a token that is remembered": (call(EVE, **LEFT), spent(one_time=False), {}, "execute new"),
    "a reusable credential": (call(EVE, **LEFT), spent(one_time=True), {"reusable": ["token"]}, "execute new"),
    "a taken business key": (call(EVE, **LEFT), after(key="k"), {}, "hold key_conflict"),
    "a twin": (call(path=path("t/2")), after(ran_at=(path("t/1"),)), {}, "hold twin"),
    "an allowed twin": (call(path=path("t/2")), after(ran_at=(path("t/1"),)), {"twins": "allow"}, "execute new"),
    "a subagent's call": (call(EVE, path=path("t/1", "s/1")), after(ran_at=(path("t/1"),)), {}, "execute new"),
    "a tool that needs approval": (call(), History(), {"approval": "always"}, "hold approval_required"),
    "a rewording": (call(REWORDED), after(WORDED), {}, "hold unsure"),
    "a rewording, with an analyzer": (call(REWORDED), replace(after(WORDED), analyzer=True), {}, "hold analysing"),
    "found the same": (call(REWORDED), reworded(Likeness.SAME), {}, "replay same_intent"),
    "found the same: no retry": (call(REWORDED), reworded(Likeness.SAME, State.UNKNOWN), SAFE, "hold outcome_unknown"),
    "found different": (call(REWORDED), reworded(Likeness.DIFFERENT), {}, "hold fork"),
}


@pytest.mark.parametrize(("asked", "history", "rules", "expected"), TABLE.values(), ids=TABLE)
def test_the_verdict_on(asked, history, rules, expected):
    decision = decide(asked, history, Policy.parse({"tools": {"act": rules}}), NOW)

    assert f"{decision.verdict} {decision.reason}" == expected


@pytest.mark.parametrize(
    ("state", "forks", "left"),
    [
        (State.COMMITTED, "review", (FORK,)),
        (State.COMMITTED, "agent", (UNSURE, FORK)),
        (State.UNKNOWN, "review", (UNSURE, FORK)),
    ],
)
def test_the_grounds_left_after_a_finding_are_those_of_the_next_decision(state, forks, left):
    policy = Policy.parse({"tools": {"act": {"forks": forks}}})

    assert grounds_left((UNSURE, FORK), {SLOT: state}, forks) == left
    assert decide(call(REWORDED), reworded(Likeness.DIFFERENT, state), policy, NOW).grounds == left


def test_observing_runs_the_call_and_keeps_the_real_decision():
    replay = decide(call(), after(), Policy(), NOW)

    observed = observe(replay)

    assert (observed.verdict, observed.reason, observed.instead_of) == ("execute", "observed", replay)


def test_only_an_enclosing_call_or_one_of_the_same_turn_may_overlap():
    earlier = [path("t/1"), path("t/2"), path("t/1", "s/2"), path("u/1"), path("t/1", "s/1"), path()]

    assert [may_overlap(other, path("t/1", "s/1")) for other in earlier] == [True] * 3 + [False] * 3
