"""Fresh databases, owned by a role that row-level security applies to."""

import contextlib
import os
import tempfile
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from acrfence_site.local import binaries
from acrfence_site.local.postgres import ROLE, SUPERUSER, Cluster

# A server of your own instead of the embedded one. Its role needs CREATEDB, and must not be a superuser.
EXTERNAL_URL = os.environ.get("TEST_DATABASE_URL")


class Databases:
    def __init__(self, url, superuser_url):
        self._url = url
        self._superuser_url = superuser_url
        self.names = []

    @property
    def programs(self):
        """The folder with pg_dump, pg_restore and psql."""
        return binaries.find()

    def create(self):
        """Returns a value for DATABASE_URL. The database is empty."""
        self.names.append(name := f"test_{os.urandom(6).hex()}")
        self.execute(f"CREATE DATABASE {name}")
        return make_conninfo(self._url, dbname=name)

    def as_superuser(self, url):
        """The same database through a role that bypasses row-level security, as a backup needs."""
        assert self._superuser_url, "set TEST_SUPERUSER_URL beside TEST_DATABASE_URL"
        return make_conninfo(self._superuser_url, dbname=psycopg.conninfo.conninfo_to_dict(url)["dbname"])

    def execute(self, statement):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(statement)


@contextlib.contextmanager
def running():
    if EXTERNAL_URL:
        databases = Databases(EXTERNAL_URL, os.environ.get("TEST_SUPERUSER_URL"))
        yield databases
        for name in databases.names:
            databases.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        return
    with tempfile.TemporaryDirectory(prefix="acrfence-tests-") as home, Cluster(Path(home)) as cluster:
        with psycopg.connect(cluster.url(role=SUPERUSER), autocommit=True) as admin:
            admin.execute(f"ALTER ROLE {ROLE} CREATEDB")
        yield Databases(cluster.url(), cluster.url(role=SUPERUSER))
