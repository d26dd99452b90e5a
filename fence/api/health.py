"""Probes for a load balancer or an orchestrator."""

from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_safe

from fence.api.problems import problem_for
from fence.db.scope import across_tenants
from fence.errors import Refused
from fence.models import Tenant
from fence.vault import unwrap


@require_safe
def alive(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "alive"})


@require_safe
def ready(request: HttpRequest) -> HttpResponse:
    """200 if a call could be decided: the database takes writes, and the master key opens it."""
    try:
        with across_tenants(), connection.cursor() as cursor:
            cursor.execute("SHOW transaction_read_only")
            if cursor.fetchone() != ("off",):
                raise Refused(503, "database_unavailable", "The database takes no writes.")
            for tenant in Tenant.objects.order_by("id")[:1]:
                unwrap(tenant.id, bytes(tenant.wrapped_secret))
    except Exception as error:
        status, headers, body = problem_for(error)
        return HttpResponse(body, status=status, headers=headers)
    return JsonResponse({"status": "ready"})


urlpatterns = [path("healthz", alive), path("readyz", ready)]
