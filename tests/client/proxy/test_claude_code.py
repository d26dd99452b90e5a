"""The real Claude Code, with only its model scripted."""

import re
import secrets
import subprocess

import pytest

from tests.client.proxy.claude import Claude
from tests.client.proxy.rig import ACRFENCE, cited
from tests.support.server import environment, eventually

TASK = {"description": "pay", "prompt": "Pay.", "subagent_type": "general-purpose", "run_in_background": False}
# The `acrfence` command, but a busy machine does not make it skip a catch-up.
PATIENT = [
    ACRFENCE[0],
    "-c",
    "from acrfence import _cli, _protocol as p; p.catching_up._ANSWER_SECONDS = 60; raise SystemExit(_cli.main())",
]
SUBAGENT, END = [("Agent", TASK)], []


@pytest.fixture
def claude(tmp_path):
    with Claude(tmp_path / "claude") as running:
        yield running


def pay(to, tool="pay", **more):
    return (f"mcp__bank__{tool}", {"to": to, "amount": 500, "idempotency_key": secrets.token_hex(16), **more})


def paid(rig):
    return [call["arguments"]["to"] for call in rig.calls() if call["name"] != "look"]


def is_notice(shown):
    return "acrfence_repeat" in shown and "[ACRFence replay]" not in shown


def reviews(rig):
    return rig.admin.get("/reviews")["results"]


def fence(claude, rig, server, *, hooks=True):
    claude.serve([*PATIENT, "proxy", "--claude-code", "--", *server], rig.settings)
    if hooks:
        subprocess.run([*ACRFENCE, "claude-code", "install", "bank"], cwd=claude.project, env=environment(), check=True)


def test_without_the_fence_a_rewind_pays_twice(claude, rig):
    claude.serve(rig.bank, {})
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.say("Pay Bob.", [pay("Bob", "transfer")])
    claude.say("Pay Bob.", [pay("Bob", "transfer")], options=before)
    assert rig.paid() == ["Bob", "Bob"]


