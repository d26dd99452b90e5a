"""Needs only pytest and the client, since some frameworks are tested in environments of their own."""

import os

import pytest

from acrfence._protocol import catching_up
from acrfence.adapter_tests import World

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "AGNO_TELEMETRY": "false",
    "HF_HUB_OFFLINE": "1",
}
os.environ.update(QUIET)


@pytest.fixture(scope="session")
def tenant(request):
    """The fence's address and an owner's token: those that the outer run passed in, or else the live server's."""
    if "OUTER_FENCE_URL" in os.environ:
        return os.environ["OUTER_FENCE_URL"], os.environ["OUTER_FENCE_TOKEN"]
    live = request.getfixturevalue("live")
    return live.url, live.new_tenant().admin_token


@pytest.fixture
def world(tenant, tmp_path, monkeypatch):
    monkeypatch.setattr(catching_up, "_ANSWER_SECONDS", 60)  # On a busy machine a catch-up would be skipped.
    world = World(*tenant, tmp_path)
    monkeypatch.setenv("ACRFENCE_URL", world.url)
    monkeypatch.setenv("ACRFENCE_KEY", world.key)
    monkeypatch.setenv("ACRFENCE_SPOOL_DIR", str(tmp_path / "spool"))
    yield world
    world.close()
