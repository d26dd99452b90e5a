"""Threads, their verdicts and declared restores, and what became of those calls."""

from collections.abc import Iterable
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery

from fence.core.types import Reason, State, Verdict
from fence.errors import not_found
from fence.ledger.call_record import CallRecord
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Entry, Payload, Review, Thread
from fence.queries import entries, inbox, undos


def search(tenant_id: UUID, sought: str) -> QuerySet[Thread]:
    """Threads by their own or their agent's name, each with when it was last `active` and its last `verdict`."""
    rows = Thread.objects.of(tenant_id).select_related("agent").only("name", "created", "effects", "agent__name")
    if sought:
        rows = rows.filter(Q(name__icontains=sought) | Q(agent__name__icontains=sought))
    own = Entry.objects.of(tenant_id).filter(thread_id=OuterRef("id")).order_by("-id")
    verdicts = own.filter(kind=EntryKind.VERDICT).values("verdict")
    return rows.annotate(active=Subquery(own.values("at")[:1]), verdict=Subquery(verdicts[:1]))


def exist(tenant_id: UUID) -> bool:
    return Thread.objects.of(tenant_id).exists()


def names(tenant_id: UUID, ids: Iterable[int]) -> dict[int, str]:
    return dict(Thread.objects.of(tenant_id).filter(id__in=ids).values_list("id", "name"))


def with_family(tenant_id: UUID, thread_id: int) -> tuple[Thread, QuerySet[Thread]]:
    """The thread, and the others that share its history."""
    rows = Thread.objects.of(tenant_id).select_related("agent")
    found = rows.filter(id=thread_id).first()
    if found is None:
        raise not_found("thread")
    return found, rows.filter(agent_id=found.agent_id, family=found.family).exclude(id=thread_id).order_by("id")


def events(thread: Thread) -> QuerySet[Entry]:
    """Without read-only calls, or the repeats of a held call, which would crowd out the rest of the thread."""
    rows = Entry.objects.of(thread.tenant_id).filter(thread_id=thread.id)
    on_show = Review.objects.of(thread.tenant_id).filter(thread_id=thread.id).values("entry_id")
    repeats = Q(verdict__in=(Verdict.HOLD, Verdict.BLOCK), review_id__isnull=False) & ~Q(id__in=on_show)
    left_out = repeats | Q(reason__in=(Reason.READ_ONLY, Reason.UNDOING))
    return rows.filter(kind__in=(EntryKind.VERDICT, EntryKind.RESTORE)).exclude(left_out)


def call_records(tenant_id: UUID, entry_ids: list[UUID]) -> dict[UUID, CallRecord]:
    """The calls that these verdicts decided. Erased ones are missing."""
    rows = Payload.objects.of(tenant_id).filter(id__in=entry_ids).values_list("id", "private")
    return {entry: CallRecord.decrypt(tenant_id, entry, private) for entry, private in rows if private}


def effect_states(tenant_id: UUID, of: list[Entry]) -> dict[UUID | None, State]:
    effects = Effect.objects.of(tenant_id).filter(id__in={entry.effect_id for entry in of})
    return {effect.id: effect.state_now() for effect in effects.only("state", "lease_until")}


def undo_states(tenant_id: UUID, of: list[Entry]) -> dict[UUID | None, State]:
    """By effect, the state of its undo, for those of these verdicts' effects that have one."""
    effects = Effect.objects.of(tenant_id).filter(id__in={entry.effect_id for entry in of}, undoable=True)
    ids = dict(effects.values_list("slot", "id"))
    return {ids[slot]: undo.state_now() for slot, undo in undos.undos_of(tenant_id, ids).items()}


def checked_effects(tenant_id: UUID, of: list[Entry]) -> set[UUID | None]:
    """Those of these verdicts' effects that a check settled."""
    about = {"thread_id__in": {e.thread_id for e in of}, "effect_id__in": {e.effect_id for e in of}}
    return set(Entry.objects.of(tenant_id).filter(entries.BY_A_CHECK, **about).values_list("effect_id", flat=True))


def reviews(tenant_id: UUID, of: list[Entry]) -> dict[UUID | None, Review]:
    rows = inbox.with_rulings(Review.objects.of(tenant_id).filter(id__in={entry.review_id for entry in of}), tenant_id)
    return {review.id: review for review in rows.only("thread_id", "state", "reason", "expires", "decided", "undo")}
