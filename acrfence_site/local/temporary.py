"""A throwaway `up` on a free loopback port, which ends with the process that started it."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import acrfence_site
from acrfence_site.config.errors import SetupError
from acrfence_site.runtime import lifetime

_START_SECONDS = 180
_STOP_SECONDS = 30


def environment(*packages: ModuleType) -> dict[str, str]:
    """This process's variables with none of the user's settings, so that no real database or fence is touched.

    A child process imports the server, and these further packages, from where this process does.
    """
    settings = ("ACRFENCE_", "DATABASE_URL", "DJANGO_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    roots = [str(Path(package.__path__[0]).parent) for package in (acrfence_site, *packages)]
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, [*roots, variables.get("PYTHONPATH")]))}


def stop(process: "subprocess.Popen[Any]") -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class TemporaryServer:
    """Starts in the background on entry, with its data and its log in `folder`. `wait` returns once it is ready."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self.data_dir, self.log, self._variables = folder / "fence", folder / "fence.log", variables

    def __enter__(self) -> Self:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        options = ["--data-dir", str(self.data_dir), "--port", str(port), "--web-processes", "1"]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "acrfence_site", "up", *options],
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: lifetime.signal_when_orphaned(signal.SIGTERM),
            )
        return self

    def __exit__(self, *_: object) -> None:
        stop(self._process)

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while "is ready at" not in self.log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"The fence did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)
