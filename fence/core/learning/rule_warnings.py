"""Rules that are valid, but that what the tenant has really called shows to be mistaken or dangerous."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from fence.core import limits
from fence.core.arguments import paths
from fence.core.deciding.guards import applies_to, field_of
from fence.core.learning.tool_usage import ToolUsage
from fence.core.policy import ROLE_LISTS, Policy, limits_of
from fence.core.policy.settings import CONDITIONS

SWALLOWS_PROSE = (
    'If it is ignored, a call that says "Refund declined" does not run, and is answered with the result of one that '
    'said "Refund approved".'
)


class RuleWarning(NamedTuple):
    entry: str  # the tool's name or glob, as the policy has it
    text: str


def warnings(
    policy: Policy,
    called: Collection[str],
    seen: Mapping[str, ToolUsage],
    agents: Collection[str],
    fields_of: Callable[[str], Iterable[str]],
) -> Iterator[RuleWarning]:
    """`called` names the tenant's tools, and `seen` has those of them whose calls have been learnt from.

    `fields_of` gives the field paths that a condition reads.
    """
    for place, rules in policy.entries():
        entry = place[-1]
        if place[0] == "agents" and not any(applies_to(place[1], agent) for agent in agents):
            yield RuleWarning(entry, f"`{place[1]}` matches no agent.{_nearest(place[1], agents)}")
        named = [(setting, path) for setting in (*ROLE_LISTS, "unique_by") for path in rules.get(setting, ())]
        named += ((setting, path) for setting in CONDITIONS if setting in rules for path in fields_of(rules[setting]))
        for limit in limits_of(entry, rules):
            named += (("limits", path) for path in (limit.sum, field_of(limit)) if path)
        yield from (RuleWarning(entry, text) for text in unmatched(entry, called))
        yield from (RuleWarning(entry, text) for text in _about_entry(entry, dict.fromkeys(named), seen))


def unmatched(pattern: str, tools: Collection[str]) -> Iterator[str]:
    """A warning, if this name or glob fits none of the tools that have been called."""
    if len(tools) < limits.SEEN_TOOLS and not any(applies_to(pattern, tool) for tool in tools):
        yield f"`{pattern}` matches no tool that has been called.{_nearest(pattern, tools)}"


def _about_entry(entry: str, named: Collection[tuple[str, str]], seen: Mapping[str, ToolUsage]) -> Iterator[str]:
    """`named` holds (setting, field path) for each field that the entry names."""
    usages = [usage for tool, usage in seen.items() if applies_to(entry, tool)]
    if not usages:
        return
    for setting, pattern in named:
        if setting in (*CONDITIONS, "limits") and any(usage.keeps_private(pattern) for usage in usages):
            yield (
                f"`{setting}` names `{pattern}`, which `{entry}` keeps private. The fence gets only a digest of it, "
                "so a call is held whenever the rule depends on the value."
            )
        elif not any(usage.may_have(pattern) for usage in usages):
            known = {paths.without_indexes(path) for usage in usages for path in usage.fields}
            harm = " A call without it has no business key, so repeats still run." if setting == "unique_by" else ""
            yield f"`{setting}` names `{pattern}`, which no call of `{entry}` has had.{harm}{_nearest(pattern, known)}"
    for pattern in (path for setting, path in named if setting == "volatile"):
        fields = [field for usage in usages for field in usage.named_by(pattern).values()]
        if any(field.prose for field in fields):
            yield f"`{pattern}` of `{entry}` holds prose. {SWALLOWS_PROSE}"
        elif any(field.amount for field in fields):
            yield f"`{pattern}` of `{entry}` holds an amount. If it is ignored, 900 is replayed as 5."


def _nearest(name: str, known: Iterable[str]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean `{by_lower_case[close[0]]}`?" if close else ""
