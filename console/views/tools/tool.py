"""One tool's page. A change of its rules is saved only after a dry run of that very change."""

from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.presenters import tools as shown
from console.presenters.policies import digest_of
from console.tenancy import PageRequest, page
from console.views.settings.dry_run import tried_out
from console.views.settings.frame import lock_unless_owner, posted
from console.views.tools.entry import Entry
from console.views.tools.rules_form import RulesForm
from fence.actions.policy.policies import set_policy
from fence.core.deciding.guards import applies_to, is_paused
from fence.core.jsontext import Json
from fence.core.learning.tool_usage import suggestions
from fence.core.policy import Declared
from fence.errors import Refused, conflict
from fence.models import Role, SeenTool
from fence.policy_text import dead_rules, parse_policy
from fence.queries import guards, listings, setup
from fence.queries import tools as queries


@page()
def tool(request: PageRequest, key: UUID) -> HttpResponse:
    row = listings.one(SeenTool.objects.of(request.tenant.id), key, "tool")
    usage, current = queries.usage_of(row), setup.policy_version(request.tenant.id)
    policy = listings.policy_by_id(request.tenant.id, current.id if current else None)
    entry = Entry(policy.document(), current.version if current else 0, row.name, request.GET.get("agents", "").strip())
    declared, sent = Declared(**usage.declared), _sent(request)
    in_force = entry.merged(entry.rules, declared)
    recent = shown.recent_causes(row.tenant_id, row.name) if usage.errors else []
    form = RulesForm(sent, entry.rules, usage, recent, in_force, entry.merged({}, declared), entry.default_scope)
    query = f"?{urlencode({'agents': entry.agents})}" if entry.agents else ""
    context: dict[str, Any] = {"address": request.path + query}
    if form.is_valid():
        try:
            document = _draft(entry, form)
            if sent.get("save") == digest_of([entry.version, document]):
                saved = set_policy(request.actor, document, replaces=entry.version)
                messages.success(request, f"Version {saved.version} of the policy is in force.")
                return redirect(context["address"])
            if "save" in sent:
                messages.warning(request, "Not saved: the rules have changed since the dry run. Here is a new one.")
            context |= tried_out(request, entry.document, document) | {"draft": digest_of([entry.version, document])}
            context["own_examined"] = context["tried"].by_tool[row.name]
        except Refused as refusal:
            form.add_refusal(refusal)
    lock_unless_owner(request, form, *form.limit_forms)
    pauses = [pause for pause in guards.pauses(row.tenant_id) if is_paused(row.name, [pause.tool])]
    warnings = context["warnings"] if "tried" in context else queries.warnings_about(row.tenant_id, policy)
    context |= {
        "tool": row,
        "form": form,
        "invalid": form.is_bound and not form.is_valid(),
        "agents": entry.agents,
        "scopes": entry.scopes(),
        "agent_names": setup.agent_names(request.tenant.id).values(),
        "used": guards.usage(row.tenant_id, policy, row.name),
        "owner": request.actor.may(Role.OWNER),
        "pauses": pauses,
        "may_pause": request.actor.may(Role.REVIEWER) and all(pause.agent_id for pause in pauses),
        "base": sent.get("base", "") if sent else digest_of(entry.rules),
        "traits": shown.traits(in_force),
        "verdicts": shown.verdicts(usage.verdicts),
        "observed": shown.verdicts(usage.observed),
        "analysed": shown.analysed(usage),
        "lapses": usage.lapses,
        "suggestions": suggestions(row.name, usage, in_force),
        "shared": entry.globs(),
        "warnings": [warning for warning in warnings if applies_to(warning.entry, row.name)],
    }
    return render(request, "console/tools/tool.html", context, status=400 if context["invalid"] else 200)


def _sent(request: PageRequest) -> Any:
    """The form as it was sent, with the suggestion whose button was pressed switched on."""
    sent = posted(request)
    if sent is not None and "suggested" in sent:
        sent = sent.copy()
        sent[sent["suggested"]] = "True"
    return sent


def _draft(entry: Entry, form: RulesForm) -> Json:
    """The policy with the form's rules. A colleague's change to another tool is kept, and one to this tool refuses."""
    if form.data.get("base") != digest_of(entry.rules):
        detail = "This tool's rules were changed while you had the page open. Open it again to see them."
        raise conflict("stale_policy", detail)
    policy = parse_policy(entry.replaced_by(form.entry()))
    for mistake in dead_rules(policy):
        if entry.name in mistake.place:
            raise Refused(400, "invalid_policy", str(mistake), place=list(mistake.place))
    return policy.document()
