"""A real PgBouncer on loopback, in front of an embedded Postgres."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

import psycopg

from acrfence_site.local.postgres import ROLE, SUPERUSER, Cluster
from acrfence_site.runtime import lifetime
from bench.ports import await_port, free_port

# What docs/how-to/operations.md recommends, and nothing else that PgBouncer does not do by default.
_CONFIGURATION = """
[databases]
{databases}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
max_client_conn = 1000
query_wait_timeout = 5
server_login_retry = 1
"""


def program() -> str | None:
    return shutil.which("pgbouncer", path=f"{os.environ.get('PATH', os.defpath)}{os.pathsep}/usr/sbin")


@contextlib.contextmanager
def running(cluster: Cluster, databases: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """`databases` has a name for each pool, and its settings in PgBouncer's words. Yields the URL of each."""
    if not (pgbouncer := program()):
        raise RuntimeError("This needs PgBouncer. On Debian: apt-get install pgbouncer")
    port = free_port()
    sockets = (cluster.home / "run").resolve() / "socket"
    account = pwd.getpwuid(sockets.stat().st_uid)  # PgBouncer does not run as root, just as Postgres does not
    _admit(cluster, account.pw_name)
    lines = [f"{name} = host={sockets} user={ROLE} dbname={ROLE} {given}" for name, given in databases.items()]
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file, (cluster.home / "pgbouncer.log").open("ab") as log:
        file.write(_CONFIGURATION.format(databases="\n".join(lines), port=port))
        file.flush()
        os.chown(file.name, account.pw_uid, -1)
        process = subprocess.Popen(
            [pgbouncer, file.name],
            stderr=log,
            user=account.pw_uid,
            preexec_fn=lambda: lifetime.signal_when_orphaned(signal.SIGKILL),
        )
        try:
            await_port(process, port)
            yield {name: f"postgresql://{ROLE}@127.0.0.1:{port}/{name}" for name in databases}
        finally:
            process.kill()
            process.wait()


def _admit(cluster: Cluster, user: str) -> None:
    """The cluster lets in only the user who started it."""
    with (cluster.home / "run" / "ident.conf").open("a") as names:
        names.writelines(f'launcher "{user}" {role}\n' for role in (ROLE, SUPERUSER))
    with psycopg.connect(cluster.url(role=SUPERUSER)) as admin:
        admin.execute("SELECT pg_reload_conf()")
