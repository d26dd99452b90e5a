"""A guess at whether two calls set one thing to two values, so that their order matters."""

from fence.core.arguments import paths
from fence.core.arguments.compare import FieldRole, Likeness, compare
from fence.core.arguments.field_names import vocabulary, words
from fence.core.arguments.profile import Profile
from fence.core.policy import ToolPolicy

_SETS = vocabulary("set update change put write save switch toggle turn assign reassign move rename scale configure")
_SETTINGS = vocabulary("state status mode enabled")
_NAMES_A_RECORD = vocabulary("id uuid key path")
_ADDS_UP = vocabulary("amount quantity")


def may_overwrite(one: Profile, other: Profile, rules: ToolPolicy) -> bool:
    """True of `ship(order_id, address)` to two addresses and `light(state)`. False of `pay(to, amount)`."""
    comparison = compare(one, other, rules)
    if one.tool != other.tool or comparison.likeness is Likeness.SAME:
        return False
    differing = {_noun(each.path) for each in comparison.differences if each.role is FieldRole.INTENT}
    if differing & _NAMES_A_RECORD:
        return False
    nouns = set(map(_noun, one.fields))
    of_one_record = "id" in {_noun(path) for path, field in one.fields.items() if other.fields.get(path) == field}
    return bool(
        _SETS.intersection(words(one.tool)) or differing & _SETTINGS or (of_one_record and not nouns & _ADDS_UP)
    )


def _noun(path: str) -> str:
    names = [step for step in paths.steps(path) if isinstance(step, str)]
    return "".join(words(names[-1])[-1:]) if names else ""
