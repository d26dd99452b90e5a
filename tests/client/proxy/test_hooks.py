"""`acrfence claude-code`, without the program."""

import io
import json
import secrets
import sys

import pytest

from acrfence._claude import hook, hook_files
from acrfence._cli import main


def test_install_keeps_what_is_there_and_can_be_run_again(tmp_path):
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
    real, link = tmp_path / "dotfiles.json", tmp_path / "settings.json"
    real.write_text(json.dumps({"model": "größer", "hooks": {"PreToolUse": [theirs], "Stop": [theirs]}}))
    real.chmod(0o640)
    link.symlink_to(real)
    for servers in (["bank"], ["bank", "mail.v2"]):
        assert main(["claude-code", "install", *servers, "--settings", str(link)]) == 0
    settings = json.loads(real.read_text())
    assert (settings["model"], settings["hooks"]["Stop"], real.stat().st_mode & 0o777) == ("größer", [theirs], 0o640)
    first, *ours = settings["hooks"]["PreToolUse"]
    assert (first, [group["matcher"] for group in ours]) == (theirs, ["^mcp__bank__.*", "^mcp__mail_v2__.*"])


def test_install_needs_no_shell_and_replaces_the_shell_line_of_an_earlier_install(tmp_path):
    old = {"type": "command", "command": "/old/python -P -m acrfence claude-code hook || exit 2", "timeout": 90}
    file = tmp_path / "settings.json"
    file.write_text(json.dumps({"hooks": {"PreToolUse": [{"matcher": "^mcp__bank__.*", "hooks": [old]}]}}))
    assert main(["claude-code", "install", "bank", "--settings", str(file)]) == 0
    [group] = json.loads(file.read_text())["hooks"]["PreToolUse"]
    words = ["-P", "-m", "acrfence", "claude-code", "hook"]
    assert group["hooks"] == [old | {"command": sys.executable, "args": words, "onFailure": "block"}]


@pytest.mark.parametrize("text", ["{ // mine", "[]", '{"hooks": []}', '{"hooks": {"PostToolUse": {}}}'])
def test_install_leaves_a_file_that_it_does_not_understand(tmp_path, capsys, text):
    file = tmp_path / "settings.json"
    file.write_text(text)
    assert main(["claude-code", "install", "bank", "--settings", str(file)]) == 1
    assert (file.read_text(), "Nothing was changed" in capsys.readouterr().err) == (text, True)


@pytest.fixture
def run_hook(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(hook, "_ROW_SECONDS", 0)

    def run(rows, event=None, tool_use="now"):
        transcript = tmp_path / "session.jsonl"
        transcript.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"half')
        usual = {"hook_event_name": "PreToolUse", "transcript_path": str(transcript), "tool_use_id": tool_use}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(event or json.dumps(usual).encode())))
        return main(["claude-code", "hook"])

    return run


def use(name, parent, message):
    content = [{"type": "tool_use", "id": name, "name": "mcp__bank__pay"}]
    return {"uuid": name, "parentUuid": parent, "type": "assistant", "message": {"id": message, "content": content}}


def result(name, thread="claude-code/a", replaces=()):
    answer = {"receipt": f"receipt-{name}", "effect": f"effect-{name}", "thread": thread, "replaces": list(replaces)}
    message = {"content": [{"type": "tool_result", "tool_use_id": name}]}
    row = {"uuid": f"{name}-result", "parentUuid": name, "type": "user", "message": message, "toolUseResult": ""}
    return row | {"mcpMeta": {"_meta": {"acrfence/answer": answer}}}


def prompt(name, parent, text="Go on."):
    return {"uuid": name, "parentUuid": parent, "type": "user", "message": {"content": text}}


def left(tool_use="now"):
    return hook_files.position(tool_use, "claude-code")


def held():
    return sorted(left().receipts)


@pytest.mark.parametrize("event", [b"not json", b"[]", b'{"hook_event_name": "PreToolUse"}', None])
def test_a_hook_that_cannot_find_the_position_blocks_the_call(run_hook, capsys, event):
    assert run_hook([use("another", None, "m1")], event) == 2
    assert "no call may run" in capsys.readouterr().err


@pytest.mark.parametrize(("resumed_at", "receipts"), [("b-result", "ab"), ("a-result", "a"), ("b", "")])
def test_a_rewind_into_parallel_calls_keeps_only_the_results_before_it(run_hook, resumed_at, receipts):
    assert (
        run_hook([use("a", None, "m1"), use("b", "a", "m1"), result("a"), result("b"), use("now", resumed_at, "m2")])
        == 0
    )
    assert held() == [f"receipt-{name}" for name in receipts]


MOVED = [{"type": "text", "text": "It was moved to the background as task k1 and keeps running"}]


