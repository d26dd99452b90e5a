"""A tenant's policy: checking the document, and finding the rules for one tool."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fence.core import limits
from fence.core.jsontext import Json
from fence.core.limits import KEY_LASTS_SECONDS, WINDOW_SECONDS
from fence.core.policy.settings import (
    CHOICES,
    ROLE_LISTS,
    SWITCHES,
    ErrorRule,
    InvalidPolicy,
    Limit,
    check_names,
    is_name,
    parse_entry,
)

__all__ = [
    "CHOICES", "ROLE_LISTS", "SETTINGS", "SWITCHES", "UNDECLARED", "Declared", "ErrorRule", "InvalidPolicy", "Limit",
    "Policy", "ToolPolicy", "limits_of",
]  # fmt: skip

_ARGS = re.compile(r'^args(\.(?=.)|(?=\["))')


class Declared(NamedTuple):
    """What the agent's own code says of a tool. Policy wins wherever it speaks."""

    idempotent: bool = False
    key: str = ""  # the path of the parameter that the fence fills
    check: bool = False
    errors: str = ""
    key_lasts: int | None = None
    undo: bool = False

    def as_rules(self) -> dict[str, Any]:
        keyed = {"retry_safe": True, "volatile": (self.key,)} if self.key else {}
        lasts = {} if self.key_lasts is None else {"key_lasts": self.key_lasts}
        return {"idempotent": self.idempotent, "errors": self.errors, **keyed, **lasts}


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """The rules for one tool. The lists hold field paths."""

    read_only: bool = False
    intent: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    single_use: tuple[str, ...] = ()
    reusable: tuple[str, ...] = ()
    unique_by: tuple[str, ...] = ()
    window: int = WINDOW_SECONDS
    retry_safe: bool = False
    key_lasts: int = KEY_LASTS_SECONDS
    errors: str = ""  # Left out, a model may judge a tool's own error. With "unknown", only a person may.
    twins: str = "hold"
    approval: str = "never"
    forks: str = "review"
    idempotent: bool = False
    failed_when: tuple[ErrorRule, ...] = ()
    checks: bool = True
    approve_when: str = ""
    deny_when: str = ""
    limits: tuple[Limit, ...] = ()


SETTINGS = tuple(setting.name for setting in fields(ToolPolicy))
UNDECLARED = Declared()


Entries = Mapping[str, Mapping[str, Any]]  # a tool's name or glob -> its settings


