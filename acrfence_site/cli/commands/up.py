"""Runs the whole service on this machine: Postgres (unless DATABASE_URL is set), the web server and the workers."""

import argparse
import contextlib
import http.client
import ipaddress
import logging
import os
import time
from collections.abc import Callable

from acrfence_site.cli import connecting, startup
from acrfence_site.cli.commands import web, worker
from acrfence_site.config import database, environment
from acrfence_site.config.errors import SetupError
from acrfence_site.local import datadir
from acrfence_site.local.postgres import Cluster
from acrfence_site.runtime import ports, supervisor

logger = logging.getLogger(__name__)

_START_SECONDS = 120


def run(argv: list[str]) -> int:
    """Starts the service, and restarts any child process that ends, until a signal stops it."""
    parser = startup.parser("up", __doc__)
    web.add_arguments(parser)
    options = parser.parse_args(argv)
    with supervisor.until_signalled() as pause, contextlib.ExitStack() as stack:
        directory = datadir.DataDirectory(options.data_dir or datadir.DEFAULT)
        if not stack.enter_context(directory.lock("up", wait=2)):
            raise SetupError(f"ACRFence is already running on {directory.path}. Stop it, or choose another --data-dir.")
        with ports.claimed(options.host, options.port) as address:
            local = _describe_address(address, options.port)
            if not stack.enter_context(directory.lock("database", wait=_START_SECONDS)):
                raise SetupError(f"Another command is using {directory.path}. Try again when it has finished.")
            cluster = stack.enter_context(startup.owned_database(directory))
            stack.callback(directory.withdraw)
            _prepare(directory, external=cluster is None)
        children = stack.enter_context(supervisor.children(_web_command(options), *worker.COMMANDS))
        _await_ready(local, children[0], pause)
        print(f"ACRFence is ready at {os.environ['ACRFENCE_PUBLIC_URL']} (Ctrl-C stops it)", flush=True)
        while True:
            pause()
            if cluster:
                _revive(cluster)
            for child in children:
                child.revive()
    return 0


def _describe_address(address: str, port: int) -> str:
    """Fills in the settings that follow from where we listen. Returns the host and port to reach it from here."""
    parsed = ipaddress.ip_address(address)
    if parsed.is_unspecified:
        address = "127.0.0.1" if parsed.version == 4 else "::1"
    local = f"{address}:{port}" if parsed.version == 4 else f"[{address}]:{port}"
    defaults = {"ACRFENCE_PUBLIC_URL": f"http://{local}", "ACRFENCE_LOG_FORMAT": "text" if os.isatty(2) else "json"}
    if not parsed.is_loopback and not environment.text("ACRFENCE_PUBLIC_URL"):
        defaults["ACRFENCE_ALLOWED_HOSTS"] = "*"
        print("Other machines can reach this server over plain HTTP. Put TLS in front, and set ACRFENCE_PUBLIC_URL.")
    os.environ.update({name: environment.text(name, default) for name, default in defaults.items()})
    return local


def _prepare(directory: datadir.DataDirectory, *, external: bool) -> None:
    startup.set_up_django()
    from acrfence_site.cli import schema
    from acrfence_site.config import checks
    from acrfence_site.local import welcome

    try:
        schema.migrate()
        schema.require_usable()
        if external:
            directory.note_external_database()
            for warning in checks.database_is_fit():
                logger.warning("%s %s", warning.msg, warning.hint)
        with schema.exclusively():  # so that only one of several new nodes makes the first tenant
            greeting = welcome.greeting(directory.path)
        if greeting:
            print(greeting, flush=True)
    finally:
        connecting.release()
    shared = ("DATABASE_URL", database.DIRECT_VARIABLE, "ACRFENCE_PUBLIC_URL")
    directory.announce({name: value for name in shared if (value := environment.secret(name))})


def _web_command(options: argparse.Namespace) -> list[str]:
    return ["web", "--host", options.host, "--port", str(options.port), "--web-processes", str(options.web_processes)]


def _await_ready(local: str, server: supervisor.Child, pause: Callable[[], None]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        probe = http.client.HTTPConnection(local, timeout=10)
        with contextlib.closing(probe), contextlib.suppress(OSError, http.client.HTTPException):
            probe.request("GET", "/readyz")
            if probe.getresponse().status == 200:
                return
        pause()
    raise SetupError("The web server did not become ready. The lines above say why.")


def _revive(cluster: Cluster) -> None:
    if cluster.process and cluster.process.poll() is not None:
        logger.warning("Postgres ended with status %s, and is started again", cluster.process.returncode)
        try:
            cluster.start()
        except (SetupError, OSError) as error:  # the cause, such as a full disk, may yet be cleared
            logger.error("%s", error)
            time.sleep(2)
