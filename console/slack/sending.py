"""One attempt at a delivery to the Slack app. `fence.actions.notices.deliveries` calls it, in no transaction."""

from uuid import UUID

from console.slack import app as slack_app
from console.slack import message
from console.slack.api import SlackFailed
from console.slack.blocks import link, section
from fence.actions.notices import destinations, formats
from fence.actions.notices.deliveries import Result, seconds_until
from fence.models import Delivery
from fence.queries import listings

_Event = Delivery.Event
# Errors that a retry cannot cure. Any other is retried, since an owner may mend its cause, such as a revoked token.
_FINAL = {"message_not_found", "cant_update_message", "edit_window_closed", "user_not_in_channel"}


def send(delivery: Delivery, notice: formats.Notice) -> Result:
    try:
        if delivery.event == _Event.UPDATE:
            return _update(delivery)
        return _reply(delivery) if delivery.event == _Event.REPLY else _post(delivery, notice)
    except SlackFailed as failure:
        return Result(str(failure), final=failure.code in _FINAL, wait=seconds_until(failure.retry_after))


def _post(delivery: Delivery, notice: formats.Notice) -> Result:
    app = delivery.destination
    if delivery.review_id:
        drawn = message.draw(app, delivery.review_id)
        content = {"text": drawn.text, "blocks": drawn.blocks}
    else:
        content = formats.slack_message(notice)
    channel = destinations.address_of(app)
    posted = slack_app.client(app).chat_postMessage(channel=channel, unfurl_links=False, unfurl_media=False, **content)  # type: ignore[arg-type]
    return Result("Posted.", delivered=True, posted={"channel": str(posted["channel"]), "ts": str(posted["ts"])})


def _update(delivery: Delivery) -> Result:
    """`data` names the message if it is not the one on record, as when a lost answer made Slack show two."""
    app, review_id = delivery.destination, str(delivery.review_id)
    where = delivery.data or posted_for(app.tenant_id, app.id, review_id)
    if not where:
        return Result("There is no message to update yet.", dropped=True)
    drawn = message.draw(app, review_id)
    slack_app.client(app).chat_update(channel=where["channel"], ts=where["ts"], text=drawn.text, blocks=drawn.blocks)
    return Result("Updated.", delivered=True)


def posted_for(tenant_id: UUID, app_id: UUID, review_id: str | UUID) -> dict[str, str] | None:
    notices = Delivery.objects.of(tenant_id).filter(destination_id=app_id, event=_Event.WAITING, review_id=review_id)
    return notices.values_list("posted", flat=True).first()


def _reply(delivery: Delivery) -> Result:
    data, text = delivery.data, "Your click decided nothing."
    if data["code"] == "not_linked":
        onward = link(slack_app.settings_url(delivery.tenant_id), "Link your account")
    else:
        onward = link(listings.review_url(UUID(str(delivery.review_id))), "Open the review")
    blocks = [section(f"{text} {data['why']}"), onward]
    client = slack_app.client(delivery.destination)
    client.chat_postEphemeral(channel=data["channel"], user=data["user"], text=text, blocks=blocks)
    return Result("Shown to the person who clicked.", delivered=True)
