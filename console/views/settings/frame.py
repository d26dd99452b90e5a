"""What the settings pages share: their tabs, and showing a refusal beside the form that caused it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.forms import Form
from django.http import HttpResponse
from django.shortcuts import render

from console.tenancy import PageRequest
from fence.errors import Refused
from fence.models import Role

_TABS = {
    "agents": "Agents",
    "tokens": "API tokens",
    "policy": "Policy",
    "analyzer": "Analyzer",
    "notices": "Notifications",
    "slack": "Slack",
    "erasure": "Erasure",
    "tenant": "Tenant",
}


def show(request: PageRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    if any(isinstance(value, Form) and value.errors for value in context.values()):
        status = 400
    tab = request.path.partition("/settings/")[2].partition("/")[0]
    frame = {"tabs": _TABS, "tab": tab, "tab_name": _TABS[tab], "owner": request.actor.may(Role.OWNER)}
    return render(request, f"console/settings/{template}.html", frame | context, status=status)


def posted(request: PageRequest) -> Any:
    """What an owner sent, or None if the page is only being looked at."""
    if request.method != "POST":
        return None
    request.actor.require(Role.OWNER, "change settings")
    return request.POST


@contextmanager
def refusals_on(form: Form, fields: Mapping[str, str] | None = None) -> Iterator[None]:
    """`fields` maps a refusal's code to the field that it is about."""
    try:
        yield
    except Refused as refusal:
        if refusal.status in (403, 404):
            raise
        form.add_error((fields or {}).get(refusal.code), str(refusal).replace("`", ""))


def lock_unless_owner(request: PageRequest, *forms: Form) -> None:
    for form in forms:
        for field in form.fields.values():
            field.disabled = not request.actor.may(Role.OWNER)
