"""Clients of the wire contract that share no code with the SDK: over HTTP, or straight into this process."""

import base64
import hashlib
import io
import json
import secrets
import time
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import unquote

import urllib3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwk(key):
    return {"kty": "OKP", "crv": "Ed25519", "x": b64(key.public_key().public_bytes_raw())}


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body, parse_float=Decimal)

    def ok(self):
        assert self.status in (200, 201, 204), self.body
        return self.json() if self.body else None

    @property
    def refusal(self):
        assert self.headers["Content-Type"] == "application/problem+json", self.body
        return self.status, self.json()["code"]


def over_http(url):
    pool = urllib3.PoolManager(maxsize=64, retries=False, timeout=120)

    def send(method, path, authorization, body):
        reply = pool.request(method, url + path, body=body or None, headers={"Authorization": authorization})
        return Reply(reply.status, reply.headers, reply.data)

    return send


def in_process(method, path, authorization, body):
    """Chooses between the agent app and Django as `acrfence_site.asgi` does."""
    from django.test import Client

    from fence.api.agent import app

    route, started = unquote(path.partition("?")[0]), []
    if app.serves(method, route):
        environ = {"PATH_INFO": route, "HTTP_AUTHORIZATION": authorization, "CONTENT_LENGTH": str(len(body))}
        chunks = app.wsgi(environ | {"wsgi.input": io.BytesIO(body)}, lambda *head: started.extend(head))
        return Reply(int(started[0][:3]), urllib3.HTTPHeaderDict(started[1]), b"".join(chunks))
    headers = {"Authorization": authorization, "Host": "localhost"}
    reply = Client().generic(method, path, body, "application/json", headers=headers)
    return Reply(reply.status_code, reply.headers, reply.getvalue())


class Admin:
    """The holder of a Bearer token."""

    def __init__(self, tenant_id, token, send=in_process):
        self.tenant_id, self.token, self.transport = tenant_id, token, send

    @classmethod
    def of_new_tenant(cls, send=in_process):
        from fence.actions.access.tenants import create_tenant

        created = create_tenant(f"tenant-{secrets.token_hex(4)}")
        return cls(created.tenant.id, created.admin_token, send)

    def send(self, method, route, body=None):
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        return self.transport(method, f"/api/v1{route}", f"Bearer {self.token}", data)

    def get(self, route):
        return self.send("GET", route).ok()

    def with_role(self, role):
        token = self.send("POST", "/tokens", {"name": role, "role": role}).ok()["token"]
        return Admin(self.tenant_id, token, self.transport)

    def agent(self, name=None, **options):
        key = Ed25519PrivateKey.generate()
        body = {"name": name or f"agent-{secrets.token_hex(4)}", "public_key": jwk(key), **options}
        enrolled = self.send("POST", "/agents", body).ok()
        return Agent(enrolled["id"], enrolled["key_id"], key, self.transport)

    def policy(self, **tools):
        return self.send("PUT", "/policy", {"tools": tools}).ok()

    def decide(self, answer, decision, note="checked", **extra):
        route = f"/reviews/{answer['review']}"
        body = {"decision": decision, "fingerprint": self.get(route)["fingerprint"], "note": note, **extra}
        return self.send("POST", f"{route}/decision", body)

    def resolve(self, answer, outcome, result=None):
        return self.send("POST", f"/effects/{answer['effect']}/resolution", {"outcome": outcome, "result": result})

    def entries(self, query=""):
        """The newest 200, oldest first."""
        return self.get(f"/ledger/entries?limit=200&{query}")["results"][::-1]


class Agent:
    def __init__(self, agent_id, key_id, key, send):
        self.id, self.key_id, self.key, self.transport = agent_id, key_id, key, send

    def attest(self, method, path, data, header=(), **claims):
        header = {"alg": "EdDSA", "typ": "acrfence+jwt", "kid": self.key_id, **dict(header)}
        digest = b64(hashlib.sha256(data).digest())
        claims = {"iat": int(time.time()), "htm": method, "htu": path, "body_sha256": digest, **claims}
        signed = ".".join(b64(json.dumps(part, separators=(",", ":")).encode()) for part in (header, claims))
        return f"Attestation {signed}.{b64(self.key.sign(signed.encode()))}"

    def send(self, method, route, body=None):
        if isinstance(body, dict):
            body = json.dumps({"nonce": secrets.token_urlsafe(12), **body}).encode()
        path = f"/api/v1{route}"
        return self.transport(method, path, self.attest(method, path.partition("?")[0], body or b""), body or b"")

    @staticmethod
    def body(tool, arguments, *, holds=(), blind=False, path=(), thread="main", at=(), **extra):
        """`holds` are earlier answers; each step of `path` is written "turn/call"; `at` adds to the position."""
        steps = [dict(zip(("turn", "call"), step.split("/"), strict=True)) for step in path]
        position = {"receipts": [answer["receipt"] for answer in holds], "complete": not blind, "path": steps}
        call = {
            "thread": thread,
            "tool": tool,
            "arguments": arguments,
            "position": position | {"reader": "code"} | dict(at),
        }
        return {"nonce": secrets.token_urlsafe(12), **call, **extra}

    def ask(self, tool, arguments, **options):
        return self.send("POST", "/calls", self.body(tool, arguments, **options)).ok()

    def report(self, answer, outcome="committed", result=None, **extra):
        body = {"receipt": answer["receipt"], "outcome": outcome, "result": result, **extra}
        return self.send("POST", f"/effects/{answer['effect']}/outcome", body)

    def do(self, tool, arguments, *, then="committed", result=None, **options):
        """Ask, insist on a permit, and report."""
        answer = self.ask(tool, arguments, **options)
        assert answer["verdict"] == "execute", answer
        self.report(answer, then, result).ok()
        return answer

    def restore(self, thread="main", **extra):
        return self.send("POST", "/restores", {"thread": thread, **extra}).ok()


def said(answer):
    return f"{answer['verdict']} {answer['reason']}"
