"""Filtering rows by a tool's name or glob, with the meaning that a policy gives it."""

import re

from django.db.models import Q

_PART = re.compile(r"\[(!?+)(\]?+[^\]]*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)-(.)|.", re.DOTALL)


def of_tool(pattern: str) -> Q:
    """Rows whose `tool` is this name, or matches it as a glob. With an empty pattern, all rows."""
    if not re.search(r"[*?[]", pattern):
        return Q(tool=pattern) if pattern else Q()
    return Q(tool=pattern) | (Q(tool__regex=f"^{_PART.sub(_as_regex, pattern)}$") & ~Q(tool=""))


def _as_regex(part: re.Match[str]) -> str:
    """Postgres cannot read what `fnmatch.translate` writes."""
    if part[2] is None:
        return {"*": ".*", "?": "."}.get(part[0]) or _escaped(part[0])
    spans = ((member[1] or member[0], member[2] or member[0]) for member in _MEMBER.finditer(part[2]))
    members = "".join(f"{_escaped(first)}-{_escaped(last)}" for first, last in spans if first <= last)
    if not members:
        return "." if part[1] else "(?!)"
    return f"[{'^' if part[1] else ''}{members}]"


def _escaped(character: str) -> str:
    return f"\\U{ord(character):08x}"
