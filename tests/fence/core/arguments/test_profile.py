import random
from decimal import Decimal

import pytest

from fence.core import jsontext, limits
from fence.core.arguments.compare import FieldRole, Likeness, compare, field_roles, leaves
from fence.core.arguments.profile import Profile, anchors, business_key, profile_call
from fence.core.arguments.traits import Trait
from fence.core.policy import ROLE_LISTS, ToolPolicy
from fence.core.secrets.credentials import credentials, sightings
from fence.core.secrets.masking import mask_arguments, mask_value, without_credentials

KEY = bytes(range(32))
NAMES = ["to", "amount", "ref", "token", "body", "otp", "name", "value", "items", "a.b", "", "\x00\ud800", "password"]
VALUES = [
    *(None, True, "", [], {}, 5, "5", "5.0", Decimal("5.00"), 123456, "true", "v2", "USDC", "a1b2c3d4", "b2c3d4e5"),
    *("Big red hat", "big red hat.", "a@x.io", "b@x.io", "Bearer tok_0123456789abcdef", "\x00\udfff" * 10, " "),
]
SCHEMAS = [{"type": "number"}, {"type": "boolean"}, {"default": 5}, {"description": "Idempotency key"}, {"enum": [1]}]


def any_value(rng, depth=0):
    roll = rng.random()
    if depth < 2 and roll < 0.12:
        return [any_value(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    return any_arguments(rng, depth + 1) if depth < 2 and roll < 0.24 else rng.choice(VALUES)


def any_arguments(rng, depth=0):
    return {name: any_value(rng, depth) for name in rng.sample(NAMES, rng.randint(1, 4))}


def any_cases(count):
    """Pairs of calls that differ in one place, each with a schema of its own, and a policy."""
    rng = random.Random(7)
    for _ in range(count):
        old = any_arguments(rng)
        new = {**old, rng.choice([*old, rng.choice(NAMES)]): any_value(rng)}
        schemas = [{"properties": {name: rng.choice(SCHEMAS) for name in rng.sample(NAMES, 3)}} for _ in "ab"]
        lists = {role: (rng.choice(NAMES[:9]),) for role in (*ROLE_LISTS, "unique_by") if rng.random() < 0.3}
        profiles = [profile_call("act", call, schema, KEY) for call, schema in zip((old, new), schemas, strict=True)]
        yield old, *profiles, ToolPolicy(**lists)


@pytest.fixture(scope="module")
def cases():
    return list(any_cases(2500))


def test_calls_whose_anchors_disagree_are_different(cases):
    met = 0
    for _, recorded, proposed, rules in cases:
        old, new = anchors(recorded), anchors(proposed, rules)
        assert new.keys() <= anchors(proposed).keys()
        if any(old[path].gist != new[path].gist for path in old.keys() & new.keys()):
            met += 1
            assert compare(recorded, proposed, rules).likeness is Likeness.DIFFERENT
    assert met > 100


def test_a_changed_intent_field_means_different_unless_it_is_only_respelt(cases):
    for _, recorded, proposed, rules in cases:
        found = compare(recorded, proposed, rules)
        for path in (d.path for d in found.differences if d.role is FieldRole.INTENT and d.change == "changed"):
            respelt = recorded.fields[path].gist == proposed.fields[path].gist
            assert found.likeness is Likeness.DIFFERENT or (respelt and found.likeness is Likeness.UNSURE)
        assert compare(proposed, recorded, rules).likeness is found.likeness


def test_a_stored_profile_is_the_same_as_its_call(cases):
    for _, profile, _, rules in cases:
        stored = Profile.loads(profile.dumps())
        assert (stored, stored.digest) == (profile, profile.digest)
        assert compare(stored, profile, rules).likeness is Likeness.SAME


def test_a_call_sights_its_own_credentials_under_any_policy(cases):
    met = 0
    for arguments, profile, _, rules in cases:
        own = {credential.fingerprint for credential in credentials(profile, rules)}
        met += len(own)
        assert own <= sightings("act", arguments, KEY).keys()
    assert met > 100


def test_every_credential_is_masked_and_left_out(cases):
    for arguments, profile, _, rules in cases:
        shown = dict(leaves(mask_arguments("act", arguments, profile, rules, KEY, ())))
        kept = dict(leaves(without_credentials(arguments, profile, rules)))
        assert shown.keys() == field_roles(profile, rules).keys()
        assert jsontext.dumps(mask_value(arguments, KEY, ()))
        for credential in credentials(profile, rules):
            assert shown[credential.path] == f"[secret:{credential.fingerprint[:8]}]"
            assert kept.get(credential.path) is None


def test_a_profile_holds_no_value_and_depends_on_the_key():
    arguments = {"to": "Roberta", "body": "Quarterly figures", "seen": {"9f8e7d6c5b4a39281706f5e4": True}}
    profile = profile_call("act", arguments, None, KEY)
    assert not any(word in profile.dumps().lower() for word in (b"roberta", b"quar", b"9f8e7d6c"))
    assert profile.digest != profile_call("act", arguments, None, bytes(32)).digest


def test_the_digest_covers_fields_that_a_comparison_ignores():
    calls = [{"nonce": 1, "body": "Hi"}, {"nonce": 2, "body": "Hi"}, {"nonce": 1, "body": "hi"}]
    assert len({profile_call("act", call, None, KEY).digest for call in calls}) == 3


def test_the_stored_format_is_frozen():
    arguments = {"amount": 5, "memo": "May rent.", "otp": "123456"}
    stored = bytes.fromhex(
        "01030000007061790600000000080000100000616d6f756e740f60961fd7733bd503a8bdc215d07d9fcd3448c7a40741680a"
        "479844535986fe04000000040010001006006d656d6fb8103ed2ef72bbba980fb211c2bfebff9f10a1ac71fdc2fc04c085ae"
        "20318deefe41741b70ce810783fa55904f7573a51f219d77fdc103000000070000001000006f74702b75c6b40a40d5bd9b95"
        "7c850c5229691d99ff3d038030912a5dedb5b16d0b44"
    )
    profile = profile_call("pay", arguments, None, KEY)
    second = b"\x02" + stored[1:131] + b"\x40" + stored[132:]
    assert profile.dumps().hex() == (
        "0303000000706179060000000008000010000000616d6f756e740f60961fd7733bd503a8bdc215d07d9fcd3448c7a4074168"
        "0a479844535986fe0400000004001000101000006d656d6fb8103ed2ef72bbba980fb211c2bfebff9f10a1ac71fdc2fc04c0"
        "85ae20318deefe41741b70ce810783fa55904f7573a51f219d1c0074c98977fdc18cfe1e14d3030000000740000010000000"
        "6f74702b75c6b40a40d5bd9b957c850c5229691d99ff3d038030912a5dedb5b16d0b44"
    )
    for old in (stored, second):
        assert Profile.loads(old).dumps() == old
        assert compare(Profile.loads(old), profile, ToolPolicy()).likeness is Likeness.SAME
    assert [Profile.loads(old).fields["otp"].trait for old in (stored, second)] == [
        Trait.NONE,
        profile.fields["otp"].trait,
    ]


@pytest.mark.parametrize("damage", [lambda data: b"\x04" + data[1:], lambda data: data[:-1], lambda data: data[:10]])
def test_a_profile_of_another_format_or_cut_short_is_refused(damage):
    with pytest.raises(ValueError, match="profile"):
        Profile.loads(damage(profile_call("act", {"n": 1}, None, KEY).dumps()))


def deep(key):
    value = {f"leaf{n}": n for n in range(300)}
    for _ in range(limits.NESTING_DEPTH - 2):
        value = {key: value}
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"body": "word " * 200_000, "k" * 100_000: 1},
        lambda: {"rows": [{"id": n, "token": f"tok_{n:020}"} for n in range(10_000)]},
        lambda: {f"key{n}": n for n in range(10_000)},
        lambda: deep("k" * 64),
    ],
)
def test_a_profile_stays_small(make):
    assert len(profile_call("act", make(), None, KEY).dumps()) < 150_000


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"properties": {"a": {"$ref": "#/$defs/x"}}, "$defs": {"x": {"anyOf": [{"$ref": "#/$defs/x"}] * 1000}}},
        {"properties": [], "allOf": 5, "$ref": 7},
        {"properties": {"a": {"items": [True], "description": 5}, "b": {"type": [{}], "default": [], "enum": 0}}},
    ],
)
def test_a_malformed_or_cyclic_schema_says_nothing(schema):
    arguments = {"a": [1, {"a": 2}], "b": "x"}
    assert profile_call("act", arguments, schema, KEY) == profile_call("act", arguments, None, KEY)


def key_of(arguments, *unique_by, tool="act"):
    return business_key(profile_call(tool, arguments, None, KEY), ToolPolicy(unique_by=unique_by))


def test_a_business_key_is_the_tool_and_its_named_fields():
    key = key_of({"order": {"id": 7}, "line": 1, "amount": 5}, "order.id", "line")
    assert key == key_of({"order": {"id": "7"}, "line": 1, "amount": 6}, "line", "order.id")
    assert key != key_of({"order": {"id": 1}, "line": 7}, "order.id", "line")
    assert key != key_of({"order": {"id": 7}, "line": 1}, "order.id", "line", tool="other")


@pytest.mark.parametrize("arguments", [{"a": 1}, {"a": 1, "b": None}, {"a": 1, "b": ""}, {"a": 1, "b": []}])
def test_a_missing_or_empty_field_means_no_business_key(arguments):
    assert key_of(arguments, "a", "b") is None
    assert key_of(arguments) is None
