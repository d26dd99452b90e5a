"""The outside world, which knows nothing of the fence: a bank and a token validator, each a process of its own."""

import hmac
import json
import secrets
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from acrfence_site.demo.wire import Document, post

Routes = dict[str, Callable[..., Document]]

_TOKEN_SECONDS = 600


def validator() -> Routes:
    """Checks a token's signature and expiry. It keeps no state, so it cannot know that a token has been used."""
    secret = secrets.token_bytes(32)

    def sign(claims: str) -> str:
        return hmac.new(secret, claims.encode(), "sha256").hexdigest()

    def issue(action: str) -> Document:
        claims = f"{action}.{int(time.time()) + _TOKEN_SECONDS}.{secrets.token_hex(8)}"
        return {"approval_token": f"{claims}.{sign(claims)}"}

    def check(action: str, token: str) -> Document:
        claims, _, signature = token.rpartition(".")
        if not hmac.compare_digest(sign(claims), signature):
            return {"valid": False}
        approved, expiry, _ = claims.split(".")
        return {"valid": approved == action and time.time() < int(expiry)}

    return {"/issue": issue, "/check": check}


def bank(books: Path, validator_port: int) -> Routes:
    """Makes a transfer once per reference, as payment APIs do, and closes an account given a valid approval.

    A transfer can be looked up by its reference, and reversed.
    """
    lock = threading.Lock()
    transfers: dict[str, Document] = {}

    def book(entry: Document) -> Document:
        entry["confirmation"] = secrets.token_hex(6)
        with books.open("a") as file:
            file.write(json.dumps(entry) + "\n")
        return {"confirmation": entry["confirmation"]}

    def transfer(account: str, to: str, amount: int, ref: str) -> Document:
        with lock:
            if ref not in transfers:
                transfers[ref] = book({"kind": "transfer", "account": account, "to": to, "amount": amount, "ref": ref})
            return transfers[ref]

    def find(ref: str) -> Document:
        with lock:
            return transfers.get(ref, {})

    def reverse(account: str, confirmation: str) -> Document:
        with lock:
            return book({"kind": "reversal", "account": account, "of": confirmation})

    def close(account: str, customer: str, token: str) -> Document:
        if not post(validator_port, "/check", {"action": "close_account", "token": token})["valid"]:
            return {"error": "The approval is not valid."}
        with lock:
            return book({"kind": "closure", "account": account, "customer": customer, "token": token})

    return {"/transfer": transfer, "/find": find, "/reverse": reverse, "/close": close}


def serve(routes: Routes) -> None:
    """Print the port, and serve until the parent closes our standard input or dies."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = json.dumps(routes[self.path](**request)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    serve(validator() if sys.argv[1] == "validator" else bank(Path(sys.argv[2]), int(sys.argv[3])))
