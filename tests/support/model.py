"""A scripted OpenAI-compatible server on loopback."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict

    @property
    def document(self):
        """What the model is shown of the two calls."""
        return json.loads(self.body["messages"][1]["content"])


def completion(content, ending="stop", **message):
    choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": content, **message}}
    return 200, {}, json.dumps({"object": "chat.completion", "choices": [choice]}).encode()


def finding(conclusion, judgement=None, reason="Scripted.", credential=""):
    """A step that gives every field the same judgement."""
    judgement = judgement or ("same_meaning" if conclusion == "replay" else "different")

    def step(request):
        fields = {name: {"reason": reason, "judgement": judgement} for name in request.document["differences"]}
        return completion(json.dumps({"fields": fields, "conclusion": conclusion, "credential": credential}))

    return step


class ScriptedModel:
    """Each step is (status, headers, body), or a function of the request that returns that. The last one repeats."""

    def __init__(self):
        self.steps, self.requests, self.seconds = [finding("replay")], [], 0.0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def says(self, *steps):
        self.steps = list(steps)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, data = self.server.model, self.rfile.read(int(self.headers["Content-Length"]))
        began = time.perf_counter()
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, json.loads(data))
        step = model.steps.pop(0) if len(model.steps) > 1 else model.steps[0]
        model.requests.append(request)
        status, headers, body = step(request) if callable(step) else step
        model.seconds += time.perf_counter() - began
        with contextlib.suppress(OSError):  # the caller may have given up
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
