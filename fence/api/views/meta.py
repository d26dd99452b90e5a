"""The API's description of itself, and its answer to any other path."""

from functools import cache

from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from fence.api.problems import problem_for
from fence.errors import Refused


@cache
def _document() -> bytes:
    schema = SchemaGenerator().get_schema(public=True)  # type: ignore[no-untyped-call]
    return bytes(OpenApiJsonRenderer().render(schema, renderer_context={}))


@csrf_exempt
@require_safe
def openapi(request: HttpRequest) -> HttpResponse:
    return HttpResponse(_document(), content_type="application/json")


@csrf_exempt
def no_route(request: HttpRequest) -> HttpResponse:
    detail = "There is no such route. Routes have no trailing slash; /api/v1/openapi.json lists them."
    status, headers, body = problem_for(Refused(404, "not_found", detail))
    return HttpResponse(body, status=status, headers=headers)
