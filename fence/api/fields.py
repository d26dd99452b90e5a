"""Serializer parts that several resources share."""

from collections.abc import Iterable
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from fence.core import limits


class Shape(serializers.Serializer[Any]):
    """A body or a query string."""


# An empty schema would become `oneOf: [{}, null]`, which null fails by matching both.
@extend_schema_field({"type": ["object", "array", "string", "number", "boolean"]})
class AnyJson(serializers.Field[Any, Any, Any, Any]):
    """A value that the strict parser has already checked, passed through with its numbers exact."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> Any:
        return value


def name_field(**options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=limits.NAME_CHARACTERS, **options)


def note_field() -> serializers.CharField:
    return serializers.CharField(max_length=limits.NOTE_CHARACTERS, allow_blank=True, default="")


def choice_field(values: Iterable[str], **options: Any) -> serializers.ChoiceField:
    return serializers.ChoiceField([str(value) for value in values], **options)


def serial_field(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=2**63 - 1, **options)


class Paging(Shape):
    limit = serializers.IntegerField(min_value=1, max_value=limits.PAGE_ROWS, default=50)
    cursor: serializers.Field[Any, Any, Any, Any] = serializers.UUIDField(required=False)
