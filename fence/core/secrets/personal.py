"""Values that are masked but still compared, such as a person's identity numbers. None is spent as a credential."""

import re
from collections.abc import Iterator
from functools import lru_cache

from fence.core.arguments.field_names import words

_NAME = re.compile(
    r"(?:^| )(?:ssn|itin|tin|nino|aadhaar|cpf|social security|social insurance|national (?:id|insurance|identity)"
    r"|tax(?:payer)? (?:id|identification)|passport|drivers? (?:s )?licen[cs]e|(?:seed|recovery) phrase"
    r"|mnemonic|security (?:answer|code)|[a-z]{1,16}passw(?:or)?d|sshpass)s?(?: (?:number|num|no|id)s?)?$"
)
_PRIVATE_DIGEST = re.compile(r"private1:[0-9a-f]{32}")  # The SDK has hidden that value already.
# The United States issue no number with a group of zeros, or that starts with 666.
_SOCIAL_SECURITY = re.compile(r"-(?<=(?<![\w.+/-])(?!000|666)\d{3}-)(?!00)\d\d-(?!0000)\d{4}(?![\w-]|\.\d)", re.ASCII)
_LABELLED = re.compile(
    r"""(?:ssn|itin|social[ _]security(?:[ _]number)?|passport[ _](?:number|no)|national[ _]id|tax[ _]id)
        (?:\ is)?[\\"':=\ \#]{1,8}+([a-z]{0,2}\d(?:[a-z0-9-]|\ (?=\d)){5,20}+)""",
    re.VERBOSE | re.ASCII,
)


def numbers(lowered: str) -> Iterator[tuple[int, int]]:
    """Where a text in lower case has a person's number, by its form or by the label before it."""
    # The search starts at the first hyphen, since that is much quicker to find than a digit.
    yield from ((match.start() - 3, match.end()) for match in _SOCIAL_SECURITY.finditer(lowered))
    yield from (match.span(1) for match in _LABELLED.finditer(lowered))


def is_personal(name: str, parent: str, value: str = "") -> bool:
    """True of `ssn`, `applicantSSN` and `passport.number`; false of `ssn_verified` and `passport_country`."""
    own = words(name)
    return _names_a_person(words(parent) if own == ("number",) else own) and not _PRIVATE_DIGEST.fullmatch(value)


@lru_cache(maxsize=8192)
def _names_a_person(name: tuple[str, ...]) -> bool:
    return bool(_NAME.search(" ".join(name)))
