"""What happened in a thread, in words."""

from collections import Counter

from console.presenters.timeline import Timeline


def story_of(timeline: Timeline, whole: bool = True) -> list[str]:
    """`whole` is false if the thread has earlier calls than those in `timeline`."""
    rewinds, forgotten = len(timeline.runs) - 1, sum(call.forgotten for call in timeline.calls)
    reasons = Counter(call.entry.reason for call in timeline.calls)
    held = sum(call.entry.verdict == "hold" and call.review is not None for call in timeline.calls)
    approved = Counter(call.forker for call in timeline.calls if call.entry.reason == "approved")
    checked = sum(call.opened and call.checked for call in timeline.calls)
    given_back = sum(len(call.given_back) for call in timeline.calls)
    undone = sum(call.opened and call.undo == "committed" for call in timeline.calls)
    erased = any(call.erased for call in timeline.calls)
    at_least = "" if whole else "at least "
    lost = f", and forgot {at_least}{_some(forgotten, 'action')} that it had already taken" if forgotten else ""
    sentences = [
        (not whole, f"This counts its last {len(timeline.calls):,} calls."),
        (rewinds, f"The agent was rewound {_times(rewinds)}{lost}."),
        (not rewinds and not erased, "Nothing here shows a rewind."),
        (erased, "Erased calls no longer show whether the agent had been rewound."),
        (given_back, f"The fence caught it up on {_some(given_back, 'action')}."),
        (checked, f"A check with the provider settled {_some(checked, 'outcome')}."),
        (reasons["safe_retry"], f"It safely retried an attempt in doubt {_times(reasons['safe_retry'])}."),
        (reasons["repeat"], f"It was told {_times(reasons['repeat'])} of an action that was already done."),
        (reasons["doubt"], f"It was told {_times(reasons['doubt'])} that an attempt which failed may have acted."),
        (reasons["same_intent"], f"It repeated itself {_times(reasons['same_intent'])}, and got the recorded result."),
        (reasons["credential_reuse"], "It tried to use a one-time credential again, and was blocked."),
        (held, f"The fence held {_some(held, 'call')} for review."),
        (undone, f"{_some(undone, 'action').capitalize()} {'was' if undone == 1 else 'were'} undone."),
        (approved[""], f"{_some(approved[''], 'call').capitalize()} ran after approval."),
        (approved["user"], f"The application says that its user agreed to {_some(approved['user'], 'fork')}."),
        (approved["agent"], f"The agent forked by itself {_times(approved['agent'])}, as policy allows."),
        (reasons["observed"], f"In observe mode, {_some(reasons['observed'], 'call')} ran that would be stopped."),
    ]
    return [sentence for applies, sentence in sentences if applies]


def _some(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count} {noun}s"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
