"""Frameworks whose pins conflict with the server's are tested in environments of their own, against the live server."""

import hashlib
import os
import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.server import ROOT, environment


def python_with(group, cache):
    """Built once for each set of pins, and kept in pytest's cache."""
    pins = ROOT / "requirements" / f"{group}.txt"
    folder = cache.mkdir(f"{group}-{hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]}")
    python, built = folder / "env" / "bin" / "python", folder / "built"
    if not built.exists():
        for command in (["venv", "--clear", "-p", sys.executable, folder / "env"], ["pip", "sync", "-p", python, pins]):
            done = subprocess.run([find_uv_bin(), *command], capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, done.stderr
        built.touch()
    return python


@pytest.mark.parametrize("group", ["adk", "crewai", "deepagents", "recipe"])
def test_the_framework_passes_its_cases(group, tenant, tmp_path, pytestconfig):
    here = ROOT / "tests" / "client" / "adapters"
    options = ["-q", "-p", "no:cacheprovider", "--confcutdir", here, "--basetemp", tmp_path / "cases"]
    variables = environment(OUTER_FENCE_URL=tenant[0], OUTER_FENCE_TOKEN=tenant[1], HOME=tmp_path)
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [python_with(group, pytestconfig.cache), "-m", "pytest", *options, here / f"{group}_cases.py"]
    done = subprocess.run(
        list(map(os.fspath, command)),
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search(r"\d+ (skipped|xfailed)", done.stdout), done.stdout
