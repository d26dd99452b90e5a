"""A call's profile: what is kept of it for matching. It holds paths and keyed fingerprints, and no value.

Policy gives no field its role here, so an edit of the policy applies to effects that were recorded before it. It only
keeps the fields that it names from being folded.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from fence.core import limits
from fence.core.arguments import embedded, fingerprints, normalise, paths, policy_paths, roles, schemas
from fence.core.arguments.field_names import SECRET_HINTS, Hint, read_member, vocabulary, words
from fence.core.arguments.folding import Fold, Part, cut
from fence.core.arguments.roles import Kind
from fence.core.arguments.traits import Trait, bearer_of, trait_of
from fence.core.jsontext import Json
from fence.core.policy import ToolPolicy

# A field's flags. They are stored.
EMPTY = 1  # null, "", [] or {}: as good as left out
DEFAULT = 2  # the schema's default: as good as left out
DOUBTFUL = 4  # see Guess
AMOUNT = 8  # an amount, or text that mentions one
FOLDED = 16  # a whole subtree

_TRAIT_SHIFT = 5  # a field's trait is stored above its flags

_VERSION = 3  # version 2 has shorter fingerprints of words and no `unspelt`, and version 1 also has no traits
# Of a word's fingerprint, by version. The shorter one is the start of the longer.
_WORD_BYTES = {1: 3, 2: 3, 3: 8}
_TOOL = struct.Struct("<BI")
_FIELD = struct.Struct("<IBBBBBHB")
_FIELD_BEFORE_3 = struct.Struct("<IBBBBBH")
_KINDS, _TRAITS = tuple(Kind), tuple(Trait)
_ANCHOR_KINDS = (Kind.INTENT, Kind.SET_SECRET)
_NO_RULES = ToolPolicy()
_BLANK_KINDS = {
    **dict.fromkeys(SECRET_HINTS - {Hint.NEW_SECRET}, Kind.REUSABLE),
    **dict.fromkeys((Hint.TEXT, Hint.CONTENT), Kind.TEXT),
    Hint.VOLATILE: Kind.VOLATILE,
}
# Under these names null is a condition or an order to clear, which leaving the field out is not.
_NULL_MATTERS = vocabulary("filter filters where query match set update updates patch changes")


class Field(NamedTuple):
    kind: Kind
    flags: int
    exact: bytes
    loose: bytes = b""  # as text, or a folded subtree's intent alone; empty where that equals `exact`
    coerced: bytes = b""  # as the schema's type, where that differs
    credential: bytes = b""
    sketch: bytes = b""  # a text's topic words, or a JWT's issuer and subject
    trait: Trait = Trait.NONE
    unspelt: bytes = b""  # intent without its spelling; empty where that equals `loose`, or else `exact`

    @property
    def gist(self) -> bytes:
        """Equal for two values of intent that differ at most in how they are spelt."""
        return self.unspelt or self.loose or self.exact


@dataclass(frozen=True)
class Profile:
    tool: str
    fields: Mapping[str, Field]
    version: int = _VERSION

    @property
    def word_bytes(self) -> int:
        return _WORD_BYTES[self.version]

    @cached_property
    def digest(self) -> str:
        """Equal for two calls when the tool and every field's exact value are."""
        return _digest(self.tool, [(path, field.exact) for path, field in self.fields.items()])

    def dumps(self) -> bytes:
        tool = self.tool.encode("utf-8", "surrogatepass")
        parts = [_TOOL.pack(self.version, len(tool)), tool]
        for path, (kind, flags, exact, *optional, trait, unspelt) in self.fields.items():
            layout, optional = (_FIELD, [*optional, unspelt]) if self.version >= 3 else (_FIELD_BEFORE_3, optional)
            written, flags = path.encode(), flags | trait << _TRAIT_SHIFT
            parts += (layout.pack(len(written), kind, flags, *map(len, optional)), written, exact, *optional)
        return b"".join(parts)

    @classmethod
    def loads(cls, data: bytes) -> "Profile":
        data = bytes(data)
        if not data or not 1 <= data[0] <= _VERSION:
            raise ValueError(f"This is not a profile of format 1 to {_VERSION}. A newer release may have written it.")
        fields, layout = {}, _FIELD if data[0] >= 3 else _FIELD_BEFORE_3
        try:
            at = _TOOL.size + _TOOL.unpack_from(data)[1]
            tool = data[_TOOL.size : at].decode("utf-8", "surrogatepass")
            while at < len(data):
                length, kind, flags, *sizes = layout.unpack_from(data, at)
                at += layout.size
                parts = []
                for size in (length, 16, *sizes):
                    parts.append(data[at : at + size])
                    at += size
                path, exact, loose, coerced, credential, sketch, *unspelt = parts
                trait, flags = divmod(flags, 1 << _TRAIT_SHIFT)
                fields[path.decode()] = Field(
                    _KINDS[kind], flags, exact, loose, coerced, credential, sketch, _TRAITS[trait], *unspelt
                )
        except (struct.error, IndexError, UnicodeDecodeError):
            raise ValueError("The stored profile is damaged.") from None
        if at != len(data):
            raise ValueError("The stored profile is cut short.")
        return cls(tool, fields, data[0])


