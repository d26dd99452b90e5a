"""One pass over a value that finds its secrets, so that masking it later costs only as much as there is to mask."""

import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Set
from functools import cached_property

from fence.core import limits
from fence.core.arguments import fingerprints, paths
from fence.core.arguments.field_names import SECRET_HINTS, read_member, read_name
from fence.core.arguments.fingerprints import LONG, SHORT, Piece
from fence.core.arguments.policy_paths import Place
from fence.core.arguments.roles import CREDENTIAL_KINDS
from fence.core.arguments.walk import REMOVED, Edits, Node, edited
from fence.core.jsontext import Json
from fence.core.secrets import commands
from fence.core.secrets.masks import MASK, mask, with_masks
from fence.core.secrets.patterns import is_card_number, pieces_at, recognised
from fence.core.secrets.personal import is_personal
from fence.core.secrets.traces import Traces

# A name that does not end in one of these is no secret's name, whatever stands around it.
_SECRET_ENDING = re.compile(
    r"(?:token|otp|code|key|pass|pwd|pin|secret|cookie|jwt|grant|cv[vc]|auth|bearer|credential|header|value|nonce"
    r"|approval|voucher)[a-z]{0,12}+[^a-z]*+$",
    re.IGNORECASE | re.ASCII,
)
_NAME_CHARACTERS = 80  # at its end, which is as much of a name as is read
_LONG_WORD = re.compile(rf"\S{{{SHORT}}}")
_ONE_WORD = re.compile(r"[\w.-]+", re.ASCII)
_SHORTEST_CARD = 10**13
_COMMAND_WORDS = 256
_PROGRAM_FIELDS = ("command", "cmd", "program", "executable")


class _Column:
    """The values that share a path, apart from their list indexes. A watched column may hold secrets."""

    __slots__ = ("members", "path", "place", "watched")

    def __init__(self, path: str, place: Place | None, watched: bool) -> None:
        self.path, self.place, self.watched = path, place, watched
        self.members: dict[str, _Column] = {}


