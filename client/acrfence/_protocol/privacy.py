"""Arguments that stay at home: the fence is sent a digest under the customer's own key in place of each."""

import hmac
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

from acrfence._errors import ConfigurationError
from acrfence._protocol.spellings import spellings
from acrfence._values import exact_json
from acrfence._values.exact_json import Json

# The digit is the version of the form.
_PREFIX = "private1:"
DIGEST = re.compile(rf"{_PREFIX}[0-9a-f]{{32}}")
# Shorter text is not looked for in a result, where it would be found everywhere.
_SOUGHT_CHARACTERS = 4


class Private:
    """The private values of one call. A result that quotes one is stored with its digest, and restored on a replay."""

    def __init__(self, key: bytes | None, names: Collection[str], arguments: Mapping[str, Json]) -> None:
        if key is None:
            raise ConfigurationError("A tool with private= needs ACRFENCE_DIGEST_KEY, a secret of your own.")
        values = {name: arguments[name] for name in names if arguments.get(name) is not None}
        self.digests = {name: digest(key, value) for name, value in values.items()}
        self._key = key
        self._quotable = {leaf for leaf in _leaves(values) if len(str(leaf)) >= _SOUGHT_CHARACTERS}
        self._values = {digest(key, leaf): leaf for leaf in self._quotable if isinstance(leaf, int)}
        self._values |= {self.digests[name]: value for name, value in values.items()}

    @cached_property
    def _spellings(self) -> list[str]:
        """Longest first. Each has a digest of its own, so a replay gives back the very escapes that the tool wrote."""
        return sorted({each for leaf in self._quotable for each in spellings(str(leaf))}, key=len, reverse=True)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {digest(self._key, text): text for text in self._spellings}

    def hide(self, value: Json) -> Json:
        if isinstance(value, str):
            quoted = "|".join(re.escape(text) for text in self._spellings if text in value)
            return re.sub(quoted, lambda found: digest(self._key, found[0]), value) if quoted else value
        if isinstance(value, Mapping):
            return {self.hide(name): self.hide(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        return digest(self._key, value) if type(value) is int and value in self._quotable else value

    def restore(self, value: Json) -> Json:
        if isinstance(value, str):
            if value in self._values:
                return self._values[value]
            return DIGEST.sub(lambda found: self._texts.get(found[0], found[0]), value)
        if isinstance(value, Mapping):
            return {self.restore(name): self.restore(item) for name, item in value.items()}
        return [self.restore(item) for item in value] if isinstance(value, list) else value


def digest(key: bytes, value: Json) -> str:
    return _PREFIX + hmac.new(key, _canonical(value).encode(), "sha256").hexdigest()[:32]


def _canonical(value: Json) -> str:
    """ASCII JSON with sorted keys, and each number as a fraction in lowest terms, so that 5 and 5.00 are one value."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_canonical(name)}:{_canonical(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    if isinstance(value, float | Decimal):
        return str(Fraction(str(value)))
    return exact_json.dumps(value).decode()


def _leaves(value: Json) -> Iterator[str | int]:
    """The texts and whole numbers in a value."""
    if isinstance(value, str | int) and not isinstance(value, bool):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
