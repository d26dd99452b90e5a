"""The list of tools, with every limit and pause."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from console.presenters import tools as shown
from console.tenancy import PageRequest, page
from fence.core import limits
from fence.core.deciding.guards import applies_to, is_paused
from fence.core.learning.tool_usage import ToolUsage, suggestions
from fence.core.policy import Declared, Policy
from fence.core.types import Verdict
from fence.models import SeenTool
from fence.queries import guards
from fence.queries import tools as queries


@page(methods=("GET",))
def tools(request: PageRequest) -> HttpResponse:
    sought, seen = request.GET.get("q", "").strip(), queries.seen(request.tenant.id)
    pauses = list(guards.pauses(request.tenant.id))
    for_every_agent = [pause.tool for pause in pauses if pause.agent_id is None]
    context = {
        "sought": sought,
        "rows": [_row(request.policy, row, usage) for row, usage in seen if _is_found(row.name, sought)],
        "used": guards.usage(request.tenant.id, request.policy),
        "pauses": pauses,
        "paused": {row.name for row, _ in seen if is_paused(row.name, for_every_agent)},
        "back": request.get_full_path(),
        "full": len(seen) >= limits.SEEN_TOOLS,
        "warnings": queries.warnings_about(request.tenant.id, request.policy),
    }
    return render(request, "console/tools/list.html", context)


def _is_found(name: str, sought: str) -> bool:
    return sought.lower() in name.lower() or applies_to(sought, name)


def _row(policy: Policy, row: SeenTool, usage: ToolUsage) -> dict[str, Any]:
    rules = policy.for_tool(row.name, Declared(**usage.declared))
    return {
        "tool": row,
        "traits": shown.traits(rules),
        "suggestions": suggestions(row.name, usage, rules),
        "calls": usage.count() - shown.analysed(usage),
        "replayed": usage.count(Verdict.REPLAY),
        "stopped": usage.count(Verdict.HOLD, Verdict.BLOCK) - shown.analysed(usage),
        "observed": usage.observed.total(),
        "errors": usage.errors.total(),
    }
