"""One entry of a policy as a form. A setting that is left blank is inherited."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from django import forms
from django.forms.boundfield import BoundField

from console.presenters import tools as shown
from console.views.tools.limit_form import limit_forms
from fence.core.arguments import paths
from fence.core.jsontext import Json
from fence.core.learning.tool_usage import ToolUsage
from fence.core.outcomes import Cause
from fence.core.policy import CHOICES, ROLE_LISTS, SWITCHES, ToolPolicy
from fence.errors import Refused

# A setting's label, and what it means.
_SETTINGS = {
    "read_only": ("Only reads", "Its calls always run, and leave nothing to forget."),
    "idempotent": ("Idempotent", "Running it again does no more than running it once."),
    "retry_safe": ("Safe to retry", "The provider drops a repeat that has the same arguments."),
    "approval": ("Approval", "Whether every call waits for a person."),
    "forks": ("Forks", "Who may let a rewound agent do something different."),
    "twins": ("Twins", "Identical calls in one turn."),
    "errors": ("Errors", "Which errors mean that nothing happened. A timeout or a 5xx never does."),
    "checks": ("Checks", "Whether the agent may ask the provider about an unknown outcome."),
}
_SECONDS = {
    "window": ("Window in seconds", "How long a caller with no receipts is told of a repeat."),
    "key_lasts": ("Key lasts, in seconds", "How long the provider remembers a key, and so how long a retry is safe."),
}
_CONDITIONS = {
    "approve_when": ("Ask a person when", "args.amount > 1000"),
    "deny_when": ("Block when", 'args.currency != "USD"'),
}
_WORDS = {
    True: "Yes",
    False: "No",
    "always": "Always",
    "never": "Never",
    "ignore": "Never held",
    "agent": "The agent",
    "caller": "The application",
    "review": "A reviewer",
    "deny": "Nobody",
    "hold": "Hold",
    "allow": "Allow",
    "": "A model may judge the tool's own",
    "unknown": "None: ask a person",
    "refusals": "Plain refusals",
    "failed": "Any error",
}


@dataclass(frozen=True)
class FieldRow:
    path: str
    now: str  # its role under the policy in force
    is_seen: bool
    role: BoundField
    key: BoundField


@dataclass(frozen=True)
class ErrorRow:
    about: shown.ErrorCount
    failed: BoundField | None  # None if no rule would be safe

    @property
    def is_general(self) -> bool:
        return bool(self.about.rule) and shown.is_general(self.about.rule)


class RulesForm(forms.Form):
    def __init__(
        self,
        data: Any,
        entry: Json,
        usage: ToolUsage,
        recent: list[Cause],
        in_force: ToolPolicy,
        inherited: ToolPolicy,
        default_scope: str,
    ) -> None:
        """`inherited` is what the tool's rules would be without this entry."""
        super().__init__(data)
        self._entry = entry
        for name, (label, meaning) in _SETTINGS.items():
            values = (True, False) if name in SWITCHES else CHOICES[name]
            choices = [("", f"Not set ({_WORDS[getattr(inherited, name)].lower()})")]
            choices += [(str(value), _WORDS[value]) for value in values]
            self.fields[name] = forms.ChoiceField(choices=choices, required=False, label=label, help_text=meaning)
            self.initial[name] = str(entry.get(name, ""))
        for name, (label, meaning) in _SECONDS.items():
            widget = forms.NumberInput({"placeholder": getattr(inherited, name)})
            self.fields[name] = forms.IntegerField(
                label=label, required=False, initial=entry.get(name), widget=widget, help_text=meaning
            )
        for name, (label, example) in _CONDITIONS.items():
            taken = getattr(inherited, name)
            self.fields[name] = forms.CharField(
                label=label,
                required=False,
                initial=entry.get(name),
                widget=forms.Textarea({"class": "mono", "rows": 2, "spellcheck": "false"}),
                help_text=f"Left empty it is: {taken}" if taken else f"A condition in CEL, such as {example}",
            )
        self.fields["unlimited"] = forms.BooleanField(
            label="With no limit above, lift the tenant's limits too", required=False, initial=entry.get("limits") == []
        )
        self.settings = [self[name] for name in (*_SETTINGS, *_SECONDS)]
        self.conditions = [self[name] for name in _CONDITIONS]
        self.limit_forms = limit_forms(data, entry.get("limits", ()), usage, default_scope)
        self.field_rows = self._field_rows(usage, in_force)
        self.error_rows = self._error_rows(shown.errors(usage, recent))

    def is_valid(self) -> bool:
        return all([super().is_valid(), *(form.is_valid() for form in self.limit_forms)])

    def marked(self) -> list[BoundField]:
        return [field for form in (self, *self.limit_forms) for field in form if field.errors]

    def add_refusal(self, refusal: Refused) -> None:
        """Beside the input that it is about, if it names one."""
        form: forms.Form
        match refusal.extra.get("place", ()):
            case [*_, "limits", int(number), "max"]:
                form, name = [form for form in self.limit_forms if form.limit()][number], "max"
            case [*_, str(name)] if name in self.fields:
                form = self
            case _:
                self.add_error(None, str(refusal))
                return
        problem = str(refusal).partition(": ")[2]
        form.add_error(name, problem[:1].upper() + problem[1:])

    def entry(self) -> dict[str, Json]:
        """The entry as the valid form has it. What was not changed keeps its place and its spelling."""
        said, entry = self.cleaned_data, dict(self._entry)
        for name in _CONDITIONS:
            said[name] = said[name].replace("\r\n", "\n")
        for name in (*_SETTINGS, *_SECONDS, *_CONDITIONS):
            if said[name] in ("", None):
                entry.pop(name, None)
            else:
                entry[name] = said[name] == "True" if name in SWITCHES else said[name]
        entry["limits"] = [limit for form in self.limit_forms if (limit := form.limit())]
        if not (entry["limits"] or said["unlimited"]):
            del entry["limits"]
        for role in ROLE_LISTS:
            _set_list(entry, role, [row.path for row in self.field_rows if said[row.role.name] == role])
        _set_list(entry, "unique_by", [row.path for row in self.field_rows if said[row.key.name]])
        ticked = [row.about.rule for row in self.error_rows if row.failed is not None and said[row.failed.name]]
        _set_list(entry, "failed_when", ticked)
        return entry

    def _field_rows(self, usage: ToolUsage, in_force: ToolPolicy) -> list[FieldRow]:
        own = {path: role for role in ROLE_LISTS for path in self._entry.get(role, ())}
        keys, now = self._entry.get("unique_by", ()), shown.roles(usage, in_force)
        choices = [("", "Not set"), *((role, shown.ROLE_NAMES[role]) for role in ROLE_LISTS)]
        rows = []
        for path in dict.fromkeys([*map(paths.without_indexes, usage.fields), *own, *keys]):
            role = forms.ChoiceField(choices=choices, required=False, initial=own.get(path, ""))
            key = forms.BooleanField(required=False, initial=path in keys)
            inputs = self._add(role, f"Role of {path}"), self._add(key, f"{path} is in the business key")
            rows.append(FieldRow(path, now.get(path, ""), usage.may_have(path), *inputs))
        return rows

    def _error_rows(self, seen: list[shown.ErrorCount]) -> list[ErrorRow]:
        own = self._entry.get("failed_when", ())
        others = [shown.ErrorCount(rule) for rule in own if rule not in [about.rule for about in seen]]
        rows = []
        for about in (*seen, *others):
            cause = Cause(about.rule.get("type", ""), about.rule.get("status"))
            box = forms.BooleanField(required=False, initial=about.rule in own)
            usable = about.rule in own or (about.rule and not cause.is_lost and not shown.is_general(about.rule))
            rows.append(
                ErrorRow(about, self._add(box, f"{about.name} means that nothing happened") if usable else None)
            )
        return rows

    def _add(self, field: forms.Field, label: str) -> BoundField:
        """Named after its label and not its row, since a new field or error may be seen while the form is open."""
        name = sha256(label.encode("utf-8", "surrogatepass")).hexdigest()[:16]
        field.label = field.widget.attrs["aria-label"] = label
        self.fields[name] = field
        return self[name]


def _set_list(entry: dict[str, Json], name: str, wanted: list[Json]) -> None:
    before = entry.get(name, [])
    after = [item for item in before if item in wanted] + [item for item in wanted if item not in before]
    if after:
        entry[name] = after
    elif before:
        del entry[name]
