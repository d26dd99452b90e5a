"""Entries as OCSF events, one JSON object a line: an alert is a Detection Finding, and any other is API Activity."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from fence.core import jsontext
from fence.core.learning.alerts import TITLES
from fence.core.types import Reason
from fence.ledger import reading
from fence.ledger.kinds import EntryKind
from fence.ledger.reading import Extract, Row

SCHEMA_VERSION = "1.4.0"

_CLASS, _CATEGORY = 6003, 6
_FINDING_CLASS, _FINDING_CATEGORY = 2004, 2
# What became of an alert: the activity and the status.
_FINDING_STEPS = {"raised": ((1, "Create"), (1, "New")), "dismissed": ((3, "Close"), (4, "Resolved"))}
_ONLY_FOR_ACTIVITY = ("actor", "api", "src_endpoint")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_CREATE, _READ, _UPDATE, _DELETE = (1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete")
_BY_KIND = {
    EntryKind.UNDO: _DELETE,
    EntryKind.VERDICT: _CREATE,
    EntryKind.FINDING: _CREATE,
    EntryKind.EXPORT: _READ,
    EntryKind.ERASURE: _DELETE,
}
_BY_ACTION = {
    **dict.fromkeys(("created", "added", "enrolled", "placed"), _CREATE),
    **dict.fromkeys(("revoked", "removed", "released"), _DELETE),
}

_ALLOWED, _DENIED, _OBSERVED, _MODIFIED = (1, "Allowed"), (2, "Denied"), (3, "Observed"), (4, "Modified")
# A verdict or a decision: the action, the disposition and the severity.
_CONTROLS = {
    "execute": (_ALLOWED, (1, "Allowed"), 1),
    "replay": (_MODIFIED, (11, "Corrected"), 2),
    "wait": (_DENIED, (14, "Delayed"), 1),
    "hold": (_DENIED, (14, "Delayed"), 3),
    "block": (_DENIED, (2, "Blocked"), 4),
    "approve": (_ALLOWED, (8, "Approved"), 2),
    "deny": (_DENIED, (25, "Rejected"), 2),
}
_SEVERITIES = ("Unknown", "Informational", "Low", "Medium", "High", "Critical")
_STATUSES = {"committed": (1, "Success"), "failed": (2, "Failure"), "unknown": (0, "Unknown")}
_RESOURCES = ("agent", "thread", "effect", "review", "key", "token", "policy")


def write(extract: Extract) -> tuple[int, Iterator[bytes]]:
    """How many lines there will be, and the lines."""
    return extract.stop - extract.start, (jsontext.dumps(_event(row)) + b"\n" for row in reading.rows(extract))


def _event(row: Row) -> dict[str, Any]:
    entry = jsontext.loads_stored(row.body)
    kind, data, actor = entry["kind"], entry["data"], entry["actor"]
    activity = _BY_KIND.get(kind) or _BY_ACTION.get(data.get("action"), _UPDATE)
    operation = data.get("tool", kind) if kind == EntryKind.VERDICT else kind
    words = (data.get(name) for name in ("action", "tool", "verdict", "decision", "outcome", "reason"))
    # By default Splunk looks for the time in the first 128 characters, and cuts a line at 10,000 bytes.
    event = {
        "time": (datetime.fromisoformat(entry["at"]) - _EPOCH) // timedelta(milliseconds=1),
        "category_uid": _CATEGORY,
        "category_name": "Application Activity",
        "class_uid": _CLASS,
        "class_name": "API Activity",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": _CLASS * 100 + activity[0],
        "type_name": f"API Activity: {activity[1]}",
        "message": " ".join([f"{actor['name']}: {kind}", *(str(word) for word in words if word)]),
        "actor": {"user": {"uid": actor["id"], "name": actor["name"], "type": actor["type"], "type_id": 99}},
        # The fence records who signed, and not the address that they came from.
        "src_endpoint": {"uid": actor["id"], "name": actor["name"]},
        "api": {"operation": operation, "service": {"name": "ACRFence"}},
        "resources": [{"type": name, "uid": str(data[name])} for name in _RESOURCES if name in data],
        "metadata": {
            "version": SCHEMA_VERSION,
            "profiles": ["security_control"],
            "product": {"name": "ACRFence", "vendor_name": "ACRFence"},
            "uid": entry["id"],
            "tenant_uid": entry["tenant"],
            "sequence": row.position,
            "event_code": kind,
        },
        **_control(kind, data),
    }
    if kind in (EntryKind.OUTCOME, EntryKind.RESOLUTION, EntryKind.LAPSE):
        event["status_id"], event["status"] = _STATUSES.get(data["state"], _STATUSES["unknown"])
    if kind == EntryKind.ALERT:
        event = {name: value for name, value in event.items() if name not in _ONLY_FOR_ACTIVITY} | _finding(data)
    event["unmapped"] = {"link": row.link.hex(), "data": data}
    if row.payload is not None:
        # As text, because a tool's own field names would swamp an index.
        event["unmapped"]["payload"] = row.payload.decode("ascii")
    return event


def _finding(data: dict[str, Any]) -> dict[str, Any]:
    activity, status = _FINDING_STEPS[data["action"]]
    related = [{"uid": entry} for entry in data["evidence"]]
    about = {"title": TITLES[data["reason"]], "desc": data["summary"], "types": [data["reason"]]}
    return {
        "category_uid": _FINDING_CATEGORY,
        "category_name": "Findings",
        "class_uid": _FINDING_CLASS,
        "class_name": "Detection Finding",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": _FINDING_CLASS * 100 + activity[0],
        "type_name": f"Detection Finding: {activity[1]}",
        "status_id": status[0],
        "status": status[1],
        "finding_info": {"uid": data["alert"], **about, "related_events": related},
    }


def _control(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    word = data.get(kind, "") if kind in (EntryKind.VERDICT, EntryKind.DECISION) else ""
    action, disposition, severity = _CONTROLS.get(word, (_OBSERVED, (17, "Logged"), 1))
    if observed := kind == EntryKind.VERDICT and data.get("observed"):
        action, disposition, severity = _OBSERVED, (15, "Detected"), _CONTROLS[observed["verdict"]][2]
    if kind == EntryKind.ALERT and data["action"] == "raised":
        disposition, severity = (19, "Alert"), 4
    if kind == EntryKind.VERDICT and data["reason"] == Reason.LEDGER_ROLLBACK:
        severity = 5
    return {
        "action_id": action[0],
        "action": action[1],
        "disposition_id": disposition[0],
        "disposition": disposition[1],
        "severity_id": severity,
        "severity": _SEVERITIES[severity],
        "is_alert": severity >= 4,
        **({"status_detail": data["reason"]} if "reason" in data else {}),
    }
