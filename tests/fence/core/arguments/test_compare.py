from decimal import Decimal

import pytest

from fence.core.arguments.compare import FOR_FORGOTTEN, Difference, FieldRole, Likeness, compare, field_roles, leaves
from fence.core.arguments.profile import Profile, action_digest, profile_call
from fence.core.policy import ToolPolicy

KEY = bytes(range(32))
SAME, DIFFERENT, UNSURE = Likeness.SAME, Likeness.DIFFERENT, Likeness.UNSURE
ONE, TWO = "0d9c3f6e-52b1-4c1e-9a57-3f0e8d21b7aa", "c41b07d2-9e88-4f03-b6d4-71a5c2e09f13"


def judge(old, new, *, tool="act", schema=None, quiet=False, **rules):
    recorded = Profile.loads(profile_call(tool, old, schema, KEY).dumps())
    proposed = profile_call(tool, new, schema, KEY)
    policy = ToolPolicy(**{name: tuple(paths) for name, paths in rules.items()})
    situation = {"quiet": quiet, "overlook": frozenset() if quiet else FOR_FORGOTTEN}
    found = compare(recorded, proposed, policy, **situation)
    assert compare(proposed, recorded, policy, **situation).likeness is found.likeness
    assert found.likeness is not SAME or action_digest(recorded, policy) == action_digest(proposed, policy)
    return found


def changed(name, old, new, **options):
    return judge({"account": "A-1", name: old}, {"account": "A-1", name: new}, **options).likeness


def described(name, description, **more):
    return {"properties": {name: {"description": description, **more}}}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("count", 5, Decimal("5.0")),
        ("count", 500, Decimal("5E+2")),
        ("count", 0, Decimal("-0.0")),
        ("count", 10**70, Decimal("1e70")),
        ("count", 5, "5"),
        ("amount", "5.50", Decimal("5.5")),
        ("payee", {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ("start_time", "2031-05-19 11:00", "2031-05-19T11:00:00"),
        ("due", "2031-05-19T11:00Z", "2031-05-19T11:00:00+00:00"),
        ("to", "kim@Example.COM", "kim@example.com"),
        ("cc", ["a@x.io", "b@x.io"], ["b@x.io", "a@x.io"]),
        ("cc", None, []),
        ("body", "See you  there.", "see you\nthere"),
        ("body", "One\\nKim\\'s two", "One\nKim's two!"),
        ("memo", "Caf\u00e9 bill", "cafe\u0301 bill"),
        ("event_name", "Spring planning", "Spring Planning"),
    ],
)
def test_spellings_of_one_value_are_the_same(name, old, new):
    assert changed(name, old, new) is SAME


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("post_id", 9007199254740993, 9007199254740992),
        ("amount", Decimal("1.000000000000000000000000000000001"), Decimal("1.000000000000000000000000000000002")),
        ("amount", Decimal("1e999999999"), Decimal("1e999999998")),
        ("amount", 5, -5),
        ("force", True, 1),
        ("force", False, "False"),
        ("query", "drop table a", "drop table a;"),
        ("due", "2031-05-19T11:00Z", "2031-05-19T11:00"),
        ("steps", ["stop", "start"], ["start", "stop"]),
        ("ids", [1], [1, 2]),
        ("ids", [1, None], [1]),
        ("items", [{"sku": "a"}], [{"sku": "a"}, {"sku": "b"}]),
        ("to", "bob", ["eve"]),
        ("to", "bob", {"id": "eve"}),
        ("filter", {"owner": None}, {"owner": "kim"}),
        ("ref", "v1", "v2"),
        ("ref", "unique-design-1", "guide-2"),
        ("ref", "20310101-0001", "20310101-0002"),
        ("ref", "31012031-0001", "31012031-0002"),
        ("ref", "INV-2031-001", "INV-2031-002"),
        ("request_id", 17, 18),
        ("request_ids", [ONE], [TWO]),
        ("token", "USDC", "DAI"),
        ("token", "0x" + "a1" * 20, "0x" + "b2" * 20),
        ("max_tokens", 100000, 200000),
        ("page_token", ONE, TWO),
        ("device_token", ONE, TWO),
        ("card", {"token": ONE}, {"token": TWO}),
        ("transaction_id", ONE, TWO),
        ("order_ref", ONE, TWO),
        ("message_id", ONE, TWO),
        ("original_idempotency_key", ONE, TWO),
        ("confirmation_code", "QX7PLM", "QX7PLN"),
        ("pin", 17, 18),
        ("content", "def f():\n    return a", "def f():\n        return a"),
        ("location", "eastus", "westus"),
        ("event_name", "Spring planning", "Autumn planning"),
        ("value", "a\x00\ud800", "a\x00\ud801"),
    ],
)
def test_intent_is_exact(name, old, new):
    assert changed(name, old, new) is DIFFERENT


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("zip", "01234", 1234),
        ("version", "1.10", "1.1"),
        ("to", "Bob", "bob"),
        ("command", "rm -r Logs", "rm -r logs"),
        ("newPassword", "Tr0ub4dor", "tr0ub4dor"),
        ("body", '{"role": "Admin"}', '{"role": "admin"}'),
        ("path", "/tmp/a", "/tmp/a "),
        ("amount", "1,500", 1500),
        ("amount", "$1500", "1,500.00"),
    ],
)
def test_values_that_differ_only_in_case_spaces_currency_or_a_numbers_form_resemble_each_other(name, old, new):
    assert changed(name, old, new) is UNSURE


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("idempotency_key", "k1", "k2"),
        ("IdempotencyKey", 1, 2),
        ("clientToken", "1", "2"),
        ("client-request-id", "1", "2"),
        ("nonce", 1, 2),
        ("headers", {"X-Request-ID": "1"}, {"X-Request-ID": "2"}),
        ("headers", [{"name": "Idempotency-Key", "value": "1"}], [{"name": "Idempotency-Key", "value": "2"}]),
        ("meta", {"traceId": "a", "ref": ONE}, {"traceId": "b", "ref": TWO}),
        ("legs", [{"amount": 1, "ref": ONE}], [{"amount": 1, "ref": TWO}]),
        ("ref", "a1b2c3d4", "uuid-1234567890"),
        ("ref", "e5f6g7h8", "12345678-1234"),
        ("request_id", "req_8f3a9c1d", ONE),
        ("api_key", "k1", "k2"),
        ("approvalToken", "a", "b"),
        ("token", "tok_" + ONE, "tok_" + TWO),
    ],
)
def test_volatile_fields_and_credentials_are_ignored_and_listed(name, old, new):
    found = judge({"account": "A-1", name: old}, {"account": "A-1", name: new})
    assert found.likeness is SAME
    assert found.ignored == tuple(difference.path for difference in found.differences) != ()


