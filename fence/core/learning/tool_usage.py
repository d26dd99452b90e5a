"""What has been seen of one tool: its fields, verdicts and errors, and the rules that these point to."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fence.core import limits
from fence.core.arguments import paths
from fence.core.arguments.field_names import vocabulary, words
from fence.core.arguments.profile import AMOUNT, EMPTY, FOLDED, Profile, is_prose
from fence.core.arguments.roles import Kind
from fence.core.deciding.guards import is_private
from fence.core.policy import ToolPolicy
from fence.core.types import Reason, Verdict

VERSION = 1

_KEPT_REVIEWS = 100
_INDEX = re.compile(r"\[[0-9]+\]|(?<=\.)[0-9]+(?=\.|$)")

_READING = vocabulary("get list search read fetch find lookup look describe show view count retrieve")
_SETTING = vocabulary("set put upsert enable disable")
# With one of these a name says more than its verb does: `get_or_create_user`, `list_for_sale`, `set_up_payment`.
_DOING_MORE = vocabulary(
    "and or then create new add append send post write update delete remove replace pay payout charge sale buy mark "
    "run execute start submit issue generate reserve lock next token code otp increment"
)


class SeenField(NamedTuple):
    kind: Kind  # as guessed in the newest call that gave it a value
    amount: bool  # whether it has ever held one
    prose: bool  # likewise
    folded: bool  # it was too large to keep field by field, so what is inside is not known


class Suggestion(NamedTuple):
    setting: str
    evidence: str


@dataclass
class ToolUsage:
    fields: dict[str, SeenField] = field(default_factory=dict)  # by path, with every list index written as 0
    verdicts: Counter[str] = field(default_factory=Counter)  # by "verdict reason"
    observed: Counter[str] = field(default_factory=Counter)  # likewise, what observe mode let run instead
    errors: Counter[str] = field(default_factory=Counter)  # by "state status type"; a status of 0 is none
    lapses: int = 0  # calls whose agent went silent
    reviews: list[str] = field(default_factory=list)  # the newest, so that a call which keeps asking counts once
    declared: dict[str, Any] = field(default_factory=dict)  # by the code that made the newest call
    private: list[str] = field(default_factory=list)  # the arguments that last came as digests

    def document(self) -> dict[str, Any]:
        return {"v": VERSION, **vars(self)}

    @classmethod
    def parse(cls, document: dict[str, Any]) -> "ToolUsage":
        if document["v"] != VERSION:
            raise ValueError("This tool's usage was written by a newer version of ACRFence.")
        fields = {path: SeenField(Kind(kind), *rest) for path, (kind, *rest) in document["fields"].items()}
        verdicts, observed, errors = (Counter[str](document[name]) for name in ("verdicts", "observed", "errors"))
        lapses, reviews, declared = document["lapses"], document["reviews"], document["declared"]
        return cls(fields, verdicts, observed, errors, lapses, reviews, declared, document.get("private", []))

    def add_call(self, verdict: str, reason: str, review: str) -> None:
        if verdict == Verdict.HOLD and review:
            # A call that the analyzer leaves to a person keeps its review, and is only then counted as held.
            stage = f"{review} {reason}" if reason == Reason.ANALYSING else review
            if stage in self.reviews:
                return
            self.reviews = [*self.reviews, stage][-_KEPT_REVIEWS:]
        if verdict != Verdict.WAIT:
            self.verdicts[f"{verdict} {reason}"] += 1

    def add_observed(self, verdict: str, reason: str) -> None:
        self.observed[f"{verdict} {reason}"] += 1

    def add_fields(self, profile: Profile) -> None:
        for given, found in profile.fields.items():
            path = _first_element(given)
            before = self.fields.get(path)
            if before is None and len(self.fields) >= limits.SEEN_FIELDS:
                continue
            before = before or SeenField(found.kind, False, False, False)
            self.fields[path] = SeenField(
                before.kind if found.flags & EMPTY else found.kind,
                before.amount or bool(found.flags & AMOUNT),
                before.prose or is_prose(found),
                before.folded or bool(found.flags & FOLDED),
            )

    def add_arguments(self, arguments: dict[str, Any]) -> None:
        """An argument that was left out, or is null, shows nothing either way."""
        still = (name for name in self.private if arguments.get(name) is None)
        now = (name for name, value in arguments.items() if is_private(value))
        self.private = [*still, *now][-limits.SEEN_FIELDS :]

    def keeps_private(self, pattern: str) -> bool:
        """Whether a policy's path names a private argument, or something inside one."""
        return any(paths.follow(pattern, (paths.shown(name),)) for name in self.private)

    def add_error(self, state: str, type: str, status: int | None) -> None:
        key = f"{state} {status or 0} {type}"
        self.errors[key if key in self.errors or len(self.errors) < limits.SEEN_ERRORS else f"{state} 0 "] += 1

    def count(self, *verdicts: Verdict) -> int:
        return sum(n for key, n in self.verdicts.items() if not verdicts or key.partition(" ")[0] in verdicts)

    def named_by(self, pattern: str) -> dict[str, SeenField]:
        """The fields that a policy's path names."""
        forms = {pattern, _first_element(pattern)}
        return {path: seen for path, seen in self.fields.items() if any(paths.covers(form, path) for form in forms)}

    def may_have(self, pattern: str) -> bool:
        """False only if no call has had this field. One inside a folded value could have gone unseen."""
        if not self.fields or len(self.fields) >= limits.SEEN_FIELDS or self.named_by(pattern):
            return True
        folded = (path for path, seen in self.fields.items() if seen.folded)
        return any(paths.follow(_first_element(pattern), paths.steps(path)) for path in folded)


def suggestions(tool: str, usage: ToolUsage, rules: ToolPolicy) -> list[Suggestion]:
    """Only a person who knows the tool can confirm one: the fence sees calls, and never what the tool does."""
    named = words(tool)
    verb = next((word for word in named if word in _READING | _SETTING), None)
    risky = any(seen.amount or seen.kind is Kind.ONE_TIME for seen in usage.fields.values())
    guards = rules.unique_by, rules.single_use, rules.limits, rules.approve_when, rules.deny_when
    guarded = rules.approval == "always" or any(guards)
    effects = usage.count() - usage.verdicts[f"{Verdict.EXECUTE} {Reason.READ_ONLY}"]
    if verb is None or risky or rules.read_only or not effects or not _DOING_MORE.isdisjoint(named):
        return []
    stopped = usage.count(Verdict.REPLAY, Verdict.HOLD)
    observed = f" Observe mode let {usage.observed.total():,} more through." if usage.observed else ""
    evidence = (
        f'Its name has "{verb}", and no call carried an amount or a one-time credential. '
        f"Calls that were replayed or held: {stopped:,} of {effects:,}.{observed}"
    )
    if verb in _READING and _SETTING.isdisjoint(named):
        return [] if guarded else [Suggestion("read_only", evidence)]
    return [] if rules.idempotent or verb in _READING else [Suggestion("idempotent", evidence)]


def _first_element(path: str) -> str:
    return _INDEX.sub(lambda index: "[0]" if index[0].startswith("[") else "0", path)
