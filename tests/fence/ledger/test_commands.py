"""The audit commands, with the files and options that people give them."""

import gzip

import pytest

from fence.actors import Actor
from fence.db.scope import transaction_for
from fence.ledger import entries
from tests.fence.ledger.evidence import export, key_of
from tests.support.wire import Admin


@pytest.mark.parametrize(("form", "advice"), [("csv", "CSV"), ("ocsf", "OCSF"), ("bundle", "compressed")])
def test_a_file_that_is_no_bundle_is_not_reported_as_tampered_with(owner, acrfence, tmp_path, form, advice):
    content, path = b"".join(export(owner, f"format={form}")), tmp_path / "export"
    path.write_bytes(gzip.compress(content) if form == "bundle" else content)

    status, said = acrfence("verify", path, "--key", key_of(owner))

    assert (status, advice in said, "FAILED" in said) == (2, True, False)


def test_an_earlier_report_serves_as_the_checkpoint(owner, acrfence, tmp_path):
    old, new, report, key = tmp_path / "old", tmp_path / "new", tmp_path / "report", key_of(owner)
    for path in (old, new):
        path.write_bytes(b"".join(export(owner)))
    acrfence("verify", old, "--key", key, "--report", report)

    status, said = acrfence("verify", new, "--key", key, "--checkpoint", report)

    assert (status, "its first 3 are unchanged" in said) == (0, True)


def test_the_report_says_that_the_database_was_restored(owner, acrfence, tmp_path):
    with transaction_for(owner.tenant_id):
        entries.append(Actor.system(owner.tenant_id, "operator"), "tenant", {"action": "restored"})
    bundle = tmp_path / "bundle"
    bundle.write_bytes(b"".join(export(owner)))

    report = acrfence("verify", bundle, "--key", key_of(owner), "--report", "-")[1]

    assert report.count("restored the database from a backup") == 1


def test_the_report_tells_of_holds_erasures_by_value_and_stated_amounts(owner, agent, acrfence, tmp_path):
    owner.policy(pay={"limits": [{"sum": "amount", "max": 2000}]})
    owner.decide(agent.ask("pay", {"to": "ann@x.io", "amount": "1.5k"}), "approve", amount=1500).ok()
    thread = owner.get("/threads")["results"][0]["id"]
    hold = owner.send("POST", "/legal-holds", {"thread": thread}).ok()
    owner.send("DELETE", f"/legal-holds/{hold['id']}").ok()
    owner.send("POST", "/erasures", {"value": "ann@x.io"}).ok()
    bundle = tmp_path / "bundle"
    bundle.write_bytes(b"".join(export(owner)))

    status, report = acrfence("verify", bundle, "--key", key_of(owner), "--report", "-")

    acts = [
        'stating "amount" as 1500',
        f'placed a legal hold on thread {thread} "main"',
        f'released a legal hold on thread {thread} "main"',
        f'payloads of the calls in thread {thread} "main" that held one value',
    ]
    assert (status, [act for act in acts if act not in report]) == (0, [])


def test_a_cursor_never_overwrites_its_export(owner, live, acrfence, tmp_path):
    path = tmp_path / "events"
    status, said = acrfence("export", "-o", path, "--cursor-file", path, url=live.url, token=owner.token)
    assert (status, "the same file" in said, path.exists()) == (1, True, False)


def test_a_file_that_cannot_be_written_is_named_as_it_was_given(acrfence, tmp_path):
    path = tmp_path / "missing" / "bundle"
    assert f"'{path}'" in acrfence("export", "-o", path)[1]


def test_a_witness_says_what_an_interval_is(acrfence, capsys):
    with pytest.raises(SystemExit):
        acrfence("witness", "state", "--every", "5m")
    assert "a number of seconds" in capsys.readouterr().err


def test_a_witness_with_a_state_still_holds_the_ledger_to_the_key_that_it_is_given(owner, live, acrfence, tmp_path):
    state, first, access = tmp_path / "state", key_of(owner), {"url": live.url, "token": owner.token}
    assert acrfence("witness", state, "--key", first, **access)[0] == 0
    second = owner.send("POST", "/ledger/key/rotation").ok()["key"]
    stranger = key_of(Admin.of_new_tenant())

    statuses = [acrfence("witness", state, "--key", key, **access)[0] for key in (stranger, second, first)]

    assert statuses == [1, 0, 0]


def test_the_report_tells_who_chose_an_undo_and_how_it_ended(owner, agent, acrfence, tmp_path):
    bob = agent.do("pay", {"to": "Bob"}, declared={"undo": True})["effect"]
    owner.decide(held := agent.ask("pay", {"to": "Eve"}), "approve", undo=True).ok()
    agent.report(undo := agent.send("POST", "/undos", {"thread": "main", "review": held["review"]}).ok()).ok()
    bundle = tmp_path / "bundle"
    bundle.write_bytes(b"".join(export(owner)))

    status, report = acrfence("verify", bundle, "--key", key_of(owner), "--report", "-")

    acts = [f"with the undo of {bob}", f"began to undo effect {bob}", f"undo as committed: (effect {undo['effect']})"]
    assert (status, [report.count(act) for act in acts]) == (0, [1, 1, 1])
    assert all(b"undo:pay" in b"".join(export(owner, f"format={form}")) for form in ("csv", "ocsf"))
