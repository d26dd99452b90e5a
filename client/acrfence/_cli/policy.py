"""`acrfence policy`. The server parses the file, so the client needs no YAML library and the two cannot disagree."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from acrfence._cli.admin import Admin
from acrfence._errors import ConfigurationError, RequestRefused

_FORMATS = {".yaml": "yaml", ".yml": "yaml", ".toml": "toml", ".json": "json"}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    show = actions.add_parser("show", help="print the policy in force")
    show.add_argument("--format", choices=("yaml", "toml", "json"), default="yaml")
    check = actions.add_parser("check", help="look for mistakes in a file")
    apply = actions.add_parser("apply", help="put a file in force")
    apply.add_argument("--dry-run", action="store_true", help="only show which past verdicts it would have changed")
    for action in (check, apply):
        action.add_argument("file", help="YAML, TOML or JSON; - for standard input")


def run(options: argparse.Namespace) -> int:
    admin = Admin()
    if options.action == "show":
        sys.stdout.buffer.write(admin.send("GET", f"/policy?format={options.format}")["text"].encode())
        return 0
    document = _parse(admin, options.file)
    if options.action == "check":
        print(f"{options.file} is a valid policy for {len(document['tools'])} tool(s).")
    elif options.dry_run:
        _print_changes(_warned(admin.send("POST", "/policy/dry-run", document)))
    else:
        print(f"Version {_warned(admin.send('PUT', '/policy', document))['version']} is in force.")
    return 0


def _warned(reply: dict[str, Any]) -> dict[str, Any]:
    for warning in reply.get("warnings", ()):
        print(f"Warning: {warning}", file=sys.stderr)
    return reply


def _parse(admin: Admin, name: str) -> dict[str, Any]:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(
            f"{name}: Line {line} has a character that is not UTF-8. Save the file as UTF-8."
        ) from None
    format = _FORMATS.get(Path(name).suffix.lower())
    try:
        return admin.send("POST", "/policy/parse", {"text": text, **({"format": format} if format else {})})
    except RequestRefused as error:
        if error.code != "invalid_policy":
            raise
        raise ConfigurationError(f"{name}: {str(error).partition(': ')[2]}") from None


def _print_changes(result: dict[str, Any]) -> None:
    for change in result["changes"]:
        was, would = f"{change['was_verdict']} {change['was_reason']}", f"{change['verdict']} {change['reason']}"
        print(f"{change['at'][:19]}Z  {change['thread_name']}  {change['tool']}  {was} -> {would}")
    print(f"{len(result['changes'])} of {result['examined']} past verdicts would have changed. Nothing was applied.")
    if result["skipped"]:
        print(f"{result['skipped']} more could not be decided again: they were erased, or rest on older history.")
