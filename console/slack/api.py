"""Slack's Web API, reached under the rules for every outbound request."""

import re
from json import dumps, loads
from typing import Any

from django.conf import settings
from django.db import connection
from slack_sdk import WebClient
from slack_sdk.web import SlackResponse

from fence import outbound

_SECONDS = 15
_NEW_TOKEN = "Copy the bot token from the app's settings in Slack again."
_ADVICE = {
    "invalid_auth": _NEW_TOKEN,
    "token_revoked": _NEW_TOKEN,
    "account_inactive": "The app was uninstalled. Install it again, and copy its new bot token.",
    "missing_scope": "The app needs the scopes in the manifest.",
    "not_in_channel": "Invite the app to the channel with /invite @ACRFence.",
    "channel_not_found": "Check the channel's ID, and invite the app to it with /invite @ACRFence.",
    "is_archived": "The channel is archived.",
    "message_not_found": "The message was deleted.",
}


class SlackFailed(Exception):
    """The text is fit to show a tenant. `code` is Slack's own, or empty."""

    def __init__(self, detail: str, code: str = "", retry_after: str = "") -> None:
        super().__init__(detail)
        self.code, self.retry_after = code, retry_after


class Slack(WebClient):
    """The library's own transport would follow redirects, take a proxy from the environment and reach any address."""

    def api_call(self, api_method: str, **request: Any) -> SlackResponse:
        if connection.in_atomic_block:
            raise RuntimeError("Slack must not be called inside a transaction.")
        connection.close()  # back to the pool while Slack takes its time
        url, body = f"{settings.ACRFENCE_SLACK_URL}/api/{api_method}", dumps(request.get("json") or request["params"])
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json;charset=utf-8"}
        try:
            reply = outbound.for_tenants().post(url, body.encode(), headers, seconds=_SECONDS)
        except outbound.OutboundError as error:
            raise SlackFailed(f"Slack was not reached. {error}") from None
        data = _answer_in(reply)
        about = {"http_verb": "POST", "api_url": url, "req_args": request}
        return SlackResponse(client=self, data=data, headers=reply.headers, status_code=reply.status, **about)  # type: ignore[arg-type]


def _answer_in(reply: outbound.Reply) -> dict[str, Any]:
    if reply.status != 200:
        raise SlackFailed(f"Slack answered HTTP {reply.status}.", retry_after=reply.headers.get("retry-after", ""))
    try:
        data = loads(reply.body)
    except ValueError:
        data = None
    if isinstance(data, dict) and data.get("ok"):
        return data
    code = str(data.get("error", "")) if isinstance(data, dict) else ""
    if not re.fullmatch(r"[a-z_]{1,60}", code):
        raise SlackFailed("The answer was not one of Slack's.")
    raise SlackFailed(f"Slack refused it: {code}. {_ADVICE.get(code, '')}".strip(), code)
