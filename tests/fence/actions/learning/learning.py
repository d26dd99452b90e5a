"""Doing a worker's learning in the test's own process, and giving an agent a past."""

import json
import time
from itertools import cycle

from fence.actions.learning import learner
from fence.core.learning.baselines import Baseline, Event
from fence.db.scope import acting_for
from fence.ledger import checkpoints
from fence.models import AgentBaseline, SeenTool


def learn(tenant_id):
    checkpoints.sign(tenant_id)
    while learner.learn(tenant_id):
        pass


def page_of(tenant_id, tool):
    learn(tenant_id)
    with acting_for(tenant_id):
        return f"/tools/{SeenTool.objects.of(tenant_id).get(name=tool).id}"


def settled(*tools):
    """The stored baseline of an agent that has called one of these tools every ten minutes for three days."""
    start = time.time() - 3 * 86_400
    baseline = Baseline(start)
    for number, tool in zip(range(400), cycle(tools), strict=False):
        baseline.learn(Event("", start + number * 600, "past", tool, "execute", "new", ran=True))
    return json.dumps(baseline.document())


def settle(tenant_id, agent, *tools):
    """For an agent that has made no call yet."""
    with acting_for(tenant_id):
        AgentBaseline.objects.create(tenant_id=tenant_id, agent_id=agent.id, document=settled(*tools))
