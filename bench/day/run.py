"""Plays the conversations in one mode, with a reviewer who answers from the books, and keeps the score."""

import random
import secrets
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from langgraph.types import Command

from acrfence import Fence
from acrfence._cli.admin import Admin
from bench.day import agent, model, script
from bench.day.provider import Entry, Provider
from bench.day.script import Turn, Wish

# A later message asks for the very action that was done and then edited away. It may mean that one, or another.
ASKED_AGAIN = "asking again for what an edit contradicted"
_EDITS = frozenset({"contradicting edit"})
_EDITS_AND_DOUBTS = _EDITS | script.LOST_RESPONSES | {script.TOOL_CRASH}


@dataclass(frozen=True)
class Mode:
    """`may_ask_after` are the events after which a review is expected. With None, any may be."""

    may_ask_after: Collection[str] | None = None
    fenced: bool = True
    declared: bool = False
    checks_refunds: bool = False
    reads_notices: bool = True
    policy: Mapping[str, Any] = field(default_factory=dict)


MODES = {
    "no fence": Mode(fenced=False),
    "no option": Mode(_EDITS_AND_DOUBTS),
    "declarations": Mode(_EDITS, declared=True, checks_refunds=True),
    "no check on refunds": Mode(_EDITS_AND_DOUBTS, declared=True),
    "notices ignored": Mode(reads_notices=False),
}


class _Crash(BaseException):
    """Ends the run as a kill would: nothing catches it, and the run's checkpoints are then thrown away."""


@dataclass
class Score:
    """`reviews` are counted by what happened in their turn. A swallowed wish was reported done, but was not."""

    wishes: int = 0
    model_turns: int = 0
    notices: int = 0  # each costs the model one turn
    duplicates: list[str] = field(default_factory=list)
    swallowed: list[str] = field(default_factory=list)
    given_up: list[str] = field(default_factory=list)
    reviews: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)

    def falls_short(self, mode: Mode) -> bool:
        needless = mode.may_ask_after is not None and not self.reviews.keys() <= set(mode.may_ask_after)
        return mode.fenced and bool(needless or self.duplicates or self.swallowed or self.given_up)


def play(mode: Mode, admin: Admin, spool: Path, seed: int, conversations: int) -> Score:
    """Replaces the tenant's policy, and enrols an agent."""
    score, key = Score(), ""
    if mode.fenced:
        admin.send("PUT", "/policy", {"tools": mode.policy})
        key = admin.enroll(f"support-{secrets.token_hex(3)}")
    with Provider() as provider, httpx.Client(timeout=60, trust_env=False) as http:
        for number in range(conversations):
            with Fence(admin.url, key, spool_dir=spool, timeout=60) if key else nullcontext() as fence:
                shop = agent.Shop(provider, http)
                if fence and mode.declared:
                    agent.declare(fence, shop, checks_refunds=mode.checks_refunds)
                talk = _Conversation(f"{seed}-{number}", mode, provider, shop, fence, admin, score)
                for turn in script.conversation(seed, number):
                    talk.take(turn)
    done = Counter(entry["wish"] for entry in provider.books if entry["action"] != "set_address")
    score.duplicates = sorted((done - Counter(set(done))).elements())
    return score


class _Conversation:
    def __init__(
        self,
        name: str,
        mode: Mode,
        provider: Provider,
        shop: agent.Shop,
        fence: Fence | None,
        admin: Admin,
        score: Score,
    ) -> None:
        self._provider, self._shop, self._admin, self._score = provider, shop, admin, score
        scripted = model.Model(chance=random.Random(name), reads_notices=mode.reads_notices, on_turn=self._on_turn)
        self._graph = agent.build(scripted, shop, fence)
        self._thread = {"configurable": {"thread_id": f"conversation-{name}"}}
        self._crash_after: int | None = None
        self._discarded: set[tuple[str, int | str]] = set()
        self._graph.update_state(self._thread, {"messages": []}, as_node="__start__")

    def take(self, turn: Turn) -> None:
        """A crash, a regenerate and an edit all go back to the checkpoint before the message, and send it again."""
        before = self._graph.get_state(self._thread).config
        self._score.events[turn.event] += 1
        if turn.event in (*script.PROVIDER_FAULTS, script.TOOL_CRASH):
            self._provider.faults[turn.wishes[turn.struck].name] = turn.event
        self._crash_after = turn.struck + 1 if turn.event == "crash" else None
        try:
            state = self._send(turn, turn.wishes, before)
        except (_Crash, KeyError):  # The KeyError is the crash inside a tool.
            state = self._send(turn, turn.wishes, before)
        if turn.event == "regenerate":
            state = self._send(turn, turn.wishes, before)
        elif turn.event.endswith("edit"):
            state = self._send(turn, turn.edited, before, greeting="Hello")
        self._judge(turn.edited, state)
        self._discarded |= {(wish.tool, wish.value) for wish in turn.wishes if wish not in turn.edited}

    def _on_turn(self, done: int, after_notice: bool) -> None:
        self._score.model_turns += 1
        self._score.notices += after_notice
        if done == self._crash_after:
            self._crash_after = None
            raise _Crash

    def _send(self, turn: Turn, wishes: Sequence[Wish], checkpoint: Any, greeting: str = "Helo") -> Any:
        self._shop.wishes = {wish.tool: wish for wish in wishes}
        state = self._graph.invoke({"messages": [model.message(wishes, greeting)]}, checkpoint)
        while holds := state.get("__interrupt__"):
            wish = self._shop.wishes[holds[0].value["tool"]]
            self._score.reviews[ASKED_AGAIN if (wish.tool, wish.value) in self._discarded else turn.event] += 1
            self._review(holds[0].value)
            state = self._graph.invoke(Command(resume=True), self._thread)
        return state

    def _review(self, hold: Any) -> None:
        """The reviewer is never wrong: a call is the same as an earlier one exactly if its wish is in the books."""
        self._provider.await_late_requests()
        route, wish = f"/reviews/{hold['review']}", self._shop.wishes[hold["tool"]]
        review, decision = self._admin.send("GET", route), {"decision": "approve"}
        if done := self._entry(wish):
            same = [each for each in review["prior"] if each["tool"] == wish.tool][-1]
            decision = {"decision": "replay", "effect": same["effect"], "result": agent.confirmation(done)}
        self._admin.send("POST", f"{route}/decision", decision | {"fingerprint": review["fingerprint"]})

    def _judge(self, wishes: Sequence[Wish], state: Any) -> None:
        reported = model.reported_done(state["messages"])
        self._score.wishes += len(wishes)
        for wish in wishes:
            if wish.tool not in reported:
                self._score.given_up.append(wish.name)
            elif not self._holds(wish):
                self._score.swallowed.append(wish.name)

    def _holds(self, wish: Wish) -> bool:
        if wish.tool != "set_address":
            return self._entry(wish) is not None
        addresses = [
            each for each in self._provider.books if (each["action"], each["order"]) == (wish.tool, wish.order)
        ]
        return bool(addresses) and addresses[-1]["value"] == wish.value

    def _entry(self, wish: Wish) -> Entry | None:
        return next((entry for entry in self._provider.books if entry["wish"] == wish.name), None)
