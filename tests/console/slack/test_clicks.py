"""Whose click counts, and for what."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from django.db import connection

from fence.actions.access import members
from fence.db.scope import acting_for, transaction_for
from fence.models import Announcement, Review
from tests.console.slack import stand_in
from tests.console.slack.office import BOB, EVE
from tests.console.slack.stand_in import buttons, read
from tests.support.wire import said


def test_a_fork_is_approved_by_a_click_and_runs_once(office):
    alice, held = office.linked(), office.fork()
    shown = office.message()
    assert office.click(alice.slack, shown, "Approve") == ""
    assert f"Approved. Decided by “{alice.email}”." in read(office.message())

    ran = office.agent.do("transfer", EVE)
    assert said(ran) == "execute approved"
    assert "already used" in office.click(alice.slack, shown, "Approve")
    assert office.agent.ask("transfer", EVE)["verdict"] != "execute"
    assert "Approved and run." in read(office.slack.messages[0]) and not buttons(office.slack.messages[0])
    [entry] = office.admin.entries("kind=decision")
    assert (entry["actor"]["name"], entry["data"]["review"]) == (alice.email, held["review"])
    assert (entry["data"]["via"], entry["data"]["slack_user"]) == ("slack", f"{stand_in.WORKSPACE}/{alice.slack}")
    for page in ("/ledger", f"/reviews/{held['review']}"):
        assert "through Slack" in alice.client.get(page).text


@pytest.mark.parametrize(("label", "state"), [("Same action", "replayed"), ("Deny", "denied")])
def test_the_other_buttons_decide_as_the_console_s_do(office, label, state):
    alice, held = office.linked(), office.fork()
    assert office.click(alice.slack, office.message(), label) == ""
    assert office.state(held) == state
    assert office.agent.ask("transfer", EVE)["verdict"] == {"replayed": "replay", "denied": "block"}[state]


def test_same_action_names_which_of_several(office):
    alice, first = office.linked(), office.agent.do("transfer", BOB, result="to Bob")
    office.agent.do("transfer", {"to": "Carol", "amount": 7}, holds=[first], result="to Carol")
    office.agent.ask("transfer", EVE)
    shown = office.message()
    assert "Carol" in read(shown).partition("2. Forgotten")[2]
    office.click(alice.slack, shown, "Same action as 2")
    assert office.agent.ask("transfer", EVE)["result"] == "to Carol"


@pytest.mark.parametrize(("label", "state"), [("It did not happen: run it", "failed"), ("It happened", "committed")])
def test_an_unknown_outcome_is_asked_in_its_own_words(office, label, state):
    alice, lost = office.linked(), office.agent.do("transfer", BOB, then="unknown")
    office.agent.ask("transfer", BOB)
    shown = office.message()
    assert "Check the target system" in buttons(shown)[label]["confirm"]["text"]["text"]
    office.click(alice.slack, shown, label)
    assert office.admin.get(f"/effects/{lost['effect']}")["state"] == state


def test_only_a_linked_member_with_the_role_decides(office):
    removed, demoted, returned, alice = (office.linked() for _ in range(4))
    held, shown = office.fork(), office.message()
    members.remove_member(office.owner.actor, removed.member.id)
    members.set_role(office.owner.actor, demoted.member.id, "auditor")
    members.leave(returned.member)
    office.person("reviewer", returned.user)

    for label in buttons(shown):
        for user in ("USTRANGER", removed.slack, returned.slack):
            assert "not linked" in office.click(user, shown, label)
        assert "not linked" in office.click(alice.slack, shown, label, workspace="TELSEWHERE")
        assert "yours is auditor" in office.click(demoted.slack, shown, label)
    assert office.state(held) == "open"
    members.set_role(office.owner.actor, demoted.member.id, "reviewer")
    office.click(demoted.slack, shown, "Approve")
    assert office.state(held) == "approved"


def test_a_forged_or_old_request_decides_nothing(office, slack):
    alice, held = office.linked(), office.fork()
    form = stand_in.click(alice.slack, office.message(), "Approve")
    body, headers = slack.signed(form)
    denial = slack.signed(stand_in.click(alice.slack, office.message(), "Deny"))
    refused = [
        slack.signed(form, secret="another app's"),
        slack.signed(form, age=310),
        slack.signed(form, age=-310),
        (body, {}),
        (body, denial[1]),
        (body + b"\xff", headers),
        (body, headers | {"X-Slack-Request-Timestamp": "9" * 400}),
        (body, headers | {"X-Slack-Signature": "v0=é"}),
    ]
    assert [office.receive(*request).status_code for request in refused] == [401] * len(refused)
    office.send()
    assert (office.state(held), slack.private) == ("open", [])
    assert office.receive(*slack.signed(form, age=280)).status_code == 200
    assert office.state(held) == "approved"


def test_a_signed_request_that_is_no_click_is_refused(office, slack):
    payloads = ["", "[]", "null", "{}", '{"actions": [{"value": 1}], "container": {}}', "[" * 100_000]
    for form in [*({"payload": payload} for payload in payloads), {}, stand_in.command("U\0", "/acrfence code")]:
        assert office.receive(*slack.signed(form)).status_code == 400
    assert office.receive(b"ssl_check=1", {}).status_code == 200


def test_a_second_click_says_who_was_first(office):
    alice, ben, held = office.linked(), office.linked(), office.fork()
    shown = office.message()
    office.click(alice.slack, shown, "Deny")
    assert f"decided nothing. The review is already denied. {alice.email}" in office.click(ben.slack, shown, "Approve")
    assert office.state(held) == "denied"


def test_racing_clicks_decide_once(office, slack):
    people, _ = [office.linked() for _ in range(4)], office.fork()
    shown = office.message()

    def press(person, label):
        try:
            return office.receive(*slack.signed(stand_in.click(person.slack, shown, label))).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(press, people, ["Approve", "Deny"] * 2)) == [200] * 4
    office.send()
    assert (len(office.admin.entries("kind=decision")), len(slack.private)) == (1, 3)


def test_a_click_is_bound_to_what_was_shown(office):
    alice, first = office.linked(), office.agent.do("transfer", BOB)
    held, shown = office.agent.ask("transfer", EVE), office.message()
    office.agent.do("transfer", {"to": "Carol", "amount": 7}, holds=[first])
    assert office.agent.ask("transfer", EVE)["review"] == held["review"]

    assert "has changed since you read it" in office.click(alice.slack, shown, "Approve")
    assert office.state(held) == "open" and "Carol" in read(office.message())
    office.click(alice.slack, office.message(), "Approve")
    assert office.state(held) == "approved"


def test_one_person_is_never_two_approvers(office):
    alice, ben = office.linked(), office.linked()
    office.two_people()
    held, shown = office.fork(), office.message()
    assert "Approving takes two people." in read(shown)
    assert office.click(alice.slack, shown, "Approve") == ""
    assert f"“{alice.email}” has approved. A second person must agree." in read(office.message())

    assert "You have already agreed" in office.click(alice.slack, office.message(), "Approve")
    form = {"decision": "approve", "fingerprint": office.admin.get(f"/reviews/{held['review']}")["fingerprint"]}
    assert alice.client.post(f"/reviews/{held['review']}", form).status_code == 409

    def unlink(person):
        links = office.owner.client.get("/settings/slack").text.partition(f"/{person.slack} ")[2]
        office.do("unlink", link=links.partition('name="link" value="')[2][:36])

    unlink(alice)
    assert office.type("UHERSECOND", office.code_for(alice)).startswith("Linked.")
    assert "You have already agreed" in office.click("UHERSECOND", shown, "Approve")
    office.linked(user=alice.slack)
    assert "as another member" in office.click(alice.slack, shown, "Approve")
    assert office.state(held) == "open"

    assert office.click(ben.slack, shown, "Approve") == ""
    assert office.state(held) == "approved"
    assert f"Decided by “{ben.email}”. The first approval was by “{alice.email}”." in read(office.message())
    with acting_for(office.id):
        told = Announcement.objects.of(office.id).filter(text__contains="in your name through Slack")
        assert sorted(told.values_list("user_id", flat=True)) == [alice.user.pk, ben.user.pk]


def with_approve(message):
    """The message with a button that it never had, as whoever holds the bot token could make it."""
    forged = buttons(message)["Deny"] | {"action_id": "approve", "text": {"text": "Approve"}}
    return message | {"blocks": [{"elements": [forged]}]}


def test_a_spent_credential_is_never_overridden(office):
    owner, token = office.linked("owner"), "tok_9f8e7d6c5b4a39281706"
    held = office.fork(BOB | {"approval_token": token}, EVE | {"approval_token": token})
    shown = office.message()
    assert list(buttons(shown)) == ["Deny"] and "overridden only in the console" in read(shown)
    assert "[secret:" in read(shown) and token not in "".join(office.slack.bodies)
    assert "cannot be decided from Slack" in office.click(owner.slack, with_approve(shown), "Approve")
    assert office.state(held) == "open"


def test_a_call_too_large_to_show_is_not_decided(office):
    alice, held = office.linked(), office.fork(then=EVE | {"memo": "word " * 700})
    shown = office.message()
    assert not buttons(shown) and "too large to show whole" in read(shown) and "Eve" not in json.dumps(shown)
    value = " ".join(
        [held["review"], office.admin.get(f"/reviews/{held['review']}")["fingerprint"], sha256().hexdigest()]
    )
    forged = shown | {"blocks": [{"elements": [{"text": {"text": "Deny"}, "value": value}]}]}
    assert "cannot be decided from Slack" in office.click(alice.slack, with_approve(forged), "Approve")
    assert office.state(held) == "open"


def test_old_buttons_stop_working_when_arguments_are_off_or_the_app_is_paused(office):
    alice, held = office.linked(), office.fork()
    shown, [app] = office.message(), office.admin.get("/destinations")["results"]
    office.admin.send("PATCH", f"/destinations/{app['id']}", {"paused": True}).ok()
    assert "paused the Slack app" in office.click(alice.slack, shown, "Approve")
    office.admin.send("PATCH", f"/destinations/{app['id']}", {"paused": False}).ok()
    office.do("hide")
    assert "cannot be decided from Slack" in office.click(alice.slack, shown, "Approve")
    assert office.state(held) == "open"


def test_a_click_is_acknowledged_without_waiting_for_slack_or_for_a_lock(office, slack):
    alice, held = office.linked(), office.fork()
    request, calls = slack.signed(stand_in.click(alice.slack, office.message(), "Approve")), len(slack.bodies)
    locked, answered = threading.Event(), threading.Event()

    def hold_the_review():
        with transaction_for(office.id):
            Review.objects.of(office.id).select_for_update().get(id=held["review"])
            locked.set()
            answered.wait(60)
        connection.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold_the_review)
        assert locked.wait(60)
        status = office.receive(*request).status_code
        answered.set()
    assert (status, office.state(held)) == (200, "open")
    assert office.receive(*request).status_code == 200
    assert (office.state(held), len(slack.bodies)) == ("approved", calls)
    office.send()
    assert "Click again" in slack.private[0][1]
