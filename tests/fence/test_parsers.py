"""Each of our parsers either accepts its input or refuses it with its own error, and accepts no forgery."""

import json
from base64 import urlsafe_b64decode
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import strategies as st

from acrfence._audit import Untrue, bundle, notes
from fence.api.authentication import verify_attestation
from fence.core import jsontext
from fence.core.arguments import paths
from fence.core.arguments.compare import Likeness, compare
from fence.core.arguments.policy_paths import place, policy_role
from fence.core.arguments.profile import Profile, anchors, business_key, profile_call
from fence.core.arguments.roles import Kind
from fence.core.arguments.walk import leaves
from fence.core.policy import ROLE_LISTS, SETTINGS, InvalidPolicy, Policy, ToolPolicy
from fence.core.proofs import signed_note as signing
from fence.core.secrets.credentials import pieces_in
from fence.core.secrets.masking import mask_arguments, mask_value, secrets_in, without_credentials
from fence.errors import Refused
from fence.policy_text import read_policy, write_policy
from fence.vault import Vault
from tests.support.fuzzing import awkward, fuzz, mutated, names, objects, spliced, values
from tests.support.wire import Admin, b64

KEY = bytes(32)
JSON_PIECES = [b"[" * 2000, b"NaN", b"1e99999999999999999999", b"\\ud800", b'"', b",", b"null", b"-1", b"{}", b"\xff"]
field_paths = spliced("a", "to", ".", "[", "]", "*", "[*]", "[0]", '["', '"]', "\\", "0", "[]", "token")
rules = st.builds(
    ToolPolicy, **dict.fromkeys((*ROLE_LISTS, "unique_by"), st.lists(names | field_paths, max_size=1).map(tuple))
)


@fuzz(150, values, st.data())
def test_strict_json_keeps_every_value_and_agrees_with_the_standard_parser(value, data):
    text = jsontext.dumps(value)
    assert jsontext.dumps(jsontext.loads(text)) == text
    altered = data.draw(mutated(text, JSON_PIECES))
    with suppress(jsontext.InvalidJson):
        assert jsontext.loads(altered) == json.loads(altered.decode(), parse_float=Decimal)


def test_an_attestation_is_accepted_only_as_it_was_signed(db):
    agent = Admin.of_new_tenant().agent()
    part = st.sampled_from(["alg", "typ", "kid", "crit", "iat", "htm", "htu", "body_sha256"])

    def accepted(authorization):
        try:
            return str(verify_attestation(authorization, "POST", "/x", b"{}").agent_id) == agent.id
        except Refused as refusal:
            assert refusal.status == 401
            return False

    @fuzz(150, part, values, st.data())
    def attempt(name, value, data):
        good = agent.attest("POST", "/x", b"{}")
        altered = data.draw(mutated(good.encode(), [b".", b"=", b" "])).decode("latin-1")
        assert accepted(good)
        assert not accepted(altered) or altered[12:].strip() == good[12:]
        header, claims = (json.loads(urlsafe_b64decode(text + "==")) for text in good[12:].split(".")[:2])
        (claims if name in claims else header)[name] = value
        signed = ".".join(b64(jsontext.dumps(members)) for members in (header, claims))
        assert not accepted(f"Attestation {signed}.{b64(agent.key.sign(signed.encode()))}")

    attempt()


@fuzz(200, awkward, st.data())
def test_only_the_very_receipt_that_was_issued_opens(noise, data):
    vault, agent, answer = Vault(KEY), UUID(int=1), UUID(int=2)
    receipt = vault.receipt(agent, answer)
    for text in (data.draw(mutated(receipt.encode(), [b"=", b"\n", b"A"])).decode("latin-1"), receipt + noise, noise):
        assert vault.read_receipt(agent, text) == (answer if text == receipt else None)


POLICY = {"tools": {"pay*": {"volatile": ["ref", "a[*].b"], "window": 60, "retry_safe": True, "forks": "deny"}}}
POLICY_PIECES = [
    "&a ",
    "*a",
    "!!binary ",
    "!!python/name:x ",
    "<<: ",
    "? ",
    "- ",
    "\n",
    "\t",
    "---\n",
    "[[",
    "{",
    "#",
    "'",
]
POLICY_PIECES += ["2025-13-45", "0x", "1e999", "inf", "\\U99999999", "\\ud800", '"', "\x85", "%YAML 9.9\n", "9" * 5000]


@fuzz(300, st.sampled_from(["yaml", "toml", "json"]), st.sampled_from(["yaml", "toml", "json", None, None]), st.data())
def test_policy_text_is_read_or_refused_with_its_line(written_as, read_as, data):
    original = write_policy(POLICY, written_as).encode()
    text = data.draw(mutated(original, [piece.encode() for piece in POLICY_PIECES])).decode(errors="surrogateescape")
    for format in (written_as, read_as):
        try:
            document = read_policy(text, format)
        except Refused as refusal:
            assert (refusal.status, str(refusal)[:5]) == (400, "Line ")
        else:
            assert read_policy(write_policy(document, written_as), written_as) == document