def test_another_bearer_token_may_be_another_account():
    assert judge(*({"account": "A-1", "auth": "Bearer " + token} for token in (ONE, TWO))).likeness is UNSURE


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("body", "The parcel left today.", "Your parcel has left."),
        ("body", "Pay 1 00", "Pay 100"),
        ("body", "Open bit.ly/aBc now", "Open bit.ly/abc now"),
        ("body", "Your code is aB3dE9x", "Your code is ab3de9x"),
        ("body", "Set DEBUG=True today", "Set debug=true today"),
        ("memo", "aGVsbG8+", "agvsbg8+"),
        ("memo", "Rent", None),
        ("currency", "EUR", ""),
        ("to", "bob", ["bob"]),
        ("value", "Quarterly review", "quarterly review"),
        ("ref", "v2", ONE),
        ("ref", "SKU12AB34CD56", "SKU12AB34CD57"),
        ("reference", "Invoice 12 for May", "May, invoice 12"),
        ("ref", "TXN-001", "TXN-002"),
        ("ref", "order_9f8e7d6c", "order_1a2b3c4d"),
        ("ref", "1a" * 20, "2b" * 20),
        ("customer", {"ref": ONE}, {"ref": TWO}),
        ("payment_reference", ONE, TWO),
        ("vault_token", ONE, TWO),
        ("authorization", "ch_" + ONE, "ch_" + TWO),
        ("password", "first-1", "second-2"),
    ],
)
def test_doubt_is_unsure(name, old, new):
    assert changed(name, old, new) is UNSURE


@pytest.mark.parametrize(
    ("tool", "name", "rest"),
    [
        ("act", "idempotency_key", {}),
        ("act", "token", {}),
        ("act", "ref", {"note": None}),
        ("approve", "request_id", {"comment": "Looks fine"}),
        ("act", "request_id", {"decision": "yes"}),
        ("escalate_request", "request_id", {"team": "ops"}),
        ("revoke_token", "token", {"user": "kim"}),
        ("notify", "token", {"body": "Your parcel left"}),
        ("charge", "token", {"amount": 5, "currency": "EUR"}),
    ],
)
def test_a_guessed_away_field_that_may_be_the_target_is_not_ignored(tool, name, rest):
    found = judge({name: ONE, **rest}, {name: TWO, **rest}, tool=tool)
    assert (found.likeness, found.ignored) == (UNSURE, ())


