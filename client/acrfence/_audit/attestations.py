"""Checking that an agent signed for each entry that names it as the actor."""

import base64
import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from acrfence._audit import Untrue

# The fence allows 300 seconds by its web server's clock. The rest is for queues, and for the database's clock.
_AGE_SECONDS = 900
# A request that was under way when its key was revoked is entered afterwards.
_REVOCATION_SECONDS = 300

# An entry's kind: the route that it must have been signed for, and the member of `data` that the route names.
_ROUTES = {
    "verdict": (re.compile("/api/v1/(?:calls|catch-ups)"), ""),
    "restore": (re.compile("/api/v1/restores"), ""),
    "undo": (re.compile("/api/v1/undos"), ""),
    "outcome": (re.compile("/api/v1/effects/([^/]+)/outcome"), "effect"),
    "decision": (re.compile("/api/v1/reviews/([^/]+)/fork"), "review"),
}
_ONLY_BY_AGENTS = ("verdict", "restore", "undo", "outcome")


@dataclass(slots=True)
class _AgentKey:
    agent: str
    public: Ed25519PublicKey
    revoked: float = float("inf")


class AgentKeys:
    """The keys that the entries so far have enrolled."""

    def __init__(self) -> None:
        self._keys: dict[str, _AgentKey] = {}

    def learn(self, entry: dict[str, Any]) -> None:
        data = entry["data"]
        if data["action"] == "added" and data["key"] not in self._keys:
            public = Ed25519PublicKey.from_public_bytes(_decode(data["public_key"]["x"]))
            self._keys[data["key"]] = _AgentKey(data["agent"], public)
        elif data["action"] == "revoked" and data["key"] in self._keys:
            key = self._keys[data["key"]]
            key.revoked = min(key.revoked, _time(entry))
        else:
            raise Untrue("it adds a key twice, or revokes one that was never added")

    def check(self, entry: dict[str, Any]) -> None:
        actor, data, by_agent = entry["actor"], entry["data"], entry["actor"]["type"] == "agent"
        if by_agent != ("attestation" in entry) or (entry["kind"] in _ONLY_BY_AGENTS and not by_agent):
            raise Untrue("an agent's entry must have its attestation, and no other entry may have one")
        if not by_agent:
            return
        header, claims, signature = entry["attestation"].split(".")
        key = self._keys.get(_key_id(header))
        if key is None or not key.agent == actor["id"] == data.get("agent", key.agent):
            raise Untrue("its attestation names a key that the ledger had not enrolled for its agent")
        try:
            key.public.verify(_decode(signature), f"{header}.{claims}".encode())
        except InvalidSignature:
            raise Untrue("the agent's signature is not valid") from None
        claimed, at = json.loads(_decode(claims)), _time(entry)
        if at > key.revoked + _REVOCATION_SECONDS:
            raise Untrue("the agent's key had been revoked by then")
        if not at - _AGE_SECONDS <= claimed["iat"] <= at + _AGE_SECONDS:
            raise Untrue("its attestation was made at another time")
        if entry["kind"] in _ROUTES:
            route, subject = _ROUTES[entry["kind"]]
            path = route.fullmatch(claimed["htu"])
            if claimed["htm"] != "POST" or path is None or (subject and str(UUID(path[1])) != data[subject]):
                raise Untrue("its attestation is for another request")


@lru_cache(maxsize=4096)
def _key_id(encoded: str) -> str:
    header = json.loads(_decode(encoded))
    if header["alg"] not in ("EdDSA", "Ed25519") or header["typ"] != "acrfence+jwt":
        raise Untrue("its attestation is another kind of token")
    return str(UUID(str(header["kid"])))


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def _time(entry: dict[str, Any]) -> float:
    return datetime.fromisoformat(entry["at"]).timestamp()
