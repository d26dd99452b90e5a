"""Declared errors, idempotent tools and keys that the fence fills."""

import time
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from acrfence import ConfigurationError, Held
from acrfence._protocol import running
from acrfence._protocol.admitting import admit
from acrfence._protocol.call import Call
from acrfence._protocol.steps import follow
from tests.client.world import bank, raising, step

pytestmark = pytest.mark.usefixtures("one_job")


class Refusal(Exception):
    def __init__(self, status):
        super().__init__(f"status {status} for ann@example.com")
        self.status_code = status


@pytest.mark.parametrize(
    ("options", "error", "state"),
    [
        ({}, Refusal(402), "unknown"),
        ({"not_performed": (KeyError, Refusal)}, Refusal(500), "failed"),
        ({"not_performed": TimeoutError}, TimeoutError(), "failed"),
        ({"not_performed": KeyError}, ValueError(), "unknown"),
        ({"errors": "refusals"}, Refusal(429), "failed"),
        ({"errors": "refusals"}, ConnectionRefusedError(), "failed"),
        ({"errors": "refusals"}, Refusal(409), "unknown"),
        ({"errors": "failed"}, ValueError(), "failed"),
        ({"errors": "failed"}, TimeoutError(), "unknown"),
        ({"errors": "failed"}, Refusal(503), "unknown"),
    ],
)
def test_only_a_declared_error_lets_the_call_run_again(world, fence, options, error, state):
    pay, _ = bank(fence, raising(error), **options)
    with pytest.raises(type(error)):
        step(fence, pay, "Bob")
    assert world.states() == [state]


def test_a_tool_s_own_options_come_before_the_latest_matching_declaration(world, fence):
    fence.declare("pay*", errors="failed", not_performed=(KeyError,))
    fence.declare("pay_?", errors="refusals")
    for name, options, error in [
        ("pay", {}, ValueError()),
        ("pay_b", {}, ValueError()),
        ("pay_c", {"errors": "failed"}, ValueError()),
        ("pay_d", {}, KeyError()),
        ("repay", {}, KeyError()),
    ]:
        with pytest.raises(type(error)), fence.thread(name, receipts=[]):
            bank(fence, raising(error), name=name, **options)[0]("Bob")
    assert world.states() == ["failed", "unknown", "failed", "failed", "unknown"]


@pytest.mark.parametrize("messages", [True, False])
def test_the_text_of_an_error_can_be_left_out_of_its_cause(world, relay, messages):
    pay, _ = bank(world.fence(relay.url, error_messages=messages), raising(Refusal(402)))
    with pytest.raises(Refusal):
        pay("Bob")
    text = {"message": "status 402 for ann@example.com"} if messages else {}
    assert relay.bodies("outcome")[0]["cause"] == {"type": "Refusal", "status": 402, "writes": {}, **text}


def test_an_idempotent_tool_sets_a_value_back_in_a_blind_thread(fence):
    states = []
    set_state = fence.tool(lambda state: states.append(state), name="set_state", idempotent=True)
    for state in ("open", "closed", "open"):
        set_state(state)
    assert states == ["open", "closed", "open"]


def test_the_key_is_one_for_each_effect_whatever_the_caller_wrote(world, fence):
    keys, before = [], raising(TimeoutError())

    @fence.tool(key="reference")
    def pay(to: str, reference: str) -> int:
        keys.append(reference)
        before()
        return len(keys)

    with fence.thread("job", receipts=[], request="m1", on_repeat="run"):
        with pytest.raises(TimeoutError):
            pay("Bob", "mine")
        pay("Bob", reference="another")  # A safe retry.
        pay("Bob", reference="a third")  # A deliberate repeat.
        pay("Bob")
    assert keys[0] == keys[1]
    assert len({*keys, "mine", "another", "a third"}) == 6
    assert (world.states(), world.reviews()) == (["committed"] * 3, [])


def keyed_bank(fence, *errors, **options):
    """A `pay` whose provider pays once for each key, and its books by key."""
    books, before = {}, raising(*errors)

    @fence.tool(key="reference", **options)
    def pay(to: str, reference: str = "") -> str:
        books.setdefault(reference, to)
        before()
        return "paid"

    return pay, books


def test_a_caller_that_repeats_its_own_key_is_no_worse_off_than_with_no_fence(fence):
    pay, books = keyed_bank(fence)
    with fence.thread("job", receipts=[], request="m1", on_repeat="run"):
        pay("Bob", "order-7"), pay("Bob", "order-7")
        assert len(books) == 1
        pay("Bob", "order-8")
    assert len(books) == 2


def test_a_key_that_the_provider_has_forgotten_makes_no_retry_safe(fence):
    pay, books = keyed_bank(fence, TimeoutError(), key_lasts=1)
    with fence.thread("job", receipts=[], request="m1"):
        with pytest.raises(TimeoutError):
            pay("Bob")
        books.clear()
        time.sleep(1.1)
        with pytest.raises(Held) as held:
            pay("Bob")
    assert (held.value.reason, books) == ("outcome_unknown", {})


