import pytest

from tests.client.writes.provider import Provider


@pytest.fixture
def answering(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Provider() as provider:
        yield provider
