"""Adding ledger entries to what has been seen of each tool."""

import json
from datetime import datetime
from uuid import UUID

from fence import live
from fence.core import limits
from fence.core.arguments.profile import Profile
from fence.core.jsontext import Json
from fence.core.learning.tool_usage import ToolUsage
from fence.core.types import Reason, State
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.models import SeenTool
from fence.queries import threads, tools
from fence.vault import vault_of

# Of one tool in one batch. Decrypting every call of a busy tool would cost much and show the same fields.
_CALLS_OPENED = 100
_PAYLOADS_OPENED = 5


def learn_tools(tenant_id: UUID, batch: list[Json]) -> None:
    by_tool: dict[str, list[Json]] = {}
    for entry in batch:
        by_tool.setdefault(entry["data"]["tool"], []).append(entry)
    seen = SeenTool.objects.of(tenant_id)
    rows, room = {row.name: row for row in seen.filter(name__in=by_tool)}, limits.SEEN_TOOLS - seen.count()
    for name, own in by_tool.items():
        if name in rows:
            row, usage = rows[name], tools.usage_of(rows[name])
        elif (room := room - 1) >= 0:
            row, usage = SeenTool(tenant_id=tenant_id, name=name, first_seen=_time(own[0])), ToolUsage()
        else:
            continue
        _add_calls(tenant_id, usage, [entry for entry in own if entry["kind"] == EntryKind.VERDICT])
        _add_outcomes(usage, [entry for entry in own if entry["kind"] != EntryKind.VERDICT])
        row.usage = vault_of(tenant_id).encrypt(json.dumps(usage.document()).encode(), "tool usage", row.id)
        row.last_seen = _time(own[-1])
        row.save()
    if by_tool.keys() - rows.keys():
        live.announce(live.tenant_group(tenant_id), "tool.seen")


def _add_calls(tenant_id: UUID, usage: ToolUsage, verdicts: list[Json]) -> None:
    for data in (entry["data"] for entry in verdicts):
        usage.add_call(data["verdict"], data["reason"], data.get("review", ""))
        if "observed" in data:
            usage.add_observed(data["observed"]["verdict"], data["observed"]["reason"])
    written = [UUID(entry["id"]) for entry in verdicts if entry["data"]["reason"] != Reason.CAUGHT_UP]
    for _, record in sorted(threads.call_records(tenant_id, written[-_CALLS_OPENED:]).items()):
        usage.add_fields(Profile.loads(record.profile))
        usage.declared = record.extras.get("declared", {})
    for _, payload in sorted(payloads(tenant_id, written[-_PAYLOADS_OPENED:]).items()):
        usage.add_arguments(payload.get("arguments") or {})


def _add_outcomes(usage: ToolUsage, outcomes: list[Json]) -> None:
    for entry in outcomes:
        data = entry["data"]
        if entry["kind"] == EntryKind.LAPSE:
            usage.lapses += 1
        elif data["outcome"] != State.COMMITTED:
            cause = data.get("cause", {})
            usage.add_error(data["outcome"], cause.get("type", ""), cause.get("status"))


def _time(entry: Json) -> datetime:
    return datetime.fromisoformat(entry["at"])
