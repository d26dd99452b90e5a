"""The policy editor, with its history, dry run and proposals."""

import json
import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.paging import paged
from console.presenters.policies import caution_about, difference, digest_of
from console.tenancy import PageRequest, page, url
from console.views.settings.dry_run import tried_out
from console.views.settings.frame import posted, show
from fence.actions.policy import proposals
from fence.actions.policy.policies import set_policy
from fence.core.jsontext import Json
from fence.errors import Refused, invalid
from fence.models import PolicyVersion, Proposal, Role
from fence.policy_text import FORMATS, read_policy, write_policy
from fence.queries import findings, listings, setup, tools

_FORMAT_KEY = "policy_format"
_SHOWN_PROPOSALS = 50
_EXAMPLE = {
    "tools": {
        "get_*": {"read_only": True},
        "transfer": {"volatile": ["ref"], "unique_by": ["invoice_id"], "single_use": ["approval_token"]},
    }
}


@dataclass
class _Draft:
    text: str
    format: str
    base: int  # the version that its author started from


@page()
def editor(request: PageRequest) -> HttpResponse:
    sent, current = posted(request), setup.policy_version(request.tenant.id)
    if sent is None:
        format = _format(request, request.GET.get("format"))
        warnings = tools.warnings_about(request.tenant.id, request.policy)
        return _editor(request, _draft_of(_document(current), format, current), {"warnings": warnings})
    draft = _Draft(sent.get("text", "").replace("\r\n", "\n"), _format(request, None), _number(sent.get("base")))
    try:
        document = read_policy(draft.text)
        if "format" in sent:
            draft.format = _format(request, sent["format"])
            draft.text = _editable(document, draft.format)
            return _editor(request, draft, {"edited": document != _document(current)})
        # Only the very rules that a dry run has shown are saved.
        if "try" in sent or (sent.get("shown") != digest_of(document) and document != _document(current)):
            if "save" in sent or "overwrite" in sent:
                messages.warning(request, "Not saved: the text has changed since the dry run. Here is a new one.")
            tried = tried_out(request, _document(current), document)
            return _editor(request, draft, tried | {"shown": digest_of(document)})
        return _save(request, document, _number(sent.get("overwrite", sent["base"])), "#saved")
    except Refused as refusal:
        return _editor(request, draft, _explained(request, draft, refusal), refusal.status)


@page()
def version(request: PageRequest, key: UUID) -> HttpResponse:
    row = listings.one(PolicyVersion.objects.of(request.tenant.id), key, "policy version")
    format = _format(request, None)
    if (sent := posted(request)) is not None:
        try:
            return _save(request, _document(row), _number(sent.get("base")))
        except Refused as refusal:
            if refusal.code != "stale_policy":
                raise
            messages.error(request, "The policy changed while you were looking. Check the differences again.")
            return redirect(request.path)
    current, before = setup.policy_version(request.tenant.id), setup.policy_version(row.tenant_id, row.version - 1)
    context = {
        "version": row,
        "current": current,
        "text": write_policy(_document(row), format),
        "introduced": difference(_document(before), _document(row)),
        "going_back": difference(_document(current), _document(row)),
    }
    return show(request, "version", context)


@page(Role.OWNER, methods=("POST",))
def proposal(request: PageRequest, key: UUID) -> HttpResponse:
    try:
        if "accept" in request.POST:
            accepted = proposals.accept_proposal(request.actor, key)
            messages.success(request, f"Accepted: {accepted.sentence}. Version {accepted.policy_version} is in force.")
        elif "try" in request.POST:
            current = setup.policy_version(request.tenant.id)
            row = listings.one(findings.proposals_of(request.tenant.id), key, "proposal")
            tried = tried_out(request, _document(current), proposals.with_proposal(_document(current), row))
            # The editor keeps the policy in force, or its next save would enforce a proposal that nobody accepted.
            draft = _draft_of(_document(current), _format(request, None), current)
            return _editor(request, draft, tried | {"tried_proposal": row, "edited": False})
        elif "dismiss" in request.POST:
            proposals.dismiss_proposal(request.actor, key)
            messages.success(request, "The proposal was dismissed.")
        else:
            raise invalid("Accept the proposal or dismiss it.")
    except Refused as refusal:
        if refusal.status != 409:
            raise
        messages.error(request, str(refusal))
    return redirect(url(request, "policy"))


def _draft_of(document: Json, format: str, current: PolicyVersion | None) -> _Draft:
    return _Draft(_editable(document, format), format, current.version if current else 0)


def _editable(document: Json, format: str) -> str:
    """In YAML nothing can be added under `tools: {}`, so it is shown as `tools:`, which means the same."""
    return re.sub(r"(?m)^tools: \{\}$", "tools:", write_policy(document, format))


def _editor(request: PageRequest, draft: _Draft, outcome: dict[str, Any], status: int = 200) -> HttpResponse:
    proposed = findings.proposals_of(request.tenant.id, Proposal.State.OPEN)
    dismissed = findings.proposals_of(request.tenant.id, Proposal.State.DISMISSED).order_by("-decided")
    context = {
        "draft": draft,
        "formats": FORMATS,
        "current": setup.policy_version(request.tenant.id),
        "example": write_policy(_EXAMPLE, draft.format).strip(),
        "page": paged(request, PolicyVersion.objects.of(request.tenant.id).defer("document"), 10),
        "proposals": [_judged(request, row) for row in proposed[:_SHOWN_PROPOSALS]],
        "dismissed": [_judged(request, row) for row in dismissed[:_SHOWN_PROPOSALS]],
        "proposal_count": proposed.count(),
    }
    return show(request, "policy", {"edited": request.method == "POST"} | context | outcome, status)


def _judged(request: PageRequest, row: Proposal) -> tuple[Proposal, Refused | None, str]:
    return row, proposals.obstacle_to(row, request.policy), caution_about(row.role, row.item)


def _save(request: PageRequest, document: Json, replaces: int, fragment: str = "") -> HttpResponse:
    """The fragment "#saved" tells the browser to drop its copy of the editor's text."""
    current = setup.policy_version(request.tenant.id)
    if document == _document(current):
        messages.success(request, "That is the policy in force already, so no version was added.")
    else:
        saved = set_policy(request.actor, document, replaces=replaces)
        messages.success(request, f"Version {saved.version} is in force.")
    return redirect(url(request, "policy") + fragment)


def _explained(request: PageRequest, draft: _Draft, refusal: Refused) -> dict[str, Any]:
    if refusal.code == "stale_policy":
        base = setup.policy_version(request.tenant.id, draft.base)
        newer = setup.policy_version(request.tenant.id)
        theirs = difference(_document(base), _document(newer))
        return {"newer": newer, "theirs": theirs, "shown": request.POST.get("shown", "")}
    line, lines = refusal.extra.get("line", 0), draft.text.split("\n")
    around = [(number, lines[number - 1]) for number in range(line - 2, line + 2) if line and 0 < number <= len(lines)]
    return {"mistake": str(refusal), "line": line, "column": refusal.extra.get("column", 1), "around": around}


def _document(row: PolicyVersion | None) -> Json:
    return json.loads(row.document) if row else {"tools": {}}


def _format(request: PageRequest, chosen: str | None) -> str:
    """The policy format that this person last chose, which their session keeps."""
    if chosen in FORMATS:
        request.session[_FORMAT_KEY] = chosen
    return str(request.session.get(_FORMAT_KEY, FORMATS[0]))


def _number(text: str | None) -> int:
    if not re.fullmatch("[0-9]{1,9}", text or ""):
        raise invalid("The form does not say which version it started from. Open the policy again.")
    return int(text or "")
