"""What an erasure would cover, and what legal holds keep from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Length

from fence.core.jsontext import Json
from fence.core.secrets.mentions import SoughtValue
from fence.db.scope import acting_for
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Entry, LegalHold, Payload, Thread
from fence.vault import vault_of

_BATCH_ENTRIES = 1_000
_BATCH_BYTES = 16 * 2**20
_KINDS = (EntryKind.VERDICT, EntryKind.OUTCOME, EntryKind.RESOLUTION)
_PARTS = ("arguments", "result", "message")


@dataclass
class Mentions:
    """The calls of one thread whose arguments, result or error hold a value."""

    thread: Thread
    held: bool
    last: datetime
    verdicts: list[UUID] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return len(self.verdicts)

    def add(self, verdict: UUID, tool: str, at: datetime) -> None:
        self.verdicts.append(verdict)
        self.tools, self.last = sorted({*self.tools, tool}), max(self.last, at)


def legal_holds(tenant_id: UUID) -> QuerySet[LegalHold]:
    return LegalHold.objects.of(tenant_id).select_related("thread__agent")


def holds_on(thread: Thread) -> QuerySet[LegalHold]:
    """Its own hold, and those of the threads that share its history."""
    return legal_holds(thread.tenant_id).filter(thread__family=thread.family).order_by("id")


def held_threads(tenant_id: UUID) -> list[int]:
    families = LegalHold.objects.of(tenant_id).values("thread__family")
    return list(Thread.objects.of(tenant_id).filter(family__in=families).values_list("id", flat=True))


def mentions(tenant_id: UUID, value: str) -> list[Mentions]:
    """Newest thread first. Payloads are encrypted, so this reads every call that the tenant still has."""
    sought = SoughtValue(value, vault_of(tenant_id).fingerprint_key)
    found: dict[int, Mentions] = {}
    counted: set[UUID] = set()
    with acting_for(tenant_id):
        held, threads = set(held_threads(tenant_id)), Thread.objects.of(tenant_id).select_related("agent")
        for payloads in _payloads(tenant_id):
            ids = [entry for entry, payload in payloads.items() if sought.is_in([*map(payload.get, _PARTS)])]
            calls = _calls_of(tenant_id, ids) - counted
            counted |= calls
            verdicts = Entry.objects.of(tenant_id).filter(id__in=calls).order_by("id")
            for entry, thread_id, tool, at in verdicts.values_list("id", "thread_id", "tool", "at"):
                if thread_id not in found:
                    found[thread_id] = Mentions(threads.get(id=thread_id), thread_id in held, at)
                found[thread_id].add(entry, tool, at)
    return sorted(found.values(), key=lambda each: each.last, reverse=True)


def _calls_of(tenant_id: UUID, ids: list[UUID]) -> set[UUID]:
    """The verdicts among these entries, and for each report or resolution the verdict that began its effect."""
    holding = Entry.objects.of(tenant_id).filter(id__in=ids)
    effects = Effect.objects.of(tenant_id).filter(id__in=holding.exclude(kind=EntryKind.VERDICT).values("effect_id"))
    verdicts = holding.filter(kind=EntryKind.VERDICT)
    return {*verdicts.values_list("id", flat=True), *effects.values_list("entry_id", flat=True)}


def _payloads(tenant_id: UUID) -> Iterator[dict[UUID, Json]]:
    """The payloads of calls and their outcomes, a few megabytes at a time."""
    searched = Entry.objects.of(tenant_id).filter(kind__in=_KINDS).order_by("id").values_list("id", flat=True)
    ids = list(searched[:_BATCH_ENTRIES])
    while ids:
        batch, room = [], _BATCH_BYTES
        for entry, size in Payload.objects.of(tenant_id).filter(id__in=ids).values_list("id", Length("shown")):
            batch.append(entry)
            if (room := room - size) < 0:
                yield entries.payloads(tenant_id, batch)
                batch, room = [], _BATCH_BYTES
        yield entries.payloads(tenant_id, batch)
        ids = list(searched.filter(id__gt=ids[-1])[:_BATCH_ENTRIES])
