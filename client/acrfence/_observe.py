"""`acrfence observe`."""

import argparse
from urllib.parse import urlencode

from acrfence._admin import Admin
from acrfence._errors import ConfigurationError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", help="the name that it was enrolled under")
    parser.add_argument("mode", choices=("on", "off"))


def run(options: argparse.Namespace) -> int:
    admin, observe = Admin(), options.mode == "on"
    found = admin.send("GET", f"/agents?{urlencode({'name': options.agent}, errors='replace')}")["results"]
    if len(found) != 1 or found[0]["name"] != options.agent:
        raise ConfigurationError(f"This tenant has no agent named {options.agent!r}.")
    admin.send("PATCH", f"/agents/{found[0]['id']}", {"observe": observe})
    effect = "runs every call; the ledger records what would have been stopped" if observe else "is fenced"
    print(f"{options.agent} now {effect}.")
    return 0
