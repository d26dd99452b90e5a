"""A tenant on the live fence, and the real `acrfence proxy` in front of a test's own servers."""

import itertools
import json
import queue
import re
import subprocess
import sys
import threading
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import psutil
from mcp import StdioServerParameters

from acrfence._cli.admin import Admin as Enroller
from tests.support.server import environment, eventually
from tests.support.wire import Admin, over_http

HERE = Path(__file__).parent
ACRFENCE = [sys.executable, "-m", "acrfence"]
SESSIONLESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def lines_of(file):
    return file.read_text().splitlines() if file.exists() else []


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


def failing(text):
    """What the puppet answers for a tool's error."""
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def said(result):
    answer = (result["_meta"] if isinstance(result, dict) else result.meta)["acrfence/answer"]
    return f"{answer['verdict']} {answer['reason']}"


def cited(text, name):
    """The extra argument that a notice offers, as a model would copy it."""
    return {name: re.search(rf'{name}\\*": \\*"([^"\\]+)', text)[1]}


class Rig(ExitStack):
    def __init__(self, live, folder):
        super().__init__()
        tenant = live.new_tenant()
        self.folder, self.admin = folder, Admin(tenant.id, tenant.admin_token, over_http(live.url))
        key = Enroller(live.url, tenant.admin_token).enroll("agent")
        self.settings = {"ACRFENCE_URL": live.url, "ACRFENCE_KEY": key, "ACRFENCE_SPOOL_DIR": str(folder / "spool")}
        self.books, self.log = folder / "books", folder / "puppet.log"
        self.bank = [sys.executable, str(HERE / "bank.py"), str(self.books)]
        self.puppet = [sys.executable, str(HERE / "puppet.py"), str(self.log)]

    def paid(self):
        return [json.loads(line) for line in lines_of(self.books)]

    def calls(self):
        """The params of each call that reached the puppet."""
        received = [json.loads(line, parse_float=Decimal) for line in lines_of(self.log)]
        return [message["params"] for message in received if message.get("method") == "tools/call"]

    def release(self):
        """Let the puppet answer the calls that hang."""
        Path(f"{self.log}.release").touch()

    def states(self):
        return [effect["state"] for effect in self.admin.get("/effects")["results"]][::-1]

    def start(self, *arguments, variables=None, **pipes):
        process = subprocess.Popen(
            [*ACRFENCE, "proxy", *arguments], env=environment(**self.settings | (variables or {})), **pipes
        )
        self.callback(stop, process)
        return process

    def stdio(self, *arguments):
        """For the official client to start."""
        command, *words = [*ACRFENCE, "proxy", *arguments]
        return StdioServerParameters(command=command, args=words, env=environment(**self.settings))

    def listen(self, *arguments, variables=None):
        log = self.folder / f"listen-{len(list(self.folder.glob('listen-*')))}"
        with log.open("w") as errors:
            process = self.start("--listen", "0", *arguments, variables=variables, stderr=errors)
        eventually(lambda: "/mcp\n" in log.read_text() or process.poll() is not None)
        return re.search(r"Listening at (\S+)", log.read_text())[1]

    def wire(self, *options, server=None, variables=None):
        server = server or ["--", *self.puppet]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Wire(self.start("--thread", "job", *options, *server, variables=variables, **pipes))


def stop(process):
    process.terminate()
    try:
        process.wait(60)
    finally:
        process.kill()


class Wire:
    """A client that writes whatever it is told to."""

    def __init__(self, process):
        self.process, self.notices = process, []
        self._ids, self._lines = itertools.count(1), queue.Queue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in process.stdout], daemon=True).start()

    def write(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        self.process.stdin.flush()

    def read(self):
        """The next answer. Anything on standard output that is not JSON fails here."""
        while "method" in (message := json.loads(self._lines.get(timeout=60), parse_float=Decimal)):
            self.notices.append(message)
        return message

    def send(self, method, **params):
        self.write({"jsonrpc": "2.0", "id": (number := next(self._ids)), "method": method, "params": params})
        return number

    def ask(self, method, **params):
        number, answer = self.send(method, **params), self.read()
        assert answer["id"] == number
        return answer

    def call(self, name, arguments, **params):
        return self.ask("tools/call", name=name, arguments=arguments, **params)["result"]
