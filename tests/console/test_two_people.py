"""The ways in which one person might get past the two-person rule, and an owner's way out."""

import re
from datetime import timedelta

import pytest
from allauth.account.models import EmailAddress
from django.core import mail
from django.db import transaction
from django.utils import timezone

from fence.actions.access import announcements, members
from fence.actions.access.tenants import update_tenant
from fence.db.scope import acting_for
from fence.models import Announcement, Tenant
from tests.console import histories
from tests.console.histories import BOB, decide, page_of

CANNOT_BE_MET = "The two-person rule cannot be met"
TOKEN = "tok_9f8Ae2LqZ7vB41xYkPw3"


@pytest.fixture
def owner(team):
    owner = team.person()
    update_tenant(owner.actor, approvers=2)
    return owner


@pytest.fixture
def agent(team):
    return team.admin.agent()


def approve(team, person, held):
    decide(team, person, held, "approve", note="checked")
    return team.admin.get(page_of(held))["state"]


def waive(person, *ids, reason="The reviewer has left"):
    return person.client.post("/settings/tenant/waiver", {"waived": ids, "reason": reason}, follow=True)


def test_the_operators_token_and_those_made_with_it_are_no_second_person(team, owner, agent):
    held, doubtful = histories.fork(agent), agent.do("charge", BOB, then="unknown")
    approve(team, owner, held)

    for token in (team.admin, team.admin.with_role("reviewer")):
        assert token.decide(held, "approve").refusal == (403, "member_needed")
        assert token.resolve(doubtful, "failed").refusal == (403, "member_needed")
    assert team.admin.decide(held, "deny").ok()["state"] == "denied"


def test_switching_the_rule_off_frees_nothing_that_waits_and_is_announced(team, owner, agent):
    colleague, held, doubtful = team.person("reviewer"), histories.fork(agent), agent.do("charge", BOB, then="unknown")

    page = owner.client.post("/settings/tenant", {"approvers": 1}, follow=True).text

    assert "2 waiting calls from before the change still need two people" in page
    assert approve(team, owner, held) == "open"
    assert team.admin.resolve(doubtful, "failed").refusal == (403, "member_needed")
    assert approve(team, owner, histories.fork(agent)) == "approved"
    told = f"{owner.email} switched off the two-person rule"
    assert (told in colleague.client.get("/inbox").text, told in page) == (True, False)
    assert approve(team, colleague, held) == "approved"


def test_switching_the_rule_on_covers_what_already_waits(team, agent):
    owner, held = team.person(), histories.fork(agent)
    update_tenant(owner.actor, approvers=2)
    assert approve(team, owner, held) == "open"


@pytest.mark.parametrize("ending", ["removed", "made an auditor", "removed and added again"])
def test_a_vote_stops_counting_with_its_voter(team, owner, agent, ending):
    voter, held = team.person("reviewer"), histories.fork(agent)
    approve(team, voter, held)
    if ending == "made an auditor":
        members.set_role(owner.actor, voter.member.id, "auditor")
    else:
        members.remove_member(owner.actor, voter.member.id)
    second = team.person("reviewer", voter.user if "again" in ending else None)

    assert [approve(team, person, held) for person in (owner, second)] == ["open", "approved"]


def test_every_page_says_when_the_members_cannot_meet_the_rule(team, owner):
    auditor = team.person("auditor")
    assert [CANNOT_BE_MET in auditor.client.get(path).text for path in ("/inbox", "/threads")] == [True, True]
    team.person("reviewer")
    assert CANNOT_BE_MET not in auditor.client.get("/inbox").text


def test_a_waiver_frees_only_what_it_names_and_is_entered_and_announced(team, owner, agent):
    auditor, held, other = team.person("auditor"), histories.fork(agent), histories.fork(agent)
    doubtful = agent.do("charge", BOB, then="unknown")
    approve(team, owner, held)
    assert held["review"] in owner.client.get("/settings/tenant").text
    assert "Give a reason" in waive(owner, held["review"], reason=" ").text
    assert waive(auditor, held["review"]).status_code == 403

    waive(owner, held["review"])
    waive(owner, doubtful["effect"])

    assert [approve(team, owner, each) for each in (held, other)] == ["approved", "open"]
    assert team.admin.resolve(doubtful, "failed").refusal == (403, "member_needed")
    owner.client.post(f"/effects/{doubtful['effect']}", {"outcome": "failed"})
    assert team.admin.get(f"/effects/{doubtful['effect']}")["state"] == "failed"
    link = re.search(
        r'waived the second approver for 1 waiting call. <a href="([^"]+)"', auditor.client.get("/inbox").text
    )
    entry = auditor.client.get(link[1]).text
    assert ("The reviewer has left" in entry, held["review"] in entry) == (True, True)


