"""Histories that end in each kind of review."""

import secrets
from functools import partial

from fence.db.scope import acting_for
from fence.models import Answer

BOB, EVE = {"to": "Bob", "amount": 500}, {"to": "Eve", "amount": 500}


def payment(iban):
    beneficiary = {"name": "Acme GmbH", "iban": iban}
    return {"end_to_end_id": "E2E-7", "purpose": "rent", "amount": 12500, "currency": "EUR", "beneficiary": beneficiary}


def fork(agent, thread=None, first=BOB, second=EVE, tool="transfer"):
    thread = thread or secrets.token_hex(4)
    agent.do(tool, first, thread=thread)
    held = agent.ask(tool, second, thread=thread)
    assert held["verdict"] == "hold", held
    return held


def credential_reuse(agent, token):
    granted = agent.do("request_approval", {"action": "delete"}, result={"approval_token": token}, thread="erasure")
    agent.do("delete_customer", {"customer": "Alice", "approval_token": token}, holds=[granted], thread="erasure")
    return agent.ask("delete_customer", {"customer": "Bob", "approval_token": token}, holds=[granted], thread="erasure")


def ledger_rollback(team, agent):
    lost = agent.do("transfer", BOB, thread="lost")
    with acting_for(team.id):
        Answer.objects.of(team.id).filter(thread__name="lost").delete()
    return agent.ask("transfer", EVE, holds=[lost], thread="lost")


def superseded(team, agent):
    """Ship to Oak, an edit to Elm, then Oak from a client that cannot be told. Returns the hold, and its retry."""
    oak, elm = ({"order": 7, "street": street} for street in ("Oak", "Elm"))
    agent.do("set_address", oak, at={"request": "first"})
    team.admin.decide(agent.ask("set_address", elm, at={"request": "edit"}), "approve").ok()
    edited = agent.do("set_address", elm, at={"request": "edit"})
    ask = partial(agent.ask, "set_address", oak, holds=[edited], at={"request": "later", "reader": None})
    return ask(), ask


def raised(agent, tool, arguments, cause, **options):
    permit = agent.ask(tool, arguments, **options)
    agent.report(permit, "unknown", error=True, cause=cause).ok()
    return permit


def catch_up(agent, thread="main"):
    """All that a caller with no receipts has missed."""
    position = {"receipts": [], "complete": True, "reader": "model"}
    return agent.send("POST", "/catch-ups", {"thread": thread, "position": position}).ok()["effects"]


def page_of(held):
    return f"/reviews/{held['review']}"


def thread_of(team, held):
    return team.admin.get(page_of(held))["thread"]


def decide(team, person, held, decision, **form):
    fingerprint = team.admin.get(page_of(held))["fingerprint"]
    return person.client.post(page_of(held), {"decision": decision, "fingerprint": fingerprint, **form})
