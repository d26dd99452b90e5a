"""The one address that Slack calls, with clicks and with the command that links an account."""

import json
import re
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from slack_sdk.signature import SignatureVerifier

from console.slack import app as slack_app
from console.slack import clicks, links
from console.slack.blocks import link, name, section
from fence.actions.notices import destinations
from fence.db.scope import acting_for
from fence.errors import Refused
from fence.models import Destination

_UNSIGNED = "The request is not signed with this app's signing secret, or is over 5 minutes old."


@csrf_exempt
@require_POST
def receive(request: HttpRequest, tenant_id: UUID) -> HttpResponse:
    body = request.body
    if request.POST.get("ssl_check") == "1":  # Slack tries the certificate from time to time.
        return HttpResponse()
    with acting_for(tenant_id):
        app = slack_app.of(tenant_id)
        if app is None or not _is_signed(app, body, dict(request.headers)):
            return HttpResponse(_UNSIGNED, "text/plain", 401)
        try:
            asked = _click_in(request.POST) if "payload" in request.POST else _command_in(request.POST)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return HttpResponse("This is neither a click on one of our buttons nor our command.", "text/plain", 400)
        if isinstance(asked, clicks.Click):
            clicks.handle(app, asked)
            return HttpResponse()
        return _link(tenant_id, *asked)


def _is_signed(app: Destination, body: bytes, headers: dict[str, str]) -> bool:
    [secret] = destinations.signing_keys(app)
    try:
        return SignatureVerifier(secret.decode()).is_valid_request(body, headers)
    except OverflowError:  # a timestamp too large for a float
        return False


def _click_in(form: QueryDict) -> clicks.Click:
    payload = json.loads(str(form["payload"]))
    [action], message = payload["actions"], payload["container"]
    review_id, fingerprint, undo_plan = action["value"].split()
    ids = payload["team"]["id"], payload["user"]["id"], message["channel_id"], message["message_ts"]
    workspace, user, channel, ts = map(_slack_id, ids)
    return clicks.Click(workspace, user, channel, ts, action["action_id"], UUID(review_id), fingerprint, undo_plan)


def _command_in(form: QueryDict) -> tuple[str, str, str]:
    """The code, the Slack user, and their name."""
    slack_user = f"{_slack_id(form['team_id'])}/{_slack_id(form['user_id'])}"
    return str(form["text"]).strip(), slack_user, "".join(filter(str.isprintable, form.get("user_name", "")))[:80]


def _slack_id(value: Any) -> str:
    if not re.fullmatch(r"[0-9A-Z.]{1,40}", value):
        raise ValueError(value)
    return str(value)


def _link(tenant_id: UUID, code: str, slack_user: str, slack_name: str) -> JsonResponse:
    try:
        actor = links.link(tenant_id, code, slack_user, slack_name)
        text, detail = "Linked.", f"Your clicks now count as {name(actor.name)}, whose role is {actor.role}."
    except Refused as refusal:
        text, detail = "Nothing was linked.", str(refusal)
    blocks = [section(f"{text} {detail}"), link(slack_app.settings_url(tenant_id), "Open the console")]
    return JsonResponse({"response_type": "ephemeral", "text": text, "blocks": [block.to_dict() for block in blocks]})
