"""Deciding several rows of the inbox at once, on a page that shows them all."""

from collections import Counter
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.presenters import cases
from console.tenancy import PageRequest, page, url
from console.views import answers, presence
from console.views.queue import Queue
from fence.actions import batches
from fence.core import limits
from fence.core.types import DECISIONS, State
from fence.errors import Refused, invalid
from fence.ids import parse_id
from fence.models import Role
from fence.queries import guards, inbox

_DONE = {
    "approve": "Approved {}.",
    "replay": "Recorded {} as the same action.",
    "deny": "Denied {}.",
    State.COMMITTED: "Recorded {} as having happened.",
    State.FAILED: "Recorded {} as not having happened.",
}


@page(Role.REVIEWER)
def batch(request: PageRequest) -> HttpResponse:
    queue, refusal = Queue(request), None
    if request.method == "POST":
        try:
            _report(request, *_decide(request, queue.tab))
            return redirect(url(request, "inbox") + f"?{queue.place}")
        except Refused as error:
            refusal = error
    keys = list(dict.fromkeys(parse_id(key, "row") for key in request.GET.getlist("pick")))
    if len(keys) > limits.BATCH_DECISIONS:
        raise invalid(f"At most {limits.BATCH_DECISIONS} rows can be decided at once.")
    shown = _effects(request, keys) if queue.tab == "unknown" else _reviews(request, keys)
    context = shown | {"tab": queue.tab, "place": queue.place, "refusal": refusal}
    context["gone"] = len(keys) - len(shown["cases"])
    context["viewers"] = sorted({name for names in presence.colleagues_on(request, keys).values() for name in names})
    return render(request, "console/inbox/batch.html", context, status=refusal.status if refusal else 200)


def _reviews(request: PageRequest, keys: list[UUID]) -> dict[str, Any]:
    waiting = inbox.reviews(request.tenant.id).filter(inbox.WAITING, id__in=keys).order_by("-id")
    shown = [cases.case_of(request.actor, request.tenant, review, request.policy) for review in waiting]
    cases.tell_apart([*shown, *(item for case in shown for item in case.earlier[:1])], request.policy)
    calls = dict.fromkeys((review.thread.agent_id, review.tool) for review in waiting)
    pauses = dict.fromkeys(pause for call in calls for pause in guards.pauses_over(request.tenant.id, *call))
    able = {word: sum(not case.bulk[word] for case in shown) for word in DECISIONS}
    return {"cases": shown, "able": able, "pauses": list(pauses), "back": request.get_full_path()}


def _effects(request: PageRequest, keys: list[UUID]) -> dict[str, Any]:
    unknown = inbox.unknown_effects(request.tenant.id).filter(id__in=keys).order_by("-id")
    shown = [cases.effect_case(request.tenant, effect, request.policy) for effect in unknown]
    cases.tell_apart([case.item for case in shown], request.policy)
    return {"cases": shown, "resultless": sum(case.item.lacks_result for case in shown)}


def _decide(request: PageRequest, tab: str) -> tuple[str, batches.Results]:
    """Each `shown` is a row's id and the version of it that was on the page."""
    pairs = (value.partition(" ") for value in request.POST.getlist("shown"))
    shown = {parse_id(key, "row"): version for key, _, version in pairs}
    decision, note = request.POST.get("decision", ""), answers.text(request, "note")
    if tab == "unknown" and decision in (State.COMMITTED, State.FAILED):
        attempts = {key: answers.attempt(version) for key, version in shown.items()}
        return decision, batches.resolve_effects(request.actor, attempts, State(decision), note)
    if tab != "unknown" and decision in DECISIONS:
        return decision, batches.decide_reviews(request.actor, shown, decision, note, answers.message(request))
    raise invalid("Choose one of the buttons.")


def _report(request: PageRequest, decision: str, results: batches.Results) -> None:
    counts = Counter(str(result) if isinstance(result, Refused) else result for result in results.values())
    if done := counts.pop(True, 0):
        messages.success(request, _DONE[decision].format(done))
    if voted := counts.pop(False, 0):
        messages.info(request, f"Your answer to {voted} is recorded. A second person must agree.")
    for why, left in counts.items():
        messages.warning(request, f"{left} {'was' if left == 1 else 'were'} left out. {why}")
