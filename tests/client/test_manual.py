import re

from tests.support.server import ROOT


def test_the_examples_in_the_manual_run(world, monkeypatch, capsys):
    monkeypatch.setenv("ACRFENCE_URL", world.url)
    monkeypatch.setenv("ACRFENCE_KEY", world.key)
    monkeypatch.setenv("ACRFENCE_SPOOL_DIR", str(world.spool))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/sdk.md").read_text(), re.DOTALL):
        exec(example, names)
    assert (
        names["books"] == [("Bob", 500)] * 2 + [("Carol", 20)] * 2 + [("Erin", 70), ("Frank", 30)] + [("Gina", 20)] * 2
    )
    assert "Earlier actions" in capsys.readouterr().out
