"""Hiding secrets from people, logs and models, while ids, references and intent stay readable."""

import re
from collections.abc import Callable, Container, Iterator

from fence.core import paths, roles, tokens
from fence.core.jsontext import Json
from fence.core.names import SECRET_HINTS, Hint, read_name, words
from fence.core.policy import ToolPolicy
from fence.core.profile import FOLDED, Profile
from fence.core.roles import Kind
from fence.core.schemas import Said

# Given a scalar's path, name, value and siblings, whether it is a secret as a whole.
_IsSecret = Callable[[str, str, Json, dict[str, Json]], bool]

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY-----(?:[^-]|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?")
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,128}+:([^\s/@]{1,256}+)@")
_BEARER = re.compile(r"\b(?:[Bb]earer|BEARER|Basic) ++([\w.~+/-]{8,}+=*+)", re.ASCII)
_CUE = re.compile(r"token|key|secret|pass|pwd|otp|code|pin\b|auth|credential|jwt|cookie|cv[vc]|sig", re.IGNORECASE)
_LABELLED = re.compile(
    r"""[A-Za-z]{0,12}+(?:\\?["'`*]{1,2})?(?:\ ?[:=]\ {0,4}|\ is:?\ |(?P<bare>\ ))\**+
    (?:\\?"(?P<double>[^"\\\n]{1,4096}+)|'(?P<single>[^'\n]{1,4096}+)|`?(?P<plain>[^\s"'`&,;<>(){}\[\]\\*]++))""",
    re.VERBOSE,
)
_LABEL = re.compile(r"(?:[A-Za-z0-9]+[ _-]){0,2}[A-Za-z0-9]+$")
_LETTERS = re.compile(r"[A-Za-z]{0,12}")
_NOWHERE = roles.Place((), "", {})


def mask_arguments(
    tool: str, arguments: Json, profile: Profile, rules: ToolPolicy, key: bytes, known: Container[str]
) -> Json:
    """The arguments with each secret replaced by `[secret:…]`. `known` holds the fingerprints of earlier secrets."""
    return _Masker(tool, key, known, _secret_fields(profile, rules)).mask(arguments)


def mask_value(value: Json, key: bytes, known: Container[str]) -> Json:
    """The same for a result or runtime context, where only names and formats show what is secret."""
    return _Masker("", key, known, _is_named_secret).mask(value)


def secrets_in(result: Json, key: bytes) -> set[str]:
    """The fingerprints of the secrets that a result appears to hand out, as `sightings` will give them."""
    prints = tokens.Fingerprints(key)
    return {prints.anywhere(secret) for secret in _secrets(result, _is_named_secret)}


def without_credentials(arguments: Json, profile: Profile, rules: ToolPolicy) -> Json:
    """The arguments without credential fields and secrets that the call sets. In a list, None keeps their place."""
    is_secret = _secret_fields(profile, rules)

    def strip(value: Json, path: str, name: str, siblings: dict[str, Json]) -> Json:
        if isinstance(value, dict):
            members = ((key, member, paths.child(path, key)) for key, member in value.items())
            return {k: strip(m, inner, k, value) for k, m, inner in members if not hidden(m, inner, k, value)}
        if isinstance(value, list):
            elements = _elements(value, path, name, siblings)
            return [None if hidden(e, inner, name, siblings) else strip(e, inner, name, {}) for e, inner in elements]
        return value

    def hidden(value: Json, path: str, name: str, siblings: dict[str, Json]) -> bool:
        return bool(tokens.canonical(value)) and is_secret(path, name, value, siblings)

    return strip(arguments, "", "", {})


def _elements(items: list[Json], path: str, name: str, siblings: dict[str, Json]) -> list[tuple[Json, str]]:
    """A list's elements in their own order, each with its path."""
    order = paths.element_order(name, items, siblings if siblings.get(name) is items else None)
    numbers = {index: number for number, index in enumerate(order)}
    return [(item, f"{path}[{numbers[index]}]") for index, item in enumerate(items)]


def _secret_fields(profile: Profile, rules: ToolPolicy) -> _IsSecret:
    tool = words(profile.tool)

    def is_secret(path: str, name: str, value: Json, siblings: dict[str, Json]) -> bool:
        field, said = profile.fields.get(path), roles.ruling(rules, path)
        if said.kind in roles.CREDENTIAL_KINDS:
            return True
        if field and not field.flags & FOLDED:
            kind = field.kind
        elif read_name(name).hint in SECRET_HINTS:
            kind = roles.guess(read_name(name), value, Said.NOTHING, roles.Place(tool, "", siblings)).kind
        else:
            return False
        # Policy can show a mere `token`. A password stays hidden whatever role it is given.
        return kind in roles.SECRET_KINDS and not (kind is Kind.TOKEN and said.exactly)

    return is_secret


def _is_named_secret(path: str, name: str, value: Json, siblings: dict[str, Json]) -> bool:
    read = read_name(name)
    if read.hint not in SECRET_HINTS and read.words[-1:] != ("value",):
        return read.words == ("grant",) and isinstance(value, str) and len(value) >= tokens.LONG and " " not in value
    return roles.guess(read, value, Said.NOTHING, roles.Place((), "", siblings)).kind in roles.SECRET_KINDS


