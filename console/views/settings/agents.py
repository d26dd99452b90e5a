"""Agents and their keys."""

import json
from uuid import UUID

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.paging import paged
from console.tenancy import PageRequest, page, url
from console.views.settings.frame import posted, refusals_on, show
from fence.actions.access import agents as actions
from fence.core import limits
from fence.core.jsontext import Json
from fence.errors import invalid
from fence.ids import b64
from fence.models import Agent, Role
from fence.queries import guards, listings, setup

_FIELDS = {"name_taken": "name", "invalid_key": "public_key", "key_in_use": "public_key"}


class KeyForm(forms.Form):
    public_key = forms.CharField(
        max_length=4_000,
        widget=forms.Textarea({"rows": 3, "class": "mono", "spellcheck": "false"}),
        help_text="An Ed25519 public key, as a JWK or in PEM. Never paste the private key.",
    )

    def clean_public_key(self) -> Json:
        text = self.cleaned_data["public_key"]
        if "PRIVATE KEY" in text or "acrk1." in text:
            raise forms.ValidationError("That is a private key. Make a new pair, and paste only its public half.")
        try:
            if text.startswith("{"):
                return json.loads(text)
            if isinstance(key := load_pem_public_key(text.encode()), Ed25519PublicKey):
                return {"kty": "OKP", "crv": "Ed25519", "x": b64(key.public_bytes_raw())}
        except (ValueError, RecursionError, UnsupportedAlgorithm):
            pass
        raise forms.ValidationError('Expected an Ed25519 key that starts with {"kty" or -----BEGIN PUBLIC KEY-----.')


class AgentForm(KeyForm):
    name = forms.CharField(max_length=limits.NAME_CHARACTERS)
    observe = forms.BooleanField(
        label="Start in observe mode", required=False, help_text="Every call runs, and the fence only records."
    )
    field_order = ("name", "public_key", "observe")


@page()
def agents(request: PageRequest) -> HttpResponse:
    form = AgentForm(posted(request))
    if form.is_valid():
        said = form.cleaned_data
        with refusals_on(form, _FIELDS):
            key = actions.enroll_agent(request.actor, said["name"], said["public_key"], observe=said["observe"])
            messages.success(request, f"{said['name']} is enrolled.")
            return redirect(url(request, "agent", key.agent_id) + f"?added={key.id}")
    listed = paged(request, Agent.objects.of(request.tenant.id))
    counts = setup.live_key_counts(request.tenant.id, listed.rows)
    paused = set(guards.pauses(request.tenant.id).filter(tool="").values_list("agent_id", flat=True))
    rows = [(row, counts.get(row.id, 0), row.id in paused) for row in listed.rows]
    return show(request, "agents", {"page": listed, "rows": rows, "form": form})


@page()
def agent(request: PageRequest, key: UUID) -> HttpResponse:
    row, form = listings.one(Agent.objects.of(request.tenant.id), key, "agent"), KeyForm(posted(request))
    if form.is_valid():
        with refusals_on(form, _FIELDS):
            added = actions.add_key(request.actor, key, form.cleaned_data["public_key"])
            messages.success(request, "The key was added. Revoke the old one once nothing signs with it.")
            return redirect(url(request, "agent", key) + f"?added={added.id}")
    listed = paged(request, setup.keys_of(request.tenant.id, [row]))
    keys = [(found, actions.jwk_of(found)["x"]) for found in listed.rows]
    new = next((str(found.id) for found in listed.rows if str(found.id) == request.GET.get("added")), "")
    variable = new and f"ACRFENCE_KEY=acrk1.{b64(new.encode())}.PRIVATE_KEY"
    pauses = list(guards.pauses(row.tenant_id).filter(agent=row))
    paused = any(not pause.tool for pause in pauses)
    may_pause = request.actor.may(Role.REVIEWER) and not paused
    context = {"agent": row, "page": listed, "keys": keys, "form": form, "variable": variable, "paused": paused}
    return show(request, "agent", context | {"pauses": pauses, "may_pause": may_pause, "back": request.path})


@page(Role.OWNER, methods=("POST",))
def mode(request: PageRequest, key: UUID) -> HttpResponse:
    if request.POST.get("mode") not in ("observe", "enforce"):
        raise invalid("The mode is observe or enforce.")
    row = actions.set_observe(request.actor, key, request.POST["mode"] == "observe")
    messages.success(
        request, f"The fence now {'only observes' if row.observe else 'enforces its rules on'} {row.name}."
    )
    return redirect(url(request, "agent", key))


@page(Role.OWNER, methods=("POST",))
def revoke(request: PageRequest, key: UUID, key_id: UUID) -> HttpResponse:
    actions.revoke_key(request.actor, key, key_id)
    messages.success(request, "The key was revoked.")
    return redirect(url(request, "agent", key))
