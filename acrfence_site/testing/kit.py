"""The `fence` fixture: a `Fence` that can also do what an owner and a reviewer would."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import pytest

from acrfence import Fence, _fence
from acrfence._cli import policy as policy_files
from acrfence._protocol import catching_up
from acrfence._protocol.client import Client
from acrfence._values import stored_results
from acrfence_site.testing import drill
from acrfence_site.testing.findings import Report
from acrfence_site.testing.server import KitServer
from acrfence_site.testing.tenant import Tenant

Document = dict[str, Any]

_NOTE = "Decided by a test."


class KitFence(Fence):
    """Where a helper takes a `hold`, that is what `Fence.fork` takes, or nothing if only one review is open."""

    def __init__(self, server: KitServer) -> None:
        self._server, self._tenant, self._patch = server, Tenant(server), pytest.MonkeyPatch()
        self._tenant.export(self._patch)
        # A slow test machine must not decide whether an agent is caught up.
        self._patch.setattr(catching_up, "_ANSWER_SECONDS", 60)
        super().__init__()
        self._adopted = [self._client]

    def __exit__(self, *_: object) -> None:
        self.close()
        self._patch.undo()
        self._tenant.close()

    def adopt(self, other: Fence) -> None:
        """Point a `Fence` that already exists, such as a module's, at this test's tenant until the test ends."""
        if not isinstance(other, Fence) or type(other._client) is not Client:
            raise TypeError(f"adopt takes a Fence that is not disabled, not {other!r}.")
        self._tenant.connect(other._client, self._patch)
        self._adopted.append(other._client)

    def set_policy(self, policy: Mapping[str, Any] | os.PathLike[str] | str) -> None:
        """Replace the policy with a document such as `{"tools": {...}}`, or with a YAML, TOML or JSON file."""
        admin = self._tenant.admin
        document = dict(policy) if isinstance(policy, Mapping) else policy_files._parse(admin, os.fspath(policy))
        admin.send("PUT", "/policy", document)

    def reviews(self, state: str | None = "open") -> list[Document]:
        """The reviews in that state, or all for None, oldest first and as the HTTP API gives them."""
        return self._listed("/reviews", {"state": state} if state else {})

    def effects(self) -> list[Document]:
        """The effects, oldest first and as the HTTP API gives them."""
        return self._listed("/effects", {})

    def approve(self, hold: object = None, *, undo: bool = False) -> None:
        """Let the held call run once, when it is made again. With `undo`, what it abandons is undone before that."""
        self._decide(self._review(hold), decision="approve", undo=undo)

    def deny(self, hold: object = None, *, message: str | None = None) -> None:
        """Block the held call in its thread. The agent is shown `message`."""
        self._decide(self._review(hold), decision="deny", **({"message": message} if message else {}))

    def resolve(self, hold: object = None, *, happened: bool, result: Any = None) -> None:
        """Settle an unknown outcome: the one behind `hold`, or else the only one. A replay will return `result`."""
        if hold is None:
            unknown = [effect["id"] for effect in self._listed("/effects", {"state": "unknown"})]
        else:
            review = self._review(hold)
            doubts = (ground["effects"] for ground in review["grounds"] if ground["reason"] == "outcome_unknown")
            unknown = [effect for effects in doubts for effect in effects]
            unknown += [each["undo"] for each in review["abandoned"] if each["status"] == "in_doubt"]
        if len(unknown) != 1:
            raise LookupError(f"resolve needs one effect with an unknown outcome, and found {len(unknown)}.")
        said = {"outcome": "committed", "result": stored_results.write(result)} if happened else {"outcome": "failed"}
        self._tenant.admin.send("POST", f"/effects/{unknown[0]}/resolution", said | {"note": _NOTE})

    def drill(
        self,
        agent: Callable[[Any], object],
        *,
        checkpoint: Callable[[], Any] = dict,
        reset: Callable[[], object] | None = None,
        books: Callable[[], Iterable[object]] | None = None,
    ) -> Report:
        """Run the agent with each fault at each of its effects. Raises `DrillFailed` for anything worse than a hold.

        Args:
            agent: Takes a checkpoint, and starts or resumes its job from that. It may be async.
            checkpoint: Makes an empty one: an object that `copy.deepcopy` can copy, or the `Path` of a folder.
            reset: Puts the provider back as it was at first. It is called before each trial.
            books: Lists what the provider has done. Without it, the drill counts the runs of each tool.
        """
        __tracebackhide__ = True
        return drill.run(drill.Subject(agent, checkpoint, reset, books), self._in_new_tenant, self._approve_with_undo)

    def _approve_with_undo(self, hold: object) -> list[Document]:
        """Returns what the fork abandons."""
        self.approve(hold, undo=True)
        abandoned: list[Document] = self._review(hold)["abandoned"]
        return abandoned

    @contextlib.contextmanager
    def _in_new_tenant(self) -> Iterator[Callable[[Client], None]]:
        """Move to a tenant with this policy and no history. Yields a function that brings another client along."""
        tenant = Tenant(self._server)
        with contextlib.closing(tenant), pytest.MonkeyPatch.context() as patch:
            tenant.admin.send("PUT", "/policy", self._tenant.admin.send("GET", "/policy"))
            tenant.export(patch)
            patch.setattr(self, "_tenant", tenant)
            for client in self._adopted:
                tenant.connect(client, patch)

            def bring(client: Client) -> None:
                if getattr(client, "url", None) != self._server.url:
                    raise LookupError("The agent uses a Fence that is not this test's. Pass it to fence.adopt first.")
                tenant.connect(client, patch)

            yield bring

    def _review(self, hold: object) -> Document:
        if hold is not None:
            return self._tenant.admin.send("GET", f"/reviews/{_fence._review_of(hold, 'decide')}")
        waiting = self.reviews()
        if len(waiting) != 1:
            raise LookupError(f"{len(waiting)} reviews are open. Without a hold to name it, there must be one.")
        return waiting[0]

    def _decide(self, review: Document, **decision: object) -> None:
        fields = {"fingerprint": review["fingerprint"], "note": _NOTE, **decision}
        self._tenant.admin.send("POST", f"/reviews/{review['id']}/decision", fields)

    def _listed(self, route: str, query: dict[str, str]) -> list[Document]:
        found: list[Document] = []
        while True:
            page = self._tenant.admin.send("GET", f"{route}?{urlencode(query)}")
            found += [self._tenant.admin.send("GET", f"{route}/{row['id']}") for row in page["results"]]
            if not page["next"]:
                return found[::-1]
            query = query | {"cursor": page["next"]}
