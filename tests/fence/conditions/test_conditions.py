"""Conditions are exact, bounded, and say why when they cannot be worked out."""

from decimal import Decimal

import pytest

from fence.conditions.evaluating import work_out
from fence.core.policy import ToolPolicy
from fence.errors import Refused
from fence.policy_text import read_policy, write_policy

ITEMS = {"items": [{"price": Decimal("0.1"), "gift": True}, {"price": "0.2", "gift": False}]}
DIGEST = "private1:" + "0a" * 16


def condition(text, arguments):
    return work_out(arguments, ToolPolicy(approve_when=text), bytes(32))[0]


@pytest.mark.parametrize(
    ("text", "arguments", "met"),
    [
        ("args.amount > 1000", {"amount": 1000}, False),
        ("args.amount > 1000", {"amount": Decimal("1000.000000000000000001")}, True),
        ("args.amount > 1000", {"amount": "1500.00"}, True),
        ("args.amount > 9007199254740992", {"amount": 9007199254740993}, True),
        ("args.a + args.b == 0.3", {"a": Decimal("0.1"), "b": "0.2"}, True),
        ("args.price * args.count > 1000", {"price": Decimal("333.34"), "count": 3}, True),
        ("args.cents / 100 > 10", {"cents": 1001}, True),
        ("args.a / 3 < 1 && -args.a < 0", {"a": 1}, True),
        ("args.a > args.b", {"a": "900", "b": "1000"}, False),
        ("args.day >= '2026-01-01'", {"day": "2026-03-01"}, True),
        ("args.zip == '007'", {"zip": "7"}, False),
        ("args.to == 'Bob'", {"to": "Bob\0Eve"}, False),
        ("args.to != 'Bob'", {"to": "\ud800"}, True),
        ("!(args.currency in ['USD', 'EUR'])", {"currency": "GBP"}, True),
        ("args.to.lowerAscii().endsWith('@example.com')", {"to": "A@Example.com"}, True),
        ("args.to.matches('^[0-9]+$')", {"to": "123"}, True),
        ("has(args.memo) && size(args.memo) > 3", {}, False),
        ("has(args.payee.name)", {"payee": None}, False),
        ("args.memo == null", {"memo": None}, True),
        ("args.missing > 1 || args.urgent", {"urgent": True}, True),
        ("args.urgent ? args.a > 1 : false", {"urgent": True, "a": 2}, True),
        ("args['to-do'].size() == 0", {"to-do": []}, True),
        ("args.items.exists(item, item.gift && item.price < 1)", ITEMS, True),
        ("args.items.filter(item, item.gift).size() == 1", ITEMS, True),
        ("0.2 in args.items.map(item, item.price)", ITEMS, True),
        ("args.items[1].price == 0.2", ITEMS, True),
        ("args.wei > 10000000000000000000", {"wei": 10**19 + 1}, True),
        ("args.a > -0x10 && args.a < 2u", {"a": -15}, True),
        ("args.amount > {'USD': 1000, 'EUR': 900}[args.currency]", {"amount": 950, "currency": "EUR"}, True),
        ("has(args.memo) && args.memo.contains('x')", {"memo": None}, False),
        ("!has(args.ticket)", {"ticket": None}, True),
        ("has(args.count)", {"count": 0}, True),
        ("args.tags != []", {"tags": []}, False),
        ("args.tags == ['a', 1]", {"tags": ["a", "1.0"]}, True),
        ("args.to == {'bank': 'B', 'account': 1}", {"to": {"account": 1, "bank": "B"}}, True),
        ("args.to == args.owner", {"to": {"account": 1}, "owner": {"account": 2}}, False),
        ("'admin' in args.roles", {"roles": [1, "admin"]}, True),
        ("string(args.a) == '1000'", {"a": Decimal("1.0e3")}, True),
        ("args.at < '09:00' && args.name < 'M'", {"at": "08:30", "name": "Kim"}, True),
        ("args.tags.all(tag, tag == null)", {"tags": [None]}, True),
        ("args.amount > args.balance", {"amount": "$1,500", "balance": "$900"}, True),
        ("args.at >= '2026-01-01T00:00:00Z'", {"at": "2025-12-31T20:00:00-05:00"}, True),
        ("args.at >= '2026-01-01T00:00:00Z'", {"at": "2026-01-01 08:59:59.5 +0900"}, False),
        ("args.at > '2026-01-01T10:00'", {"at": "2026-01-01 11:00:00"}, True),
        ("args.at > '2026-01-01'", {"at": "2026-01-02t00:00:00z"}, True),
        ("args.at == '2026-01-01T00:00:00Z'", {"at": "2026-01-01T01:00:00.000+01:00"}, True),
        ("args.at in ['2026-01-01 00:00 UTC']", {"at": "2026-01-01T01:00+01:00"}, True),
        ("args.city in ['K\xf6ln'] && args.city.startsWith('K\xf6')", {"city": "Ko\u0308ln"}, True),
        ("args.at < '06:00Z'", {"at": "23:30-05:00"}, True),
        ("'06:00Z' > args.at", {"at": "23:30-05:00"}, True),
        ("args.at < '09:00+02:00'", {"at": "01:00+02:00"}, True),
        ("args.at > '17:00-08:00'", {"at": "18:00Z"}, False),
        ("args.at > '17:00-08:00'", {"at": "02:00Z"}, True),
        ("args.month < '2026-10'", {"month": "2026-09"}, True),
        ("args.items.exists(i, i.price > 500)", {"items": [{}, {"price": "a lot"}, {"price": 501}]}, True),
        ("args.items.all(i, i.price < 500)", {"items": [{}, {"price": 501}, {}]}, False),
        ("args.a.exists(b, b.exists(c, c > 1))", {"a": [None, ["x", 2]]}, True),
        ("args.to.exists(to, to.matches('^x'))", {"to": ["\ud800", "x"]}, True),
        ("args.items.exists(i, i > 1)", {"items": [2] + [0] * 5000}, True),
        ("args.items.exists(i, i > 1) || !args.items.all(i, i > 1)", {"items": []}, False),
        ("has(args.iban) && args.iban != null", {"iban": DIGEST}, True),
        ("args.iban == 'x' && args.amount > 5", {"iban": DIGEST, "amount": 5}, False),
        ("args.iban == 'x' || args.amount > 5", {"iban": DIGEST, "amount": 6}, True),
    ],
)
def test_what_a_condition_comes_to(text, arguments, met):
    assert condition(text, arguments).met is met


