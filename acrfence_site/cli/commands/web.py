"""Serves HTTP. Any number of these may share one database."""

import argparse
import contextlib
import gc
import os
import resource
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from django.urls import get_resolver

from acrfence_site.cli import connecting, startup
from acrfence_site.config import environment, logs
from acrfence_site.runtime import lifetime, ports

# Open connections for each process. Agents that wait for a review, and open consoles, each keep one.
_CONNECTIONS = 8_192
_MOST_PROCESSES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=_up_to(65_535), default=8000, help="(default: %(default)s)")
    parser.add_argument(
        "--web-processes",
        type=_up_to(_MOST_PROCESSES),
        metavar="N",
        default=environment.integer("ACRFENCE_WEB_PROCESSES", 2, most=_MOST_PROCESSES),
        help="processes that serve HTTP, at most one for each core (default: %(default)s)",
    )


def _up_to(most: int) -> Callable[[str], int]:
    def parse(value: str) -> int:
        if not value.isdecimal() or not 1 <= int(value) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most}")
        return int(value)

    return parse


def run(argv: list[str]) -> int:
    """Serves HTTP until a signal stops it."""
    parser = startup.parser("web", __doc__)
    add_arguments(parser)
    options = parser.parse_args(argv)
    with startup.configured(options.data_dir), ports.claimed(options.host, options.port) as address:
        from acrfence_site.cli import schema

        schema.require_usable()
        # Loaded before the fork: the processes share the memory, and a replacement is serving at once.
        _application()
        connecting.release()
        gc.freeze()
        gc.set_threshold(20_000)  # collect seldom: requests make many objects but few cycles
        _allow_open_files()
        _serve(address, options.port, options.web_processes)
    return 0


def _serve(address: str, port: int, processes: int) -> None:
    from granian.constants import HTTPModes, Interfaces, Loops
    from granian.log import LogLevels
    from granian.server import Server

    server = Server(
        "acrfence_site.asgi:application",
        address=address,
        port=port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        loop=Loops.uvloop,
        workers=processes,
        backlog=2_048,
        backpressure=_CONNECTIONS,
        respawn_failed_workers=True,
        respawn_interval=0,
        workers_kill_timeout=5,
        log_level=LogLevels.error,
        log_dictconfig=logs.configuration(),
    )
    server.serve(target_loader=partial(_load_in_worker, os.getpid()), wrap_loader=False)


def _load_in_worker(parent: int) -> Any:
    lifetime.end_with(parent)
    return _application()


def _application() -> Any:
    application = import_module("acrfence_site.asgi").application
    get_resolver().check()  # imports every view
    return application


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _CONNECTIONS + 1_024
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
