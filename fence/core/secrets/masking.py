"""Hiding secrets from people, logs and models, while ids, references and intent stay readable."""

from collections.abc import Callable, Iterable

from fence.core import limits
from fence.core.arguments import paths, roles
from fence.core.arguments.field_names import SECRET_HINTS, read_member, words
from fence.core.arguments.policy_paths import top
from fence.core.arguments.profile import Profile
from fence.core.arguments.roles import Kind
from fence.core.arguments.schemas import Said
from fence.core.arguments.walk import Node
from fence.core.jsontext import Json
from fence.core.policy import ToolPolicy
from fence.core.secrets.patterns import is_grant
from fence.core.secrets.survey import Survey
from fence.core.secrets.traces import Traces

# Whether a scalar is a secret as a whole.
_IsSecret = Callable[[Node], bool]


def survey_arguments(arguments: Json, profile: Profile, rules: ToolPolicy, key: bytes) -> Survey:
    """A call's secrets, by the roles in its profile and its policy."""
    listed = {paths.without_indexes(path) for path, field in profile.fields.items() if field.kind in roles.SECRET_KINDS}
    return Survey(profile.tool, arguments, key, _secret_fields(profile, rules), listed, top(rules), limits.SHORT_VALUES)


def survey_value(value: Json, key: bytes) -> Survey:
    """The secrets of a result or runtime context. It has no profile, so only names and formats show them."""
    return Survey("", value, key, _is_named_secret)


def mask_arguments(
    tool: str, arguments: Json, profile: Profile, rules: ToolPolicy, key: bytes, known: Iterable[str]
) -> Json:
    return survey_arguments(arguments, profile, rules, key).masked(known)


def mask_value(value: Json, key: bytes, known: Iterable[str], quoted: Traces | None = None) -> Json:
    return survey_value(value, key).masked(known, quoted)


def secrets_in(result: Json, key: bytes) -> set[str]:
    return survey_value(result, key).handed_out()


def without_credentials(arguments: Json, profile: Profile, rules: ToolPolicy) -> Json:
    return survey_arguments(arguments, profile, rules, b"").without_credentials()


def _secret_fields(profile: Profile, rules: ToolPolicy) -> _IsSecret:
    tool, named = words(profile.tool), top(rules)

    def is_secret(node: Node) -> bool:
        field, by_policy = profile.fields.get(node.path), named.at(node.path).role
        if by_policy.kind in roles.CREDENTIAL_KINDS:
            return True
        if not field and not by_policy.exactly:
            return _has_secrets_name(node, tool)
        kind = field.kind if field else _guess(node, tool)
        # Policy can show a mere `token`. A password stays hidden whatever role it is given.
        return kind in roles.SECRET_KINDS and not (kind is Kind.TOKEN and by_policy.exactly)

    return is_secret


def _is_named_secret(node: Node) -> bool:
    value = node.value
    return _has_secrets_name(node, ()) or (isinstance(value, str) and is_grant(words(node.name), value))


def _has_secrets_name(node: Node, tool: tuple[str, ...]) -> bool:
    """Whether `_guess` would give a secret's kind. Working out which kind is what costs."""
    name = read_member(node.name, node.parent, node.siblings)
    if name.hint in SECRET_HINTS:
        return not roles.only_sounds_secret(name, node.value)
    return name.words[-1:] == ("value",) and _guess(node, tool) in roles.SECRET_KINDS


def _guess(node: Node, tool: tuple[str, ...]) -> Kind:
    """The kind of a scalar that no profile lists, as far as secrets go."""
    name = read_member(node.name, node.parent, node.siblings)
    if name.hint not in SECRET_HINTS and name.words[-1:] != ("value",):
        return Kind.INTENT
    return roles.guess(name, node.value, Said.NOTHING, roles.Place(tool, node.parent, node.siblings)).kind
