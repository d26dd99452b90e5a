"""Entries that are saved among a caller's receipts, and say what a receipt alone cannot.

Each is a prefix and an effect's id. The prefix's digit is the version of the form, and no receipt has a colon.
"""

from collections.abc import Iterable

# The caller was cancelled or timed out, and never got the result. Without its receipt the effect would look rolled
# back, and hold the next call. With the receipt alone it would look remembered, and a retry would run again.
UNSEEN = "unseen1:"
# The caller got a success whose report had not reached the fence. Without this, a deliberate repeat on another machine
# would look like a retry after an error.
SUCCEEDED = "succeeded1:"
# State that an earlier release saved has "overtaken1:" for the same thing.
_UNSEEN_FORMS = (UNSEEN, "overtaken1:")


def proper(held: Iterable[str]) -> list[str]:
    """The receipts, without the other entries."""
    return [each for each in held if not each.startswith((*_UNSEEN_FORMS, SUCCEEDED))]


def unseen(held: Iterable[str]) -> list[str]:
    return [each.partition(":")[2] for each in held if each.startswith(_UNSEEN_FORMS)]


def succeeded(held: Iterable[str]) -> list[str]:
    return [each.removeprefix(SUCCEEDED) for each in held if each.startswith(SUCCEEDED)]


def not_replaced(held: Iterable[str], presented: Iterable[str]) -> list[str]:
    """What to keep beside a new receipt, which replaces all that was presented apart from the UNSEEN entries."""
    replaced = set(presented)
    return [each for each in held if each not in replaced or each.startswith(_UNSEEN_FORMS)]


def after_seeing(held: Iterable[str], effects: Iterable[str | None]) -> list[str]:
    seen = {f"{form}{effect}" for effect in effects for form in _UNSEEN_FORMS}
    return [each for each in held if each not in seen]
