"""One run: agents work until the schedule of faults is through, and the evidence is left in a folder."""

import json
import queue
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from acrfence import FenceUnavailable
from acrfence._cli.admin import Admin
from bench.faults.agent import POLICY
from bench.faults.bank import Teller
from bench.faults.relay import Relay
from bench.faults.reviewer import review_until
from bench.faults.service import LEASE_SECONDS, Service, Stalled, spawn, wait_for

# Each kind of fault, and its share of a run.
MIX = {"agent": 14, "web": 8, "response": 8, "pause": 6, "postgres": 4, "sealer": 4, "worker": 3, "node": 1}

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Plan:
    seed: int
    effects: int
    faults: Mapping[str, int]
    agents: int = 6
    observe: bool = False
    declared: bool = False


class _Crew:
    """The agents' processes. One that is killed or paused is replaced at once, from its checkpoint."""

    def __init__(self, folder: Path, plan: Plan, bank_port: int, url: str, keys: Mapping[str, str]) -> None:
        self._folder, self._plan, self._bank_port, self._url, self._keys = folder, plan, bank_port, url, keys
        self.working = {name: self._start(name) for name in keys}
        self.replaced: list[Process] = []
        self._timers: list[tuple[float, Callable[[], None]]] = []

    def _start(self, name: str) -> Process:
        with (self._folder / f"{name}.log").open("ab") as log:
            tools = "declared" if self._plan.declared else "plain"
            words = ["bench.faults.agent", self._folder, name, self._plan.seed, self._bank_port, tools]
            return spawn(words, log, {"ACRFENCE_URL": self._url, "ACRFENCE_KEY": self._keys[name]})

    def replace(self, pid: int) -> Process | None:
        for name, process in self.working.items():
            if process.pid == pid:
                self.replaced.append(process)
                self.working[name] = self._start(name)
                return process
        return None

    def signal(self, pid: int, number: signal.Signals) -> bool:
        found = [process for process in list(self.working.values()) if process.pid == pid]
        for process in found:
            process.send_signal(number)
        return bool(found)

    def wake_later(self, paused: Process, seconds: float) -> None:
        """It then races its replacement in the same thread for a while."""
        wakes = time.monotonic() + seconds
        self._timers += [(wakes, partial(paused.send_signal, signal.SIGCONT)), (wakes + 2, paused.kill)]

    def tend(self) -> None:
        for timer in [timer for timer in self._timers if timer[0] <= time.monotonic()]:
            self._timers.remove(timer)
            timer[1]()
        for process in (*self.working.values(), *self.replaced):
            if process.poll() not in (None, 0, -signal.SIGKILL):
                raise Stalled(f"an agent crashed; see the logs in {self._folder}")

    def finished(self) -> bool:
        return all(process.poll() is not None for process in (*self.working.values(), *self.replaced))

    def stop(self) -> None:
        for process in (*self.working.values(), *self.replaced):
            process.kill()
            process.wait()


class _Saboteur:
    def __init__(self, service: Service, relay: Relay, crew: _Crew, seed: int) -> None:
        self._service, self._relay, self._crew, self._seed = service, relay, crew, seed

    def wait(self, what: str, done: Callable[[], object]) -> None:
        wait_for(what, done, self._tend)

    def _tend(self) -> None:
        self._service.revive()
        self._crew.tend()

    def strike(self, number: int, kind: str) -> None:
        """Returns once the fault has hit something that was at work."""
        chance, service = random.Random(f"{self._seed} {number}"), self._service
        if kind in ("agent", "pause"):
            self._strike_agent(signal.SIGKILL if kind == "agent" else signal.SIGSTOP, chance)
        elif kind == "response":
            with self._relay.lock:
                self._relay.to_drop = chance.choice([1, 1, 3, 12])
            self.wait("responses to drop", lambda: not self._relay.to_drop)
        elif kind == "postgres":
            service.kill_postgres()
            time.sleep(chance.uniform(0, 1.5 * LEASE_SECONDS))
            service.cluster.start()
        elif kind == "node":
            self.wait("a node to kill", lambda: service.kill_node(chance))
        else:
            word = {"web": "web", "worker": "tasks", "sealer": "sweeps"}[kind]
            self.wait(f"a {kind} to kill", lambda: service.kill_part(word, chance))

    def _strike_agent(self, number: signal.Signals, chance: random.Random) -> None:
        """Soon after a permit: before the bank is called, between the bank and the report, or in a later step."""
        delay = chance.uniform(0, 0.03 if number == signal.SIGKILL else 0.005)
        hit: queue.SimpleQueue[int] = queue.SimpleQueue()

        def after_permit(pid: int) -> None:
            if self._crew.signal(pid, number):
                hit.put(pid)
            else:
                arm()

        def arm() -> None:
            with self._relay.lock:
                self._relay.after_permit.append(lambda pid: threading.Timer(delay, after_permit, [pid]).start())

        arm()
        self.wait("a permit", lambda: not hit.empty())
        if (process := self._crew.replace(hit.get())) and number == signal.SIGSTOP:
            self._crew.wake_later(process, chance.uniform(1.2, 3) * LEASE_SECONDS)


