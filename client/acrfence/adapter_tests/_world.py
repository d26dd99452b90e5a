"""What every framework's tests share: a bank, a person who reviews, and the script that the models follow."""

import itertools
import json
import os
import re
import secrets
import signal
import socket
import traceback
from dataclasses import dataclass, field

from acrfence import Fence, NotPerformed
from acrfence._adapters.notices import REPEAT
from acrfence._cli.admin import Admin


class Crash(Exception):
    """An exception that no tool or framework handles, so that it ends the run."""


class Declined(Exception):
    """The bank's refusal, before it has acted."""

    status_code = 402


def pay(to="Bob", amount=500, **more):
    """With `reworded=True` the model writes the payee in new words. With `insist=True` it goes past the last notice."""
    return ["transfer", {"to": to, "amount": amount, **more}]


def delegate(*turns, note=""):
    return ["delegate", {"request": prompt(*turns) + note}]


def prompt(*turns):
    """A turn is one call, or a tuple of parallel ones."""
    return json.dumps([list(turn) if isinstance(turn, tuple) else [turn] for turn in turns])


def next_calls(request, turns_taken, results=(), schemas=None):
    """The model: it follows the prompt's turns, and makes up a new key each time. Plain words mean paying Bob.

    `results` are the texts that the tools have given it in this request, and `schemas` its tools' schemas by name.
    """
    turns = json.JSONDecoder().raw_decode(request)[0] if request.startswith("[") else [[pay()]]
    calls = turns[turns_taken] if turns_taken < len(turns) else []
    values = re.findall(rf'"{REPEAT}": "([^"]+)"', "".join(results))
    if schemas is not None:
        offered = [name for name, schema in schemas.items() if REPEAT in schema.get("properties", {})]
        insists = any(arguments.get("insist") for _, arguments in calls)
        assert offered == ["transfer"] if insists else values or not offered, f"{REPEAT} is offered on {offered}"
    return [(name, _payment(values, **arguments) if name == "transfer" else arguments) for name, arguments in calls]


def _payment(values, reworded=False, insist=False, **arguments):
    if reworded:
        arguments["to"] += ", of " + "".join(secrets.choice("aeiklmnorst") for _ in range(9))
    return {"idempotency_key": secrets.token_hex(8), **arguments, **({REPEAT: values[-1]} if insist else {})}


def call_id(arguments, usual):
    """Some providers use a call's id again. The model does so for a payment whose key is "reused"."""
    return "call_0_0" if arguments.get("idempotency_key") == "reused" else usual


@dataclass
class Reply:
    """What one run showed the model, whether each result was labelled a replay, and the holds that paused it.

    `saved` is whatever `resume` needs.
    """

    results: list = field(default_factory=list)
    replayed: list = field(default_factory=list)
    holds: list = field(default_factory=list)
    saved: object = None
    # The framework's own objects for those holds.
    pauses: list = field(default_factory=list)


class World:
    def __init__(self, url, token, folder):
        self.url, self.folder, self.admin = url, folder, Admin(url, token)
        self._agent = f"agent-{secrets.token_hex(6)}"
        self.key = self.admin.enroll(self._agent)
        self._before = {
            what: [row["id"] for row in self.admin.send("GET", f"/{what}?limit=1")["results"]]
            for what in ("reviews", "effects")
        }
        self.policy()
        self.fence = self.new_fence()
        self.die_at = self.crash_at = self.fault = None
        self._die_after, self.crash = 0, Crash
        # For each of the model's next turns, how many of the request's first turns a filter hides from it.
        self.hiding = []
        # The text that the filter puts in their place, if any.
        self.summary = None
        self._books = folder / "books"
        self._books.touch()

    def new_fence(self, **options):
        return Fence(**{"url": self.url, "key": self.key, "spool_dir": self.folder / "spool", **options})

    def cut_off(self):
        """Points the agent at a port of our own that refuses connections."""
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        self.fence = self.new_fence(url=f"http://127.0.0.1:{self._closed.getsockname()[1]}", retry_for=0)

    def close(self):
        self.fence.close()
        self.admin.close()
        if hasattr(self, "_closed"):
            self._closed.close()

    def transfer(self, to, amount, key):
        """A bank that deduplicates by key, as real ones do."""
        fault, self.fault = self.fault, None
        if fault == "refused":
            raise NotPerformed("the bank refused the connection")
        if fault == "declined":
            raise Declined("the card was declined")
        if key not in [entry[2] for entry in self._entries()]:
            with self._books.open("a") as books:
                books.write(json.dumps([to, amount, key]) + "\n")
        self.passing("in the tool")
        if fault == "timeout":
            raise TimeoutError("the bank did not answer")
        return f"paid {to} under {key}"

    def _entries(self):
        return [json.loads(line) for line in self._books.read_text().splitlines()]

    @property
    def paid(self):
        return sorted(entry[0].partition(",")[0] for entry in self._entries())

    @property
    def keys(self):
        return [entry[2] for entry in self._entries()]

    def filtered(self, messages, is_users, is_models, as_summary=None):
        """The model's next input, without the turns that `hiding` names. `as_summary` makes a message of a text."""
        if not (hidden := self.hiding.pop(0) if self.hiding else 0):
            return messages
        asked = max(place for place, message in enumerate(messages) if is_users(message)) + 1
        starts = [place for place in range(asked, len(messages)) if is_models(messages[place])]
        summary = [as_summary(self.summary)] if self.summary else []
        return [*messages[:asked], *summary, *messages[[*starts, len(messages)][hidden] :]]

    def passing(self, point):
        if self.die_at == point and len(self.paid) >= self._die_after:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.crash_at == point:
            self.crash_at = None
            raise self.crash(point)

    def kill(self, work, at="after the tool", payments=0):
        """Does the work in a child process, which gets SIGKILL at that point. A fork saves importing the framework."""
        if (child := os.fork()) == 0:
            try:
                signal.alarm(120)
                self.die_at, self._die_after = at, payments
                work()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

    def policy(self, **tools):
        self.admin.send("PUT", "/policy", {"tools": tools})

    def observe(self):
        self.admin.send("PATCH", f"/agents/{self.admin.agent_id(self._agent)}", {"observe": True})

    def _since_start(self, what):
        """The tests share a tenant, one after another."""
        rows = self.admin.send("GET", f"/{what}?limit=30")["results"]
        return list(itertools.takewhile(lambda row: row["id"] not in self._before[what], rows))

    @property
    def reviews(self):
        return self._since_start("reviews")

    @property
    def effects(self):
        return [(each["tool"], each["state"]) for each in reversed(self._since_start("effects"))]

    @property
    def replays(self):
        """The reason of each replay in the ledger."""
        rows = self.admin.send("GET", "/ledger/entries?limit=50")["results"]
        own = [row["data"] for row in reversed(rows) if row["actor"].get("name") == self._agent]
        return [entry["reason"] for entry in own if entry.get("verdict") == "replay"]

    def decide(self, decision, **more):
        [review] = [each for each in self.reviews if each["state"] == "open"]
        body = {"decision": decision, "fingerprint": review["fingerprint"], "note": "checked", **more}
        self.admin.send("POST", f"/reviews/{review['id']}/decision", body)
