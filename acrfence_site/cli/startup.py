"""How a command comes by its settings and its database: from a data directory, or from the environment alone."""

import argparse
import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

import django

from acrfence_site.cli import connecting
from acrfence_site.config import environment
from acrfence_site.config.errors import SetupError
from acrfence_site.local import datadir
from acrfence_site.local.postgres import Cluster

_WAIT_SECONDS = 120


def parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """An argument parser that knows --data-dir."""
    made = argparse.ArgumentParser(prog=f"acrfence-server {command}", description=description)
    add_data_dir(made)
    return made


def add_data_dir(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        default=environment.text("ACRFENCE_DATA_DIR") or None,
        help=f"the folder of a one-machine installation (`up` uses {datadir.DEFAULT} by default)",
    )


def default_data_dir() -> Path | None:
    """The data directory that `up` would use, unless the environment describes a deployment."""
    if environment.secret("DATABASE_URL") and (
        environment.secret("ACRFENCE_MASTER_KEY") or not datadir.DEFAULT.exists()
    ):
        return None
    return datadir.DEFAULT


def set_up_django() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "acrfence_site.settings"
    django.setup()
    logging.captureWarnings(True)


@contextlib.contextmanager
def configured(data_dir: Path | None) -> Iterator[None]:
    """Sets Django up for the block. If the data directory's `up` is not running, starts its Postgres for the block."""
    with _borrowed(datadir.DataDirectory(data_dir)) if data_dir else contextlib.nullcontext():
        set_up_django()
        try:
            yield
        finally:
            connecting.release()


@contextlib.contextmanager
def service(data_dir: Path | None) -> Iterator[None]:
    """For a command that reads or writes the service's data: as `configured`, with the schema and the key checked.

    An action that the block is refused becomes a SetupError.
    """
    data_dir = data_dir or default_data_dir()
    with configured(data_dir):
        from acrfence_site.cli import schema
        from fence.errors import Refused

        if data_dir:
            schema.migrate()
        schema.require_usable()
        try:
            yield
        except Refused as refusal:
            raise SetupError(str(refusal)) from None


@contextlib.contextmanager
def owned_database(directory: datadir.DataDirectory) -> Iterator[Cluster | None]:
    """For the holder of the `database` lock: starts Postgres, unless DATABASE_URL names one."""
    directory.withdraw()
    os.environ.update(directory.key_variables())
    if environment.secret("DATABASE_URL"):
        yield None
        return
    directory.require_embedded_database()
    with Cluster(directory.path) as cluster:
        os.environ["DATABASE_URL"] = cluster.url()
        yield cluster


@contextlib.contextmanager
def _borrowed(directory: datadir.DataDirectory) -> Iterator[None]:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with directory.lock("database", wait=0.1) as got:
            if got:
                _fill_in({"ACRFENCE_PUBLIC_URL": "http://127.0.0.1:8000"})
                with owned_database(directory):
                    yield
                return
        if announced := directory.announced():
            _fill_in(announced | directory.key_variables())
            yield
            return
    raise SetupError(f"Another command has been using {directory.path} for {_WAIT_SECONDS} seconds. Try again later.")


def _fill_in(variables: dict[str, str]) -> None:
    os.environ.update({name: value for name, value in variables.items() if not environment.secret(name)})
