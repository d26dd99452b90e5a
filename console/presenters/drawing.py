"""Lays a thread's timeline out for SVG: a column for each run, so that a repeat stands beside what it repeats."""

from dataclasses import dataclass, field

from django.urls import reverse

from console.presenters import words
from console.presenters.calls import shorten
from console.presenters.gist import Gist, gists_of
from console.presenters.text import spell_out
from console.presenters.timeline import ThreadCall, Timeline

_WIDTH, _HEIGHT = 272, 96
_GAP = 108
_ACROSS, _DOWN = _WIDTH + _GAP, _HEIGHT + 58
_LEFT, _TOP, _START = 24, 128, 62

_RAN = {
    "committed": ("Happened", "good"),
    "running": ("Running", "plain"),
    "unknown": ("Outcome unknown", "warn"),
    "failed": ("Failed; did not happen", "plain"),
}
_CHECKED = {"committed": ("Happened, a check found", "good"), "failed": ("Did not happen, a check found", "plain")}
_UNDO = {
    "committed": ("Happened, then was undone", "info"),
    "running": ("Happened; is being undone", "warn"),
    "unknown": ("Happened; may have been undone", "warn"),
    "failed": ("Happened; its undo failed", "warn"),
}
_STOPPED = {
    "undo_failed": ("Held: an undo did not finish", "warn"),
    "credential_reuse": ("Blocked: credential already spent", "bad"),
    "fork": ("Held: differs from what happened", "warn"),
    "fork_denied": ("Blocked: policy forbids a fork", "bad"),
    "outcome_unknown": ("Held: it may have happened", "warn"),
    "unsure": ("Held: may be a repeat", "warn"),
    "analysing": ("Held: may be a repeat", "warn"),
    "superseded": ("Held: done before, and asked again", "warn"),
    "twin": ("Held: asked twice in one turn", "warn"),
    "key_conflict": ("Held: same key, other details", "warn"),
    "approval_required": ("Held: needs approval", "warn"),
    "condition_failed": ("Held: a rule was not worked out", "warn"),
    "over_limit": ("Held: over a limit", "warn"),
    "policy_denied": ("Blocked: policy forbids this call", "bad"),
    "paused": ("Blocked: paused", "bad"),
    "ledger_rollback": ("Blocked: the ledger was rolled back", "bad"),
    "denied": ("Denied by a person; did not run", "bad"),
    "in_flight": ("Waited: already running", "plain"),
    "same_intent": ("Replayed: not run a second time", "info"),
    "caught_up": ("Caught up: given its result", "info"),
    "repeat": ("Not run: told of the earlier action", "plain"),
    "doubt": ("Not run: told that it may have acted", "plain"),
    "placeholder": ("Blocked: a stand-in for a value", "bad"),
    "safe_retry": ("Run again, as a safe retry", "good"),
}
_APPROVED = {"": "Approved", "user": "User agreed", "agent": "Forked itself"}  # by `ThreadCall.forker`
_MATCHED = {"caught_up": "put back", "repeat": "again?", "doubt": "acted?", "safe_retry": "retry"}
# A call that was stopped and not asked again, by how its review ended.
_ENDED = {
    "denied": _STOPPED["denied"],
    "approved": ("Approved; has not run yet", "good"),
    "used": ("Approved, and run later", "good"),
    "replayed": ("Same action, a person said", "info"),
    "happened": ("It had happened, a person said", "info"),
    "did_not_happen": ("It had not happened; may retry", "info"),
    "ruled_same": ("Same action, the analyzer said", "info"),
    "undo_unfinished": ("Approved; undo did not finish", "warn"),
    "lapsed": ("Approval lapsed; did not run", "plain"),
    "expired": ("Review expired; did not run", "plain"),
    "closed": ("Review closed; did not run", "plain"),
    "erased": ("Closed and erased; did not run", "plain"),
}


@dataclass(frozen=True)
class Card:
    x: int
    y: int
    call: ThreadCall
    tool: str
    title: str  # the whole tool and gist, for a tooltip
    lines: list[str]
    status: str
    tone: str
    url: str


@dataclass(frozen=True)
class Line:
    path: str
    kind: str  # "next", "rewind", or the tone of a link between two calls
    text: str = ""
    x: int = 0
    y: int = 0

    @property
    def width(self) -> int:
        return len(self.text) * 13 // 2 + 20

    @property
    def left(self) -> int:
        return self.x - self.width // 2


@dataclass
class Drawing:
    width: int
    height: int
    headings: list[tuple[int, str]] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)