def test_policy_can_ignore_the_only_field():
    assert judge({"ref": ONE}, {"ref": TWO}, volatile=["ref"]).likeness is SAME


def test_a_commit_is_intent_beside_a_repository():
    assert judge({"repo": "r", "ref": "a1b2c3d4"}, {"repo": "r", "ref": "b2c3d4e5"}).likeness is DIFFERENT


@pytest.mark.parametrize(
    ("tool", "name"), [("update_password", "password"), ("rotate_api_key", "api_key"), ("put_secret", "value")]
)
def test_a_secret_that_the_call_sets_is_intent(tool, name):
    assert changed(name, "first-1", "second-2", tool=tool) is DIFFERENT


def test_the_content_of_a_source_file_is_intent():
    assert judge({"path": "a.ini", "content": "On"}, {"path": "a.ini", "content": "Off"}).likeness is DIFFERENT
    assert judge({"path": "a.ini", "content": "On"}, {"path": "a.ini", "content": "on"}).likeness is UNSURE
    assert judge({"path": "a.txt", "content": "On"}, {"path": "a.txt", "content": "on"}).likeness is SAME


@pytest.mark.parametrize("rest", [{"selector": "#login"}, {"path": "a.ini"}])
def test_the_case_of_text_may_matter_to_a_program(rest):
    assert judge({"text": "On", **rest}, {"text": "on", **rest}).likeness is UNSURE


def test_addresses_keep_their_order_beside_a_parallel_list():
    old, new = {"to": ["a@x.io", "b@x.io"], "amounts": [1, 2]}, {"to": ["b@x.io", "a@x.io"], "amounts": [1, 2]}
    assert judge(old, new).likeness is DIFFERENT


def test_a_blank_is_as_good_as_left_out_unless_each_call_clears_its_own_field():
    assert judge({"id": 1, "owner": None}, {"id": 1}).likeness is SAME
    assert judge({"id": 1, "owner": None}, {"id": 1, "due": None}).likeness is UNSURE
    assert judge({"where": {"id": 1, "owner": None}}, {"where": {"id": 1}}).likeness is UNSURE


def test_a_default_is_as_good_as_left_out():
    schema = {"properties": {"currency": {"default": "EUR"}}}
    assert judge({"n": 1, "currency": "EUR"}, {"n": 1}, schema=schema).likeness is SAME
    assert judge({"n": 1, "currency": "USD"}, {"n": 1}, schema=schema).likeness is UNSURE
    assert judge({"n": 1, "currency": None}, {"n": 1}, schema=schema).likeness is UNSURE
    assert changed("currency", None, "EUR", schema=schema) is UNSURE


def test_the_schemas_type_reads_a_string():
    schema = {"properties": {"rate": {"anyOf": [{"type": "number"}, {"type": "null"}]}, "on": {"type": "boolean"}}}
    assert judge({"rate": "1.50", "on": "true"}, {"rate": Decimal("1.5"), "on": True}, schema=schema).likeness is SAME
    assert judge({"rate": "1.50"}, {"rate": Decimal("1.5")}).likeness is UNSURE


def test_a_call_is_the_same_as_itself_when_only_one_side_has_the_schema():
    arguments, schema = {"rate": "1.50"}, {"properties": {"rate": {"type": "number"}}}
    profiles = profile_call("act", arguments, schema, KEY), profile_call("act", arguments, None, KEY)
    assert compare(*profiles, ToolPolicy()).likeness is SAME


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("batch", "Idempotency key for this request.", SAME),
        ("batch", "A unique value for each attempt", SAME),
        ("grant", "Single-use grant from the approver", SAME),
        ("order_id", "The order's id, also used as the idempotency key", DIFFERENT),
        ("order_id", "Unique id, used to prevent duplicates", UNSURE),
        ("address", "Where to send the one-time code", DIFFERENT),
        ("plan", "A one-time or monthly plan", DIFFERENT),
        ("ref", "Git commit to build", DIFFERENT),
        ("request_id", "Id of the request to approve", DIFFERENT),
        ("idempotency_key", "Idempotency key of the payment to cancel", UNSURE),
        ("token", "Contract address of the asset", DIFFERENT),
        ("text", "The SQL to run", DIFFERENT),
        ("ref", "Payment reference id", SAME),
    ],
)
def test_a_description_comes_before_the_name(name, description, expected):
    assert changed(name, ONE, TWO, schema=described(name, description)) is expected