@pytest.mark.parametrize(
    ("text", "arguments", "problem"),
    [
        ("args.amount > 1000", {}, 'no field "amount"'),
        ("args.amount > 1000", {"amount": "hunter2"}, "needs a number, and text"),
        ("args.amount > 1000", {"amount": True}, "needs a number"),
        ("args.amount > 1000", {"amount": None}, "needs a number"),
        ("args.amount > 1000", {"amount": Decimal("1e999999")}, "needs a number"),
        ("args.amount > 1000", {"amount": Decimal("1e-50")}, "too many digits"),
        ("args.amount > args.balance", {"amount": "1.5k", "balance": "900"}, "needs a number, and text"),
        ("args.at >= '2026-01-01T00:00:00Z'", {"at": "2025-12-31T20:00:00"}, "time zone"),
        ("args.at >= '2026-01-01'", {"at": "2025-12-31T20:00:00-05:00"}, "time zone"),
        ("args.at < '09:00'", {"at": "12:00+09:00"}, "time zone"),
        ("args.at < '2026-01-01'", {"at": "yesterday"}, "needs a number"),
        ("args.at < '2026-01-01'", {"at": "2025-13-45"}, "needs a number"),
        ("args.items.exists(i, i.price > 500)", {"items": [{"price": 1}, {}]}, 'no field "price"'),
        ("args.items.all(i, i.price < 500)", {"items": [{}, {"price": 1}]}, 'no field "price"'),
        ("args.items.exists_one(i, i.price > 500)", {"items": [{"price": 501}, {}]}, 'no field "price"'),
        ("size(args.items.filter(i, i.price > 500)) > 0", {"items": [{"price": 501}, {}]}, 'no field "price"'),
        ("args.to in ['Mallory', 'Eve']", {"to": ["Mallory"]}, "cannot compare a list with text"),
        ("args.to == 'Mallory'", {"to": ["Mallory"]}, "cannot compare a list with text"),
        ("args.urgent", {"urgent": "hunter2"}, "True or false"),
        ("args.a / args.b > 1", {"a": 1, "b": 0}, "out of range"),
        ("args.items.exists_one(item, item.size > 1)", ITEMS, 'no field "size"'),
        ("args.items.all(item, item)", {"items": list(range(100))}, "True or false"),
        ("args.items.all(item, true)", {"items": "hunter2"}, "needs a list"),
        ("args.n.all(a, args.n.all(b, args.n.all(c, true)))", {"n": list(range(100))}, "steps"),
        ("args.n.all(a, !args.text.contains('y'))", {"n": list(range(100)), "text": "x" * 1_000_000}, "steps"),
    ],
)
def test_a_condition_that_cannot_be_worked_out_says_why_without_a_value(text, arguments, problem):
    found = condition(text, arguments)

    assert found.met is None
    assert problem in found.problem and "hunter2" not in found.problem


