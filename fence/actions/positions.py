"""Where a caller stands: its thread under the lock, and what its receipts and its model's input say it knows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from fence.actions.review_lifecycle import Overtaken
from fence.actors import Attested
from fence.core import limits, memory
from fence.core.arguments.profile import Profile, action_digest
from fence.core.jsontext import Json
from fence.core.policy import UNDECLARED, Policy, ToolPolicy
from fence.core.ranges import Ranges
from fence.core.types import (
    EFFECT_LISTS,
    MARK_LISTS,
    NO_VIEW,
    Answer,
    Call,
    OnRepeat,
    PathStep,
    Reader,
    Thread,
    View,
    mark_of,
)
from fence.db.scope import transaction_for
from fence.errors import Refused, conflict
from fence.models import PolicyVersion
from fence.queries import listings
from fence.store import reads, writes
from fence.store.codecs import ThreadRow
from fence.vault import Vault, vault_of

_Result = TypeVar("_Result")

# Each tenant's policy as this process last saw it. Only a guess: it is checked under the lock.
_last_policy: dict[UUID, UUID | None] = {}

NO_TOOL = Call(Profile("", {}), {})


@dataclass(frozen=True, slots=True)
class Position:
    """As it is sent. `View` explains the lists."""

    receipts: Sequence[str] = ()
    complete: bool = True
    path: Sequence[tuple[str, str]] = ()
    request: str | None = None
    mark: str | None = None
    reader: Reader | None = None
    block: str | None = None
    seen: Sequence[str] = ()
    failed: Sequence[str] = ()
    unfinished: Sequence[str] = ()
    dropped: Sequence[UUID] = ()
    hidden: Sequence[UUID] = ()
    unreceived: Sequence[UUID] = ()
    succeeded: Sequence[UUID] = ()
    summarised: bool = False


class Placed(NamedTuple):
    call: Call
    named: ThreadRow  # the thread that the request names
    thread: Thread


def family_of(vault: Vault, agent_id: UUID, thread: str) -> int:
    """The lock of a thread that has not been joined to another."""
    return vault.number(f"thread {agent_id} {thread}")


class Caller:
    """One signed request about a thread, across its attempts at taking the right locks."""

    def __init__(self, agent: Attested, thread: str, position: Position, repeat: str | None = None) -> None:
        vault = vault_of(agent.tenant_id)
        self.agent, self.thread, self.position, self.vault = agent, thread, position, vault
        self.presented = [vault.open_receipt(agent.agent_id, receipt) for receipt in dict.fromkeys(position.receipts)]
        self.path = tuple(PathStep(str(vault.number(turn)), str(vault.number(call))) for turn, call in position.path)
        # A model writes `repeat`, so a value that is no receipt of this agent counts as none, and is no error.
        self._repeat, self._quoted = repeat, vault.read_receipt(agent.agent_id, repeat.strip()) if repeat else None
        self.answer_id = self.answer_to(agent.body_sha256)
        self._unjoined = family_of(vault, agent.agent_id, thread)
        self._families = {self._unjoined}
        self._policy_id: UUID | None = None

    def answer_to(self, body_sha256: str) -> UUID:
        return UUID(bytes=self.vault.digest(self.agent.agent_id.bytes + body_sha256.encode()))

    def transact(self, attempt: Callable[[Policy], _Result]) -> _Result:
        """Run `attempt` in a transaction, which must begin with `lock`. Work that needs no lock may come before that.

        Which locks a request needs depends on rows that it can only trust once it has them. So it guesses, and starts
        again if it guessed wrong. Taking more locks midway could deadlock.
        """
        tenant_id = self.agent.tenant_id
        for _ in range(limits.DECISION_ATTEMPTS):
            self._policy_id = _last_policy.get(tenant_id)
            try:
                policy = listings.policy_by_id(tenant_id, self._policy_id).for_agent(self.agent.name)
                with transaction_for(tenant_id):
                    return attempt(policy)
            except PolicyVersion.DoesNotExist:  # the database was restored from a backup
                _last_policy.pop(tenant_id, None)
            except Overtaken:
                continue
        raise Refused(503, "busy", "The thread kept changing while the call was decided. Nothing ran; send it again.")

    def lock(
        self,
        other_locks: Iterable[int] = (),
        digests: Iterable[str] = (),
        block: int | None = None,
        trial: bool = False,
    ) -> reads.LockedThread:
        """The effects that were answered under `block` are read too. A `trial` is refused outside observe mode."""
        answers = [self.answer_id, *self.presented]
        locked = reads.lock_thread(
            self.agent, self.thread, self._families, [*other_locks], self.path,
            [*answers, *filter(None, [self._quoted])], digests, block,
        )  # fmt: skip
        own = self._unjoined if locked.family is None else locked.family
        needed = {own, *(locked.answers[name].family for name in map(str, answers) if name in locked.answers)}
        if locked.policy_id != self._policy_id or needed != self._families:
            _last_policy[self.agent.tenant_id], self._families = locked.policy_id, needed
            raise Overtaken
        if trial and not locked.observe:
            raise conflict(
                "not_observing", "A trial needs observe mode, and this agent is being enforced. Nothing ran."
            )
        return locked

    def place(self, locked: reads.LockedThread, call: Call = NO_TOOL) -> Placed:
        """Enter the thread, and give `call` this position."""
        position, named = self.position, self._enter_thread(locked)
        view, marked = self._view(locked)
        names = list(map(str, self.presented))
        presented = [locked.answers[name].answer for name in names if name in locked.answers]
        seen, unfinished = memory.visible(view, marked, presented)
        row = locked.answers.get(str(self._quoted))
        in_family = row is not None and row.family in self._families
        quoted = [row.answer] if row and in_family and memory.may_be_quoted(row.answer, position.complete) else []
        call = replace(
            call,
            complete=position.complete,
            path=self.path,
            lost=tuple(name for name in names if name not in locked.answers),
            request=self.number(position.request),
            view=view,
            mark=None if position.mark is None else self.mark(position.mark),
            reader=position.reader,
            repeat=self._repeat and (quoted[0].id if quoted else ""),
        )
        call = memory.with_memory(call, reads.recall(self.agent.tenant_id, presented + seen + quoted, view), unfinished)
        return Placed(call, named, reads.thread_of(named, locked.threads))

    def _view(self, locked: reads.LockedThread) -> tuple[View, list[Answer]]:
        """The position's view, and the answers that have its marks."""
        position = self.position
        if not any(getattr(position, name) for name in (*MARK_LISTS, *EFFECT_LISTS)):
            return NO_VIEW, []
        lists: dict[str, Any] = {name: tuple(map(self.mark, getattr(position, name))) for name in MARK_LISTS}
        effects = {effect for name in EFFECT_LISTS for effect in getattr(position, name)}
        marked, slots = reads.behind_view(self.agent.tenant_id, locked.threads, View(**lists).marks, effects)
        for name in EFFECT_LISTS:
            lists[name] = Ranges.of(slots[each] for each in map(str, getattr(position, name)) if each in slots)
        return View(**lists, summarised=position.summarised), marked

    def number(self, name: str | None) -> int | None:
        return None if name is None else self.vault.number(name)

    def mark(self, name: str) -> int:
        return mark_of(self.vault.number(name), group=name.startswith("within:"))

    def block_for(self, profile: Profile, rules: ToolPolicy) -> int | None:
        """What a call's answer is filed under, so that a repeat in the same block finds it.

        A caller with receipts is compared with none of the effects that it remembers. With the action in the digest,
        one look-up finds the few that matter, however long the block is.
        """
        if self.position.block is None:
            return None
        action = action_digest(profile, rules) if self.position.complete else ""
        return self.number(f"{self.agent.agent_id} {self.position.block} {action}")

    def extras(self, call: Call) -> dict[str, Json]:
        """`CallRecord.extras`, for a call that `place` returned."""
        found = {name: getattr(call, name) for name in ("request", "mark", "block", "reader", "own_key", "paused")}
        found |= {name: getattr(call.view, name) for name in (*MARK_LISTS, "summarised")}
        found |= {name: list(map(str, getattr(self.position, name))) for name in EFFECT_LISTS}
        found |= {
            "placeholder": call.has_placeholder,
            "on_repeat": call.on_repeat is not OnRepeat.CONFIRM and call.on_repeat,
        }
        declared = call.declared._asdict().items()
        found["declared"] = {name: value for name, value in declared if value != getattr(UNDECLARED, name)}
        given = {name: value for name, value in found.items() if value}
        return given if call.repeat is None else given | {"repeat": call.repeat}

    def _enter_thread(self, locked: reads.LockedThread) -> ThreadRow:
        """The named thread, created if it is new, and joined to those whose receipts were presented."""
        family = min(self._families)
        if strays := [row.id for row in locked.threads if row.family != family]:
            writes.join_threads(strays, family)
        if locked.family is None:
            locked.threads.append(writes.add_thread(self.agent, locked.new_id, self.thread, family, locked.now))
        return next(row for row in locked.threads if row.name == self.thread)
