"""Where notices go, and the log of their delivery."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions.notices import deliveries, destinations
from fence.api.fields import Paging, Shape, choice_field, name_field
from fence.api.openapi import page_of
from fence.api.rest import View, checked, page
from fence.core.jsontext import Json


class NewDestination(Shape):
    kind = choice_field(destinations.BY_ADDRESS)
    name = name_field()
    address = serializers.CharField(help_text="A URL, or a member's confirmed email address.")


class Pausing(Shape):
    paused = serializers.BooleanField()


class Destination(NewDestination, Pausing):
    id = serializers.UUIDField()
    kind = choice_field(models.Destination.Kind.values)
    address = serializers.CharField(help_text="The email address, the Slack channel, or only the host of the URL.")
    created = serializers.DateTimeField()


class DestinationWithSecret(Destination):
    secret = serializers.CharField(allow_null=True, help_text="A webhook's signing secret, shown only this once.")


class Delivery(Shape):
    id = serializers.UUIDField(help_text="Also the `webhook-id` header.")
    destination = serializers.UUIDField(source="destination_id")
    event = choice_field(models.Delivery.Event.values)
    review = serializers.UUIDField(source="review_id", allow_null=True)
    state = choice_field(models.Delivery.State.values)
    attempts = serializers.IntegerField()
    detail = serializers.CharField(allow_blank=True, help_text="How the last attempt ended.")
    created = serializers.DateTimeField()
    attempted = serializers.DateTimeField(allow_null=True)


class DeliveryFilter(Paging):
    destination = serializers.UUIDField(required=False)
    state = choice_field(models.Delivery.State.values, required=False)


def _present(row: models.Destination) -> Json:
    return Destination({**vars(row), "address": destinations.shown_address(row)}).data


def _with_secret(made: destinations.WithSecret, status: int) -> Response:
    return Response(_present(made.destination) | {"secret": made.secret}, status, headers={"Cache-Control": "no-store"})


class DestinationsView(View):
    @extend_schema(operation_id="list_destinations", parameters=[Paging], responses=page_of(Destination))
    def get(self, request: Request) -> Response:
        rows = models.Destination.objects.of(self.actor.tenant_id)
        return page(rows, checked(Paging, request.query_params), lambda found: [_present(row) for row in found])

    @extend_schema(operation_id="add_destination", request=NewDestination, responses={201: DestinationWithSecret})
    def post(self, request: Request) -> Response:
        """For an owner."""
        return _with_secret(destinations.add_destination(self.actor, **checked(NewDestination, request.data)), 201)


class DestinationView(View):
    @extend_schema(operation_id="update_destination", request=Pausing, responses=Destination)
    def patch(self, request: Request, id: str) -> Response:
        """For an owner. Pausing drops the notifications that are still to be sent."""
        return Response(_present(destinations.set_paused(self.actor, id, checked(Pausing, request.data)["paused"])))

    @extend_schema(operation_id="remove_destination", responses={204: None})
    def delete(self, request: Request, id: str) -> Response:
        """For an owner. Its part of the delivery log goes with it."""
        destinations.remove_destination(self.actor, id)
        return Response(status=204)


class SecretView(View):
    @extend_schema(operation_id="rotate_destination_secret", request=None, responses=DestinationWithSecret)
    def post(self, request: Request, id: str) -> Response:
        """For an owner. The old secret also signs for 24 hours."""
        return _with_secret(destinations.rotate_secret(self.actor, id), 200)


class DestinationTrialView(View):
    @extend_schema(operation_id="test_destination", request=None, responses=Delivery)
    def post(self, request: Request, id: str) -> Response:
        """For an owner. Makes one attempt, and answers with how it went."""
        return Response(Delivery(deliveries.send_test(self.actor, id)).data)


class DeliveriesView(View):
    @extend_schema(operation_id="list_deliveries", parameters=[DeliveryFilter], responses=page_of(Delivery))
    def get(self, request: Request) -> Response:
        query = checked(DeliveryFilter, request.query_params)
        wanted = {name: query[name] for name in ("destination", "state") if name in query}
        rows = models.Delivery.objects.of(self.actor.tenant_id).filter(**wanted)
        return page(rows, query, lambda found: Delivery(found, many=True).data)
