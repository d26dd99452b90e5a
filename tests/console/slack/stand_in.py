"""A stand-in for Slack on loopback, written from Slack's reference. It shares no code with slack_sdk.

It refuses what Slack is documented to refuse, and also any text of ours in which Slack would find a mention or a link
to somewhere else. Each refusal of a message is kept in `faults`, which the fixture checks.
"""

import contextlib
import hmac
import html
import json
import re
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

WORKSPACE, CHANNEL = "T0123ABCD", "C0123ABCDEF"
MESSAGE_CHARACTERS = 11_000  # not published; about the least at which users have reported msg_blocks_too_long


def _text(text, most, kinds=("plain_text", "mrkdwn")):
    assert text["type"] in kinds
    assert 1 <= len(text["text"].encode("utf-16-le")) // 2 <= most
    if text["type"] == "mrkdwn":
        assert text["verbatim"] and re.fullmatch(
            r"<http://(testserver|127\.0\.0\.1:\d+)/[\w/-]+\|[\w ]+>", text["text"]
        )
    else:
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", text["text"])
        assert text.get("emoji") is False or ":" not in text["text"]


def _button(button):
    assert button["type"] == "button" and button.get("style") in (None, "primary", "danger")
    assert len(button["action_id"]) <= 255 and len(button["value"]) <= 2_000
    _text(button["text"], 75, ["plain_text"])
    if "confirm" in button:
        for part, most in {"title": 100, "text": 300, "confirm": 30, "deny": 30}.items():
            _text(button["confirm"][part], most, ["plain_text"])


def check_message(message):
    assert 1 <= len(message["text"]) <= 4_000 and not re.search(r"<(?!http://)|@(here|channel)", message["text"])
    assert 1 <= len(message["blocks"]) <= 50
    assert len(json.dumps(message["blocks"], ensure_ascii=False)) <= MESSAGE_CHARACTERS
    for block in message["blocks"]:
        assert block["type"] in ("header", "section", "actions", "divider")
        if block["type"] == "header":
            _text(block["text"], 150, ["plain_text"])
        elif block["type"] == "section":
            assert ("text" in block or block["fields"]) and len(block.get("fields", ())) <= 10
            if "text" in block:
                _text(block["text"], 3_000)
            for field in block.get("fields", ()):
                _text(field, 2_000)
        elif block["type"] == "actions":
            assert 1 <= len(block["elements"]) == len({each["action_id"] for each in block["elements"]}) <= 25
            for element in block["elements"]:
                _button(element)


def read(message):
    """What a person sees of a message."""
    texts = [text for block in message["blocks"] for text in (block.get("text"), *block.get("fields", ())) if text]
    return "\n".join(html.unescape(text["text"]) for text in texts)


def buttons(message):
    return {each["text"]["text"]: each for block in message["blocks"] for each in block.get("elements", ())}


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token, self.secret = f"xoxb-{secrets.token_hex(12)}", secrets.token_hex(16)
        self.messages, self.private, self.bodies, self.faults = [], [], [], []
        self.channels = {CHANNEL}
        self.answers = []  # (status, headers) to give, instead of doing what is asked
        self.before_answering = lambda: None
        self.loses_answers = 0

    def call(self, method, authorization, asked):
        if authorization != f"Bearer {self.token}":
            return {"ok": False, "error": "invalid_auth"}
        if method == "auth.test":
            return {"ok": True, "team_id": WORKSPACE}
        if asked["channel"] not in self.channels:
            return {"ok": False, "error": "channel_not_found"}
        try:
            check_message(asked)
        except (AssertionError, KeyError) as fault:
            self.faults.append((fault, asked))
            return {"ok": False, "error": "invalid_blocks"}
        if method == "chat.postEphemeral":
            self.private.append((asked["user"], read(asked)))
            return {"ok": True}
        if method == "chat.postMessage":
            asked["ts"] = f"1700000000.{len(self.bodies):06}"
            self.messages.append(asked)
        elif place := [at for at, message in enumerate(self.messages) if message["ts"] == asked["ts"]]:
            self.messages[place[0]] = asked
        else:
            return {"ok": False, "error": "message_not_found"}
        return {"ok": True, "channel": asked["channel"], "ts": asked["ts"]}

    def signed(self, form, age=0, secret=None):
        """The body and the headers of a request from Slack."""
        body, stamp = urlencode(form).encode(), str(int(time.time()) - age)
        digest = hmac.digest((secret or self.secret).encode(), f"v0:{stamp}:".encode() + body, "sha256")
        return body, {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": f"v0={digest.hex()}"}


def click(user, message, label, workspace=WORKSPACE):
    button = buttons(message)[label]
    payload = {
        "type": "block_actions",
        "team": {"id": workspace},
        "user": {"id": user, "team_id": workspace},
        "container": {"type": "message", "channel_id": message["channel"], "message_ts": message["ts"]},
        "actions": [{"type": "button", "action_id": button["action_id"], "value": button["value"]}],
    }
    return {"payload": json.dumps(payload)}


def command(user, typed):
    name, _, text = typed.partition(" ")
    return {"team_id": WORKSPACE, "user_id": user, "user_name": user.lower(), "command": name, "text": text}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        slack.bodies.append(body.decode())
        if slack.answers:
            (status, headers), answer = slack.answers.pop(0), {}
        else:
            status, headers = 200, {}
            answer = slack.call(self.path.removeprefix("/api/"), self.headers["Authorization"], json.loads(body))
        slack.before_answering()
        if slack.loses_answers:
            slack.loses_answers -= 1
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running():
    with Slack() as slack:
        threading.Thread(target=slack.serve_forever, args=(0.01,), daemon=True).start()
        yield slack
        slack.shutdown()
