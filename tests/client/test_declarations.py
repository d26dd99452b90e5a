"""Declared errors, idempotent tools and keys that the fence fills."""

import pytest

from acrfence import ConfigurationError, Held
from acrfence._protocol.admitting import admit
from acrfence._protocol.call import Call
from acrfence._protocol.steps import follow
from tests.client.world import bank, step


class Refusal(Exception):
    def __init__(self, status):
        super().__init__(f"status {status} for ann@example.com")
        self.status_code = status


def failing_once(error):
    errors = [error]

    def before():
        if errors:
            raise errors.pop()

    return before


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
    pay, _ = bank(fence, failing_once(error), **options)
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
            bank(fence, failing_once(error), name=name, **options)[0]("Bob")
    assert world.states() == ["failed", "unknown", "failed", "failed", "unknown"]


@pytest.mark.parametrize("messages", [True, False])
def test_the_text_of_an_error_can_be_left_out_of_its_cause(world, relay, messages):
    pay, _ = bank(world.fence(relay.url, error_messages=messages), failing_once(Refusal(402)))
    with pytest.raises(Refusal):
        pay("Bob")
    text = {"message": "status 402 for ann@example.com"} if messages else {}
    assert relay.bodies("outcome")[0]["cause"] == {"type": "Refusal", "status": 402, **text}


def test_an_idempotent_tool_sets_a_value_back_in_a_blind_thread(fence):
    states = []
    set_state = fence.tool(lambda state: states.append(state), name="set_state", idempotent=True)
    for state in ("open", "closed", "open"):
        set_state(state)
    assert states == ["open", "closed", "open"]


def test_a_value_that_is_set_back_in_another_request_is_not_answered_with_the_old_success(world, fence):
    world.policy(ship={"forks": "agent"})
    ship = fence.tool(lambda to: to, name="ship")
    step(fence, ship, "Oak", request="first")
    with fence.thread("job", receipts=[], request="edited") as thread:
        with pytest.raises(Held) as fork:
            ship("Elm")
        fence.fork(fork.value)
        ship("Elm")
    with fence.thread("job", receipts=thread.receipts, request="later"), pytest.raises(Held) as held:
        ship("Oak")
    assert held.value.reason == "superseded"


def test_the_key_is_one_for_each_effect_whatever_the_caller_wrote(world, fence):
    keys, before = [], failing_once(TimeoutError())

    @fence.tool(key="reference")
    def pay(to: str, reference: str) -> int:
        keys.append(reference)
        before()
        return len(keys)

    with fence.thread("job", receipts=[], request="m1"):
        with pytest.raises(TimeoutError):
            pay("Bob", "mine")
        pay("Bob", reference="another")  # A safe retry.
        pay("Bob", reference="another")  # A deliberate repeat.
        pay("Bob")
    assert keys[0] == keys[1]
    assert len({*keys, "mine", "another"}) == 5
    assert (world.states(), world.reviews()) == (["committed"] * 3, [])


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
        ({"errors": "refusal"}, "'refusals' or 'failed'"),
        ({"idempotent": "yes"}, "True or False"),
        ({"not_performed": (ValueError(),)}, "exception classes"),
        ({"check": "look_up"}, "one argument is an Attempt"),
        ({"check": lambda to, amount: None}, "one argument is an Attempt"),
        ({"check": lambda self, attempt: None}, "not a method"),
        ({"settle": float("nan")}, "number of seconds"),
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