@pytest.mark.parametrize(
    ("shown", "status", "listed"),
    [
        ("moved", "completed", "seen"),
        ("moved", None, "unfinished"),
        ("moved", "failed", "failed"),
        ("interrupted", None, "unfinished"),
    ],
)
def test_a_call_without_meta_is_listed_by_how_the_model_saw_it_end(run_hook, shown, status, listed):
    assert run_hook([use("a", None, "m1")], tool_use="a") == 0
    row = result("a") | {"toolUseResult": MOVED if shown == "moved" else "Interrupted", "mcpMeta": {}}
    row["message"]["content"][0]["is_error"] = shown == "interrupted"
    after = prompt("after", "a-result", f"<task-id>k1</task-id><status>{status}</status>" if status else "Go on.")
    assert run_hook([use("a", None, "m1"), row, after, use("now", "after", "m2")]) == 0
    lists = {name: left().view[name] for name in ("seen", "failed", "unfinished") if left().view[name]}
    assert (lists, held()) == ({listed: [left("a").view["mark"]]}, [])
    assert left().path == [*[("a", "meanwhile")] * (shown == "moved" and not status), ("now", "now")]


def test_an_interrupted_call_is_listed_though_a_parallel_one_returned_after_it(run_hook):
    interrupted = result("a") | {"mcpMeta": {}}
    interrupted["message"]["content"][0]["is_error"] = True
    assert (
        run_hook([use("a", None, "m1"), use("b", "a", "m1"), interrupted, result("b"), use("now", "b-result", "m2")])
        == 0
    )
    assert (len(left().view["unfinished"]), held()) == (1, ["receipt-b"])


@pytest.mark.parametrize(("preserved", "hidden"), [([], ["effect-b"]), (["b", "b-result"], [])])
def test_a_compaction_hides_this_requests_calls_and_no_earlier_ones(run_hook, preserved, hidden):
    first = [prompt("p1", None), use("a", "p1", "m1"), result("a")]
    second = [prompt("p2", "a-result"), use("b", "p2", "m2"), result("b")]
    compaction = {"uuid": "c", "subtype": "compact_boundary", "logicalParentUuid": "b-result"}
    compaction["compactMetadata"] = {"preservedMessages": {"uuids": preserved}}
    assert run_hook([*first, *second, compaction, use("now", "c", "m3")]) == 0
    assert (left().view["hidden"], held(), len(left().requests)) == (hidden, ["receipt-a", "receipt-b"], 1)


@pytest.mark.parametrize("shown", ["in the result", "by the hook", None])
def test_a_notes_receipt_is_kept_only_if_the_model_was_shown_all_of_it(run_hook, shown):
    note = {"told": ["e1"], "last_line": "[the end]", "effects": ["e1"]}
    note |= {"receipt": "caught-up", "thread": "claude-code/a", "replaces": []}
    row = result("a") | {"mcpMeta": {"_meta": {"acrfence/note": note}}}
    row["message"]["content"][0]["content"] = "[the end]" if shown == "in the result" else "[cut"
    context = {"type": "hook_additional_context", "content": ["[the end]" if shown == "by the hook" else ""]}
    added = {"uuid": "added", "parentUuid": "a-result", "type": "attachment", "attachment": context}
    assert run_hook([use("a", None, "m1"), row, added, use("now", "added", "m2")]) == 0
    expected = (["caught-up"], ["e1"], ["e1"]) if shown else ([], [], [])
    assert (held(), left().told, left().view["hidden"]) == expected


def test_a_request_is_named_by_the_users_words_on_its_branch_and_not_by_ids(run_hook):
    def name(*texts):
        ids = [secrets.token_hex(4) for _ in texts]
        rows = [
            {"uuid": uuid, "parentUuid": parent, "type": "user", "message": {"content": text}}
            for uuid, parent, text in zip(ids, [None, *ids], texts, strict=False)
        ]
        assert run_hook([*rows, use("now", ids[-1], "m1")]) == 0
        return left().requests[0]

    assert name("yes") == name("yes") == name("yes", "<task-id>k1</task-id><status>completed</status>")
    assert len({name("yes"), name("no"), name("yes", "yes")}) == 3


def test_an_answered_call_with_the_same_id_is_not_taken_for_this_one(run_hook):
    assert run_hook([use("now", None, "m1"), result("now")]) == 2


def test_a_proxy_gets_only_the_newest_receipts_of_its_own_threads(run_hook):
    rows = [use("a", None, "m1"), result("a"), use("b", "a-result", "m2"), result("b", replaces=["receipt-a"])]
    assert run_hook([*rows, use("c", "b-result", "m3"), result("c", "mail/a"), use("now", "c-result", "m4")]) == 0
    assert held() == ["receipt-b"]