def test_descriptions_are_found_through_references_and_lists():
    line = described("blurb", "Free-form text for the customer")
    schema = {"$defs": {"Line": line}, "properties": {"lines": {"items": {"$ref": "#/$defs/Line"}}}}
    assert changed("lines", [{"blurb": "Two red hats"}], [{"blurb": "Red hats, two"}], schema=schema) is UNSURE


def test_one_of_an_enum_is_intent_whatever_its_name():
    assert (
        changed("reason", "too big", "too small", schema=described("reason", "A note", enum=["too big"])) is DIFFERENT
    )


@pytest.mark.parametrize("path", ["items", "items.sku", "items[].sku", "items.*.sku", "items[0].sku", "items.0.sku"])
def test_each_way_to_write_a_path_reaches_the_field(path):
    assert changed("items", [{"sku": "a"}], [{"sku": "b"}], volatile=[path]) is SAME


@pytest.mark.parametrize("path", ["item", "sku", "items[1].sku", "items.1.sku", "items.sku.x", "."])
def test_a_path_reaches_no_other_field(path):
    assert changed("items", [{"sku": "a"}], [{"sku": "b"}], volatile=[path]) is DIFFERENT


def test_the_most_precise_path_decides():
    assert changed("meta", {"ref": ONE}, {"ref": TWO}, volatile=["meta"], intent=["meta.ref"]) is DIFFERENT


def test_a_key_with_a_dot_is_not_a_nested_field():
    assert judge({"a.b": 1, "a": {"b": 2}}, {"a.b": 2, "a": {"b": 1}}).likeness is DIFFERENT
    assert changed("a.b", 1, 2, volatile=["a.b"]) is DIFFERENT
    assert changed("a.b", 1, 2, volatile=['["a.b"]']) is SAME


def test_policy_applies_to_a_profile_that_was_made_without_it():
    assert changed("label", "Big red hat", "big red hat.", text=["label"]) is SAME
    assert changed("body", "Hello", "Hi there", intent=["body"]) is DIFFERENT
    assert changed("grant", "a", "b", single_use=["grant"]) is SAME
    assert changed("ref", ONE, TWO, unique_by=["ref"]) is DIFFERENT
    assert changed("token", ONE, TWO, unique_by=["token"]) is DIFFERENT


def test_differences_name_each_field_with_its_role():
    found = judge({"to": "a", "memo": "Rent", "nonce": 1}, {"to": "b", "tip": 1, "nonce": 2})
    assert found.differences == (
        Difference("memo", FieldRole.TEXT, "removed"),
        Difference("nonce", FieldRole.VOLATILE, "changed"),
        Difference("tip", FieldRole.INTENT, "added"),
        Difference("to", FieldRole.INTENT, "changed"),
    )


def test_another_tool_is_different():
    one, other = (profile_call(tool, {"n": 1}, None, KEY) for tool in ("a", "b"))
    assert compare(one, other, ToolPolicy()).likeness is DIFFERENT


@pytest.mark.parametrize(
    ("old", "new", "rest", "expected"),
    [
        ("Hi Kim, the build passed.", "Hi Kim, lunch is at noon.", {}, DIFFERENT),
        ("会议改到明天下午", "发票已经寄出", {}, DIFFERENT),
        ("Your room is booked.", "We have booked your room.", {}, UNSURE),
        ("Done", "Finished", {}, UNSURE),
        ("The build passed.", "Lunch is at noon.", {"amountCents": 500}, UNSURE),
        ("Sent you $50 today.", "Lunch is at noon.", {}, UNSURE),
        ("The build passed.", "Lunch is at noon.", {"details": "Quarterly figures attached below"}, UNSURE),
    ],
)
def test_only_a_quiet_comparison_tells_messages_apart_by_topic(old, new, rest, expected):
    calls = {"to": "kim", "body": old, **rest}, {"to": "kim", "body": new, **rest}
    assert judge(*calls, quiet=True).likeness is expected
    assert judge(*calls).likeness is UNSURE


