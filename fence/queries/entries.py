"""The ledger's entries: one by id, and searching them."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Exists, Func, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Coalesce
from django.db.models.lookups import Contains, IRegex, Regex

from fence.core.types import DECISIONS, Reason, ReviewState, State, Verdict
from fence.ids import first_id_at
from fence.ledger.kinds import EntryKind
from fence.models import Agent, Effect, Entry, Link, Review, Thread
from fence.queries import inbox, listings, values
from fence.queries.globs import of_tool

# A packed entry's `brief` has all that is searched for here, and is quicker to read than its whole record.
_RECORD = Coalesce("brief", Func("body", Value("UTF8"), function="convert_from", output_field=TextField()))
_OUTCOMES = (EntryKind.OUTCOME, EntryKind.RESOLUTION, EntryKind.LAPSE)


def _recorded(name: str, value: str, *kinds: EntryKind) -> Q:
    return Q(Contains(_RECORD, f'"{name}":"{value}"'), kind__in=kinds)


BY_A_CHECK = _recorded("source", "check", EntryKind.RESOLUTION)
BY_A_PERSON = Q(kind=EntryKind.RESOLUTION) & ~Q(Contains(_RECORD, '"source":"'))
_STOPS = (Verdict.WAIT, Verdict.HOLD, Verdict.BLOCK)
# Words that no column holds, each with how to find it in an entry's record.
_RECORDED = {
    **{state: _recorded("state", state, *_OUTCOMES) for state in (State.COMMITTED, State.FAILED, State.UNKNOWN)},
    **{s: _recorded("state", s, EntryKind.REVIEW) for s in (ReviewState.USED, ReviewState.CLOSED, ReviewState.EXPIRED)},
    **{word: _recorded("decision", said, EntryKind.DECISION) for said, to in DECISIONS.items() for word in (said, to)},
    **dict.fromkeys(
        ("approve", "approved"), _recorded("decision", "approve", EntryKind.DECISION) | Q(kind=EntryKind.VOTE)
    ),
    "lapsed": _recorded("state", ReviewState.EXPIRED, EntryKind.REVIEW)
    & Q(review__decided__isnull=False)
    & ~Q(reason=Reason.OUTCOME_UNKNOWN),
    "ruled_same": _recorded("likeness", "same", EntryKind.FINDING),
    "check": BY_A_CHECK,
    "happened": _recorded("state", State.COMMITTED, EntryKind.RESOLUTION),
    "did_not_happen": _recorded("state", State.FAILED, EntryKind.RESOLUTION),
}


@dataclass(frozen=True)
class Search:
    """What a list is narrowed to. An empty field narrows nothing."""

    text: str = ""
    meanings: frozenset[str] = frozenset()  # the stored words for which `text` is a label
    agent: str = ""  # an id
    tool: str = ""
    thread: str = ""  # a name
    verdict: str = ""
    reason: str = ""
    decider: str = ""  # part of a name
    since: datetime | None = None
    until: datetime | None = None
    counted: bool = False  # the entries that the overview counts: each call once, under its first reason

    @property
    def id(self) -> UUID | None:
        """The text, if it is an id."""
        try:
            return UUID(self.text)
        except ValueError:
            return None

    @property
    def period(self) -> Q:
        """An id begins with its time and is indexed, which the time's own column is not."""
        ends = {"id__gte": self.since, "id__lt": self.until}
        return Q(**{lookup: first_id_at(at) for lookup, at in ends.items() if at})


@dataclass(frozen=True)
class Matches:
    rows: QuerySet[Any]
    values_stopped_at: UUID | None = None  # see `values.Found`


def one(tenant_id: UUID, entry_id: UUID) -> Entry:
    return listings.one(Entry.objects.of(tenant_id), entry_id, "entry")


def link_of(entry: Entry) -> Link | None:
    return Link.objects.of(entry.tenant_id).filter(entry_id=entry.id).first()


def search(tenant_id: UUID, wanted: Search, before: UUID | None, most: int) -> Matches:
    """The entries that match. Argument values are compared only for the `most` that come next after `before`."""
    columns = {"agent": wanted.agent, "verdict": wanted.verdict}
    rows = Entry.objects.of(tenant_id).filter(wanted.period, **{name: it for name, it in columns.items() if it})
    rows = rows.filter(of_tool(wanted.tool))
    if wanted.thread:
        rows = rows.filter(thread_id__in=Thread.objects.of(tenant_id).filter(name=wanted.thread).values("id"))
    if wanted.reason:
        reasons = [wanted.reason]
        rows = rows.filter(_first_reason_in(reasons) if wanted.counted else _any_reason_in(tenant_id, reasons))
    if wanted.counted:
        rows = rows.filter(~_asked_before(tenant_id, wanted), kind=EntryKind.VERDICT)
    if not wanted.text:
        return Matches(rows)
    calls = rows.filter(Q(id__lt=before) if before else Q(), kind=EntryKind.VERDICT)
    found = values.with_value(tenant_id, calls, "id", wanted.text, most)
    return Matches(rows.filter(_matching(tenant_id, wanted) | Q(id__in=found.ids)), found.stopped_at)