def test_one_approval_resumed_twice_runs_once(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.say("Pay Bob.", [pay("Bob")])
    claude.say("Pay Carol.", [pay("Carol")], options=before)
    held = claude.checkpoint()
    [review] = rig.admin.get("/reviews")["results"]
    rig.admin.decide({"review": review["id"]}, "approve").ok()
    claude.say("Approved.", [pay("Carol")], options=held)
    [again] = claude.say("Approved.", [pay("Carol")], options=[*held, "--fork-session"])
    assert (paid(rig), "[ACRFence replay]" in again) == (["Bob", "Carol"], True)


def test_a_value_set_back_after_a_fork_is_not_answered_with_the_old_success(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.say("Ship to Oak.", [pay("Oak")])

    def approve():
        [review] = rig.admin.get("/reviews")["results"]
        rig.admin.decide({"review": review["id"]}, "approve").ok()
        return [pay("Elm")]

    claude.say("Ship to Elm.", [pay("Elm")], approve, options=before)

    def insist():
        assert (is_notice(claude.model.seen[-1]), paid(rig)) == (True, ["Oak", "Elm"])
        return [pay("Oak", **cited(claude.model.seen[-1], "acrfence_repeat"))]

    claude.say("Ship to Oak.", [pay("Oak")], [pay("Oak")], insist)
    assert (paid(rig), [review["reason"] for review in reviews(rig)]) == (["Oak", "Elm", "Oak"], ["fork"])


def test_a_payment_made_as_the_program_was_killed_is_not_made_again(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    process = claude.start("Pay Bob.", [pay("Bob", do="hang")])
    try:
        eventually(rig.calls)
    finally:
        process.kill()
        process.wait()
    rig.release()
    eventually(lambda: rig.states() == ["committed"])
    assert is_notice(claude.say("Go on.", [pay("Bob", do="hang")])[-1])
    assert paid(rig) == ["Bob"]


def test_an_interrupted_call_is_in_doubt_and_is_no_rollback(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    claude.interrupt("Pay Bob.", [pay("Bob", do="hang")], once=lambda: eventually(rig.calls))
    claude.say("Pay Carol, and Bob after all.", [pay("Carol")], [pay("Bob", do="hang")])
    assert (paid(rig), [review["reason"] for review in rig.admin.get("/reviews")["results"]]) == (
        ["Bob", "Carol"],
        ["outcome_unknown"],
    )


def test_honest_work_is_never_held(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Pay twice, then two at once.", [pay("Bob")], [pay("Bob")], [pay("Carol"), pay("Dan")], [pay("Carol")])
    claude.say("Delegate twice.", SUBAGENT, [pay("Bob")], END, SUBAGENT, [pay("Bob")], END, [pay("Bob")])
    claude.say("/compact")
    claude.say("Again, in a copy.", [pay("Dan")], options=["--fork-session"])
    assert paid(rig) == ["Bob", "Bob", "Carol", "Dan", "Carol", "Bob", "Bob", "Bob", "Dan"]
    assert rig.admin.get("/reviews")["results"] == []
    assert len(rig.admin.get("/threads")["results"]) == 1


def test_work_beside_a_background_subagent_is_not_held_until_a_rewind_drops_its_report(claude, rig):
    def once(effects, calls):
        return lambda: eventually(lambda: rig.states() == ["committed"] * effects, 150) and calls

    fence(claude, rig, rig.puppet)
    claude.model.aside = [[pay("Bob")], once(2, [pay("Dan")])]
    launch = [("Agent", TASK | {"prompt": "Work aside.", "run_in_background": True})]
    claude.say("Delegate.", launch, once(1, [pay("Carol")]), END, [pay("Bob")])
    assert (paid(rig), rig.admin.get("/reviews")["results"]) == (["Bob", "Carol", "Dan", "Bob"], [])
    before_report = next(row["uuid"] for row in claude.rows() if row["type"] == "assistant" and "Done." in str(row))
    assert is_notice(claude.say("Pay.", [pay("Dan")], options=["--resume-session-at", before_report])[-1])


def test_a_rewind_past_a_subagent_and_then_a_compaction_hide_nothing(claude, rig):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.say("Delegate.", SUBAGENT, [pay("Bob")], END)
    claude.say("Never mind.", options=before)
    claude.say("/compact")
    assert is_notice(claude.say("Pay Bob.", [pay("Bob")])[-1])
    assert paid(rig) == ["Bob"]


def test_a_call_that_moves_to_the_background_is_no_rollback(claude, rig):
    def after_it_ends():
        rig.release()
        eventually(lambda: "<task-notification>" in str(claude.rows()))
        return [pay("Dan")]

    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.environment |= {"CLAUDE_AUTO_BACKGROUND_TASKS": "1", "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "2000"}
    seen = claude.say("Pay.", [pay("Bob", do="hang")], [pay("Carol")], after_it_ends, [pay("Bob", do="hang")])
    assert "moved to the background" in seen[0]
    assert (paid(rig), rig.admin.get("/reviews")["results"]) == (["Bob", "Carol", "Dan", "Bob"], [])
    assert "[ACRFence replay]" in claude.say("Pay.", [pay("Bob", do="hang")], options=before)[-1]


def test_after_an_edit_the_first_result_names_the_dropped_actions_once_and_without_results(claude, rig):
    look = [("mcp__bank__look", {"do": "echo"})]  # Its result is structured, so the note needs the hook.
    fence(claude, rig, rig.puppet)
    claude.say("Pay Alice.", [pay("Alice")])
    before = claude.checkpoint()
    claude.say("Pay Bob.", [pay("Bob", approval_token="tok_4f9a2c7e1b8d4e6fa0c3")], look)
    assert "[ACRFence rewind]" not in claude.model.prompt
    claude.say("Look.", look, look, options=before)
    claude.say("Look again.", look)
    [note] = re.findall(r"\[ACRFence rewind\].*?ends\]", claude.model.prompt)
    assert ("Bob" in note, "Alice" in note, "tok_4f9a2c7e" in claude.model.prompt) == (True, False, False)
    assert "Its result" not in note


@pytest.mark.parametrize("first", ["the same", "a read", "another"])
def test_a_regenerated_reply_is_caught_up_and_a_model_that_overlooks_the_note_repeats_nothing(claude, rig, first):
    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    before = claude.checkpoint()
    claude.say("Pay all three.", [pay("Ann")], [pay("Bob")])
    call = {"the same": pay("Ann"), "a read": ("mcp__bank__look", {"do": "echo"}), "another": pay("Carol")}[first]
    opening, _, again = claude.say("Pay all three.", [call], [pay("Carol")], [pay("Bob")], options=before)
    assert (paid(rig), is_notice(again)) == (["Ann", "Bob", "Carol"], True)
    assert [review["state"] for review in reviews(rig)] == ["closed"] * (first == "another")
    assert ("[ACRFence replay]" in opening, "make it again" in opening) == (first == "the same", first == "another")
    assert "Its result" in claude.model.prompt


@pytest.mark.parametrize("asked_for", ["in the same prompt", "in an edit", "after a catch-up"])
def test_a_rewind_does_not_give_a_plain_token_back(claude, rig, asked_for):
    def delete(customer):
        return [("mcp__bank__pay", {"to": customer, "token": "tok_4f9a2c7e1b8d4e6fa0c3"})]

    fence(claude, rig, rig.puppet)
    claude.say("Hello.")
    rewind = claude.checkpoint()
    claude.say("Delete her.", delete("Alice"))
    if asked_for == "after a catch-up":
        claude.say("Delete her.", [("mcp__bank__look", {})], options=rewind)
        rewind = []
    prompt = "Delete her." if asked_for == "in the same prompt" else "Delete Carol."
    seen = claude.say(prompt, delete("Carol"), delete("Carol"), options=rewind)
    assert (paid(rig), ["already spent" in each for each in seen]) == (["Alice"], [True, True])


def test_nothing_runs_without_the_hook_or_when_it_cannot_start(claude, rig):
    fence(claude, rig, rig.puppet, hooks=False)
    assert "acrfence claude-code install" in claude.say("Pay Bob.", [pay("Bob")])[-1]
    fence(claude, rig, rig.puppet)
    claude.serve(rig.puppet, {})  # With no proxy either, only the hook's failure can stop the call.
    settings = claude.project / ".claude" / "settings.local.json"
    settings.write_text(settings.read_text().replace(ACRFENCE[0], str(claude.home / "removed-python")))
    assert "removed-python" in claude.say("Pay Bob.", [pay("Bob")])[-1]
    assert paid(rig) == []
