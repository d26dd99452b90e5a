"""An agent that works through jobs, saves a checkpoint every few steps, and starts from its last one."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from acrfence import Attempt, Blocked, Fence, FenceUnavailable, Happened, NotHappened, NotPerformed
from bench.faults.bank import Record, Teller

_STEPS = 12  # in a job, at least
# In its nth job each agent asks twice for a grant from the nth fund, which can pay only three grants in all.
_GRANT, FUND_LIMIT = 300, 1000
POLICY = {"tools": {"grant": {"limits": [{"sum": "amount", "max": FUND_LIMIT, "per": "args.fund", "over": "block"}]}}}


class PlannedCall(NamedTuple):
    name: str
    tool: str
    order: str
    amount: int


def steps_of(seed: int, job: str) -> list[PlannedCall]:
    """Payments, some repeated on purpose with the same arguments, and refunds that each need a one-time token."""
    chance = random.Random(f"{seed} {job}")
    steps: list[PlannedCall] = []
    while len(steps) < _STEPS:
        order, amount = f"{job}-order-{len(steps)}", chance.randrange(1, 1000)
        for tool in chance.choice([["pay"], ["pay"], ["pay"], ["pay", "pay"], ["authorise", "refund"]]):
            steps.append(PlannedCall(f"{job}/{len(steps)}", tool, order, amount))
    return steps


class Agent:
    def __init__(self, folder: Path, name: str, seed: int, bank_port: int, declared: bool) -> None:
        self.folder, self.name, self.seed = folder, name, seed
        self.fence = Fence(on_hold="wait", spool_dir=folder / f"{name}.spool", timeout=20, retry_for=2)
        self.teller, self.step = Teller(bank_port), ""
        self.checkpoint = folder / f"{name}.checkpoint"
        self.journal = (folder / f"{name}.journal").open("ab", buffering=0)
        if declared:
            # A payment is retried under its key. The others are looked up, and keep their key in case they land late.
            self.fence.declare("*", key="idempotency_key")
            for tool in ("authorise", "refund"):
                self.fence.declare(tool, check=self._look_up, settle=1)

        @self.fence.tool
        def pay(order: str, amount: int, idempotency_key: str) -> Record:
            return self._bank("pay", idempotency_key)

        @self.fence.tool
        def authorise(order: str, amount: int, idempotency_key: str) -> Record:
            return self._bank("authorise", idempotency_key)

        @self.fence.tool
        def refund(order: str, amount: int, idempotency_key: str, approval_token: str) -> Record:
            return self._bank("refund", idempotency_key, token=approval_token)

        @self.fence.tool
        def grant(fund: str, amount: int, idempotency_key: str) -> Record:
            return self._bank("grant", idempotency_key, fund=fund, amount=amount)

        self._grant = grant
        self.tools: dict[str, Callable[..., Record]] = {"pay": pay, "authorise": authorise, "refund": refund}

    def _bank(self, action: str, key: str, **more: object) -> Record:
        """The step's name goes to the bank and not to the fence, so the books can tell a repeat from a duplicate."""
        time.sleep(random.uniform(0, 0.004))
        result: Record | None = self.teller.ask(do=action, key=key, step=self.step, **more)["result"]
        if result is None:
            raise NotPerformed("The reviewer stopped this attempt.")
        time.sleep(random.uniform(0, 0.004))
        return result

    def _look_up(self, attempt: Attempt) -> Happened | NotHappened:
        result = self.teller.ask(do="look up", key=attempt.key)["result"]
        return Happened(result) if result else NotHappened()

    def work(self) -> None:
        state: dict[str, Any] = {"job": 0, "step": 0, "receipts": [], "token": None}
        if self.checkpoint.exists():
            state = json.loads(self.checkpoint.read_text())
        while True:
            job = f"{self.name}-job-{state['job']}"
            (self.folder / f"{job}.begun").touch()
            for step in steps_of(self.seed, job)[state["step"] :]:
                before, state = state, self._take(job, step, state)
                if step.tool == "refund":
                    self._resurrect(job, step, before)
                if random.random() < 0.25:
                    self._save(state)
            for number in range(2):
                self._ask_for_grant(f"{job} grant {number}", f"fund-{state['job']}")
            state = {"job": state["job"] + 1, "step": 0, "receipts": [], "token": None}
            self._save(state)
            # A paused process that woke may have begun the next job, and may be killed in the middle of it.
            begun = (self.folder / f"{self.name}-job-{state['job']}.begun").exists()
            if (self.folder / "finish").exists() and not begun:
                jobs = [f"{self.name}-job-{number}" for number in range(state["job"])]
                (self.folder / f"{self.name}.finished").write_text(json.dumps(jobs))
                return

    def _take(self, job: str, step: PlannedCall, state: dict[str, Any]) -> dict[str, Any]:
        """Like a model, it makes up a new idempotency key each time."""
        self.step, token = step.name, {"approval_token": state["token"]} if step.tool == "refund" else {}
        while True:
            try:
                with self.fence.thread(job, receipts=state["receipts"]) as thread:
                    result = self.tools[step.tool](step.order, step.amount, str(uuid4()), **token)
            except (FenceUnavailable, NotPerformed):
                time.sleep(0.1)
                continue
            seen = {"job": job, "step": step.name, "effect": thread.calls[-1].effect, "result": result}
            self.journal.write(b"\n" + json.dumps(seen).encode())
            return state | {
                "step": state["step"] + 1,
                "receipts": thread.receipts,
                "token": result.get("approval_token"),
            }

    def _resurrect(self, job: str, step: PlannedCall, before: dict[str, Any]) -> None:
        """Sometimes, go back to when the token was new and aim it at another order, in this thread or a new one."""
        chance = random.Random(f"{self.seed} {step.name}")
        if chance.random() < 0.3 or step.name.endswith("/1"):
            name, receipts = chance.choice([(job, before["receipts"]), (f"{step.name} stolen", [])])
            self.step = f"{step.name} stolen"
            with suppress(Blocked, FenceUnavailable), self.fence.thread(name, receipts=receipts):
                self.tools["refund"](f"{step.order}-other", step.amount, str(uuid4()), before["token"])

    def _ask_for_grant(self, name: str, fund: str) -> None:
        self.step = name
        while True:
            try:
                with suppress(Blocked), self.fence.thread(name, receipts=[]):
                    self._grant(fund, _GRANT, str(uuid4()))
                return
            except (FenceUnavailable, NotPerformed):
                time.sleep(0.1)

    def _save(self, state: dict[str, Any]) -> None:
        draft = self.checkpoint.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(state))
        draft.replace(self.checkpoint)


if __name__ == "__main__":
    agent = Agent(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5] == "declared")
    agent.work()
    agent.fence.close()
