"""The console's addresses."""

from django.urls import URLPattern, URLResolver, include, path

from console.views import inbox, tenants

urlpatterns: list[URLPattern | URLResolver] = [
    path("", tenants.home),
    path("inbox", inbox.inbox),
    path("tenants", tenants.tenants),
    path("tenants/switch", tenants.switch),
    path("accounts/", include("allauth.urls")),
]
