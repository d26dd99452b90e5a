"""Both distributions, installed far from the checkout, with nothing but what they declare."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support.server import ROOT, is_setting

OUTSIDE = {name: value for name, value in os.environ.items() if not is_setting(name) and not name.startswith("PYTHON")}
PACKAGES = {"acrfence_site": "", "console": "", "fence": "", "acrfence": "client"}


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=OUTSIDE, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(venv, *requirements):
    if not venv.exists():
        call(find_uv_bin(), "venv", "--python", sys.executable, venv, cwd=venv.parent)
    options = ["--python", venv / "bin" / "python", "--constraint", ROOT / "requirements" / "dev.txt"]
    call(find_uv_bin(), "pip", "install", *options, *requirements, cwd=venv.parent)


def importable(venv):
    script = f"import importlib.util as u; print(*(name for name in {[*PACKAGES, 'django']} if u.find_spec(name)))"
    return set(call(venv / "bin" / "python", "-c", script, cwd=venv).split())


def installed_files(venv):
    (site,) = venv.glob("lib/*/site-packages")
    files = (path for name in PACKAGES for path in (site / name).rglob("*") if "__pycache__" not in path.parts)
    entry_points = site.glob("acrfence*.dist-info/entry_points.txt")
    return {str(path.relative_to(site)): path.read_bytes() for path in (*files, *entry_points) if path.is_file()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's packages as a git repository, so that changes not yet committed are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for folder in ("acrfence_site", "console", "fence", "client"):
        shutil.copytree(
            ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
        )
    shutil.copy(ROOT / "pyproject.toml", copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=copy"]):
        call("git", *identity, *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for project in (repository, repository / "client"):
        call(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, project, cwd=folder)
    return next(folder.glob("acrfence_server-*.whl")), next(folder.glob("acrfence-*.whl"))


@pytest.fixture(scope="module")
def from_wheels(wheels, tmp_path_factory):
    venv = tmp_path_factory.mktemp("from-wheels") / "venv"
    install(venv, wheels[0])
    assert "acrfence" not in importable(venv)
    install(venv, wheels[1])
    return venv


def test_the_wheels_hold_every_file_of_the_packages(repository, wheels):
    shipped = {name for wheel in wheels for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = call("git", "ls-files", *(os.path.join(at, name) for name, at in PACKAGES.items()), cwd=repository)
    assert shipped == {line.removeprefix("client/") for line in tracked.splitlines()}


def test_the_demo_runs_from_the_wheels(from_wheels, tmp_path):
    assert "fence" in call(from_wheels / "bin" / "acrfence-server", "demo", cwd=tmp_path)
    assert os.listdir(tmp_path) == []


def test_the_kit_runs_the_examples_tests_the_manuals_and_the_wiring_mistakes_from_the_wheels(wheels, tmp_path):
    venv, project = tmp_path / "venv", tmp_path / "project"
    install(venv, wheels[0], f"{wheels[1]}[langgraph]", "pytest")
    shutil.copytree(ROOT / "examples", project, ignore=shutil.ignore_patterns("__pycache__"))
    examples = [path.relative_to(project) for path in project.rglob("test_*.py")]
    shutil.copy(Path(__file__).with_name("wiring_cases.py"), project / "test_wiring.py")
    manual = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/testing.md").read_text(), re.DOTALL)
    (project / "test_manual.py").write_text("\n".join(manual))
    output = call(venv / "bin" / "pytest", "-rp", cwd=project)
    passed = set(re.findall(r"^PASSED ([^:]+)::", output, re.MULTILINE))
    assert passed == {"test_wiring.py", "test_manual.py", *map(str, examples)}, output


def test_a_git_url_installs_the_same_and_the_client_brings_no_server(repository, from_wheels, tmp_path):
    venv = tmp_path / "venv"
    install(venv, f"git+{repository.as_uri()}#subdirectory=client")
    assert importable(venv) == {"acrfence"}
    assert "enroll" in call(venv / "bin" / "acrfence", "--help", cwd=tmp_path)
    install(venv, f"git+{repository.as_uri()}")
    assert "demo" in call(venv / "bin" / "acrfence-server", "--help", cwd=tmp_path)
    assert installed_files(venv) == installed_files(from_wheels)


def test_the_pins_satisfy_the_project_files_and_name_no_index():
    for name, requirements in runpy.run_path(str(ROOT / "requirements" / "generate.py"))["wanted"]().items():
        text = (ROOT / "requirements" / f"{name}.txt").read_text()
        assert "://" not in text
        pins = [Requirement(line) for line in text.splitlines() if line.strip() and not line.strip().startswith("#")]
        versions = [(canonicalize_name(pin.name), next(iter(pin.specifier)).version) for pin in pins]
        for wanted in map(Requirement, requirements):
            fitting = [
                v for package, v in versions if package == canonicalize_name(wanted.name) and v in wanted.specifier
            ]
            assert fitting, f"{name}.txt has no pin for {wanted}: run requirements/generate.py"
