"""Runs the TypeScript SDK's own tests against a real server, and its manual on the package that a clone makes."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import run
from tests.support.server import ROOT, environment, eventually

PACKAGE = ROOT / "client-ts"


@pytest.fixture(scope="module", autouse=True)
def _node_modules():
    if not run.has_node():
        pytest.skip("needs Node.js 22.18 or newer")
    run.install_node_modules()


def succeed(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("file", sorted(file.name for file in PACKAGE.glob("test/*.test.ts")))
def test_the_sdk(file, live, tmp_path):
    settings = {"ACRFENCE_URL": live.url, "ACRFENCE_ADMIN_TOKEN": live.new_tenant().admin_token}
    succeed(
        "node", "--test", "--test-reporter=spec", f"test/{file}", cwd=PACKAGE, ACRFENCE_SPOOL_DIR=tmp_path, **settings
    )


def test_the_frameworks_are_pinned_and_the_lock_file_names_no_registry():
    manifest = json.loads((PACKAGE / "package.json").read_text())
    assert "dependencies" not in manifest
    assert all(re.fullmatch(r"[\d.]+", version) for version in manifest["devDependencies"].values())
    assert '"resolved"' not in (PACKAGE / "package-lock.json").read_text()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A new project, which has installed what `npm pack` makes of a fresh clone, and nothing else."""
    clone, project = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("project")
    shutil.copytree(PACKAGE, clone / "client-ts", ignore=shutil.ignore_patterns("node_modules", "dist"))
    succeed("npm", "pack", "./client-ts", "--prefer-offline", cwd=clone)
    shutil.rmtree(clone / "client-ts")
    (project / "package.json").write_text('{"type": "module"}')
    succeed("npm", "install", "--no-audit", *clone.glob("*.tgz"), cwd=project)
    assert [each.name for each in project.glob("node_modules/[!.]*")] == ["acrfence"]
    return project


def program(page, uses, *, section="", then=""):
    """The page's snippets for one of the package's entry points, after what they call the reader's own."""
    sections = re.split(r"^## ", (ROOT / page).read_text(), flags=re.MULTILINE)
    adapter = re.compile(r'"acrfence/(\w+)"|$')
    wanted = (text for text in sections if (adapter.search(text)[1] or "") == section)
    snippets = [snippet for text in wanted for snippet in re.findall(r"```ts\n(.*?)```", text, re.DOTALL)]
    given = PACKAGE / "test" / "manual" / f"{section or 'core'}.ts"
    return "\n".join([f"import {{ {uses} }} from {json.dumps(str(given))};", *snippets, then])


def banked(project, world, name):
    settings = {"ACRFENCE_URL": world.url, "ACRFENCE_KEY": world.key, "ACRFENCE_SPOOL_DIR": world.spool}
    return re.findall(r"^bank: (.*)", succeed("node", name, cwd=project, **settings), re.MULTILINE)


def test_the_readme_pays_once_however_often_it_is_restored(project, world):
    (project / "readme.ts").write_text(program("client-ts/README.md", "bank, receipts, save"))
    assert banked(project, world, "readme.ts") == ["Bob 500", "1 receipt saved"]
    assert banked(project, world, "readme.ts") == ["1 receipt saved"]


REWIND = """
const config = { configurable: { thread_id: "readme" } };
await agent.invoke({ messages: "Pay Bob 500." }, config);
let start;
for await (const step of agent.graph.getStateHistory(config)) if (step.next.includes("model_request")) start = step;
await agent.invoke(null, start!.config);
"""


def test_the_manual_type_checks_and_does_what_it_says(project, world, tmp_path):
    folder = shutil.copytree(project, tmp_path / "project")
    for name in ("ai", "langchain", "@langchain", "zod", "@types"):
        (folder / "node_modules" / name).symlink_to(PACKAGE / "node_modules" / name)
    page = "docs/how-to/typescript.md"
    programs = {
        "core.ts": program(page, "bank, receipts, save"),
        "ai.ts": program(page, "model, regenerate, tools, userOf", section="ai", then="await regenerate(POST);"),
        "langchain.ts": program(page, "bank, model, tools", section="langchain").replace('"invoice-', '"chat-'),
        "first.ts": program("README.md", "model, tools", section="langchain", then=REWIND),
    }
    for name, text in programs.items():
        (folder / name).write_text(text)
    options = {"rewriteRelativeImportExtensions": False, "allowImportingTsExtensions": True}
    config = {"extends": str(PACKAGE / "tsconfig.json"), "compilerOptions": options, "include": ["*.ts"]}
    (folder / "tsconfig.json").write_text(json.dumps(config))
    succeed(PACKAGE / "node_modules" / ".bin" / "tsc", cwd=folder)

    with ThreadPoolExecutor() as pool:
        core = pool.submit(banked, folder, world, "core.ts")
        eventually(lambda: core.done() or world.reviews())
        for review in world.reviews():
            world.decide(review["id"], "approve")
    refund = "refund A-7 with a key and a signal"
    assert core.result() == ["Bob 500", "1 receipt saved", refund, "Carol 20", "Carol 20", "Dave 900"]
    assert banked(folder, world, "ai.ts") == ["Bob 500"]
    assert banked(folder, world, "langchain.ts") == ["Bob 500", "Fees 2", "Bob 500"]
    assert banked(folder, world, "first.ts") == ["Bob 500"]
