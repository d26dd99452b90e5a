"""What every page of the console needs: its tenant, and its security headers."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from console.tenancy import Tenancy

_Handler = Callable[[HttpRequest], HttpResponseBase]

# data: is for the QR code that sets up an authenticator.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)


def current_tenant(get_response: _Handler) -> _Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        request.tenancy = Tenancy(request)  # type: ignore[attr-defined]
        return get_response(request)

    return middleware


def content_security_policy(get_response: _Handler) -> _Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        # Browsers apply form-action to redirects too, and an identity provider may redirect anywhere.
        redirects = settings.ACRFENCE_OIDC and request.path.startswith("/accounts/")
        response.headers.setdefault(
            "Content-Security-Policy", _POLICY if redirects else f"{_POLICY}; form-action 'self'"
        )
        if response.get("Content-Type", "").startswith("text/html"):
            response.headers.setdefault("Cache-Control", "no-store")
        return response

    return middleware
