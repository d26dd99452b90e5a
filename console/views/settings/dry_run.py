"""A dry run, as the policy editor and the Tools page show it."""

from typing import Any, NamedTuple

from console.presenters.gist import gists_of
from console.presenters.guards import value_in_words
from console.presenters.policies import cautions, difference
from console.tenancy import PageRequest
from fence.core.jsontext import Json
from fence.ledger.entries import payloads
from fence.policy_text import parse_policy
from fence.queries import setup, tools
from fence.queries.dry_run import Change, dry_run

_SHOWN_CHANGES = 100
_SHOWN_FIELDS = 10


class _Row(NamedTuple):
    change: Change
    call: str
    ignored: list[tuple[str, str, str]]  # a path, its value in this call, and in the earlier one
    more_ignored: int


def tried_out(request: PageRequest, in_force: Json, document: Json) -> dict[str, Any]:
    """The context of console/settings/dry_run.html."""
    tried = dry_run(request.actor, document)
    return {
        "tried": tried,
        "changes": _rows(request, tried.changes[::-1][:_SHOWN_CHANGES]),
        "observing": sorted(setup.observed_agents(request.tenant.id) & {each.agent_name for each in tried.changes}),
        "difference": difference(in_force, document),
        "cautions": cautions(in_force, document),
        "warnings": tools.warnings_about(request.tenant.id, parse_policy(document)),
    }


def _rows(request: PageRequest, changes: list[Change]) -> list[_Row]:
    calls = payloads(request.tenant.id, [entry for each in changes for entry in (each.entry, each.repeats) if entry])
    gists = gists_of(((each.tool, calls.get(each.entry, {}).get("arguments")) for each in changes), request.policy)
    rows = []
    for change, gist in zip(changes, gists, strict=True):
        own, earlier = (entry and calls.get(entry, {}).get("arguments") for entry in (change.entry, change.repeats))
        paths = change.ignored[:_SHOWN_FIELDS]
        ignored = [(path, value_in_words(own, path), value_in_words(earlier, path)) for path in paths]
        rows.append(_Row(change, str(gist), ignored, len(change.ignored) - len(paths)))
    return rows
