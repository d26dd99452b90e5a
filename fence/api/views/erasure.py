"""Erasure, retention and legal holds."""

from dataclasses import asdict

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions.audit import erasure, legal_holds
from fence.api.fields import Paging, Shape, note_field, serial_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.api.views.audit import Exact, time_field
from fence.errors import invalid
from fence.queries import erasure as queries

_VALUE = "An exact value in calls' arguments, results or errors, such as an email address. It is not stored or logged."
_LISTED_THREADS = 1_000


class Erasure(Exact):
    thread = serial_field(required=False, help_text="With the threads that share its history.")
    before = time_field("Everything that was written before this time.")
    value = serializers.CharField(required=False, help_text=_VALUE)


class Erased(Shape):
    payloads = serializers.IntegerField()
    effects = serializers.IntegerField()
    notes = serializers.IntegerField()
    held_threads = serializers.IntegerField(required=False, help_text="Passed over because of a legal hold, if any.")


class ErasureQuery(Exact):
    value = serializers.CharField(help_text=_VALUE)


class CoveredThread(Shape):
    id = serializers.CharField(source="thread.id")
    name = serializers.CharField(source="thread.name")
    agent = serializers.UUIDField(source="thread.agent_id")
    calls = serializers.IntegerField()
    tools = serializers.ListField(child=serializers.CharField())
    last = serializers.DateTimeField(help_text="The newest of these calls.")
    held = serializers.BooleanField(help_text="A legal hold keeps it from the erasure.")


class ErasurePreview(Shape):
    calls = serializers.IntegerField(help_text="That would be erased.")
    held_calls = serializers.IntegerField(help_text="That a legal hold keeps.")
    threads = CoveredThread(many=True, help_text=f"The newest {_LISTED_THREADS}.")
    more_threads = serializers.IntegerField()


class Retention(Exact):
    days = serializers.IntegerField(allow_null=True, help_text="Null keeps payloads for ever.")


class NewLegalHold(Exact):
    thread = serial_field()
    note = note_field()


class LegalHold(Shape):
    id = serializers.UUIDField()
    thread = serializers.CharField(source="thread_id")
    thread_name = serializers.CharField(source="thread.name")
    created = serializers.DateTimeField()
    placed_by = serializers.CharField()


class ErasuresView(View):
    @extend_schema(operation_id="erase", request=Erasure, responses=Erased)
    def post(self, request: Request) -> Response:
        """For an owner. It cannot be undone."""
        self.actor.require(models.Role.OWNER, "erase payloads")
        said = checked(Erasure, request.data)
        if len(said) != 1:
            raise invalid("Give one of `thread`, `before` and `value`.")
        if "thread" in said:
            erased = erasure.erase_thread(self.actor, said["thread"])
        elif "value" in said:
            erased = erasure.erase_value(self.actor, said["value"])
        else:
            erased = erasure.erase_before(self.actor, said["before"])
        return Response({name: count for name, count in asdict(erased).items() if count or name != "held_threads"})


class ErasurePreviewView(View):
    @extend_schema(operation_id="preview_erasure", request=ErasureQuery, responses=ErasurePreview)
    def post(self, request: Request) -> Response:
        """For an owner. It changes nothing, and is a POST so that the value is in no URL."""
        self.actor.require(models.Role.OWNER, "preview an erasure")
        found = erasure.preview(self.actor, checked(ErasureQuery, request.data)["value"])
        listed = {"threads": found.threads[:_LISTED_THREADS], "more_threads": len(found.threads[_LISTED_THREADS:])}
        return Response(ErasurePreview({"calls": found.calls, "held_calls": found.held_calls, **listed}).data)


class RetentionView(View):
    @extend_schema(operation_id="get_retention", responses=Retention)
    def get(self, request: Request) -> Response:
        return Response({"days": models.Tenant.objects.get(id=self.actor.tenant_id).retention_days})

    @extend_schema(operation_id="set_retention", request=Retention, responses=Retention)
    def put(self, request: Request) -> Response:
        """For an owner."""
        days = checked(Retention, request.data)["days"]
        return Response({"days": erasure.set_retention(self.actor, days).retention_days})


class LegalHoldsView(View):
    @extend_schema(operation_id="list_legal_holds", parameters=[Paging], responses=page_of(LegalHold))
    def get(self, request: Request) -> Response:
        rows = queries.legal_holds(self.actor.tenant_id)
        return page(rows, checked(Paging, request.query_params), lambda found: LegalHold(found, many=True).data)

    @extend_schema(operation_id="place_legal_hold", request=NewLegalHold, responses={201: LegalHold})
    def post(self, request: Request) -> Response:
        """For an owner. It also covers the threads that share this one's history."""
        self.actor.require(models.Role.OWNER, "place a legal hold")
        said = checked(NewLegalHold, request.data)
        return Response(LegalHold(legal_holds.place(self.actor, said["thread"], said["note"])).data, 201)


class LegalHoldView(View):
    @extend_schema(operation_id="release_legal_hold", responses={204: None})
    def delete(self, request: Request, id: str) -> Response:
        """For an owner."""
        legal_holds.release(self.actor, id)
        return Response(status=204)
