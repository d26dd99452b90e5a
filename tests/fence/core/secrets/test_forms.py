"""Secrets that only their surroundings or a vendor's format give away, and the ids that look like them."""

import pytest

from fence.core.arguments.compare import Likeness, compare
from fence.core.arguments.profile import profile_call
from fence.core.policy import ToolPolicy
from fence.core.secrets.masking import without_credentials
from tests.fence.core.secrets.test_masking import KEY, UUID, shown

RANDOM = "9fK2mQ7xR4tL8vB1nZ6cW3yH"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("mysql -u root -p* prod", "Hunter2Hunter2x"),
        ("/usr/bin/mysqldump -h db -p'*' shop | gzip", "two words"),
        ("Command '['mysql', '-u', 'root', '-p*']' returned 1", "letmein"),
        ("sshpass -p * ssh -p 22 kim@db", "letmein"),
        ("docker login -u kim -p * registry.example.com", "letmein"),
        ("redis-cli -h db -a * ping", "letmein"),
        ("sqlcmd -S db -U sa -P *", "letmein"),
        ("curl -u admin:* https://api.example.com", "S3cretPassw0rd9"),
        ('curl -X POST \\\n  --user "admin:*" https://api.example.com', "two words"),
        ("['curl', '-su', 'admin:*']", "letmein"),
        ("curl -u *: https://api.example.com", "key-5f1c9a7e"),
        ('{"url": "https:\\/\\/app.example.com\\/reset\\/*"}', RANDOM),
        ("https://api.telegram.org/*/sendMessage", f"bot123456789:AA{RANDOM}"),
        ("deploy --db-password * --region eu", "letmein"),
        ("PGPASSWORD=* psql shop", "letmein"),
        ("CREATE USER kim IDENTIFIED BY '*';", "letmein"),
        ("https://hooks.slack.com/*", f"services/T0000AAAA/B0000BBBB/{RANDOM}"),
        ("https://discord.com/api/webhooks/123456789012345678/*", RANDOM * 2),
        ("https://hooks.example.com/catch/*", RANDOM),
        ("Open https://app.example.com/reset/*.", RANDOM),
        ("https://app.example.com/accounts/reset/MQ/*/", "c4x1ab-5f1c9a7e3b2d8046af315f1c9a7e3b2d"),
        ("https://app.example.com/verify-email?user_id=" + UUID + "&t=*", RANDOM),
        ("https://app.example.com/#/resetPassword/*", UUID),
        ("https://app.example.com/callback?code=*&state=1", RANDOM),
        ("Her number is *, she says", "078-05-1120"),
        ('{"ssn": "*"}', "078051120"),
        ("Use *, then stop", f"SG.{RANDOM[:22]}.{(RANDOM * 2)[:43]}"),
        ("(*)", "shpat_" + "5f1c9a7e" * 4),
        ("*", "dop_v1_" + "5f1c9a7e" * 8),
        ("é \ud800 *", "dapi" + "5f1c9a7e" * 4),
    ],
)
def test_the_secret_is_masked_and_the_rest_stays(template, secret):
    assert shown({"line": template.replace("*", secret)}) == {"line": template}


@pytest.mark.parametrize(
    "arguments",
    [
        {"argv": ["mysql", "-u", "root", "-p*", "prod"]},
        {"command": "curl", "args": ["-u", "admin:*", "https://api.example.com"]},
        {"argv": ["deploy", "--password", "*", 7]},
    ],
)
def test_a_password_is_masked_in_a_command_that_is_a_list(arguments):
    def filled(word):
        return word.replace("*", "abc d" if word == "*" else "abcd") if isinstance(word, str) else word

    given = {name: list(map(filled, words)) if isinstance(words, list) else words for name, words in arguments.items()}
    assert shown(given) == arguments


@pytest.mark.parametrize(
    "text",
    [
        "mkdir -p /srv/app && mysql -u root -p prod && ssh -p 22 db",
        "mysql -P 3306 --port=3306 -p$DB_PASSWORD; cp -pr a b",
        "docker run -p 8080:80 -u 1000:1000 nginx",
        "aws s3api list-objects --starting-token abcdef",
        "docker login --password-stdin registry.example.com",
        f"https://api.example.com/v1/orders/{RANDOM}/confirm",
        "https://api.example.com/v1/webhooks/we_1Mr5jULkdIwHu7ix",
        "https://example.com/help/reset/how-to-reset-your-password-in-2031",
        f"https://login.example.com/{UUID}/documents/{RANDOM}",
        f"heroku_app={UUID}, commit {'5f1c9a7e' * 5}, account AC{'5f1c9a7e' * 4}",
        f"https://github.com/acme/token-service/commit/{'5f1c9a7e' * 5}",
        f"https://etherscan.io/token/0x{'5f1c9a7e' * 5}",
        "Call 555-123-4567 on 2031-05-19 about INV-123-45-6789",
        RANDOM,
    ],
)
def test_ids_ports_and_paths_stay_readable(text):
    assert shown({"line": text}) == {"line": text}


@pytest.mark.parametrize("name", ["ssn", "applicantSSN", "social_security_number", "drivers_license", "PGPASSWORD"])
def test_a_person_s_number_is_masked_and_still_tells_two_calls_apart(name):
    arguments, rules = {name: 78051120, "ssn_verified": "yes", "passport_country": "NO"}, ToolPolicy()
    one, other = (profile_call("act", arguments | {name: number}, None, KEY) for number in (78051120, 219099999))

    assert shown(arguments) == arguments | {name: "*"}
    assert without_credentials(arguments, one, rules) == arguments
    assert compare(one, other, rules).likeness is Likeness.DIFFERENT


def test_a_number_takes_its_meaning_from_the_object_that_holds_it():
    arguments = {"passport": {"number": "X1234567", "country": "NO"}, "invoice": {"number": "X7654321"}}
    assert shown(arguments) == arguments | {"passport": {"number": "*", "country": "NO"}}


def test_a_private_digest_stays_as_it_is():
    arguments = {"ssn": "private1:" + "5f1c9a7e" * 4}
    assert shown(arguments) == arguments
