"""The real decision code, behind the SDK's own positions and verdicts, with no network or database between them."""

from functools import cache

from acrfence._protocol import receipts, request_bodies
from acrfence._protocol.call import Verdict
from fence.core import catch_up, outcomes
from fence.core.arguments.profile import Profile, profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.ranges import Ranges
from fence.core.secrets.credentials import sightings
from fence.core.types import EFFECT_LISTS, MARK_LISTS, OnRepeat, PathStep, Reader, State, View, mark_of
from tests.fence.simulation.world import TOOLS

KEY = bytes(32)
LEASE = 5


@cache
def _profiled(tool, arguments):
    if not tool:
        return Profile("", {}), {}
    return profile_call(tool, dict(arguments), None, KEY), sightings(tool, dict(arguments), KEY)


class Server:
    def __init__(self):
        self.history, self._numbers = MemoryHistory(lease=LEASE), {}
        self.effects = self.history.effects

    def ask(self, call, now):
        """The fence's reply, and the verdict that the SDK makes of it."""
        reply = self.history.ask(self._proposed(call), now)
        decision = reply.decision
        document = {"verdict": decision.verdict, "reason": decision.reason, "settles": decision.settles}
        if reply.receipt:
            document |= {"receipt": reply.receipt, "effect": str(reply.slot)}
        if notice := decision.notice:
            document |= {"effects": [str(slot) for slot in notice.slots], "done": notice.runs > 0}
        return reply, Verdict(call, document)

    def report(self, reply, cause=None, *, lost_write=False):
        """With no `cause`, the tool returned."""
        effect = self.effects[reply.slot]
        if cause is None and not lost_write:
            return self.history.report(reply.receipt, State.COMMITTED)
        state = outcomes.after_error(cause, self._rules(effect)) if cause else State.UNKNOWN
        ending = outcomes.ending_of(cause, raised=bool(cause), returned=lost_write, retried=effect.attempts > 1)
        return self.history.report(reply.receipt, state, ending=ending)

    def missed(self, position, requests, now):
        """Each effect that a catch-up gives back, and whether it goes back as a notice."""
        call, history = self.history.lay_out(self._proposed(position), now)
        in_sight = {self._number(name) for name in requests}
        return [
            (effect, catch_up.is_stale(effect, history, self._rules(effect), in_sight, now))
            for effect in catch_up.missed(call, history)
            if effect.request in in_sight
        ]

    def give_back(self, position, effect, now, *, as_notice):
        proposed = self._proposed(position, mark=f"effect:{effect.id}")
        receipt = self.history.catch_up(proposed, effect.slot, now, as_notice=as_notice).receipt
        state = effect.state_at(now)
        return Verdict(position, {"verdict": "replay", "effect": effect.id, "receipt": receipt, "state": state})

    def _rules(self, effect):
        return self.history.policy.for_tool(effect.tool, TOOLS[effect.tool].declared)

    def _proposed(self, call, **more):
        position = request_bodies.position(call, receipts.proper(call.receipts)) | more
        lists = {name: tuple(map(self._mark, position.get(name, ()))) for name in MARK_LISTS}
        lists |= {name: Ranges.of(map(int, position.get(name, ()))) for name in EFFECT_LISTS}
        return ProposedCall(
            call.thread,
            *_profiled(call.tool, tuple(call.arguments.items())),
            receipts=tuple(position["receipts"]),
            complete=position["complete"],
            path=tuple(PathStep(**step) for step in position["path"]),
            request=self._number(position.get("request")),
            view=View(**lists, summarised=position.get("summarised", False)),
            mark=self._mark(position.get("mark")),
            block=self._number(position.get("block")),
            declared=TOOLS.get(call.tool, TOOLS["pay"]).declared,
            reader=Reader(position["reader"]),
            on_repeat=OnRepeat(call.on_repeat or "confirm"),
            repeat=(call.repeat or "") if call.reader == "model" else None,
        )

    def _number(self, name):
        return name and self._numbers.setdefault(name, len(self._numbers) + 1)

    def _mark(self, name):
        return name and mark_of(2 * self._number(name), group=False)
