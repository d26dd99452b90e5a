"""What people said about a review or an effect, as the ledger has it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import QuerySet

from fence.core import jsontext
from fence.core.arguments.compare import Likeness, compare
from fence.core.policy import Policy
from fence.core.types import ReviewState, State, Verdict
from fence.ids import first_id_at
from fence.ledger.entries import payloads
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Entry, Proposal, Review, Thread
from fence.queries import inbox, listings
from fence.store import reads
from fence.vault import vault_of

_MOST_REVIEWS = 10
_MOST_COMPARED = 200
_CLOCKS_DIFFER = timedelta(minutes=1)  # a verdict is timed by the database, and the end of a review by the server


@dataclass(frozen=True)
class Word:
    """A vote or a decision."""

    entry: UUID
    review: UUID | None
    effect: UUID | None  # that a vote says did not happen, or that a decision says is the same action
    decision: str  # empty for the first of two votes
    name: str
    at: datetime
    note: str  # empty once erased
    by_agent: bool  # an agent forked, as policy let it
    user: str  # the application's own user who agreed to that, as the agent named them
    slack_user: str  # the Slack account that clicked; empty if it was said elsewhere


@dataclass(frozen=True)
class Closing:
    """Why a review closed by itself."""

    because: str  # a `Closure`; empty if the entry is older than those
    verdict: Entry | None  # what the call got when it was asked again


def on_reviews(tenant_id: UUID, reviews: list[Review]) -> list[Word]:
    """Oldest first."""
    if not reviews:
        return []
    keys = [review.id for review in reviews]
    rows = Entry.objects.of(tenant_id).filter(thread_id__in={review.thread_id for review in reviews}, id__gt=min(keys))
    return _words(tenant_id, rows.filter(review_id__in=keys, kind__in=(EntryKind.VOTE, EntryKind.DECISION)))


def votes_on(effect: Effect) -> list[Word]:
    """The first votes that it did not happen, whether given on its own page or on a review of it."""
    own = Entry.objects.of(effect.tenant_id).filter(thread_id__in=_family_of(effect), id__gt=effect.entry_id)
    return _words(effect.tenant_id, own.filter(effect_id=effect.id, kind=EntryKind.VOTE))


def attempt_before(effect: Effect, policy: Policy) -> Effect | None:
    """The last attempt at the same action before this effect, if that one failed."""
    earlier = inbox.effects(effect.tenant_id).filter(thread_id__in=_family_of(effect), tool=effect.tool)
    vault = vault_of(effect.tenant_id)
    own, rules = reads.open_profile(vault, effect.profile, effect.id), policy.for_tool(effect.tool)
    for other in earlier.filter(id__lt=effect.id).order_by("-id")[:_MOST_COMPARED]:
        if compare(reads.open_profile(vault, other.profile, other.id), own, rules).likeness is Likeness.SAME:
            return other if other.state == State.FAILED else None
    return None


def approvers_of(tenant_id: UUID, review_ids: set[UUID]) -> dict[UUID | None, list[str]]:
    """By review: the names of those who voted on it or decided it, in order."""
    reviews = Review.objects.of(tenant_id).filter(id__in=review_ids).only("thread_id")
    names: dict[UUID | None, list[str]] = {}
    for word in on_reviews(tenant_id, list(reviews)):
        names.setdefault(word.review, []).append(f"{word.user}, through {word.name}" if word.user else word.name)
    return names


def reviews_of(effect: Effect) -> list[Review]:
    """The review whose approval let an effect run, then those that asked about its outcome or were given its result."""
    admitted = Entry.objects.of(effect.tenant_id).filter(id=effect.entry_id).values("review_id")
    asked = _later(effect).filter(effect_id=effect.id).values("review_id")
    # An approval that the call no longer needed; see `effect_admitted_by`.
    moment = (effect.started - _CLOCKS_DIFFER, effect.started + _CLOCKS_DIFFER)
    closed = Review.objects.of(effect.tenant_id).filter(thread_id=effect.thread_id, expires__range=moment)
    unneeded = closed.filter(tool=effect.tool, state=ReviewState.CLOSED, decided__lt=effect.started).values("id")
    found = inbox.reviews(effect.tenant_id).filter(id__in=admitted.union(asked, unneeded)).defer("grounds")
    rows = found.order_by("id")[:_MOST_REVIEWS]
    return [row for row in rows if row.created > effect.started or effect_admitted_by(row) == effect]


def effect_admitted_by(review: Review) -> Effect | None:
    """The effect that ran after a review's approval.

    A call that no longer needs its approval, as after "it did not happen", names no review in its verdict and only
    closes it. Its effect is then the first of the same action from about that moment.
    """
    tenant_id, start, end = review.tenant_id, review.expires - _CLOCKS_DIFFER, review.expires + _CLOCKS_DIFFER
    threads = Thread.objects.of(tenant_id).filter(family=review.thread.family).values("id")
    near = Entry.objects.of(tenant_id).filter(thread_id__in=threads, id__range=(first_id_at(start), first_id_at(end)))
    permits = near.filter(verdict=Verdict.EXECUTE, tool=review.tool, id__gt=review.id)
    effects = inbox.effects(tenant_id).order_by("started")
    if review.state == ReviewState.USED:
        return effects.filter(id__in=permits.filter(review=review).values("effect_id")).first()
    vault, rules = vault_of(tenant_id), listings.current_policy(tenant_id).for_tool(review.tool)
    approved = reads.open_profile(vault, review.profile, review.id)
    for effect in effects.filter(entry_id__in=permits.values("id"))[:_MOST_COMPARED]:
        if compare(reads.open_profile(vault, effect.profile, effect.id), approved, rules).likeness is Likeness.SAME:
            return effect
    return None


def closing_of(review: Review) -> Closing:
    own = Entry.objects.of(review.tenant_id).filter(thread_id=review.thread_id, id__gt=review.id)
    entry = own.filter(review=review, kind=EntryKind.REVIEW).first()
    data = jsontext.loads_stored(bytes(entry.body))["data"] if entry else {}
    later = Entry.objects.of(review.tenant_id).defer("body")
    verdict = later.filter(id=data["verdict_entry"]).first() if "verdict_entry" in data else None
    return Closing(data.get("because", ""), verdict)


def proposals_from(effect: Effect) -> list[Proposal]:
    """The rules for errors that were proposed when a person found that this effect did not happen."""
    rows = Proposal.objects.of(effect.tenant_id).filter(tool=effect.tool)
    return list(rows.filter(evidence__contains=[{"effect": str(effect.id)}]).order_by("id"))


def _family_of(effect: Effect) -> QuerySet[Thread]:
    return Thread.objects.of(effect.tenant_id).filter(agent_id=effect.thread.agent_id, family=effect.thread.family)


def _later(effect: Effect) -> QuerySet[Entry]:
    """Entries are indexed by thread and id, and not by effect."""
    return Entry.objects.of(effect.tenant_id).filter(thread_id=effect.thread_id, id__gt=effect.entry_id)


def _words(tenant_id: UUID, rows: QuerySet[Entry]) -> list[Word]:
    found = list(rows.order_by("id"))
    content, words = payloads(tenant_id, [entry.id for entry in found]), []
    for entry in found:
        record, note = jsontext.loads_stored(bytes(entry.body)), content.get(entry.id, {}).get("note", "")
        data, actor = record["data"], record["actor"]
        forked = actor["type"] == "agent", data.get("by", "")
        about = entry.id, entry.review_id, entry.effect_id
        slack_user = data.get("slack_user", "")
        words.append(Word(*about, data.get("decision", ""), actor["name"], entry.at, note, *forked, slack_user))
    return words
