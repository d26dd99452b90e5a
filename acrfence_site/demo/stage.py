"""Starts and stops the demo's processes: the fence, the bank, the validator, and one agent after another."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import acrfence
import acrfence_site
from acrfence._cli.admin import Admin
from acrfence_site.config.errors import SetupError
from acrfence_site.demo.wire import Document
from acrfence_site.runtime import lifetime

_SERVER = [sys.executable, "-P", "-m", "acrfence_site"]
_START_SECONDS = 180
_STOP_SECONDS = 30


class Stage:
    """The fence starts in the background. After `await_fence`, `url` and `admin_token` reach its one demo tenant."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._cleanup:
            self.directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="acrfence-demo-")))
            self.data_dir, self.log = self.directory / "fence", self.directory / "fence.log"
            self._environment = _environment()
            self._start_fence()
            self._books = self.directory / "books.jsonl"
            self._books.touch()
            self._validator = self._start_service("validator")
            self._bank = self._start_service("bank", str(self._books), self._validator)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def await_fence(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while "is ready at" not in self.log.read_text():
            if self._fence.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"The fence did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)
        self.admin_token: str = json.loads(self.command("tenant", "create", "demo"))["admin_token"]
        try:
            admin = Admin(self.url, self.admin_token)
            admin.send("PUT", "/policy", {"tools": {"transfer": {"forks": "caller"}}})
            key = admin.enroll("demo-agent")
        except acrfence.FenceError as error:
            raise SetupError(str(error)) from error
        self._agent_settings = {
            "ACRFENCE_URL": self.url,
            "ACRFENCE_KEY": key,
            "ACRFENCE_SPOOL_DIR": str(self.directory / "spool"),
        }

    def command(self, *words: str) -> str:
        """The output of an `acrfence-server` command on this fence."""
        line = [*_SERVER, *words, "--data-dir", str(self.data_dir)]
        done = subprocess.run(line, env=self._environment, capture_output=True, text=True)
        if done.returncode:
            raise SetupError(f"`{' '.join(words)}` failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def checkpoint(self, job: str, task: Document, *, fenced: bool) -> Path:
        """The checkpoint file of an agent that has yet to begin."""
        path = self.directory / f"{job}.json"
        path.write_text(json.dumps({"job": job, "task": task, "fenced": fenced, "history": [], "receipts": []}))
        return path

    def run_agent(self, checkpoint: Path, kill_after: str | None = None, times: int = 1) -> list[Document]:
        """Run an agent from its checkpoint, perhaps to be killed once it has called one tool so many times.

        Returns the calls that it made.
        """
        settings = self._agent_settings if json.loads(checkpoint.read_text())["fenced"] else {}
        calls, expected = [], 0
        with self._module("agent", [str(checkpoint), self._bank, self._validator], settings) as agent:
            while agent.stdout and agent.stdin and (line := agent.stdout.readline()):
                calls.append(json.loads(line))
                if sum(call["tool"] == kill_after for call in calls) == times:
                    agent.send_signal(signal.SIGKILL)
                    expected = -signal.SIGKILL
                    break
                print(file=agent.stdin, flush=True)
        if agent.returncode != expected:
            raise SetupError(f"The agent of {checkpoint.stem} ended with status {agent.returncode}.")
        return calls

    def books(self, job: str) -> list[Document]:
        """What the bank has booked for this job."""
        whole_lines = self._books.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, whole_lines) if entry["account"] == job]

    def _start_fence(self) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        with self.log.open("w") as log:
            self._fence = subprocess.Popen(
                [*_SERVER, "up", "--data-dir", str(self.data_dir), "--port", str(port), "--web-processes", "1"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: lifetime.signal_when_orphaned(signal.SIGTERM),
            )
        self._cleanup.callback(_stop, self._fence)

    def _start_service(self, *words: str) -> str:
        service = self._cleanup.enter_context(self._module("services", list(words), {}))
        self._cleanup.callback(_stop, service)
        port = service.stdout.readline().strip() if service.stdout else ""
        if not port:
            raise SetupError(f"The {words[0]} did not start.")
        return port

    def _module(self, name: str, words: list[str], settings: dict[str, str]) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"acrfence_site.demo.{name}", *words],
            env=self._environment | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )


def _environment() -> dict[str, str]:
    """None of the user's settings, so that the demo cannot touch a real database or fence."""
    settings = ("ACRFENCE_", "DATABASE_URL", "DJANGO_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    roots = [str(Path(package.__path__[0]).parent) for package in (acrfence_site, acrfence)]
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, [*roots, variables.get("PYTHONPATH")]))}


def _stop(process: "subprocess.Popen[Any]") -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