def test_a_huge_list_is_still_compared_exactly():
    def call(last, nonce=1, key="k"):
        return {"rows": [{"id": n, "nonce": nonce} for n in (*range(999), last)], "idempotency_key": key}

    assert judge(call(1), call(1, key="other")).likeness is SAME
    assert judge(call(1), call(2)).likeness is DIFFERENT
    assert judge(call(1), call(1, nonce=2)).likeness is UNSURE
    assert judge(call(1), call(2), volatile=["rows.id"]).likeness is UNSURE
    assert judge(call(1), call(2), volatile=["rows"]).likeness is SAME


def test_a_change_past_the_limit_of_fields_is_never_the_same():
    wide = {f"field{n}": n for n in range(1000)}
    assert judge(wide, dict(wide)).likeness is SAME
    assert judge(wide, {**wide, "field999": 0}).likeness is UNSURE


def test_roles_and_leaves_use_the_same_paths():
    arguments = {"cc": ["b@x.io", "a@x.io"], "mail": {"body": "Hi there", "a.b": []}, "nonce": 1, "otp": "123456"}
    roles = field_roles(profile_call("act", arguments, None, KEY), ToolPolicy(volatile=("cc[1]",)))
    assert {path: (value, roles[path]) for path, value in leaves(arguments)} == {
        "cc[0]": ("a@x.io", FieldRole.INTENT),
        "cc[1]": ("b@x.io", FieldRole.VOLATILE),
        "mail.body": ("Hi there", FieldRole.TEXT),
        'mail["a.b"]': ([], FieldRole.INTENT),
        "nonce": (1, FieldRole.VOLATILE),
        "otp": ("123456", FieldRole.CREDENTIAL),
    }


SECRETS = ("Zx81kQp0Lm29Vb73Nc55", "Qw19rTy2Ui83Op74As66")


@pytest.mark.parametrize(
    ("tool", "holder", "name", "likeness"),
    [
        ("set_env", "env", "API_KEY", DIFFERENT),
        ("update_app", "config", "stripe_api_key", DIFFERENT),
        ("setSecrets", "secrets", "AUTH_TOKEN", DIFFERENT),
        ("deploy", "env", "API_KEY", UNSURE),
        ("create_secret", "data", "access_token", UNSURE),
        ("update_app", "headers", "X-Api-Key", SAME),
    ],
)
def test_a_secret_among_the_settings_that_a_call_writes_is_not_ignored(tool, holder, name, likeness):
    old, new = ({"app": "web", holder: {name: secret}} for secret in SECRETS)

    assert judge(old, new, tool=tool).likeness is likeness


@pytest.mark.parametrize(
    ("tool", "rest", "name", "values"),
    [
        ("rotate_credentials", {"service": "db"}, "api_key", SECRETS),
        ("update_webhook", {"id": 1}, "client_secret", SECRETS),
        ("verify_phone", {"phone": "555-0100"}, "otp", ("123456", "654321")),
        ("send_otp", {"phone": "555-0100"}, "otp", ("123456", "654321")),
        ("accept_invite", {"user": "kim"}, "invite_token", SECRETS),
        ("redeem_voucher", {"user": "kim"}, "token", SECRETS),
        ("refund", {"amount": 5, "currency": "usd"}, "reference", (ONE, TWO)),
        ("approve", {"approver": "kim"}, "request_id", (ONE, TWO)),
        ("trigger_pipeline", {"project": "shop"}, "ref", ("a1b2c3d4", "e5f6a7b8")),
        ("withdraw", {"wallet": "w", "amount": 1}, "token", ("USDC_ETH", "polygon:USDC")),
        ("swap", {"wallet": "w", "amount": 1}, "token", ("usd-coin-wormhole-1", "wrapped-bitcoin-sollet")),
    ],
)
def test_a_mark_or_a_secret_that_the_call_may_act_on_is_not_ignored(tool, rest, name, values):
    assert judge(*({**rest, name: value} for value in values), tool=tool).likeness is UNSURE


@pytest.mark.parametrize(
    ("tool", "rest", "name", "values"),
    [
        ("rotate_key", {"key_id": 7}, "idempotency_key", ("a", "b")),
        ("refund", {"order_id": "O-1", "amount": 5}, "reference", (ONE, TWO)),
        ("transfer", {"to": "Bob", "amount": 5}, "token", SECRETS),
        ("send_payment", {"to": "Bob", "amount": 5}, "otp", ("123456", "654321")),
        ("release_escrow", {"deal": 7, "amount": 5}, "ref", ("a1b2c3d4", "e5f6a7b8")),
    ],
)
def test_a_mark_or_a_secret_that_only_goes_with_the_call_is_ignored(tool, rest, name, values):
    assert judge(*({**rest, name: value} for value in values), tool=tool).likeness is SAME


