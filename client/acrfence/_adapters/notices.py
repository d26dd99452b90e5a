"""Notices, and the argument with which a model runs an action in spite of one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from acrfence._adapters.transcript import WrittenCall
from acrfence._errors import FenceError

REPEAT = "acrfence_repeat"

_VALUE = re.compile(rf'"{REPEAT}": "([^"]+)"')
# A plain string, since Gemini takes no list of types. Under a strict schema the model leaves it empty.
_PARAMETER = {
    "type": "string",
    "description": "Leave this empty, unless a notice gave you a value for it and the action is really wanted again.",
}


class Notice(FenceError):
    """The call did not run, because the model must first learn of an earlier one. The text is for the model."""

    code = "notice"


def without_repeat(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != REPEAT}


def with_repeat(schema: Mapping[str, Any] | None, *, strict: bool = False) -> dict[str, Any]:
    """A tool's JSON Schema with `acrfence_repeat`. A strict schema must require every property."""
    schema = {"type": "object", **(schema or {})}
    required = {"required": [*schema.get("required", ()), REPEAT]} if strict else {}
    return {**schema, "properties": {**(schema.get("properties") or {}), REPEAT: dict(_PARAMETER)}, **required}


def noticed_tools(calls: Iterable[WrittenCall]) -> set[str]:
    """The tools with a notice among these calls whose value the model has not used yet."""
    waiting: dict[tuple[str, str], str] = {}
    for written in calls:
        used = written.call.arguments.get(REPEAT)
        waiting = {action: value for action, value in waiting.items() if value != used}
        if written.result and (value := _VALUE.search(written.result.text)):
            waiting[written.tool, written.arguments] = value[1]
    return {tool for tool, _ in waiting}
