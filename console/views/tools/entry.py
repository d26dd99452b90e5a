"""The place of one tool's own rules in a policy."""

import glob
from copy import deepcopy
from dataclasses import dataclass

from fence.core.deciding.guards import applies_to
from fence.core.jsontext import Json
from fence.core.policy import Declared, Policy, ToolPolicy


@dataclass(frozen=True)
class Entry:
    document: Json  # the policy in force
    version: int
    tool: str
    agents: str  # a name or glob; empty for the rules of all agents

    @property
    def name(self) -> str:
        """Escaped, or the rules of a tool that an agent named `*` would be every tool's."""
        return glob.escape(self.tool)

    @property
    def rules(self) -> Json:
        return self._entries(deepcopy(self.document)).get(self.name, {})

    @property
    def default_scope(self) -> str:
        """The `per` of a limit that names none."""
        return "agent" if self.agents else "tenant"

    def merged(self, rules: Json, declared: Declared) -> ToolPolicy:
        """What the tool's rules come to for these agents, if this entry has `rules`."""
        policy = Policy.parse(self.replaced_by(rules))
        return (policy.for_agent(self.agents) if self.agents else policy).for_tool(self.tool, declared)

    def replaced_by(self, rules: Json) -> Json:
        document = deepcopy(self.document)
        if rules == self.rules:
            return document
        entries = self._entries(document)
        entries[self.name] = rules
        if not rules:
            del entries[self.name]
        if self.agents and not entries:
            del document["agents"][self.agents]
        return document

    def globs(self) -> list[str]:
        """The other entries for the same agents that match the tool."""
        return [name for name in self._entries(deepcopy(self.document)) if name != self.name and self._matches(name)]

    def scopes(self) -> list[str]:
        """Each `agents` that has rules for the tool, after the empty one, and with this entry's own."""
        own = [name for name, its in self.document.get("agents", {}).items() if any(map(self._matches, its["tools"]))]
        return list(dict.fromkeys(["", *own, self.agents]))

    def _matches(self, name: str) -> bool:
        return applies_to(name, self.tool)

    def _entries(self, document: Json) -> Json:
        """Made in `document` if it has none yet."""
        holder = document.setdefault("agents", {}).setdefault(self.agents, {}) if self.agents else document
        return holder.setdefault("tools", {})
