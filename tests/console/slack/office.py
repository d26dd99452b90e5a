"""A tenant with a Slack app, whose people use the console's pages and Slack's buttons."""

import re
import secrets

from django.test import Client

from tests.console.slack import stand_in
from tests.fence.actions.notices.desk import Desk

FORM = "application/x-www-form-urlencoded"
BOB, EVE = {"to": "Bob", "amount": 500}, {"to": "Eve", "amount": 500}


class Office(Desk):
    def __init__(self, monkeypatch, slack):
        super().__init__(monkeypatch)
        self.admin.policy()
        self.slack, self.owner = slack, self.person()

    def connect(self, person=None, **changes):
        form = {"token": self.slack.token, "signing_secret": self.slack.secret, "channel": stand_in.CHANNEL}
        return (person or self.owner).client.post("/settings/slack", form | changes, follow=True)

    def do(self, what, person=None, **fields):
        return (person or self.owner).client.post("/settings/slack/change", {"do": what, **fields}, follow=True)

    def code_for(self, person):
        return re.search(r"/acrfence-\w+ \w+", self.do("link", person).text)[0]

    def type(self, user, typed):
        answer = self.receive(*self.slack.signed(stand_in.command(user, typed))).json()
        stand_in.check_message(answer)
        assert answer["response_type"] == "ephemeral"
        return stand_in.read(answer)

    def linked(self, role="reviewer", user=None):
        """A new member, whose `slack` is the id of their Slack account."""
        person = self.person(role)
        person.slack = user or f"U{secrets.token_hex(5).upper()}"
        assert self.type(person.slack, self.code_for(person)).startswith("Linked.")
        return person

    def receive(self, body, headers):
        return Client(enforce_csrf_checks=True).post(
            f"/slack/{self.id}", body, FORM, headers=headers | {"Host": "localhost"}
        )

    def click(self, user, message, label, **options):
        """Returns what the user is told in private, if anything."""
        told = len(self.slack.private)
        answer = self.receive(*self.slack.signed(stand_in.click(user, message, label, **options)))
        assert (answer.status_code, answer.content) == (200, b"")
        self.send()
        return "".join(text for to, text in self.slack.private[told:] if to == user)

    def fork(self, first=BOB, then=EVE, thread="main"):
        self.agent.do("transfer", first, thread=thread)
        held = self.agent.ask("transfer", then, thread=thread)
        assert held["review"]
        return held

    def message(self):
        """The newest, once all that is due has been sent."""
        self.send()
        return self.slack.messages[-1]

    def state(self, held):
        return self.admin.get(f"/reviews/{held['review']}")["state"]

    def two_people(self):
        self.admin.send("PATCH", "/tenant", {"approvers": 2}).ok()
