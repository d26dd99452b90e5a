"""How a report changes an effect."""

from fence.core.types import State


def settle(state: State, report: State, *, holder: bool, retried: bool) -> State:
    """The effect's state after a report. `holder` says that the reporter has the newest permit."""
    if State.COMMITTED in (state, report):
        return State.COMMITTED
    if not holder or state is State.FAILED:
        # An earlier attempt's failure says nothing of the attempt that followed it.
        return state
    if report is State.FAILED and not retried:
        return State.FAILED
    return State.UNKNOWN
