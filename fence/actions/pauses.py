"""Stopping an agent or a tool at once, and letting it go on."""

from uuid import UUID

from fence import live
from fence.actors import Actor
from fence.db import sql
from fence.db.scope import transaction_for
from fence.errors import invalid
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Agent, Pause, Role
from fence.names import check_name
from fence.queries import listings
from fence.store.claims import masked


def pause(actor: Actor, agent_id: str | UUID | None = None, tool: str = "", note: str = "") -> Pause:
    """`tool` is a name or a glob. No permit is given after this returns. Pausing twice changes nothing."""
    actor.require(Role.REVIEWER, "pause an agent or a tool")
    if not (agent_id or tool):
        raise invalid("Name the `agent` to pause, or the `tool`, or both.")
    with transaction_for(actor.tenant_id):
        agent = listings.one(Agent.objects.of(actor.tenant_id), agent_id, "agent") if agent_id else None
        sql.lock(actor.tenant_id, whole_tenant=True)  # waits for the calls that are being decided
        what = {"tenant_id": actor.tenant_id, "agent": agent, "tool": tool and check_name(tool, "tool")}
        row, made = Pause.objects.of(actor.tenant_id).get_or_create(**what, defaults={"paused_by": actor.name})
        if made:
            _enter(actor, row, "paused", note)
        return row


def lift(actor: Actor, pause_id: str | UUID, note: str = "") -> None:
    actor.require(Role.OWNER, "lift a pause")
    with transaction_for(actor.tenant_id):
        row = listings.one(Pause.objects.of(actor.tenant_id).select_for_update(), pause_id, "pause")
        _enter(actor, row, "lifted", note)
        row.delete()


def _enter(actor: Actor, row: Pause, action: str, note: str) -> None:
    data = {"action": action, "pause": row.id, "agent": row.agent_id, "tool": row.tool or None}
    entries.append(actor, EntryKind.PAUSE, data, {"note": masked(actor.tenant_id, note)} if note else None)
    live.announce(live.tenant_group(actor.tenant_id), "effect.changed")
