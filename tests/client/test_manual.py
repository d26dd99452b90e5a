"""The examples for plain Python code, run as they are written."""

import re
from types import SimpleNamespace

import pytest

from tests.support.server import ROOT


@pytest.fixture
def run(world, monkeypatch):
    monkeypatch.setenv("ACRFENCE_URL", world.url)
    monkeypatch.setenv("ACRFENCE_KEY", world.key)
    monkeypatch.setenv("ACRFENCE_SPOOL_DIR", str(world.spool))

    def run(page, **names):
        text = (ROOT / page).read_text().replace("/tmp/acrfence", str(world.spool))
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, names)
        return names

    return run


def test_the_guide_pays_as_it_says(run, capsys):
    books = run("docs/how-to/python.md")["books"]
    assert books == [("Bob", 500)] * 2 + [("Carol", 20)] * 2 + [("Erin", 70), ("Frank", 30)]
    assert "Earlier actions" in capsys.readouterr().out


def test_the_serverless_handler_pays_once_for_an_event_that_comes_twice(run):
    keys = []
    bank = SimpleNamespace(pay=lambda to, key: keys.append(key) or to)
    handler = run("docs/how-to/serverless.md", bank=bank)["handler"]
    event = {"job": "invoice-42", "receipts": [], "to": "Bob"}
    assert [handler(event, None)["payment"] for _ in range(2)] == ["Bob", "Bob"]
    assert len(keys) == 1 and keys[0]


def test_the_readmes_step_pays_once_when_it_is_restored(run):
    paid = []
    step = run("client/README.md", bank=SimpleNamespace(pay=lambda *payment: paid.append(payment)))["step"]
    step({"receipts": []})
    assert step({"receipts": []})["receipts"]
    assert paid == [("Bob", 500)]
