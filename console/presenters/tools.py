"""What has been seen of a tool, in words."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from fence.analyzer.lessons import lesson_of_error
from fence.core import jsontext
from fence.core.arguments import paths
from fence.core.arguments.policy_paths import policy_role
from fence.core.arguments.roles import ROLES, Kind
from fence.core.learning.tool_usage import ToolUsage
from fence.core.outcomes import Cause
from fence.core.policy import ToolPolicy
from fence.core.types import Reason, State, Verdict
from fence.ledger.entries import payloads
from fence.queries import entries

ROLE_NAMES = {
    "intent": "Intent",
    "volatile": "Volatile",
    "text": "Text",
    "single_use": "Single-use",
    "reusable": "Reusable",
    "credential": "Credential",
}
_ERRORS_READ = 200
_MESSAGES_SHOWN = 5
_ANALYSING = f"{Verdict.HOLD} {Reason.ANALYSING}"
_CREDENTIALS = {Kind.ONE_TIME: "single_use", Kind.REUSABLE: "reusable"}


@dataclass
class ErrorCount:
    rule: dict[str, Any]  # the item of `failed_when` that would match it; empty for errors that gave no cause
    unknown: int = 0
    failed: int = 0
    messages: list[str] = field(default_factory=list)  # the newest, masked

    @property
    def name(self) -> str:
        forms = {"type": "{}", "status": "status {}", "text": 'text "{}"'}
        return ", ".join(forms[part].format(value) for part, value in self.rule.items()) or "No cause given"


def is_general(rule: dict[str, Any]) -> bool:
    """Whether a `failed_when` rule names only a type like `ValueError`, which code may raise at any point."""
    cause = Cause(rule.get("type", ""), rule.get("status"))
    return "text" not in rule and not cause.is_lost and lesson_of_error(cause) is None


def recent_causes(tenant_id: UUID, tool: str) -> list[Cause]:
    """Newest first, each with its masked message unless that was erased."""
    found = entries.errors_of(tenant_id, tool, _ERRORS_READ)
    content = payloads(tenant_id, [entry.id for entry in found])
    causes = []
    for entry in found:
        cause = jsontext.loads_stored(bytes(entry.body))["data"].get("cause", {})
        message = content.get(entry.id, {}).get("message", "")
        causes.append(Cause(cause.get("type", ""), cause.get("status"), message=message))
    return causes


def roles(usage: ToolUsage, rules: ToolPolicy) -> dict[str, str]:
    """Each field's role, and where it comes from."""
    found = {}
    for path, seen in usage.fields.items():
        by_policy = policy_role(rules, path).compared_as
        kind = seen.kind if by_policy is None else by_policy
        name = ROLE_NAMES[_CREDENTIALS.get(kind) or ROLES[kind]]
        found[paths.without_indexes(path)] = f"{name}, {'guessed' if by_policy is None else 'by policy'}"
    return found


def errors(usage: ToolUsage, recent: list[Cause]) -> list[ErrorCount]:
    """The commonest first. A general error is followed by a narrower rule for each of its recent messages."""
    found: dict[tuple[str, str], ErrorCount] = {}
    for key, count in usage.errors.items():
        state, status, type = key.split(" ", 2)
        rule = {part: value for part, value in (("type", type), ("status", int(status))) if value}
        about = found.setdefault((status, type), ErrorCount(rule))
        if state == State.FAILED:
            about.failed += count
        else:
            about.unknown += count
    rows = []
    for about in sorted(found.values(), key=lambda about: -about.failed - about.unknown):
        kind = about.rule.get("type", ""), about.rule.get("status")
        own = [cause for cause in recent if (cause.type, cause.status) == kind and cause.message]
        about.messages = list(dict.fromkeys(cause.message for cause in own))[:_MESSAGES_SHOWN]
        rows += [about, *(_by_message(own) if is_general(about.rule) else ())]
    return rows


def _by_message(causes: list[Cause]) -> list[ErrorCount]:
    rules = dict.fromkeys(lesson.path for cause in causes if (lesson := lesson_of_error(cause)))
    return [ErrorCount(json.loads(rule)) for rule in list(rules)[:_MESSAGES_SHOWN]]


def verdicts(counts: Counter[str]) -> list[tuple[str, str, int]]:
    """(verdict, reason, calls), the commonest first."""
    final = [(key.partition(" "), count) for key, count in counts.most_common() if key != _ANALYSING]
    return [(verdict, reason, count) for (verdict, _, reason), count in final]


def analysed(usage: ToolUsage) -> int:
    """Calls that waited for the analyzer. That is no verdict of its own: each got another when it was asked again."""
    return usage.verdicts[_ANALYSING]


def traits(rules: ToolPolicy) -> list[str]:
    """The rules that most change how a tool is treated."""
    said = {
        "Only reads": rules.read_only,
        "Idempotent": rules.idempotent,
        "Safe to retry": rules.retry_safe,
        "Needs approval": rules.approval == "always",
        "Business key": rules.unique_by,
        "Conditions": rules.approve_when or rules.deny_when,
        "Limits": rules.limits,
    }
    return [name for name, holds in said.items() if holds]
