"""A person's word on an effect that they were shown: which attempt they mean, and a result that comes later."""

from uuid import UUID

from fence.actions import outcomes
from fence.actors import Actor
from fence.core.jsontext import Json
from fence.core.types import State
from fence.db.scope import transaction_for
from fence.errors import conflict, invalid
from fence.models import Role


def resolve_attempt(actor: Actor, effect_id: UUID, attempt: int, outcome: State, result: Json, note: str) -> State:
    """Like `outcomes.resolve_effect`, but refused if the call was tried again since: that attempt may have landed."""
    actor.require(Role.REVIEWER, "resolve an effect")
    with transaction_for(actor.tenant_id):
        if outcomes.lock_for(actor, effect_id).attempts != attempt:
            raise conflict("stale_effect", "The call has been tried again since you read it. Check the target again.")
        return outcomes.resolve_effect(actor, effect_id, outcome, result, note)


def give_result(actor: Actor, effect_id: UUID, result: Json, note: str) -> None:
    """Give a committed effect the result that it lacks. A recorded result is never replaced."""
    actor.require(Role.REVIEWER, "give an effect its result")
    if result is None:
        raise invalid("Write the result that the agent should get.")
    with transaction_for(actor.tenant_id):
        effect = outcomes.lock_for(actor, effect_id)
        if effect.state != State.COMMITTED:
            raise conflict("not_committed", f"The effect is {effect.state_now()}. Only a committed one has a result.")
        if effect.arguments is None:
            raise conflict("erased", "The effect was erased, so it keeps no result.")
        if effect.result is not None:
            raise conflict("already_settled", "The effect has a result already, which cannot be changed.")
        outcomes.resolve(actor, effect, State.COMMITTED, result, note)
