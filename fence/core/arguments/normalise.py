"""Safe normalising: two values get one form only when no tool could mean different things by them."""

import re
import unicodedata
from decimal import Decimal

from fence.core import limits
from fence.core.arguments.field_names import Hint, vocabulary
from fence.core.jsontext import Json

_HUGE = 10**60
_NUMBER_CHARACTERS = 40
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,60})(?:\.[0-9]{1,60})?")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(?::(\d\d)(?:\.0+)?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_EMAIL = re.compile(r"([\w.+-]{1,64})@([A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,6})")
_ESCAPED_SPACE = re.compile(r"\\{1,2}[nrt]")
_ESCAPED_QUOTE = re.compile(r"\\{1,2}(?=['\"])")
_CASE_MAY_MATTER = re.compile(r"[/_\d]")
_LETTER = re.compile(r"[A-Za-z]")
_CLOSING = " .!?…,;。！？"  # noqa: RUF001
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_IS_UNSPACED = re.compile(rf"[{_UNSPACED}]")
_MONEY = re.compile(
    r"[$€£¥₹] ?\d|\d ?(?:[$€£¥₹]|(?:usd|eur|gbp|jpy|chf|dollars?|euros?|pounds|cents|btc|eth|usdc)\b)"
    r"|\b(?:usd|eur|gbp|jpy|chf) ?\d"
)
_CURRENCY = re.compile(
    r"(?:us|[acr])?\$|[¢-¥\u20a0-\u20c0]|(?<![a-z])(?:usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|inr|brl|mxn|sek|nok|dkk|pln"
    r"|czk|krw|sgd|hkd|zar|dollars?|euros?|pounds?|yen|rupees?)(?![a-z])"
)
# Whole digits, perhaps in groups; then a fraction, and an exponent.
_SPELT_NUMBER = re.compile(
    r"([+-]?)(\d*|[1-9]\d{0,2}([,.'\u2019_ ])(?:\d{2,3}\3)*\d{3})(?:[.,](\d*))?(e[+-]?\d{1,2})?", re.ASCII
)
_GROUPED_BY_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_GREETING = re.compile(r"^(?:hi|hello|hey|dear) [\w .'-]{1,30}?[,!:]")
_FILLER = vocabulary(
    "a about after all also am an and any are as at be been before best but by can could dear did do does for from "
    "had has have he hello her here hey hi him his how i if in into is it its just kind know let ll m me my no not "
    "now of on or our out please re regards s she should sincerely so some t than thank thanks that the their them "
    "then there these they this to too up us ve very was we were what when which who will with would you your"
)


def number(value: int | float | Decimal) -> str:
    """One spelling for each number, with no rounding."""
    if isinstance(value, int) and abs(value) < _HUGE:
        return str(value)
    plain = "" if isinstance(value, int) else str(value)
    if "." in plain and len(plain) < 60 and plain[-1] != "0" and "e" not in plain.lower():
        return plain
    sign, digits, exponent = Decimal(plain if isinstance(value, float) else value).as_tuple()
    if not isinstance(exponent, int):
        return str(value)
    written = "".join(map(str, digits))
    kept = written.rstrip("0")
    if not kept:
        return "0"
    exponent += len(written) - len(kept)
    if abs(exponent) > 60:
        return f"{'-' * sign}{kept}e{exponent}"
    return format(Decimal(f"{'-' * sign}{kept}e{exponent}"), "f")


def exact(value: Json, hint: Hint) -> str:
    """The form in which a scalar is compared as intent. It never depends on the schema.

    A number shares its form with the string that spells it in the shortest way: 5, 5.0 and "5" are one value,
    while "05" and "5.0" are others, as ids and versions must be.
    """
    if type(value) is int and -_HUGE < value < _HUGE:
        return f"s{value}"
    if isinstance(value, str):
        if hint is Hint.AMOUNT and _NUMERAL.fullmatch(value):
            return "s" + number(Decimal(value))
        if hint is Hint.TIME and (moment := _MOMENT.fullmatch(value)):
            day, minute, second, zone = moment.groups("")
            return f"s{day}T{minute}:{second or '00'}{zone.replace('Z', '+00:00')}"
        if hint is Hint.PLAIN and "@" in value and (email := _EMAIL.fullmatch(value)):
            return f"s{email[1]}@{email[2].lower()}"
        return "s" + value
    if value is None or isinstance(value, (bool, list, dict)):
        return f"j{value}"
    return "s" + number(value)


def coerced(value: str, types: set[str]) -> str | None:
    """The form of a string as the type that the schema asks for, if it spells one."""
    if types and types <= {"number", "integer"} and _NUMERAL.fullmatch(value):
        return "s" + number(Decimal(value))
    if types == {"boolean"} and value.lower() in ("true", "false"):
        return "j" + value.capitalize()
    return None


def text(value: str) -> str:
    """The form in which text is compared: without case, spacing and closing punctuation.

    Links, paths and codes keep their case, since `bit.ly/aB3` and `bit.ly/Ab3` lead to different places.
    """
    if "\\" in value:
        value = _ESCAPED_QUOTE.sub("", _ESCAPED_SPACE.sub(" ", value))
    # Composing is quadratic in a run of combining marks.
    if not value.isascii() and len(value) <= 4096:
        value = unicodedata.normalize("NFC", value)
    if _CASE_MAY_MATTER.search(value):
        value = " ".join([w if len(w) >= 6 and not w.isalpha() and _is_code(w) else w.lower() for w in value.split()])
    else:
        value = " ".join(value.lower().split())
    return value.rstrip(_CLOSING) or value


def unspelt(value: str) -> str:
    """A value without what is only spelling: letter case, outer spaces, a currency mark, and a number's form.

    "$1,500.00" and "1500 USD" both give "1500". Two values with one such form are never the same, only alike.
    """
    folded = value.casefold().strip()
    if len(folded) > _NUMBER_CHARACTERS or not any(map(str.isdigit, folded)):
        return folded
    bare = _CURRENCY.sub("", folded).strip()
    spelt = _SPELT_NUMBER.fullmatch(bare.replace(",", "") if _GROUPED_BY_COMMA.fullmatch(bare) else bare)
    if spelt is None or not (spelt[2] or spelt[4]):
        return folded
    whole = "".join(filter(str.isdigit, spelt[2]))
    return number(Decimal(f"{spelt[1]}{whole or 0}.{spelt[4] or 0}{spelt[5] or ''}"))


def _is_code(word: str) -> bool:
    word = word.strip("()'\".,;:!?")
    if "/" in word and ("." in word or word.startswith("/")):
        return True
    return len(word) >= 6 and bool(_CASE_MAY_MATTER.search(word.replace("/", ""))) and len(_LETTER.findall(word)) > 2


def topic_words(normal: str) -> list[str]:
    """The stems of the first words that say what a text is about."""
    stems: dict[str, None] = {}
    for word in _WORD.findall(_GREETING.sub("", normal[: 32 * limits.SKETCH_WORDS].lower())):
        if not word.isascii() and _IS_UNSPACED.match(word):
            stems.update(dict.fromkeys(word[start : start + 2] for start in range(len(word))))
        elif word not in _FILLER:
            stems[word if word.isdigit() else word.removesuffix("s")[:4]] = None
    return list(stems)[: limits.SKETCH_WORDS]


def mentions_money(normal: str) -> bool:
    return bool(_MONEY.search(normal[:65536].lower()))
