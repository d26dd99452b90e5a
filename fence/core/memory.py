"""What a caller remembers: the meaning of receipts, and how each effect stands towards one call."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import StrEnum

from fence.core.ranges import NONE, Ranges
from fence.core.types import (
    MARK_LISTS,
    NO_VIEW,
    Answer,
    Call,
    Decision,
    Effect,
    History,
    Memory,
    Notice,
    Path,
    Reader,
    Reason,
    State,
    Thread,
    View,
    is_group,
)


class Standing(StrEnum):
    REMEMBERED = "remembered"  # the caller saw it succeed
    ENCLOSING = "enclosing"  # the call is made from inside it
    SIBLING = "sibling"  # it is another call of the same turn
    FORKED = "forked"  # waived, by a fork
    UNSEEN = "unseen"  # waived, because the model's input shows it without a success, or hides it
    NESTED = "nested"  # it ran inside a call that the caller saw succeed, and this call is inside another
    WAIVED = "waived"  # not remembered, but that is no sign of a rewind
    FORGOTTEN = "forgotten"  # the caller should know of it and does not: a rewind


CANDIDATES = (Standing.FORKED, Standing.UNSEEN, Standing.WAIVED, Standing.FORGOTTEN)


def recall(presented: Iterable[Answer], pending: Iterable[Answer] = (), view: View = NO_VIEW) -> Memory:
    """What these receipts stand for. `pending` are the answers that their memories were waiting on."""
    answers = list(presented)
    remembered = held = forked = firsthand = NONE
    for answer in answers:
        remembered |= answer.memory.remembered
        held |= answer.memory.held
        forked |= answer.memory.forked
        firsthand |= answer.memory.firsthand
    seen, unseen, unreported, witnessed = [], [], [], []
    for answer in (*answers, *pending):
        if answer.slot is None or answer.slot in view.dropped:
            continue
        if not answer.replayed and answer.slot not in answer.memory.secondhand:
            witnessed.append(answer.slot)
        if answer.succeeded or (answer.report is None and answer.slot in view.succeeded):
            seen.append(answer.slot)
        else:
            unseen.append(answer.slot)
            if answer.report is None:
                unreported.append(answer.id)
    remembered = (remembered | Ranges.of(seen)) - view.dropped
    held = (held | Ranges.of(unseen)) - remembered - view.dropped
    told = (remembered | held) - (firsthand | Ranges.of(witnessed))
    notices = frozenset(notice for answer in answers for notice in answer.memory.notices)
    return Memory(remembered, held, forked, frozenset(unreported), told, _without(notices, view.dropped))


def _without(notices: Iterable[Notice], slots: Ranges) -> frozenset[Notice]:
    """The notices as if they had not told of these effects."""
    narrowed = (notice._replace(slots=notice.slots - slots, abandoned=notice.abandoned - slots) for notice in notices)
    return frozenset(notice for notice in narrowed if notice.slots)


def visible(view: View, marked: Iterable[Answer], presented: Iterable[Answer]) -> tuple[list[Answer], Ranges]:
    """Out of the answers with the view's marks: those whose end the model sees, and the effects of the others.

    Providers reuse call ids, so one mark may fit several effects. Each visible call takes the oldest that is left.
    """
    known = recall(presented, view=view)
    by_mark: dict[int | None, list[Answer]] = {}
    for answer in sorted(marked, key=lambda a: (a.slot in known.forked, a.slot, not a.succeeded, a.replayed, a.id)):
        by_mark.setdefault(answer.mark, []).append(answer)
    taken: set[int | str | None] = set()

    def take(mark: int, *preferences: Callable[[Answer], object]) -> Answer | None:
        for fits in preferences:
            for answer in filter(fits, by_mark.get(mark, ())):
                # An effect is seen once, but there may be several notices about it.
                what = answer.id if answer.notice else answer.slot
                if what not in taken and (answer.notice or answer.slot not in known.remembered):
                    taken.add(what)
                    return answer
        return None

    ended: list[Answer] = []
    unfinished: list[Answer] = []
    # A success whose report is on its way has no report yet. Some histories cannot tell an error from a result.
    endings = {"seen": (_is_success, _is_unreported, _is_error, _is_notice), "failed": (_is_error, _is_notice)}
    for name in MARK_LISTS:
        for mark in getattr(view, name):
            if is_group(mark):
                (ended if name == "seen" else unfinished).extend(by_mark.get(mark, ()))
            elif found := take(mark, *endings.get(name, ())):
                ended.append(found)
            elif found := take(mark, lambda answer: not answer.notice):
                unfinished.append(found)
    return ended, Ranges.of(answer.slot for answer in unfinished if answer.slot)


def _is_success(answer: Answer) -> bool:
    return answer.succeeded and not answer.notice


def _is_unreported(answer: Answer) -> bool:
    return answer.report is None and not answer.replayed


def _is_error(answer: Answer) -> bool:
    return answer.report in (State.UNKNOWN, State.FAILED) and not answer.replayed


def _is_notice(answer: Answer) -> bool:
    return answer.notice is not None


def may_be_quoted(answer: Answer, complete: bool) -> bool:
    """Whether the answer's receipt counts as an `acrfence_repeat`. A blind caller has no other way to present one."""
    return answer.notice is not None or not complete


