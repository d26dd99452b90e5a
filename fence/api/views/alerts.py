"""Alerts about agents' behaviour."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence.actions.learning.alerts import dismiss_alert
from fence.api.fields import Paging, Shape, choice_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.core.learning.alerts import AlertKind
from fence.queries.alerts import alerts


class Alert(Shape):
    id = serializers.UUIDField()
    kind = choice_field(AlertKind)
    agent = serializers.UUIDField(source="agent_id")
    tool = serializers.CharField(allow_blank=True, help_text="Empty if it is about the agent as a whole.")
    summary = serializers.CharField()
    evidence = serializers.ListField(child=serializers.UUIDField(), help_text="Ledger entries, oldest first.")
    created = serializers.DateTimeField()
    dismissed = serializers.DateTimeField(allow_null=True)
    dismissed_by = serializers.CharField(allow_blank=True)


class AlertFilter(Paging):
    state = choice_field(("open", "dismissed"), required=False)


class AlertsView(View):
    @extend_schema(operation_id="list_alerts", parameters=[AlertFilter], responses=page_of(Alert))
    def get(self, request: Request) -> Response:
        query = checked(AlertFilter, request.query_params)
        rows = alerts(self.actor.tenant_id, is_open=query["state"] == "open" if "state" in query else None)
        return page(rows, query, lambda found: Alert(found, many=True).data)


class DismissView(View):
    @extend_schema(operation_id="dismiss_alert", request=None, responses=Alert)
    def post(self, request: Request, id: str) -> Response:
        """For a reviewer. If the behaviour goes on, it raises a new alert."""
        return Response(Alert(dismiss_alert(self.actor, id)).data)
