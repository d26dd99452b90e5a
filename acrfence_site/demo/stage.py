"""Starts and stops the demo's processes: the fence, the bank, the validator, and one agent after another."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

import acrfence
from acrfence._cli.admin import Admin
from acrfence_site.config.errors import SetupError
from acrfence_site.demo.wire import Document
from acrfence_site.local import temporary


class Stage:
    """The fence starts in the background. After `await_fence`, `url` and `admin_token` reach its one demo tenant."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._cleanup:
            self.directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="acrfence-demo-")))
            self._environment = temporary.environment(acrfence)
            self._fence = self._cleanup.enter_context(temporary.TemporaryServer(self.directory, self._environment))
            self.url, self.data_dir, self.log = self._fence.url, self._fence.data_dir, self._fence.log
            self._books = self.directory / "books.jsonl"
            self._books.touch()
            self._validator = self._start_service("validator")
            self._bank = self._start_service("bank", str(self._books), self._validator)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def await_fence(self) -> None:
        self._fence.wait()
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
        line = [sys.executable, "-P", "-m", "acrfence_site", *words, "--data-dir", str(self.data_dir)]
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

    def _start_service(self, *words: str) -> str:
        service = self._cleanup.enter_context(self._module("services", list(words), {}))
        self._cleanup.callback(temporary.stop, service)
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