def calls_of(tenant_id: UUID, rows: list[Entry]) -> dict[UUID, UUID]:
    """For each of these entries that is about a call, the verdict whose payload has that call."""
    effects = Effect.objects.of(tenant_id).filter(id__in={row.effect_id for row in rows})
    reviews = Review.objects.of(tenant_id).filter(id__in={row.review_id for row in rows})
    shown = dict(effects.values_list("id", "entry_id").union(reviews.values_list("id", "entry_id")))
    found = {}
    for row in rows:
        if row.verdict and row.reason != Reason.CAUGHT_UP:
            found[row.id] = row.id
        elif (about := row.review_id or row.effect_id) in shown:
            found[row.id] = shown[about]
    return found


def errors_of(tenant_id: UUID, tool: str, most: int) -> list[Entry]:
    """The newest outcomes in which this tool raised."""
    rows = Entry.objects.of(tenant_id).filter(Contains(_RECORD, '"cause":'), kind=EntryKind.OUTCOME, tool=tool)
    return list(rows.order_by("-id")[:most])


def _first_reason_in(words: Collection[str]) -> Q:
    """In observe mode, the reason for which the call would have been stopped counts too."""
    reasons = "|".join(reason for reason in Reason if reason in words)
    observed = Q(Regex(_RECORD, f'"observed":[^}}]*"reason":"({reasons})"'), reason=Reason.OBSERVED)
    return Q(reason__in=words) | observed if reasons else Q(reason__in=words)


def _any_reason_in(tenant_id: UUID, words: Collection[str]) -> Q:
    """A stopped call may have several grounds, of which its `reason` is only the first."""
    found = _first_reason_in(words)
    if reasons := "|".join(reason for reason in Reason if reason in words):
        found |= Q(Regex(_RECORD, f'"grounds":[^}}]*"({reasons})":'), verdict__in=_STOPS)
        reviews = Review.objects.of(tenant_id).filter(inbox.held_for(words))
        found |= Q(review_id__in=reviews.values("id"), verdict="")
    return found


def _asked_before(tenant_id: UUID, wanted: Search) -> Q:
    """The further verdicts of a stopped call that kept asking. `activity` leaves the same ones out of its counts."""
    stops = Entry.objects.of(tenant_id).filter(wanted.period, thread_id=OuterRef("thread_id"), verdict__in=_STOPS)
    same = stops.alias(about=Coalesce("effect_id", "review_id")).filter(
        about=Coalesce(OuterRef("effect_id"), OuterRef("review_id"))
    )
    earlier = same.filter(verdict=OuterRef("verdict"), id__lt=OuterRef("id"))
    then_blocked = Q(Exists(same.filter(verdict=Verdict.BLOCK)), verdict=Verdict.HOLD)
    return Q(verdict__in=_STOPS) & (Q(Exists(earlier)) | then_blocked)


def naming(person: str) -> Q:
    """Entries whose actor or subject has this in their name, such as part of an email address."""
    return Q(IRegex(_RECORD, f'"(name|by)":"[^"]*{re.escape(json.dumps(person)[1:-1])}'))


def raising(error: str) -> Q:
    """Outcomes whose cause has this in its type, or as its status."""
    sought = re.escape(json.dumps(error)[1:-1])
    return Q(IRegex(_RECORD, f'"cause":[^}}]*("type":"[^"]*{sought}|"status":{sought}\\M)'), kind=EntryKind.OUTCOME)


def _matching(tenant_id: UUID, wanted: Search) -> Q:
    if key := wanted.id:
        return Q(id=key) | Q(effect_id=key) | Q(review_id=key) | Q(agent_id=key)
    text, words = wanted.text, wanted.meanings
    found = Q(tool__icontains=text) | Q(kind__in=words) | Q(verdict__in=words) | _any_reason_in(tenant_id, words)
    found |= Q(thread_id__in=Thread.objects.of(tenant_id).filter(name__icontains=text).values("id"))
    found |= Q(agent_id__in=Agent.objects.of(tenant_id).filter(name__icontains=text).values("id"))
    found |= ~Q(kind__in=(EntryKind.VERDICT, EntryKind.OUTCOME)) & naming(text)
    for word in words & _RECORDED.keys():
        found |= _RECORDED[word]
    return found
