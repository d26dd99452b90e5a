"""Which tenant a request is for, and the decorator that makes a view a page of that tenant."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit, urlunsplit
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse

from fence.actors import Actor
from fence.core.policy import Policy
from fence.db.scope import across_tenants, acting_for
from fence.errors import Refused
from fence.models import Member, Role, Tenant
from fence.models.base import TenantRow
from fence.queries import listings, setup

_SESSION_KEY = "tenant"
_View = TypeVar("_View", bound=Callable[..., HttpResponseBase])


class Tenancy:
    """A person's memberships, read afresh for each request that asks, and the one in use."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self.reopens_at = request.get_full_path()  # where Back and Reload go, from a page that answered a form

    @cached_property
    def memberships(self) -> list[Member]:
        if not self._request.user.is_authenticated:
            return []
        with across_tenants():
            return setup.memberships(self._request.user.pk)

    @cached_property
    def member(self) -> Member | None:
        """In the tenant that was last opened, until `switch` names another."""
        return self.find(self._request.session.get(_SESSION_KEY)) or next(iter(self.memberships), None)

    def find(self, tenant_id: UUID | str | None) -> Member | None:
        return next((member for member in self.memberships if str(member.tenant_id) == str(tenant_id)), None)

    def switch(self, member: Member) -> None:
        self.member = member
        # A background tab's live update must not change which tenant an address without one opens.
        if "X-Live" not in self._request.headers and self._request.session.get(_SESSION_KEY) != str(member.tenant_id):
            self._request.session[_SESSION_KEY] = str(member.tenant_id)

    def owning(self, model: type[TenantRow], key: object) -> Member | None:
        """The membership in whichever of the person's tenants has this row."""
        with across_tenants():
            return self.find(setup.tenant_holding(model, key, [member.tenant_id for member in self.memberships]))


class PageRequest(HttpRequest):
    """What a view under `@page` receives."""

    user: User
    tenancy: Tenancy
    member: Member
    tenant: Tenant
    actor: Actor
    policy: Policy


def page(role: Role = Role.AUDITOR, *, methods: tuple[str, ...] = ("GET", "POST")) -> Callable[[_View], _View]:
    """Run the view for a member with at least this role, in the scope of the tenant that the address names.

    A `Refused` becomes an error page.
    """

    def decorate(view: _View) -> _View:
        @wraps(view)
        def guarded(request: PageRequest, tenant_id: UUID, **arguments: Any) -> HttpResponseBase:
            if (request.method if request.method != "HEAD" else "GET") not in methods:
                return HttpResponseNotAllowed(methods)
            if not request.user.is_authenticated:
                inbox = reverse("inbox", args=[tenant_id])
                return redirect_to_login(request.get_full_path() if request.method == "GET" else inbox)
            member = request.tenancy.find(tenant_id)
            if member is None:
                request.tenancy.member = None  # or the frame would show another of the person's tenants
                return render(request, "console/not_a_member.html", status=404)
            request.tenancy.switch(member)
            request.member, request.tenant, request.actor = member, member.tenant, Actor.of_member(member)
            if "GET" not in methods:
                request.tenancy.reopens_at = _page_of_the_form(request) or url(request, "inbox")
            try:
                request.actor.require(role, "open this page" if request.method == "GET" else "do this")
                request.policy = listings.policy_by_id(member.tenant_id, member.tenant.policy_id)
                with acting_for(member.tenant_id):
                    return view(request, **arguments)
            except Refused as refusal:
                if refusal.status == 403 or not (back := _page_of_the_form(request)):
                    return refused(request, refusal)
                gone = "Nothing was changed: that is already gone. Someone may have been quicker."
                messages.error(request, gone if refusal.status == 404 else str(refusal))
                return redirect(back)

        return cast(_View, guarded)

    return decorate


def url(request: PageRequest, name: str, *keys: object) -> str:
    """The address of a page of the request's tenant, by its name in the URL table."""
    return reverse(name, args=[request.tenant.id, *keys])


def go_back(request: PageRequest, otherwise: str) -> HttpResponse:
    """To the page that the form names in `back`, if that is of this tenant, or else to the page with this name."""
    back = request.POST.get("back", "")
    return redirect(back if back.startswith(f"/t/{request.tenant.id}/") else url(request, otherwise))


def _page_of_the_form(request: PageRequest) -> str:
    """The page of this tenant from which a browser sent the form. Empty for any other request."""
    came_from = urlsplit(request.headers.get("Referer", "") if request.method == "POST" else "")
    ours = came_from.path.startswith(f"/t/{request.tenant.id}/")
    return urlunsplit(("", "", came_from.path, came_from.query, "")) if ours else ""


def refused(request: HttpRequest, refusal: Refused) -> HttpResponse:
    title = {403: "Not allowed", 404: "Not found"}.get(refusal.status, "That did not work")
    return render(request, "console/refused.html", {"title": title, "detail": str(refusal)}, status=refusal.status)