def profile_call(
    tool: str, arguments: dict[str, Json], schema: dict[str, Json] | None, key: bytes, rules: ToolPolicy = _NO_RULES
) -> Profile:
    """Raises Unreadable if `rules` name more fields than a profile can hold."""
    prints = fingerprints.Fingerprints(key)
    fields: dict[str, Field] = {}
    room = limits.PROFILE_FIELDS
    for part in cut(arguments, schema, policy_paths.top(rules)):
        node = part.node
        if node.value and isinstance(node.value, dict | list):
            fold = Fold(node, room)
            fields[node.path] = Field(Kind.INTENT, FOLDED, prints.of(fold.whole), prints.of(fold.intent))
            room -= len(fold.secrets)
            for secret in fold.secrets:
                if (field := _scalar(tool, Part(secret), prints)).kind in roles.SECRET_KINDS:
                    fields[secret.path] = field
        else:
            fields[node.path] = _scalar(tool, part, prints)
            inside = embedded.one_time_credentials(node.name, node.value) if isinstance(node.value, str) else ()
            for name, code in islice(inside, max(room, 0)):
                path = paths.child(node.path, name)
                # Marked empty, so that it is spent but never compared: the string around it is.
                fingerprint = prints.credential(tool, path, code)
                fields[path] = Field(Kind.ONE_TIME, EMPTY, fingerprint, credential=fingerprint)
                room -= 1
    return Profile(tool, fields)


def _scalar(tool: str, part: Part, prints: fingerprints.Fingerprints) -> Field:
    node, schema = part
    value = node.value
    name = read_member(node.name, node.parent, node.siblings)
    form = normalise.exact(value, name.hint)
    default = schemas.setting(schema, "default") if schema else None
    if _is_blank(value):
        if node.listed or not _NULL_MATTERS.isdisjoint(words(node.parent)):
            return Field(Kind.INTENT, 0, prints.of(form))
        # Beside a default that is not blank, a blank may mean either "none" or "the default".
        flags = EMPTY if _is_blank(default) else EMPTY | DOUBTFUL
        return Field(_BLANK_KINDS.get(name.hint, Kind.INTENT), flags, prints.of(form))
    said = schemas.said(schema) if schema else schemas.Said.NOTHING
    kind, doubtful = roles.guess(name, value, said, roles.Place(words(tool), node.parent, node.siblings))
    flags = DOUBTFUL if doubtful else 0
    if default is not None and not isinstance(default, dict | list) and normalise.exact(default, name.hint) == form:
        flags |= DEFAULT
    if name.hint is Hint.AMOUNT or (name.words[-1:] == ("value",) and not isinstance(value, str | bool)):
        flags |= AMOUNT
    loose = coerced = sketch = unspelt = b""
    if isinstance(value, str):
        normal = normalise.text(value)
        if normal != form[1:]:
            loose = prints.of("s" + normal)
        if (
            kind is Kind.INTENT
            and (bare := embedded.without_scheme(embedded.without_fresh_values(node.name, value))) != value
        ):
            kind, loose = Kind.LABEL, prints.of("s" + bare)
        if kind in _ANCHOR_KINDS and (gist := normalise.unspelt(form[1:])) != normal:
            unspelt = prints.of("s" + gist)
        if schema and (typed := normalise.coerced(value, schemas.types(schema))) and typed != form:
            coerced = prints.of(typed)
        if kind not in roles.SECRET_KINDS and (" " in normal or kind is Kind.TEXT):
            stems = normalise.topic_words(normal)
            sketch = b"".join(sorted(prints.of("w" + stem)[: _WORD_BYTES[_VERSION]] for stem in stems))
            flags |= AMOUNT if normalise.mentions_money(normal) else 0
    secret = fingerprints.canonical(value)
    credential = prints.credential(tool, node.path, secret) if secret else b""
    trait = trait_of(kind, name, value, schema)
    if kind is Kind.TOKEN and (bearer := bearer_of(secret)):
        sketch = prints.of("u" + bearer)
    return Field(kind, flags, prints.of(form), loose, coerced, credential, sketch, trait, unspelt)


