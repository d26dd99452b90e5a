"""Pauses, and what is used of each limit."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence.actions import pauses
from fence.api.fields import Paging, Shape, name_field, note_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.core.limits import PAGE_ROWS
from fence.queries import guards, listings


class NewPause(Shape):
    agent = serializers.UUIDField(required=False, allow_null=True, help_text="Without it, every agent.")
    tool = name_field(required=False, trim_whitespace=False, help_text="A name or a glob. Without it, every tool.")
    note = note_field()


class Pause(Shape):
    id = serializers.UUIDField()
    agent = serializers.UUIDField(source="agent_id", allow_null=True)
    tool = serializers.CharField(allow_blank=True)
    created = serializers.DateTimeField()
    paused_by = serializers.CharField()


class PauseMade(Pause):
    warnings = serializers.ListField(child=serializers.CharField(), help_text="If no tool that was called matches.")


class LimitsQuery(Shape):
    limit = serializers.IntegerField(
        min_value=1, max_value=PAGE_ROWS, default=guards.SHOWN, help_text="The most scopes to list for each limit."
    )


class LimitUse(Shape):
    name = serializers.CharField(allow_blank=True, help_text="The thread, the agent, or the field's masked value.")
    used = serializers.CharField(help_text="An exact number.")
    left = serializers.CharField()


class LimitUsage(Shape):
    agents = serializers.CharField(allow_blank=True, help_text="The glob that it stands under, if any.")
    tool = serializers.CharField(source="limit.entry")
    sum = serializers.CharField(source="limit.sum", allow_blank=True)
    max = serializers.CharField(source="limit.max")
    per = serializers.CharField(source="limit.per")
    within = serializers.IntegerField(source="limit.within", allow_null=True)
    busiest = LimitUse(many=True, help_text="The scopes that have used most of it, the fullest first.")
    scopes = serializers.IntegerField(help_text="How many scopes have used some of it.")
    partial = serializers.BooleanField(help_text="Whether `busiest` leaves some of them out.")  # type: ignore[assignment]
    counting = serializers.BooleanField(help_text="Earlier effects are still being counted, and calls wait for that.")
    uncounted = serializers.IntegerField(help_text="Earlier effects that are left out, as erased or unreadable.")


class Limits(Shape):
    results = LimitUsage(many=True, help_text="The fullest first.")


class PausesView(View):
    @extend_schema(operation_id="list_pauses", parameters=[Paging], responses=page_of(Pause))
    def get(self, request: Request) -> Response:
        rows = guards.pauses(self.actor.tenant_id)
        return page(rows, checked(Paging, request.query_params), lambda found: Pause(found, many=True).data)

    @extend_schema(operation_id="pause", request=NewPause, responses={201: PauseMade})
    def post(self, request: Request) -> Response:
        """For a reviewer. Replays and reports still work."""
        said = checked(NewPause, request.data)
        made = pauses.pause(self.actor, said.get("agent"), said.get("tool", ""), said["note"])
        return Response({**Pause(made).data, "warnings": guards.warnings_about(made)}, 201)


class PauseView(View):
    @extend_schema(operation_id="lift_pause", responses={204: None})
    def delete(self, request: Request, id: str) -> Response:
        """For an owner."""
        pauses.lift(self.actor, id)
        return Response(status=204)


class LimitsView(View):
    @extend_schema(operation_id="list_limits", parameters=[LimitsQuery], responses=Limits)
    def get(self, request: Request) -> Response:
        tenant_id, most = self.actor.tenant_id, checked(LimitsQuery, request.query_params)["limit"]
        found = guards.usage(tenant_id, listings.current_policy(tenant_id), most=most)
        return Response(Limits({"results": found}).data)
