"""A caller that follows the protocol, and time passing."""

from datetime import timedelta

from django.db.models import F

from fence.db.scope import acting_for
from fence.models import Effect


def agent(owner):
    return owner.agent()


def age(owner, **by):
    with acting_for(owner.tenant_id):
        Effect.objects.of(owner.tenant_id).update(started=F("started") - timedelta(**by))


class Model:
    """A model behind an adapter, which keeps each receipt and passes on any `acrfence_repeat`."""

    def __init__(self, agent):
        self.agent, self.request, self.holds = agent, "r1", []

    def ask(self, tool, arguments, repeat="", **options):
        at = {"request": self.request, "reader": "model"}
        answer = self.agent.ask(tool, arguments, holds=self.holds, at=at, repeat=repeat, **options)
        self.holds = [answer] if "receipt" in answer else self.holds
        return answer

    def do(self, *call, **options):
        answer = self.ask(*call, **options)
        self.agent.report(answer).ok()
        return answer

    def fail(self, tool, arguments, cause, **options):
        answer = self.ask(tool, arguments, **options)
        self.agent.report(answer, "unknown", error=True, cause=cause).ok()
        return answer
