from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.api.fields import Paging, Shape, choice_field, name_field, serial_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.core import jsontext
from fence.core.types import Verdict
from fence.queries.globs import of_tool


class Entry(Shape):
    v = serializers.IntegerField(help_text="The version of the entry's format.")
    id = serializers.UUIDField()
    tenant = serializers.UUIDField()
    at = serializers.DateTimeField()
    kind = serializers.CharField()
    actor = serializers.DictField()
    data = serializers.DictField()  # type: ignore[assignment]
    attestation = serializers.CharField(required=False)
    payload_sha256 = serializers.CharField(required=False)


class EntryFilter(Paging):
    kind = name_field(required=False)
    agent = serializers.UUIDField(required=False)
    thread = serial_field(required=False)
    tool = name_field(required=False, trim_whitespace=False, help_text="A name or a glob.")
    verdict = choice_field(Verdict, required=False)


class EntriesView(View):
    @extend_schema(operation_id="list_entries", parameters=[EntryFilter], responses=page_of(Entry))
    def get(self, request: Request) -> Response:
        query = checked(EntryFilter, request.query_params)
        wanted = {name: value for name, value in query.items() if name not in ("limit", "cursor", "tool")}
        rows = (
            models.Entry.objects.of(self.actor.tenant_id).filter(of_tool(query.get("tool", "")), **wanted).only("body")
        )
        return page(rows, query, lambda found: [jsontext.loads_stored(bytes(entry.body)) for entry in found])
