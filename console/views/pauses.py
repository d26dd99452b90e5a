"""Pausing an agent or a tool from whichever page shows it, and lifting that."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse

from console.tenancy import PageRequest, go_back, page
from console.views import answers
from fence.actions import pauses
from fence.models import Role


@page(Role.REVIEWER, methods=("POST",))
def pause(request: PageRequest) -> HttpResponse:
    pauses.pause(request.actor, request.POST.get("agent"), request.POST.get("tool", ""), answers.text(request, "note"))
    messages.success(request, "The pause is in place.")
    return go_back(request, "overview")


@page(Role.OWNER, methods=("POST",))
def lift(request: PageRequest, key: UUID) -> HttpResponse:
    pauses.lift(request.actor, key, answers.text(request, "note"))
    messages.success(request, "The pause is lifted.")
    return go_back(request, "overview")
