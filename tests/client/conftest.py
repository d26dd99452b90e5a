import secrets

import pytest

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
