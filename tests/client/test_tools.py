"""What decorating does to a function, and what the SDK refuses before it asks the fence."""

import functools
import inspect
import json
import pickle
import traceback
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from acrfence import ConfigurationError, Fence, Held, InvalidArguments
from acrfence._context import process
from acrfence._protocol.keys import AgentKey
from acrfence._tool import Tool
from tests.support.server import free_port

pytestmark = pytest.mark.usefixtures("one_job")

KEY = AgentKey("key_1", Ed25519PrivateKey.generate()).token()


@pytest.fixture
def fence(tmp_path):
    """No server listens at its address."""
    return Fence(f"http://127.0.0.1:{free_port()}", KEY, retry_for=0, spool_dir=tmp_path)


class Line(pydantic.BaseModel):
    code: str = pydantic.Field(description="A single-use voucher.")


def order(
    to: str,
    lines: list[Line],
    key: Annotated[str, pydantic.Field(description="Idempotency key.")],
    amount: Decimal | None = None,
    speed: Literal["slow", "fast"] = "slow",
) -> dict:
    """Place an order.

    Args:
        to (str): Who gets it,
            by name.
    """


def test_a_framework_derives_the_same_schema_from_the_fenced_function(fence):
    fenced = fence.tool(order)
    assert inspect.signature(fenced) == inspect.signature(order)
    assert (fenced.__name__, fenced.__doc__) == (order.__name__, order.__doc__)
    assert pydantic.TypeAdapter(fenced).json_schema() == pydantic.TypeAdapter(order).json_schema()


def test_the_schema_has_types_defaults_and_descriptions():
    schema = json.loads(Tool(order).schema)
    jsonschema.Draft202012Validator.check_schema(schema)
    line = {"type": "object", "properties": {"code": {"type": "string", "description": "A single-use voucher."}}}
    assert schema["required"] == ["to", "lines", "key"]
    assert schema["properties"] == {
        "to": {"type": "string", "description": "Who gets it, by name."},
        "lines": {"type": "array", "items": line},
        "key": {"type": "string", "description": "Idempotency key."},
        "amount": {"type": ["number", "null"], "default": None},
        "speed": {"enum": ["slow", "fast"]},
    }


@pytest.mark.parametrize(
    "doc",
    [
        "Do.\n\n:param str code: Works\n    once.\n:param b: No.",
        "Do.\n\nParameters\n----------\ncode : str\n    Works once.\nb : int\n    No.",
        "Do.\n\nArgs:\n    code: Works once.\n    b: No.",
    ],
)
def test_each_docstring_style_describes_arguments(doc):
    def tool(code, b): ...

    tool.__doc__ = doc
    assert json.loads(Tool(tool).schema)["properties"]["code"] == {"description": "Works once."}


def test_string_annotations_resolve_one_by_one_and_may_name_local_classes():
    @dataclass
    class Local:
        size: int

    def tool(a: "OnlyForTypeCheckers", b: "Local"): ...  # noqa: F821

    properties = json.loads(Tool(tool).schema)["properties"]
    assert properties == {"a": {}, "b": {"type": "object", "properties": {"size": {"type": "integer"}}}}


def test_every_way_to_spell_a_call_gives_the_same_arguments():
    def send(context, to, /, *rest, urgent=False, missing=object(), **headers): ...  # noqa: B008

    tool = Tool(send, exclude=["context", "trace"])
    expected = {"to": "Bob", "urgent": False, "lang": "en"}
    assert tool.arguments(tool.bind((object(), "Bob"), {"lang": "en", "trace": object()})) == expected
    assert tool.arguments(tool.bind((None, "Bob"), {"urgent": False, "lang": "en"})) == expected


def test_generators_are_refused_at_decoration(fence):
    def stream():
        yield

    async def stream_async():
        yield

    for function in (stream, stream_async, functools.wraps(stream)(lambda: stream())):
        with pytest.raises(TypeError, match="generator"):
            fence.tool(function)


