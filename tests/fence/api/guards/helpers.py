"""What the tests of conditions, limits and pauses share."""

from fence.db.scope import acting_for
from fence.ledger.entries import payloads


def paying(amount, to="Bob"):
    return {"to": to, "amount": amount}


def cap(owner, most=1000, **limit):
    owner.policy(pay={"limits": [{"sum": "amount", "max": most, **limit}]})


def shown(owner):
    """The payload of the newest verdict."""
    with acting_for(owner.tenant_id):
        [payload] = payloads(owner.tenant_id, [owner.entries("kind=verdict")[-1]["id"]]).values()
    return payload


def used(owner):
    """Of the fullest limit, by scope."""
    return {use["name"]: use["used"] for use in owner.get("/limits")["results"][0]["busiest"]}


def erase(owner, thread):
    owner.send("POST", "/erasures", {"thread": owner.get(f"/threads?name={thread}")["results"][0]["id"]}).ok()