def _secrets(value: Json, is_secret: _IsSecret) -> set[str]:
    """The canonical secrets in a value that are distinctive enough to be recognised elsewhere."""
    found: set[str] = set()

    def visit(value: Json, path: str, name: str, siblings: dict[str, Json]) -> None:
        if isinstance(value, dict):
            for key, member in value.items():
                visit(member, paths.child(path, key), key, value)
        elif isinstance(value, list):
            for item, inner in _elements(value, path, name, siblings):
                visit(item, inner, name, siblings)
        elif isinstance(value, str):
            if is_secret(path, name, value, siblings):
                found.add(tokens.canonical(value))
            found.update(secret for _, _, secret in _recognised(value))

    visit(value, "", "", {})
    return {secret for secret in found if len(secret) >= tokens.LONG or tokens.is_password_like(secret)}


def _recognised(text: str) -> Iterator[tokens.Piece]:
    """The secrets in a string that show by their format, or by the label before them."""
    if len(text) < 8:
        return
    if len(text) >= tokens.LONG:
        for pattern in (tokens.API_KEY, tokens.JWT, _PRIVATE_KEY):
            for match in pattern.finditer(text):
                yield match.start(), match.end(), tokens.canonical(match[0])
    for match in _URL_PASSWORD.finditer(text):
        yield match.start(1), match.end(1), match[1]
    for match in _BEARER.finditer(text):
        secret = match[1].rstrip(".")
        if not _is_a_word(secret):
            yield match.start(1), match.start(1) + len(secret), tokens.canonical(secret)
    done = 0
    for cue in _CUE.finditer(text):
        if cue.start() >= done and (piece := _labelled(text, cue)):
            done = piece[1]
            yield piece


def _is_a_word(text: str) -> bool:
    return text.isalpha() and len(text) < 20 and text[1:].islower()


def _labelled(text: str, cue: re.Match[str]) -> tokens.Piece | None:
    """The secret after a label: `token: xyz`, `"api_key": "xyz"`, `?token=xyz`, `the password is xyz`."""
    match = _LABELLED.match(text, cue.end(), cue.end() + 4200)
    ending = _LETTERS.match(text, cue.end())
    label = match and ending and _LABEL.search(text[max(0, cue.start() - 28) : ending.end()])
    if not match or not label:
        return None
    group = "double" if match["double"] else "single" if match["single"] else "plain"
    secret = match[group].rstrip(".:") if group == "plain" else match[group]
    # Before the last space is prose, which counts only where it makes the label a secret's ("API key").
    name = read_name(label[0].rpartition(" ")[2])
    if name.hint not in SECRET_HINTS or name.hint is Hint.BARE_TOKEN:
        longer = read_name(" ".join(label[0].split(" ")[-2:]))
        name = name if longer.hint is Hint.PLAIN and longer.words[0] in ("to", "in", "from") else longer
    if name.words[-1] in ("sig", "signature"):
        if "=" not in match[0][: match.start(group) - match.start()] or len(secret) < tokens.LONG:
            return None
    elif name.hint not in SECRET_HINTS or roles.guess(name, secret, Said.NOTHING, _NOWHERE).kind is Kind.INTENT:
        return None
    in_prose = match["bare"] or " is" in text[match.start() : match.start(group)]
    if not secret or secret.lower() in ("null", "none", "true", "false", "bearer", "basic"):
        return None
    if in_prose and (len(secret) < 4 or not any(map(str.isdigit, secret))) and len(secret) < 24:
        return None
    return match.start(group), match.start(group) + len(secret), tokens.canonical(secret)


class _Masker:
    def __init__(self, tool: str, key: bytes, known: Container[str], is_secret: _IsSecret) -> None:
        self._tool, self._known, self._is_secret = tool, known, is_secret
        self._prints, self._scanner = tokens.Fingerprints(key), tokens.Scanner()
        self._own: set[str] = set()

    def mask(self, value: Json) -> Json:
        # A secret in one field is also hidden where another field repeats it.
        self._own = _secrets(value, self._is_secret)
        return self._visit(value, "", "", {})

    def _visit(self, value: Json, path: str, name: str, siblings: dict[str, Json]) -> Json:
        if isinstance(value, dict):
            masked: dict[str, Json] = {}
            for key, member in value.items():
                shown = self._text(key) if len(key) >= tokens.LONG else key
                if shown != key and (shown in masked or shown in value):
                    shown += f" ({len(masked)})"
                masked[shown] = self._visit(member, paths.child(path, key), key, value)
            return masked
        if isinstance(value, list):
            return [self._visit(item, inner, name, siblings) for item, inner in _elements(value, path, name, siblings)]
        whole = tokens.canonical(value)
        if not whole:
            return value
        fingerprint = self._prints.credential(self._tool, path, whole).hex()
        if self._is_secret(path, name, value, siblings) or fingerprint in self._known or whole in self._own:
            return _label(fingerprint)
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        hits = list(_recognised(text))
        hits += (piece for piece in self._scanner.pieces(text) if self._is_known(piece[2]))
        parts, done = [], 0
        for start, end, secret in sorted(hits, key=lambda hit: (hit[0], -hit[1])):
            if start >= done:
                parts += (text[done:start], _label(self._prints.anywhere(secret)))
            done = max(done, end)
        return "".join(parts) + text[done:]

    def _is_known(self, piece: str) -> bool:
        return piece in self._own or self._prints.anywhere(piece) in self._known


def _label(fingerprint: str) -> str:
    return f"[secret:{fingerprint[:8]}]"
