"""Erasing one person's calls, and legal holds."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.debug import sensitive_post_parameters

from console.paging import paged
from console.tenancy import PageRequest, page, url
from console.views.settings.frame import posted, refusals_on, show
from fence.actions.audit import legal_holds
from fence.actions.audit.erasure import Erased, erase_value, preview
from fence.core import limits
from fence.errors import invalid
from fence.models import Role
from fence.queries import erasure as queries

_LISTED_THREADS = 100


class ValueForm(forms.Form):
    value = forms.CharField(
        label="An email address, customer number or other exact value",
        widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}),
    )


@sensitive_post_parameters("value")
@page()
def erasure(request: PageRequest) -> HttpResponse:
    """The search is a POST too, so that the value is in no address, log or browser history."""
    sent = posted(request)
    form = ValueForm(sent)
    context: dict[str, Any] = {"form": form, "page": paged(request, queries.legal_holds(request.tenant.id))}
    if form.is_valid():
        with refusals_on(form):
            value = form.cleaned_data["value"]
            if "erase" in sent:
                _report(request, erase_value(request.actor, value))
                return redirect(url(request, "erasure"))
            found = preview(request.actor, value)
            context |= {"value": value, "found": found, "threads": found.threads[:_LISTED_THREADS]}
    return show(request, "erasure", context)


def _report(request: PageRequest, erased: Erased) -> None:
    if count := erased.payloads:
        messages.success(
            request, f"{count} payload{pluralize(count, ' was,s were')} erased. Repeats are still stopped."
        )
    else:
        messages.info(request, "Nothing was erased.")
    if count := erased.held_threads:
        kept = f"{count} thread{pluralize(count)} under a legal hold still {pluralize(count, 'has,have')} the value."
        messages.warning(request, f"{kept} Erase it again once the hold is released.")


@page(Role.OWNER, methods=("POST",))
def place_hold(request: PageRequest, key: int) -> HttpResponse:
    note = request.POST.get("note", "").strip()
    if len(note) > limits.NOTE_CHARACTERS:
        raise invalid(f"The reason must be at most {limits.NOTE_CHARACTERS} characters.")
    legal_holds.place(request.actor, key, note)
    messages.success(request, "The legal hold is in place, and in the ledger.")
    return redirect(url(request, "thread", key))


@page(Role.OWNER, methods=("POST",))
def release_hold(request: PageRequest, key: UUID) -> HttpResponse:
    legal_holds.release(request.actor, key)
    messages.success(request, "The legal hold was released.")
    return redirect(url(request, "erasure"))
