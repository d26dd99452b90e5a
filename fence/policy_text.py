"""Policies as people write them: YAML, TOML or JSON, with each mistake traced to its line."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from typing import Any

import tomli_w
import yaml

from fence.conditions.checking import Mistake, compiled
from fence.core.arguments.paths import QUOTED_KEY
from fence.core.jsontext import Json
from fence.core.limits import POLICY_CHARACTERS, POLICY_VALUES
from fence.core.outcomes import Cause
from fence.core.policy import ROLE_LISTS, SWITCHES, InvalidPolicy, Policy, limits_of
from fence.core.policy.settings import CONDITIONS
from fence.errors import Refused

FORMATS = ("yaml", "toml", "json")

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
# What a word processor or a web page puts in. YAML would take these as part of a name, and the rule would never apply.
_PASTED = re.compile("[\u00a0\u2007\u202f\u200b\ufeff\u2018\u2019\u201c\u201d\u2013\u2014]")
_GUARDS = ("approval", "unique_by", "single_use", *CONDITIONS, "limits")
_YAML_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HINTS = {
    "yaml": (
        (r"^ *\t", "Indent with spaces, not tabs."),
        (r"(^|[\s\[,])\*", 'Put a name that starts with * in quotes, as in "*":'),
        (r"_when:", "Put the whole condition in single quotes, with double quotes inside it."),
        (r"\w\[\d*\]", 'Put a field path with brackets in quotes, as in ["items[].sku"].'),
    ),
    "toml": (
        (r"^\s*\[.*\*", 'Put a glob in quotes, as in [tools."get_*"].'),
        (r"=\s*(True|False|TRUE|FALSE)", "Write true and false in lower case."),
        (r"=\s*\[?\s*(?!true|false)[A-Za-z]", 'Put text in quotes, as in forks = "deny".'),
    ),
    "json": (
        (r"^\s*[}\]]|,\s*[}\]]", "Remove the comma after the last item."),
        (r"//|#", "JSON has no comments; YAML and TOML do."),
        (r"'", "Use double quotes."),
    ),
}
# Ways to write a field path that would name no field.
_PATH_MISTAKES = (
    (r"^(\$[.\[]|/)", 'Start with the argument\'s name and join with dots, as in "payee.account".'),
    (r",", "Give each field as an item of its own."),
    (r"\['", 'A key in brackets takes double quotes, as in labels["app.kind"].'),
    (r"[^.\[]\*|\*[^.\[\]]", "A star stands for one whole key or index, as in items.*.sku."),
    (
        r"\[(?![0-9]*\]|\*\])|^[^\[]*\]",
        'Brackets hold an index, nothing, or a key in quotes, as in items[0] or a["b.c"].',
    ),
    (r"^\.|\.\.|\.$", "Put a name on both sides of each dot."),
)


class _Mistake(Exception):
    def __init__(self, offset: int, problem: str) -> None:
        self.offset, self.problem = offset, problem


def read_policy(text: str, format: str | None = None) -> dict[str, Json]:
    """The checked document. Without a `format`, the text's own look decides."""
    text = re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff"))
    if len(text) > POLICY_CHARACTERS:
        raise Refused(400, "limit_exceeded", f"The policy is longer than the limit of {POLICY_CHARACTERS} characters.")
    bare = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    format = format or _guess_format(bare)
    try:
        if not bare.strip():
            raise _Mistake(0, "The policy is empty. To remove every rule, write an empty `tools`.")
        if pasted := _PASTED.search(bare):
            name = unicodedata.name(pasted[0]).lower()
            advice = (
                f"Type a plain space, quote or hyphen instead, or {_escape(pasted)} in double quotes if it is meant."
            )
            raise _Mistake(pasted.start(), f"This is a {name}. {advice}")
        try:
            policy = _checked(_READERS[format](text))
            for finding in dead_rules(policy):
                raise finding
            return policy.document()
        except InvalidPolicy as error:
            dotted = format == "toml" and "unknown setting. Use" in error.problem
            hint = ' A tool with a dot in its name needs quotes: [tools."a.b"].' if dotted else ""
            raise _Mistake(_locate(bare, error.place, format), f"{error}{hint}") from None
        except (RecursionError, ValueError):
            raise _Mistake(0, "The policy is nested too deeply, or has a number that is too long.") from None
    except _Mistake as mistake:
        line, column = text.count("\n", 0, mistake.offset) + 1, mistake.offset - text.rfind("\n", 0, mistake.offset)
        detail = f"Line {line}, column {column}: {mistake.problem}"
        raise Refused(400, "invalid_policy", detail, line=line, column=column) from None


