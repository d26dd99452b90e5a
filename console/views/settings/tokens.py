"""API tokens."""

from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.paging import paged
from console.tenancy import PageRequest, page, url
from console.views.settings.frame import posted, refusals_on, show
from fence.actions.access import tokens as actions
from fence.core import limits
from fence.models import Role, Token
from fence.queries import setup


class TokenForm(forms.Form):
    name = forms.CharField(max_length=limits.NAME_CHARACTERS, widget=forms.TextInput({"placeholder": "What it is for"}))
    role = forms.ChoiceField(choices=Role.choices, initial=Role.AUDITOR)


@page()
def tokens(request: PageRequest) -> HttpResponse:
    enrolling = {"name": "enrolment", "role": Role.OWNER} if request.GET.get("for") == "enrolment" else None
    form, made = TokenForm(posted(request), initial=enrolling), None
    if form.is_valid():
        with refusals_on(form):
            made = actions.create_token(request.actor, form.cleaned_data["name"], Role(form.cleaned_data["role"]))
            form = TokenForm()
    listed = paged(request, Token.objects.of(request.tenant.id))
    holders = setup.emails_by_holder(request.tenant.id)
    rows = [(row, holders.get(row.holder, "")) for row in listed.rows]
    return show(request, "tokens", {"page": listed, "rows": rows, "form": form, "made": made})


@page(Role.OWNER, methods=("POST",))
def revoke(request: PageRequest, key: UUID) -> HttpResponse:
    messages.success(request, f"The token “{actions.revoke_token(request.actor, key).name}” was revoked.")
    return redirect(url(request, "tokens"))
