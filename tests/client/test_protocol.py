"""The vectors of docs/reference/protocol.md hold for the Python SDK and for the server. client-ts tests them itself."""

import hashlib
import hmac
import json
import time

import pytest
from joserfc import jws
from joserfc.jwk import OKPKey

from acrfence._protocol import privacy
from acrfence._protocol.call import Call, Verdict
from acrfence._protocol.keys import AgentKey
from acrfence._values import stored_results
from tests.support.server import ROOT

FILE = ROOT / "docs/reference/protocol-vectors.json"
VECTORS = json.loads(FILE.read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize("vector", VECTORS["signing"])
def test_signatures(vector, monkeypatch):
    token = vector["authorization"].removeprefix("Attestation ")
    claims = json.loads(jws.deserialize_compact(token, OKPKey.import_key(VECTORS["public_key"]), ["EdDSA"]).payload)
    assert (claims["htm"], claims["htu"]) == (vector["method"], vector["path"])
    monkeypatch.setattr(time, "time", lambda: vector["iat"])
    made = AgentKey.parse(VECTORS["key"]).authorization(vector["method"], vector["path"], vector["body"].encode())
    assert made == vector["authorization"]


@pytest.mark.parametrize("vector", VECTORS["receipts"])
def test_receipts(vector):
    verdict = Verdict(Call("job", "pay", {}, vector["presented"]), {"verdict": "replay", "receipt": vector["receipt"]})
    assert verdict.receipts_after(vector["held"]) == vector["after"]


@pytest.mark.parametrize("vector", VECTORS["stored_results"])
def test_stored_results(vector):
    value = stored_results.read(vector["stored"])
    assert (repr(value), stored_results.write(value)) == (vector["python"], vector["stored"])


@pytest.mark.parametrize("vector", VECTORS["private"])
def test_private_arguments(vector):
    key = vector["digest_key"].encode()
    by_the_page = "private1:" + hmac.new(key, vector["canonical"].encode(), hashlib.sha256).hexdigest()[:32]
    assert privacy.digest(key, vector["value"]) == by_the_page == vector["sent"]


def test_the_requests_get_their_replies(fence):
    latest = {}
    for vector in VECTORS["requests"]:
        route, body = vector["route"], json.dumps(vector["body"])
        for name, value in latest.items():
            route, body = route.replace(f"${name}", value), body.replace(f"${name}", value)
        reply = fence._client._http.send("POST", route, body.encode())
        assert reply.items() >= vector["reply"].items(), vector["name"]
        if "receipt" in reply:
            latest = {name: reply[name] for name in ("effect", "receipt")}
