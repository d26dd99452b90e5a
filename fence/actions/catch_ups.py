"""Showing a restored model what it has already done: all its missed effects at once, each with a receipt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any
from uuid import UUID

from fence.actions import review_lifecycle, telling
from fence.actions.positions import Caller, Placed, Position
from fence.actions.verdicts import attempt_of, entry_data
from fence.actors import Attested
from fence.core import jsontext, limits, memory
from fence.core.catch_up import giving_back, is_stale, missed
from fence.core.jsontext import Json
from fence.core.policy import Declared, Policy, ToolPolicy
from fence.core.recording import new_answer
from fence.core.types import UNDONE, Answer, Decision, Effect, History, Reader, Reason, State, Verdict, slots_in
from fence.core.wording import notice_text
from fence.core.wording.messages import (
    CUT,
    MISSED_ERROR,
    MISSED_IN_DOUBT,
    MISSED_UNDONE,
    MISSED_WITHOUT_RESULT,
    abridge,
    message_for,
)
from fence.db import sql
from fence.ledger import entries
from fence.ledger.call_record import CallRecord
from fence.ledger.kinds import EntryKind
from fence.store import reads, writes
from fence.store.history import HistoryReader


@dataclass(frozen=True, slots=True)
class Wanted:
    requests: Sequence[str] | None  # those that the model's input has; None for any
    tools: Sequence[str] | None  # those that the model has; None for any
    marked: bool  # only calls that an adapter's model wrote
    checks: Mapping[str, float]  # the settling time of each tool glob that has a check
    idempotent: Sequence[str]  # tool globs
    any_rule: bool  # only a list of every request's effects, which policy and observe mode do not switch off
    final: bool  # the caller will neither check nor wait any more
    trial: bool


def catch_up(agent: Attested, thread: str, position: Position, wanted: Wanted) -> dict[str, Json]:
    """Give back the effects that the caller has missed. Returns the body of the reply."""
    caller = Caller(agent, thread, position)
    return caller.transact(partial(_attempt, caller, wanted))


def _attempt(caller: Caller, wanted: Wanted, policy: Policy) -> dict[str, Json]:
    locked = caller.lock(trial=wanted.trial)
    nothing: dict[str, Json] = {"effects": [], "more": False}
    is_new = locked.family is None and not caller.presented
    if is_new or caller.position.reader is None or (locked.observe and not wanted.any_rule):
        return nothing
    placed = caller.place(locked)
    if placed.call.lost:  # The next call is blocked, and says why.
        return nothing
    reader = HistoryReader(caller.agent.tenant_id, locked, placed.thread, placed.call, policy, None)
    history = reader.read_missed(lambda tool: _rules_of(tool, wanted, policy).idempotent)
    cleared = reader.read_cleared() if wanted.marked else []
    found = list(missed(placed.call, history, cleared))
    return nothing | _CatchUp(caller, wanted, policy, locked, placed, history).reply(found)


def _rules_of(tool: str, wanted: Wanted, policy: Policy) -> ToolPolicy:
    return policy.for_tool(tool, Declared(any(fnmatchcase(tool, glob) for glob in wanted.idempotent)))


class _CatchUp:
    def __init__(
        self,
        caller: Caller,
        wanted: Wanted,
        policy: Policy,
        locked: reads.LockedThread,
        placed: Placed,
        history: History,
    ) -> None:
        self.caller, self.wanted, self.locked, self.placed, self.history = caller, wanted, locked, placed, history
        self.tenant_id, self.call, self.now = caller.agent.tenant_id, placed.call, locked.now
        self.rules = cache(partial(_rules_of, wanted=wanted, policy=policy))
        self.requests = {caller.number(name): name for name in wanted.requests or ()}

    def reply(self, candidates: list[Effect]) -> dict[str, Json]:
        found = list(filter(self._is_wanted, candidates))
        running = any(effect.state_at(self.now) is State.RUNNING for effect in found)
        if not (self.wanted.final or self.wanted.any_rule):
            attempts = list(filter(None, map(self._to_check, found)))
            if attempts or running:
                return {"attempts": attempts, "running": running}
        found = list(filter(self._has_news, found))
        shown = found[: limits.VIEW_ITEMS]
        contents = reads.contents_of([effect.slot for effect in shown])
        listed = [self._described(effect, contents[effect.slot]) for effect in shown]
        if shown and not self.wanted.any_rule:
            given = [
                self._give(effect, contents[effect.slot], item) for effect, item in zip(shown, listed, strict=True)
            ]
            self._record(shown, given)
        return {"effects": listed, "more": len(shown) < len(found)}

    def _is_wanted(self, effect: Effect) -> bool:
        """Under `forks: deny` a rollback must stop the agent."""
        wanted = self.wanted
        return (
            (wanted.any_rule or self.rules(effect.tool).forks != "deny")
            and (wanted.any_rule or wanted.requests is None or effect.request in self.requests)
            and not (wanted.any_rule and effect.undone)
            and (wanted.tools is None or effect.tool in wanted.tools)
            and (effect.by_model or not wanted.marked)
        )

    def _has_news(self, effect: Effect) -> bool:
        """Whether the fence can tell more of the effect than the model's input shows."""
        state = effect.state_at(self.now)
        if state is State.RUNNING:
            return self.wanted.any_rule
        return state is State.COMMITTED or effect.slot not in self.call.unfinished

    def _to_check(self, effect: Effect) -> dict[str, Json] | None:
        if effect.state_at(self.now) is not State.UNKNOWN or effect.erased or not self.rules(effect.tool).checks:
            return None
        settles = [seconds for glob, seconds in self.wanted.checks.items() if fnmatchcase(effect.tool, glob)]
        return attempt_of(self.tenant_id, effect, max(settles), self.now) if settles else None

    def _described(self, effect: Effect, row: Any) -> dict[str, Json]:
        arguments: Json = None if effect.erased else {"…": CUT}
        if row.shown is not None:
            payload = jsontext.loads_stored(entries.open_payload(self.tenant_id, row.entry_id, row.shown)[1])
            whole = row.in_full and not self.wanted.any_rule
            arguments = payload["arguments"] if whole else abridge(payload["arguments"], cut=CUT)
        described = {"effect": effect.id, "tool": effect.tool, "arguments": arguments}
        described |= {"state": self._state(effect), "at": telling.moment(effect.started)}
        return described | {"request": self.requests.get(effect.request)}

    def _state(self, effect: Effect) -> str:
        return UNDONE if effect.undone else effect.state_at(self.now).value

    def _give(self, effect: Effect, row: Any, item: dict[str, Json]) -> Answer:
        """The answer that gives an effect back. Its form, its receipt and its result are added to `item`."""
        form = self._form(effect, row)
        # Each receipt stands for its own effect alone, since the caller may be unable to show some of them.
        answer_id = UUID(bytes=self.caller.vault.digest(self.caller.answer_id.bytes + f"{effect.id} {form}".encode()))
        receipt = self.caller.vault.receipt(self.caller.agent.agent_id, answer_id)
        call = replace(self.call, mark=self.caller.mark(f"effect:{effect.id}"))
        decision = giving_back(call, effect, as_notice=form == "notice")
        doubt = MISSED_ERROR if effect.state is State.FAILED else MISSED_IN_DOUBT
        messages = {"unknown": doubt, "no_result": MISSED_WITHOUT_RESULT, UNDONE: MISSED_UNDONE}
        item |= {"form": form, "receipt": receipt, "message": messages.get(form) or message_for(decision)}
        if form not in ("unknown", UNDONE):
            item |= telling.opened_result(self.tenant_id, UUID(effect.id), row.result, erased=effect.erased)
        if form == "notice":
            about = notice_text.Earlier(effect.tool, item["arguments"], effect.started, done=True)
            if call.reader is Reader.MODEL:
                item["message"] = telling.with_result(notice_text.message(about, [], 1, receipt, self.now), item)
                item["repeat"] = receipt
            else:
                item["message"] = notice_text.may_be_out_of_date(about, self.now)
        if memory.undone_inside(effect, self.history.effects):
            item["message"] = f"{notice_text.PARTLY_UNDONE} {item['message']}"
        carried, _ = memory.carry_on(call, self.placed.thread, decision)
        return new_answer(str(answer_id), effect.slot, call, decision, carried)

    def _form(self, effect: Effect, row: Any) -> str:
        if effect.undone:
            return UNDONE
        if effect.state is not State.COMMITTED:
            return "unknown"
        in_sight = None if self.wanted.requests is None else self.requests
        if row.result is None:
            return "no_result"
        return "notice" if is_stale(effect, self.history, self.rules(effect.tool), in_sight, self.now) else "result"

    def _record(self, effects: list[Effect], answers: list[Answer]) -> None:
        caller, (call, named, thread), batch = self.caller, self.placed, sql.Batch()
        writes.stage_caught_up(batch, self.tenant_id, named.id, answers, call.path)
        after = thread
        for effect in () if call.complete else effects:
            _, after = memory.carry_on(call, after, giving_back(call, effect, as_notice=False))
        if after != thread:
            writes.stage_thread(batch, named.id, named.effects, after, None)
        review_lifecycle.close_recalled(self.tenant_id, self.locked.threads, call, slots_in(effects))

        last, decision = effects[-1], Decision(Verdict.REPLAY, Reason.CAUGHT_UP)
        data = entry_data(caller, named, last.tool, decision, self.history, self.locked)
        data |= {"effect": last.id, "answer": answers[-1].id, "state": self._state(last), "forgotten": True}
        data |= {"effects": [effect.id for effect in effects], "answers": [answer.id for answer in answers]}
        data["notices"] = [effect.id for effect, answer in zip(effects, answers, strict=True) if answer.notice] or None
        receipts = list(map(str, caller.presented))
        record = CallRecord(receipts, call.complete, call.path, {}, None, call.profile.dumps(), caller.extras(call))
        entries.stage(batch, caller.agent, entries.Draft(EntryKind.VERDICT, data, {}, record, self.now))
        batch.run_last()
