"""One item of a tool's `limits` as a row of inputs."""

from collections.abc import Iterable
from typing import Any

from django import forms

from console.presenters.guards import period_in_words
from fence.core.arguments import paths
from fence.core.jsontext import Json
from fence.core.learning.tool_usage import ToolUsage

_PERIODS = (60, 3_600, 86_400, 7 * 86_400, 30 * 86_400)


class LimitForm(forms.Form):
    def __init__(self, data: Any, number: int, limit: Json, usage: ToolUsage, default_scope: str) -> None:
        self._defaults = {"max": "", "sum": "", "per": default_scope, "within": "", "over": "hold"}
        as_text = {name: str(value) for name, value in limit.items()}
        super().__init__(data, prefix=f"limit-{number}", initial=self._defaults | as_text)
        self._limit = limit
        named = list(dict.fromkeys(map(paths.without_indexes, usage.fields)))
        self.fields["max"] = forms.CharField(
            label="At most", required=False, widget=forms.TextInput({"inputmode": "decimal", "autocomplete": "off"})
        )
        self._choose("sum", "Of", {"": "Calls"} | {path: f"Sum of {path}" for path in named})
        scopes = {"tenant": "The tenant", "agent": "Each agent", "thread": "Each thread"}
        by_field = {f"args{'' if path.startswith('[') else '.'}{path}": f"Each {path}" for path in named}
        self._choose("per", "For", scopes | by_field)
        self._choose("within", "Within", {"": "All time"} | {str(seconds): _period(seconds) for seconds in _PERIODS})
        self._choose("over", "Past it", {"hold": "Ask a person", "block": "Block"})

    def _choose(self, name: str, label: str, choices: dict[str, str]) -> None:
        """A value that was written in the editor stays a choice."""
        given = self.initial[name]
        choices.setdefault(given, _period(int(given)) if name == "within" and given else given)
        self.fields[name] = forms.ChoiceField(label=label, choices=list(choices.items()), required=False)

    def clean(self) -> None:
        if not self._limit and self.has_changed() and not self.cleaned_data.get("max"):
            self.add_error("max", "Give the new limit a figure.")

    def limit(self) -> dict[str, Json]:
        """Empty if the row has no figure. An untouched limit keeps its spelling."""
        said = self.cleaned_data
        if not self.has_changed():
            return dict(self._limit)
        given = {name: value for name, value in said.items() if value not in ("", self._defaults[name])}
        return given | ({"within": int(said["within"])} if said["within"] else {}) if said["max"] else {}


def _period(seconds: int) -> str:
    return f"Any {period_in_words(seconds)}"


def limit_forms(data: Any, limits: Iterable[Json], usage: ToolUsage, default_scope: str) -> list[LimitForm]:
    """One for each limit, and an empty one for adding another."""
    rows: list[Json] = [*limits, {}]
    return [LimitForm(data, number, limit, usage, default_scope) for number, limit in enumerate(rows)]
