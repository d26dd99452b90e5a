"""The list of threads, and the drawing of one."""

from django.db.models import OuterRef, Q, Subquery
from django.http import HttpResponse
from django.shortcuts import render

from console.paging import paged
from console.showing import drawing, history
from console.tenancy import PageRequest, page
from fence.errors import not_found
from fence.models import Entry, Review, Thread

_CALLS = 100


@page(methods=("GET",))
def threads(request: PageRequest) -> HttpResponse:
    rows = (
        Thread.objects.of(request.tenant.id).select_related("agent").only("name", "created", "effects", "agent__name")
    )
    if sought := request.GET.get("q", "").replace("\0", "").strip():
        rows = rows.filter(Q(name__icontains=sought) | Q(agent__name__icontains=sought))
    own = Entry.objects.of(request.tenant.id).filter(thread_id=OuterRef("id")).order_by("-id")
    rows = rows.annotate(
        active=Subquery(own.values("at")[:1]),
        verdict=Subquery(own.filter(kind="verdict").values("verdict")[:1]),
    )
    return render(request, "console/threads.html", {"page": paged(request, rows), "sought": sought})


@page(methods=("GET",), of=Thread)
def thread(request: PageRequest, key: int) -> HttpResponse:
    own = Thread.objects.of(request.tenant.id).select_related("agent")
    found = own.filter(id=key).first()
    if found is None:
        raise not_found("thread")
    events = Entry.objects.of(request.tenant.id).filter(thread_id=key, kind__in=("verdict", "restore"))
    # A waiting agent asks again and again, and would soon push the rest of its thread off the page.
    on_show = Review.objects.of(request.tenant.id).filter(thread_id=key).values("entry_id")
    again = Q(verdict__in=("hold", "block"), review_id__isnull=False) & ~Q(id__in=on_show)
    shown = paged(request, events.exclude(reason="read_only").exclude(again), _CALLS)
    context = {
        "thread": found,
        "page": shown,
        "drawing": drawing.draw(history.read(request.tenant.id, shown.rows[::-1], request.policy)),
        "joined": own.filter(agent_id=found.agent_id, family=found.family).exclude(id=key).order_by("id")[:20],
    }
    return render(request, "console/thread.html", context)
