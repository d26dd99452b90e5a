"""Runs the official MCP conformance suite against a server, direct and through the proxy, and compares every check.

Needs Node 22, a running server that has the suite's fixtures, and ACRFENCE_URL and ACRFENCE_KEY.
"""

import argparse
import json
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"

Checks = Counter[tuple[str, str, str]]


def checks(url: str, selection: list[str]) -> Checks:
    """How often each check of each scenario had each status. Those that only log the traffic are left out."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["npx", "--yes", SUITE, "server", "--url", url, *selection, "--output-dir", folder]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        found = Counter(
            (re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name), check["id"], check["status"])
            for file in Path(folder).glob("*/checks.json")
            for check in json.loads(file.read_text())
            if check["status"] != "INFO"
        )
    if not found:
        raise SystemExit(f"The suite ran no checks.\n{run.stdout}{run.stderr}")
    return found


def checks_through_proxy(url: str, selection: list[str]) -> Checks:
    thread = f"conformance-{secrets.token_hex(4)}"
    command = [sys.executable, "-m", "acrfence", "proxy", "--listen", "0", "--thread", thread, "--url", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            first = proxy.stderr.readline() if proxy.stderr else ""
            if not (address := re.search(r"Listening at (\S+)", first)):
                raise SystemExit(first)
            threading.Thread(target=sys.stderr.writelines, args=(proxy.stderr,), daemon=True).start()
            return checks(address[1], selection)
        finally:
            proxy.terminate()


def compare(url: str, revision: str) -> tuple[Checks, Checks]:
    """Scenarios make the same calls, which the fence rightly stops. One that differs gets a thread of its own."""
    direct, proxied = (run(url, ["--requirements", revision]) for run in (checks, checks_through_proxy))
    for scenario in sorted({key[0] for key in (direct - proxied) + (proxied - direct)}):
        print(f"{revision} on its own thread: {scenario}")
        proxied = Counter({key: count for key, count in proxied.items() if key[0] != scenario})
        proxied += checks_through_proxy(url, ["--scenario", scenario, "--spec-version", revision])
    return direct, proxied


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the server's endpoint")
    parser.add_argument("revisions", nargs="*", default=["2025-11-25", "2026-07-28"])
    options = parser.parse_args()
    same = True
    for revision in options.revisions:
        direct, proxied = compare(options.url, revision)
        for name, own, other in (("direct", direct, proxied), ("proxied", proxied, direct)):
            statuses = Counter(status for _, _, status in own.elements())
            print(f"{revision} {name}: {len({key[0] for key in own})} scenarios, {dict(sorted(statuses.items()))}")
            for key in sorted(own - other):
                print(f"  only {name}:", *key)
        same = same and direct == proxied
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