@pytest.mark.parametrize(
    ("tool", "rest", "name", "description"),
    [
        ("charge", {"amount": 5}, "card_token", "Single-use token"),
        ("charge", {"amount": 5, "shop": "s"}, "instrument", "A one-time token for the customer's card"),
        ("charge", {"amount": 5, "merchant_id": "m"}, "token", ""),
        ("sale", {"amount": 5}, "paymentMethodNonce", "One-time-use reference"),
        ("sale", {"amount": 5}, "paymentMethodNonce", "The nonce from the client"),
        ("apply_coupon", {"order_id": 7}, "code", "Single-use coupon code"),
        ("attach_card", {"customer_id": "c"}, "token", ""),
        ("capture", {"amount": 5}, "auth_code", ""),
        ("void_authorization", {"terminal": "t"}, "authorization_code", ""),
        ("cancel_transfer", {"account_id": "a"}, "reference", ""),
        ("approve_payout", {"org": "o"}, "request_id", ""),
        ("settle", {"amount": 5}, "reference", ""),
        ("cancel_payment", {"reason": "Sent twice"}, "idempotency_key", ""),
    ],
)
def test_a_token_or_a_mark_that_picks_the_card_or_the_payment_is_not_ignored(tool, rest, name, description):
    calls = ({**rest, name: value} for value in (ONE, TWO))
    assert judge(*calls, tool=tool, schema=described(name, description)).likeness is UNSURE


@pytest.mark.parametrize(
    ("holder", "name", "rest"),
    [
        ("payment_method", "token", {"type": "card"}),
        ("payment_method", "nonce", {}),
        ("invoice", "reference", {"amount": 5}),
        ("original", "idempotency_key", {}),
    ],
)
def test_a_token_or_a_mark_that_names_the_object_around_it_is_not_ignored(holder, name, rest):
    assert changed(holder, {**rest, name: ONE}, {**rest, name: TWO}, tool="pay") is UNSURE


@pytest.mark.parametrize(
    ("tool", "rest", "name", "description"),
    [
        ("issue_card", {"user": "kim"}, "approval_token", "Single-use token for this card"),
        ("cancel_payment", {"payment_id": 7}, "idempotency_key", ""),
        ("delete_data", {"customer": "kim"}, "request_id", ""),
        ("pay", {"to": "Bob"}, "idempotencyReference", ""),
        ("pay", {"to": "Bob"}, "idempotency_key_header", ""),
        ("pay", {"to": "Bob"}, "key", "Idempotency key, so that a previous attempt is not repeated"),
    ],
)
def test_a_mark_is_still_ignored_beside_the_calls_target(tool, rest, name, description):
    calls = ({**rest, name: value} for value in (ONE, TWO))
    assert judge(*calls, tool=tool, schema=described(name, description)).likeness is SAME


@pytest.mark.parametrize("shape", [lambda n, v: {n: v}, lambda n, v: [[n, v]], lambda n, v: [{"Name": n, "Value": v}]])
@pytest.mark.parametrize(
    ("header", "expected"),
    [("Idempotency-Key", SAME), ("PayPal-Request-Id", SAME), ("Original-Request-Id", DIFFERENT), ("Payee", DIFFERENT)],
)
def test_a_header_has_its_role_in_any_shape(shape, header, expected):
    assert changed("headers", shape(header, ONE), shape(header, TWO)) is expected


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("url", "https://x.io/pay?to=bob&idempotency_key={}", UNSURE),
        ("url", "https://x.io/pay?approvalToken={}&to=bob", UNSURE),
        ("headers", "Idempotency-Key: {}", UNSURE),
        ("url", "https://x.io/pay?to={}&idempotency_key=1", DIFFERENT),
        ("callback_url", "https://x.io/done?nonce={}", DIFFERENT),
    ],
)
def test_a_fresh_mark_inside_a_string_does_not_make_a_new_action(name, written, expected):
    assert changed(name, written.format(ONE), written.format(TWO)) is expected
    assert changed(name, written.format(ONE), written.format(ONE)) is SAME
