"""The effect and the answer that a decision leaves behind, the same in the database and in memory."""

from dataclasses import replace

from fence.core.ranges import Ranges
from fence.core.types import Answer, Call, Decision, Effect, Memory, State, Verdict, is_group


def new_effect(
    name: str, slot: int, call: Call, decision: Decision, now: float, until: float, forked: Ranges, fresh_key: str
) -> Effect:
    """Without a `fresh_key` the fence fills none."""
    key = decision.keeps_key_of.filled_key if decision.keeps_key_of else fresh_key
    by_model = call.mark is not None and not is_group(call.mark)
    return Effect(
        name, slot, call.tool, State.RUNNING, call.profile, now, until, forked=forked, request=call.request,
        by_model=by_model, filled_key=key if call.declared.key and fresh_key else None, own_key=call.own_key,
        repeat=(call.repeat or None) if decision.passes else None,
    )  # fmt: skip


def new_answer(name: str, slot: int, call: Call, decision: Decision, carried: Memory) -> Answer:
    given_back = decision.verdict is not Verdict.EXECUTE
    in_doubt = given_back and decision.effect is not None and decision.effect.state is not State.COMMITTED
    if decision.notice:
        carried = replace(carried, notices=carried.notices | {decision.notice._replace(answer=name)})
    mark = None if decision.settles else call.mark
    return Answer(name, slot, given_back, State.UNKNOWN if in_doubt else None, carried, mark)


def as_answered(call: Call, decision: Decision) -> Call:
    """The call with only the places at which it counts as the effect: in its turn, and in its block.

    A call that merely resembles an effect must not make that effect its sibling's sibling, which is never compared.
    """
    if decision.notice:
        return replace(call, block=None, path=call.path if decision.notice.runs else ())
    return replace(call, block=None) if decision.settles else call
