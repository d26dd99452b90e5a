"""Searching the ledger, reading one entry, and exporting."""

import json
from collections.abc import Iterator, Mapping
from uuid import UUID

from django import forms
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.template.defaultfilters import pluralize

from console.paging import ROWS, id_before, paged
from console.presenters import words
from console.presenters.gist import Gist, gists_of
from console.presenters.guards import GUARD_REASONS, guards_in
from console.tenancy import PageRequest, page
from console.views.filters import LedgerFilters
from fence.actions.audit.exports import Selection, start_export
from fence.core import jsontext
from fence.core.jsontext import Json
from fence.core.types import Verdict
from fence.errors import invalid
from fence.ledger.checkpoints import chain_state
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.models import Entry
from fence.queries import decisions, entries, threads


@page(methods=("GET",))
def ledger(request: PageRequest) -> HttpResponse:
    filters, tenant_id = LedgerFilters(request), request.tenant.id
    context = {"filters": filters, "chain": chain_state(tenant_id)}
    if (wanted := filters.search()) is None:
        return render(request, "console/ledger.html", context, status=400)
    matches = entries.search(tenant_id, wanted, id_before(request), ROWS + 1)
    shown = paged(request, matches.rows)
    names = threads.names(tenant_id, {entry.thread_id for entry in shown.rows if entry.thread_id})
    gists = _gists(request, shown.rows)
    approved = {entry.id: entry.review_id for entry in shown.rows if entry.verdict == Verdict.EXECUTE}
    approvers = decisions.approvers_of(tenant_id, set(filter(None, approved.values())))
    rows = [
        {
            "entry": entry,
            "thread": names.get(entry.thread_id or 0),
            "call": gists.get(entry.id),
            "approvers": approvers.get(approved.get(entry.id)),
            **_described(entry, filters.agents),
        }
        for entry in shown.rows
    ]
    return render(request, "console/ledger.html", context | {"page": shown, "rows": rows, "matches": matches})


@page(methods=("POST",))
def export(request: PageRequest) -> StreamingHttpResponse:
    """A POST, because an export is itself an entry."""
    try:
        since, until = (forms.DateTimeField(required=False).clean(request.POST.get(end)) for end in ("since", "until"))
    except forms.ValidationError:
        raise invalid("The period of the export is not a pair of times.") from None
    started = start_export(request.actor, Selection(request.POST.get("format", ""), since, until))
    return StreamingHttpResponse(started.lines, headers=started.headers)


@page(methods=("GET",))
def entry(request: PageRequest, key: UUID) -> HttpResponse:
    found = entries.one(request.tenant.id, key)
    record, payload = jsontext.loads_stored(bytes(found.body)), payloads(request.tenant.id, [key]).get(key)
    link = entries.link_of(found)
    context = {
        "entry": found,
        "record": "".join(_indented(record)),
        "payload": payload and "".join(_indented(payload)),
        "erased": payload is None and "payload_sha256" in record,
        "guards": guards_in(payload) if payload and found.verdict and _was_stopped(record["data"]) else [],
        "link": link and {"position": link.position, "hash": bytes(link.hash).hex()},
    }
    return render(request, "console/entry.html", context | _described(found, LedgerFilters(request).agents))


def _gists(request: PageRequest, rows: list[Entry]) -> dict[UUID, Gist]:
    """By entry, the call that it is about."""
    calls = entries.calls_of(request.tenant.id, rows)
    content = payloads(request.tenant.id, list({*calls.values()}))
    about = {row.id: (row.tool, content.get(calls[row.id], {}).get("arguments")) for row in rows if row.id in calls}
    return dict(zip(about, gists_of(about.values(), request.policy), strict=True))


def _was_stopped(data: Json) -> bool:
    """A replay records its conditions too, though they played no part in it."""
    return bool(data.get("grounds", {}).keys() & GUARD_REASONS)


def _described(entry: Entry, agents: Mapping[UUID, str]) -> dict[str, str]:
    record = jsontext.loads_stored(bytes(entry.body))
    data = record["data"]
    said = [data.get(name) for name in ("decision", "action", "state") if not entry.verdict]
    detail = next(filter(None, said), words.DETAILS.get(entry.reason, entry.reason))
    if entry.kind == EntryKind.VOTE:
        detail = "said first that it did not happen" if entry.effect_id else "first approval"
    how = words.SOURCES.get(data.get("source", "")) or words.CLOSED.get(data.get("because", ""), "").lower()
    detail = ", ".join(filter(None, (str(detail), how)))
    actor = record["actor"]["name"] + (", through Slack" if data.get("via") == "slack" else "")
    named = data.get("name") or (f"version {data['version']}" if "version" in data else "")
    if entry.kind == EntryKind.PAUSE:
        named = "for " * bool(entry.tool) + (agents[entry.agent_id] if entry.agent_id else "every agent")
    if entry.kind == EntryKind.ERASURE:
        named = _erased(data)
    return {
        "actor": f"{data['by']}, through {actor}" if "by" in data else actor,
        "detail": detail.replace("_", " "),
        "named": named,
    }


def _erased(data: Json) -> str:
    count = f"{data['payloads']} payload{pluralize(data['payloads'])}"
    if data.get("scope") == "value":
        return f"{count} of calls that held one value"
    return f"{count} of the thread and its copies" if "copies" in data else count


def _indented(value: Json, margin: str = "\n") -> Iterator[str]:
    """Like json.dumps with an indent, but exact for decimals."""
    if isinstance(value, dict | list) and value:
        named = isinstance(value, dict)
        yield "{" if named else "["
        for number, item in enumerate(value):
            yield f"{',' if number else ''}{margin}  {json.dumps(item, ensure_ascii=False) + ': ' if named else ''}"
            yield from _indented(value[item] if named else item, margin + "  ")
        yield margin + ("}" if named else "]")
    else:
        yield json.dumps(value, ensure_ascii=False) if isinstance(value, str) else jsontext.dumps(value).decode()
