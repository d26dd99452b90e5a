"""A user's requests, answered by one kind of caller while tools fail, processes crash and the user goes back.

The caller, in `models.py` or `programs.py`, knows only what it has been told. Once a notice tells it of an earlier run,
it judges rightly whether it wants another, unless it is one that retries by reflex. A person reads the books.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from fence.core import limits, outcomes
from fence.core.outcomes import Cause
from fence.core.types import Reason, ReviewState, State, Verdict
from tests.fence.simulation.server import LEASE, Server
from tests.fence.simulation.world import KEY_LASTS, SETTLE, TOOLS, Action, Job, Provider, Request, Run, Violation

WINDOW = limits.WINDOW_SECONDS
# Each way in which a tool's run can go wrong, with the cause that is reported.
ERRORS = {
    "lost": Cause("ReadTimeout", uncertain=True, writes={"lost": 1}),
    "bug": Cause("KeyError", bug=True, writes={"accepted": 1}),
    "own error": Cause("CardDeclined", status=402, writes={"refused": 1}),
    "error as text": None,
}


class Crash(Exception):
    pass


class Told(NamedTuple):
    """What a caller made of one call."""

    action: Action
    done: bool = False  # it counts the action as done
    over: bool = False  # it goes on to its next step
    insists: bool = False  # it will make the call again, past the notice
    value: str = ""  # the notice's `acrfence_repeat`
    attempt: int | None = None  # the effect that gave it no result
    runs: tuple[Run, ...] = ()  # what it has learnt of


@dataclass(frozen=True)
class Checkpoint:
    request: Request | None = None
    at: float = 0
    receipts: tuple[str, ...] = ()
    told: tuple[Told, ...] = ()


class Conversation:
    """`habits` are what may go wrong. Subclasses give `step`, which makes the next call or calls of the plan."""

    habits = frozenset()
    state = Checkpoint()
    by_reflex = False

    def __init__(self, seed, habits=None):
        self.random, self.counts, self.names = random.Random(seed), Counter(), map(str, count(1))
        if habits is None:  # With few habits, each gets the chance to build on another.
            share = self.random.choice((0.15, 0.3, 0.6, 1))
            habits = [habit for habit in sorted(self.habits) if self.random.random() < share]
        self.habits = self.habits & set(habits)
        self.server, self.provider, self.now = Server(), Provider(), 0
        self.tools = self.random.sample(sorted(TOOLS), self.random.choice((1, 1, 2)))
        self.starts, self.went_back, self.notices, self.forks = [], False, Counter(), {}
        self.runs, self.errors, self.late_reports, self.log = {}, {}, [], []

    def run(self, requests=6):
        try:
            for _ in range(requests):
                self.wait(self.pause())
                self.next_request()
                self.answer()
            self.wait(WINDOW)
        except Violation as violation:
            violation.add_note("\n".join(self.log))
            raise
        return self.counts

    def does(self, habit, odds=0.2):
        if happens := habit in self.habits and self.random.random() < odds:
            self.counts[habit] += 1
            self.log.append(f"  {habit}")
        return happens

    def pause(self):
        return self.random.choice((1, 1, KEY_LASTS + 1, WINDOW + 1))

    def wait(self, seconds):
        self.now += seconds
        self.provider.run_until(self.now)

    def update(self, **changes):
        self.state = replace(self.state, **changes)

    # The user and the application

    def next_request(self):
        start = self.random.choice(self.starts) if self.starts else None
        spent = [each for each in start.request.plan if each.value in self.provider.tokens] if start else []
        if spent and self.does("steal a token", 0.5):
            self.go_back(start)
            effects = len(self.runs)
            if self.random.random() < 0.5:
                self.answer()
            # A token that the agent has used again itself is its own once more.
            self.arrive((spent[0]._replace(subject="Mallory"),) if len(self.runs) == effects else None)
        elif start and self.does("restore"):
            self.go_back(start)
        elif start and self.does("edit"):
            self.go_back(start)
            old = start.request
            self.open(old._replace(name=next(self.names), plan=self.plan(old.task)), start.at)
        else:
            self.arrive()

    def arrive(self, plan=None):
        name, last = next(self.names), self.state.request
        self.open(Request(name, name, plan or self.plan(name), (*last.after, last.name) if last else ()), self.now)

    def open(self, request, at):
        self.update(request=request, told=(), at=at)
        self.starts.append(self.state)

    def plan(self, task):
        """Up to four steps, of which two at most are the same."""
        actions = [action for tool in self.tools for action in _actions(tool, task)]
        return tuple(self.random.sample(actions * 2, self.random.randint(1, 4)))

    def go_back(self, checkpoint):
        self.went_back = True
        self.restore(checkpoint)

    def restore(self, checkpoint):
        self.state = checkpoint

    def answer(self):
        self.log.append(f"{self.state.request}")
        saved = [self.state]
        self.begin_run()
        while steps := self.steps_left():
            try:
                self.step(steps)
                saved.append(replace(self.state, at=self.now))
            except Crash:
                del saved[self.random.randint(1, len(saved)) :]
                self.restore(saved[-1])
                self.wait(WINDOW if self.does("long outage") else 1)
                self.begin_run()
        self.deliver_reports()

    def deliver_reports(self):
        while self.late_reports:
            self.server.report(self.late_reports.pop())

    def begin_run(self):
        pass

    # The caller

    def knowledge(self):
        """What the caller knows of its calls in this request."""
        return self.state.told

    def steps_left(self):
        over, left = Counter(told.action for told in self.knowledge() if told.over), []
        for action in self.state.request.plan:
            over[action] -= 1
            left += [action] * (over[action] < 0)
        return left

    def job(self, action):
        known = sum(told.done for told in self.knowledge() if told.action == action)
        return Job(self.state.request.task, action, known)

    def value_for(self, action):
        """The value of the notice that the caller has decided to go past, if any."""
        last = [told for told in self.knowledge() if told.action == action][-1:]
        return last[0].value if last and last[0].insists else ""

    def call(self, call, job):
        """Take one call through the fence, as the SDK does. Gives its last verdict, and what the caller makes of it."""
        if len(self.log) > 1000:
            raise Violation(f"needless hold: {job} is never done")
        for _ in range(12):
            self.wait(1)
            reply, verdict = self.server.ask(call, self.now)
            decision = reply.decision
            self.counts[f"{decision.verdict} {decision.reason}"] += 1
            self.log.append(f"  {self.now}: {job} {call.repeat or ''} {call.view} -> {verdict}")
            if not self.habits - {"trim", "lose receipts"} and not self.is_expected_when_all_is_well(decision):
                raise Violation(f"needless {decision.verdict}: nothing has gone wrong")
            if decision.verdict is Verdict.WAIT:
                self.wait(LEASE)
            elif decision.to_check:
                self.check(decision.to_check.slot)
            elif reply.review:
                if not self.review(reply, job):
                    return verdict, Told(job.action, done=self.provider.has_done(job), over=True)
            elif decision.verdict is Verdict.CONFIRM:
                return verdict, self.read_notice(reply, job)
            elif decision.verdict is Verdict.EXECUTE and not self.perform(reply, verdict, job):
                return verdict, self.after_error(reply.slot, job)
            elif not decision.settles:
                self.confirm_success(reply.slot, job)
                return verdict, Told(job.action, done=True, over=True, runs=(self.provider.results[reply.slot],))
        raise Violation(f"needless hold: {job} is never answered")

    def after_error(self, slot, job):
        return Told(job.action, over=self.does("give up", 0.4), attempt=slot)

    def is_expected_when_all_is_well(self, decision):
        return decision.reason is Reason.NEW

    def read_notice(self, reply, job):
        self.notices[self.state.request.name, job.action] += 1
        if self.by_reflex:
            return Told(job.action)
        if reply.decision.reason is Reason.DOUBT:
            doubted = (slot for slot in reply.decision.notice.slots if self.server.effects[slot].state is State.UNKNOWN)
            if any(slot in self.provider.results for slot in doubted):
                return Told(job.action, over=True)
        if self.provider.has_done(job):
            runs = tuple(map(self.provider.results.get, reply.decision.notice.slots))
            return Told(job.action, done=True, over=True, runs=runs)
        return Told(job.action, insists=True, value=reply.receipt)

    def confirm_success(self, slot, job):
        """The caller has been given this effect's result as its own, with no notice."""
        run, tool = self.provider.results.get(slot), TOOLS[job.action.tool]
        if run is None or not (run.request == self.state.request or tool.declared.idempotent):
            raise Violation(f"swallowed: {job} was answered with a result from outside its request")
        if not tool.sets_value and job not in self.provider.jobs:
            raise Violation(f"swallowed: {job} was answered with an earlier job's result")
        if (last := self.provider.overwriting(job.action)) is None:
            return
        # Only a caller that has yet to come to the change may be told of a value that has been changed.
        if any(last in told.runs for told in self.knowledge()) or tool.declared.idempotent or self.is_forked_over(slot):
            raise Violation(f"swallowed: {job} was answered with a value that has been changed")

    def is_forked_over(self, slot):
        return any(slot in left and fork in self.provider.results for fork, left in self.forks.items())

    # The tool

    def perform(self, reply, verdict, job):
        """Whether the tool gave its caller a success."""
        effect, tool = self.server.effects[reply.slot], TOOLS[job.action.tool]
        # A safe retry sends the first attempt's request again.
        if reply.decision.reason is Reason.APPROVED:
            self.forks[reply.slot] = {ground.slot for ground in reply.decision.grounds}
        own = Run(job, self.state.request, self.now)
        first = self.runs.setdefault(reply.slot, own)
        run = own if tool.declared.idempotent else first
        error = self.errors[reply.slot] = next((name for name in ERRORS if self.does(name, 0.08)), None)
        crashes = self.does("crash", 0.07)
        delays = (0, tool.latest, None) if crashes or error in ("lost", "error as text") else (0,)
        if error == "own error":  # One in four has acted all the same, in a way that the SDK cannot watch.
            delays = (0, None, None, None)
        if (delay := self.random.choice(delays)) is not None:
            self.provider.send(run._replace(at=self.now + delay), reply.slot, effect.filled_key)
        self.wait(0)
        if crashes:
            self.errors[reply.slot] = "crash"
            raise Crash
        verdict.outcome = "unknown" if ERRORS.get(error) else "committed"
        if not (error or verdict.settles) and self.does("late report", 0.15):
            verdict.success_unreported = True
            self.late_reports.append(reply)
        else:
            self.server.report(reply, self.cause_of(error), lost_write=error == "error as text")
        if self.does("crash", 0.1):
            raise Crash
        return error is None

    def cause_of(self, error):
        return ERRORS.get(error)

    def check(self, slot):
        """The provider is asked again once a slow request has had its time."""
        if slot not in self.provider.results:
            self.wait(outcomes.settles_in(self.server.effects[slot].lease_until, SETTLE, self.now))
        self.settle(slot, "check")

    def settle(self, slot, by):
        happened = slot in self.provider.results
        self.counts[f"{by}: {'happened' if happened else 'did not happen'}"] += 1
        if not happened:
            self.provider.given_up.add(self.runs[slot][:2])
        self.server.history.resolve(slot, State.COMMITTED if happened else State.FAILED, may_land=not happened)

    # The person

    def review(self, reply, job):
        """Whether the call is to be made again. Forks are approved freely, and no token is ever revived."""
        history, grounds = self.server.history, reply.decision.grounds
        if not any(self.needs_a_person(ground, job) for ground in grounds):
            raise Violation(f"needless hold: {grounds}")
        effects = [history.effects[ground.slot] for ground in grounds if ground.reason is not Reason.FORK]
        if grounds[0].reason is Reason.CREDENTIAL_REUSE:
            return self.close(reply, again=False)
        if doubted := [effect for effect in effects if effect.state_at(self.now) is State.UNKNOWN]:
            self.wait(max(tool.latest for tool in TOOLS.values()))
            for effect in doubted:
                self.settle(effect.slot, "person")
            return self.close(reply, again=True)
        if effects and self.provider.has_done(job):
            return self.close(reply, again=False)
        history.decide_review(reply.review, ReviewState.APPROVED)
        return True

    def close(self, reply, *, again):
        self.server.history.decide_review(reply.review, ReviewState.CLOSED)
        return again

    def needs_a_person(self, ground, job):
        effect = self.server.effects[ground.slot]
        if ground.reason is Reason.CREDENTIAL_REUSE:
            return job.action.subject == "Mallory" or self.went_back or bool(self.forks)
        if ground.reason is Reason.FORK:
            return self.went_back or self.has_strayed()
        if self.notices[self.state.request.name, job.action] >= 2:
            return True
        declared = TOOLS[effect.tool].declared
        if effect.state_at(self.now) is not State.UNKNOWN or declared.check:
            return False
        if declared.idempotent:
            return self.went_back
        if declared.key:
            return self.now - effect.started > KEY_LASTS or effect.attempts > 3
        return not (self.errors[effect.slot] == "own error" and self.sees_the_error_of(effect))

    def has_strayed(self):
        """Whether a caller that is redoing its work may be taking other steps than before."""
        habits = ["give up", "cancel", "filter", "summary", "two at once", "framework's retry"]
        habits += [*ERRORS] * ("put" in self.tools)  # An idempotent tool's retry is an effect of its own.
        return self.counts["crash"] + self.counts["regenerate"] > 0 and any(self.counts[habit] for habit in habits)

    def sees_the_error_of(self, effect):
        """Only a model is trusted to judge one."""
        return False


def _actions(tool, task):
    if TOOLS[tool].sets_value:
        return [Action(tool, "O-1", address) for address in ("Oak", "Elm")]
    if tool == "erase":  # The user gives a token for each customer.
        return [Action(tool, name, f"granted{name}Q7x9Zk2Lw8Vb") for name in (f"Ann{task}", f"Ben{task}")]
    return [Action(tool, name, "5") for name in ("Bob", "Eve")]
