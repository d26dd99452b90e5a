"""What is waiting for a person, and their decisions."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from console.presenters import cases
from console.shell import Attention
from console.tenancy import PageRequest, page, url
from console.views import answers
from console.views.queue import Queue
from fence.actions import outcomes, resolutions, review_decisions
from fence.actions.policy import proposals
from fence.core.types import DECISIONS, UNDECIDED, Reason, ReviewState, State
from fence.errors import Refused, invalid
from fence.ids import parse_id
from fence.models import Review, Role
from fence.queries import findings, listings
from fence.queries import inbox as queries

_DONE = {
    "approve": "Approved. The call may run once.",
    "replay": "Recorded as the same action.",
    "deny": "Denied. The call will not run.",
}
_RESOLVED = {
    State.COMMITTED: "Recorded as having happened. The call will not run again.",
    State.FAILED: "Recorded as not having happened. The agent may try the call again.",
}
_DONE_FOR: dict[tuple[str, str], str] = {
    (Reason.OUTCOME_UNKNOWN, "approve"): _RESOLVED[State.FAILED],
    (Reason.OUTCOME_UNKNOWN, "deny"): "Denied for now. The earlier attempt stays under Unknown outcomes.",
    (Reason.OUTCOME_UNKNOWN, "replay"): _RESOLVED[State.COMMITTED],
    (Reason.LEDGER_ROLLBACK, "approve"): "Cleared. If the agent asks again, its call is decided afresh.",
}


@page(methods=("GET",))
def inbox(request: PageRequest) -> HttpResponse:
    """The list, and beside it the first row that no colleague has open."""
    queue = Queue(request)
    listing, opened = queue.context(), {}
    if rows := [row for group in listing["groups"] for row in group]:
        first = min(rows, key=lambda row: bool(row.viewers))
        read = _opened_review if isinstance(first.record, Review) else _opened_effect
        opened = read(request, first.record.id) | {"viewers": first.viewers}
    status = 400 if queue.filters.errors else 200
    return render(request, "console/inbox/page.html", listing | opened | {"listing_only": True}, status=status)


@page(methods=("GET",))
def onward(request: PageRequest) -> HttpResponse:
    """Where "Next review" leads. It is chosen on the click, since colleagues move on meanwhile."""
    queue = Queue(request)
    if address := queue.next_after(parse_id(request.GET.get("after", ""), "review")):
        return redirect(address)
    messages.info(request, "Nothing else in this list is waiting, apart from what colleagues have open.")
    return redirect(url(request, "inbox") + f"?{queue.place}")


@page(methods=("GET",))
def attention(request: PageRequest) -> HttpResponse:
    return JsonResponse(Attention(request.tenant.id).now, headers={"Cache-Control": "no-store"})


@page()
def review(request: PageRequest, key: UUID) -> HttpResponse:
    """Show a review, or decide it. A refused decision is shown beside the review."""
    refusal = None
    if request.method == "POST":
        try:
            return _decide(request, key)
        except Refused as error:
            refusal = error
    opened = _opened_review(request, key)
    return _show(request, opened, "waiting" if opened["case"].undecided else "decided", refusal)


@page(Role.REVIEWER, methods=("POST",))
def propose(request: PageRequest, key: UUID) -> HttpResponse:
    made = proposals.propose_from_review(request.actor, key)
    if not made:
        messages.info(request, "No change of a field's role would have settled this call, so nothing was proposed.")
        return redirect(url(request, "review", key))
    for proposal in made:
        state = f"{proposal.decided_by} has already {proposal.state} this" if proposal.decided else "Proposed"
        messages.add_message(
            request, messages.WARNING if proposal.decided else messages.SUCCESS, f"{state}: {proposal.sentence}"
        )
    return redirect(url(request, "policy") + "#proposals")


@page()
def effect(request: PageRequest, key: UUID) -> HttpResponse:
    refusal = None
    if request.method == "POST":
        try:
            return _resolve(request, key)
        except Refused as error:
            refusal = error
    return _show(request, _opened_effect(request, key), "unknown", refusal)


def _decide(request: PageRequest, key: UUID) -> HttpResponse:
    form, decision, place = request.POST, request.POST.get("decision", ""), Queue(request).place
    decision, undo = ("approve", True) if decision == "undo" else (decision, False)
    if decision not in DECISIONS:
        raise invalid("Choose one of the buttons.")
    same_as = parse_id(form["effect"], "effect") if form.get("effect") else None
    note, result = answers.text(request, "note"), answers.result(request, happened=decision == "replay")
    message = answers.message(request)
    amount = answers.amount(request) if decision == "approve" else None
    choice = review_decisions.Choice(decision, form.get("fingerprint", ""), note, same_as, result, message, amount)
    if undo:
        choice = replace(
            choice, undo=True, undo_effects=[parse_id(each, "effect") for each in form.getlist("undo_effects")]
        )
    decided = review_decisions.decide_review(request.actor, key, choice)
    if decided.state in UNDECIDED:
        messages.success(
            request,
            "Your answer is recorded." if decided.reason == Reason.OUTCOME_UNKNOWN else "Your approval is recorded.",
        )
    elif undo:
        messages.success(request, "Approved. When the agent asks again, it runs the undos, and then the call.")
    else:
        messages.success(request, _DONE_FOR.get((decided.reason, decision)) or _DONE[decision])
    return redirect(f"{request.path}?{place}")


def _resolve(request: PageRequest, key: UUID) -> HttpResponse:
    form, note = request.POST, answers.text(request, "note")
    back = f"{request.path}?{Queue(request, 'unknown').place}"
    if form.get("outcome") == "result":
        resolutions.give_result(request.actor, key, answers.result(request, happened=True), note)
        messages.success(request, "Saved. A repeat of the call now gets this result.")
        return redirect(back)
    if form.get("outcome") not in (State.COMMITTED, State.FAILED):
        raise invalid("Choose one of the buttons.")
    outcome = State(form["outcome"])
    result = answers.result(request, happened=outcome is State.COMMITTED)
    if "attempt" in form:
        state = resolutions.resolve_attempt(request.actor, key, answers.attempt(form["attempt"]), outcome, result, note)
    else:
        state = outcomes.resolve_effect(request.actor, key, outcome, result, note)
    settled = state is outcome and not queries.effects(request.tenant.id).get(id=key).is_undo
    messages.success(request, _RESOLVED[outcome] if settled else "Your answer is recorded.")
    return redirect(back)


def _show(request: PageRequest, opened: dict[str, Any], tab: str, refusal: Refused | None) -> HttpResponse:
    key = opened["key"]
    listing = Queue(request, tab).context(key)
    others = not listing["page"].first or any(row.id != key for row in listing["page"].rows)
    context = listing | opened | {"refusal": refusal, "others": others}
    return render(request, "console/inbox/page.html", context, status=refusal.status if refusal else 200)


def _opened_review(request: PageRequest, key: UUID) -> dict[str, Any]:
    found = listings.one(queries.reviews(request.tenant.id), key, "review")
    case = cases.case_of(request.actor, request.tenant, found, request.policy)
    pauses = queries.pauses_over(found) if case.undecided or found.state_now() is ReviewState.APPROVED else []
    opinions = findings.findings_of(request.tenant.id, key) if found.analysis_until else []
    return {"key": key, "address": url(request, "review", key), "case": case, "findings": opinions, "pauses": pauses}


def _opened_effect(request: PageRequest, key: UUID) -> dict[str, Any]:
    found = listings.one(queries.effects(request.tenant.id), key, "effect")
    doubt = cases.effect_case(request.tenant, found, request.policy)
    return {"key": key, "address": url(request, "effect", key), "doubt": doubt}
