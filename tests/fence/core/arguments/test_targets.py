"""Fields that may name a call's target, and fields that policy names in a large call."""

import base64
import json

import pytest

from fence.core import limits
from fence.core.arguments.compare import FOR_APPROVALS, FOR_DENIALS, FOR_FORGOTTEN, Likeness, compare
from fence.core.arguments.folding import Unreadable
from fence.core.arguments.profile import (
    Profile,
    business_key,
    has_same_idempotency_key,
    profile_call,
)
from fence.core.policy import ToolPolicy
from fence.core.secrets.credentials import collides_by_chance, credentials

KEY = bytes(range(32))
SAME, DIFFERENT, UNSURE = Likeness.SAME, Likeness.DIFFERENT, Likeness.UNSURE
ONE, TWO = "0d9c3f6e-52b1-4c1e-9a57-3f0e8d21b7aa", "c41b07d2-9e88-4f03-b6d4-71a5c2e09f13"
NO_RULES = ToolPolicy()


def stored(arguments, rules=NO_RULES, schema=None):
    return Profile.loads(profile_call("act", arguments, schema, KEY, rules).dumps())


def changed(name, old, new, *, description=None, overlook=frozenset(), rules=NO_RULES):
    schema = description and {"properties": {name: {"description": description}}}
    one, other = (stored({"app": "A-1", name: value}, rules, schema) for value in (old, new))
    found = {compare(*pair, rules, overlook=overlook).likeness for pair in ((one, other), (other, one))}
    return found.pop() if len(found) == 1 else found


def jwt(**claims):
    parts = ({"alg": "RS256"}, claims)
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + ".sig"


@pytest.mark.parametrize(
    ("name", "description", "same_under"),
    [
        ("token", None, [FOR_FORGOTTEN, FOR_DENIALS]),
        ("token", "What the notification service gave the app.", [FOR_DENIALS]),
        ("access_token", None, [FOR_APPROVALS, FOR_DENIALS]),
        ("session_token", None, [FOR_DENIALS]),
        ("old_password", None, [FOR_DENIALS]),
        ("approval_token", None, [frozenset(), FOR_FORGOTTEN, FOR_APPROVALS, FOR_DENIALS]),
        ("api_key", None, [frozenset(), FOR_FORGOTTEN, FOR_APPROVALS, FOR_DENIALS]),
    ],
)
def test_another_token_is_unsure_unless_its_kind_is_overlooked(name, description, same_under):
    for overlook in (frozenset(), FOR_FORGOTTEN, FOR_APPROVALS, FOR_DENIALS):
        expected = SAME if overlook in same_under else UNSURE
        assert changed(name, ONE, TWO, description=description, overlook=overlook) is expected


def test_a_token_that_policy_gives_a_role_is_not_a_guess():
    assert changed("session_token", ONE, TWO, rules=ToolPolicy(reusable=("session_token",))) is SAME


def test_a_refreshed_jwt_is_the_same_only_for_the_same_issuer_and_subject():
    first = jwt(iss="idp", sub="u-1", exp=1)
    assert changed("Authorization", f"Bearer {first}", f"Bearer {jwt(iss='idp', sub='u-1', exp=2)}") is SAME
    assert changed("access_token", first, jwt(iss="idp", sub="u-2", exp=2)) is UNSURE
    assert changed("access_token", first, jwt(iss="other", sub="u-1", exp=2)) is UNSURE
    assert changed("access_token", jwt(exp=1000), jwt(exp=2000)) is UNSURE


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("https://example.org/Hook", "example.org/Hook", UNSURE),
        ("http://www.example.org", "www.example.org", UNSURE),
        ("mailto:kim@example.org", "kim@example.org", UNSURE),
        ("https://example.org/a", "https://example.org/a", SAME),
        ("https://example.org/a", "https://example.org/A", DIFFERENT),
        ("https://example.org/a", "example.org/b", DIFFERENT),
        ("s3://logs/a", "logs/a", UNSURE),
        ("git+ssh://example.org/a", "example.org/a", UNSURE),
        ("s3://logs/a", "s3://logs/b", DIFFERENT),
    ],
)
def test_an_address_with_and_without_its_scheme_is_unsure(old, new, expected):
    assert changed("address", old, new) is expected


@pytest.mark.parametrize("count", [0, 390, 396, 397, 398, 5_000])
def test_a_long_list_does_not_hide_the_fields_that_policy_names(count):
    rules = ToolPolicy(unique_by=("order.id",), single_use=("order.voucher",), volatile=("order.batch",))
    order = {"id": "O-1", "voucher": "V-77", "batch": "b1", **dict.fromkeys("abcdefghijkl", 1)}
    small, large = stored({"order": order}, rules), stored({"items": list(range(count)), "order": order}, rules)

    assert business_key(large, rules) == business_key(small, rules) is not None
    assert credentials(large, rules) == credentials(small, rules) != ()
    retry = stored({"items": list(range(count)), "order": order | {"batch": "b2"}}, rules)
    assert compare(large, retry, rules).likeness is SAME


def test_a_key_that_is_a_whole_object_is_the_same_beside_a_long_list():
    rules, order = ToolPolicy(unique_by=("order",)), dict.fromkeys("abcdefghijkl", 1)
    keys = {business_key(stored({"items": list(range(n)), "order": order}, rules), rules) for n in (1, 395, 900)}
    assert len(keys) == 1 and None not in keys


def test_a_named_field_is_found_among_very_many_arguments():
    rules, named = ToolPolicy(unique_by=("the_order_number",)), {"the_order_number": 7}
    many = {f"k{number}": number for number in range(900)}
    assert business_key(stored(many | named, rules), rules) == business_key(stored(named, rules), rules) is not None


def test_a_call_is_refused_if_a_rule_that_stops_calls_cannot_be_read():
    arguments = {"items": [{"code": number} for number in range(limits.NAMED_FIELDS)]}
    with pytest.raises(Unreadable, match="items"):
        stored(arguments, ToolPolicy(single_use=("items.code",)))
    assert stored(arguments, ToolPolicy(volatile=("items.code",))).fields


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("idempotency_key", None, True),
        ("ClientToken", None, True),
        ("mark", "Idempotency key for this request.", True),
        ("trace_id", None, False),
        ("ref", None, False),
    ],
)
def test_only_an_idempotency_key_marks_a_retry(name, description, expected):
    schema = description and {"properties": {name: {"description": description}}}
    one, other = (stored({"to": "Bob", name: value}, schema=schema) for value in (ONE, TWO))
    assert has_same_idempotency_key(one, one) is expected
    assert not has_same_idempotency_key(one, other)


def test_only_a_short_guessed_code_collides_by_chance():
    assert collides_by_chance(stored({"otp": "482913"}), NO_RULES, "otp")
    assert not collides_by_chance(stored({"otp": "482913007"}), NO_RULES, "otp")
    assert not collides_by_chance(stored({"otp": "48A913"}), NO_RULES, "otp")
    assert not collides_by_chance(stored({"otp": "482913"}), ToolPolicy(single_use=("otp",)), "otp")