@fuzz(150, names, st.dictionaries(st.sampled_from(SETTINGS), values | st.lists(field_paths), max_size=2), names)
def test_a_policy_document_is_usable_or_refused(glob, settings, tool):
    with suppress(InvalidPolicy):
        policy = Policy.parse({"tools": {glob: settings}})
        assert policy.for_tool(tool) in (policy.for_tool(glob), ToolPolicy())
        assert policy.for_tool(glob).read_only == settings.get("read_only", False)
        assert Policy.parse(policy.document()) == policy


@fuzz(150, objects, field_paths)
def test_every_field_has_a_printable_path_that_names_it_and_any_pattern_can_be_tried_on_it(arguments, pattern):
    keys, indexes, length = paths.precision(pattern)
    assert keys + indexes <= length
    for path, _ in leaves(arguments):
        assert path.isprintable()
        assert policy_role(ToolPolicy(text=(path,)), path) == (Kind.TEXT, True, False)
        found = place(ToolPolicy(unique_by=(pattern,)), path)
        assert found.role.in_key == paths.covers(pattern, path)
        assert not (found.inside and found.role.in_key)


@fuzz(150, objects, objects, st.none() | objects, rules)
def test_any_call_can_be_profiled_stored_compared_and_masked(arguments, other, schema, rules):
    schema = schema and {"properties": dict.fromkeys(arguments, schema), **schema}
    profile, second = (profile_call("tool", each, schema, KEY) for each in (arguments, arguments | other))
    assert Profile.loads(profile.dumps()) == profile
    assert compare(profile, profile, rules).likeness is Likeness.SAME
    comparison = compare(profile, second, rules)
    assert comparison.likeness is Likeness.SAME or comparison.differences
    known = {*pieces_in(arguments, KEY), *secrets_in(other, KEY)}
    shown = [mask_arguments("tool", arguments, profile, rules, KEY, known), mask_value(other, KEY, known)]
    derived = [without_credentials(arguments, profile, rules), [*anchors(profile, rules)], business_key(profile, rules)]
    assert jsontext.dumps(shown + derived).isascii()


@fuzz(150, st.data())
def test_a_damaged_profile_is_a_value_error_or_a_profile_that_can_be_stored_again(data):
    stored = profile_call("pay", {"to": "Bob", "memo": "for the rent", "rows": [1, 2]}, None, KEY).dumps()
    try:
        profile = Profile.loads(data.draw(mutated(stored)))
    except ValueError:
        return
    assert Profile.loads(profile.dumps()) == profile


@fuzz(300, st.data())
def test_an_altered_note_or_key_never_vouches_for_anything_else(data):
    private = Ed25519PrivateKey.from_private_bytes(KEY)
    signer = signing.Signer("acrfence/t", private.public_key().public_bytes_raw(), private.sign)
    key, pieces = notes.Key.parse(signer.verifier_key), [b"\n", b"\n\n", "\N{EM DASH} ".encode(), b"+", b"="]
    note = data.draw(mutated(signing.checkpoint(signer, 7, KEY).encode(), pieces))
    with suppress(Untrue):
        assert notes.open_checkpoint(note.decode(errors="surrogateescape"), [key]) == notes.Checkpoint(7, KEY)
    with suppress(Untrue):
        assert notes.Key.parse(data.draw(mutated(key.text.encode(), pieces)).decode(errors="surrogateescape")) == key


def test_the_verifier_refuses_every_bundle_that_says_something_else(db):
    owner = Admin.of_new_tenant()
    owner.agent().do("pay", {"to": "Bob"}, result={"payment": 1})
    trusted = [notes.Key.parse(owner.get("/ledger/key")["key"])]
    lines = owner.send("GET", "/export").body.splitlines(keepends=True)
    assert bundle.verify(lines, trusted).header["size"] == len(lines) - 2

    @fuzz(200, st.integers(0, len(lines) - 1), st.data())
    def attempt(number, data):
        members = json.loads(lines[number])
        changed = st.builds(lambda name, value: members | {name: value}, st.sampled_from(list(members)), values)
        line = data.draw(mutated(lines[number], JSON_PIECES) | changed.map(lambda new: jsontext.dumps(new) + b"\n"))
        with suppress(Untrue):
            bundle.verify([*lines[:number], line, *lines[number + 1 :]], trusted)
            assert json.loads(line) == members

    attempt()
    with pytest.raises(Untrue):
        bundle.verify(lines[:-1], trusted)
