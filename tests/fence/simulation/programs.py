"""Code, whose positions and receipts are kept by the SDK's own `Thread`."""

from acrfence._errors import AlreadyDone
from acrfence._thread import Thread
from fence.core.types import Reason
from tests.fence.simulation.conversations import ERRORS, WINDOW, Conversation, Told


class Code(Conversation):
    """It saves its receipts with each step, and names its requests."""

    habits = frozenset(ERRORS) | {
        "give up", "crash", "long outage", "late report", "cancel", "edit", "restore", "steal a token", "new block",
        "framework's retry", "another order",
    }  # fmt: skip
    keeps_receipts = names_requests = True

    def begin_run(self):
        request = self.state.request.name if self.names_requests else None
        receipts = self.state.receipts if self.keeps_receipts else None
        self.thread = Thread(None, "job", receipts, request=request)

    def step(self, steps):
        if self.does("new block", 0.5):
            self.begin_run()
        job = self.job(steps[-1] if self.counts["crash"] and self.does("another order", 0.5) else steps[0])
        told = self.call_tool(job)
        while told.insists:
            told = self.call_tool(job)
        if told.done and self.does("framework's retry"):  # The step fails after its call, and starts again.
            self.call_tool(job)
        self.update(told=(*self.state.told, told), receipts=tuple(self.thread.receipts))

    def call_tool(self, job):
        scope = self.thread._scope
        verdict, told = self.call(scope.enter(job.action.tool, job.action.arguments), job)
        returned = verdict.kind == "replay" or verdict.outcome == "committed"
        if verdict.outcome == "committed" and self.does("cancel", 0.08):
            returned, told = False, self.after_error(int(verdict.effect), job)
        scope.leave(verdict, None, returned)
        if told.insists:
            scope.acknowledge(AlreadyDone("", effects=verdict.effects, receipt=verdict.receipt))
        return told

    def is_expected_when_all_is_well(self, decision):
        return decision.reason in (Reason.NEW, Reason.REPEAT)

    def has_strayed(self):
        return self.counts["another order"] or super().has_strayed()

    def read_notice(self, reply, job):
        """Code that is told only of runs which it has counted goes on, as it did before it was restored."""
        told = super().read_notice(reply, job)
        counted = {run for each in self.knowledge() for run in each.runs}
        if told.done and counted.issuperset(told.runs) and job not in {run.job for run in told.runs if run}:
            return Told(job.action, insists=True, value=reply.receipt)
        return told


class CodeWithoutRequests(Code):
    """Only `window` tells its next job from a retry after an error, so its jobs are further apart than that."""

    habits = Code.habits - {"edit", "restore"}
    names_requests = False

    def needs_a_person(self, ground, job):
        """Nothing shows that the token of a replay is used again in the same job."""
        told_of = ground.reason is Reason.CREDENTIAL_REUSE and self.counts["crash"]
        return told_of or super().needs_a_person(ground, job)

    def open(self, request, at):
        """Whatever it has forgotten looks like its present job's. So it only goes back in that job, and redoes it."""
        super().open(request, at)
        del self.starts[:-1]

    def go_back(self, checkpoint):
        super().go_back(checkpoint)
        self.answer()

    def pause(self):
        return WINDOW + 1


class BlindCode(Code):
    """It keeps no receipts, so it answers a request in one block, and starts again from its first step."""

    habits = Code.habits - {"long outage", "late report", "edit", "restore", "steal a token", "new block"}
    keeps_receipts = False

    def restore(self, checkpoint):
        self.state = self.starts[-1]


class BlindCodeThatDeclaresRestores(BlindCode):
    habits = BlindCode.habits | {"long outage", "edit", "restore", "steal a token"}

    def restore(self, checkpoint):
        self.state = next(each for each in self.starts if each.request == checkpoint.request)
        self.server.history.restore("job", since=self.state.at)