def with_memory(call: Call, recalled: Memory, unfinished: Ranges) -> Call:
    """The call with what its receipts and its view stand for. A receipt that says more outranks `unfinished`."""
    view, receipted = call.view, recalled.remembered | recalled.held
    if view.hidden and call.reader is not Reader.MODEL:  # Only a model's input has filters.
        view = replace(view, hidden=NONE, unreceived=view.unreceived | view.hidden)
    if call.complete and (view.hidden or view.unreceived):
        view = replace(view, hidden=view.hidden & receipted, unreceived=view.unreceived & receipted)
    if unfinished := unfinished - recalled.remembered:
        told = recalled.secondhand | (unfinished - receipted)
        recalled = replace(recalled, held=recalled.held | unfinished, secondhand=told)
    return replace(call, memory=recalled, unfinished=unfinished, view=view)


def forked_over(call: Call, thread: Thread) -> Ranges:
    forked = call.memory.forked if call.complete else call.memory.forked | thread.forked
    # A copy and its original each carry on once they have an effect of their own.
    return forked | thread.joined if thread.own else forked


def secondhand(call: Call, thread: Thread) -> Ranges:
    """The effects that the caller has at most been told of. A blind one saw all that no restore has covered."""
    return call.memory.secondhand if call.complete else thread.rewound


def abandoned(call: Call, thread: Thread) -> Ranges:
    """What a blind caller was restored past and then forked over. It does not age out until a notice is passed."""
    return NONE if call.complete or call.reader is None else thread.rewound & thread.forked


def unaccounted(call: Call, thread: Thread) -> Ranges:
    """The slots that are forgotten, unless their paths explain them."""
    expected = thread.own | thread.joined if call.complete else thread.restored
    return expected - call.memory.remembered - call.memory.held - forked_over(call, thread)


def standings(call: Call, history: History) -> Mapping[int, Standing]:
    """The standing of each of the thread's effects that has not failed, by slot."""
    thread, remembered, unseen = history.thread, call.remembered, call.unseen
    slots, forked, missing = thread.own | thread.joined, forked_over(call, thread), unaccounted(call, thread)
    effects = [effect for effect in history.effects if effect.slot in slots]
    receipted = _places(effects, call.memory.remembered | call.memory.held)
    finished = _places(effects, remembered) - set(prefixes(call.path)) if len(call.path) > 1 else set()
    found = {}
    for effect in effects:
        if effect.state is State.FAILED:
            continue
        if effect.slot in remembered:
            standing = Standing.REMEMBERED
        elif any(place in prefixes(call.path) for place in effect.ran_at):
            standing = Standing.ENCLOSING
        elif call.path not in effect.places and any(_beside(place, call.path) for place in effect.places):
            standing = Standing.SIBLING
        elif effect.slot in forked and effect.slot not in call.withheld:
            standing = Standing.FORKED
        elif effect.slot in unseen:
            standing = Standing.UNSEEN
        elif effect.state is State.COMMITTED and ran_inside(effect, finished):
            standing = Standing.NESTED
        elif effect.slot not in missing or ran_inside(effect, receipted):
            standing = Standing.WAIVED
        else:
            standing = Standing.FORGOTTEN
        found[effect.slot] = standing
    return found


