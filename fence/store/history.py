"""Reading just what can bear on one call. The cost follows the candidates, not the length of the thread."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from fence import models
from fence.core import limits, memory
from fence.core.arguments import match_index
from fence.core.arguments.compare import Likeness
from fence.core.arguments.profile import Profile, idempotency_keys
from fence.core.arguments.topics import topic_of
from fence.core.deciding import redo, undoing
from fence.core.policy import Policy, ToolPolicy
from fence.core.ranges import NONE, Ranges
from fence.core.types import (
    NUMBER_BITS,
    UNDECIDED,
    Call,
    Effect,
    Ending,
    History,
    OnRepeat,
    Path,
    PathStep,
    Review,
    ReviewState,
    Ruling,
    State,
    Thread,
    Use,
    slots_in,
)
from fence.db import sql
from fence.models.effects import UNKNOWN_NOW_SQL
from fence.store import recipients
from fence.store.reads import LockedThread, open_profile
from fence.vault import vault_of

# Up to this many waived effects are read outright; past it, the match index picks among them.
_FEW = 32
# This many of the later effects are read to see whether a caller has moved on. Only siblings need more than one.
_NEWEST = 100

_CLAIMS = """
WITH sought AS (SELECT unnest(%(digests)s::uuid[]) AS digest)
SELECT replace(c.digest::text, '-', '') AS digest, c.slot, c.kind, c.path FROM sought, LATERAL (
    SELECT * FROM fence_claim WHERE tenant_id = %(tenant)s AND digest = sought.digest AND kind IN ('key', 'one_time')
    UNION ALL
    SELECT token.* FROM unnest(%(starts)s::int8[], %(stops)s::int8[], %(counts)s::int8[]) AS run(start, stop, most),
    LATERAL (
        SELECT * FROM fence_claim c
        WHERE tenant_id = %(tenant)s AND digest = sought.digest AND kind = 'token' AND slot >= start AND slot < stop
          AND (SELECT state FROM fence_effect WHERE slot = c.slot) <> 'failed'
        ORDER BY slot DESC LIMIT most
    ) AS token
) AS c
"""
# OFFSET 0 keeps a subquery from being flattened into a join, which may be planned as a scan of every effect.
_WANTED_ROWS = f"""
SELECT e.id, e.slot, e.tool, e.state, CASE WHEN e.tool = %(tool)s OR %(any_profile)s THEN e.profile END AS profile,
       extract(epoch FROM e.started)::float8 AS started, extract(epoch FROM e.lease_until)::float8 AS lease_until,
       e.forked, e.arguments IS NULL AS erased, e.request, e.by_model, e.filled_key, e.may_land,
       extract(epoch FROM e.retried)::float8 AS retried, e.attempts, e.ending, e.own_key, e.repeat,
       (SELECT CASE WHEN {UNKNOWN_NOW_SQL} THEN 'unknown' ELSE state END FROM fence_effect
        WHERE e.undoable AND slot = -e.slot) AS undo,
       EXISTS(SELECT FROM fence_answer a WHERE a.connection = %(block)s AND a.slot = e.slot
              AND COALESCE(a.report = 'committed', true)) AS in_block,
       (SELECT json_agg(json_build_object('replayed', a.replayed, 'path', a.path)) FROM fence_answer a
        WHERE a.slot = e.slot AND a.turn IS NOT NULL AND ARRAY[a.thread_id] <@ %(threads)s::int8[]) AS places
