"""A tenant's Slack app: its manifest, connecting it, and whether it is sent arguments."""

import json
import re
from uuid import UUID

from django.conf import settings

from console.slack.api import Slack, SlackFailed
from fence.actions.notices import destinations, owing
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.core.types import UNDECIDED
from fence.db.scope import transaction_for
from fence.errors import invalid, not_found
from fence.models import Destination, Review, Role
from fence.vault import vault_of


def of(tenant_id: UUID) -> Destination | None:
    return Destination.objects.of(tenant_id).filter(kind=Destination.Kind.SLACK_APP).first()


def required(tenant_id: UUID) -> Destination:
    if app := of(tenant_id):
        return app
    raise not_found("Slack app")


def command(tenant_id: UUID) -> str:
    """Each tenant has its own, since in a workspace the app that was installed last takes over a command's name."""
    return f"/acrfence-{tenant_id.hex[-4:]}"


def request_url(tenant_id: UUID) -> str:
    return f"{settings.ACRFENCE_PUBLIC_URL}/slack/{tenant_id}"


def settings_url(tenant_id: UUID) -> str:
    return f"{settings.ACRFENCE_PUBLIC_URL}/t/{tenant_id}/settings/slack"


def manifest(tenant_id: UUID) -> str:
    url = request_url(tenant_id)
    link = {"command": command(tenant_id), "url": url, "description": "Link your account", "usage_hint": "CODE"}
    described = {
        "display_information": {"name": "ACRFence", "description": "Decide the calls that the fence has stopped."},
        "features": {"bot_user": {"display_name": "ACRFence"}, "slash_commands": [link]},
        "oauth_config": {"scopes": {"bot": ["chat:write", "commands"]}},
        "settings": {"interactivity": {"is_enabled": True, "request_url": url}, "token_rotation_enabled": False},
    }
    return json.dumps(described, indent=2)


def connect(actor: Actor, token: str, signing_secret: str, channel: str) -> Destination:
    """Adds the app, or replaces its token, secret and channel. Call it outside a transaction: it asks Slack."""
    actor.require(Role.OWNER, "connect a Slack app")
    _check(token, signing_secret, channel)
    tenant_id, vault = actor.tenant_id, vault_of(actor.tenant_id)
    with transaction_for(tenant_id):
        lock_owners(tenant_id)
        known = of(tenant_id)
        app = known or Destination(tenant_id=tenant_id, kind=Destination.Kind.SLACK_APP, name=_free_name(tenant_id))
        app.address = vault.encrypt(channel.encode(), "destination", app.id)
        app.secret = vault.encrypt(signing_secret.encode(), "signing secret", app.id)
        app.token = vault.encrypt(token.encode(), "slack token", app.id)
        if known:
            app.save(update_fields=["address", "secret", "token"])
            destinations.enter(actor, app, "reconnected")
        else:
            destinations.insert(actor, app)
        return app


def show_arguments(actor: Actor, shown: bool) -> None:
    """The messages of waiting reviews follow, so switching it off also takes their arguments back out of Slack."""
    actor.require(Role.OWNER, "choose what is sent to Slack")
    tenant_id = actor.tenant_id
    with transaction_for(tenant_id):
        app = destinations.lock(tenant_id, required(tenant_id).id)
        if app.shows_arguments != shown:
            app.shows_arguments = shown
            app.save(update_fields=["shows_arguments"])
            destinations.enter(actor, app, "arguments_shown" if shown else "arguments_hidden")
            waiting = Review.objects.of(tenant_id).filter(state__in=UNDECIDED)
            owing.update_slack(tenant_id, list(waiting.values_list("id", flat=True)))


def client(app: Destination) -> Slack:
    return Slack(vault_of(app.tenant_id).decrypt(app.token or b"", "slack token", app.id).decode())


def _check(token: str, signing_secret: str, channel: str) -> None:
    if not re.fullmatch(r"xoxb-[!-~]{1,250}", token):
        raise invalid("A bot token starts with xoxb-, and has no spaces.", "invalid_token")
    if not re.fullmatch(r"[0-9A-Za-z]{16,200}", signing_secret):
        raise invalid("A signing secret has only letters and digits, usually 32.", "invalid_secret")
    if not re.fullmatch(r"[CG][0-9A-Z]{8,30}", channel):
        raise invalid("Give the channel's ID, such as C0123ABCDEF, and not its name.", "invalid_channel")
    try:
        Slack(token).auth_test()
    except SlackFailed as failure:
        raise invalid(str(failure), "invalid_token" if failure.code else "slack_unreachable") from None


def _free_name(tenant_id: UUID) -> str:
    taken = set(Destination.objects.of(tenant_id).values_list("name", flat=True))
    names = ("Slack app", *(f"Slack app {number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)
