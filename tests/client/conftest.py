import secrets

import pytest

from acrfence._protocol import catching_up
from tests.client.relay import Relay
from tests.client.world import World


@pytest.fixture
def world(live, tmp_path):
    with World(live, tmp_path) as made:
        yield made


@pytest.fixture
def fence(world):
    return world.fence()


@pytest.fixture
def relay(live):
    with Relay(live.port) as running:
        yield running


@pytest.fixture
def new_key():
    return lambda: secrets.token_hex(16)


@pytest.fixture
def one_job(monkeypatch):
    """Calls that are made outside any block go to one blind thread."""
    monkeypatch.setenv("ACRFENCE_THREAD", "default")


@pytest.fixture(autouse=True)
def patient_catch_up(monkeypatch):
    """A busy test machine must not be taken for a fence that is away."""
    monkeypatch.setattr(catching_up, "_ANSWER_SECONDS", 60)
