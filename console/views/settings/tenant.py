"""The tenant's name, its approvers, how long it keeps payloads, its checkpoint key, and closing it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.tenancy import PageRequest, page, url
from console.views.settings.frame import lock_unless_owner, posted, refusals_on, show
from fence.actions import votes
from fence.actions.access.closing import close_tenant
from fence.actions.access.tenants import update_tenant
from fence.actions.audit.erasure import LONGEST_RETENTION_DAYS, set_retention
from fence.actions.audit.rotation import rotate_checkpoint_key
from fence.core import limits
from fence.errors import Refused, invalid
from fence.ids import parse_id
from fence.ledger.keys import keyring
from fence.models import Review, Role, Tenant
from fence.queries import approvers


class NameForm(forms.Form):
    name = forms.CharField(max_length=limits.NAME_CHARACTERS)


class ApproversForm(forms.Form):
    approvers = forms.TypedChoiceField(
        label="A held call runs once it is approved by",
        choices=[(1, "One person"), (2, "Two people")],
        coerce=int,
        widget=forms.RadioSelect,
        help_text="A member and their tokens count as one. The operator's token does not count. Denying takes one.",
    )


class RetentionForm(forms.Form):
    days = forms.IntegerField(
        label="Erase after this many days",
        required=False,
        min_value=1,
        max_value=LONGEST_RETENTION_DAYS,
        widget=forms.NumberInput({"placeholder": "Never"}),
    )


@page()
def tenant(request: PageRequest) -> HttpResponse:
    """A form for each setting, so that saving one cannot undo a colleague's change to another."""
    sent, row = posted(request), request.tenant
    initial = {"name": row.name, "approvers": row.approvers, "days": row.retention_days}
    shapes = {"name": NameForm, "approvers": ApproversForm, "days": RetentionForm}
    shown = {name: shape(sent if sent and name in sent else None, initial=initial) for name, shape in shapes.items()}
    if sent is not None:
        form = next((form for form in shown.values() if form.is_bound), None)
        if form is None:
            raise invalid("The form names no setting.")
        if form.is_valid():
            with refusals_on(form):
                if isinstance(form, RetentionForm):
                    set_retention(request.actor, form.cleaned_data["days"])
                else:
                    update_tenant(request.actor, **form.cleaned_data)
                messages.success(request, "Saved.")
                return redirect(url(request, "tenant"))
    lock_unless_owner(request, *shown.values())
    key = keyring(row.id).signer.verifier_key
    return show(request, "tenant", {**shown, "tenant": row, "key": key, **_two_people(row)})


def _two_people(tenant: Tenant) -> dict[str, Any]:
    short = approvers.shortfall(tenant)
    rows = short.stuck.oldest(votes.MOST_WAIVED_AT_ONCE) if short else []
    return {
        "shortfall": short,
        "stuck": [(row, "review" if isinstance(row, Review) else "effect") for row in rows],
        "held_over": approvers.waiting_for_two(tenant).count() if tenant.approvers == 1 else 0,
        "note_characters": limits.NOTE_CHARACTERS,
    }


@page(Role.OWNER, methods=("POST",))
def waive(request: PageRequest) -> HttpResponse:
    try:
        chosen = {parse_id(key, "review") for key in request.POST.getlist("waived")}
        votes.waive(request.actor, chosen, request.POST.get("reason", ""))
        messages.success(request, "One person can now decide them, in the inbox. The waiver is in the ledger.")
    except Refused as refusal:
        messages.error(request, str(refusal))
    return redirect(url(request, "tenant"))


@page(Role.OWNER, methods=("POST",))
def close(request: PageRequest) -> HttpResponse:
    try:
        close_tenant(request.actor, request.POST.get("confirmation", ""))
    except Refused as refusal:
        messages.error(request, f"The tenant was not closed. {refusal}")
        return redirect(url(request, "tenant"))
    messages.success(request, f"{request.tenant.name} was closed.")
    return redirect("/tenants")


@page(Role.OWNER, methods=("POST",))
def rotate_key(request: PageRequest) -> HttpResponse:
    rotate_checkpoint_key(request.actor)
    messages.success(request, "The checkpoint key was rotated. If the old one leaked, give your auditors the new one.")
    return redirect(url(request, "tenant"))
