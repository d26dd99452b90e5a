"""The forms that narrow the ledger and the inbox."""

from typing import Any

from django import forms

from console.presenters import words
from console.tenancy import PageRequest
from fence.core.types import Reason, Verdict
from fence.queries import setup
from fence.queries.entries import Search

_ANY = ("", "Any")
_MOMENT = {"type": "datetime-local"}


class Filters(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=500)
    agent = forms.ChoiceField(required=False)
    tool = forms.CharField(required=False, max_length=500)
    thread = forms.CharField(required=False, max_length=500)
    since = forms.DateTimeField(label="From (UTC)", required=False, widget=forms.TextInput(_MOMENT))
    until = forms.DateTimeField(label="To (UTC)", required=False, widget=forms.TextInput(_MOMENT))

    def __init__(self, request: PageRequest) -> None:
        super().__init__(request.GET)
        self.agents = setup.agent_names(request.tenant.id)
        self.fields["agent"].choices = [_ANY, *self.agents.items()]  # type: ignore[attr-defined]
        self.fields["q"].widget.attrs |= {"placeholder": "Payee, amount, IBAN, name", "data-key": "/"}

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and since >= until:
            self.add_error("until", "This must be later than “From”.")

    def search(self) -> Search | None:
        """None if the form has a mistake."""
        if not self.is_valid():
            return None
        given: dict[str, Any] = dict(self.cleaned_data)
        text = given.pop("q")
        return Search(text, words.meanings(text), **given)

    @property
    def given(self) -> dict[str, str]:
        """The fields that were filled in, as they were typed."""
        return {name: self.data[name] for name in self.fields if self.data.get(name)}


class LedgerFilters(Filters):
    verdict = forms.ChoiceField(required=False, choices=[_ANY, *((word, words.label(word).text) for word in Verdict)])
    reason = forms.ChoiceField(required=False, choices=[_ANY, *((word, words.label(word).text) for word in Reason)])
    counted = forms.BooleanField(label="Each call once", required=False)

    field_order = ("q", "agent", "tool", "thread", "verdict", "reason")


class InboxFilters(Filters):
    reason = forms.ChoiceField(required=False, choices=[_ANY, *((word, words.label(word).text) for word in words.WHY)])
    decider = forms.CharField(label="Decided by", required=False, max_length=500)

    field_order = ("q", "agent", "tool", "reason", "thread", "since", "until")

    def __init__(self, request: PageRequest) -> None:
        super().__init__(request)
        self.fields["q"].widget.attrs["aria-label"] = "Search"
