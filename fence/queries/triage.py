"""The inbox's three lists, narrowed by a search."""

from typing import Any
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from fence.core.types import UNDECIDED, Reason, ReviewState
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Entry
from fence.queries import entries, inbox, values
from fence.queries.entries import Matches, Search
from fence.queries.globs import of_tool

LISTS = ("waiting", "unknown", "decided")

_OVER = Q(state=ReviewState.EXPIRED) | Q(state__in=(*UNDECIDED, ReviewState.APPROVED), expires__lte=Now())
_ABOUT_A_DOUBT = Q(reason=Reason.OUTCOME_UNKNOWN)
_APPROVAL = Q(state__in=(ReviewState.APPROVED, ReviewState.EXPIRED), decided__isnull=False)  # that no call has used
# The endings that the console has a label for, where a review's stored state does not tell them apart.
_ENDINGS = {
    "expired": _OVER & Q(decided=None),
    "lapsed": _APPROVAL & _OVER & ~_ABOUT_A_DOUBT,
    "approved": _APPROVAL & ~_OVER & ~_ABOUT_A_DOUBT,
    "did_not_happen": _APPROVAL & _ABOUT_A_DOUBT,
    "used": Q(state=ReviewState.USED) | (Q(state=ReviewState.CLOSED, undo=[]) & ~Q(decided=None)),
    "undo_unfinished": Q(state=ReviewState.CLOSED, decided__isnull=False) & ~Q(undo=[]),
    "closed": Q(state=ReviewState.CLOSED, decided=None, ruled_same=False),
    "ruled_same": Q(state=ReviewState.CLOSED, decided=None, ruled_same=True),
    "happened": _ABOUT_A_DOUBT & Q(state=ReviewState.REPLAYED),
    "replayed": ~_ABOUT_A_DOUBT & Q(state=ReviewState.REPLAYED),
}


def listed(tenant_id: UUID, name: str) -> QuerySet[Any]:
    """The reviews or effects of one of `LISTS`."""
    if name == "unknown":
        return inbox.unknown_effects(tenant_id).defer("profile")
    return inbox.reviews(tenant_id).defer("profile").filter(inbox.WAITING if name == "waiting" else ~inbox.WAITING)


def search(tenant_id: UUID, name: str, wanted: Search, before: UUID | None, most: int) -> Matches:
    """The rows of a list that match. Argument values are compared only for the `most` that come next after `before`."""
    columns = {"thread__agent": wanted.agent, "thread__name": wanted.thread}
    rows = listed(tenant_id, name).filter(
        wanted.period, of_tool(wanted.tool), **{column: it for column, it in columns.items() if it}
    )
    if wanted.reason and name != "unknown":
        rows = rows.filter(inbox.held_for([wanted.reason]))
    elif wanted.reason not in ("", Reason.OUTCOME_UNKNOWN):
        rows = rows.none()
    if wanted.decider:
        rows = rows.filter(_decided_by(tenant_id, name, wanted.decider))
    if not wanted.text:
        return Matches(rows)
    found = values.with_value(tenant_id, rows.filter(id__lt=before) if before else rows, "entry_id", wanted.text, most)
    return Matches(rows.filter(_matching(tenant_id, name, wanted) | Q(id__in=found.ids)), found.stopped_at)


def busiest_agents(tenant_id: UUID, name: str, most: int) -> list[tuple[UUID, int]]:
    """The agents with the most rows in a list, and how many each has."""
    counted = listed(tenant_id, name).values_list("thread__agent").annotate(rows=Count("id"))
    return list(counted.order_by("-rows", "thread__agent")[:most])


def _decided_by(tenant_id: UUID, name: str, person: str) -> Q:
    """The first of two approvers counts too, and so does what was said on the page of the effect in doubt."""
    said = Entry.objects.of(tenant_id).filter(Q(kind=EntryKind.VOTE) | entries.BY_A_PERSON, entries.naming(person))
    if name == "unknown":
        return Q(id__in=said.values("effect_id"))
    doubted = Effect.objects.of(tenant_id).filter(id__in=said.values("effect_id"))
    on_the_effect = _ABOUT_A_DOUBT & Q(slots__0__in=doubted.values("slot"))
    return Q(decided_by__icontains=person) | Q(id__in=said.values("review_id")) | on_the_effect


def _matching(tenant_id: UUID, name: str, wanted: Search) -> Q:
    if key := wanted.id:
        return Q(id=key) | Q(thread__agent=key)
    text, words = wanted.text, wanted.meanings
    found = Q(tool__icontains=text) | Q(thread__name__icontains=text) | Q(thread__agent__name__icontains=text)
    found |= _decided_by(tenant_id, name, text)
    if name == "unknown":
        reports = Entry.objects.of(tenant_id).filter(thread_id=OuterRef("thread_id"), effect_id=OuterRef("id"))
        found |= Q(Exists(reports.filter(entries.raising(text))))
        return found | Q(id__isnull=False) if Reason.OUTCOME_UNKNOWN in words else found
    found |= inbox.held_for(words) | (Q(state__in=words - _ENDINGS.keys()) & ~_OVER)
    for word in words & _ENDINGS.keys():
        found |= _ENDINGS[word]
    return found
