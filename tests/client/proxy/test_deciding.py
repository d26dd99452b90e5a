"""What a model and a client can and cannot get from the fence through the proxy."""

import jsonschema

from tests.client.proxy.rig import SESSIONLESS, cited, said, text_of
from tests.support.server import eventually

BOB, CAROL = {"to": "Bob", "amount": 500}, {"to": "Carol", "amount": 20}


def at(*results, path=()):
    receipts = [result["_meta"]["acrfence/answer"]["receipt"] for result in results]
    steps = [{"turn": turn, "call": call} for turn, call in path]
    return {"acrfence/position": {"receipts": receipts, "complete": True, "path": steps}}


def test_an_idempotent_hint_lets_a_value_be_set_back_unless_hints_are_distrusted(rig):
    for options, last in (((), "execute new"), (("--distrust-hints",), "confirm repeat")):
        wire, meta = rig.wire(*options), {"acrfence/thread": last}
        assert [said(wire.call("put", {"to": to}, _meta=meta)) for to in ("on", "off", "on")][-1] == last


def test_under_forks_caller_the_client_forks_in_its_users_name_and_the_model_cannot(rig):
    rig.admin.policy(pay={"forks": "caller"})
    wire = rig.wire()
    wire.call("pay", BOB, _meta=at())
    held = wire.call("pay", CAROL, _meta=at())
    answer = held["_meta"]["acrfence/answer"]
    assert answer["caller_may_fork"] and answer["for_user"] in text_of(held)
    assert "acrfence_fork" not in text_of(held)
    fork = {"review": answer["review"], "by": "user-17"}
    assert said(wire.call("pay", CAROL | {"acrfence_fork": answer["review"]}, _meta=at())) == "hold fork"
    assert said(wire.call("pay", {"to": "Dan", "amount": 1}, _meta=at() | {"acrfence/fork": fork})) == "hold fork"
    assert said(wire.call("pay", CAROL, _meta=at() | {"acrfence/fork": True})) == "error invalid_arguments"
    assert said(wire.call("pay", CAROL, _meta=at() | {"acrfence/fork": fork})) == "execute approved"
    assert "user-17" in str(rig.admin.entries())


def test_a_reviewers_message_reaches_the_model_with_the_denial(rig):
    rig.admin.policy(pay={"approval": "always"})
    wire = rig.wire()
    rig.admin.decide(wire.call("pay", BOB)["_meta"]["acrfence/answer"], "deny", message="Ask for an invoice.").ok()
    denied = wire.call("pay", BOB)
    assert (said(denied), text_of(denied).count("Ask for an invoice.")) == ("block denied", 1)
    assert denied["_meta"]["acrfence/answer"]["denial_message"] == "Ask for an invoice."


def test_citations_are_valid_under_every_listed_schema_and_open_schemas_are_untouched(rig):
    wire = rig.wire()
    schemas = {tool["name"]: tool["inputSchema"] for tool in wire.ask("tools/list", cursor="more")["result"]["tools"]}
    jsonschema.validate({"to": "Bob", "acrfence_repeat": "r", "acrfence_fork": "f"}, schemas["strict"])
    assert not jsonschema.Draft202012Validator(schemas["strict"]).is_valid({"other": 1})
    assert schemas["typed"] == schemas["look"] == {"type": "object"}
    [pay] = rig.wire("--advertise", "all").ask("tools/list")["result"]["tools"]
    assert set(pay["inputSchema"]["properties"]) == {"acrfence_repeat", "acrfence_fork"}


def test_a_restart_that_is_a_restore_replays_each_effect_once(rig):
    rig.wire("--restart-is-restore").call("pay", BOB)
    wire = rig.wire("--restart-is-restore")
    assert [said(wire.call("pay", BOB)) for _ in range(2)] == ["replay same_intent", "confirm repeat"]


def test_after_a_restart_a_different_call_needs_a_person(rig):
    rig.wire("--restart-is-restore").call("pay", BOB)
    wire = rig.wire("--restart-is-restore")
    held = wire.call("pay", CAROL)
    assert (held["isError"], said(held)) == (True, "hold fork")
    assert "Bob" in text_of(held) and "make the same call again" in text_of(held)
    answer = held["_meta"]["acrfence/answer"]
    assert said(wire.call("pay", CAROL | {"acrfence_fork": answer["review"]})) == "hold fork"
    rig.admin.decide(answer, "approve").ok()
    assert [said(wire.call("pay", CAROL)) for _ in range(2)] == ["execute approved", "confirm repeat"]
    assert len(rig.calls()) == 2


def test_a_model_forks_only_with_the_code_of_the_hold_that_it_was_shown(rig):
    rig.admin.policy(pay={"forks": "agent"})
    wire = rig.wire()
    wire.call("pay", BOB, _meta=at())
    assert said(wire.call("pay", CAROL | {"acrfence_fork": "true"}, _meta=at())) == "hold fork"
    code = cited(text_of(wire.call("pay", CAROL, _meta=at())), "acrfence_fork")
    assert said(wire.call("pay", CAROL | code, _meta=at())) == "execute approved"
    assert said(wire.call("pay", {"to": "Dan", "amount": 1} | code, _meta=at())) == "hold fork"
    assert [call["arguments"] for call in rig.calls()] == [BOB, CAROL]


