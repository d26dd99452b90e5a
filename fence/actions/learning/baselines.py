"""Adding ledger entries to their agents' baselines, and raising an alert for what is odd."""

import json
import time
from datetime import datetime
from uuid import UUID

from fence.actions.learning.alerts import raise_alert
from fence.core.jsontext import Json
from fence.core.learning.baselines import Baseline, Event
from fence.core.types import Reason, Verdict
from fence.ledger.kinds import EntryKind
from fence.models import AgentBaseline

# Older entries teach, but raise no alert. So the first pass over a long ledger wakes nobody for its past.
_NEWS_SECONDS = 86_400


def event_of(entry: Json) -> Event:
    """A verdict, an outcome, a lapse or a restore, as a baseline takes it."""
    data = entry["data"]
    about = entry["id"], datetime.fromisoformat(entry["at"]).timestamp(), data.get("thread", ""), data.get("tool", "")
    if entry["kind"] == EntryKind.RESTORE:
        return Event(*about, rewound=data["forgotten"] > 0)
    if entry["kind"] != EntryKind.VERDICT:
        return Event(*about, effect=data["effect"], outcome=data["state"])
    decided = data.get("observed", data)
    return Event(
        *about,
        verdict=decided["verdict"],
        reason=decided["reason"],
        effect=data.get("effect", ""),
        repeats=decided.get("effect") or "",
        review=data.get("review", ""),
        ran=data["verdict"] == Verdict.EXECUTE,
        rewound=data.get("forgotten", False) or Reason.FORK in data.get("grounds", ()),
    )


def learn_baselines(tenant_id: UUID, batch: list[Json]) -> None:
    rows = AgentBaseline.objects.of(tenant_id)
    stored = rows.filter(agent_id__in={entry["data"]["agent"] for entry in batch})
    baselines = {row.agent_id: Baseline.parse(json.loads(row.document)) for row in stored}
    for entry in batch:
        agent_id, event = UUID(entry["data"]["agent"]), event_of(entry)
        if agent_id not in baselines:
            baselines[agent_id] = Baseline(event.at)
        for anomaly in baselines[agent_id].learn(event):
            if event.at > time.time() - _NEWS_SECONDS:
                raise_alert(tenant_id, agent_id, anomaly)
    for agent_id, baseline in baselines.items():
        document = json.dumps(baseline.document())
        if not rows.filter(agent_id=agent_id).update(document=document):
            rows.create(tenant_id=tenant_id, agent_id=agent_id, document=document)
