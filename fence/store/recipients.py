"""Finding the few effects that a message may repeat, among the many that went to the same recipient.

Such effects have the same anchors, so the match index finds them all. A process therefore keeps the topics of those
that it has read. A committed effect and its profile never change, so only the newer ones need reading again.
"""

import json
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from fence.core.arguments import policy_paths
from fence.core.arguments.topics import Topic, TopicIndex, topic_of
from fence.core.policy import ToolPolicy
from fence.core.types import NUMBER_BITS, State
from fence.db import sql
from fence.store.reads import open_profile
from fence.store.recent import Recent
from fence.vault import vault_of

_KEPT_WORDS = 250_000  # in one process: at most about 40 MB, if no two are alike
_LEAST_WEIGHT = 20

# `shape + 0` keeps the read of the newer effects off the match index, which would go through the older ones too.
_FILED = f"""
SELECT p.number, e.slot, e.id, e.state, e.profile FROM json_to_recordset(%(probes)s::json)
     AS p(number int, thread int8, shape int8, match int8, marks int8[], newest int8, again int8[]),
LATERAL (
    SELECT * FROM fence_effect WHERE p.newest IS NULL AND thread_id = p.thread AND shape = p.shape AND match = p.match
    UNION ALL
    SELECT * FROM fence_effect
    WHERE p.newest IS NULL AND p.match IS NULL AND thread_id = p.thread AND shape = p.shape AND marks @> p.marks
    UNION ALL
    SELECT * FROM fence_effect
    WHERE slot >= p.newest AND slot < (p.thread + 1) << {NUMBER_BITS} AND shape + 0 = p.shape AND marks @> p.marks
    UNION ALL
    SELECT * FROM fence_effect WHERE slot = ANY(p.again) AND slot + 0 < p.newest
) AS e
WHERE e.state <> 'committed' OR e.started >= to_timestamp(%(since)s) OR e.slot + 0 = p.newest
ORDER BY e.slot
"""


@dataclass(slots=True)
class _Recipient:
    """The effects that one probe finds, up to the slot `newest`."""

    committed: TopicIndex = field(default_factory=TopicIndex)
    unsettled: set[int] = field(default_factory=set)
    newest: int | None = None
    newest_id: UUID | None = None  # by which a restore from backup shows, since that gives slots out again


_recipients: Recent[_Recipient] = Recent(_KEPT_WORDS)


def near(tenant_id: UUID, probes: list[dict[str, Any]], topic: Topic, rules: ToolPolicy, since: float) -> set[int]:
    """The slots that these probes find, less the committed effects that are plainly about something else.

    A committed effect from before `since` may be left out too. Call it under the thread's lock.
    """
    if not probes:
        return set()
    # Rounded, so that a recipient is read afresh, and its aged effects dropped, once in each window.
    since -= since % max(rules.window, 1)
    scope = tenant_id, policy_paths.top(rules), since
    keys = [(*scope, probe["thread"], probe["shape"], *probe["marks"]) for probe in probes]
    recipients = [_recipients.take(key) or _Recipient() for key in keys]
    asked = [
        probe | {"number": number, "newest": recipient.newest, "again": [*recipient.unsettled]}
        for number, (probe, recipient) in enumerate(zip(probes, recipients, strict=True))
    ]
    rows = sql.rows(_FILED, {"probes": json.dumps(asked), "since": since})
    present = {row.id for row in rows}
    if any(recipient.newest and recipient.newest_id not in present for recipient in recipients):
        return near(tenant_id, probes, topic, rules, since)
    for row in rows:
        _learn(tenant_id, recipients[row.number], row, rules)
    found: set[int] = set()
    for key, recipient in zip(keys, recipients, strict=True):
        found.update(recipient.unsettled, recipient.committed.near(topic))
        if recipient.newest:
            _recipients.put(key, recipient, _LEAST_WEIGHT + recipient.committed.size + len(recipient.unsettled))
    return found


def _learn(tenant_id: UUID, recipient: _Recipient, row: Any, rules: ToolPolicy) -> None:
    if row.slot > (recipient.newest or 0):
        recipient.newest, recipient.newest_id = row.slot, row.id
        recipient.unsettled.add(row.slot)
    if row.state == State.COMMITTED and row.slot in recipient.unsettled:
        recipient.unsettled.remove(row.slot)
        recipient.committed.add(row.slot, topic_of(open_profile(vault_of(tenant_id), row.profile, row.id), rules))