def _checked(document: Json) -> Policy:
    policy = Policy.parse(document)
    for place, rules in policy.entries():
        for setting in CONDITIONS:
            try:
                if setting in rules:
                    compiled(rules[setting])
            except Mistake as mistake:
                near = rules[setting][mistake.offset : mistake.offset + 20]
                where = f"at character {mistake.offset + 1}{f' ({near!a})' if near else ''}"
                raise InvalidPolicy((*place, setting), f"{where}, {mistake}") from None
    return policy


def dead_rules(policy: Policy) -> Iterator[InvalidPolicy]:
    """Rules that are well formed but could never apply, so that their author would trust them in vain."""
    for place, rules in policy.entries():
        tool, own = place[-1], policy.for_agent(place[1]) if place[0] == "agents" else policy
        if re.search(r"[,|]", tool):
            problem = 'this would be one tool\'s name. Give each tool its own entry, or use a glob such as "pay_*".'
            yield InvalidPolicy(place, problem)
        named = {setting: rules.get(setting, ()) for setting in (*ROLE_LISTS, "unique_by")}
        named["limits"] = [path for limit in limits_of(tool, rules) for path in (limit.sum, limit.per)]
        for setting, listed in named.items():
            for path in listed:
                bare = QUOTED_KEY.sub("[]", path)
                if advice := next((advice for pattern, advice in _PATH_MISTAKES if re.search(pattern, bare)), None):
                    yield InvalidPolicy((*place, setting), f"{path!a} is not a field path. {advice}")
        guards = [name for name in _GUARDS if rules.get(name) not in (None, "never", "false", ())]
        if guards and own.for_tool(tool).read_only:
            problem = "a read-only tool always runs, so this would never apply. Remove it, or set read_only to false."
            yield InvalidPolicy((*place, guards[0]), problem)
        for rule in rules.get("failed_when", ()):
            if Cause(rule.get("type", ""), rule.get("status"), rule.get("text", "")).is_lost:
                problem = "a timeout, a lost connection, a 5xx or a cancellation never counts as failed. Remove it."
                yield InvalidPolicy((*place, "failed_when"), problem)


def write_policy(document: dict[str, Json], format: str) -> str:
    if format == "yaml":
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    else:
        text = (
            tomli_w.dumps(document) if format == "toml" else json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        )
    # An error's text may hold a real dash or curly quote, which `read_policy` takes only as an escape.
    return _PASTED.sub(_escape, text)


def _escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if _PASTED.search(value) else style)

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)


def _guess_format(bare: str) -> str:
    start = bare.lstrip()
    return "json" if start.startswith("{") else "toml" if re.match(r"\[|\"?\w+\"?\s*[.=]", start) else "yaml"


def _syntax(text: str, offset: int, format: str, problem: str) -> _Mistake:
    line = text[text.rfind("\n", 0, offset) + 1 :].partition("\n")[0][:500]
    hint = next((f" {hint}" for pattern, hint in _HINTS[format] if re.search(pattern, line)), "")
    return _Mistake(offset, f"This is not valid {format.upper()}: {problem.rstrip('.')}.{hint}")