def draw(timeline: Timeline) -> Drawing:
    """The cards and lines that console/thread.html renders, in pixels."""
    rows = max((call.depth for call in timeline.calls), default=0)
    drawing = Drawing(_x(len(timeline.runs) - 1) + _WIDTH + _LEFT, _TOP + rows * _DOWN + _HEIGHT + 28)
    for number, run in enumerate(timeline.runs):
        name = "First run"
        if number:
            name = "After the rewind" if len(timeline.runs) == 2 else f"After rewind {number}"
            if any(call.entry.reason == "approved" and "fork" in call.grounds for call in run.calls):
                name += ": approved branch"
            drawing.lines.append(_rewind(run.start, number, run.declared))
            drawing.height = max(drawing.height, _bottom(run.start) + 86)
        drawing.headings.append((_x(number), name))
    gists = gists_of(((call.entry.tool, call.arguments) for call in timeline.calls), timeline.policy)
    for call, gist in zip(timeline.calls, gists, strict=True):
        drawing.cards.append(_card(call, gist))
        if call.run == 0 or call is not timeline.runs[call.run].calls[0]:
            drawing.lines.append(Line(f"M{_x(call.run) + 28} {_bottom(call.parent)}V{_y(call) - 3}", "next"))
        if link := _link(call, timeline):
            drawing.lines.append(link)
            drawing.width = max(drawing.width, link.left + link.width + _LEFT)
    return drawing


def _x(run: int) -> int:
    return _LEFT + run * _ACROSS


def _y(call: ThreadCall) -> int:
    return _TOP + call.depth * _DOWN


def _bottom(call: ThreadCall | None) -> int:
    return _y(call) + _HEIGHT if call else _START + 8


def _rewind(start: ThreadCall | None, run: int, declared: bool) -> Line:
    left, right, y = _x(start.run if start else 0) + 28, _x(run) + 28, _bottom(start) + 22
    text = "restored to this point" if declared else "rewound to this point"
    return Line(f"M{left} {y}H{right - 12}q12 0 12 12V{y + 33}", "rewind", text, right - 130, y)


def _card(call: ThreadCall, gist: Gist) -> Card:
    entry, review = call.entry, call.review
    status, tone = _RAN[call.state] if call.opened else _STOPPED.get(entry.reason, ("Stopped", "bad"))
    if call.opened and call.undo:
        status, tone = _UNDO[call.undo]
    elif call.opened and call.checked and call.state in _CHECKED:
        status, tone = _CHECKED[call.state]
    elif entry.reason == "approved":
        status = f"{_APPROVED[call.forker]}, then {status[0].lower()}{status[1:]}"
    elif len(call.given_back) > 1:
        status = f"Caught up: this and {len(call.given_back) - 1} more"
    elif entry.reason == "caught_up" and call.data["state"] == "unknown":
        status, tone = "Caught up: told it is in doubt", "warn"
    elif entry.reason == "over_limit" and entry.verdict == "block":
        status, tone = "Blocked: over a limit", "bad"
    elif "checking" in call.data:
        status, tone = "Held: told to ask the provider", "warn"
    elif entry.reason == "observed":
        status, tone = f"Ran in observe mode; would {call.decision['verdict']}", "bad"
    elif review and entry.review_id and not call.has_receipt and (ending := words.ending(review)) in _ENDED:
        status, tone = _ENDED["erased" if ending == "closed" and call.erased else ending]
    tool, lines = shorten(spell_out(entry.tool), 23), [shorten(spell_out(line), 34) for line in gist.lines]
    return Card(_x(call.run), _y(call), call, tool, f"{entry.tool} {gist}", lines, status, tone, _url(call))


def _url(call: ThreadCall) -> str:
    entry = call.entry
    if call.ran:
        return reverse("effect", args=[entry.tenant_id, entry.effect_id])
    if call.review and (entry.review_id or call.has_receipt):
        return reverse("review", args=[entry.tenant_id, call.review.id])
    return reverse("entry", args=[entry.tenant_id, entry.id])


def _link(call: ThreadCall, timeline: Timeline) -> Line | None:
    """A line to the earlier call that explains this one's verdict best."""
    forgotten = [e for e in call.grounds.get("fork", ()) if e in timeline.openers]
    forgotten.sort(key=lambda effect: timeline.openers[effect].entry.tool != call.entry.tool)
    matched = [] if call.opened and "observed" not in call.data else [call.decision.get("effect")]
    choices = (
        (call.grounds.get("credential_reuse", []), "same token", "bad"),
        (matched, _MATCHED.get(call.decision["reason"], "same action"), "info"),
        (call.grounds.get("superseded", []), "again?", "warn"),
        (call.grounds.get("unsure", []), "the same?", "warn"),
        (call.grounds.get("key_conflict", []), "same key", "warn"),
        (call.grounds.get("twin", []), "identical", "warn"),
        (forgotten, "differs", "warn"),
    )
    for effects, text, tone in choices:
        if earlier := next((timeline.openers[effect] for effect in effects if effect in timeline.openers), None):
            return _between(earlier, call, text, tone)
    return None


def _between(earlier: ThreadCall, later: ThreadCall, text: str, tone: str) -> Line:
    x, y, end = _x(earlier.run) + _WIDTH, _y(earlier) + _HEIGHT // 2, _y(later) + _HEIGHT // 2
    if earlier.run == later.run:
        return Line(f"M{x} {y}h42q12 0 12 12V{end - 12}q0 12 -12 12H{x}", tone, text, x + _GAP // 2, end - 34)
    right = _x(later.run)
    middle = right - _GAP // 2
    return Line(
        f"M{x} {y}H{right - _GAP}C{middle} {y} {middle} {end} {right} {end}", tone, text, middle, (y + end) // 2
    )
