"""A long past is not read again for each call, and what is skipped never changes a verdict."""

import random

import pytest

from fence.core.arguments.compare import Likeness, compare
from fence.core.arguments.profile import Profile, profile_call
from fence.core.arguments.topics import TopicIndex, topic_of
from fence.core.policy import ToolPolicy
from fence.store import history, recipients
from tests.support.wire import said

PAST = history._FEW + 8


@pytest.fixture
def opened(monkeypatch):
    """The stored profiles that were read."""
    found, loads = [], Profile.loads
    monkeypatch.setattr(Profile, "loads", lambda data: found.append(data) or loads(data))
    return found


def message(number):
    return {"channel": "general", "text": "update " + " ".join(f"{letter}{number}x" for letter in "bcdfghj")}


def test_a_replay_after_a_long_rewind_reads_one_effect_and_a_fork_names_them_all(owner, agent, opened):
    done = []
    for number in range(PAST):
        done.append(agent.do("pay", {"to": "Bob", "amount": number + 1}, holds=done[-1:]))
    opened.clear()

    again = agent.ask("pay", {"to": "Bob", "amount": 7})
    assert (said(again), again["effect"], len(opened)) == ("replay same_intent", done[6]["effect"], 1)
    assert said(agent.ask("pay", {"to": "Eve", "amount": 7}, holds=[again])) == "hold fork"
    assert len(owner.entries()[-1]["data"]["grounds"]["fork"]) == PAST - 1


def test_a_blind_message_is_compared_only_with_those_near_it(agent, opened):
    done = [agent.do("post", message(number), blind=True) for number in range(PAST)]
    opened.clear()

    doubtful = agent.do("post", message(PAST), blind=True, then="unknown")
    assert len(opened) == 1
    assert agent.ask("post", message(3), blind=True)["effect"] == done[3]["effect"]
    assert said(agent.ask("post", message(PAST + 1), blind=True)) == "hold unsure"
    agent.report(doubtful).ok()
    agent.do("post", message(PAST + 1), blind=True)
    reworded = message(5) | {"text": f"Note: {message(5)['text']} again"}
    assert said(agent.ask("post", reworded, blind=True)) == "hold unsure"


def test_topics_that_were_kept_from_before_a_restore_of_the_database_are_dropped(agent, monkeypatch):
    done = [agent.do("post", message(number), blind=True) for number in range(PAST)]
    take = recipients._recipients.take

    def of_another_history(key):
        kept = take(key)
        return kept and recipients._Recipient(newest=kept.newest, newest_id="an effect that the backup lacks")

    monkeypatch.setattr(recipients._recipients, "take", of_another_history)

    assert agent.ask("post", message(3), blind=True)["effect"] == done[3]["effect"]


@pytest.mark.parametrize("rules", [ToolPolicy(), ToolPolicy(text=("name",), intent=("subject",))])
def test_the_index_leaves_out_only_what_the_rules_find_different(rules):
    chance, words = random.Random(1), [f"{first}{second}xx" for first in "bcdfg" for second in "aeiou"]

    def call():
        fields = chance.choice([["body"], ["body"], ["text"], ["body", "subject"], ["body", "name"]])
        arguments = {name: " ".join(chance.sample(words, chance.randint(1, 7))) for name in fields}
        return profile_call("post", arguments | chance.choice([{}, {}, {}, {"amount": 5}]), None, b"key")

    earlier, index, skipped = [call() for _ in range(80)], TopicIndex(), 0
    for slot, profile in enumerate(earlier):
        index.add(slot, topic_of(profile, rules))
    for proposed in [*earlier[:20], *(call() for _ in range(40))]:
        if topic := topic_of(proposed, rules):
            for slot in set(range(len(earlier))) - set(index.near(topic)):
                assert compare(earlier[slot], proposed, rules, quiet=True).likeness is Likeness.DIFFERENT
                skipped += 1
    assert skipped > 100
