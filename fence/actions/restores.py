"""A blind thread's declaration that it was rolled back."""

import json
import time
from datetime import UTC, datetime, timedelta

from fence.actions.positions import family_of
from fence.actors import Attested
from fence.core import limits, memory, types
from fence.core.ranges import NONE, Ranges
from fence.db import sql
from fence.db.scope import transaction_for
from fence.ids import unb64
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Thread
from fence.models.effects import OF_CALLS
from fence.vault import vault_of


def declare_restore(agent: Attested, name: str, since: datetime | None) -> int:
    """Returns how many of the thread's effects are now forgotten."""
    since = since and _by_our_clock(agent, since)
    threads = Thread.objects.of(agent.tenant_id).filter(agent_id=agent.agent_id)
    family = family_of(vault_of(agent.tenant_id), agent.agent_id, name)
    while True:  # a thread's family only ever moves to a lower number
        with transaction_for(agent.tenant_id):
            sql.lock(agent.tenant_id, [family])
            thread = threads.filter(name=name).first()
            if thread is not None and thread.family != family:
                family = thread.family
                continue
            forgotten = _forget(thread, since) if thread else 0
            data = {
                "agent": agent.agent_id,
                "thread": thread and str(thread.id),
                "thread_name": name,
                "since": since and entries.timestamp(since),
                "forgotten": forgotten,
            }
            entries.append(agent, EntryKind.RESTORE, data)
            return forgotten


def _by_our_clock(agent: Attested, since: datetime) -> datetime:
    """`since` is by the agent's clock. If that is fast, effects after the checkpoint would seem to be before it."""
    now, issued = time.time(), json.loads(unb64(agent.attestation.split(".")[1]))["iat"]
    # `iat` is rounded down to a second, so the clock may be up to one more ahead than it shows.
    ahead = issued + 1 - now if issued > now else 0
    if since.timestamp() - ahead > now:  # It was read from some other clock, of which only the limit is known.
        return datetime.fromtimestamp(min(since.timestamp(), now) - limits.CLOCK_SKEW_SECONDS, UTC)
    return since - timedelta(seconds=ahead) if since.timestamp() > 0 else since


def _forget(thread: Thread, since: datetime | None) -> int:
    members = Thread.objects.of(thread.tenant_id).filter(agent_id=thread.agent_id, family=thread.family)
    effects = Effect.objects.of(thread.tenant_id).filter(OF_CALLS)
    slots = NONE
    for member, count in members.values_list("id", "effects"):
        if since is None:
            slots |= types.slots_of(member, count)
        else:
            slots |= Ranges.of(effects.filter(thread_id=member, started__gt=since).values_list("slot", flat=True))
    names = ("restored", "forked", "rewound")
    after = memory.restore(types.Thread(**{name: Ranges(tuple(getattr(thread, name))) for name in names}), slots)
    for name in names:
        setattr(thread, name, list(getattr(after, name).bounds))
    thread.save(update_fields=names)
    return len(slots)