class Survey:
    """What a value shows of secrets. Making it takes no lock; only `masked` needs to know which secrets are on record.

    `is_secret` says whether a scalar is a secret as a whole. It is asked only about fields that are named like one,
    that `listed` has (as paths without indexes), or that `policy` makes credentials. A short value in any other field
    is sighted only if it is among the first `short_values`.
    """

    def __init__(
        self,
        tool: str,
        value: Json,
        key: bytes,
        is_secret: Callable[[Node], bool],
        listed: Container[str] = (),
        policy: Place | None = None,
        short_values: int = 0,
    ) -> None:
        # The fingerprint and path of everything that could be a spent credential or a known secret.
        self.sightings: dict[str, str] = {}
        self._tool, self._is_secret, self._listed, self._key = tool, is_secret, listed, key
        self._prints, self._scanner = fingerprints.Fingerprints(key), fingerprints.Scanner()
        self._root = Node.root(value)
        self._secrets: list[tuple[Node, str]] = []  # with their fingerprints
        self._personal: list[tuple[Node, str]] = []  # masked whole like secrets, but part of what the call does
        self._scalars: list[tuple[Node, str]] = []
        self._texts: dict[str, tuple[list[Piece], list[Piece]]] = {}  # what is recognised, and what only might be
        self._holders: dict[str, list[Node]] = {}  # of each text that has such pieces
        self._keys: list[Node] = []
        self._pieces: dict[str, str] = {}  # with their fingerprints
        self._found: set[str] = set()
        self._in_commands: dict[tuple[Node, int], Piece] = {}  # by the list, and the word's index
        self._short_values = short_values
        self._visit(self._root, _Column("", policy if policy and policy.inside else None, watched=False))
        # A short, plain secret such as "password" would match ordinary words elsewhere.
        self._distinctive = {s for s in self._found if len(s) >= LONG or fingerprints.is_password_like(s)}

    def handed_out(self) -> set[str]:
        """The fingerprints of the secrets in the value, as another value's `sightings` will give them."""
        return set(map(self._anywhere, self._distinctive))

    @cached_property
    def traces(self) -> Traces:
        """What it takes to find this value's secrets in another."""
        return Traces.of(self._labels, self._key)

    def masked(self, known: Iterable[str] = (), quoted: Traces | None = None) -> Json:
        """The value with each secret replaced by `[secret:…]`.

        `known` holds the fingerprints of earlier secrets. `quoted` has the traces of the call that the value answers.
        """
        searches = [traces for traces in (quoted, self._repeats) if traces]
        values: Edits = {}
        keys: dict[Node, str] = {}
        on_record = {fingerprint for fingerprint in known if fingerprint in self.sightings}
        if self._found or on_record:
            # A secret in one field is also hidden where another field repeats it.
            hidden = on_record | self.handed_out()
            whole_secrets = {node for node, _ in self._secrets}
            for text, nodes in self._holders.items():
                if not whole_secrets.issuperset(nodes) and (shown := self._masked_text(text, hidden, searches)) != text:
                    values.update(dict.fromkeys(nodes, shown))
                    whole = fingerprints.canonical(text)
                    if whole in self._distinctive:
                        values.update((node, mask(self._fingerprint(node, whole))) for node in nodes)
            names = ((node, self._masked_text(node.name, hidden, searches)) for node in self._keys)
            keys = {node: shown for node, shown in names if shown != node.name}
            values.update((node, mask(fingerprint)) for node, fingerprint in self._scalars if fingerprint in hidden)
        for node, fingerprint in (*self._secrets, *self._personal):
            values[node] = node.value if MASK.fullmatch(str(node.value)) else mask(fingerprint)
        value = edited(self._root, values, keys)
        for traces in searches:  # in the texts that had no other sign of a secret
            value = traces.hide(value)
        return value

    @cached_property
    def _labels(self) -> dict[str, str]:
        """Each secret, with the fingerprint that its mask shows."""
        whole = {fingerprints.canonical(node.value): label for node, label in (*self._secrets, *self._personal)}
        return whole | {secret: self._anywhere(secret) for secret in sorted(self._found - whole.keys())}

    @cached_property
    def _repeats(self) -> Traces | None:
        """For the secrets that another field may repeat unnoticed by `Scanner`, such as a password with spaces.

        Short ones and plain words are left out: a PIN of 1500 must not hide an amount of 1500 from a reviewer.
        """
        unusual = {
            secret: label
            for secret, label in self._labels.items()
            if len(secret) >= SHORT
            and not secret.isalpha()
            and not (len(secret) >= LONG and _ONE_WORD.fullmatch(secret))
        }
        return Traces.of(unusual, self._key) if unusual else None

    def without_credentials(self) -> Json:
        """The value without the fields that are secrets as a whole. In a list, None keeps their place."""
        return edited(self._root, {node: REMOVED for node, _ in self._secrets}, {})

    def _visit(self, node: Node, column: _Column) -> None:
        value = node.value
        if isinstance(value, dict):
            members = column.members
            for key, member in value.items():
                inner = members.get(key) or self._column(column, key, node.name)
                if len(key) >= LONG:
                    child = node.child(key)
                    self._keys.append(child)
                    self._search(key, child)
                    self._visit(child, inner)
                elif inner.watched or self._short_values or not _is_slight(member):
                    self._visit(node.child(key), inner)
        elif isinstance(value, list):
            place = column.place and column.place.any_element()
            inner = column.members.setdefault("", _Column(column.path, place, column.watched or _watches(place)))
            if node.is_plain_list():
                self._read_as_command(node)
                for index, element in enumerate(value):
                    if self._in_commands and (password := self._in_commands.get((node, index))):
                        self._visit(word := node.child(index), inner)
                        self._search(element, word)
                        self._texts[element][0].append(password)
                        self._holders.setdefault(element, []).append(word)
                    elif inner.watched or self._short_values or not _is_slight(element):
                        self._visit(node.child(index), inner)
            else:
                for child in node.children():
                    self._visit(child, _Column(column.path, place, watched=True))
        elif whole := fingerprints.canonical(value):
            self._scalar(node, whole, column.watched)

    def _read_as_command(self, node: Node) -> None:
        """Notes the password in `["curl", "-u", "kim:hunter2"]`, which no word shows by itself."""
        given = node.value
        if len(given) > _COMMAND_WORDS or not any(isinstance(word, str) and word[:1] == "-" for word in given):
            return
        programs = (node.siblings.get(name) for name in _PROGRAM_FIELDS)
        # As a list is printed, so that a word with spaces stays one word.
        line, starts = "".join(f"'{name}', " for name in programs if isinstance(name, str)), []
        for word in given:
            starts.append(len(line) + 1)
            line += f"'{word}', " if isinstance(word, str) else "'', "
        for start, end, secret in pieces_at(line, commands.passwords(line)):
            if (index := bisect_right(starts, start) - 1) >= 0 and isinstance(word := given[index], str):
                self._found.add(secret)
                self._in_commands[node, index] = start - starts[index], min(end - starts[index], len(word)), secret

    def _column(self, holder: _Column, key: str, parent: str) -> _Column:
        path = paths.child(holder.path, key)
        place = holder.place and holder.place.member(key)
        watched = path in self._listed or _watches(place) or _may_name_a_secret(key, parent) or is_personal(key, parent)
        column = _Column(path, place, watched or len(path) > paths.LONGEST_PATH // 2)
        if key and len(holder.members) < limits.PROFILE_FIELDS:
            holder.members[key] = column
        return column

    def _scalar(self, node: Node, whole: str, watched: bool) -> None:
        value = node.value
        text = isinstance(value, str)
        secret = watched and self._is_secret(node)
        if not secret and (
            (watched and is_personal(node.name, node.parent, whole)) or (not text and is_card_number(whole))
        ):
            self._personal.append((node, self._anywhere(whole)))
        if secret or len(whole) >= LONG or (self._tool and watched) or self._short_values:
            if self._short_values:
                self._short_values -= 1
            fingerprint = self._fingerprint(node, whole)
            if self._tool or len(whole) >= LONG:
                self.sightings.setdefault(fingerprint, node.path)
            (self._secrets if secret else self._scalars).append((node, fingerprint))
        if text and len(value) >= SHORT:
            if secret:
                self._found.add(whole)
            if self._search(value, node):
                self._holders.setdefault(value, []).append(node)

    def _fingerprint(self, node: Node, whole: str) -> str:
        if len(whole) < LONG:
            return self._prints.credential(self._tool, node.path, whole).hex()
        return self._anywhere(whole)

    def _anywhere(self, secret: str) -> str:
        found = self._pieces.get(secret)
        if found is None:
            found = self._pieces[secret] = self._prints.anywhere(secret)
        return found

    def _search(self, text: str, node: Node) -> bool:
        """Whether some piece of the text is, or may be, a secret."""
        if text not in self._texts:
            certain, possible = self._texts[text] = recognised(text), self._scanner.pieces(text)
            for _, _, secret in certain:
                self._found.add(secret)
            for _, _, piece in possible:
                if (fingerprint := self._anywhere(piece)) not in self.sightings:
                    self.sightings[fingerprint] = node.path
        return any(self._texts[text])

    def _masked_text(self, text: str, hidden: Set[str], searches: list[Traces]) -> str:
        """All kinds of hit are masked at once: a password that is masked in part could not be found any more."""
        certain, possible = self._texts[text]
        pieces = [*certain, *(piece for piece in possible if self._pieces[piece[2]] in hidden)]
        quotes = [hit for traces in searches for hit in traces.find(text)]
        return with_masks(text, [*quotes, *((start, end, self._anywhere(secret)) for start, end, secret in pieces)])


def _may_name_a_secret(key: str, parent: str) -> bool:
    """One search rules out most names. A single word such as `code` may be a secret because of its parent's name."""
    if not _SECRET_ENDING.search(key[-_NAME_CHARACTERS:]):
        return False
    name = read_name(key)
    if name.words in (("key",), ("code",), ("nonce",)) and not key.isalpha():  # `key_1`, of which there may be many
        return read_member(key, parent, {}).hint in SECRET_HINTS
    return name.hint in SECRET_HINTS or len(name.words) == 1 or name.words[-1:] == ("value",)


def _watches(place: Place | None) -> bool:
    return place is not None and place.role.kind in CREDENTIAL_KINDS


def _is_slight(value: Json) -> bool:
    """Whether a value is too small to be, or to hold, a secret that is recognised outside its own field."""
    if isinstance(value, str):
        return len(value) < SHORT or (len(value) < LONG and not _LONG_WORD.search(value) and not recognised(value))
    return not isinstance(value, (dict, list)) and (not value or -_SHORTEST_CARD < value < _SHORTEST_CARD)