def test_a_waiver_ends_for_good_once_a_second_member_could_approve(team, owner, agent):
    held = histories.fork(agent)
    waive(owner, held["review"])

    reviewer = team.person("reviewer")
    assert team.admin.decide(held, "approve").refusal == (403, "member_needed")
    members.leave(reviewer.member)

    assert approve(team, owner, held) == "open"


def test_a_waiver_that_was_stored_past_its_cause_does_not_count(team, owner, agent):
    held = histories.fork(agent)
    team.person("reviewer")
    with acting_for(team.id):
        Tenant.objects.filter(id=team.id).update(waived=[held["review"]])

    assert approve(team, owner, held) == "open"


def test_a_waiver_of_a_second_owner_lasts_until_there_is_one(team, owner):
    first, second = (histories.credential_reuse(team.admin.agent(), TOKEN + end) for end in "ab")
    waive(owner, first["review"], second["review"])

    reviewer = team.person("reviewer")
    assert approve(team, owner, first) == "approved"
    members.set_role(owner.actor, reviewer.member.id, "owner")
    assert approve(team, owner, second) == "open"


def test_nothing_is_waived_while_a_second_member_could_approve(team, owner, agent):
    team.person("reviewer")
    held = histories.fork(agent)
    assert "can be waived" in waive(owner, held["review"]).text
    assert approve(team, owner, held) == "open"


def test_with_one_owner_only_what_needs_two_owners_can_be_waived(team, owner, agent):
    team.person("reviewer")
    blocked, held = histories.credential_reuse(agent, TOKEN), histories.fork(agent)
    assert "needs two owners" in owner.client.get("/inbox").text
    assert "can be waived" in waive(owner, blocked["review"], held["review"]).text

    assert CANNOT_BE_MET not in waive(owner, blocked["review"]).text
    assert approve(team, owner, blocked) == "approved"


def test_an_announcement_stays_until_its_own_reader_dismisses_it(team, owner):
    first, second = team.person("reviewer"), team.person("auditor")
    update_tenant(owner.actor, approvers=1)
    drawn = re.search(r'name="up_to" value="([^"]+)"', first.client.get("/inbox").text)[1]
    update_tenant(owner.actor, approvers=2)
    update_tenant(owner.actor, approvers=1)

    reply = first.client.post("/announcements/dismissal", {"up_to": drawn, "back": "//elsewhere.example/"})

    assert reply.url == team.url("/inbox")
    assert [person.client.get("/inbox").text.count("switched off") for person in (first, second)] == [1, 2]
    with acting_for(team.id):
        assert Announcement.objects.of(team.id).count() == 3


def test_an_approver_who_is_removed_is_told_by_mail_once_the_mail_server_takes_it(team, owner, outbox, monkeypatch):
    removed, _unverified = team.person("reviewer"), team.person("auditor")
    EmailAddress.objects.filter(user=removed.user).update(verified=True)

    def refuse(*_):
        raise ConnectionRefusedError

    # Held until the end, so that the shared server's worker, which sends no mail, cannot take the rows.
    with acting_for(team.id), transaction.atomic():
        members.remove_member(owner.actor, removed.member.id)
        told = Announcement.objects.of(team.id)
        told.update(mail_due=timezone.now() - timedelta(minutes=1))
        with monkeypatch.context() as patch:
            patch.setattr(mail.EmailMessage, "send", refuse)
            announcements.mail_due()
        assert told.filter(mail_due__gt=timezone.now()).update(mail_due=timezone.now() - timedelta(minutes=1)) == 2
        announcements.mail_due()
        announcements.mail_due()

    [message] = [message for message in outbox if owner.email in message.body]
    assert (message.to, f"removed {removed.email}" in message.body) == ([removed.email], True)


def test_an_unknown_outcome_keeps_its_rule_in_a_review_that_opens_later(team, owner, agent):
    doubtful = agent.do("charge", BOB, then="unknown")
    update_tenant(owner.actor, approvers=1)
    held = agent.ask("charge", BOB)
    assert approve(team, owner, held) == "open"

    waive(owner, doubtful["effect"])
    assert approve(team, owner, held) == "approved"


def test_an_override_stops_counting_when_its_voter_is_no_longer_an_owner(team, owner, agent):
    voter, blocked = team.person(), histories.credential_reuse(agent, TOKEN)
    approve(team, voter, blocked)
    members.set_role(owner.actor, voter.member.id, "reviewer")
    assert approve(team, owner, blocked) == "open"
