"""`{% load console %}`: icons, times and snippets."""

from datetime import datetime, timedelta

from django import template
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import format_html

register = template.Library()


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("console/icons.svg"), name
    )


@register.filter
def span(length: timedelta | float | None) -> str:
    """A length of time in its largest unit. console.js has the same steps."""
    if length is None:
        return "\N{EN DASH}"
    seconds = max(0, int(length.total_seconds() if isinstance(length, timedelta) else length))
    for limit, unit, name in ((60, 1, "s"), (3600, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{seconds // unit} {name}"
    return f"{seconds // 86_400} d"


@register.filter
def ago(at: datetime | None) -> str:
    return _time(at, "ago", f"{span(timezone.now() - at)} ago") if at else "never"


@register.filter
def left(at: datetime) -> str:
    return _time(at, "left", f"{span(at - timezone.now())} left")


@register.filter
def moment(at: datetime) -> str:
    return _time(at, "at", f"{at:%Y-%m-%d %H:%M:%S}")


def _time(at: datetime, kind: str, text: str) -> str:
    full = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" data-{} title="{}">{}</time>', at.isoformat(), kind, full, text)


@register.simple_tag
def snippet(text: str) -> str:
    """Text with a button that copies it."""
    return format_html(
        '<div class="snippet"><pre tabindex="0"><code>{}</code></pre>'
        '<button type="button" class="button small" data-copy>Copy</button></div>',
        text,
    )
