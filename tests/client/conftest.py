import asyncio
import secrets
import socket
import threading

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


@pytest.fixture(scope="session")
def localstripe_port():
    """localstripe's own command listens on every interface, and keeps its state in one fixed file.

    Its application is a global that stays bound to its first event loop, so a process can start it only once.
    """
    from aiohttp import web
    from localstripe import resources
    from localstripe.server import app

    loop, runner = asyncio.new_event_loop(), web.AppRunner(app)
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(resources.Store, "dump_to_disk", lambda store: None)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, listener).start())
        (serving := threading.Thread(target=loop.run_forever)).start()
        yield listener.getsockname()[1]
        loop.call_soon_threadsafe(loop.stop)
        serving.join()
        loop.run_until_complete(runner.cleanup())
        for webhook in (pending := asyncio.all_tasks(loop)):  # Each sleeps before it is sent.
            webhook.cancel()
        if pending:
            loop.run_until_complete(asyncio.wait(pending))
        loop.close()