def test_a_safe_retry_never_takes_the_place_of_a_correction(fence):
    reasons = []

    @fence.tool(key="key", errors="refusals")
    def refund(charge: str, reason: str, key: str = "") -> None:
        reasons.append(reason)
        if reason != "duplicate":
            raise Refusal(400)

    with fence.thread("job", receipts=[], request="m1"):
        with pytest.raises(Refusal):
            refund("ch_1", "Duplicate")
        refund("ch_1", "duplicate")
    assert reasons == ["Duplicate", "duplicate"]


@pytest.mark.parametrize("options", [{"errors": "refusals"}, {"not_performed": HTTPError}])
def test_a_refusal_after_a_redirect_is_no_failure(fence, relay, options):
    relay.faults = {"orders": [(303, {"Location": "/orders/1"}, b"")], "poll": [(404, {}, b"")]}
    order = fence.tool(lambda: urlopen(f"{relay.url}/orders", b"x").read(), name="order", **options)
    with fence.thread("job", receipts=[]):
        with pytest.raises(HTTPError) as refused:
            order()
        refused.value.close()
        with pytest.raises(Held):
            order()
    assert relay.kinds().count("orders") == 1


def test_a_tool_that_made_its_lost_write_into_text_is_not_repeated(fence, relay):
    relay.faults["orders"] = ["lose request"]

    @fence.tool
    def order() -> str:
        try:
            return urlopen(f"{relay.url}/orders", b"x").read()
        except OSError:
            return "Could not order."

    with fence.thread("job", receipts=[], request="m1") as thread:
        assert order() == "Could not order."
    with fence.thread("job", receipts=thread.receipts, request="m1"), pytest.raises(Held) as held:
        order()
    assert (held.value.reason, relay.kinds()) == ("outcome_unknown", ["orders"])


def test_a_key_reaches_open_ended_arguments_and_callers_of_the_client(fence):
    fence.declare("pay*", key="idempotency_key")
    [(name, key)] = fence.tool(lambda to, **more: more, name="pay")("Bob").items()
    assert (name, len(key) > 15) == ("idempotency_key", True)
    verdict = follow(admit(fence._client, Call("other", "pay2", {"to": "Bob", "idempotency_key": "mine"})))
    assert verdict.arguments == {"to": "Bob", "idempotency_key": verdict.key}
    assert verdict.key not in (None, "mine", key)
    follow(fence._client.report(verdict, "failed"))


def test_in_observe_mode_the_caller_s_key_stays_and_a_missing_one_is_made_up(world, fence):
    world.observe()
    pay = fence.tool(lambda to, key: key, name="pay", key="key")
    assert pay("Bob", "mine") == "mine"
    assert len({pay("Bob"), pay("Bob"), None}) == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"key": "idempotency"}, "'idempotency', which pay does not take"),
        ({"private": ["ssn"]}, "'ssn', which pay does not take"),
        ({"key": 5}, "name of a parameter"),
        ({"errors": "refusal"}, "'refusals', 'failed' or 'unknown'"),
        ({"idempotent": "yes"}, "True or False"),
        ({"not_performed": (ValueError(),)}, "exception classes"),
        ({"check": "look_up"}, "one argument is an Attempt"),
        ({"check": lambda to, amount: None}, "one argument is an Attempt"),
        ({"check": lambda self, attempt: None}, "not a method"),
        ({"settle": float("nan")}, "number of seconds"),
        ({"key_lasts": "1 day"}, "key_lasts= must be a number of seconds"),
        ({"on_repeat": "skip"}, "'confirm', 'replay' or 'run'"),
        ({"timeout": 0}, "positive"),
        ({"retry_safe": True}, "retry_safe= is not an option"),
    ],
)
def test_a_wrong_option_fails_at_decoration(fence, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        bank(fence, **options)


def test_a_declared_key_that_the_tool_does_not_take_runs_nothing(world, fence):
    fence.declare("*", key="reference")
    pay, paid = bank(fence)
    with pytest.raises(ConfigurationError, match="'reference', which it does not take"):
        pay("Bob")
    with pytest.raises(ConfigurationError, match="'reference', which it does not take"):
        follow(admit(fence._client, Call("job", "send", {"to": "Bob"}, schema={"properties": {"to": {}}})))
    assert (paid, world.states()) == ([], [])


@pytest.mark.parametrize(("errors", "verdict"), [(None, "confirm"), ("unknown", "hold")])
def test_errors_unknown_keeps_a_model_from_clearing_the_tool_s_own_error(fence, errors, verdict):
    fence.declare("pay", errors=errors)
    client, call = fence._client, Call("job", "pay", {"to": "Bob"}, reader="model")
    with pytest.raises(ValueError, match="invalid literal"):
        follow(running.perform(client, follow(client.ask(call)), lambda: int("declined")))
    assert follow(client.ask(call)).kind == verdict
