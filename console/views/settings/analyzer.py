"""The analyzer's endpoint and budget."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.tenancy import PageRequest, page, url
from console.views.settings.frame import lock_unless_owner, posted, refusals_on, show
from fence.actions.analyzer import endpoints
from fence.models import AnalyzerSettings
from fence.queries.findings import AnalyzerStatus, analyzer_status

_Mode = AnalyzerSettings.Mode


class AnalyzerForm(forms.Form):
    mode = forms.ChoiceField(label="Who looks at unsure calls first", widget=forms.RadioSelect)
    base_url = forms.CharField(
        label="Base URL",
        required=False,
        widget=forms.URLInput({"placeholder": "https://api.openai.com/v1", "autocomplete": "off"}),
        help_text="Any OpenAI-compatible endpoint. It is sent the two calls, with secrets masked.",
    )
    model = forms.CharField(required=False, widget=forms.TextInput({"autocomplete": "off"}))
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again.",
    )
    remove_key = forms.BooleanField(label="Remove the stored key", required=False)
    daily_budget = forms.IntegerField(
        label="Requests a day",
        required=False,
        min_value=0,
        help_text="Leave it empty for the server's figure. Past the budget, unsure calls go straight to a person.",
    )

    def describe(self, status: AnalyzerStatus) -> None:
        servers = f"This server's model ({status.default_model or 'it has none'})"
        choices = [(_Mode.DEFAULT, servers), (_Mode.OWN, "Your own endpoint"), (_Mode.OFF, "No model: only people")]
        self.fields["mode"].choices = choices  # type: ignore[attr-defined]
        if status.has_key:
            self.fields["api_key"].help_text = "A key is stored. Leave this empty to keep it, unless the URL changes."


@page()
def analyzer(request: PageRequest) -> HttpResponse:
    status = analyzer_status(request.tenant.id)
    form = AnalyzerForm(posted(request), initial=vars(status))
    form.describe(status)
    if form.is_valid():
        with refusals_on(form, {"invalid_url": "base_url", "forbidden_address": "base_url"}):
            _save(request, form, status)
            return redirect(url(request, "analyzer"))
    if form.errors and form.data.get("api_key"):
        form.add_error("api_key", "Enter the key again: it is never sent back to the browser.")
    lock_unless_owner(request, form)
    return show(request, "analyzer", {"form": form, "status": status})


def _save(request: PageRequest, form: AnalyzerForm, before: AnalyzerStatus) -> None:
    said = form.cleaned_data
    status = endpoints.configure_analyzer(
        request.actor,
        said["mode"],
        base_url=said["base_url"],
        model=said["model"],
        api_key=said["api_key"] or ("" if said["remove_key"] else None),
        daily_budget=said["daily_budget"],
    )
    dropped = before.has_key and not status.has_key
    messages.success(request, "Saved, and the stored key was removed." if dropped else "Saved.")
    if "test" in request.POST:
        trial = endpoints.try_analyzer(request.actor)
        if trial.ok:
            messages.success(request, f"Connected to {trial.model} in {trial.milliseconds} ms. {trial.detail}")
        else:
            messages.error(request, f"The test failed. {trial.detail}")
