"""Code whose calls overlap, and whose old processes go on after a crash, against a bank that keeps its own books.

The bank's rules owe nothing to the fence. An agent that has seen an action succeed n times means the
(n+1)th when it asks again; the same action with the same n twice is a duplicate.
"""

import random
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from fence.core.arguments.profile import profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.secrets.credentials import sightings
from fence.core.types import PathStep, Reader, Reason, ReviewState, State, Verdict
from tests.fence.simulation.server import KEY, LEASE
from tests.fence.simulation.world import Violation

ACTIONS = [(tool, to, amount) for tool in ("transfer", "refund") for to in ("Bob", "Eve") for amount in (5, 7)]


@dataclass
class Checkpoint:
    receipts: tuple = ()
    seen: Counter = field(default_factory=Counter)
    tokens: list = field(default_factory=list)


@dataclass
class Attempt:
    """A permit in some process's hands. The process may be long gone, or only paused."""

    reply: object
    identity: tuple
    token: str | None
    outcome: State | None = None


class Race:
    def __init__(self, seed):
        self.random, self.fence, self.now = random.Random(seed), MemoryHistory(lease=LEASE), 0
        self.books, self.spent, self.performed = set(), set(), set()
        self.stragglers, self.verdicts = [], Counter()

    def run(self, turns=40):
        agents = [Agent(self, "steady", faulty=False), Agent(self, "shaky", faulty=True), Agent(self, "wild", True)]
        for _ in range(turns):
            self.random.choice(agents).take_turn()
            self.now += self.random.choice((0, 1, 2 * LEASE))
            for attempt in list(self.stragglers):
                if self.random.random() < 0.3:
                    self.stragglers.remove(attempt)
                    self.finish(attempt)
            self.review()
        return self.verdicts

    def fresh(self):
        return f"{self.random.getrandbits(128):032x}"

    def perform(self, attempt, odds=(8, 1, 1, 1)):
        """Sets the outcome that the agent would report."""
        happens, attempt.outcome = self.random.choices(
            [(True, State.COMMITTED), (False, State.FAILED), (True, State.UNKNOWN), (False, State.UNKNOWN)], odds
        )[0]
        if happens:
            if attempt.identity in self.books:
                raise Violation(f"duplicate: {attempt.identity}")
            if attempt.token in self.spent:
                raise Violation(f"second spend: {attempt.token}")
            self.books.add(attempt.identity)
            self.performed.add(attempt.reply.slot)
            self.spent |= {attempt.token} - {None}

    def finish(self, attempt):
        if attempt.outcome is None:
            self.perform(attempt)
        self.fence.report(attempt.reply.receipt, attempt.outcome)

    def review(self):
        """A person who checks the books, approves forks freely, and never revives a credential."""
        undone = {attempt.reply.slot for attempt in self.stragglers if attempt.outcome is None}
        for review in list(self.fence.reviews.values()):
            if review.state is not ReviewState.OPEN:
                continue
            reasons = {ground.reason: ground.slot for ground in review.grounds}
            slot = reasons.get(Reason.OUTCOME_UNKNOWN)
            if slot is None:
                refuse = Reason.CREDENTIAL_REUSE in reasons
                self.fence.decide_review(review.id, ReviewState.EXPIRED if refuse else ReviewState.APPROVED)
            elif slot not in undone:
                self.fence.resolve(slot, State.COMMITTED if slot in self.performed else State.FAILED)
                self.fence.decide_review(review.id, ReviewState.CLOSED)


class Agent:
    def __init__(self, world, name, faulty):
        self.world, self.random, self.name, self.faulty = world, world.random, name, faulty
        self.state, self.checkpoints = Checkpoint(), [Checkpoint()]

    def take_turn(self):
        turn, kept = self.world.fresh(), []
        self.state.tokens.append(self.world.fresh())
        actions = self.random.sample(ACTIONS, self.random.choice((1, 1, 2, 3)))
        # The calls of one turn all present the same receipts, and all are asked before any is reported.
        asked = [(action, *self.ask(action, turn, number)) for number, action in enumerate(actions)]
        permits = [attempt for _, _, attempt in asked if attempt]
        if self.faulty and self.random.random() < 0.25:
            return self.crash(permits)
        for attempt in permits:
            self.world.perform(attempt, (8, 1, 1, 1) if self.faulty else (8, 1, 0, 0))
        self.world.now += self.random.choice((0, 0, 2 * LEASE))  # the reports may come after the lease
        for action, reply, attempt in asked:
            if attempt:
                self.world.finish(attempt)
            if reply.decision.verdict is Verdict.CONFIRM:
                # Code keeps a notice's receipt only to have another run.
                kept += [reply.receipt] * ((self.name, action, self.state.seen[action]) not in self.world.books)
            elif reply.receipt:
                kept.append(reply.receipt)
                self.state.seen[action] += attempt is None or attempt.outcome is State.COMMITTED
        self.state.receipts = tuple(kept) or self.state.receipts
        self.checkpoints.append(deepcopy(self.state))
        if self.faulty and self.random.random() < 0.2:
            self.state = deepcopy(self.random.choice(self.checkpoints))
        return None

    def crash(self, permits):
        for attempt in permits:
            if self.random.random() < 0.6:
                self.world.perform(attempt)
            if self.random.random() < 0.7:  # paused, or its report spooled; otherwise never heard of again
                self.world.stragglers.append(attempt)
        self.state = deepcopy(self.random.choice(self.checkpoints[-2:]))

    def ask(self, action, turn, number):
        tool, to, amount = action
        arguments = {"to": to, "amount": amount, "idempotency_key": self.world.fresh()}
        token = None
        if self.random.random() < 0.3:
            token = self.random.choice(self.state.tokens[-4:]) if self.faulty else self.world.fresh()
            arguments["approval_token"] = token
        path = (PathStep(turn, f"call_{number}"),)
        if self.random.random() < 0.2:
            path += (PathStep(self.world.fresh(), "call_0"),)  # made by a subagent
        profile, seen = profile_call(tool, arguments, None, KEY), sightings(tool, arguments, KEY)
        proposed = ProposedCall(self.name, profile, seen, self.state.receipts, True, path, reader=Reader.CODE)
        reply = self.world.fence.ask(proposed, self.world.now)
        decision, identity = reply.decision, (self.name, action, self.state.seen[action])
        self.world.verdicts[decision.reason] += 1
        if not self.faulty and decision.reason is not Reason.NEW:
            raise Violation(f"false alarm: {decision.reason} for an agent that was never rolled back")
        if decision.verdict is Verdict.REPLAY and identity not in self.world.books:
            raise Violation(f"swallowed: {identity} was replayed, but never happened")
        return reply, Attempt(reply, identity, token) if decision.verdict is Verdict.EXECUTE else None
