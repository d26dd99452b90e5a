"""How this API uses Django REST framework: strict JSON, problem documents, roles and paging."""

from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeVar

from django.core.exceptions import SuspiciousOperation
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from rest_framework import authentication, exceptions, negotiation, parsers, renderers, serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from fence.actors import Actor, Attested
from fence.api import rates
from fence.api.authentication import check_live, is_attestation, verify_attestation, verify_bearer
from fence.api.problems import check_length, parse_object, problem_for
from fence.core import jsontext
from fence.core.jsontext import Json
from fence.db import scope
from fence.errors import Refused, invalid

_Row = TypeVar("_Row", bound=Model)


class StrictJsonParser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Any = None) -> dict[str, Json]:
        return parse_object(stream.read())


class ExactJsonRenderer(renderers.BaseRenderer):
    media_type, format, charset = "application/json", "json", None

    def render(self, data: Json, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else jsontext.dumps(data)


class AlwaysJson(negotiation.BaseContentNegotiation):
    """No cookie authenticates here, so a wrong Content-Type is no danger and need not be an obstacle."""

    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, None]:
        return verify_bearer(request.headers.get("Authorization", "")), None


class AttestationAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, None] | None:
        authorization = request.headers.get("Authorization", "")
        if not is_attestation(authorization) and len(request.authenticators or ()) > 1:
            return None  # the view takes tokens too
        return identify_agent(authorization, str(request.method), request.path, request.body), None


def identify_agent(authorization: str, method: str, path: str, body: bytes) -> Attested:
    agent = verify_attestation(authorization, method, path, body)
    rates.charge(agent)
    check_live(agent)
    return agent


class View(views.APIView):
    """Runs in the caller's tenant. Any role may read; each action checks the role that it needs."""

    authentication_classes: Sequence[type[authentication.BaseAuthentication]] = (BearerAuthentication,)
    permission_classes = ()
    parser_classes = (StrictJsonParser,)
    renderer_classes = (ExactJsonRenderer,)
    content_negotiation_class = AlwaysJson

    actor: Actor

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with scope.acting_for(""):
            return super().dispatch(request, *args, **kwargs)

    def perform_authentication(self, request: Request) -> None:
        check_length(request.META.get("CONTENT_LENGTH"))
        caller: Any = request.user
        if caller is not None:
            scope.current.set(str(caller.tenant_id))
        self.actor = caller


class AgentView(View):
    authentication_classes = (AttestationAuthentication,)

    @property
    def agent(self) -> Attested:
        caller: Any = self.actor
        return caller  # type: ignore[no-any-return]


def handle_exception(error: Exception, context: Mapping[str, Any]) -> HttpResponse:
    if isinstance(error, exceptions.ValidationError):
        error = invalid(" ".join(_complaints(error.detail, "")))
    elif isinstance(error, exceptions.APIException):
        error = Refused(error.status_code, error.default_code, str(error.detail))
    elif isinstance(error, SuspiciousOperation):
        error = invalid("The request has too many fields, or is too large.", "limit_exceeded")
    status, headers, body = problem_for(error, "Attestation" if isinstance(context["view"], AgentView) else "Bearer")
    return HttpResponse(body, status=status, headers=headers)


def _complaints(detail: Any, place: str) -> list[str]:
    if isinstance(detail, dict):
        return [line for name, inner in detail.items() for line in _complaints(inner, f"{place}.{name}".lstrip("."))]
    if isinstance(detail, list):
        return [line for inner in detail for line in _complaints(inner, place)]
    return [f"`{place}`: {detail}"]


def checked(shape: type[serializers.Serializer[Any]], data: Any) -> dict[str, Any]:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def page(rows: QuerySet[_Row], query: Mapping[str, Any], present: Callable[[list[_Row]], Json]) -> Response:
    """Newest first. `query` has `limit`, and `cursor` from the page before."""
    if "cursor" in query:
        rows = rows.filter(pk__lt=query["cursor"])
    found = list(rows.order_by("-pk")[: query["limit"] + 1])
    shown = found[: query["limit"]]
    return Response({"results": present(shown), "next": str(shown[-1].pk) if len(found) > len(shown) else None})
