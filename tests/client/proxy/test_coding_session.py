"""Ordinary work on the public filesystem, git and memory servers, with the plain proxy and without it."""

import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from mcp import Client, StdioServerParameters

from tests.client.proxy.rig import cited, said

pytestmark = pytest.mark.anyio

# The client, its proxies and the servers start again before this call, a checkout of a branch that was used earlier.
RESTART = 25


def session(repo):
    """Each call as (server, tool, arguments). Many repeat an earlier one on purpose, and five are mistakes."""

    def write(name, content):
        return "files", "write_file", {"path": f"{repo}/{name}", "content": content}

    def edit(name, old, new):
        return "files", "edit_file", {"path": f"{repo}/{name}", "edits": [{"oldText": old, "newText": new}]}

    def move(old, new):
        return "files", "move_file", {"source": f"{repo}/{old}", "destination": f"{repo}/{new}"}

    def git(tool, **arguments):
        return "git", f"git_{tool}", {"repo_path": str(repo), **arguments}

    def commit(message):
        return git("add", files=["."]), git("commit", message=message)

    def observe(text):
        return "memory", "add_observations", {"observations": [{"entityName": "app", "contents": [text]}]}

    def forget(text):
        return "memory", "delete_observations", {"deletions": [{"entityName": "app", "observations": [text]}]}

    debug_on = edit("src/app.py", "DEBUG = False", "DEBUG = True")
    debug_off = edit("src/app.py", "DEBUG = True", "DEBUG = False")
    return [
        git("status"),
        write("src/app.py", "DEBUG = False\nRETRIES = 1\n"),  # The folder is still missing.
        ("files", "create_directory", {"path": f"{repo}/src"}),
        write("src/app.py", "DEBUG = False\nRETRIES = 1\n"),
        observe("tests fail"),  # So is the entity.
        ("memory", "create_entities", {"entities": [{"name": "app", "entityType": "project", "observations": []}]}),
        observe("tests fail"),
        *commit("Add the app"),
        git("checkout", branch_name="fix"),  # So is the branch.
        git("create_branch", branch_name="fix"),
        git("checkout", branch_name="fix"),
        debug_off,  # It is off already.
        debug_on,
        ("files", "read_text_file", {"path": f"{repo}/src/app.py"}),
        edit("src/app.py", "RETRIES = 1", "RETRIES = 3"),
        debug_off,
        git("diff_unstaged"),
        *commit("Fix the tests"),
        forget("tests fail"),
        git("checkout", branch_name="main"),
        write("NOTES.md", "To do: review the fix.\n"),
        *commit("Update the notes"),
        git("checkout", branch_name="fix"),
        observe("tests fail"),
        debug_on,
        edit("src/app.py", "RETRIES = 3", "RETRIES = 5"),
        debug_off,
        *commit("Fix the tests"),
        debug_on,
        move("src/app.py", "lib/app.py"),  # There is no such folder.
        move("src/app.py", "src/main.py"),
        move("src/main.py", "src/app.py"),
        git("add", files=["."]),
        git("reset"),
        debug_off,
        write("VERSION", "1\n"),
        write("VERSION", "2\n"),
        write("VERSION", "1\n"),
        *commit("Fix the tests again"),
        forget("tests fail"),
        observe("tests fail"),
        forget("tests fail"),
        observe("tests pass"),
        git("checkout", branch_name="main"),
        write("NOTES.md", "Done: review the fix.\n"),
        *commit("Update the notes"),
        git("checkout", branch_name="fix"),
        git("log"),
    ]


def run_git(repo, *arguments):
    return subprocess.run(["git", *arguments], cwd=repo, check=True, capture_output=True, text=True).stdout


def new_repo(repo):
    repo.mkdir(parents=True)
    run_git(repo, "init", "--initial-branch=main")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run_git(repo, *identity, "commit", "--allow-empty", "--message=Begin")
    return repo


async def call_and_insist(client, tool, arguments):
    """The results that a model gets if it means the call, and so makes it again with a notice's value."""
    first = await client.call_tool(tool, arguments)
    if first.is_error and "acrfence_repeat" in (notice := first.content[-1].text):
        return [first, await client.call_tool(tool, arguments | cited(notice, "acrfence_repeat"))]
    return [first]


