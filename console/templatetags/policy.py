"""`{% load policy %}`: sentences about rules."""

import glob

from django import template
from django.utils.html import format_html, format_html_join

from console.presenters.guards import limit_in_words
from console.presenters.text import reveal

register = template.Library()

register.filter("in_words", lambda limit: limit_in_words(limit._asdict()))
register.filter("exactly", lambda amount: f"{amount:,f}")
register.filter("as_glob", lambda name: glob.escape(name))  # a glob that matches this name alone
register.filter("to_state", lambda guards: list(dict.fromkeys(guard.to_state for guard in guards if guard.to_state)))


@register.filter
def with_code(sentence: str) -> str:
    """Text in which `names` between backticks are shown as code. Agents choose those names, so nothing in one hides."""
    parts = enumerate(str(sentence).split("`"))
    return format_html_join("", "{}", ((_code(part) if number % 2 else part,) for number, part in parts))


def _code(name: str) -> str:
    return format_html("<code>{}</code>", reveal(name))
