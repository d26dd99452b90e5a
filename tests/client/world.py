"""A tenant with one enrolled agent on a real server, and the person who reviews its calls."""

from acrfence import Fence
from acrfence._cli.admin import Admin


class World:
    def __init__(self, server, folder):
        self.url, self.spool = server.url, folder / "spool"
        self.token = server.new_tenant().admin_token
        self.admin = Admin(self.url, self.token)
        self.key = self.admin.enroll("agent")
        self._fences = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for fence in self._fences:
            fence.close()
        self.admin.close()

    def fence(self, url=None, **options):
        self._fences.append(Fence(url or self.url, self.key, **{"spool_dir": self.spool, "timeout": 60} | options))
        return self._fences[-1]

    def policy(self, **tools):
        self.admin.send("PUT", "/policy", {"tools": tools})

    def observe(self, observe=True):
        [agent] = self.admin.send("GET", "/agents")["results"]
        self.admin.send("PATCH", f"/agents/{agent['id']}", {"observe": observe})

    def states(self):
        """Of the effects, oldest first."""
        return [effect["state"] for effect in self.admin.send("GET", "/effects")["results"][::-1]]

    def reviews(self):
        return self.admin.send("GET", "/reviews")["results"]

    def decide(self, review, decision, **more):
        fingerprint = self.admin.send("GET", f"/reviews/{review}")["fingerprint"]
        body = {"decision": decision, "fingerprint": fingerprint, "note": "checked", **more}
        self.admin.send("POST", f"/reviews/{review}/decision", body)

    def spooled(self):
        return list(self.spool.glob("*/*.report"))


def step(fence, tool, *args, **options):
    """One step of an agent that has no receipts."""
    with fence.thread("job", receipts=[], **options):
        return tool(*args)


def bank(fence, before=lambda: None, **options):
    """A fenced `pay`, and the list of payments that it really made."""
    paid = []

    @fence.tool(**options)
    def pay(to: str, amount: int = 500, idempotency_key: str = "") -> dict:
        paid.append(to)
        number = len(paid)
        before()
        return {"payment": number}

    return pay, paid


def raising(*errors):
    """For `bank`: the tool raises each of these in turn after it has paid, and then returns as usual."""
    left = list(errors)

    def before():
        if left:
            raise left.pop(0)

    return before
