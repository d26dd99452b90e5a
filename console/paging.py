"""Paging by key, newest first, so that the thousandth page costs what the first does."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from fence.errors import invalid

_Row = TypeVar("_Row", bound=Model)


@dataclass(frozen=True)
class Page(Generic[_Row]):
    """console/pager.html draws the links."""

    rows: list[_Row]
    older: str  # the key to continue from, or empty on the last page
    first: bool


def paged(request: HttpRequest, rows: QuerySet[_Row], size: int = 50) -> Page[_Row]:
    before = request.GET.get("before")
    try:
        rows = rows.filter(pk__lt=before) if before else rows
    except (ValidationError, ValueError):
        raise invalid("`before` does not name a place in this list. Start again from its first page.") from None
    found = list(rows.order_by("-pk")[: size + 1])
    return Page(found[:size], str(found[size - 1].pk) if len(found) > size else "", not before)
