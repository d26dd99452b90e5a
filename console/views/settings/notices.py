"""Where notices go, and the log of their delivery."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.paging import paged
from console.tenancy import PageRequest, page, url
from console.views.settings.frame import posted, refusals_on, show
from fence.actions.notices import deliveries, destinations
from fence.actions.notices.formats import title_of
from fence.core import limits
from fence.errors import invalid
from fence.models import Delivery, Destination, Role
from fence.queries import setup

_Kind = Destination.Kind
_FIELDS = {"name_taken": "name"} | dict.fromkeys(
    ("invalid_url", "forbidden_address", "address_in_use", "no_mail", "unconfirmed_address"), "address"
)


class DestinationForm(forms.Form):
    kind = forms.ChoiceField(
        choices=[(_Kind.SLACK, "Slack or compatible"), (_Kind.WEBHOOK, "Signed webhook"), (_Kind.EMAIL, "Email")]
    )
    name = forms.CharField(max_length=limits.NAME_CHARACTERS, widget=forms.TextInput({"placeholder": "On call"}))
    address = forms.CharField(
        label="URL or email address",
        widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}),
        help_text="A URL is stored encrypted, and only its host is shown again. "
        "Mail goes only to a member's confirmed address.",
    )


@page()
def notices(request: PageRequest) -> HttpResponse:
    form, made = DestinationForm(posted(request)), None
    if form.is_valid():
        with refusals_on(form, _FIELDS):
            made = destinations.add_destination(request.actor, **form.cleaned_data)
            if made.secret is None:
                messages.success(request, f"{made.destination.name} was added. Send it a test.")
                return redirect(url(request, "notices"))
            form = DestinationForm()
    return _show(request, {"form": form, "made": made})


@page(Role.OWNER, methods=("POST",))
def change(request: PageRequest, key: UUID) -> HttpResponse:
    match request.POST.get("do"):
        case "test":
            tried = deliveries.send_test(request.actor, key)
            if tried.state == Delivery.State.DELIVERED:
                messages.success(request, f"The test was delivered to {tried.destination.name}. {tried.detail}")
            else:
                messages.error(request, f"The test did not reach {tried.destination.name}. {tried.detail}")
        case "pause" | "resume" as wanted:
            row = destinations.set_paused(request.actor, key, wanted == "pause")
            messages.success(request, f"{row.name} was {wanted}d.")
        case "rotate":
            return _show(request, {"form": DestinationForm(), "made": destinations.rotate_secret(request.actor, key)})
        case "remove":
            destinations.remove_destination(request.actor, key)
            messages.success(request, "The destination was removed.")
        case _:
            raise invalid("Choose what to do with the destination.")
    return redirect(url(request, "notices"))


def _show(request: PageRequest, context: dict[str, Any]) -> HttpResponse:
    listed = paged(request, Delivery.objects.of(request.tenant.id).select_related("destination"), 25)
    context |= {
        "destinations": [(row, destinations.shown_address(row)) for row in setup.destinations(request.tenant.id)],
        "page": listed,
        "log": [(row, title_of(row.event, row.data)) for row in listed.rows],
    }
    return show(request, "notices", context)
