from collections import Counter

import pytest

from acrfence._adapters import outline
from fence.core import catch_up, decide, memory, outcomes
from fence.core.deciding import matching, redo, spending, telling
from fence.core.ranges import NONE
from tests.fence.simulation.models import Model, ModelByReflex, ModelWithoutCatchUp, ProxyClient, ProxyClientByReflex
from tests.fence.simulation.programs import BlindCode, BlindCodeThatDeclaresRestores, Code, CodeWithoutRequests
from tests.fence.simulation.world import Violation

SEEDS = range(80)
REPLAY, NOTICE, DOUBT, RETRY = "replay same_intent", "confirm repeat", "confirm doubt", "execute safe_retry"
TOKEN, FORK, UNKNOWN = "block credential_reuse", "hold fork", "hold outcome_unknown"
# A run means something only if it reached the cases that matter.
REACHED = {
    Model: ("caught up", "caught up as a notice", REPLAY, NOTICE, DOUBT, RETRY, TOKEN, FORK, UNKNOWN),
    ModelWithoutCatchUp: (REPLAY, NOTICE, DOUBT, RETRY, TOKEN, FORK, UNKNOWN),
    ModelByReflex: (REPLAY, NOTICE, DOUBT, RETRY, "hold superseded"),
    ProxyClient: (NOTICE, DOUBT, RETRY, UNKNOWN),
    ProxyClientByReflex: (NOTICE, DOUBT),
    Code: (REPLAY, NOTICE, RETRY, TOKEN, FORK, UNKNOWN),
    CodeWithoutRequests: (REPLAY, NOTICE, RETRY, TOKEN, UNKNOWN),
    BlindCode: (REPLAY, NOTICE, RETRY, UNKNOWN),
    BlindCodeThatDeclaresRestores: (REPLAY, NOTICE, RETRY, TOKEN, FORK, UNKNOWN),
}


@pytest.mark.parametrize("caller", REACHED)
def test_nothing_is_swallowed_or_done_twice_or_held_without_need(caller):
    counts = sum((caller(seed).run() for seed in SEEDS), Counter())

    assert [case for case in (*caller.habits, *REACHED[caller]) if counts[case] < 3] == []


@pytest.mark.parametrize("caller", REACHED)
def test_no_call_is_stopped_while_nothing_goes_wrong(caller):
    counts = sum((caller(seed, ["trim", "lose receipts"]).run() for seed in range(10)), Counter())

    assert counts["execute new"] > 50


def test_a_seed_always_gives_the_same_run():
    assert Model(7).run() == Model(7).run() != Model(8).run()


def always(value):
    return lambda *_, **__: value


def first_failure(violation, caller, habits):
    with pytest.raises(Violation, match=violation):
        for seed in range(400):
            caller(seed, habits).run()
    return seed


@pytest.mark.parametrize(
    ("condition", "without", "caller", "habits", "violation"),
    [
        ("is_unseen", True, Code, ["new block"], "swallowed: .* an earlier job's result"),
        ("is_of_this_request", True, ModelWithoutCatchUp, ["lost", "give up"], "swallowed: .* outside its request"),
        ("is_of_this_request", True, CodeWithoutRequests, ["lost", "give up"], "swallowed: .* outside its request"),
        ("is_of_this_request", True, ProxyClient, ["reconnect"], "swallowed"),
        ("is_forked_over", False, Code, ["edit", "restore"], "swallowed: .* has been changed"),
        ("is_hidden", False, Model, ["summary"], "swallowed: .* an earlier job's result"),
        ("has_moved_on", False, Model, ["lost", "bug", "give up"], "swallowed: .* has been changed"),
        ("is_overwritten", False, Code, ["crash", "another order"], "swallowed: .* has been changed"),
        ("is_too_old", False, ModelWithoutCatchUp, ["crash", "long outage"], "stale"),
    ],
)
def test_it_fails_without_any_condition_of_a_redo(monkeypatch, condition, without, caller, habits, violation):
    with monkeypatch.context() as patch:
        patch.setattr(redo, condition, always(without))
        seed = first_failure(violation, caller, habits)

    caller(seed, habits).run()


def without_list(name):
    real = outline.sight
    return lambda described: real(described) | {name: []}


@pytest.mark.parametrize(
    ("owner", "rule", "replacement", "caller", "habits", "violation"),
    [
        (outline, "sight", without_list("hidden"), Model, ["filter"], "duplicate"),
        (outline, "sight", without_list("dropped"), ModelWithoutCatchUp, ["regenerate"], "duplicate"),
        (outline, "sight", without_list("unreceived"), Model, ["redeliver"], "duplicate"),
        (outline, "sight", without_list("seen"), ModelWithoutCatchUp, ["lose receipts"], "needless|swallowed"),
        (outline, "sight", without_list("unfinished"), ModelWithoutCatchUp, ["cancel", "give up"], "needless hold"),
        (memory, "visible", always(([], NONE)), ModelWithoutCatchUp, ["lose receipts"], "needless|swallowed"),
        (redo, "runs_since", always([]), Code, ["crash"], "swallowed: .* has been changed"),
        (matching.Matching, "_goes_past", always(True), ModelByReflex, ["filter"], "duplicate"),
        (matching.Matching, "returned_here", always(False), Code, ["framework's retry"], "duplicate"),
        (matching.Matching, "may_run_again", always(True), Code, ["lost"], "duplicate"),
        (telling, "is_models_to_clear", always(False), Model, ["own error"], "needless hold"),
        (spending, "_only_told_of", always(set()), Model, ["steal a token"], "second spend"),
        (spending, "_only_told_of", always(set()), CodeWithoutRequests, ["steal a token"], "second spend"),
        (spending, "secondhand", always(NONE), BlindCodeThatDeclaresRestores, ["steal a token"], "second spend"),
        (matching, "abandoned", always(NONE), BlindCodeThatDeclaresRestores, ["edit", "restore"], "duplicate"),
        (catch_up, "is_stale", always(False), Model, ["crash", "long outage"], "stale"),
        (outcomes, "settles_in", always(0), Code, ["lost"], "duplicate"),
        (decide._Case, "unlanded", always(None), Code, ["lost"], "duplicate"),
    ],
)
def test_it_fails_without_a_rule(monkeypatch, owner, rule, replacement, caller, habits, violation):
    with monkeypatch.context() as patch:
        patch.setattr(owner, rule, replacement)
        seed = first_failure(violation, caller, habits)

    caller(seed, habits).run()