@pytest.mark.parametrize(
    "text",
    [
        "args.x == 'a'", "args.x != 'a'", "args.x in ['a']", "'a' in args.x", "args.x < 'm'", "args.x > 5", "args.x",
        "args.x.startsWith('RU')", "'RU'.contains(args.x)", "args.x.matches('a')", "args.x.lowerAscii() == 'a'",
        "size(args.x) > 3", "string(args.x) == 'a'", "int(args.x) == 1", "has(args.x.iban)", "args.x.iban == 'a'",
        "args.x[0] == 'a'", "args.x.exists(i, i == 'a')", "{'a': true}[args.x]", "[args.x] == ['a']", "args.x + 1 > 2",
        "args.exists(name, args[name] == 'a')", "args.x ? true : false", "args.x in {'a': 1}",
    ],
)  # fmt: skip
def test_no_operator_takes_a_private_digest_for_its_value(text):
    found = condition(text, {"x": DIGEST})

    assert (found.met, "is private" in found.problem) == (None, True)


def test_a_condition_names_the_fields_that_it_reads():
    text = "args.payee.iban.startsWith('DE') && args['a b'] > 1 && args.items.all(i, i.n > args.least)"

    assert condition(text, {}).fields == ("payee.iban", "a b", "items", "least")


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("approve_when: amount > 1000", "character 1 ('amount > 1000'), 'amount' is not known. Write args.amount"),
        ("deny_when: args.currency != USD", "character 18"),
        ("deny_when: args.a = 1", "not valid CEL"),
        ("deny_when: args.a > 1 and args.b", "not valid CEL"),
        ("deny_when: args.to.lower() == 'x'", "no 'lower'"),
        ("deny_when: args.to.matches('(')", "RE2"),
        ("deny_when: args.amount + 1", "true or false"),
        ("deny_when: args.currency == 'RUB' || 'KPW'", "character 27"),
        ("deny_when: size(args.items)", "true or false"),
        ("deny_when: args.items.filter(item, item.gift)", "true or false"),
        ("deny_when: args.amount > 1e99", "40 digits"),
        (r"deny_when: args.to == '\U99999999'", "no character"),
        (r"deny_when: args.to.matches('\ud800')", "no character"),
        (r"deny_when: args['\U99999999'] == 1", "no character"),
        ('deny_when: "args.a in {args.b: 1}"', "each key"),
        ("deny_when: \"args.a in {'x': 1, 'x': 2}\"", "each key"),
        ("deny_when: !has(args.memo) && args.a > 1", "quotes"),
        (f"deny_when: {'(' * 200}true{')' * 200}", "too deeply"),
        ("limits: [{max: 1.5}]", "a whole number"),
        ("limits: [{sum: amount, max: '5,000'}]", "no commas"),
        ("limits: [{max: 3, per: customer_id}]", "args.customer_id"),
        ("limits: [{max: 3, within: 1d}]", "seconds"),
        ("limits: [{sum: $.amount, max: 3}]", "not a field path"),
        ("limits: [{maximum: 3}]", "Did you mean 'max'"),
    ],
)
def test_a_mistake_is_found_when_the_policy_is_read(setting, advice):
    with pytest.raises(Refused) as refusal:
        read_policy(f"tools:\n  a: {{}}\nagents:\n  b:\n    tools:\n      pay:\n        {setting}\n")

    assert str(refusal.value).startswith("Line 7,")
    assert advice in str(refusal.value)


@pytest.mark.parametrize("format", ["yaml", "toml", "json"])
def test_conditions_limits_and_agents_survive_each_format(format):
    document = read_policy("""
tools:
  transfer:
    approve_when: args.amount > 1000  # CEL
    deny_when: args.currency != "USD"
    limits:
      - {sum: amount, max: 5000.10, per: thread}
      - {max: 3, per: args.customer_id, within: 86400, over: block}
agents:
  "staging-*": {tools: {transfer: {approve_when: false, idempotent: yes, window: 60}}}
""")

    assert [limit["max"] for limit in document["tools"]["transfer"]["limits"]] == ["5000.10", 3]
    assert read_policy(write_policy(document, format), format) == document
