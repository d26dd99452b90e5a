#!/usr/bin/env python3
"""Runs ACRFence from a checkout, on a machine that has only Python.

    python3 run.py up        the service; any other acrfence-server command works too
    python3 run.py test      the tests; further arguments go to pytest
    python3 run.py lint      ruff, mypy and import-linter; with Node.js 22, also tsc and Biome

The first use installs the pins in requirements/ into .venv, with both distributions linked to this checkout.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
TYPESCRIPT = ROOT / "client-ts"

# Each worker has a Postgres and a server of its own. Much of a test is waiting, so three suit even two cores.
# By default xdist would leave the files with the fewest tests to the end, and those are the slowest.
PARALLEL = ["--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder"]
LINTERS = [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]]


def install(pins: Path) -> None:
    """Does nothing if these pins, and both project files, are as they were when it last ran."""
    sources = [pins, ROOT / "pyproject.toml", ROOT / "client" / "pyproject.toml"]
    digest = hashlib.sha256(bytes(ROOT) + b"".join(source.read_bytes() for source in sources)).hexdigest()
    stamp = VENV / f"installed-{pins.stem}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {pins.relative_to(ROOT)} into {VENV}", file=sys.stderr)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    steps = []
    # The tests need uv anyway, and it installs their many packages far sooner.
    if uv := re.search(r"^uv==\S+", pins.read_text(), re.MULTILINE):
        steps.append([*pip, uv[0]])
        pip = [str(PYTHON), "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", str(PYTHON)]
    steps += [[*pip, "-r", str(pins)], [*pip, "-e", str(ROOT), "-e", str(ROOT / "client")]]
    if not (VENV / "bin" / "pip").exists():
        steps.insert(0, [sys.executable, "-m", "venv", str(VENV)])
    for step in steps:
        # Standard output is the command's own: `tenant create` prints JSON there.
        if subprocess.run(step, stdout=sys.stderr, check=False).returncode:
            sys.exit(f"The installation failed at: {' '.join(step)}")
    stamp.write_text(digest)


def has_node() -> bool:
    """Whether there is a Node.js that runs TypeScript files, as the tests of client-ts need."""
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    version = subprocess.run(["node", "--version"], capture_output=True, text=True, check=False).stdout
    return [int(part) for part in re.findall(r"\d+", version)] >= [22, 18]


def install_node_modules() -> None:
    """Does nothing if the lock file of client-ts is as it was when it last ran."""
    digest = hashlib.sha256((TYPESCRIPT / "package-lock.json").read_bytes()).hexdigest()
    stamp = TYPESCRIPT / "node_modules" / ".installed"
    if not (stamp.exists() and stamp.read_text() == digest):
        command = ["npm", "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=TYPESCRIPT, stdout=sys.stderr, check=True)
        stamp.write_text(digest)


def lint() -> int:
    statuses = [subprocess.run(linter, cwd=ROOT, check=False).returncode for linter in LINTERS]
    if has_node():
        install_node_modules()
        statuses.append(subprocess.run(["npm", "run", "--silent", "lint"], cwd=TYPESCRIPT, check=False).returncode)
    else:
        print("client-ts was not checked: it needs Node.js 22.18 or newer.", file=sys.stderr)
        statuses.append(int(os.environ.get("CI") == "true"))
    return max(map(abs, statuses))


def test(arguments: list[str]) -> int:
    # The tests start many processes, and each would compile every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    options = [] if "--whole-machine" in arguments else PARALLEL
    return abs(subprocess.run([str(PYTHON), "-m", "pytest", *options, *arguments], cwd=ROOT, check=False).returncode)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ACRFence needs Python 3.11 or newer.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    install(ROOT / "requirements" / ("dev.txt" if command in ("test", "lint") else "server.txt"))
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if command == "lint":
        return lint()
    if command == "test":
        return test(arguments)
    os.execv(PYTHON, [str(PYTHON), str(ROOT / "manage.py"), command, *arguments])


if __name__ == "__main__":
    sys.exit(main())