@dataclass(frozen=True)
class Policy:
    tools: Entries = field(default_factory=dict)
    agents: Mapping[str, Entries] = field(default_factory=dict)  # by an agent's name or glob
    over: tuple[Entries, ...] = ()  # of one agent, from `for_agent`
    _resolved: dict[tuple[str, Declared], ToolPolicy] = field(default_factory=dict, compare=False, repr=False)
    _by_agent: dict[tuple[str, ...], "Policy"] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, document: Json) -> "Policy":
        if not isinstance(document, dict):
            raise InvalidPolicy((), 'expected an object such as {"tools": {}}.')
        check_names((), document, ("tools", "agents"))
        agents = document.get("agents", {})
        if not isinstance(agents, dict) or len(agents) > limits.POLICY_AGENTS:
            raise InvalidPolicy(("agents",), f"expected an object of at most {limits.POLICY_AGENTS} agents' policies.")
        for name, own in agents.items():
            if not is_name(name) or not isinstance(own, dict):
                raise InvalidPolicy(("agents", str(name)), 'expected an agent\'s name or glob, with {"tools": {...}}.')
            check_names(("agents", name), own, ("tools",))
        policy = cls(
            _parse_entries((), document.get("tools", {} if agents else None)),
            {name: _parse_entries(("agents", name), own.get("tools", {})) for name, own in agents.items()},
        )
        if sum(1 for _ in policy.entries()) > limits.POLICY_TOOLS:
            raise InvalidPolicy(("tools",), f"more than the limit of {limits.POLICY_TOOLS} tools.")
        return policy

    def document(self) -> dict[str, Json]:
        agents = {name: _document(own) for name, own in self.agents.items()}
        return _document(self.tools) | ({"agents": agents} if agents else {})

    def entries(self) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
        """Every entry, the agents' too, with its place in the document. The place ends with the tool."""
        yield from ((("tools", tool), rules) for tool, rules in self.tools.items())
        for agent, own in self.agents.items():
            yield from ((("agents", agent, "tools", tool), rules) for tool, rules in own.items())

    def for_agent(self, agent: str) -> "Policy":
        """The policy of the agent with this name: its own entries over all of the tenant's."""
        names = tuple(_matching(self.agents, agent))
        if not names:
            return self
        if names not in self._by_agent:
            self._by_agent[names] = Policy(self.tools, over=tuple(self.agents[name] for name in names))
        return self._by_agent[names]

    def for_tool(self, tool: str, declared: Declared = UNDECLARED) -> ToolPolicy:
        """Merge the entries that match: any over `declared`, a longer glob over a shorter, the exact name over all.

        Role lists add up, and a field takes the role that the most specific entry gives it. Limits add up too, except
        that an agent's replace those below them.
        """
        rules = self._resolved.get((tool, declared))
        if rules is None:
            matching: list[Mapping[str, Any]] = [declared.as_rules()]
            caps: list[Limit] = []
            for layer in (self.tools, *self.over):
                names = _matching(layer, tool)
                matching += (layer[name] for name in names)
                if any("limits" in layer[name] for name in names):
                    caps = [limit for name in names for limit in limits_of(name, layer[name])]
            rules = replace(_merge(matching), limits=tuple(caps))
            if len(self._resolved) < limits.POLICY_TOOLS:
                self._resolved[tool, declared] = rules
        return rules

    def forks(self, tools: Iterable[str]) -> str:
        """The strictest `forks` among these tools."""
        return max((self.for_tool(tool).forks for tool in set(tools)), key=CHOICES["forks"].index)


def limits_of(entry: str, rules: Mapping[str, Any]) -> list[Limit]:
    """Both `sum` and `per` may be written with `args.` in front, as in a condition."""
    return [
        Limit(entry, **limit | {"max": Decimal(limit["max"]), "sum": _ARGS.sub("", limit.get("sum", ""))})
        for limit in rules.get("limits", ())
    ]


def _matching(patterns: Iterable[str], name: str) -> list[str]:
    """From the least specific to the most."""
    found = [pattern for pattern in patterns if pattern == name or fnmatchcase(name, pattern)]
    return sorted(found, key=lambda pattern: (pattern == name, len(pattern.replace("*", "")), pattern))


def _parse_entries(place: tuple[str, ...], tools: Json) -> Entries:
    if not isinstance(tools, dict):
        raise InvalidPolicy((*place, "tools"), "expected an object that maps tool names to their rules.")
    entries = {name: parse_entry((*place, "tools", str(name)), name, rules, SETTINGS) for name, rules in tools.items()}
    for rules in entries.values() if place else ():
        for limit in rules.get("limits", ()):
            limit.setdefault("per", "agent")  # an agent's own limit must not be used up by other agents
    return entries


def _document(entries: Entries) -> dict[str, Json]:
    return {
        "tools": {
            name: {key: list(value) if isinstance(value, tuple) else value for key, value in rules.items()}
            for name, rules in entries.items()
        }
    }


def _merge(entries: Iterable[Mapping[str, Any]]) -> ToolPolicy:
    settings: dict[str, Any] = {}
    roles: dict[str, str] = {}
    errors: list[ErrorRule] = []
    for entry in entries:
        settings.update(entry)
        errors += (ErrorRule(**rule) for rule in entry.get("failed_when", ()))
        roles.update({path: role for role in ROLE_LISTS for path in entry.get(role, ())})
    for role in ROLE_LISTS:
        settings[role] = tuple(path for path, given in roles.items() if given == role)
    settings["failed_when"] = tuple(errors)
    return ToolPolicy(**settings)