def _places(effects: list[Effect], slots: Ranges) -> set[Path]:
    return {place for effect in effects if effect.slot in slots for place in effect.places}


def ran_inside(effect: Effect, parents: set[Path]) -> bool:
    return any(not parents.isdisjoint(prefixes(place)) for place in effect.places)


def undone_inside(outer: Effect, effects: Iterable[Effect]) -> list[Effect]:
    """The parts of an effect that may have been undone, so that its result is no longer the whole truth."""
    return [effect for effect in effects if effect.may_be_undone and ran_inside(effect, set(outer.ran_at))]


def prefixes(path: Path) -> list[Path]:
    """The paths of the calls around this one. No path at all encloses nothing."""
    return [path[:length] for length in range(1, len(path))]


def may_overlap(earlier: Path, path: Path) -> bool:
    """Whether the call at `earlier` encloses the one at `path` or shares its turn, so its receipt is not due yet."""
    return earlier in prefixes(path) or _beside(earlier, path)


def are_siblings(one: Effect, other: Effect) -> bool:
    return any(_beside(mine, theirs) for mine in one.ran_at for theirs in other.ran_at)


def _beside(one: Path, other: Path) -> bool:
    for mine, theirs in zip(one, other, strict=False):
        if mine != theirs:
            return mine.turn == theirs.turn
    return False


def carry_on(call: Call, thread: Thread, decision: Decision) -> tuple[Memory, Thread]:
    """What a decision's receipt stands for, apart from its own effect; and the thread after it."""
    basis = decision.instead_of or decision
    forking = (Reason.FORK, Reason.UNSURE, Reason.SUPERSEDED)
    forks = Ranges.of(ground.slot for ground in basis.grounds if ground.reason in forking and ground.slot is not None)
    matched = basis.covers
    if basis.effect is not None:
        # The caller takes on the matched effect's forks, but not its memory: earlier calls may come in another order.
        forks |= basis.effect.forked | (Ranges.of([basis.effect.slot]) if basis.effect.undone else NONE)
        matched |= Ranges.of([basis.effect.slot])
    memory = call.memory
    if forks or matched or memory.notices:
        remembered, held = memory.remembered | basis.covers, memory.held
        if decision.instead_of and basis.reason in (Reason.SAME_INTENT, Reason.REPEAT):
            remembered |= matched
        elif decision.instead_of:
            held |= matched
        current = (notice for notice in memory.notices if notice.request == call.request)
        memory = Memory(
            remembered, held, memory.forked | forks, memory.pending,
            secondhand=memory.secondhand | (matched - memory.firsthand),
            notices=_without(current, basis.passes | forks if decision.opens_effect else NONE),
        )  # fmt: skip
    if call.complete:
        return memory, thread
    # A blind caller's old effects are compared only while they are forgotten or abandoned. So a notice leaves them that
    # way until the caller goes past it, or a mere retry would run.
    recalled = (matched - basis.aged) | (basis.passes if decision.opens_effect else NONE)
    forked = (thread.forked - (basis.passes & thread.rewound if decision.opens_effect else NONE)) | forks
    return memory, replace(thread, restored=thread.restored - recalled - forks, forked=forked)


def branch(call: Call, memory: Memory, thread: Thread) -> Ranges:
    """The forks under which a new effect runs, given what `carry_on` returned."""
    return memory.forked if call.complete else memory.forked | thread.forked


def restore(thread: Thread, slots: Ranges) -> Thread:
    """The thread after its blind caller was rolled back to before these effects."""
    return replace(
        thread, restored=thread.restored | slots, forked=thread.forked - slots, rewound=thread.rewound | slots
    )
