"""What arrives as a webhook, in Slack and by mail."""

import re
from datetime import timedelta

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone
from standardwebhooks import Webhook, WebhookVerificationError

from fence.actions.access.members import remove_member
from fence.actions.notices import deliveries
from fence.actors import Actor
from fence.db.scope import acting_for
from fence.models import Destination
from tests.console.people import Team

MARKUP = "` <!channel> @here <http://a.test|b>\u202e\u2028Bcc: =?utf-8?q?x?= é"


def confirmed(team):
    person = team.person("reviewer")
    EmailAddress.objects.filter(user=person.user).update(verified=True)
    return person


def try_out(desk, added):
    return desk.admin.send("POST", f"/destinations/{added['id']}/test").ok()


def test_the_official_verifier_accepts_a_webhook_and_only_unaltered(desk, receiver, monkeypatch):
    added, other = desk.add("webhook", f"{receiver.url}/in?key=k"), desk.add("webhook", f"{receiver.url}/other")
    held = desk.hold(MARKUP)
    monkeypatch.setattr(deliveries, "timezone", timezone)
    desk.change_rows(due=timezone.now() + timedelta(hours=1))
    with acting_for(desk.id):
        deliveries._LOOP.attempt(deliveries.Delivery.objects.of(desk.id).get(destination=added["id"]))
    (request,) = receiver.received

    said = Webhook(added["secret"]).verify(request.body, request.headers)
    assert (request.path, request.headers["Content-Type"]) == ("/in?key=k", "application/json")
    assert (said["type"], said["version"]) == ("review.waiting", 1)
    assert said["data"].items() >= {"tool": MARKUP, "agent_name": "billing", "url": held["review_url"]}.items()
    for secret, body in [(other["secret"], request.body), (added["secret"], request.body + b" ")]:
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(body, request.headers)


def test_an_old_secret_signs_for_a_day_beside_the_new(desk, receiver, monkeypatch):
    monkeypatch.setattr(deliveries, "timezone", timezone)
    old = desk.add("webhook", receiver.url)
    new = desk.admin.send("POST", f"/destinations/{old['id']}/secret").ok()
    try_out(desk, old)
    with acting_for(desk.id):
        Destination.objects.of(desk.id).update(rotated=timezone.now() - timedelta(hours=25))
    try_out(desk, old)
    during, after = receiver.received

    for added, request in [(old, during), (new, during), (new, after)]:
        assert Webhook(added["secret"]).verify(request.body, request.headers)["type"] == "destination.test"
    with pytest.raises(WebhookVerificationError):
        Webhook(old["secret"]).verify(after.body, after.headers)


def test_an_agents_text_stays_text_in_slack(desk, receiver):
    desk.add("slack", receiver.url)
    held = desk.hold(MARKUP)
    desk.send()
    message = receiver.received[0].json()
    link = f"<{held['review_url']}|Open the review>"

    assert re.findall("<.*?>", message["text"]) == [link]
    assert [block["text"]["text"] for block in message["blocks"] if block["text"]["type"] != "plain_text"] == [link]
    assert message["text"].count("`") == 6
    assert r"`\u0060 &lt;!channel&gt; \u0040here &lt;http\u003a//a.test|b&gt;\u202e\u2028Bcc" in message["text"]


def test_mail_reaches_a_member_and_an_agents_text_stays_text(desk, mailbox):
    person = confirmed(desk)
    desk.add("email", person.email.upper())
    held = desk.hold(MARKUP)
    desk.send()
    ((recipients, message),) = mailbox.received

    assert (recipients, message["To"], message["Bcc"]) == ([person.email], person.email, None)
    assert message["Subject"].strip().startswith("[ACRFence] Approval required: ")
    assert message["Subject"].endswith(r"\u202e\u2028Bcc: \u003d?utf-8?q?x?= é")
    assert message.get_content_type() == "text/plain"
    links = re.findall(r"\w+://\S+", message.get_content())
    assert links == [held["review_url"], f"http://testserver/t/{desk.id}/settings/notices"]


def test_no_notice_carries_arguments_or_a_threads_name(desk, receiver, mailbox):
    desk.add("webhook", f"{receiver.url}/hook")
    desk.add("slack", f"{receiver.url}/slack")
    desk.add("email", confirmed(desk).email)
    desk.agent.ask("pay", {"private_field": "private", "api_key": "private"}, thread="private")
    desk.send()
    sent = [request.body.decode() for request in receiver.received] + [str(mail) for _, mail in mailbox.received]

    assert [("pay" in text, "private" in text) for text in sent] == [(True, False)] * 3


def test_mail_goes_to_no_stranger(desk, mailbox):
    member = confirmed(desk)
    strangers = ["a@example.com", desk.person().email, confirmed(Team()).email, f"{member.email}, a@example.com"]
    for address in strangers:
        reply = desk.admin.send("POST", "/destinations", {"kind": "email", "name": "mail", "address": address})
        assert reply.refusal == (400, "unconfirmed_address")

    desk.add("email", member.email)
    desk.hold()
    remove_member(Actor.system(desk.id, "operator"), member.member.id)
    desk.send()
    assert (mailbox.received, desk.outcomes()) == ([], [("failed", 1)])
    assert desk.admin.get("/destinations")["results"][0]["paused"]


@pytest.mark.parametrize(("refusal", "outcome"), [("451 Later", ("delivered", 2)), ("550 Nobody", ("failed", 1))])
def test_only_a_passing_refusal_of_mail_is_retried(desk, mailbox, refusal, outcome):
    desk.add("email", confirmed(desk).email)
    mailbox.refusals.append(refusal)
    desk.hold()
    desk.send()
    desk.wait(60)
    desk.send()

    assert desk.outcomes() == [outcome]