def test_mistaken_options_are_refused_at_once(fence):
    with pytest.raises(TypeError, match="ctx"):
        fence.tool(order, exclude=["ctx"])
    with pytest.raises(TypeError, match="name="):
        fence.tool("order")
    with pytest.raises(ConfigurationError, match="on_hold"):
        fence.tool(order, on_hold="block")
    with pytest.raises(TypeError, match="list of strings"):
        fence.thread("job", receipts="one receipt")
    with pytest.raises(ValueError, match="control"):
        fence.thread("a\nb")


@pytest.mark.parametrize("to", [object(), "x" * (8 << 20)], ids=["an object", "too large"])
def test_arguments_that_cannot_be_recorded_are_refused_before_the_fence_is_asked(fence, to):
    with pytest.raises(InvalidArguments, match="not run"):
        fence.tool(order)(to, [], "k")


def test_a_read_only_tool_needs_no_fence(fence):
    assert fence.tool(read_only=True)(lambda: 7)() == 7


@pytest.mark.parametrize(
    "key",
    [KEY[:-4], KEY.replace("acrk1", "acrk9"), KEY + ".x", KEY + "é"],
    ids=["cut short", "another version", "another part", "not base64"],
)
def test_a_malformed_key_is_refused_without_being_quoted(key):
    with pytest.raises(ConfigurationError, match="acrfence enroll") as refusal:
        Fence("http://127.0.0.1:1", key)
    assert KEY[-30:-10] not in "".join(traceback.format_exception(refusal.value))


def test_settings_come_from_the_environment_or_a_file(monkeypatch, tmp_path):
    with pytest.raises(ConfigurationError, match="ACRFENCE_URL is not set"):
        Fence()
    monkeypatch.setenv("ACRFENCE_URL", "localhost:8000")
    (tmp_path / "key").write_text(KEY + "\n")
    monkeypatch.setenv("ACRFENCE_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(ConfigurationError, match="must look like"):
        Fence()
    monkeypatch.setenv("ACRFENCE_URL", "http://localhost:8000/")
    assert repr(Fence()) == "Fence('http://localhost:8000')"
    assert repr(AgentKey.parse(KEY)) == "AgentKey(id='key_1')"


def test_an_exception_crosses_a_process_boundary_whole():
    held = pickle.loads(pickle.dumps(Held("Wait.", "fork", review="r", may_fork=True)))
    assert (str(held), held.reason, held.review, held.may_fork) == ("Wait.", "fork", "r", True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--password", "hunter", "--port", "80"], ["--password", "***", "--port", "80"]),
        (["--api-key=hunter", "DB_PASS=hunter", "-phunter"], ["--api-key=***", "DB_PASS=***", "-p***"]),
        (["postgres://app:hun@ter@db/shop"], ["postgres://***@db/shop"]),
        (["https://example.com/?access_token=hunter"], ["https://example.com/?access_token=***"]),
        (["-H", "Authorization: Bearer hunter"], ["-H", "Authorization: ***"]),
        (["serve --token hunter"], ["serve --token ***"]),
        (["-c", "login('hunter')"], ["-c", "***"]),
        ([KEY, "0123456789abcdef0123456789abcdef"], ["***", "***"]),
        (["/usr/bin/python3.11", "-m", "billing.agent"], ["/usr/bin/python3.11", "-m", "billing.agent"]),
    ],
)
def test_secrets_in_the_command_line_are_masked(words, expected):
    assert process.mask_command(words) == expected


@pytest.mark.parametrize("time", [{"hold_timeout": None}, {"retry_for": "5"}, {"timeout": 0}, {"timeout": 1e999}])
def test_a_time_that_is_no_number_of_seconds_is_refused_by_name(time):
    with pytest.raises(ConfigurationError, match=f"^{next(iter(time))} must"):
        Fence("http://127.0.0.1:1", KEY, **time)


def test_records_of_two_classes_are_two_actions(world):
    @dataclass
    class Debit:
        amount: int

    @dataclass
    class Credit:
        amount: int

    @world.fence().tool
    def post(entry: Debit | Credit) -> str:
        return type(entry).__name__

    assert [post(Debit(5)), post(Credit(5))] == ["Debit", "Credit"]
