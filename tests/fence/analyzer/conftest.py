import pytest

from fence.analyzer import asking
from tests.support.model import ScriptedModel
from tests.support.wire import Admin


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(asking, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(asking, "_accepted", {})
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def work(queued):
    """Does what a worker would do with the queue."""
    from fence.actions.analyzer import analyses

    def run():
        while queued:
            analyses.analyse(*queued.pop(0))

    return run


@pytest.fixture
def owner(db, settings, model, queued):
    """Of a tenant that uses the operator's model."""
    settings.ACRFENCE_ANALYZER_URL, settings.ACRFENCE_ANALYZER_MODEL = model.url, "scripted"
    settings.ACRFENCE_ANALYZER_KEY = "the-operators-own-key"
    return Admin.of_new_tenant()


@pytest.fixture
def agent(owner):
    return owner.agent()
