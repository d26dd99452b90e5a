"""One Postgres, one migrated database and one live server for the whole run, each started when first asked for.

Commits are real and nothing is ever flushed, since the ledger refuses it. A test keeps to a tenant of its own.
"""

import os
from datetime import timedelta
from unittest import mock

import django
import pytest

from tests.support import databases
from tests.support.server import MASTER_KEY, Server, SharedServer, is_setting


def pytest_addoption(parser):
    parser.addoption("--whole-machine", action="store_true", help="run only the tests marked ebpf or mounts")


def pytest_collection_modifyitems(config, items):
    """Kernel probes and mounts affect the whole machine, so their tests run only on request, with no other test."""
    wanted, kept, left_out = config.getoption("--whole-machine"), [], []
    for item in items:
        marked = any(item.get_closest_marker(name) for name in ("ebpf", "mounts"))
        (kept if marked == wanted else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def pytest_configure():
    """Test modules import models, so Django is set up before collection. `database_url` gives it an address."""
    for name in [name for name in os.environ if is_setting(name)]:
        del os.environ[name]
    os.environ["DJANGO_SETTINGS_MODULE"] = "acrfence_site.settings"
    variables = {
        "DATABASE_URL": "postgresql:///none?host=/this-test-needs-the-db-fixture",
        "ACRFENCE_MASTER_KEY": MASTER_KEY,
        "ACRFENCE_PUBLIC_URL": "http://testserver",
        "ACRFENCE_LOG_FORMAT": "text",
    }
    with mock.patch.dict(os.environ, variables):
        django.setup()


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def postgres():
    """`.create()` gives the URL of a new, empty database."""
    with databases.running() as running:
        yield running


@pytest.fixture(scope="session")
def database_url(postgres):
    """The migrated database that this process's Django uses."""
    from django.conf import settings
    from django.db import connection

    from acrfence_site.cli import schema
    from acrfence_site.config import database

    url = postgres.create()
    connection.close_pool()
    # Room for tests that race many threads.
    settings.DATABASES["default"].update(database.configure(url, connections=80, statement_seconds=60))
    settings.DATABASES["default"]["OPTIONS"]["pool"]["timeout"] = 30
    schema.migrate()
    yield url
    connection.close()
    connection.close_pool()


@pytest.fixture
def db(database_url):
    """Lets a test use the ORM. A thread that it starts should end with `connection.close()`."""
    from django.db import connection

    yield
    connection.close()


@pytest.fixture
def settings():
    """Django's settings; what a test assigns is undone afterwards."""
    from django.conf import settings
    from django.test import override_settings

    with override_settings():
        yield settings


@pytest.fixture
def queued(monkeypatch):
    """Keeps analyses from the workers of a server that shares this database."""
    from django.utils import timezone

    from fence.actions import review_lifecycle
    from fence.db.scope import acting_for
    from fence.models import Review

    sent = []

    def keep(tenant_id, review_id):
        sent.append((tenant_id, review_id))
        with acting_for(tenant_id):
            Review.objects.of(tenant_id).filter(id=review_id).update(created=timezone.now() + timedelta(hours=1))

    monkeypatch.setattr(review_lifecycle, "send_for_analysis", keep)
    return sent


@pytest.fixture(scope="session")
def live(database_url, tmp_path_factory):
    """A real `up` with two web processes, on the same database and master key as this process."""
    variables = {"DATABASE_URL": database_url, "ACRFENCE_MASTER_KEY": MASTER_KEY}
    server = SharedServer(tmp_path_factory.mktemp("live"), web_processes=2, **variables)
    try:
        yield server.start()
    finally:
        server.stop()


@pytest.fixture
def start_server(request, tmp_path_factory):
    """Starts a private `up`, as in `start_server(ACRFENCE_LEASE_SECONDS=1)`, and stops it after the test.

    Its database is a new one, so that no other server's workers take its tasks. `database="shared"` uses this
    process's, and `database="embedded"` lets it start a Postgres of its own.
    """

    def start(database="new", **options):
        if database == "shared":
            options = {
                "DATABASE_URL": request.getfixturevalue("database_url"),
                "ACRFENCE_MASTER_KEY": MASTER_KEY,
            } | options
        elif database == "new":
            options = {"DATABASE_URL": request.getfixturevalue("postgres").create()} | options
        server = (SharedServer if database == "shared" else Server)(tmp_path_factory.mktemp("server"), **options)
        request.addfinalizer(server.stop)
        return server.start()

    return start
