"""What was written against a release keeps working, and what a release stored keeps opening."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from acrfence import Blocked, Fence
from tests.released import surface
from tests.released.guarded_program import DIGEST_KEY, Lender
from tests.released.program import PAYMENT, UNTYPED, Bank, config
from tests.support.server import MASTER_KEY, ROOT, Server, environment

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))
BREAKS = tomllib.loads(Path(__file__).with_name("breaks.toml").read_text())
KINDS = ["python", "commands", "variables", "api routes", "pages", "error codes", "metrics"]


def pytest_generate_tests(metafunc):
    """The first release had none of what a `lender` uses."""
    if "release" in metafunc.fixturenames:
        names = [folder.name for folder in RELEASES]
        wanted = names[1:] if "lender" in metafunc.fixturenames else names
        metafunc.parametrize("release", wanted, indirect=True, scope="module")


@pytest.fixture(scope="module")
def release(request):
    return Path(__file__).parent / request.param


@pytest.fixture(scope="module")
def upgraded(release, postgres, tmp_path_factory):
    """Today's server on the database that the release left."""
    url = postgres.create()
    with psycopg.connect(url) as connection:
        connection.execute(gzip.decompress((release / "database.sql.gz").read_bytes()))
    # A model gets an old result only as a notice, so the effects must be as young on every run.
    with psycopg.connect(postgres.as_superuser(url)) as connection:
        connection.execute(
            "UPDATE fence_effect SET started = started + (SELECT now() - max(started) FROM fence_effect)"
        )
    variables = {"ACRFENCE_MASTER_KEY": MASTER_KEY, "ACRFENCE_METRICS_TOKEN": surface.METRICS_TOKEN}
    server = Server(tmp_path_factory.mktemp("upgraded"), DATABASE_URL=url, **variables)
    try:
        yield server.start()
    finally:
        server.stop()


@pytest.fixture(scope="module")
def current(upgraded):
    return surface.describe(ROOT, upgraded.url)


@pytest.fixture
def held(release):
    return json.loads((release / "held.json").read_text())


@pytest.fixture
def bank(upgraded, held, tmp_path):
    with Fence(
        upgraded.url, held["test_key"], spool_dir=tmp_path / "spool", timeout=60, digest_key=DIGEST_KEY
    ) as fence:
        yield Bank(fence)


@pytest.fixture
def saver(release):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as checkpoints:
        checkpoints.executescript(gzip.decompress((release / "checkpoints.sql.gz").read_bytes()).decode())
        yield SqliteSaver(checkpoints)


@pytest.fixture
def agent(bank, saver):
    """Its model asks for the transfer whatever it is shown, so a catch-up would make that a deliberate repeat."""
    return bank.agent(saver, catch_up=False)


@pytest.fixture
def lender(bank):
    return Lender(bank.fence)


@pytest.mark.parametrize("kind", KINDS)
def test_the_released_surface_is_only_added_to_apart_from_the_announced_breaks(release, current, kind):
    released = json.loads((release / "surface.json").read_text())[kind]
    assert released
    announced = {name for names in BREAKS.get(release.name, {}).values() for name in names} & released.keys()
    assert {name for name in announced if surface.breaks({name: released[name]}, current[kind])} == announced
    assert surface.breaks({name: released[name] for name in released.keys() - announced}, current[kind]) == []


@pytest.mark.parametrize("heading", sorted({heading for steps in BREAKS.values() for heading in steps}))
def test_each_break_has_its_step_in_the_changelog(heading):
    assert f"\n### {heading}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_the_decorators_stored_results_are_replayed_with_their_types(bank):
    assert bank.pay("typed")[0] == PAYMENT
    assert bank.refund("untyped") == UNTYPED
    assert bank.ran == []


def test_the_releases_client_works_on_todays_server_and_shares_threads_with_todays(
    release, upgraded, held, bank, tmp_path
):
    bank.pay("today's")
    settings = {"ACRFENCE_URL": upgraded.url, "ACRFENCE_KEY": held["test_key"], "ACRFENCE_SPOOL_DIR": tmp_path / "old"}
    variables = environment(**settings, PYTHONPATH=f"{release / 'client.zip'}:{ROOT}")
    command = [sys.executable, "-P", "-m", "tests.released.old_client"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "client": str(release / "client.zip" / "acrfence" / "__init__.py"),
        "runs": {"today's replayed": 0, "first": 1, "restored": 1, "repeated": 2},
        "different call": "fork",
    }
    assert (bank.pay("old client")[0], bank.ran) == (PAYMENT, ["pay"])


def test_saved_receipts_make_a_repeat_deliberate(bank, held):
    bank.pay("remembered", held["receipts"])
    assert bank.ran == ["pay"]


def test_a_spooled_report_is_delivered_and_its_result_replayed(release, bank, tmp_path):
    [frozen] = release.glob("spool/*/*")
    report = tmp_path / frozen.relative_to(release)
    report.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copyfile(frozen, report)

    assert bank.pay("spooled")[0] == PAYMENT
    assert (bank.ran, report.exists()) == ([], False)


def test_a_rewound_checkpoint_replays_the_adapters_stored_result(agent, bank):
    start = [step for step in agent.get_state_history(config("rewound graph")) if step.next == ("model",)][-1]
    reply = agent.invoke(None, start.config)["messages"][-2]

    assert (reply.content, reply.artifact) == ("paid Bob", PAYMENT)
    assert reply.response_metadata["acrfence"]["replayed"] is True
    assert bank.ran == []


def test_a_continued_checkpoint_still_holds_its_receipts(agent, bank):
    messages = agent.invoke({"messages": "Pay Bob again."}, config("continued graph"))["messages"]
    assert [message.content for message in messages if message.type == "tool"] == ["paid Bob"] * 2
    assert bank.ran == ["transfer"]


def test_a_private_digest_still_matches_and_its_value_is_put_back(lender):
    assert lender.lend("private", 600) == "lent 600 to 078-05-1120"
    assert lender.ran == []


@pytest.mark.parametrize(("amount", "reason"), [(1001, "policy_denied"), (301, "over_limit")])
def test_a_stored_policy_still_holds_with_what_was_charged_to_it(lender, amount, reason):
    with pytest.raises(Blocked) as blocked:
        lender.lend(f"lend {amount}", amount)
    assert (blocked.value.reason, lender.ran) == (reason, [])


def test_a_checkpoint_that_was_caught_up_still_remembers_the_effect(lender, saver):
    messages = lender.agent(saver, calls=True).invoke({"messages": "Remind Bob again."}, config("caught up"))[
        "messages"
    ]
    assert [message.content for message in messages if message.type == "tool"] == ["reminded Bob"] * 2
    assert lender.ran == ["remind"]
