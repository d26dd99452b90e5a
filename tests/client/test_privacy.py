"""Arguments that are sent only as a digest still match, and never reach the fence."""

import html
import json
from decimal import Decimal
from urllib.parse import quote_plus

import pytest

from acrfence import ConfigurationError, Happened, Held
from acrfence._protocol import privacy
from tests.client.world import bank, step

KEY = "a secret of the customer's own, 32+"
SSN = "078-05-1120"


def sent(relay):
    return b"".join(body for _, body in relay.requests)


@pytest.mark.parametrize("name", ["ssn", "note", "id", "reference", "request_id"])
def test_a_private_argument_matches_as_itself_under_any_name(world, name):
    fence, runs = world.fence(digest_key=KEY), []
    enrol = fence.tool(lambda plan, **who: runs.append(who[name]), name="enrol", private=name)
    for _ in range(2):
        with fence.thread("job", receipts=[]):
            enrol("gold", **{name: SSN})
    with fence.thread("job", receipts=[]), pytest.raises(Held):
        enrol("gold", **{name: "219-09-9999"})
    assert runs == [SSN]


def test_a_result_that_quotes_a_private_argument_is_stored_without_it_and_replayed_whole(world, relay):
    fence = world.fence(relay.url, digest_key=KEY)

    @fence.tool(private=["person"])
    def enrol(person: dict, plan: str) -> dict:
        return {"text": f"Enrolled {person['ssn']}.", person["ssn"]: [person["name"]]}

    results = [step(fence, enrol, {"ssn": SSN, "name": "Ann Example"}, "gold") for _ in range(2)]
    assert results == [{"text": f"Enrolled {SSN}.", SSN: ["Ann Example"]}] * 2
    assert world.states() == ["committed"]
    assert (SSN.encode() in sent(relay), b"Ann Ex" in sent(relay), b"gold" in sent(relay)) == (False, False, True)


@pytest.mark.parametrize("recovery", ["check", "safe retry"])
def test_a_check_and_a_safe_retry_get_the_real_value_and_an_error_s_text_stays_at_home(world, relay, recovery):
    fence, seen = world.fence(relay.url, digest_key=KEY), []
    options = {"check": lambda attempt: Happened(attempt.arguments["ssn"])} if recovery == "check" else {"key": "key"}

    @fence.tool(private=["ssn"], **options)
    def enrol(ssn: str, key: str = "") -> str:
        seen.append(ssn)
        if len(seen) == 1:
            raise TimeoutError(f"no answer for {ssn.replace('-', '')}")
        return ssn

    with pytest.raises(TimeoutError):
        step(fence, enrol, SSN)
    assert (step(fence, enrol, SSN), set(seen)) == (SSN, {SSN})
    assert (SSN.encode() in sent(relay), b"078051120" in sent(relay)) == (False, False)


def test_without_a_good_digest_key_nothing_is_sent(world, relay):
    pay, paid = bank(fence := world.fence(relay.url), private="to")
    with pytest.raises(ConfigurationError, match="ACRFENCE_DIGEST_KEY"):
        step(fence, pay, "Bob")
    assert (paid, relay.requests) == ([], [])
    with pytest.raises(ConfigurationError, match="at least 32"):
        world.fence(digest_key="short")


def test_a_digest_depends_on_the_key_and_the_value_but_not_on_how_it_is_written():
    one = privacy.digest(b"k", {"a": 5, "b": [0.5]})
    assert one == privacy.digest(b"k", {"b": [Decimal("0.50")], "a": 5.0})
    others = [privacy.digest(b"j", {"a": 5, "b": [0.5]}), privacy.digest(b"k", {"a": "5", "b": [0.5]})]
    assert one not in others


@pytest.mark.parametrize(
    "quoted",
    [
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        repr,
        quote_plus,
        lambda text: html.escape(json.dumps(text)),
    ],
)
def test_a_private_value_is_hidden_inside_escapes_and_comes_back_as_it_was_written(quoted):
    arguments = {"person": {"name": 'Zoë "Z" O\'Canary/\n', "number": 78051120}}
    result = [f"Enrolled {quoted(arguments['person']['name'])} as 78051120.", 78051120, 7]
    stored = privacy.Private(b"k", ["person"], arguments).hide(result)

    assert ("Canary" in str(stored), "78051120" in str(stored), stored[2]) == (False, False, 7)
    assert privacy.Private(b"k", ["person"], arguments).restore(stored) == result