async def work(folder, npm_servers, start):
    """Play the session as a model that follows the notices. Returns what it left behind, and the fence's verdicts."""
    repo, memory = new_repo(folder / "repo"), folder / "memory.jsonl"
    commands = {
        "files": [str(npm_servers / "mcp-server-filesystem"), str(repo)],
        "git": [sys.executable, "-m", "mcp_server_git", "--repository", str(repo)],
        "memory": ["env", f"MEMORY_FILE_PATH={memory}", str(npm_servers / "mcp-server-memory")],
    }
    errors, verdicts = [], Counter()
    calls = list(enumerate(session(repo)))
    for part in (calls[:RESTART], calls[RESTART:]):
        async with AsyncExitStack() as stack:
            clients = {name: await stack.enter_async_context(Client(start(words))) for name, words in commands.items()}
            for number, (server, tool, arguments) in part:
                results = await call_and_insist(clients[server], tool, arguments)
                errors += [number] * results[-1].is_error
                verdicts.update(said(result) for result in results if "acrfence/answer" in (result.meta or {}))
    files = (path for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts)
    left = {
        "files": {str(path.relative_to(repo)): path.read_text() for path in files},
        "commits": {branch: run_git(repo, "log", "--format=%T %s", branch).splitlines() for branch in ("main", "fix")},
        "status": run_git(repo, "status", "--short", "--branch"),
        "memory": memory.read_text(),
        "errors": errors,
    }
    return left, verdicts


async def test_a_coding_session_with_a_restart_ends_as_it_does_without_the_proxy(rig, npm_servers, tmp_path):
    def direct(words):
        return StdioServerParameters(command=words[0], args=words[1:])

    expected, _ = await work(tmp_path / "direct", npm_servers, direct)
    assert (expected["status"], [len(log) for log in expected["commits"].values()]) == ("## fix\n", [4, 5])
    assert len(expected["errors"]) == 5

    left, verdicts = await work(tmp_path / "fenced", npm_servers, lambda words: rig.stdio("--", *words))
    assert left == expected, verdicts
    assert rig.admin.get("/reviews")["results"] == []
    assert (len(session("")), verdicts) == (54, {"execute new": 50, "confirm repeat": 15})


async def test_after_a_restart_a_checkout_is_not_faked(rig, tmp_path):
    repo, verdicts = new_repo(tmp_path / "repo"), []
    run_git(repo, "branch", "feature")
    for branches in (["feature", "main"], ["feature"]):
        async with Client(rig.stdio("--", sys.executable, "-m", "mcp_server_git")) as client:
            for branch in branches:
                arguments = {"repo_path": str(repo), "branch_name": branch}
                verdicts += map(said, await call_and_insist(client, "git_checkout", arguments))
    assert verdicts == ["execute new", "execute new", "confirm repeat", "execute new"]
    assert run_git(repo, "branch", "--show-current") == "feature\n"


async def test_a_typo_in_an_edit_holds_no_later_edit_even_if_it_speaks_of_a_timeout(rig, npm_servers, tmp_path):
    file, verdicts = tmp_path / "app.py", []
    file.write_text("DEBUG = False\nTIMEOUT = 30\n")
    edits = [("TIMEOUT=30", "TIMEOUT = 60"), ("TIMEOUT = 30", "TIMEOUT = 60"), ("DEBUG = False", "DEBUG = True")]
    async with Client(rig.stdio("--", str(npm_servers / "mcp-server-filesystem"), str(tmp_path))) as client:
        for old, new in edits:
            arguments = {"path": str(file), "edits": [{"oldText": old, "newText": new}]}
            verdicts.append([said(result) for result in await call_and_insist(client, "edit_file", arguments)])
    assert verdicts[:2] == [["execute new"]] * 2
    assert (file.read_text(), rig.admin.get("/reviews")["results"]) == ("DEBUG = True\nTIMEOUT = 60\n", [])
