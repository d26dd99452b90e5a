"""Settings, Slack: where an owner connects the app, and each member links their account."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.slack import app as slack_app
from console.slack import links
from console.tenancy import PageRequest, page, url
from console.views.settings.frame import posted, refusals_on, show
from fence.actions.notices import deliveries, destinations
from fence.errors import invalid
from fence.models import Delivery, Destination
from fence.queries import setup

_FIELDS = {"invalid_token": "token", "invalid_secret": "signing_secret", "invalid_channel": "channel"}
_SECRET = forms.PasswordInput({"autocomplete": "off"})


class AppForm(forms.Form):
    token = forms.CharField(
        label="Bot token", widget=_SECRET, help_text="Under OAuth & Permissions. It starts with xoxb-."
    )
    signing_secret = forms.CharField(
        widget=_SECRET, help_text="Under Basic Information. Both are stored encrypted, and not shown again."
    )
    channel = forms.CharField(
        label="Channel ID",
        widget=forms.TextInput({"placeholder": "C0123ABCDEF", "autocomplete": "off", "spellcheck": "false"}),
        help_text="At the foot of the channel's details.",
    )


@page()
def slack(request: PageRequest) -> HttpResponse:
    form = AppForm(posted(request))
    if form.is_valid():
        with refusals_on(form, _FIELDS):
            app = slack_app.connect(request.actor, **form.cleaned_data)
        if not form.errors:
            _test(request, app, "The app is saved. ")
            return redirect(url(request, "slack"))
    return _show(request, {"form": form})


@page(methods=("POST",))
def change(request: PageRequest) -> HttpResponse:
    match request.POST.get("do"):
        case "link":
            typed = f"{slack_app.command(request.tenant.id)} {links.new_code(request.member)}"
            return _show(request, {"form": AppForm(), "typed": typed, "minutes": links.CODE_MINUTES})
        case "unlink":
            links.unlink(request.actor, request.POST.get("link", ""))
            messages.success(request, "Unlinked. Clicks from that Slack account no longer count.")
        case "show" | "hide" as wanted:
            slack_app.show_arguments(request.actor, wanted == "show")
            now = "now sent to Slack" if wanted == "show" else "no longer sent to Slack"
            messages.success(request, f"Arguments are {now}. The messages of waiting reviews will be updated.")
        case "test":
            _test(request, slack_app.required(request.tenant.id))
        case _:
            raise invalid("Choose one of the buttons.")
    return redirect(url(request, "slack"))


def _test(request: PageRequest, app: Destination, before: str = "") -> None:
    tried = deliveries.send_test(request.actor, app.id)
    if tried.state == Delivery.State.DELIVERED:
        messages.success(request, f"{before}A test message is in the channel.")
    else:
        messages.error(request, f"{before}The test did not reach the channel. {tried.detail}")


def _show(request: PageRequest, context: dict[str, Any]) -> HttpResponse:
    tenant_id = request.tenant.id
    app = setup.destinations(tenant_id).filter(kind=Destination.Kind.SLACK_APP).first()
    linked = list(links.linked(tenant_id).order_by("created"))
    context |= {
        "app": app,
        "channel": app and destinations.address_of(app),
        "manifest": slack_app.manifest(tenant_id),
        "request_url": slack_app.request_url(tenant_id),
        "links": linked,
        "is_linked": any(row.member_id == request.member.id for row in linked),
    }
    return show(request, "slack", context)
