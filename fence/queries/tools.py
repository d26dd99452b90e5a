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
from fence.models import SeenTool
from fence.queries.setup import agent_names
from fence.vault import vault_of


def usage_of(row: SeenTool) -> ToolUsage:
    return ToolUsage.parse(json.loads(vault_of(row.tenant_id).decrypt(row.usage, "tool usage", row.id)))


def seen(tenant_id: UUID) -> list[tuple[SeenTool, ToolUsage]]:
    return [(row, usage_of(row)) for row in SeenTool.objects.of(tenant_id).order_by("name")]


def warnings_about(tenant_id: UUID, policy: Policy) -> list[RuleWarning]:
    """The first of the warnings about a valid policy."""
    usages, agents = {row.name: usage for row, usage in seen(tenant_id)}, agent_names(tenant_id).values()
    found = rule_warnings.warnings(policy, usages, agents, lambda condition: compiled(condition)[1])
    return list(islice(found, limits.RULE_WARNINGS))
