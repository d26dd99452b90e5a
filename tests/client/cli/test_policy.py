import json

import pytest

from acrfence._cli import main
from tests.support.wire import Admin, over_http, said

TEXT = "# Größen\r\ntools:\r\n  ship:\r\n    volatile: [batch]\r\n"


@pytest.fixture
def owner(live, monkeypatch):
    owner = Admin(*live.new_tenant(), over_http(live.url))
    monkeypatch.setenv("ACRFENCE_URL", live.url)
    monkeypatch.setenv("ACRFENCE_ADMIN_TOKEN", owner.token)
    return owner


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_is_applied_and_shown(owner, tmp_path, capsys, encoding):
    (tmp_path / "POLICY.YML").write_bytes(TEXT.encode(encoding))

    assert main(["policy", "apply", str(tmp_path / "POLICY.YML")]) == 0
    assert capsys.readouterr().out == "Version 1 is in force.\n"
    assert main(["policy", "show", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"tools": {"ship": {"volatile": ["batch"]}}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.replace("volatile", "volatle").encode(), "Line 4, column 5: tools.ship.volatle: unknown setting. Did"),
        (TEXT.encode("cp1252"), "Line 1 has a character that is not UTF-8"),
        (
            TEXT.replace("Größen", "Sizes").replace("batch", "größe").encode("cp1252"),
            "Line 4 has a character that is not UTF-8",
        ),
    ],
)
def test_a_mistake_names_the_file_and_line_and_applies_nothing(owner, tmp_path, capsys, data, message):
    (tmp_path / "policy.yaml").write_bytes(data)

    assert main(["policy", "apply", str(tmp_path / "policy.yaml")]) == 1
    assert f"policy.yaml: {message}" in capsys.readouterr().err
    assert owner.get("/policy")["version"] == 0


def test_a_dry_run_lists_the_changes(owner, tmp_path, capsys):
    agent = owner.agent()
    agent.do("ship", {"order_id": "O-1", "batch": 17})
    agent.ask("ship", {"order_id": "O-1", "batch": 18})
    (tmp_path / "policy.yaml").write_text(TEXT, "utf-8")

    assert main(["policy", "apply", "--dry-run", str(tmp_path / "policy.yaml")]) == 0
    assert "main  ship  hold fork -> replay same_intent\n1 of 2 past verdicts" in capsys.readouterr().out
    assert owner.get("/policy")["version"] == 0


def test_observe_mode_is_switched_by_name(owner):
    agent = owner.agent("billing")
    agent.do("pay", {"to": "Bob"})

    assert main(["observe", "billing", "on"]) == 0
    assert said(agent.do("pay", {"to": "Bob"})) == "execute observed"
    assert main(["observe", "billing", "off"]) == 0
    assert said(agent.ask("pay", {"to": "Bob"})) == "replay same_intent"
    assert main(["observe", "nobody", "on"]) == 1
