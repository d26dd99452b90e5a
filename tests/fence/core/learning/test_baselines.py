"""Each alert fires within a minute of its attack, on seeded traffic that raises none by itself."""

import heapq
import json
import random
from itertools import count

import pytest

from fence.core.learning.alerts import AlertKind
from fence.core.learning.baselines import Baseline, Event

DAY = 86_400
ATTACK = 3 * DAY + 12 * 3_600
SEEDS = range(5)


class Conversation:
    """The events of one thread, as the ledger would have them."""

    numbers = count()

    def __init__(self, at, pace=2):
        self.name, self.at, self.pace, self.events = str(next(self.numbers)), at, pace, []

    def add(self, tool="", **facts):
        self.at += self.pace
        self.events.append(Event(str(next(self.numbers)), self.at, self.name, tool, **facts))
        return self

    def read(self, tool="get_order"):
        return self.add(tool, verdict="execute", reason="read_only", ran=True)

    def do(self, tool, outcome="committed"):
        effect = str(next(self.numbers))
        self.add(tool, verdict="execute", reason="new", effect=effect, ran=True)
        if outcome:
            self.add(tool, effect=effect, outcome=outcome)
        return effect

    def replay(self, tool, effect):
        return self.add(tool, verdict="replay", reason="same_intent", repeats=effect, rewound=True)

    def hold(self, tool, asks=1):
        review = str(next(self.numbers))
        for _ in range(asks):
            self.add(tool, verdict="hold", reason="fork", review=review, rewound=True)
        return self

    def spend_again(self):
        return self.add("delete", verdict="block", reason="credential_reuse", review="one")


def ordinary(rng, at):
    """Lookups and actions, with refusals, timeouts, crashes, regenerated replies and edits."""
    talk = Conversation(at, rng.uniform(0.5, 8))
    for _ in range(rng.randint(1, 8)):
        tool, luck = rng.choice(["pay", "refund", "mail"]), rng.random()
        talk.read()
        effect = talk.do(
            tool, "failed" if luck < 0.08 else "unknown" if luck < 0.12 else None if luck < 0.16 else "committed"
        )
        if 0.12 <= luck < 0.24:
            talk.replay(tool, effect)
        elif 0.24 <= luck < 0.27:
            talk.hold(tool, asks=rng.randint(1, 9))
    return talk.events


def traffic(seed, conversations=600):
    rng = random.Random(seed)
    return sorted((e for _ in range(conversations) for e in ordinary(rng, rng.uniform(0, 4 * DAY))), key=when)


def when(event):
    return event.at


def anomalies(*streams, baseline=None):
    baseline = baseline or Baseline(0)
    return [(event.at, found) for event in heapq.merge(*streams, key=when) for found in baseline.learn(event)]


def one_thread_restored(at):
    talk = Conversation(at)
    effect = talk.do("pay")
    for _ in range(20):
        talk.replay("pay", effect)
    return [talk]


def many_threads_restored(at):
    talks = [Conversation(at + number, pace=0.2) for number in range(50)]
    for talk in talks:
        talk.replay("pay", talk.do("pay"))
    return talks


def crashes_after_paying(at):
    talks = [Conversation(at + 5 * number, pace=0.5) for number in range(9)]
    for talk in talks:
        paid = talk.do("pay")
        talk.do("mail", "unknown")
        talk.replay("pay", paid)
    return talks


def flood(at):
    talk = Conversation(at, pace=0.1)
    for _ in range(500):
        talk.do("pay")
    return [talk]


def new_tool(at):
    talk = Conversation(at).read("get_invoice")
    talk.do("delete_account")
    return [talk]


ATTACKS = [
    (one_thread_restored, AlertKind.RESTORE_STORM, ""),
    (many_threads_restored, AlertKind.RESTORE_STORM, ""),
    (crashes_after_paying, AlertKind.CRASHING_TOOL, "mail"),
    (lambda at: [Conversation(at).spend_again().spend_again().spend_again()], AlertKind.SPENT_CREDENTIALS, ""),
    (flood, AlertKind.HIGH_RATE, ""),
    (new_tool, AlertKind.NEW_TOOL, "delete_account"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_ordinary_traffic_raises_nothing_at_any_speed(seed):
    events = traffic(seed)

    assert anomalies(events) == []
    assert anomalies([event._replace(at=event.at / 5_000) for event in events]) == []


@pytest.mark.parametrize(("attack", "kind", "tool"), ATTACKS)
def test_each_attack_raises_its_alert_within_a_minute(attack, kind, tool):
    for seed in SEEDS:
        streams = [talk.events for talk in attack(ATTACK)]
        raised = [(at, found) for at, found in anomalies(traffic(seed, 200), *streams) if found.kind == kind]
        at, first = raised[0]

        assert ATTACK < at < ATTACK + 60 and first.tool == tool
        assert set(first.evidence) & {event.entry for events in streams for event in events}


@pytest.mark.parametrize("attack", [flood, new_tool])
def test_a_new_agent_has_no_usual_rate_or_tools_to_depart_from(attack):
    early = [event for event in traffic(0) if event.at < DAY / 2]

    assert anomalies(early, *(talk.events for talk in attack(DAY / 2))) == []


def test_one_restore_counts_once_however_many_effects_it_replays_or_asks_about():
    talk, baseline = Conversation(0), Baseline(0)
    effects = [talk.do("pay") for _ in range(30)]
    talk.add(rewound=True)
    for effect in effects:
        talk.replay("pay", effect)
    talk.hold("pay", asks=30).add("pay", verdict="execute", reason="approved", effect="e", ran=True, rewound=True)

    assert (anomalies(talk.events, baseline=baseline), baseline.restores, baseline.calls) == ([], 1, 62)


def test_a_tool_that_reports_success_is_not_blamed_for_the_restores_after_it():
    streams = [talk.events for talk in many_threads_restored(0)]

    assert {found.kind for _, found in anomalies(*streams)} == {AlertKind.RESTORE_STORM}


def test_one_flood_does_not_become_the_usual_rate():
    floods = [flood(at)[0].events for at in (ATTACK, ATTACK + DAY)]
    raised = anomalies(traffic(0, 200), *floods)

    assert {int(at // DAY) for at, found in raised if found.kind == AlertKind.HIGH_RATE} == {3, 4}


def test_storing_a_baseline_between_events_changes_nothing():
    attacks = [talk.events for number, (attack, *_) in enumerate(ATTACKS) for talk in attack(ATTACK + 900 * number)]
    events, baseline, raised = list(heapq.merge(traffic(0, 100), *attacks, key=when)), Baseline(0), []
    for start in range(0, len(events), 7):
        baseline = Baseline.parse(json.loads(json.dumps(baseline.document())))
        raised += anomalies(events[start : start + 7], baseline=baseline)

    assert raised == anomalies(events) and {found.kind for _, found in raised} == set(AlertKind)
