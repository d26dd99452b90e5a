"""The list of threads, the drawing of one, and erasing what it holds."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.paging import paged
from console.presenters import drawing, timeline
from console.presenters.story import story_of
from console.tenancy import PageRequest, page, url
from fence.actions.audit.erasure import Erased, erase_thread
from fence.core import limits
from fence.errors import Refused
from fence.models import Role
from fence.queries import threads as queries
from fence.queries.erasure import holds_on

_CALLS = 100
_CALLS_IN_THE_STORY = 1_000


@page(methods=("GET",))
def threads(request: PageRequest) -> HttpResponse:
    sought = request.GET.get("q", "").replace("\0", "").strip()
    rows = queries.search(request.tenant.id, sought)
    return render(request, "console/threads.html", {"page": paged(request, rows), "sought": sought})


@page(methods=("GET",))
def thread(request: PageRequest, key: int) -> HttpResponse:
    found, joined = queries.with_family(request.tenant.id, key)
    shown = paged(request, queries.events(found), _CALLS)
    policy = request.policy.for_agent(found.agent.name)
    drawn = told = timeline.read(request.tenant.id, shown.rows[::-1], policy)
    newest = shown.rows
    if shown.older or not shown.first:
        newest = list(queries.events(found).order_by("-id")[:_CALLS_IN_THE_STORY])
        told = timeline.read(request.tenant.id, newest[::-1], policy)
    context = {
        "thread": found,
        "page": shown,
        "drawing": drawing.draw(drawn),
        "story": story_of(told, whole=len(newest) < _CALLS_IN_THE_STORY),
        "joined": joined[:20],
        "copies": joined.count(),
        "holds": list(holds_on(found)),
        "note_characters": limits.NOTE_CHARACTERS,
        "owner": request.actor.may(Role.OWNER),
    }
    return render(request, "console/thread.html", context)


@page(Role.OWNER, methods=("POST",))
def erase(request: PageRequest, key: int) -> HttpResponse:
    try:
        erased = erase_thread(request.actor, key)
    except Refused as refusal:
        if refusal.code != "legal_hold":
            raise
        messages.error(request, str(refusal))
        return redirect(url(request, "thread", key))
    if erased == Erased():
        messages.info(request, "This thread had nothing left to erase.")
    else:
        messages.success(request, "The thread's arguments, results and notes were erased. Repeats are still stopped.")
    return redirect(url(request, "thread", key))
