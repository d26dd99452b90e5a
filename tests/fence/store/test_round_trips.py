"""Over a network, round trips to Postgres set a call's time: one reads under the locks, and one writes and commits."""

import pytest

from fence.db import pipeline
from tests.support.wire import said


@pytest.fixture
def trips(monkeypatch):
    sent, run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda *given: sent.append(given[1]) or run(*given))
    return sent


def test_a_new_call_and_its_report_take_two_round_trips_each(agent, trips):
    holds = []
    for turn, tool in enumerate(["pay", "pay", "mail", "pay"]):
        trips.clear()
        holds = [agent.ask(tool, {"to": turn}, holds=holds, path=[f"t{turn}/c"])]
        assert (said(holds[0]), len(trips)) == ("execute new", 2)
        assert (agent.report(holds[0]).ok()["state"], len(trips)) == ("committed", 4)


def test_all_of_a_tools_limits_take_one_more(owner, agent, trips):
    owner.policy(pay={"limits": [{"sum": "amount", "max": 1000, "per": per} for per in ("tenant", "thread")]})
    last = agent.do("pay", {"to": "Ann", "amount": 1})
    trips.clear()

    assert (said(agent.ask("pay", {"to": "Bob", "amount": 1}, holds=[last])), len(trips)) == ("execute new", 3)
