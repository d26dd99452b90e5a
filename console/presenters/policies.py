"""How two policies differ, and which protections a change gives up."""

import json
from collections.abc import Iterator
from hashlib import sha256

from console.presenters.gist import names_payee_or_amount
from console.presenters.tools import is_general
from fence.core.jsontext import Json
from fence.policy_text import write_policy


def difference(old: Json, new: Json) -> list[tuple[str, str]]:
    """(kind, line) for each tool whose rules differ: its name, then its rules as "kept", "removed" or "added".

    Tools are paired by name. A diff of the text would pair a rule that one tool lost with the same rule of another.
    """
    before, after = _entries(old), _entries(new)
    lines = []
    for heading in before | after:
        was, now = before.get(heading), after.get(heading)
        if was != now:
            lines.append(("added" if was is None else "removed" if now is None else "kept", heading))
            lines += _rule_lines(was or {}, now or {})
    return lines


def digest_of(rules: Json) -> str:
    """What a form carries, to show that it is about the rules that were on screen."""
    return sha256(json.dumps(rules).encode()).hexdigest()


def cautions(old: Json, new: Json) -> list[str]:
    """What each newly added rule that switches a protection off would do. Names are between backticks."""
    before, found = _entries(old), []
    for heading, rules in _entries(new).items():
        was, tool = before.get(heading, {}), heading.removesuffix(":")
        for name, value in rules.items():
            added = [item for item in value if item not in was.get(name, ())] if isinstance(value, list) else [value]
            if value != was.get(name):
                found += [f"In `{tool}`: {caution}" for item in added if (caution := caution_about(name, item))]
    return found


def caution_about(setting: str, value: Json) -> str:
    """Empty unless this value of a setting, or this item of a list, could double or swallow an action."""
    if setting == "volatile" and names_payee_or_amount(value):
        return (
            f"`{value}` seems to say who gets what. If it is ignored, a call for someone else or another amount "
            "counts as a repeat, and does not run."
        )
    if setting == "failed_when" and is_general(value):
        return f"`{value.get('type')}` can be raised after the action too. The call would then run a second time."
    if (setting, value) == ("errors", "failed"):
        return "An error can come after the action too. The call would then run a second time."
    if (setting, value) == ("read_only", True):
        return "Every call will run, repeats included. That is safe only if the tool changes nothing."
    return ""


def _entries(document: Json) -> dict[str, Json]:
    found = {f"{tool}:": rules for tool, rules in document["tools"].items()}
    for agents, own in document.get("agents", {}).items():
        found |= {f"{tool}, for the agents {agents}:": rules for tool, rules in own.get("tools", {}).items()}
    return found


def _rule_lines(was: Json, now: Json) -> Iterator[tuple[str, str]]:
    for name in was | now:
        sides = [("kept", was)] if was.get(name) == now.get(name) else [("removed", was), ("added", now)]
        for kind, rules in sides:
            if name in rules:
                yield from ((kind, f"  {line}") for line in write_policy({name: rules[name]}, "yaml").splitlines())