FROM wanted, LATERAL (SELECT * FROM fence_effect WHERE slot = wanted.slot OFFSET 0) AS e WHERE e.tenant_id = %(tenant)s
"""
_EFFECTS = f"""
WITH matched AS (
    SELECT e.* FROM json_to_recordset(%(probes)s::json) AS p(thread int8, shape int8, match int8, marks int8[]),
    LATERAL (
        SELECT slot, state, started FROM fence_effect
        WHERE thread_id = p.thread AND shape = p.shape AND match = p.match
        UNION ALL
        SELECT slot, state, started FROM fence_effect
        WHERE p.match IS NULL AND thread_id = p.thread AND shape = p.shape AND marks @> p.marks
    ) AS e
), wanted AS (
    SELECT slot FROM matched
    WHERE state <> 'failed' AND NOT slot <@ %(remembered)s::int8multirange
      AND (state <> 'committed' OR started >= to_timestamp(%(since)s)
           OR EXISTS(SELECT FROM fence_answer a WHERE a.connection = %(block)s AND a.slot = matched.slot))
    UNION
    SELECT e.slot FROM unnest(%(starts)s::int8[], %(stops)s::int8[]) AS run(start, stop),
    LATERAL (SELECT slot FROM fence_effect WHERE slot >= start AND slot < stop AND state <> 'failed' OFFSET 0) AS e
    UNION
    SELECT unnest(%(slots)s::int8[])
    UNION
    SELECT slot FROM fence_effect WHERE repeat = %(repeat)s::uuid
    UNION
    SELECT slot FROM fence_effect WHERE may_land AND thread_id = ANY(%(unlanded_in)s::int8[]) AND tool = %(tool)s
    UNION
    SELECT e.slot FROM unnest(%(newest_in)s::int8[]) AS thread, LATERAL (
        SELECT slot FROM fence_effect
        WHERE slot > thread << {NUMBER_BITS} AND slot < (thread + 1) << {NUMBER_BITS} AND state <> 'failed'
        ORDER BY slot DESC LIMIT 1
    ) AS e
)
{_WANTED_ROWS}
"""
# What has happened since some effects: the newest that the caller saw, the forks, and the runs of idempotent tools.
# Of those runs it takes the newest under each of a tool's newest requests, and all that were retried.
_SINCE = f"""
WITH forked AS (
    SELECT slot, tool, forked, started FROM fence_effect
    WHERE thread_id = ANY(%(threads)s::int8[]) AND forked <> '{{}}' AND state <> 'failed'
), runs AS (
    SELECT e.* FROM unnest(%(all_starts)s::int8[], %(all_stops)s::int8[]) AS run(start, stop), LATERAL (
        SELECT slot, tool, request, started, retried FROM fence_effect
        WHERE slot >= start AND slot < stop AND state <> 'failed' OFFSET 0
    ) AS e WHERE e.tool IN (SELECT json_array_elements_text(%(idempotent)s::json))
), newest AS (
    SELECT DISTINCT ON (tool, request) * FROM runs ORDER BY tool, request, started DESC, slot DESC
), wanted AS (
    (SELECT e.slot FROM unnest(%(starts)s::int8[], %(stops)s::int8[]) AS run(start, stop), LATERAL (
        SELECT slot, started FROM fence_effect WHERE slot >= start AND slot < stop AND state <> 'failed'
        ORDER BY slot DESC LIMIT {_NEWEST}
    ) AS e ORDER BY e.started DESC LIMIT {_NEWEST})
    UNION (SELECT DISTINCT ON (forked) slot FROM forked)
    UNION (SELECT slot FROM forked WHERE tool = %(tool)s ORDER BY started DESC LIMIT {_NEWEST})
    UNION SELECT slot FROM (SELECT slot, rank() OVER (PARTITION BY tool ORDER BY started DESC) FROM newest) AS n
          WHERE rank <= %(requests)s
    UNION SELECT slot FROM runs WHERE retried IS NOT NULL
)
{_WANTED_ROWS}
"""
_CLEARED = f"""
WITH wanted AS (
    SELECT e.slot FROM unnest(%(starts)s::int8[], %(stops)s::int8[]) AS run(start, stop), LATERAL (
        SELECT slot FROM fence_effect WHERE slot >= start AND slot < stop AND state = 'failed' AND ending = 'own'
        OFFSET 0
    ) AS e
)
{_WANTED_ROWS}
"""
_WITH_UNDOS = f"""
WITH wanted AS (
    SELECT -e.slot AS slot FROM unnest(%(starts)s::int8[], %(stops)s::int8[]) AS run(start, stop),
    LATERAL (SELECT slot FROM fence_effect WHERE slot <= -start AND slot > -stop OFFSET 0) AS e
)
{_WANTED_ROWS}
"""
_ANSWERED_IN = f"""
WITH wanted AS (
    SELECT DISTINCT slot FROM fence_answer WHERE thread_id = ANY(%(threads)s::int8[]) AND turn = ANY(%(turns)s::int8[])
)
{_WANTED_ROWS}
"""


@dataclass(slots=True)
class HistoryReader:
    """Loads the part of a history that can change the decision on `call`."""

    tenant_id: UUID
    locked: LockedThread
    thread: Thread
    call: Call
    policy: Policy
    key: str | None

    @property
    def rules(self) -> ToolPolicy:
        return self.policy.for_tool(self.call.tool, self.call.declared)

    def read(self) -> History:
        missing = memory.unaccounted(self.call, self.thread)
        return self._read(missing, outright=missing)

    def read_matches(self) -> History | None:
        """Enough to decide a `replay` or a `wait`, and nothing else. None where that would save little, or is unsafe.

        It leaves out the forgotten effects that cannot be this action. Those bear on a repeat only through a ruling.
        """
        missing = memory.unaccounted(self.call, self.thread)
        if len(missing) <= _FEW or self._rulings():
            return None
        return self._read(missing, outright=NONE)

    def _read(self, missing: Ranges, outright: Ranges) -> History:
        """Reads all of `outright`, and of the other effects that the caller does not remember, those that may match."""
        call, thread, family = self.call, self.thread, self.locked.threads
        others = (thread.own | thread.joined) - self._never_matched - outright
        uses, keyed = self._claims(outright | call.unseen | memory.secondhand(call, thread))
        rulings, reviews = self._rulings(), self._reviews()
        slots = {*keyed, *(use.slot for use in uses), *(slot for row in family for slot in row.nearby)}
        slots.update(slot for notice in call.memory.notices for slot in notice.slots)
        slots.update(ruling.slot for ruling in rulings if ruling.by_person)
        slots.update(slot for review in reviews for slot in undoing.slots_named(review))
        if call.opened is not None:
            slots.add(call.opened)
        # A blind caller's effects age out, unless they are forgotten or abandoned.
        lasting = call.complete or missing - outright or memory.abandoned(call, thread)
        since = 0.0 if lasting else self.locked.now - self.rules.window - 1
        if len(others) <= _FEW:
            effects = self._effects(outright | others, [], slots, keyed, first=True)
        elif not (outright or call.complete) and (topic := topic_of(call.profile, self.rules)):
            near = recipients.near(self.tenant_id, self._probes(), topic, self.rules, since)
            effects = self._effects(NONE, [], slots | set(filter(others.__contains__, near)), keyed, first=True)
        else:
            effects = self._effects(outright, self._probes(), slots, keyed, first=True, since=since)
        return History(thread, _merged(effects, self._parents(effects, missing)), uses, reviews, rulings)

    @property
    def _never_matched(self) -> Ranges:
        return NONE if self.call.on_repeat is OnRepeat.REPLAY else self.call.remembered

    def with_later(self, history: History) -> History:
        """Adds what shows whether a matching effect is being redone. It cannot change an `execute new`."""
        call, thread, loaded = self.call, self.thread, slots_in(history.effects)
        alike = [effect for effect in history.effects if effect.tool == call.tool and effect.slot in self._slots]
        later = seen = NONE
        for effect in (effect for effect in alike if effect.slot not in self._never_matched):
            after = self._slots - Ranges.span(effect.slot >> NUMBER_BITS << NUMBER_BITS, effect.slot + 1)
            known = redo.known_since(call, thread, effect) | call.remembered
            later, seen = later | after, seen | ((after - loaded) & known)
        idempotent = [call.tool] if alike and self.rules.idempotent and self._slots - loaded else []
        if alike:
            history = replace(history, effects=_merged(history.effects, self._with_undos()))
        if not (later - loaded or idempotent):
            return history
        # Two requests are enough to show that the runs were not all of one.
        return replace(history, effects=_merged(history.effects, self._since(seen, idempotent, 2)))

    def read_missed(self, is_idempotent: Callable[[str], bool]) -> History:
        """What a catch-up is chosen from. The call has no tool, so no profile is read."""
        missing = memory.unaccounted(self.call, self.thread)
        effects = self._effects(missing | self.call.unseen, [], set(), set())
        idempotent = list(filter(is_idempotent, {effect.tool for effect in effects}))
        since = self._since(NONE, idempotent, limits.VIEW_ITEMS + 1) if effects else []
        return History(self.thread, _merged(effects, [*self._parents(effects, missing), *since, *self._with_undos()]))

    def read_cleared(self) -> list[Effect]:
        """The attempts that were failed on a model's word, and that the caller has forgotten."""
        if not (bounds := memory.unaccounted(self.call, self.thread).bounds):
            return []
        return self._rows(_CLEARED, {"starts": sql.array(bounds[::2]), "stops": sql.array(bounds[1::2])})

    def _with_undos(self) -> list[Effect]:
        """The effects whose undo was begun. That takes a review, so most threads need not look."""
        if not self._reviewed():
            return []
        bounds = self._slots.bounds
        return self._rows(_WITH_UNDOS, {"starts": sql.array(bounds[::2]), "stops": sql.array(bounds[1::2])})

    @property
    def _slots(self) -> Ranges:
        return self.thread.own | self.thread.joined

    def _since(self, seen: Ranges, idempotent: list[str], requests: int) -> list[Effect]:
        every = self._slots.bounds if idempotent else ()
        parameters = {"starts": sql.array(seen.bounds[::2]), "stops": sql.array(seen.bounds[1::2])}
        parameters |= {"all_starts": sql.array(every[::2]), "all_stops": sql.array(every[1::2])}
        return self._rows(_SINCE, parameters | {"idempotent": json.dumps(idempotent), "requests": requests})

    def _claims(self, missing: Ranges) -> tuple[tuple[Use, ...], set[int]]:
        if not self.locked.known:
            return (), set()
        # A session's token may be on every effect of a long thread. So read each use that may be spent,
        # but only the newest in every other run of slots: one is enough to show whether the token is spent.
        remembered = self.call.remembered
        slots = self.thread.own | self.thread.joined
        forked = memory.forked_over(self.call, self.thread) - remembered
        others = (forked - missing, remembered - missing, slots - missing - forked - remembered)
        runs = [(start, stop, stop - start) for start, stop in missing.runs()]
        runs += [(start, stop, 1) for ranges in others for start, stop in (ranges & slots).runs()]
        parameters = {
            "tenant": self.tenant_id,
            "digests": sql.array(self.locked.known),
            **{name: sql.array(run[i] for run in runs) for i, name in enumerate(("starts", "stops", "counts"))},
        }
        claims, kinds = sql.rows(_CLAIMS, parameters), models.Claim.Kind
        spends = (claim for claim in claims if claim.kind != kinds.KEY)
        uses = tuple(Use(use.digest, use.slot, use.kind == kinds.ONE_TIME, json.loads(use.path)) for use in spends)
        return uses, {claim.slot for claim in claims if claim.kind == kinds.KEY and claim.digest == self.key}

    def _probes(self) -> list[dict[str, Any]]:
        return [
            {"thread": row.id, **probe._asdict()}
            for row in self.locked.threads
            for probe in match_index.probes(self.call.profile, self.rules, row.shapes)
        ]

    def _effects(
        self,
        ranges: Ranges,
        probes: list[dict[str, Any]],
        slots: set[int],
        keyed: set[int],
        *,
        first: bool = False,
        since: float = 0.0,
    ) -> list[Effect]:
        """The `first` read adds the effects whose key the call may keep, and the newest if it may repeat its key."""
        call, used = self.call, [row.id for row in self.locked.threads if row.effects] if first else []
        unlanded_in = used if call.declared.key else []
        has_own_key = call.own_key is not None or (call.request is not None and idempotency_keys(call.profile))
        newest_in, repeat = used if has_own_key else [], (call.repeat or None) if first else None
        if not (ranges or probes or slots or unlanded_in or newest_in or repeat):
            return []
        parameters = {
            "probes": json.dumps(probes),
            "remembered": _multirange(self._never_matched),
            "since": since,
            "starts": sql.array(ranges.bounds[::2]),
            "stops": sql.array(ranges.bounds[1::2]),
            "slots": sql.array(slots),
            "unlanded_in": sql.array(unlanded_in),
            "newest_in": sql.array(newest_in),
            "repeat": repeat,
        }
        return self._rows(_EFFECTS, parameters, keyed)

    def _rows(self, query: str, parameters: dict[str, Any], keyed: Collection[int] = ()) -> list[Effect]:
        common = {"tenant": self.tenant_id, "tool": self.call.tool, "block": self.call.block, "any_profile": False}
        common |= {"threads": sql.array(row.id for row in self.locked.threads), "now": self.locked.now}
        return [self._effect(row, keyed) for row in sql.rows(query, common | parameters)]

    def _effect(self, row: Any, keyed: Collection[int]) -> Effect:
        paths: dict[bool, list[Path]] = {False: [], True: []}
        for place in row.places or ():
            paths[place["replayed"]].append(tuple(PathStep(*step) for step in place["path"]))
        return Effect(
            str(row.id), row.slot, row.tool, State(row.state), row.profile and self._profile(row.profile, row.id),
            row.started, row.lease_until, self.key if row.slot in keyed else None, Ranges(tuple(row.forked)),
            ran_at=tuple(paths[False]), replayed_at=tuple(paths[True]), erased=row.erased, request=row.request,
            by_model=row.by_model, retried=row.retried, filled_key=row.filled_key and str(row.filled_key),
            may_land=row.may_land, attempts=row.attempts, ending=row.ending and Ending(row.ending),
            own_key=row.own_key, repeat=row.repeat and str(row.repeat), in_block=row.in_block,
            undo=row.undo and State(row.undo),
        )  # fmt: skip

    def _profile(self, encrypted: bytes | memoryview, row_id: UUID) -> Profile:
        return open_profile(vault_of(self.tenant_id), encrypted, row_id)

    def _parents(self, effects: list[Effect], missing: Ranges) -> list[Effect]:
        """The calls that started these effects' subagents, and those around the call itself.

        A receipt for such a call waives its subagent's effects, and a new attempt at it replays them.
        """
        nested = len(self.call.path) > 1
        places = (place for effect in effects if nested or effect.slot in missing for place in effect.places)
        turns = {step.turn for place in places for step in place[:-1]}
        if not turns:
            return []
        turns.update(step.turn for step in self.call.path[:-1])
        return self._rows(_ANSWERED_IN, {"turns": sql.array(turns), "any_profile": nested and bool(self.call.tool)})

    def _reviewed(self) -> list[int]:
        return [row.id for row in self.locked.threads if row.reviewed]

    def _reviews(self) -> tuple[Review, ...]:
        if not (threads := self._reviewed()):
            return ()
        rows = models.Review.objects.of(self.tenant_id).filter(
            thread_id__in=threads,
            tool=self.call.tool,
            expires__gt=datetime.fromtimestamp(self.locked.now, UTC),
            state__in=(*UNDECIDED, ReviewState.APPROVED, ReviewState.DENIED),
        )
        return tuple(
            Review(
                str(row.id),
                ReviewState(row.state),
                self._profile(row.profile, row.id),
                frozenset(row.shown()),
                row.expires.timestamp(),
                row.message,
                tuple(row.undo) if row.state == ReviewState.APPROVED else (),
                row.undo_tried,
            )
            for row in rows.order_by("id")
        )

    def _rulings(self) -> tuple[Ruling, ...]:
        if not (threads := self._reviewed()):
            return ()
        rows = models.Ruling.objects.of(self.tenant_id).filter(thread_id__in=threads, tool=self.call.tool)
        return tuple(
            Ruling(self._profile(row.profile, row.review_id), row.slot, Likeness(row.likeness), row.by_person)
            for row in rows.order_by("id")
        )


def _merged(effects: Collection[Effect], more: list[Effect]) -> tuple[Effect, ...]:
    """An effect that was read twice stays as it was first, apart from a profile that only the second read has."""
    by_slot = {effect.slot: effect for effect in effects}
    for effect in more:
        first = by_slot.setdefault(effect.slot, effect)
        if effect.profile and not first.profile:
            by_slot[effect.slot] = replace(first, profile=effect.profile)
    return tuple(by_slot.values())


def _multirange(ranges: Ranges) -> str:
    return "{" + ",".join(f"[{start},{stop})" for start, stop in ranges.runs()) + "}"
