"""Process identity, the runtime monitor's hook, and spans."""

import os
import socket
from datetime import datetime

import psutil
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from acrfence import Held
from tests.client.world import bank

pytestmark = pytest.mark.usefixtures("one_job")


def test_every_attested_body_names_the_process(world, relay):
    fence = world.fence(relay.url)
    bank(fence)[0]("Bob")
    fence.restored("default")
    [call], [outcome], [restore] = map(relay.bodies, ("calls", "outcome", "restores"))
    process = call["context"]["process"]
    assert process == outcome["context"]["process"] == restore["context"]["process"]
    assert set(process) == {"host", "boot_id", "pid", "started_at", "user", "command"}
    me = psutil.Process()
    assert (process["host"], process["pid"], process["user"]) == (socket.gethostname(), os.getpid(), me.username())
    assert datetime.fromisoformat(process["started_at"]).timestamp() == pytest.approx(me.create_time(), abs=5)


def test_a_monitor_adds_context_to_the_report_and_cannot_break_the_call(world, relay):
    fence = world.fence(relay.url)
    pay, paid = bank(fence)
    monitors = [lambda: lambda: {"runtime": ["pay", *paid]}, lambda: 1 / 0, lambda: lambda: 1 / 0]
    for number, fence._client.monitor in enumerate(monitors):
        pay(f"payee {number}")
    assert [body["context"].get("runtime") for body in relay.bodies("outcome")] == [["pay", "payee 0"], None, None]
    assert {body["outcome"] for body in relay.bodies("outcome")} == {"committed"}


def test_spans_tell_verdict_and_outcome_but_no_values(world, relay, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    fence = world.fence(relay.url)
    pay, _ = bank(fence)
    with fence.thread("job", receipts=[]):
        pay("Bob")
    with fence.thread("job", receipts=[]), pytest.raises(Held):
        pay("Carol")
    admitted, executed, held = spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["acrfence.admit pay", "acrfence.execute pay", "acrfence.admit pay"]
    assert admitted.attributes["acrfence.verdict"] == "execute"
    assert executed.attributes["acrfence.outcome"] == "committed"
    assert (held.attributes["acrfence.reason"], held.attributes["error.type"]) == ("fork", "Held")
    assert relay.bodies("calls")[0]["context"]["trace_id"] == f"{admitted.context.trace_id:032x}"
    assert not any(name in span.to_json() for span in spans for name in ("Bob", "Carol"))
