"""An edit from Bob to Eve against localstripe, with the agent's process killed at each step, and with replicas."""

import os
import signal
import traceback
from contextlib import suppress

import pytest
import stripe
from django.db.models.functions import Now

from acrfence import AlreadyDone, Done, Held
from acrfence._protocol.http import Http
from fence.db.scope import transaction_for
from fence.models import Effect
from tests.client.world import step

pytestmark = pytest.mark.filterwarnings("ignore:Bare functions are deprecated")

# What the process does after the approval, in order. It is killed just before one of them.
STEPS = ["/calls", "/undos", "refund", "/outcome", "/calls", "charge", "/outcome", "the end"]


class Payments:
    """localstripe ignores idempotency keys, so only the fence stands between a repeat and the books."""

    def __init__(self, world, port):
        self.world, self.passing = world, lambda point: None
        self.base = {"api": f"http://127.0.0.1:{port}"}
        api = self.api()
        token = api.tokens.create(
            {"card": {"number": "4242424242424242", "exp_month": 1, "exp_year": 2040, "cvc": "123"}}
        )
        self.customer = api.customers.create({"email": "ann@example.com", "source": token.id}).id
        self.pay("Bob")
        with pytest.raises(Held) as held:
            self.pay("Eve")
        world.decide(held.value.review, "approve", undo=True)

    def api(self):
        http = stripe.UrllibClient()  # It keeps no connection that a forked process would share.
        return stripe.StripeClient("sk_test_12345", base_addresses=self.base, http_client=http).v1

    def pay(self, payee):
        """One run of the agent, from a checkpoint that knows of no payment."""
        fence, api = self.world.fence(), self.api()

        @fence.tool
        def pay(to: str) -> str:
            self.passing("charge")
            return api.charges.create(
                {"customer": self.customer, "amount": 500, "currency": "usd", "metadata": {"to": to}}
            ).id

        @pay.undo
        def refund(done: Done) -> None:
            self.passing("refund")
            # Half, so that localstripe would have room for a second refund.
            api.refunds.create({"charge": done.result, "amount": 250}, {"idempotency_key": done.key})

        return step(fence, pay, payee)

    def books(self):
        """Each payee, and how many refunds their charge has."""
        charges = self.api().charges.list({"customer": self.customer, "limit": 100}).data
        return sorted((each.metadata["to"], len(self.api().refunds.list({"charge": each.id}).data)) for each in charges)

    def in_a_process(self, work):
        if (child := os.fork()) == 0:
            try:
                signal.alarm(100)
                work()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def settle_as_a_person_would(self):
        """Let the dead process's lease lapse, and say of what it left in doubt what the provider's books show."""
        tenant = self.world.admin.send("GET", "/tenant")["id"]
        with transaction_for(tenant):
            Effect.objects.of(tenant).filter(state="running").update(lease_until=Now())
        for effect in self.world.admin.send("GET", "/effects")["results"]:
            if effect["state"] == "unknown":
                with pytest.raises(Held):
                    self.pay("Eve")
                happened = ("Bob", 1) in self.books() if effect["undoes"] else ("Eve", 0) in self.books()
                said = {"outcome": "committed", "result": "ch_found"} if happened else {"outcome": "failed"}
                self.world.admin.send("POST", f"/effects/{effect['id']}/resolution", said)
        for review in self.world.reviews():
            if review["state"] == "open":
                self.world.decide(review["id"], "approve", undo=True)


@pytest.mark.parametrize("last", range(len(STEPS)), ids=[f"{at} before {name}" for at, name in enumerate(STEPS)])
def test_a_process_that_is_killed_at_any_step_refunds_bob_once_and_pays_eve_once(world, db, localstripe_port, last):
    payments = Payments(world, localstripe_port)

    def until_killed():
        steps, send = iter(enumerate(STEPS)), Http.send

        def passing(point):
            at, expected = next(steps)
            assert point.endswith(expected)
            if at == last:
                os.kill(os.getpid(), signal.SIGKILL)

        def sending(http, method, route, *more, **options):
            passing(route)
            return send(http, method, route, *more, **options)

        payments.passing, Http.send = passing, sending
        payments.pay("Eve")
        passing("the end")

    assert payments.in_a_process(until_killed)() == -signal.SIGKILL
    payments.settle_as_a_person_would()
    payments.pay("Eve")
    assert payments.books() == [("Bob", 1), ("Eve", 0)]
    # A person is needed only where the process died between a permit and its report.
    assert (len(world.reviews()) > 1) == (STEPS[last] in ("refund", "charge", "/outcome"))


def test_replicas_that_race_refund_bob_once_and_pay_eve_once(world, localstripe_port):
    payments, (gate, opener) = Payments(world, localstripe_port), os.pipe()

    def race():
        os.read(gate, 1)
        with suppress(AlreadyDone):
            payments.pay("Eve")

    replicas = [payments.in_a_process(race) for _ in range(2)]
    os.write(opener, b"go")
    assert [ended() for ended in replicas] == [0, 0]
    assert (payments.books(), len(world.reviews())) == ([("Bob", 1), ("Eve", 0)], 1)
    os.close(gate), os.close(opener)
