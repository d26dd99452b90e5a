"""A call's secret is found again in its result, however the result spells it."""

import html
import json
import random
import shlex
from urllib.parse import quote, quote_plus

import pytest

from fence.core.arguments.profile import profile_call
from fence.core.policy import ToolPolicy
from fence.core.secrets import traces
from fence.core.secrets.masking import mask_value, survey_arguments
from tests.fence.core.secrets.test_masking import KEY, shown, starred

ESCAPES = {
    "none": str,
    "JSON": lambda text: json.dumps(text)[1:-1],
    "PHP's JSON": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "Python": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "URL": lambda text: quote(text, ""),
    "form": quote_plus,
    "HTML": html.escape,
    "shell": lambda text: shlex.quote(f" {text}")[2:-1],
}


def survey(arguments):
    return survey_arguments(arguments, profile_call("act", arguments, None, KEY), ToolPolicy(), KEY)


def reported(arguments, result):
    return mask_value(result, KEY, (), traces.Traces.loads(survey(arguments).traces.dumps(), KEY))


@pytest.mark.parametrize("secret", ["correct horse battery", "p@ss\"w/ör'd\\n&<😀>+x", "a%41b c&amp;d", "hunter2"])
def test_a_password_is_masked_under_any_two_escapes(secret):
    for inner, first in ESCAPES.items():
        for outer, second in ESCAPES.items():
            text = f"Login (kim, {second(first(secret))}) failed"
            assert starred(reported({"password": secret}, text)) == "Login (kim, *) failed", (inner, outer)


def test_random_passwords_are_masked_and_the_text_around_them_stays():
    chance = random.Random(0)
    for _ in range(300):
        secret = "k" + "".join(chance.choices("ab19 \"'\\/%&+<é日", k=chance.randint(7, 30))) + "z"
        escape = chance.choice(list(ESCAPES.values()))
        around = escape(' say "é" / ')
        assert starred(reported({"password": secret}, around + escape(secret) + around)) == f"{around}*{around}"


def test_a_quote_has_the_mask_of_the_argument_in_keys_numbers_and_glued_text():
    arguments = {"api_key": "c1f9a7e2b84d4e06a3f5", "otp": "482913", "ssn": "078-05-1120"}
    masks = survey(arguments).masked()
    result = {"c1f9a7e2b84d4e06a3f5": ["xc1f9a7e2b84d4e06a3f5x", 482913, "no 078051120", "order 14829130"]}
    key, otp, ssn = masks.values()
    assert reported(arguments, result) == {key: [f"x{key}x", otp, f"no {ssn}", "order 14829130"]}


def test_a_label_before_a_password_with_spaces_leaves_no_part_of_it():
    assert starred(reported({"password": "two2 words here"}, "password: two2 words here!")) == "password: *!"


def test_a_password_from_a_command_is_masked_in_the_output():
    assert starred(reported({"command": "mysql -pletmein"}, "Access denied for letmein")) == "Access denied for *"


def test_another_field_that_repeats_a_password_is_masked_but_an_amount_never_is():
    arguments = {"password": "two words!", "note": "It is two words! Keep it.", "pin": "1500", "amount": 1500}
    assert shown(arguments) == {"password": "*", "note": "It is * Keep it.", "pin": "*", "amount": 1500}


def test_a_text_that_is_too_costly_to_search_is_masked_whole(monkeypatch):
    monkeypatch.setattr(traces, "_BUDGET", 10_000)
    assert starred(reported({"password": "aaaaaaab"}, ["a" * 1_000 + "b"])) == ["*"]


def test_masking_twice_changes_nothing():
    once = mask_value({"password": "x", "note": "token: abc123xyz", "ssn": "1"}, KEY, ())
    assert mask_value(once, KEY, ()) == once
