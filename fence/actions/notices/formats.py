"""What a notice looks like as a webhook, in Slack and in mail. Values in, bytes out."""

import base64
import hmac
import html
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.core.mail import EmailMessage

from fence.core.learning.alerts import TITLES
from fence.core.types import Reason

_VERSION = 1
_NAME_CHARACTERS = 80
# What would end a code span, mention someone, make a link, or start an encoded word in a mail header.
_ACTIVE = re.compile(r"[`@]|:(?=//)|=(?=\?)|(?<=www)\.", re.IGNORECASE)

_REASONS: dict[str, tuple[str, str]] = {
    Reason.FORK: ("Fork", "It has forgotten an earlier action, and now wants a different one."),
    Reason.CREDENTIAL_REUSE: ("Credential reuse", "The call carries a credential that was already spent."),
    Reason.OUTCOME_UNKNOWN: ("Unknown outcome", "Nobody knows whether the same call took effect earlier."),
    Reason.UNSURE: ("Possible repeat", "The call may repeat an earlier one."),
    Reason.SUPERSEDED: ("Value set back", "The call repeats an earlier one that later calls may have undone."),
    Reason.KEY_CONFLICT: ("Key conflict", "An earlier call had the same business key, with other arguments."),
    Reason.UNDO_FAILED: ("Undo did not finish", "An undo failed, or has no known outcome."),
    Reason.TWIN: ("Twin", "The same call was already made in this turn."),
    Reason.APPROVAL_REQUIRED: ("Approval required", "Policy requires approval for this call."),
    Reason.OVER_LIMIT: ("Over a limit", "The call would go past a limit of the policy."),
    Reason.CONDITION_FAILED: ("Rule not worked out", "A condition or limit could not be worked out for the call."),
    Reason.LEDGER_ROLLBACK: ("Ledger rollback", "It holds a receipt that the fence's database has no record of."),
}
_TITLES = {
    "review.backlog": "More reviews are waiting",
    "destination.test": "Test notification",
    "slack.update": "Update of a message",
    "slack.reply": "Reply to a click",
}


@dataclass(frozen=True)
class Notice:
    id: UUID
    event: str
    at: datetime
    data: dict[str, Any]


def webhook_body(notice: Notice) -> bytes:
    body = {"type": notice.event, "version": _VERSION, "timestamp": notice.at.isoformat(), "data": notice.data}
    return json.dumps(body, separators=(",", ":"), sort_keys=True).encode()


def signature_headers(notice_id: UUID, body: bytes, keys: Iterable[bytes], now: datetime) -> dict[str, str]:
    """Standard Webhooks, with its symmetric scheme."""
    stamp = str(int(now.timestamp()))
    signed = f"{notice_id}.{stamp}.".encode() + body
    signatures = (f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)
    return {"webhook-id": str(notice_id), "webhook-timestamp": stamp, "webhook-signature": " ".join(signatures)}


def written_secret(key: bytes) -> str:
    return f"whsec_{base64.b64encode(key).decode()}"


def slack_body(notice: Notice) -> bytes:
    return json.dumps(slack_message(notice) | {"unfurl_links": False, "unfurl_media": False}).encode()


def slack_message(notice: Notice) -> dict[str, Any]:
    """Slack draws `blocks`, where names are plain text. Its look-alikes draw `text`, where names are code."""
    title, sentence, action = _words(notice, "\N{LEFT DOUBLE QUOTATION MARK}{}\N{RIGHT DOUBLE QUOTATION MARK}")
    coded, link = _words(notice, "`{}`")[1], f"<{notice.data['url']}|{action}>"
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": title}},
        {"type": "section", "text": {"type": "plain_text", "text": html.escape(sentence, quote=False), "emoji": False}},
        {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}},
    ]
    return {"text": f"{title}: {html.escape(coded, quote=False)} {link}", "blocks": blocks}


def mail(notice: Notice, to: str, settings_url: str, domain: str) -> EmailMessage:
    title, sentence, action = _words(notice, '"{}"')
    subject = f"[ACRFence] {title}" + (f": {_inert(notice.data['tool'])}" if notice.data.get("tool") else "")
    body = f"{sentence}\n\n{action}:\n{notice.data['url']}\n\nAn owner can stop these at {settings_url}\n"
    # One id for every attempt lets a mailbox drop a repeat.
    headers = {"Message-ID": f"<{notice.id}@{domain}>", "Auto-Submitted": "auto-generated"}
    return EmailMessage(subject, body, to=[to], headers=headers)


def title_of(event: str, data: dict[str, Any]) -> str:
    if event == "review.waiting":
        return _REASONS.get(data["reason"], ("Review", ""))[0]
    if event == "alert.raised":
        return TITLES[data["kind"]]
    if event == "review.decided":
        return f"Review {data['state']}"
    return _TITLES[event]


def _words(notice: Notice, quoted: str) -> tuple[str, str, str]:
    """A title, a sentence, and the words of the link."""
    data, title = notice.data, title_of(notice.event, notice.data)
    tenant, agent, tool = (quoted.format(_inert(data.get(key, ""))) for key in ("tenant_name", "agent_name", "tool"))
    if notice.event == "review.waiting":
        why = _REASONS.get(data["reason"], ("", ""))[1]
        return title, f"Agent {agent} of {tenant} was stopped from calling {tool}. {why}".strip(), "Open the review"
    if notice.event == "alert.raised":
        subject = f"Agent {agent} of {tenant}" + (f", tool {tool}" if data["tool"] else "")
        return title, f"{subject}. {data['summary']} The alert itself stops nothing.", "Open the alert"
    if notice.event == "review.backlog":
        sentence = f"Reviews are opening too fast for a notification each. Waiting in {tenant}: {data['waiting']}."
        return title, sentence, "Open the inbox"
    return title, f"Notifications for {tenant} will arrive here.", "Open the inbox"


def _inert(name: str) -> str:
    """A name as it can be shown anywhere. Characters that would hide or act are spelt out."""

    def spelt(character: str) -> str:
        return f"\\u{ord(character):04x}"

    short = name if len(name) <= _NAME_CHARACTERS else f"{name[:_NAME_CHARACTERS]}\N{HORIZONTAL ELLIPSIS}"
    visible = "".join(character if character.isprintable() else spelt(character) for character in short)
    return _ACTIVE.sub(lambda found: spelt(found[0]), visible)
