"""The hooks beside late imports and other instrumentation. Each case needs an interpreter of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.client.writes.provider import Provider

_ROOT = Path(__file__).parents[3]


def run(program, *arguments):
    paths = [str(_ROOT), str(_ROOT / "client"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", program, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


_LATE_IMPORTS = """
import asyncio, http.client, sys
real_send = http.client.HTTPConnection.send
from acrfence._writes import Watch
assert http.client.HTTPConnection.send is real_send
with Watch():
    pass
assert not {"aiohttp", "httpcore", "httpcore2", "httpx", "httpx2", "requests"} & set(sys.modules)

async def by_aiohttp():
    import aiohttp
    async with aiohttp.ClientSession() as session:
        await session.post(sys.argv[1])

with Watch() as watch:
    import httpx, httpx2
    httpx.post(sys.argv[1]), httpx2.post(sys.argv[1]), asyncio.run(by_aiohttp())
assert watch.counts() == {"accepted": 3}, watch.counts()
assert type(sys.modules["aiohttp"].__spec__.loader).__name__ == "SourceFileLoader"
"""


def test_no_library_is_imported_and_one_that_a_tool_imports_is_watched(answering):
    run(_LATE_IMPORTS, answering())


def test_a_library_that_cannot_be_hooked_leaves_no_count():
    run("""
import sys, types
from acrfence._writes import Watch
sys.modules["aiohttp"] = types.ModuleType("aiohttp")
with Watch() as watch:
    pass
assert watch.counts() is None
""")


_SENTRY = """
import sentry_sdk
from sentry_sdk.integrations import aiohttp, boto3, httpx, stdlib, threading

def instrument():
    integrations = [aiohttp.AioHttpIntegration(), boto3.Boto3Integration(), httpx.HttpxIntegration()]
    dsn = collector.replace("127.0.0.1", "key@localhost") + "/1"  # Sentry traces no request to its own host.
    sentry_sdk.init(dsn, traces_sample_rate=1, auto_enabling_integrations=False, integrations=integrations)

span = lambda: sentry_sdk.start_span(name="tool")

def export():
    sentry_sdk.capture_message("hello")
    sentry_sdk.flush(30)
"""
_OPENTELEMETRY_EXPORTER = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from tests.client.writes.provider import by_requests

class Exporter(SpanExporter):
    def export(self, spans):
        by_requests(collector)

tracing = TracerProvider()
tracing.add_span_processor(SimpleSpanProcessor(Exporter()))
span = lambda: tracing.get_tracer("test").start_as_current_span("tool")
instrument = export = lambda: None
"""
_OPENTELEMETRY_INSTRUMENTATION = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation import aiohttp_client, httpx, requests, urllib, urllib3
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

tracing = TracerProvider()
for processor in (BatchSpanProcessor, SimpleSpanProcessor):
    tracing.add_span_processor(processor(OTLPSpanExporter(collector)))
span, export = lambda: tracing.get_tracer("test").start_as_current_span("tool"), tracing.force_flush

def instrument():
    for kind in (
        aiohttp_client.AioHttpClientInstrumentor, httpx.HTTPXClientInstrumentor, requests.RequestsInstrumentor,
        urllib.URLLibInstrumentor, urllib3.URLLib3Instrumentor,
    ):
        kind().instrument(tracer_provider=tracing)
"""
_BESIDE = """
import sys
from contextlib import suppress
from acrfence._writes import Watch
from tests.client.writes.provider import LIBRARIES

url, collector, first = sys.argv[1:]
{}
if first == "watch":
    with Watch():
        pass
instrument()
for name in ("aiohttp", "async httpx", "botocore", "httpx", "requests", "urllib"):
    with Watch() as watch:
        with span(), suppress(Exception):
            LIBRARIES[name](url)
        export()
    assert watch.counts() == dict(refused=1), (name, watch.counts())
"""


@pytest.mark.parametrize("first", ["watch", "instrumentation"])
@pytest.mark.parametrize(
    ("setup", "header"),
    [(_SENTRY, "sentry-trace"), (_OPENTELEMETRY_INSTRUMENTATION, "traceparent")],
    ids=["Sentry", "OpenTelemetry"],
)
def test_other_instrumentation_works_beside_the_watch(answering, setup, header, first):
    if header == "traceparent" and not find_spec("opentelemetry.instrumentation"):
        pytest.skip("OpenTelemetry's instrumentation packages are not installed")
    with Provider() as collector:
        run(_BESIDE.format(setup), answering(*[402] * 6), collector.url, first)
    assert collector.posts() >= 6
    assert [header in {name.lower() for name, _ in headers} for _, _, headers, _ in answering.requests] == [True] * 6


def test_a_span_that_is_exported_inside_a_tool_is_not_its_write(answering):
    with Provider() as collector:
        run(_BESIDE.format(_OPENTELEMETRY_EXPORTER), answering(*[402] * 6), collector.url, "watch")
    assert collector.posts() == 6
