"""The URL table."""

from django.urls import URLPattern, URLResolver, include, path

from fence.api import health, metrics

urlpatterns: list[URLPattern | URLResolver] = [
    path("api/v1/", include("fence.api.urls")),
    *health.urlpatterns,
    path("metrics", metrics.metrics),
    path("", include("console.urls")),
]
