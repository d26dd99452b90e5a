"""Erasure takes the content, and leaves the protection."""

import json
from datetime import timedelta
from unittest import mock

import pytest
from django.utils import timezone

from fence.actions.audit import erasure
from fence.db.scope import acting_for
from fence.models import Effect, Review
from fence.queries import erasure as queries
from tests.fence.api.test_undo import approved, pay, permit
from tests.fence.ledger.evidence import ONE_TIME, erase, export, key_of, now, verify
from tests.support.members import member_token
from tests.support.wire import said

PAYMENT = {"to": "Bob", "amount": 500, "approval_token": ONE_TIME}


def stored(owner):
    """Whatever content the tenant still has, having checked that its bundle verifies."""
    lines = export(owner)
    verify(lines, key_of(owner))
    with acting_for(owner.tenant_id):
        notes = list(Review.objects.of(owner.tenant_id).exclude(note="").values_list("note", flat=True))
        effects = Effect.objects.of(owner.tenant_id).exclude(arguments=None, result=None).count()
    return "".join([*notes, *(json.loads(line).get("payload", "") for line in lines)]), effects


def test_an_erased_thread_still_does_not_run_twice_and_its_credentials_stay_spent(owner, agent, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH_ROWS", 2)
    agent.do("pay", PAYMENT, result={"id": "tr_1"})
    owner.decide(agent.ask("pay", {"to": "Eve"}), "deny", "Eve is a stranger").ok()
    agent.do("pay", {"to": "Ann"}, thread="kept")

    assert erase(owner, "main") == {"payloads": 4, "effects": 1, "notes": 1}
    assert stored(owner) == ('{"arguments":{"to":"Ann"}}{"result":null}', 1)
    again = agent.ask("pay", PAYMENT)
    assert (said(again), again["result_unavailable"]) == ("replay same_intent", "erased")
    assert said(agent.ask("pay", PAYMENT | {"to": "Mallory"}, thread="new")) == "block credential_reuse"


def test_a_late_report_or_resolution_settles_an_erased_effect_and_leaves_no_content(owner, agent):
    running = agent.ask("pay", {"to": "Bob"})
    unknown = agent.do("pay", {"to": "Ann"}, holds=[running], then="unknown")
    erase(owner, "main")

    assert agent.report(running, result={"to": "Bob"}).ok()["state"] == "committed"
    assert owner.resolve(unknown, "committed", {"to": "Ann"}).ok()["state"] == "committed"
    assert stored(owner) == ('{"result":null,"note":""}', 0)
    assert said(agent.ask("pay", {"to": "Bob"})) == "replay same_intent"


def test_an_erased_call_is_not_retried_and_not_approved_unseen(owner, agent):
    owner.policy(pay={"retry_safe": True})
    agent.do("pay", {"to": "Bob"}, then="unknown")
    held = agent.ask("pay", {"to": "Eve"})
    erase(owner, "main")

    assert owner.decide(held, "approve").refusal == (409, "already_decided")
    assert said(agent.ask("pay", {"to": "Bob"})) == "hold outcome_unknown"
    assert agent.ask("pay", {"to": "Eve"})["review"] != held["review"]


def test_a_first_vote_goes_with_its_thread(owner, agent):
    unknown, voter = agent.do("pay", {"to": "Bob"}, then="unknown"), member_token(owner, "voter")
    owner.send("PATCH", "/tenant", {"approvers": 2}).ok()
    voter.send("POST", f"/effects/{unknown['effect']}/resolution", {"outcome": "failed", "note": "Bob says no"}).ok()
    erase(owner, "main")

    assert stored(owner) == ("", 0)


def test_erasing_by_time_stops_at_that_time(owner, agent, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH_ROWS", 4)
    for number in range(4):
        agent.do("pay", {"to": "Bob"}, thread=str(number))
    before = now()
    agent.do("pay", {"to": "Ann"})

    assert owner.send("POST", "/erasures", {"before": before}).ok() == {"payloads": 8, "effects": 4, "notes": 0}
    assert stored(owner) == ('{"arguments":{"to":"Ann"}}{"result":null}', 1)


def test_retention_erases_only_what_is_past_its_age(owner, agent):
    agent.do("pay", PAYMENT)
    assert owner.send("PUT", "/retention", {"days": 30}).ok() == owner.get("/retention") == {"days": 30}
    left = []
    for days in (29, 31):
        later = timezone.now() + timedelta(days=days)
        with mock.patch.object(erasure, "timezone", mock.Mock(now=lambda later=later: later)):
            erasure.apply_retention()
        left.append(stored(owner)[1])

    assert left == [1, 0]
    assert [entry["actor"]["name"] for entry in owner.entries("kind=erasure")] == ["retention"]


def test_an_unclear_erasure_erases_nothing(owner, agent):
    agent.do("pay", PAYMENT)
    for body in ({}, {"thread": "main"}, {"before": "2999-01-01"}, {"before": now(), "tread": 1}, {"value": " a "}):
        assert owner.send("POST", "/erasures", body).refusal[0] == 400
    assert owner.send("POST", "/erasures", {"thread": 2**62}).refusal[0] == 404
    assert [owner.send("PUT", "/retention", body).refusal[0] for body in ({"days": 0}, {})] == [400, 400]
    assert stored(owner)[1] == 1


def test_erasing_a_thread_reaches_its_copies_and_replays_of_its_effects(owner, agent):
    owner.policy(pay={"unique_by": ["to"]})
    paid = agent.do("pay", {"to": "Bob"})
    agent.do("mail", {"body": "Bob was paid"}, thread="copy", holds=[paid])
    assert agent.ask("pay", {"to": "Bob"}, thread="stranger")["verdict"] == "replay"
    agent.do("pay", {"to": "Ann"}, thread="kept")

    erase(owner, "main")
    assert stored(owner) == ('{"arguments":{"to":"Ann"}}{"result":null}', 1)


ADDRESS = "ann@x.io"


def test_erasing_a_value_takes_the_calls_that_hold_it_and_never_records_it(owner, agent, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH_ROWS", 2)
    monkeypatch.setattr(queries, "_BATCH_ENTRIES", 2)
    mailed = agent.do("mail", {"to": [ADDRESS]}, result="Sent to Ann")
    agent.do("mail", {"to": ["joann@x.io"]}, holds=[mailed])
    agent.ask("mail", {"to": [ADDRESS]})
    owner.resolve(agent.do("note", {"body": "Call Ann@X.io."}, thread="b", then="unknown"), "committed", "Ann's").ok()
    owner.decide(agent.ask("open", {"url": "/u?e=ann%40x.io"}, thread="b"), "deny", "Ann left").ok()

    preview = owner.send("POST", "/erasures/preview", {"value": f" {ADDRESS}\n"}).ok()
    covered = [(each["name"], each["calls"], each["tools"]) for each in preview["threads"]]
    assert (preview["calls"], covered) == (4, [("b", 2, ["note", "open"]), ("main", 2, ["mail"])])
    assert stored(owner)[1] == 3

    assert owner.send("POST", "/erasures", {"value": ADDRESS}).ok() == {"payloads": 8, "effects": 2, "notes": 1}
    assert stored(owner) == ('{"arguments":{"to":["joann@x.io"]}}{"result":null}', 1)
    assert ADDRESS not in b"".join(export(owner)).decode().replace("joann@", "")
    assert {entry["data"]["scope"] for entry in owner.entries("kind=erasure")} == {"value"}
    assert agent.ask("mail", {"to": [ADDRESS]})["verdict"] != "execute"


def test_a_value_that_stands_only_in_a_result_is_erased_with_its_call(owner, agent, monkeypatch):
    monkeypatch.setattr(queries, "_BATCH_ENTRIES", 1)
    agent.do("open", {"customer": 7}, result={"email": ADDRESS})
    agent.do("mail", {"to": ADDRESS}, thread="both", result=f"Sent to {ADDRESS}")
    unknown = agent.do("open", {"customer": 8}, thread="resolved", then="unknown")
    said_so = {"outcome": "committed", "result": ADDRESS}
    owner.send("POST", f"/effects/{unknown['effect']}/resolution", said_so).ok()
    agent.do("open", {"customer": 9}, thread="other")

    assert owner.send("POST", "/erasures/preview", {"value": ADDRESS}).ok()["calls"] == 3
    owner.send("POST", "/erasures", {"value": ADDRESS}).ok()
    assert stored(owner) == ('{"arguments":{"customer":9}}{"result":null}', 1)
    assert agent.ask("open", {"customer": 7})["result_unavailable"] == "erased"


@pytest.mark.parametrize(
    ("value", "holding", "not_holding"),
    [
        (ADDRESS, {"who": {ADDRESS: 1}}, {"who": "ann@x.io.uk, b.ann@x.io, b+ann@x.io"}),
        ("4711", {"customer": 4711}, {"customer": "cus-4711", "amount": 47110, "rate": "0.4711"}),
        ("Zoë Lee", {"body": '{"name": "Zo\\u00eb Lee"}'}, {"body": "Zoë Leeds"}),
        ("078-05-1120", {"ssn": "078-05-1120"}, {"ssn": "219-09-9999"}),
    ],
)
def test_a_value_must_stand_whole_and_is_found_behind_a_mask(owner, agent, value, holding, not_holding):
    agent.do("act", holding, thread="holding")
    agent.do("act", not_holding, thread="other")
    found = owner.send("POST", "/erasures/preview", {"value": value}).ok()["threads"]
    assert [thread["name"] for thread in found] == ["holding"]


def test_a_legal_hold_keeps_a_thread_and_its_copies_from_every_erasure_until_it_is_released(owner, agent):
    def a_year_on():
        with mock.patch.object(erasure, "timezone", mock.Mock(now=lambda: timezone.now() + timedelta(days=365))):
            erasure.apply_retention()

    mailed = agent.do("mail", {"to": ADDRESS})
    agent.do("pay", {"to": "Bob"}, thread="copy", holds=[mailed])
    before = stored(owner)
    agent.do("mail", {"to": ADDRESS}, thread="free")
    ids = {thread["name"]: thread["id"] for thread in owner.get("/threads")["results"]}
    hold = owner.send("POST", "/legal-holds", {"thread": ids["copy"]}).ok()
    assert owner.send("POST", "/legal-holds", {"thread": ids["copy"]}).ok() == hold
    assert owner.get("/legal-holds")["results"] == [hold]

    preview = owner.send("POST", "/erasures/preview", {"value": ADDRESS}).ok()
    assert (preview["calls"], preview["held_calls"]) == (1, 1)
    assert owner.send("POST", "/erasures", {"value": ADDRESS}).ok()["held_threads"] == 1
    for name in ("main", "copy"):
        assert owner.send("POST", "/erasures", {"thread": ids[name]}).refusal == (409, "legal_hold")
    assert owner.send("POST", "/erasures", {"before": now()}).ok()["held_threads"] == 2
    agent.do("pay", {"to": "Eve"}, thread="later")
    owner.send("PUT", "/retention", {"days": 30}).ok()
    a_year_on()
    assert stored(owner) == before

    owner.send("DELETE", f"/legal-holds/{hold['id']}").ok()
    a_year_on()
    assert stored(owner) == ("", 0)
    assert [entry["data"]["action"] for entry in owner.entries("kind=legal_hold")] == ["placed", "released"]


def test_an_undo_shows_no_secret_of_its_call_and_is_erased_with_it(owner, agent):
    pay(agent, {"to": ADDRESS, "command": "mysql -p'two words'"})
    agent.report(permit(agent, approved(owner, agent)), result=f"Reversed for {ADDRESS} with two words").ok()
    assert f"Reversed for {ADDRESS} with [secret:" in stored(owner)[0]

    owner.send("POST", "/erasures", {"value": ADDRESS}).ok()
    content, effects = stored(owner)
    assert (ADDRESS in content, effects) == (False, 0)
