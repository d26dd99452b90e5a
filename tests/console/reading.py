"""What a page says, for tests that need no browser."""

import re
from html import unescape

from django.utils.html import strip_tags

from console.presenters import drawing, history
from fence.core.policy import Policy
from fence.db.scope import acting_for
from fence.models import Entry


def listed(response):
    return re.findall(r'data-row href="/t/[^/]+([^"?]+)', response.text)


def words(response):
    return " ".join(unescape(strip_tags(response.text)).split())


def drawn(team):
    with acting_for(team.id):
        entries = Entry.objects.of(team.id).filter(kind__in=("verdict", "restore")).order_by("id")
        return drawing.draw(history.read(team.id, list(entries), Policy()))


def cards(picture):
    return [(c.call.run, c.call.depth, c.status.split(":")[0], c.call.forgotten) for c in picture.cards]


def labels(picture):
    return [line.text for line in picture.lines if line.text]
