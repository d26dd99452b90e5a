"""Checking the names that are indexed and shown: of tenants, agents, tokens, threads and tools."""

import re

from fence.core import limits
from fence.errors import invalid

_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(value: object, field: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise invalid(f"`{field}` must be a string that is not empty.")
    if len(value) > limits.NAME_CHARACTERS:
        raise invalid(f"`{field}` is longer than the limit of {limits.NAME_CHARACTERS} characters.", "limit_exceeded")
    if unfit := _UNFIT.search(value):
        raise invalid(f"`{field}` must not contain a control character or a lone surrogate: {unfit[0]!a}.")
    return value
