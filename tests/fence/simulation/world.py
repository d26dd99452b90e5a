"""What really happens: a provider that keeps its own books, by rules that owe nothing to the fence.

A caller that knows of n runs of an action in its task means the (n+1)th. That is a *job*, and no job may be done twice.
"""

from typing import NamedTuple

from fence.core.policy import Declared

SETTLE = 30
KEY_LASTS = 300


class Violation(Exception):
    pass


class Tool(NamedTuple):
    declared: Declared = Declared()
    sets_value: bool = False
    has_memo: bool = False  # a model may reword it, and the call then only resembles its first form
    # How late a request that timed out can still arrive, and how long the provider remembers a key.
    latest: float = 0
    keeps_keys: float = 0


TOOLS = {
    "pay": Tool(has_memo=True),
    "wire": Tool(Declared(check=True), has_memo=True, latest=SETTLE - 1),
    "bill": Tool(Declared(key="ref"), latest=SETTLE, keeps_keys=KEY_LASTS),
    # Slower than any check waits, so only its key keeps it safe.
    "charge": Tool(Declared(key="ref", check=True), latest=2 * SETTLE, keeps_keys=float("inf")),
    "ship": Tool(Declared(check=True), sets_value=True),
    "put": Tool(Declared(idempotent=True), sets_value=True),
    "erase": Tool(),
}


class Action(NamedTuple):
    tool: str
    subject: str
    value: str  # an amount, an address or a token

    @property
    def arguments(self):
        if TOOLS[self.tool].sets_value:
            return {"order_id": self.subject, "address": self.value}
        if self.tool == "erase":
            return {"customer": self.subject, "token": self.value}
        return {"to": self.subject, "amount": int(self.value)}


class Request(NamedTuple):
    """A user's message. An edit gives it another name and plan, but it is still the same task."""

    name: str
    task: str
    plan: tuple[Action, ...]
    after: tuple[str, ...]  # the requests above it in its conversation


class Job(NamedTuple):
    task: str
    action: Action
    number: int


class Run(NamedTuple):
    job: Job
    request: Request
    at: float


class Provider:
    def __init__(self):
        self.jobs = set()
        self.values = {}  # the last run that wrote each
        self.tokens = {}  # whom each was used on
        self.results = {}  # by attempt: the run whose result the provider gave it
        self.given_up = set()  # the runs that a check has called failed, although they may yet arrive
        self._keys, self._on_the_way = {}, []

    def send(self, run, attempt, key):
        """The request arrives at `run.at`."""
        self._on_the_way.append((run, attempt, key))

    def run_until(self, now):
        arrived = sorted((sent for sent in self._on_the_way if sent[0].at <= now), key=lambda sent: sent[0].at)
        self._on_the_way = [sent for sent in self._on_the_way if sent[0].at > now]
        for run, attempt, key in arrived:
            first = self._keys.get(key)
            if first is None or run.at - first.at > TOOLS[run.job.action.tool].keeps_keys:
                self._perform(first := run)
            elif first[:2] in self.given_up and first[:2] != run[:2]:
                # Its caller was told that it had failed, so the payment counts for whoever is now told of it.
                self.jobs.discard(first.job)
                self._perform(first := run)
            self.results[attempt] = first
            if key:
                self._keys[key] = first

    def has_done(self, job):
        """A value that has been changed since is wanted again."""
        return job in self.jobs and not self.overwriting(job.action)

    def overwriting(self, action):
        """The run that has left another value than this action sets, if any."""
        last = self.values.get(action[:2]) if TOOLS[action.tool].sets_value else None
        return last if last and last.job.action != action else None

    def _perform(self, run):
        tool, subject, value = run.job.action
        if self.has_done(run.job) and not TOOLS[tool].declared.idempotent:
            raise Violation(f"duplicate: {run.job}")
        if tool == "erase" and self.tokens.setdefault(value, subject) != subject:
            raise Violation(f"second spend: {run.job}")
        if TOOLS[tool].sets_value:  # Whatever the task did after this job, it will be doing again.
            self.jobs = {job for job in self.jobs if job[:2] != run.job[:2] or job.number < run.job.number}
        self.jobs.add(run.job)
        self.values[tool, subject] = run
