"""The bytes: nothing slips past the fence, and nothing else is changed."""

from decimal import Decimal

from tests.client.proxy.rig import lines_of, said

PARAMS = b'"params":{"name":"pay","arguments":{"to":"Bob"}}'
SLIPS = [
    b'{"jsonrpc":"2.0","method":"tools/call",%b}' % PARAMS,
    b'{"jsonrpc":"2.0","id":null,"method":"tools/call",%b}' % PARAMS,
    b'{"id":1,"method":"tools/call","method":"ping",%b}' % PARAMS,
    b'{"id":1,"method":"ping","Method":"tools/call",%b}' % PARAMS,
    b'{"id":1,"METHOD":"tools/call",%b}' % PARAMS,
    b'{"id":1,"method":"Tools/Call",%b}' % PARAMS,
    b'{"id":1,"method":" tools/call\\u0000x",%b}' % PARAMS,
    b'{"id":1,"method":["tools/call"],%b}' % PARAMS,
    b'{"id":1,"method":"tools/call","params":{"name":"look"},"param\\u017f":{"name":"pay"}}',
    b'{"id":1,"method":"tools/call","params":{"name":"pay","name":"look"}}',
    b'{"id":1,"method":"tools/call","params":{"name":"look","Name":"pay"}}',
    b'{"id":1,"method":"tools/call","params":{"name":"pay","arguments":{"to":"Bob","to":"Eve"}}}',
    b'{"id":1,"method":"tools/call","params":{"name":"pay","arguments":"{}"}}',
    b'{"id":1,"method":"tools/call","params":["pay",{}]}',
    b'{"id":1,"method":"tools/call","params":{"name":"pay","inputResponses":{"a":1}}}',
    b'{"id":1,"method":"tools/call","params":{"name":"pay","arguments":{"amount":NaN}}}',
    b'{"id":1,"method":"ping"}{"id":2,"method":"tools/call",%b}' % PARAMS,
    b'\xef\xbb\xbf{"id":1,"method":"tools/call",%b}' % PARAMS,
    b'{"id":1,"method":"tools/\xffcall",%b}' % PARAMS,
    b'[[{"id":1,"method":"tools/call",%b}]]' % PARAMS,
    b"[" * 100_000,
    b"[]",
]


def test_a_message_with_two_readings_is_refused(rig):
    wire = rig.wire()
    for line in SLIPS:
        wire.write(line)
        assert wire.read()["error"]["message"].startswith("acrfence: "), line
    wire.ask("ping")
    assert len(lines_of(rig.log)) == 1


def test_a_call_in_disguise_is_still_fenced(rig):
    wire = rig.wire()
    wire.call("pay", {"to": "Bob"})
    wire.write(b'{"id":"a","\\u006dethod":"tools\\/call",%b}' % PARAMS)
    assert said(wire.read()["result"]) == "confirm repeat"
    wire.write(b'{"id":"b","method":"ping","x":\r{"id":"c","method":"tools/call",%b}\r}' % PARAMS)
    assert wire.read()["id"] == "b"
    assert "Did you mean 'pay'?" in wire.call("PAY", {"to": "Bob"})["content"][0]["text"]
    assert len(rig.calls()) == 1


def test_each_call_of_a_batch_is_fenced(rig):
    wire, call = rig.wire(), {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "pay"}}
    wire.write([call | {"id": 1}, {"method": "notifications/x"}, call | {"id": 2}, {"id": 3, "method": "ping"}])
    answers = wire.read()
    assert [answer["id"] for answer in answers] == [1, 2, 3]
    assert sorted(said(answer["result"]) for answer in answers[:2]) == ["confirm repeat", "execute new"]
    assert len(rig.calls()) == 1


def test_an_id_in_use_cannot_take_the_answer_of_another_call(rig):
    wire = rig.wire()
    for arguments in ({"do": "hang", "n": 1}, {"do": "hang", "n": 2}):
        wire.write({"id": "same", "method": "tools/call", "params": {"name": "pay", "arguments": arguments}})
    assert "same id" in wire.read()["result"]["content"][0]["text"]
    assert sorted(rig.states()) == ["failed", "running"]


def test_other_messages_keep_their_bytes_and_their_order(rig):
    lines = [
        '{ "params": {"n": 1.10, "big": 1E400, "text": "é"}, "method":"vendor/thing", "id":"x" ,"extra": 1}',
        '{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}',
        '{"jsonrpc":"2.0","id":7,"result":{"roots":[]}}',
        '{"jsonrpc":"2.0","id":8,"method":"ping"}',
    ]
    wire = rig.wire()
    wire.write("\n".join(lines).encode())
    while wire.read()["id"] != 8:
        pass
    assert lines_of(rig.log) == lines


def test_numbers_stay_exact_to_the_server_and_in_a_replay(rig):
    wire = rig.wire("--on-repeat", "replay")
    results = []
    for account in (b"9007199254740993001", b"9007199254740993001", b"9007199254740993002"):
        arguments = b'{"do":"echo","account":%b,"amount":0.10000000000000000001,"acrfence_repeat":null}' % account
        wire.write(b'{"id":1,"method":"tools/call","params":{"name":"pay","arguments":%b}}' % arguments)
        results.append(wire.read()["result"])
    assert [said(result) for result in results] == ["execute new", "replay same_intent", "execute new"]
    exact = {"do": "echo", "account": 9007199254740993001, "amount": Decimal("0.10000000000000000001")}
    assert [result["structuredContent"]["params"]["arguments"] for result in results[:2]] == [exact, exact]


def test_large_messages_pass_and_one_too_large_to_record_is_not_run(rig):
    wire, large = rig.wire(), {"do": "echo", "file": "x" * 9_000_000}
    assert wire.call("look", large)["structuredContent"]["params"]["arguments"] == large
    assert said(wire.call("pay", large)) == "error invalid_arguments"
    assert len(rig.calls()) == 1
