"""Amounts as models and people write them: "$1,500", "1.500,00 EUR", "1 500". What could mean two sums is not read."""

import re
from decimal import Decimal

from fence.core import limits
from fence.core.jsontext import Json
from fence.core.policy.settings import as_amount

# A list, because any three letters would take in "1.5 MIO" and "20 CTS", which change the sum.
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|"
    "PKR|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR|dollars?|euros?"
)
_CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|[ACRS])?\$|[€£¥₹₩₪₺₽₦₱฿]|{_CODES})"
_WRITTEN = re.compile(
    rf"(?P<sign>[+-]?)(?:{_CURRENCY}\s?){{0,2}}(?P<figure>[+-]?[0-9](?:[0-9.,'\s]*[0-9])?)(?:\s?{_CURRENCY}){{0,2}}",
    re.IGNORECASE,
)
_GROUPS = r"[1-9][0-9]{0,2}(?:%s[0-9]{3})+"
# Each form gives the whole part, with its separators, and the fraction. The first that fits decides.
_FORMS = tuple(
    re.compile(rf"([+-]?(?:{whole}))(?:{point}([0-9]+))?")
    for whole, point in (
        ("[0-9]+", r"\."),
        (_GROUPS % ",", r"\."),  # 1,500.25
        ("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}", r"\."),  # 1,50,000 in India
        (_GROUPS % r"\.", ","),  # 1.500,25
        (_GROUPS % r"['\s]", "[.,]"),  # 1 500,25 and 1'500.25
    )
)
# Alone, "1.500" is a JSON number. Beside a currency it is as likely to be fifteen hundred.
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")


def read_amount(value: Json) -> Decimal | None:
    """The number that a value spells, exactly, with no regard to its currency. None if that is in doubt."""
    if (plain := as_amount(value)) is not None or not isinstance(value, str):
        return plain
    written = _WRITTEN.fullmatch(value.strip()) if len(value) <= 4 * limits.AMOUNT_DIGITS else None
    if written is None or _POINT_OR_THOUSANDS.fullmatch(written["figure"]):
        return None
    for form in _FORMS:
        if parts := form.fullmatch(written["figure"]):
            whole = re.sub(r"[^0-9+-]", "", parts[1])
            return as_amount(written["sign"] + whole + (f".{parts[2]}" if parts[2] else ""))
    return None
