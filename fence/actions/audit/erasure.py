"""Erasing what tools and people wrote. Entries, profiles and claims stay, so nothing can run a second time."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from fence.actions import review_lifecycle
from fence.actions.audit import legal_holds
from fence.actors import Actor
from fence.core.types import UNDECIDED, ReviewState, Verdict
from fence.db.scope import across_tenants, acting_for, transaction_for
from fence.errors import conflict, invalid
from fence.ids import first_id_at
from fence.ledger import entries
from fence.ledger.kinds import Closure, EntryKind
from fence.models import Effect, Entry, Finding, Payload, Review, Role, Tenant, Thread
from fence.queries import threads
from fence.queries.erasure import Mentions, held_threads, mentions

LONGEST_RETENTION_DAYS = 36_500

_SHORTEST_VALUE, _LONGEST_VALUE = 3, 1_000
_BATCH_ROWS = 5_000
# An entry is stamped before it commits, so one may still appear this far back. `erased_before` stays behind that.
_SETTLED = timedelta(hours=1)
_BEGINNING = datetime(1970, 1, 2, tzinfo=UTC)


@dataclass(frozen=True)
class Erased:
    payloads: int = 0
    effects: int = 0
    notes: int = 0
    held_threads: int = 0  # passed over


@dataclass(frozen=True)
class Preview:
    threads: list[Mentions]

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.threads if not each.held)

    @property
    def held_calls(self) -> int:
        return sum(each.calls for each in self.threads if each.held)


class _Content(NamedTuple):
    """What one erasure is to take."""

    effects: QuerySet[Effect]
    entries: list[QuerySet[Entry]]
    reviews: QuerySet[Review]


def erase_thread(actor: Actor, thread_id: int) -> Erased:
    """Erases a thread and the threads that share its history, since a copy of a conversation repeats its calls.

    Call it outside a transaction: it commits in batches, and is safe to repeat.
    """
    actor.require(Role.OWNER, "erase a thread")
    tenant_id = actor.tenant_id
    with acting_for(tenant_id):
        thread, copies = threads.with_family(tenant_id, thread_id)
        family = [thread.id, *copies.values_list("id", flat=True)]
    effects, ledger = Effect.objects.of(tenant_id).filter(thread_id__in=family), Entry.objects.of(tenant_id)
    # A first vote may name no thread, and a business key lets any thread replay an effect.
    elsewhere = Q(thread__isnull=True, kind=EntryKind.VOTE) | Q(verdict=Verdict.REPLAY)
    about = [
        ledger.filter(thread_id__in=family),
        ledger.filter(elsewhere, effect_id__in=effects.values("id")),
        _findings_on(tenant_id, effects),
    ]
    content = _Content(effects, about, Review.objects.of(tenant_id).filter(thread_id__in=family))
    erased = _erase_from(actor, thread, content, {"copies": len(family) - 1 or None})
    if erased["held_threads"]:
        raise conflict("legal_hold", "A legal hold covers this thread. An owner must release it first.")
    return Erased(**erased)


def preview(actor: Actor, value: str) -> Preview:
    """What `erase_value` would cover now."""
    actor.require(Role.OWNER, "preview an erasure")
    if not _SHORTEST_VALUE <= len(value.strip()) <= _LONGEST_VALUE:
        raise invalid(f"The `value` must have from {_SHORTEST_VALUE} to {_LONGEST_VALUE} characters.")
    return Preview(mentions(actor.tenant_id, value.strip()))


def erase_value(actor: Actor, value: str) -> Erased:
    """Erases each call that has the value in its arguments, result or error, with the notes on it.

    Each thread gets an entry, which says nothing of the value: even a digest could be tested against a guess.
    """
    tenant_id, total = actor.tenant_id, Counter[str]()
    for found in preview(actor, value).threads:
        ledger = Entry.objects.of(tenant_id)
        calls = ledger.filter(id__in=found.verdicts)
        effects = Effect.objects.of(tenant_id).filter(thread=found.thread, entry_id__in=found.verdicts)
        reviews = Review.objects.of(tenant_id).filter(id__in=calls.values("review_id"))
        # A verdict may name an effect that its call only resembles, so it goes only if it has the value itself.
        following = Q(effect_id__in=effects.values("id")) | Q(review_id__in=reviews.values("id"))
        its_own = ledger.filter(Q(thread=found.thread) | Q(thread__isnull=True)).exclude(kind=EntryKind.VERDICT)
        # The calls go last: an erasure that is cut short finds the rest again by them.
        about = [its_own.filter(following), _findings_on(tenant_id, effects), calls]
        total.update(_erase_from(actor, found.thread, _Content(effects, about, reviews), {"scope": "value"}))
    return Erased(**total)


def _findings_on(tenant_id: UUID, effects: QuerySet[Effect]) -> QuerySet[Entry]:
    """The analyzer may have quoted these calls to a review in another thread."""
    findings = Finding.objects.of(tenant_id).filter(effect_id__in=effects.values("id"))
    return Entry.objects.of(tenant_id).filter(id__in=findings.values("entry_id"))


def _erase_from(actor: Actor, thread: Thread, content: _Content, data: dict[str, object]) -> Counter[str]:
    """One transaction, and one entry, for each batch."""
    tenant_id, total = actor.tenant_id, Counter[str]()
    while True:
        with transaction_for(tenant_id):
            legal_holds.lock(tenant_id, thread.family)  # Keeps calls out, so that none is left half erased.
            if thread.id in (held := held_threads(tenant_id)):
                return total + Counter(held_threads=1)
            counts = _erase(tenant_id, content, held)
            subject = {"agent": thread.agent_id, "thread": str(thread.id)}
            entries.append(actor, EntryKind.ERASURE, {**subject, **data, **counts})
        total.update(counts)
        if _BATCH_ROWS not in counts.values():
            return total


def erase_before(actor: Actor, before: datetime) -> Erased:
    """Erases what was written before a time. Like `erase_thread`, it commits in batches."""
    actor.require(Role.OWNER, "erase payloads")
    if before > timezone.now():
        raise invalid("`before` must not be in the future.")
    tenant_id, total, before = actor.tenant_id, Counter[str](), max(before, _BEGINNING).astimezone(UTC)
    with acting_for(tenant_id):
        reached = stored = _erased_before(tenant_id)
        passed_over = Thread.objects.of(tenant_id).filter(id__in=held_threads(tenant_id), created__lt=before).count()
    while reached < before:
        with transaction_for(tenant_id):
            legal_holds.lock(tenant_id)
            if (now_stored := _erased_before(tenant_id)) < stored:  # A hold was released, so its thread is due.
                reached = now_stored
            later = Entry.objects.of(tenant_id).filter(id__gte=first_id_at(reached)).order_by("id")
            # The batch ends at the time of the entry that is half a batch ahead, if there is one.
            ends = later.values_list("at", flat=True)[_BATCH_ROWS // 2 : _BATCH_ROWS // 2 + 1]
            until = min([before, *(max(at, reached + timedelta(milliseconds=1)) for at in ends)])
            period = Q(id__gte=first_id_at(reached), id__lt=first_id_at(until))
            older = Q(decided__lt=until) | Q(decided=None)
            reviews = Review.objects.of(tenant_id).filter(older, id__lt=first_id_at(until))
            content = _Content(Effect.objects.of(tenant_id).filter(period), [later.filter(period)], reviews)
            counts = _erase(tenant_id, content, held_threads(tenant_id))
            if any(counts.values()):
                entries.append(actor, EntryKind.ERASURE, {"before": entries.timestamp(until), **counts})
            if _BATCH_ROWS not in counts.values():
                reached = until
            stored = min(reached, timezone.now() - _SETTLED)
            Tenant.objects.filter(id=tenant_id).update(erased_before=stored)
        total.update(counts)
    return Erased(**total, held_threads=passed_over)


def _erased_before(tenant_id: UUID) -> datetime:
    return Tenant.objects.get(id=tenant_id).erased_before or _BEGINNING


def set_retention(actor: Actor, days: int | None) -> Tenant:
    """None keeps payloads for ever."""
    actor.require(Role.OWNER, "change how long payloads are kept")
    if days is not None and not 1 <= days <= LONGEST_RETENTION_DAYS:
        raise invalid(f"`days` must be from 1 to {LONGEST_RETENTION_DAYS}, or null to keep payloads for ever.")
    with transaction_for(actor.tenant_id):
        Tenant.objects.filter(id=actor.tenant_id).update(retention_days=days)
        entries.append(actor, EntryKind.RETENTION, {"action": "set" if days else "removed", "days": days})
        return Tenant.objects.get(id=actor.tenant_id)


def apply_retention() -> None:
    with across_tenants():
        limited = list(Tenant.objects.exclude(retention_days=None).values_list("id", "retention_days"))
    for tenant_id, days in limited:
        if days is not None:
            erase_before(Actor.system(tenant_id, "retention"), timezone.now() - timedelta(days=days))


def _without(tenant_id: UUID, content: _Content, held: list[int]) -> _Content:
    of_held = Q(thread_id__in=held)
    votes = Q(thread__isnull=True, effect_id__in=Effect.objects.of(tenant_id).filter(of_held).values("id"))
    free = [some.exclude(of_held).exclude(votes) for some in content.entries]
    return _Content(content.effects.exclude(of_held), free, content.reviews.exclude(of_held))


def _erase(tenant_id: UUID, content: _Content, held: list[int]) -> dict[str, int]:
    """One batch. Effects go first: a report that is under way then commits before its payload is looked for."""
    effects, about, reviews = _without(tenant_id, content, held) if held else content
    whole = effects.exclude(arguments=None).order_by("id").select_for_update(no_key=True)
    locked = list(whole.values_list("id", flat=True)[:_BATCH_ROWS])
    effects.filter(id__in=locked).update(arguments=None, result=None)

    # Reviews are locked next, so that a decision or finding under way commits before payloads are looked for.
    written = ~Q(note="", message="")
    open_or_noted = reviews.filter(Q(state__in=(*UNDECIDED, ReviewState.APPROVED)) | written)
    touched = list(open_or_noted.order_by("id").defer("profile").select_for_update())
    noted = reviews.filter(written, id__in=[review.id for review in touched]).update(note="", message="")

    payloads = Payload.objects.of(tenant_id)
    deleted = 0
    for some in about:
        found = some.filter(Exists(payloads.filter(id=OuterRef("id")))).values_list("id", flat=True)
        deleted += payloads.filter(id__in=list(found[: _BATCH_ROWS - deleted])).delete()[0]

    # Nobody should approve a call that they cannot see. An agent that still waits asks again.
    for review in touched:
        if review.state in UNDECIDED and not payloads.filter(id=review.entry_id).exists():
            review_lifecycle.close(review, Closure.ERASED)
    return {"payloads": deleted, "effects": len(locked), "notes": noted}
