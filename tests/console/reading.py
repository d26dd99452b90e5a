"""What a page says, for tests that need no browser."""

import re
from html import unescape

from django.utils.html import strip_tags

from console.presenters import drawing, timeline
from console.presenters.story import story_of
from fence.core.policy import Policy
from fence.db.scope import acting_for
from fence.models import Entry


def listed(response):
    return re.findall(r'data-row href="/t/[^/]+([^"?]+)', response.text)


def words(response):
    return " ".join(unescape(strip_tags(response.text)).split())


def history_of(team):
    with acting_for(team.id):
        entries = Entry.objects.of(team.id).filter(kind__in=("verdict", "restore")).order_by("id")
        return timeline.read(team.id, list(entries), Policy())


def drawn(team):
    return drawing.draw(history_of(team))


def story(team):
    return story_of(history_of(team))


def cards(picture):
    return [(c.call.run, c.call.depth, c.status.split(":")[0], c.call.forgotten) for c in picture.cards]


def labels(picture):
    return [line.text for line in picture.lines if line.text]
