"""What agents have done: threads, their effects, and their restores."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions.outcomes import resolve_effect
from fence.actions.restores import declare_restore
from fence.api.agent import bodies, replies
from fence.api.fields import AnyJson, Paging, Shape, choice_field, name_field, note_field, serial_field
from fence.api.openapi import page_of
from fence.api.rest import AgentView, View, checked, page
from fence.core.types import State
from fence.ledger.entries import payloads
from fence.queries import inbox, listings
from fence.queries.globs import of_tool


class Thread(Shape):
    id = serializers.CharField()
    agent = serializers.UUIDField(source="agent_id")
    name = serializers.CharField()
    created = serializers.DateTimeField()
    effects = serializers.IntegerField()


class ThreadFilter(Paging):
    cursor = serial_field(required=False)
    agent = serializers.UUIDField(required=False)
    name = name_field(required=False, trim_whitespace=False)


class EffectSummary(Shape):
    id = serializers.UUIDField()
    thread = serializers.CharField(source="thread_id")
    tool = serializers.CharField()
    state = serializers.SerializerMethodField()
    started = serializers.DateTimeField()
    attempts = serializers.IntegerField()
    undone = serializers.BooleanField()
    undoes = serializers.UUIDField(allow_null=True, help_text="If this is an undo, the effect that it is for.")

    def get_state(self, effect: models.Effect) -> State:
        return effect.state_now()


class Effect(EffectSummary):
    arguments = AnyJson(help_text="Masked. Null once erased.")
    result = AnyJson(help_text="The newest that was reported, masked.")


class EffectFilter(Paging):
    thread = serial_field(required=False)
    tool = name_field(required=False, trim_whitespace=False, help_text="A name or a glob.")
    state = choice_field(State, required=False)


class Resolution(Shape):
    outcome = choice_field((State.COMMITTED, State.FAILED))
    result = AnyJson(default=None, help_text="What a replay should return.")
    note = note_field()


class ThreadsView(View):
    @extend_schema(operation_id="list_threads", parameters=[ThreadFilter], responses=page_of(Thread))
    def get(self, request: Request) -> Response:
        query = checked(ThreadFilter, request.query_params)
        wanted = {name: query[name] for name in ("agent", "name") if name in query}
        rows = models.Thread.objects.of(self.actor.tenant_id).filter(**wanted)
        return page(rows, query, lambda found: Thread(found, many=True).data)


class EffectsView(View):
    @extend_schema(operation_id="list_effects", parameters=[EffectFilter], responses=page_of(EffectSummary))
    def get(self, request: Request) -> Response:
        query = checked(EffectFilter, request.query_params)
        wanted = {name: query[name] for name in ("thread", "state") if name in query}
        rows = models.Effect.objects.of(self.actor.tenant_id).only(*listings.EFFECT_SUMMARY).filter(**wanted)
        rows = listings.with_undos(rows.filter(of_tool(query.get("tool", ""))), self.actor.tenant_id)
        return page(rows, query, lambda found: EffectSummary(found, many=True).data)


class EffectView(View):
    @extend_schema(operation_id="get_effect", responses=Effect)
    def get(self, request: Request, id: str) -> Response:
        tenant_id = self.actor.tenant_id
        rows = models.Effect.objects.of(tenant_id).only(*listings.EFFECT_SUMMARY)
        effect = listings.one(listings.with_undos(rows, tenant_id), id, "effect")
        results = [payload.get("result") for _, payload in reversed(inbox.reports(tenant_id, [effect]))]
        details = {
            "arguments": payloads(tenant_id, [effect.entry_id]).get(effect.entry_id, {}).get("arguments"),
            "result": next((result for result in results if result is not None), None),
        }
        return Response({**EffectSummary(effect).data, **details})


class ResolutionView(View):
    @extend_schema(operation_id="resolve_effect", request=Resolution, responses=replies.Settled)
    def post(self, request: Request, id: str) -> Response:
        """For a reviewer who has checked the target. Where two approvers are needed, `failed` takes both."""
        said = checked(Resolution, request.data)
        state = resolve_effect(self.actor, id, State(said["outcome"]), said["result"], said["note"])
        return Response({"effect": id, "state": state})


class RestoresView(AgentView):
    @extend_schema(operation_id="declare_restore", request=bodies.Restore, responses=replies.Restored)
    def post(self, request: Request) -> Response:
        """Say that a blind thread was rolled back."""
        body = bodies.Restore.read(dict(request.data))
        return Response({"forgotten": declare_restore(self.agent, body.thread, body.since)})
