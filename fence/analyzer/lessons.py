"""What a finding or a reviewer's decision suggests about a tool's policy."""

import builtins
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fence.analyzer.types import Conclusion, Finding, Judgement
from fence.core import limits
from fence.core.arguments import paths, roles
from fence.core.arguments.compare import Difference, FieldRole, compare
from fence.core.arguments.policy_paths import policy_role
from fence.core.arguments.profile import AMOUNT, FOLDED, Profile, anchors, is_prose
from fence.core.outcomes import Cause
from fence.core.policy import ToolPolicy

# When more fields than this differ, a decision does not tell which of them it was about.
_MOST_FIELDS = 3
# Like Python's own exceptions, these types are raised for every kind of error, so the type alone would match too much.
_VAGUE_TYPE = re.compile(
    r"(?i).*(tool|mcp|http|status|client|api|request|response|stripe|base|database)(error|exception)|error"
)
# Two or more plain words. Numbers, addresses and references differ from one error to the next.
_PHRASE = re.compile(r"(?<![\w@.-])[A-Za-z]{1,20}(?:[ _][a-z]{1,20}){1,7}(?![\w@-])")


class Lesson(NamedTuple):
    path: str  # for `failed_when`, the rule as JSON
    role: str  # one of a policy's lists of fields, or `failed_when`


def lesson_of_error(cause: Cause) -> Lesson | None:
    """The `failed_when` rule for errors like one that a person found to be harmless. None if no rule would be safe."""
    rule: dict[str, str | int] = {"type": cause.type} if cause.type else {}
    if cause.status:
        rule["status"] = cause.status
    elif not cause.type or hasattr(builtins, cause.type) or _VAGUE_TYPE.fullmatch(cause.type):
        # Wrappers put their own words first, as in "Error executing tool pay: card declined".
        phrases = _PHRASE.findall(cause.message.partition("\n")[0].rpartition(": ")[2])
        if not phrases:
            return None
        rule["text"] = max(phrases, key=len)
    return None if cause.is_lost else Lesson(json.dumps(rule), "failed_when")


class Pair:
    """Two calls of one tool, under the policy in force."""

    def __init__(self, earlier: Profile, proposed: Profile, rules: ToolPolicy) -> None:
        self._profiles, self._rules = (earlier, proposed), rules
        comparison = compare(earlier, proposed, rules)
        self._differences = [d for d in comparison.differences if d.path not in comparison.ignored]

    def from_finding(self, finding: Finding) -> set[Lesson]:
        said = {field.path: field.judgement for field in finding.fields}
        if finding.conclusion is Conclusion.CREDENTIAL_REUSE:
            return self._fit([Lesson(finding.credential, "single_use")])
        if finding.conclusion is Conclusion.REPLAY and finding.problem != "inconsistent":
            return self._fit(Lesson(path, "volatile") for path in said if said[path] is Judgement.VOLATILE)
        if finding.conclusion is Conclusion.FORK:
            guessed = (d.path for d in self._differences if d.role is FieldRole.VOLATILE)
            return self._fit(Lesson(path, "intent") for path in guessed if said.get(path) is Judgement.DIFFERENT)
        return set()

    def from_decision(self, *, same: bool, with_text: bool) -> set[Lesson]:
        """One decision says little about a text field in general, so `intent` for one needs a person to ask."""
        if len({paths.without_indexes(d.path) for d in self._differences}) > _MOST_FIELDS:
            return set()
        if same:
            return self._fit(self._loosening(d) for d in self._differences)
        wanted = (FieldRole.VOLATILE, FieldRole.TEXT) if with_text else (FieldRole.VOLATILE,)
        return self._fit(Lesson(d.path, "intent") for d in self._differences if d.role in wanted)

    def _loosening(self, difference: Difference) -> Lesson:
        fields = [profile.fields.get(difference.path) for profile in self._profiles]
        prose = difference.role is FieldRole.INTENT and all(field and field.sketch for field in fields)
        return Lesson(difference.path, "text" if prose else "volatile")

    def _fit(self, lessons: Iterable[Lesson]) -> set[Lesson]:
        found = set(self._new(lessons))
        ignored = tuple(lesson.path for lesson in found if lesson.role == "volatile")
        # With nothing firm left to compare, every call of the tool would be a replay of the first.
        loosened = replace(self._rules, volatile=self._rules.volatile + ignored)
        earlier, proposed = (anchors(profile, loosened) for profile in self._profiles)
        if not any(path in proposed and proposed[path].exact == field.exact for path, field in earlier.items()):
            return {lesson for lesson in found if lesson.role != "volatile"}
        return found

    def _new(self, lessons: Iterable[Lesson]) -> Iterator[Lesson]:
        """Those that policy can say and has not spoken on. Amounts, secrets and prose are never ignored."""
        for path, role in lessons:
            fields = [field for profile in self._profiles if (field := profile.fields.get(path))]
            pattern = paths.without_indexes(path)
            sayable = 0 < len(pattern) <= limits.NAME_CHARACTERS and paths.covers(pattern, path)
            if not fields or not sayable or any(field.flags & FOLDED for field in fields):
                continue
            guarded = any(field.flags & AMOUNT or field.kind in roles.SECRET_KINDS for field in fields)
            if role == "volatile" and any(map(is_prose, fields)):
                continue
            if policy_role(self._rules, path).compared_as is None and not (guarded and role in ("volatile", "text")):
                yield Lesson(pattern, role)
