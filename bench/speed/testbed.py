"""One Postgres, the servers on it, and a meter for all of their processes."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg

from acrfence import Fence
from acrfence._cli.admin import Admin
from acrfence_site.local.postgres import ROLE, SUPERUSER, Cluster
from bench.ports import await_port, free_port

PARTS = ("caller", "web", "Postgres", "workers")

_COMMAND = [sys.executable, "-m", "acrfence_site"]


@dataclass
class Tenant:
    id: str
    admin: Admin
    spool: Path

    def key(self) -> str:
        return self.admin.enroll(f"agent-{secrets.token_hex(4)}")

    def fence(self, **options: Any) -> Fence:
        return Fence(self.admin.url, self.key(), spool_dir=self.spool, timeout=60, **options)


@dataclass
class Server:
    url: str
    database: str
    folder: Path
    environment: dict[str, str]
    process: "subprocess.Popen[bytes]"

    def command(self, *words: str) -> str:
        command = [*_COMMAND, *words, "--data-dir", str(self.folder / "data")]
        return subprocess.run(command, env=self.environment, check=True, capture_output=True, text=True).stdout

    @contextlib.contextmanager
    def second_node(self) -> Iterator[str]:
        """Yields the URL of another web node on the same database."""
        port = free_port()
        command = [*_COMMAND, "web", "--data-dir", str(self.folder / "data"), "--port", str(port)]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL) as process:
            try:
                await_port(process, port)
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()

    def tenant(self) -> Tenant:
        made = json.loads(self.command("tenant", "create", "bench"))
        return Tenant(made["tenant"], Admin(self.url, made["admin_token"]), self.folder / "spool")


class Testbed:
    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self.folder, self.cluster = folder, cluster

    def database(self) -> str:
        name = f"bench_{secrets.token_hex(4)}"
        with psycopg.connect(self.cluster.url(role=SUPERUSER), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name} OWNER {ROLE}")
        return name

    def connect(self, database: str, *, superuser: bool = False) -> psycopg.Connection:
        return psycopg.connect(self.cluster.url(database, SUPERUSER if superuser else ROLE), autocommit=True)

    @contextlib.contextmanager
    def server(self, **settings: object) -> Iterator[Server]:
        """`up` as users run it, on a database of its own."""
        database, folder = self.database(), Path(tempfile.mkdtemp(dir=self.folder))
        port = free_port()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ACRFENCE_")}
        environment |= {"DATABASE_URL": self.cluster.url(database), **{k: str(v) for k, v in settings.items()}}
        log = folder / "log"
        with log.open("wb") as output:
            command = [*_COMMAND, "up", "--data-dir", str(folder / "data"), "--port", str(port)]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 120
            while b"is ready at" not in log.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield Server(f"http://127.0.0.1:{port}", database, folder, environment, process)
        finally:
            process.terminate()
            process.wait(60)

    def megabytes(self, server: Server) -> Counter[str]:
        """Of `up` and Postgres, by part. Shared pages are counted once (PSS)."""
        totals: Counter[str] = Counter()
        for root in (server.process, self.cluster.process):
            for process in _tree(root.pid) if root else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    totals[_part(process)] += round(process.memory_full_info().pss / 1e6)
        return totals


def cpu_seconds() -> dict[str, float]:
    """Of this process and all that it started, by part."""
    totals = dict.fromkeys(PARTS, 0.0)
    for process in _tree(os.getpid()):
        with contextlib.suppress(psutil.NoSuchProcess):
            totals[_part(process)] += sum(process.cpu_times()[:4])
    return totals


def _part(process: psutil.Process) -> str:
    if process.pid == os.getpid():
        return "caller"
    if process.name() == "postgres":
        return "Postgres"
    return "web" if "web" in process.cmdline() else "workers"


def _tree(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


@contextlib.contextmanager
def running() -> Iterator[Testbed]:
    with tempfile.TemporaryDirectory(prefix="acrfence-bench-") as folder, Cluster(Path(folder)) as cluster:
        yield Testbed(Path(folder), cluster)