def _is_blank(value: Json) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def anchors(profile: Profile, rules: ToolPolicy | None = None) -> dict[str, Field]:
    """The fields that are firmly intent. Two calls that have the same anchor with two gists are different."""
    return {
        path: field
        for path, field in profile.fields.items()
        if field.kind in _ANCHOR_KINDS
        and not field.flags & (EMPTY | FOLDED)
        and not field.coerced
        and (rules is None or policy_paths.policy_role(rules, path).kind in (None, Kind.INTENT))
    }


def action_digest(profile: Profile, rules: ToolPolicy) -> str:
    """A digest that is equal for two calls that are the same action. Calls that only resemble may share it too."""
    parts = []
    for path, field in profile.fields.items():
        kind = kind_of(field, path, rules)
        if not field.flags & (EMPTY | DEFAULT) and roles.ROLES[kind] in (roles.FieldRole.INTENT, roles.FieldRole.TEXT):
            parts.append((path, field.coerced or (field.gist if kind in _ANCHOR_KINDS else field.loose or field.exact)))
    return _digest(profile.tool, parts)


def idempotency_keys(profile: Profile) -> list[tuple[str, Field]]:
    """A key that is the schema's default was not chosen for this action, so it is left out."""
    fields = profile.fields.items()
    return [(path, f) for path, f in fields if f.trait is Trait.IDEMPOTENCY_KEY and not f.flags & DEFAULT]


def has_same_idempotency_key(recorded: Profile, proposed: Profile) -> bool:
    """Whether the proposed call has an idempotency key, and the recorded one had the same value for each."""
    keys = idempotency_keys(proposed)
    return bool(keys) and all(
        path in recorded.fields and recorded.fields[path].exact == key.exact for path, key in keys
    )


def is_prose(field: Field) -> bool:
    """Whether the field holds words. Ignoring those would replay "Refund declined" as "Refund approved"."""
    is_text = roles.ROLES[field.kind] is roles.FieldRole.TEXT
    return field.kind not in roles.SECRET_KINDS and (is_text or bool(field.sketch))


def kind_of(field: Field, path: str, rules: ToolPolicy) -> Kind:
    by_policy = policy_paths.policy_role(rules, path).compared_as
    return field.kind if by_policy is None else by_policy


def business_key(profile: Profile, rules: ToolPolicy) -> str | None:
    """The fingerprint of the tool and its `unique_by` fields, or None if one of them is missing or empty."""
    parts: dict[str, bytes] = {}
    for pattern in rules.unique_by:
        found = {
            path: field.coerced or field.exact
            for path, field in profile.fields.items()
            if not field.flags & EMPTY and paths.covers(pattern, path)
        }
        if not found:
            return None
        parts.update(found)
    return _digest(profile.tool, list(parts.items())) if parts else None


def _digest(tool: str, parts: list[tuple[str, bytes]]) -> str:
    listed = [f"{len(tool)}:{tool}", *(f"{len(path)}:{path}{value.hex()}" for path, value in sorted(parts))]
    return blake2b("".join(listed).encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()