def _read_json(text: str) -> Json:
    def members(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for name, value in pairs:
            if name in found:
                places = [place.start() for place in re.finditer(re.escape(json.dumps(name)) + r"\s*:", text)]
                raise _Mistake(places[-1] if places else 0, _twice(name))
            found[name] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=members)
    except json.JSONDecodeError as error:
        raise _syntax(text, error.pos, "json", error.msg) from None


def _read_toml(text: str) -> Json:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        offset = len(text.rstrip())
        if numbers := re.match(r"line (\d+), column (\d+)", place):
            offset = sum(len(line) + 1 for line in text.split("\n")[: int(numbers[1]) - 1]) + int(numbers[2]) - 1
        raise _syntax(text, offset, "toml", problem) from None


def _read_yaml(text: str) -> Json:
    try:
        return _YamlReader().value(yaml.compose(text, Loader=yaml.BaseLoader), ())
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise _syntax(text, error.problem_mark.index if error.problem_mark else 0, "yaml", problem) from None
    except yaml.reader.ReaderError as error:
        raise _Mistake(error.position, "This is a control character. Remove it.") from None


class _YamlReader:
    """Types a scalar by the setting that it belongs to, so that a field named `no` or `1` stays a name."""

    def __init__(self) -> None:
        self.values = 0

    def value(self, node: yaml.Node | None, place: tuple[str, ...]) -> Json:
        self.values += 1
        if node is None:
            return None
        if node.tag.startswith("!"):  # `!has(args.memo)` would lose its start, and so mean something else
            raise _Mistake(node.start_mark.index, "YAML takes a leading ! as a tag. Put the whole value in quotes.")
        if self.values > POLICY_VALUES:
            raise _Mistake(node.start_mark.index, f"The policy has more than the limit of {POLICY_VALUES} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*place, "")) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        place = place[2:] if place[:1] == ("agents",) and len(place) > 2 else place
        setting, word = place[-1] if len(place) in (3, 5) else None, node.value
        if setting in SWITCHES:
            return _YAML_BOOLEANS.get(word.lower(), word)
        if setting in CONDITIONS and word.lower() in ("true", "false"):
            return word.lower()
        if setting in ("window", "key_lasts", "status", "within", "max") and re.fullmatch(r"[0-9]+(_[0-9]+)*", word):
            return int(word)
        return {} if not word and len(place) in (1, 2) else word

    def _mapping(self, node: yaml.MappingNode, place: tuple[str, ...]) -> dict[str, Json]:
        merged: dict[str, Json] = {}
        found: dict[str, Json] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Mistake(key.start_mark.index, "Expected a name here.")
            if key.value == "<<":
                for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _Mistake(key.start_mark.index, "Only rules can be merged with <<.")
                    merged = self.value(source, place) | merged
            elif key.value in found:
                raise _Mistake(key.start_mark.index, _twice(key.value))
            else:
                found[key.value] = self.value(item, (*place, key.value))
        return merged | found


_READERS = {"yaml": _read_yaml, "toml": _read_toml, "json": _read_json}


def _twice(name: str) -> str:
    return f"{name[:80]!a} is given twice, and the first would be lost. Put its rules in one place."


def _locate(bare: str, place: tuple[str | int, ...], format: str) -> int:
    """Where the last of these keys stands, found by following each in turn."""
    after = r"""["']?[ \t]*(?:[.=]|\][ \t]*$)""" if format == "toml" else r"""["']?\s*:"""
    found = offset = 0
    for key in (part for part in place if isinstance(part, str)):
        for match in re.compile(rf"(?<![\w*-]){re.escape(key)}(?={after})", re.MULTILINE).finditer(bare, offset):
            before = bare[bare.rfind("\n", 0, match.start()) + 1 : match.start()]
            if format != "toml" or not re.search(r"=\s*\[[^\]]*$", before):  # not an item of a list
                found, offset = match.start(), match.end()
                break
    return found


def parse_policy(document: Json) -> Policy:
    try:
        return _checked(document)
    except InvalidPolicy as error:
        raise Refused(400, "invalid_policy", str(error), place=list(error.place)) from None
