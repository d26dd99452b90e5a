"""A shop's back end on loopback. It honours idempotency keys on refunds only, and keeps books of what it really did."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from bench.day.script import TOOL_CRASH

Entry = dict[str, Any]

# How long after its caller gave up a slow request still lands.
LATE_SECONDS = 0.3

_REFUSALS = {"declined": 402, "throttled": 429}


class Provider(ThreadingHTTPServer):
    """`faults[wish]` is what happens to the next request for that wish."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.books: list[Entry] = []
        self.faults: dict[str, str] = {}
        self._lock, self._late = threading.Lock(), list[threading.Timer]()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.await_late_requests()
        self.shutdown()
        self.server_close()

    def await_late_requests(self) -> None:
        for landing in self._late:
            landing.join()

    def serve(self, action: str, request: Entry) -> tuple[int, object] | None:
        """The status and the body, or None to hang up."""
        if action == "search":
            return 200, [entry for entry in self.books.copy() if entry.items() >= request.items()]
        fault = self.faults.pop(request["wish"], None)
        if fault in _REFUSALS:
            return _REFUSALS[fault], {"error": fault}
        if fault == "lands late":
            self._late.append(landing := threading.Timer(LATE_SECONDS, self._book, (action, request)))
            landing.start()
            return 504, {"error": "gateway timeout"}
        if fault == "lost before":
            return None
        entry = self._book(action, request)
        if fault == TOOL_CRASH:
            return 200, {}
        if fault == "502 after":
            return 502, {"error": "bad gateway"}
        return None if fault == "lost after" else (200, entry)

    def _book(self, action: str, request: Entry) -> Entry:
        with self._lock:
            for entry in self.books:
                if action == "refund" and entry.get("key") == request["key"]:
                    return entry
            self.books.append({**request, "action": action, "number": len(self.books) + 1, "at": time.time()})
            return self.books[-1]


class _Request(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if answer := self.server.serve(self.path.strip("/"), request):
            body = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
