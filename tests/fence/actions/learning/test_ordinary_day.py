"""The ordinary day of `bench.day` raises no alert, though its agent crashes, retries and is rewound all day."""

import json
from contextlib import closing

from acrfence._cli.admin import Admin as Client
from bench.day.run import MODES, play
from fence.actions.learning.baselines import event_of
from fence.core.learning.baselines import Baseline
from fence.db.scope import acting_for
from fence.models import AgentBaseline, Entry
from tests.fence.actions.learning.learning import learn
from tests.support.wire import Admin

DAY = 86_400


def test_it_raises_none_for_a_new_agent_or_a_settled_one(live, db, tmp_path):
    owner = Admin.of_new_tenant()
    with closing(Client(live.url, owner.token)) as client:
        score = play(MODES["no option"], client, tmp_path, seed=1, conversations=50)
    learn(owner.tenant_id)
    with acting_for(owner.tenant_id):
        learnt = Baseline.parse(json.loads(AgentBaseline.objects.of(owner.tenant_id).get().document))
        entries = Entry.objects.of(owner.tenant_id).filter(kind__in=("verdict", "outcome", "lapse")).order_by("id")
        events = [event_of(json.loads(bytes(entry.body))) for entry in entries]

    assert owner.get("/alerts")["results"] == []
    rewinds = ("crash", "crash inside a tool", "regenerate", "harmless edit", "contradicting edit")
    assert learnt.restores == sum(score.events[event] for event in rewinds) == 98

    for day in (1, 2, 3):
        again = [event._replace(at=event.at + day * DAY, thread=f"{day} {event.thread}") for event in events]
        assert [anomaly for event in again for anomaly in learnt.learn(event)] == []
    assert learnt.is_settled(events[0].at + 2 * DAY)
