"""The tools that a tenant has called, and what that says about a policy."""

import json
from itertools import islice
from uuid import UUID

from fence.conditions.checking import compiled
from fence.core import limits
from fence.core.learning import rule_warnings
from fence.core.learning.rule_warnings import RuleWarning
from fence.core.learning.tool_usage import ToolUsage
from fence.core.policy import Policy
from fence.models import Effect, SeenTool
from fence.queries.setup import agent_names
from fence.vault import vault_of

_NOT_LEARNT_YET = 1_000  # effects


def usage_of(row: SeenTool) -> ToolUsage:
    return ToolUsage.parse(json.loads(vault_of(row.tenant_id).decrypt(row.usage, "tool usage", row.id)))


def seen(tenant_id: UUID) -> list[tuple[SeenTool, ToolUsage]]:
    return [(row, usage_of(row)) for row in SeenTool.objects.of(tenant_id).order_by("name")]


def called(tenant_id: UUID) -> set[str]:
    """A worker lists a tool only some seconds after its first call, so the newest effects' tools count too."""
    learnt = SeenTool.objects.of(tenant_id).values_list("name", flat=True)
    newest = Effect.objects.of(tenant_id).order_by("-id").values_list("tool", flat=True)[:_NOT_LEARNT_YET]
    return {*learnt, *newest}


def warnings_about(tenant_id: UUID, policy: Policy) -> list[RuleWarning]:
    """The first of the warnings about a valid policy."""
    usages, agents = {row.name: usage for row, usage in seen(tenant_id)}, agent_names(tenant_id).values()
    found = rule_warnings.warnings(policy, called(tenant_id), usages, agents, lambda condition: compiled(condition)[1])
    return list(islice(found, limits.RULE_WARNINGS))