def run(service: Service, plan: Plan, folder: Path, say: Callable[[str], None] = lambda line: None) -> None:
    with ExitStack() as stack:
        token = service.new_owner_token()
        admin = stack.enter_context(closing(Admin(service.nodes[0].url, token)))
        keys = {f"agent-{number}": admin.enroll(f"agent-{number}") for number in range(plan.agents)}
        for agent in admin.send("GET", "/agents")["results"] if plan.observe else ():
            admin.send("PATCH", f"/agents/{agent['id']}", {"observe": True})
        admin.send("PUT", "/policy", POLICY)
        key = admin.send("GET", "/ledger/key")["key"]

        bank = stack.enter_context(spawn(["bench.faults.bank", folder / "books"], subprocess.PIPE, {}))
        stack.callback(bank.kill)
        bank_port = int(bank.stdout.readline() if bank.stdout else 0)
        relay = stack.enter_context(Relay([node.port for node in service.nodes]))
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        stack.callback(relay.shutdown)
        stop, desk = threading.Event(), stack.enter_context(closing(Admin(relay.url, token)))
        reviewer = threading.Thread(target=review_until, args=(stop, desk, bank_port, relay.keys))
        reviewer.start()
        stack.callback(reviewer.join)
        stack.callback(stop.set)
        crew = _Crew(folder, plan, bank_port, relay.url, keys)
        stack.callback(crew.stop)

        saboteur, began = _Saboteur(service, relay, crew, plan.seed), time.monotonic()
        struck = _work(plan, saboteur, stack.enter_context(closing(Teller(bank_port))), say)
        (folder / "finish").touch()
        try:
            saboteur.wait("the agents to finish their jobs", crew.finished)
        except Stalled as stall:
            raise Stalled(f"{stall}, with these reviews waiting: {_waiting(admin)}") from None
        service.await_ready()
        with suppress(Stalled):  # The check names whatever is left.
            saboteur.wait("the last reviews", lambda: not _waiting(admin))
        notes = {
            "seed": plan.seed,
            "agents": list(keys),
            "declared": plan.declared,
            "key": key,
            "seconds": round(time.monotonic() - began),
            "faults": struck,
            "responses": relay.counts,
            "permits": sorted(relay.permits),
            "keys": relay.keys,
            "commits": sorted(relay.commits),
            "waiting": _waiting(admin),
        }
        (folder / "notes.json").write_text(json.dumps(notes))
        with (folder / "export.jsonl").open("wb") as export:
            export.writelines(admin.download("/export?payloads=true")[1])


def _work(plan: Plan, saboteur: _Saboteur, teller: Teller, say: Callable[[str], None]) -> Counter[str]:
    """Faults are spread evenly over the effects, and at least one effect lies between any two."""
    schedule = list(Counter(plan.faults).elements())
    random.Random(plan.seed).shuffle(schedule)
    struck: Counter[str] = Counter()

    def count() -> int:
        return int(teller.ask(do="count")["count"])

    def reach(wanted: int) -> None:
        while (reached := count()) < wanted:
            saboteur.wait("another effect", lambda: count() > reached)

    for number, kind in enumerate(schedule, start=1):
        reach(max(count() + 1, plan.effects * number // (len(schedule) + 1)))
        saboteur.strike(number, kind)
        struck[kind] += 1
        say(f"fault {number} of {len(schedule)} ({kind}) after {count()} effects")
    reach(max(count() + 1, plan.effects))
    return struck


def _waiting(admin: Admin) -> list[str]:
    try:
        found = [admin.send("GET", f"/reviews?state={state}")["results"] for state in ("open", "analysing")]
    except FenceUnavailable as error:
        return [str(error)]
    return [f"{review['id']} ({review['reason']})" for reviews in found for review in reviews]
