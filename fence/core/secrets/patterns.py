"""Finding secrets in a string by their format, or by the label before them. Every search is linear."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from fence.core.arguments import fingerprints, roles
from fence.core.arguments.field_names import SECRET_HINTS, Hint, read_name
from fence.core.arguments.schemas import Said
from fence.core.secrets import commands, links, personal

# Each says where a text has keys in vendors' formats. They need a library, so the application adds them as it starts.
VENDOR_FORMATS: list[Callable[[str], Iterable[tuple[int, int]]]] = []

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY-----(?:[^-]|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?")
_PREFIXED_TOKEN = re.compile(r"tok_(?<![A-Za-z0-9]tok_)[\w-]{16,}", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,128}+:([^\s/@]{1,256}+)@")
_BEARER = re.compile(r"(?:Bearer|bearer|BEARER|Basic) ++([\w.~+/-]{8,}+=*+)", re.ASCII)
_LABEL_WORDS = "token|key|secret|pass|pwd|otp|code|pin|auth|credential|jwt|cookie|cvv|cvc|sig|grant|approval|voucher"
# Matched against lowercased text. After a bare space or "is", only something unlike a word is a secret.
_LABELLED = re.compile(
    f"(?:{_LABEL_WORDS})"
    r"""
    (?P<ending>[a-z]{0,12}+)(?:\\?["'`*]{1,2})?
    (?:\ ?[:=]\ {0,4}|\ is:\ |(?:\ is)?\ (?=\S{4})(?=[^\s\d]{0,23}+\d|\S{24}))\*{0,2}
    (?=\\?"(?P<double>[^"\\\n]{1,4096}+)|'(?P<single>[^'\n]{1,4096}+)
      |`?(?P<plain>[^\s"'`&,;<>(){}\[\]\\*]{1,4096}+))""",
    re.VERBOSE,
)
_LABEL = re.compile(r"(?:[A-Za-z0-9]++[ _-]){0,2}[A-Za-z0-9]++$")
_GRANT = re.compile(r"(?=[^\d]*+\d)[\w.~+/=-]{16,}")
# Digits in one run, or grouped as cards print them, that are no part of a longer number, word or id.
_CARD = re.compile(
    r"[2-6](?<![\w.+/-][2-6])(?<!\d [2-6])\d{3}"
    r"(?:\d{10,12}|([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![\w-]|\.\d| \d{4}\b)",
    re.ASCII,
)
_CARD_NETWORKS = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}", re.ASCII)
# Up to this many characters, one search for any sign of a secret spares most texts the searches above.
_QUICK_LOOK = 200
_ANY_SIGN = re.compile(
    rf"{_LABEL_WORDS}|:\\?/|bearer|basic|(?<![\w-])\d{{4}}(?:[ -]\d{{4}}|\d{{10}})"
    r"""|_|sk-|glpat-|xox|a[ks]ia|aiza|pypi-|eyj|[ '"]-|identified|ssn|itin|social|\ id|(?<![\w-])\d{3}-\d\d-"""
)
_NOT_SECRETS = frozenset({"", "null", "none", "true", "false", "bearer", "basic"})
_NOWHERE = roles.Place((), "", {})


def is_grant(name: tuple[str, ...], value: str) -> bool:
    """Whether this is an opaque value under a name that stands for a right to act."""
    return name in (("grant",), ("approval",), ("voucher",)) and bool(_GRANT.fullmatch(value))


def is_card_number(digits: str) -> bool:
    """Whether these digits have a card network's prefix and length, and pass the Luhn check."""
    if not _CARD_NETWORKS.fullmatch(digits):
        return False
    return (sum(map(int, digits[::-2])) + sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])) % 10 == 0


def recognised(text: str) -> list[fingerprints.Piece]:
    """The secrets that a text shows by their form or their label. They may overlap."""
    found: list[fingerprints.Piece] = []
    if len(text) > _QUICK_LOOK or _ANY_SIGN.search(text.lower()) or not text.isascii():
        found += _recognised(text)
    if len(text) >= fingerprints.LONG:
        for find in VENDOR_FORMATS:
            found += pieces_at(text, find(text))
    return found


def pieces_at(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[fingerprints.Piece]:
    return ((start, end, fingerprints.canonical(text[start:end])) for start, end in spans)


def _recognised(text: str) -> Iterator[fingerprints.Piece]:
    for match in _CARD.finditer(text):
        if is_card_number(digits := match[0].replace(" ", "").replace("-", "")):
            yield match.start(), match.end(), digits
    if len(text) >= fingerprints.LONG:
        for pattern in (fingerprints.API_KEY, fingerprints.JWT, _PRIVATE_KEY, _PREFIXED_TOKEN):
            for match in pattern.finditer(text):
                yield match.start(), match.end(), fingerprints.canonical(match[0])
        if fingerprints.BARE.fullmatch(text):  # no room for a label
            return
    if "://" in text or ":\\/" in text:
        yield from pieces_at(text, links.tokens(text))
        for match in _URL_PASSWORD.finditer(text):
            yield match.start(1), match.end(1), unquote(match[1])
    yield from pieces_at(text, commands.passwords(text))
    for match in _BEARER.finditer(text):
        secret = match[1].rstrip(".")
        if not (secret.isalpha() and len(secret) < 20 and secret[1:].islower()):
            yield match.start(1), match.start(1) + len(secret), fingerprints.canonical(secret)
    # Lowercasing must keep every position, and only the dotted capital I would become two characters.
    lowered, at = text.replace("\u0130", "I").lower(), 0
    yield from pieces_at(text, personal.numbers(lowered))
    while found := _LABELLED.search(lowered, at):
        at = found.end()
        if piece := _labelled(text, found):
            at = piece[1]
            yield piece
            if "%" in piece[2]:
                yield piece[0], piece[1], fingerprints.canonical(unquote(piece[2]))


def _labelled(text: str, match: re.Match[str]) -> fingerprints.Piece | None:
    """The secret after a label: `token: xyz`, `"api_key": "xyz"`, `?token=xyz`, `the password is xyz1`."""
    label = _LABEL.search(text, max(0, match.start() - 28), match.end("ending"))
    if not label:
        return None
    group = "double" if match["double"] else "single" if match["single"] else "plain"
    start = match.start(group)
    secret = text[start : match.end(group)].rstrip(".:" if group == "plain" else "")
    *before, last = label[0].split(" ")
    name = read_name(last)
    # The word before the label is prose, which counts only where it makes a secret's name ("API key").
    if before and name.hint not in SECRET_HINTS:
        name = read_name(f"{before[-1]} {last}")
    elif before and name.hint is Hint.BARE_TOKEN and before[-1].lower() in ("page", "next", "client", "idempotency"):
        return None
    if name.words[-1] in ("sig", "signature"):
        is_secret = match[0].endswith("=") and len(secret) >= fingerprints.LONG
    elif name.hint in SECRET_HINTS:
        is_secret = roles.guess(name, secret, Said.NOTHING, _NOWHERE).kind in roles.SECRET_KINDS
    else:
        is_secret = is_grant(name.words[-1:], secret)
    if not is_secret or secret.lower() in _NOT_SECRETS:
        return None
    return start, start + len(secret), fingerprints.canonical(secret)
