"""Which of a call's credentials an earlier effect has spent."""

from collections.abc import Iterator

from fence.core.arguments.field_names import words
from fence.core.arguments.policy_paths import policy_role
from fence.core.arguments.profile import action_digest
from fence.core.arguments.roles import Kind
from fence.core.arguments.traits import Trait
from fence.core.deciding.matching import Matching
from fence.core.memory import Standing, secondhand
from fence.core.ranges import NONE, Ranges
from fence.core.secrets.credentials import collides_by_chance
from fence.core.types import Ground, Reason, State, Use


def reuses(case: Matching) -> Iterator[Ground]:
    uses = [
        use
        for use in case.history.uses
        if use.fingerprint in case.call.sightings and case.effects[use.slot].state is not State.FAILED
    ]
    lost = {use for use in uses if _is_lost(case, use.slot)} | _only_told_of(case, uses)
    vouched = _vouched_for(case, set(uses) - lost)
    for use in sorted(uses, key=lambda use: (case.effects[use.slot].started, use)):
        if use.one_time:
            spent = not _is_chance(case, use)
        else:
            spent = use in lost and use.slot not in vouched.get(use.fingerprint, NONE)
        # No policy edit revives a credential, except one that calls its field reusable.
        rules = case.policy.for_tool(case.effects[use.slot].tool)
        if spent and policy_role(rules, use.path).kind is not Kind.REUSABLE:
            yield Ground(Reason.CREDENTIAL_REUSE, use.slot, use.fingerprint)


def _is_chance(case: Matching, use: Use) -> bool:
    """Whether a short code was used long ago and in another thread, so that it has merely come up again."""
    call, effect = case.call, case.effects[use.slot]
    elsewhere = use.slot not in case.standing and effect.tool == call.tool and not case.within_window(effect)
    return elsewhere and collides_by_chance(call.profile, case.rules, call.sightings[use.fingerprint])


def _is_lost(case: Matching, slot: int) -> bool:
    """Whether the caller's own history has lost the effect, which has then spent its plain tokens."""
    lost = case.standing.get(slot) in (Standing.FORKED, Standing.UNSEEN, Standing.FORGOTTEN)
    return lost and slot not in case.call.summarised


def _only_told_of(case: Matching, uses: list[Use]) -> set[Use]:
    """To be told of an effect does not give its plain tokens back, except in its own request.

    Otherwise an agent that was rewound to just after a grant could be caught up on Alice's deletion, and then use her
    token on Bob. An `access_token` or a `session_token` is no grant.
    """
    call, found = case.call, set[Use]()
    told = secondhand(call, case.history.thread)
    for fingerprint in {use.fingerprint for use in uses}:
        field = call.profile.fields.get(path := call.sightings[fingerprint])
        if field and (field.trait is Trait.ACCESS_TOKEN or words(path)[-2:] == ("session", "token")):
            continue
        given_back = [use for use in uses if use.fingerprint == fingerprint and use.slot in told]
        if call.request is not None:
            found.update(use for use in given_back if case.effects[use.slot].request != call.request)
        elif not _served_two_actions(case, given_back):  # With no request, only that shows a session's token.
            found.update(given_back)
    return found


def _served_two_actions(case: Matching, uses: list[Use]) -> bool:
    done = (effect for use in uses if (effect := case.effects[use.slot]).state is State.COMMITTED)
    tool = case.call.tool
    return len({action_digest(e.profile, case.rules) if e.tool == tool and e.profile else e.tool for e in done}) > 1


def _vouched_for(case: Matching, kept: set[Use]) -> dict[str, Ranges]:
    """For each plain token, the effects that did not spend it, because the caller's own history uses it too."""
    vouched: dict[str, Ranges] = {}
    call, thread = case.call, case.history.thread
    given_back = thread.rewound - thread.restored - thread.forked
    for use in kept:
        standing, effect = case.standing.get(use.slot), case.effects[use.slot]
        if standing is Standing.REMEMBERED or use.slot in call.summarised:
            vouched[use.fingerprint] = thread.own | thread.joined
        elif standing in (Standing.WAIVED, Standing.NESTED) and not call.complete and effect.state is State.COMMITTED:
            # A blind caller remembers nothing, so the effects on its present branch stand in.
            vouched[use.fingerprint] = vouched.get(use.fingerprint, NONE) | effect.forked | given_back
    return vouched
