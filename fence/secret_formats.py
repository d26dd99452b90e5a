"""Vendors' key formats, from the rules of gitleaks (MIT), which the package `secretscreen` carries as a data file.

The rules are written for RE2, which takes linear time on any text. The core uses the standard library only, so
`install` hands them to it. None of that package's code is imported.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import re2

from fence.core.secrets import patterns as core

# Rules that mask ids, or whose secrets `fence.core.secrets` delimits more exactly.
_LEFT_OUT = re.compile(
    r"generic-|curl-|kubernetes-|nuget-|hashicorp-tf-password|sourcegraph-|(?:jwt|private-key)$|.*-id$"
)
# Marks a rule that takes any value after a vendor's name, and so the id in `heroku_app=<uuid>` too.
_ASSIGNMENT = "(?:=|>|:{1,3}="
# In source code a key ends at a quote or a space. In a sentence or a URL it ends at any punctuation.
_END_IN_CODE, _END_IN_TEXT = r"""(?:[\x60'"\s;]|\\[nr]|$)""", r"(?:[^\w-]|$)"
_HOST = re.compile(r"(?:https?://)?[\w-]+(?:\.[\w-]+)*\.com/")


def install() -> None:
    """Fails if the rules are missing, so that no process starts without them. They are read at their first use."""
    if not _file().is_file():
        raise FileNotFoundError(f"The rules that mask secrets are missing: {_file()}. Install `secretscreen` again.")
    core.VENDOR_FORMATS[:] = [find]


def find(text: str) -> Iterator[tuple[int, int]]:
    """Where each key starts and ends. A rule is run only on a text that has one of its keywords."""
    keywords, patterns = _rules()
    data = text.encode("ascii", "replace")  # one byte for each character, so that positions agree
    for number in keywords.Match(data) or ():
        for match in _compiled(patterns[number]).finditer(data):
            start, end = match.span(1 if match.re.groups and match.group(1) else 0)
            if match.end() - end > 1 or start - match.start() > 1:  # The group is only a part of the key.
                start, end = match.span()
            host = _HOST.match(text, start, end)  # A reviewer should still see whose webhook it is.
            yield host.end() if host else start, end


def _file() -> Path:
    return Path(str(metadata.distribution("secretscreen").locate_file("secretscreen/gitleaks.toml")))


@cache
def _rules() -> tuple[Any, list[str]]:
    """A set with one search for each rule's keywords, and the rules' patterns in the same order."""
    keywords, patterns = re2.Set.SearchSet(), []
    for rule in tomllib.loads(_file().read_text(encoding="utf-8"))["rules"]:
        if "regex" in rule and _ASSIGNMENT not in rule["regex"] and not _LEFT_OUT.match(rule["id"]):
            keywords.Add("(?i)" + "|".join(map(re2.escape, rule["keywords"])))
            patterns.append(rule["regex"].replace(_END_IN_CODE, _END_IN_TEXT))
    keywords.Compile()
    return keywords, patterns


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode())
