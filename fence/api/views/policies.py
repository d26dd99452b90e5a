import json

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions.policies import set_policy
from fence.api.fields import Paging, Shape, serial_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.core.jsontext import Json


class Policy(Shape):
    tools = serializers.DictField(child=serializers.DictField(), help_text="Rules by tool name or glob.")


class PolicyVersion(Policy):
    version = serializers.IntegerField(help_text="0 until a policy has been set.")
    author = serializers.CharField(required=False)
    created = serializers.DateTimeField(required=False)


class Replacing(Shape):
    replaces = serial_field(required=False, help_text="Refuse with 409 unless this is the version in force.")


def _present(row: models.PolicyVersion) -> Json:
    return PolicyVersion({**vars(row), **json.loads(row.document)}).data


class PolicyView(View):
    @extend_schema(operation_id="get_policy", responses=PolicyVersion)
    def get(self, request: Request) -> Response:
        row = models.PolicyVersion.objects.of(self.actor.tenant_id).order_by("-version").first()
        return Response(_present(row) if row else {"tools": {}, "version": 0})

    @extend_schema(operation_id="set_policy", parameters=[Replacing], request=Policy, responses=PolicyVersion)
    def put(self, request: Request) -> Response:
        """For an owner. It applies to earlier effects too. What GET returned may be sent back, edited."""
        replaces = checked(Replacing, request.query_params).get("replaces")
        document = {key: value for key, value in request.data.items() if key not in ("version", "author", "created")}
        return Response(_present(set_policy(self.actor, document, replaces=replaces)))


class PolicyVersionsView(View):
    @extend_schema(operation_id="list_policy_versions", parameters=[Paging], responses=page_of(PolicyVersion))
    def get(self, request: Request) -> Response:
        rows = models.PolicyVersion.objects.of(self.actor.tenant_id)
        return page(rows, checked(Paging, request.query_params), lambda found: [_present(row) for row in found])
