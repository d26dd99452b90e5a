"""Alerts, each with the ledger entries that it rests on."""

from typing import NamedTuple
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.paging import paged
from console.presenters.gist import gists_of
from console.tenancy import PageRequest, page, url
from fence.actions.learning.alerts import dismiss_alert
from fence.core.learning.alerts import AlertKind
from fence.models import Role
from fence.queries import alerts as queries
from fence.queries import guards, listings


class _Explained(NamedTuple):
    causes: str
    evidence: str


_EXPLAINED = {
    AlertKind.RESTORE_STORM: _Explained(
        "The agent may be crashing in a loop, or someone may be rewinding it to make it act again.",
        "Each is a declared restore, or the first call after one.",
    ),
    AlertKind.CRASHING_TOOL: _Explained(
        "The tool may be broken, or whoever runs it may be crashing the agent so that it repeats what came before.",
        "Each is the last call before its thread was restored.",
    ),
    AlertKind.SPENT_CREDENTIALS: _Explained(
        "The agent may be stuck with an old credential, or someone may be using one approval for other actions.",
        "Each carried a credential that an earlier action had spent.",
    ),
    AlertKind.HIGH_RATE: _Explained(
        "It may have been given more work, be stuck in a loop, or have had its key stolen.",
        "The newest calls of that minute.",
    ),
    AlertKind.NEW_TOOL: _Explained(
        "It may have been given a new tool, or have been talked into using one.", "Its first call of the tool."
    ),
}


@page(methods=("GET",))
def alerts(request: PageRequest) -> HttpResponse:
    dismissed = request.GET.get("show") == "dismissed"
    shown = paged(request, queries.alerts(request.tenant.id, is_open=not dismissed), 30)
    return render(request, "console/alerts/list.html", {"page": shown, "dismissed": dismissed})


@page()
def alert(request: PageRequest, key: UUID) -> HttpResponse:
    if request.method == "POST":
        dismiss_alert(request.actor, key)
        messages.success(request, "The alert was dismissed. If the behaviour goes on, there will be another.")
        return redirect(url(request, "alerts"))
    found = listings.one(queries.alerts(request.tenant.id), key, "alert")
    pauses = guards.pauses_over(found.tenant_id, found.agent_id, found.tool)
    evidence = list(queries.evidence(found))
    gists = gists_of(((entry.tool, arguments) for entry, arguments in evidence), request.policy)
    context = {
        "alert": found,
        "evidence": [(entry, gist if entry.verdict else "") for (entry, _), gist in zip(evidence, gists, strict=True)],
        "explained": _EXPLAINED[AlertKind(found.kind)],
        "tool": queries.tool_of(found),
        "pauses": pauses,
        "agent_is_paused": any(not pause.tool for pause in pauses),
        "back": request.path,
        "may_act": request.actor.may(Role.REVIEWER),
    }
    return render(request, "console/alerts/alert.html", context)
