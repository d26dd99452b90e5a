from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions import review_decisions
from fence.actors import Actor, Attested
from fence.api.agent.bodies import Fork
from fence.api.agent.replies import PriorEffect
from fence.api.fields import AnyJson, Paging, Shape, choice_field, name_field, note_field
from fence.api.openapi import page_of
from fence.api.rest import AgentView, AttestationAuthentication, BearerAuthentication, View, checked, page
from fence.core import limits
from fence.core.deciding import guards
from fence.core.jsontext import Json
from fence.core.types import DECISIONS, Reason, ReviewState
from fence.core.wording.messages import for_user
from fence.ledger.entries import payloads
from fence.queries import listings, undos


class ReviewSummary(Shape):
    id = serializers.UUIDField()
    state = choice_field(ReviewState, source="state_now")
    reason = choice_field(Reason)
    fingerprint = serializers.CharField(help_text="Send it with a decision, to show what was decided on.")
    agent = serializers.UUIDField(source="thread.agent_id")
    thread = serializers.CharField(source="thread_id")
    thread_name = serializers.CharField(source="thread.name")
    tool = serializers.CharField()
    created = serializers.DateTimeField()
    expires = serializers.DateTimeField()
    decided = serializers.DateTimeField(allow_null=True)
    decided_by = serializers.CharField(allow_blank=True, help_text="Empty when an agent reads it.")
    note = serializers.CharField(allow_blank=True)


class ReviewGround(Shape):
    reason = choice_field(Reason)
    effects = serializers.ListField(child=serializers.UUIDField())


class AbandonedEffect(Shape):
    effect = serializers.UUIDField(source="effect.id")
    tool = serializers.CharField(source="effect.tool")
    status = choice_field(undos.Status)
    why = serializers.CharField()
    undo = serializers.UUIDField(source="undo.id", allow_null=True, help_text="The undo's own effect, once it began.")


class Review(ReviewSummary):
    url = serializers.CharField()
    arguments = AnyJson(help_text="Of the held call, masked. Null once erased.")
    grounds = ReviewGround(many=True)
    problems = serializers.ListField(child=serializers.CharField(), help_text="Why a rule could not be applied.")
    amounts_to_state = serializers.ListField(child=serializers.CharField(), help_text="Paths that a limit cannot read.")
    amounts = serializers.DictField(child=serializers.CharField(), help_text="By path, what an approver last stated.")
    for_user = serializers.CharField(help_text="Why the call was stopped, fit to show an end user.")
    caller_may_fork = serializers.BooleanField()
    abandoned = AbandonedEffect(many=True, help_text="The effects that a fork leaves behind, newest first.")
    undo = serializers.BooleanField(help_text="Whether the approval, or the first of two, is with undo.")
    denial_message = serializers.CharField(allow_blank=True)
    prior = PriorEffect(many=True, help_text=f"The first {limits.PRIOR_EFFECTS} of the effects in `grounds`.")


class ReviewFilter(Paging):
    state = choice_field(ReviewState, required=False)


class Waiting(Shape):
    wait = serializers.FloatField(
        min_value=0, default=0, help_text=f"Seconds to wait for a change; {limits.LONG_POLL_SECONDS} at the most."
    )
    state = choice_field(ReviewState, required=False, help_text="The state last seen. In any other, there is no wait.")


class Decision(Shape):
    decision = choice_field(DECISIONS)
    fingerprint = name_field()
    note = note_field()
    effect = serializers.UUIDField(required=False, allow_null=True, help_text="With `replay`: by default the oldest.")
    result = AnyJson(required=False, help_text="With `replay` of an unknown outcome: what the action returned.")
    message = note_field()
    amount = AnyJson(
        required=False, help_text="With `approve`, for `amounts_to_state`: a number, or an object by path."
    )
    undo = serializers.BooleanField(required=False, help_text="With `approve`: first undo all that is `undoable`.")
    undo_effects = serializers.ListField(
        child=serializers.UUIDField(), required=False, help_text="With `undo`: refuse unless just these are `undoable`."
    )


def find(caller: Actor | Attested, review_id: str | UUID) -> models.Review:
    rows = models.Review.objects.of(caller.tenant_id).select_related("thread").defer("profile")
    if isinstance(caller, Attested):
        rows = rows.filter(thread__agent_id=caller.agent_id)
    return listings.one(rows, review_id, "review")


def present(caller: Actor | Attested, review: models.Review) -> dict[str, Json]:
    ids = dict(models.Effect.objects.of(review.tenant_id).filter(slot__in=review.slots).values_list("slot", "id"))
    grounds: dict[str, list[str]] = {}
    for ground in review.shown():
        grounds.setdefault(ground.reason, []).extend([] if ground.slot is None else [str(ids[ground.slot])])
    priors = listings.priors(review.tenant_id, review.slots, limits.PRIOR_EFFECTS)
    reason = Reason.DENIED if review.state == ReviewState.DENIED else Reason(review.reason)
    payload = payloads(review.tenant_id, [review.entry_id]).get(review.entry_id, {})
    shown = {
        **ReviewSummary(review).data,
        "url": listings.review_url(review.id),
        "arguments": payload.get("arguments"),
        "problems": guards.problems_in(payload),
        "amounts_to_state": guards.amounts_to_state(payload),
        "amounts": review.amounts,
        "grounds": [{"reason": reason, "effects": effects} for reason, effects in grounds.items()],
        "prior": PriorEffect(priors, many=True).data,
        "for_user": for_user(reason, review.tool, (prior.tool for prior in priors)),
        "caller_may_fork": listings.who_may_fork(review, listings.current_policy(review.tenant_id)) is not None,
        "abandoned": AbandonedEffect(undos.abandoned_by(review), many=True).data,
        "undo": bool(review.undo),
        "denial_message": review.message,
    }
    return shown | {"decided_by": ""} if isinstance(caller, Attested) else shown


class ReviewsView(View):
    @extend_schema(operation_id="list_reviews", parameters=[ReviewFilter], responses=page_of(ReviewSummary))
    def get(self, request: Request) -> Response:
        query = checked(ReviewFilter, request.query_params)
        rows = models.Review.objects.of(self.actor.tenant_id).select_related("thread").defer("profile", "grounds")
        if "state" in query:
            rows = rows.filter(state=query["state"])
        return page(rows, query, lambda found: ReviewSummary(found, many=True).data)


class ReviewView(View):
    authentication_classes = (AttestationAuthentication, BearerAuthentication)

    @extend_schema(operation_id="get_review", parameters=[Waiting], responses=Review)
    def get(self, request: Request, id: str) -> Response:
        """An agent reads only its own. With `wait`, an undecided review is returned as soon as it changes."""
        return Response(present(self.actor, find(self.actor, id)))


class DecisionView(View):
    @extend_schema(operation_id="decide_review", request=Decision, responses=Review)
    def post(self, request: Request, id: str) -> Response:
        """For a reviewer. Where two approvers are needed, the first approval leaves the review open."""
        choice: dict[str, Any] = checked(Decision, request.data)
        return Response(
            present(self.actor, review_decisions.decide_review(self.actor, id, review_decisions.Choice(**choice)))
        )


class ForkView(AgentView):
    @extend_schema(operation_id="fork", request=Fork, responses=Review)
    def post(self, request: Request, id: str) -> Response:
        """Approve a fork with no reviewer, under `forks: agent` or `caller`, if nothing else holds the call."""
        body = Fork.read(dict(request.data))
        forked = review_decisions.fork_by_agent(self.agent, id, body.by, undo=bool(body.undo))
        return Response(present(self.agent, forked))
