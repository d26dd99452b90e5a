"""Resumes a paused conversation when the fence says that its review has been decided."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from acrfence.webhooks import Decided, InvalidWebhook, verify_decision
from support import Conversation


def resume(decided: Decided, conversations: Iterable[Conversation], tell: Callable[[str], None]) -> HTTPStatus:
    """The checkpoint says what a conversation waits for, so a notice that comes twice resumes it once."""
    for conversation in conversations:
        if conversation.waits_for() == decided.review:
            tell(conversation.resume())
            return HTTPStatus.NO_CONTENT
    # A quick decision can arrive before the hold is in the checkpoint. After a 404, the fence sends it again.
    is_early = datetime.now(UTC) - decided.at < timedelta(seconds=30)
    return HTTPStatus.NOT_FOUND if is_early else HTTPStatus.NO_CONTENT


def listen(port: int, secret: str, conversations: Iterable[Conversation], tell: Callable[[str], None]) -> HTTPServer:
    """It takes one request at a time, and answers only after resuming: if the process dies, the notice comes again."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 65_536))
            try:
                decided = verify_decision(secret, body, dict(self.headers))
            except InvalidWebhook as error:
                self.send_error(HTTPStatus.UNAUTHORIZED, explain=str(error))
                return
            self.send_response_only(resume(decided, conversations, tell) if decided else HTTPStatus.NO_CONTENT)
            self.end_headers()

    return HTTPServer(("127.0.0.1", port), Handler)
