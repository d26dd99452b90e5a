#!/usr/bin/env python3
"""Writes the pins in this folder from both pyproject.toml files. It needs uv on the PATH.

Pins that still fit are kept. Arguments go to `uv pip compile`, as in `--upgrade` or `--upgrade-package django`.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent


def wanted() -> dict[str, list[str]]:
    """For each file of pins, the requirements that it must satisfy."""
    server, client = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "client"))
    groups = server["dependency-groups"]
    running = [
        *server["project"]["dependencies"],
        *(line for extra in server["project"]["optional-dependencies"].values() for line in extra),
        *client["project"]["dependencies"],
    ]
    development = [*running, *groups.pop("test"), *groups.pop("lint")]
    # Each further group is an environment of its own, such as a framework that conflicts with the rest.
    return {"dev": development, "server": running, **groups}


def main() -> None:
    options = ["--quiet", "--universal", "--python-version=3.11", "--no-annotate"]
    options += ["--custom-compile-command=python requirements/generate.py", *sys.argv[1:]]
    for name, requirements in wanted().items():
        # What is deployed is what was tested, and the benchmark is installed beside the tests.
        same = ["--constraint", str(FOLDER / "dev.txt")] if name in ("server", "bench") else []
        command = ["uv", "pip", "compile", "-", "--output-file", str(FOLDER / f"{name}.txt"), *options, *same]
        subprocess.run(command, input="\n".join(requirements), text=True, check=True)


if __name__ == "__main__":
    main()
