import pytest

from tests.console.slack import stand_in


@pytest.fixture
def slack(settings):
    with stand_in.running() as running:
        settings.ACRFENCE_OUTBOUND_ALLOW, settings.ACRFENCE_SLACK_URL = ("127.0.0.1",), running.url
        yield running
    assert running.faults == []


@pytest.fixture
def unconnected(db, monkeypatch, slack):
    """Its app is removed afterwards: a live server on this database would send what is left to the real Slack."""
    from tests.console.slack.office import Office  # Django is not set up yet when this file is read

    office = Office(monkeypatch, slack)
    yield office
    for destination in office.admin.get("/destinations")["results"]:
        office.admin.send("DELETE", f"/destinations/{destination['id']}").ok()


@pytest.fixture
def office(unconnected):
    """Connected, with arguments switched on."""
    unconnected.connect()
    unconnected.do("show")
    unconnected.slack.messages.clear()
    return unconnected
