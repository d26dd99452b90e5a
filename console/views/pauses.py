"""Pausing an agent or a tool from whichever page shows it, and lifting that."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse

from console.tenancy import PageRequest, go_back, page
from console.views import answers
from fence.actions import pauses
from fence.models import Role
from fence.queries import guards


@page(Role.REVIEWER, methods=("POST",))
def pause(request: PageRequest) -> HttpResponse:
    form = request.POST
    made = pauses.pause(request.actor, form.get("agent"), form.get("tool", ""), answers.text(request, "note"))
    messages.success(request, "The pause is in place.")
    for warning in guards.warnings_about(made):
        messages.warning(request, warning)
    return go_back(request, "overview")


@page(Role.OWNER, methods=("POST",))
def lift(request: PageRequest, key: UUID) -> HttpResponse:
    pauses.lift(request.actor, key, answers.text(request, "note"))
    messages.success(request, "The pause is lifted.")
    return go_back(request, "overview")