def test_a_position_tells_a_repeat_from_a_rewind_and_never_reaches_the_server(rig):
    wire = rig.wire()
    first = wire.call("pay", BOB, _meta=at(path=[("t1", "a")]) | {"mine": 1})
    assert said(wire.call("pay", BOB, _meta=at(path=[("t1", "b")]))) == "hold twin"
    assert said(wire.call("pay", BOB, _meta=at(first))) == "execute new"
    assert said(wire.call("pay", BOB, _meta=at(first))) == "replay same_intent"
    assert said(wire.call("pay", CAROL, _meta=at(first))) == "hold fork"
    assert said(wire.call("pay", BOB, _meta={"acrfence/thread": "other"})) == "execute new"
    for bad in (
        "start",
        {"receipts": []},
        {"receipts": [1], "complete": True},
        at()["acrfence/position"] | {"request": 1},
    ):
        assert said(wire.call("pay", CAROL, _meta={"acrfence/position": bad})) == "error invalid_arguments"
    assert [call["_meta"] for call in rig.calls()] == [{"mine": 1}, {}, {}]
    assert {thread["name"] for thread in rig.admin.get("/threads")["results"]} == {"job", "job/other"}


def test_a_held_call_can_wait_for_its_review_and_a_cancelled_one_never_runs(rig):
    rig.admin.policy(pay={"approval": "always"})
    wire = rig.wire("--hold-timeout", "120")
    cancelled, wanted = (wire.send("tools/call", name="pay", arguments=arguments) for arguments in (BOB, CAROL))
    eventually(lambda: len(rig.admin.get("/reviews")["results"]) == 2)
    wire.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": cancelled}})
    wire.ask("ping")
    for review in rig.admin.get("/reviews")["results"]:
        rig.admin.decide({"review": review["id"]}, "approve").ok()
    assert wire.read()["id"] == wanted
    wire.process.stdin.close()
    assert wire.process.wait(60) == 0
    assert [call["arguments"] for call in rig.calls()] == [CAROL]


def test_a_hint_is_believed_until_the_server_withdraws_it_or_the_operator_distrusts_it(rig):
    wire = rig.wire()
    assert ["_meta" in wire.call("look", {}) for _ in range(2)] == [False, False]
    wire.ask("puppet/arm")
    assert wire.notices == [{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}]
    assert said(wire.call("look", {})) == "execute new"
    assert said(rig.wire("--distrust-hints").call("look", {})) == "confirm repeat"


def test_a_call_that_asks_for_input_is_one_effect_and_its_state_works_once(rig):
    wire, arguments = rig.wire(), {"do": "ask"}
    asked = wire.call("pay", arguments, _meta=SESSIONLESS)
    assert (asked, rig.states()) == ({"resultType": "input_required", "requestState": "round-1"}, ["running"])
    rounds = [wire.call("pay", arguments, requestState="round-1", _meta=SESSIONLESS) for _ in range(2)]
    assert [said(result) for result in rounds] == ["execute new", "confirm repeat"]
    assert rounds[1]["resultType"] == "complete"
    assert (len(rig.calls()), rig.states()) == (2, ["committed"])


def test_a_state_does_not_carry_other_arguments_past_the_fence(rig):
    wire = rig.wire()
    wire.call("pay", BOB)
    wire.call("pay", CAROL | {"do": "ask"})
    assert said(wire.call("pay", BOB, requestState="round-1")) == "confirm repeat"
    assert (
        wire.ask("tools/call", name="pay", arguments=CAROL | {"do": "ask"}, requestState="x")["error"]["code"] == -32602
    )
    wire.process.stdin.close()
    assert wire.process.wait(60) == 0
    assert rig.states() == ["committed", "unknown"]


def test_a_task_is_running_until_its_result_is_fetched_and_is_replayed_as_a_task(rig):
    wire = rig.wire("--on-repeat", "replay")
    assert wire.call("pay", BOB, task={})["task"]["taskId"] == "task-1"
    assert rig.states() == ["running"]
    assert said(wire.ask("tasks/result", taskId="task-1")["result"]) == "execute new"
    task = wire.call("pay", BOB, task={})["task"]["taskId"]
    assert wire.ask("tasks/get", taskId=task)["result"]["status"] == "completed"
    assert text_of(wire.ask("tasks/result", taskId=task)["result"]).startswith("done\n[ACRFence replay]")
    announced = {"result": {"resultType": "task", "taskId": "task-2", "status": "working"}}
    wire.call("pay", CAROL | {"do": "answer", "with": announced}, _meta=SESSIONLESS)
    assert said(wire.ask("tasks/get", taskId="task-2", _meta=SESSIONLESS)["result"]["result"]) == "execute new"
    assert (len(rig.calls()), rig.states()) == (2, ["committed"] * 2)


def test_a_safe_retry_sends_the_recorded_arguments(rig):
    rig.admin.policy(pay={"retry_safe": True})
    wire = rig.wire()
    for key in ("key-one-12345678", "key-two-87654321"):
        result = wire.call("pay", {"do": "garble", "idempotency_key": key})
    assert said(result) == "execute safe_retry"
    assert [call["arguments"]["idempotency_key"] for call in rig.calls()] == ["key-one-12345678"] * 2


def test_a_replay_without_structured_content_does_not_break_an_output_schema(rig):
    wire = rig.wire("--on-repeat", "replay")
    lost = wire.call("typed", {"do": "garble"})
    rig.admin.resolve(lost["_meta"]["acrfence/answer"], "committed", "Paid by phone.").ok()
    replay = wire.call("typed", {"do": "garble"})
    assert (said(replay), replay["isError"]) == ("replay same_intent", True)
    assert text_of(replay).startswith("Paid by phone.") and "The action succeeded" in text_of(replay)
